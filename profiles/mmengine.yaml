name: mmengine
description: >-
  MMEngine, which runs MMDetection 3, MMSegmentation 1, MMPreTrain, XTuner and the rest of OpenMMLab 2. Step
  numbers continue across epochs.
priority: 47
first_epoch: 1
late_reports: true
silent_end: false
advice:
  steps: Include the log of rank 0, and keep LoggerHook among the default_hooks.
  saves: Keep CheckpointHook among the default_hooks, and include the log of rank 0.

# These variables carry state from one line to the next:
#   _length      the number of steps in an epoch
#   _evaluating  1 from an evaluation's first progress line until its result
#   _began       when that evaluation began
#   _paused      1 from a checkpoint or an evaluation until the next step line
rules:
  - event: step
    contains: "Epoch(train) "
    match: 'Epoch\(train\) +\[(?<epoch>\d+)\]\[ *(?<step>\d+)/(?<total_steps>\d+)\]'
    per_epoch: true
    fields: &fields
      learning_rate: [base_lr, lr]
      step_time: time
      _waited: data_time
      gradient_norm: grad_norm
      loss: loss
      _eta: eta
    other_fields: true
    derive: {data_time: _waited, _length: total_steps, _evaluating: "0"}
    examples:
      - line: "03/01 10:00:05 - mmengine - INFO - Epoch(train)  [2][ 50/700]  lr: 2.0000e-02  eta: 1:02:03  time: 0.4100  data_time: 0.0100  memory: 3900  loss: 0.8100  loss_cls: 0.3000"
        gives: {epoch: 2, step: 50, total_steps: 700, step_time: 0.41, data_time: 0.01, loss: 0.81, loss_cls: 0.3}

  - event: step
    contains: "Iter(train) ["
    match: 'Iter\(train\) \[ *(?<step>\d+)/(?<total_steps>\d+)\]'
    fields: *fields
    other_fields: true
    # Within one run of iterations, the hooks between two steps are timed as data loading.
    derive: {data_time: "if(1 - or(_paused, 0), _waited)", _paused: "0", _evaluating: "0"}
    examples:
      - line: "03/01 10:00:05 - mmengine - INFO - Iter(train) [  150/40000]  lr: 9.9000e-03  eta: 4:10:00  time: 0.3700  data_time: 0.0100  loss: 1.2000"
        gives: {step: 150, total_steps: 40000, loss: 1.2, data_time: 0.01}

  # The first progress line comes after some batches, so the evaluation began that many batches earlier.
  - event: eval_start
    contains: &evaluation ["Epoch(val) ", "Iter(val) [", "Epoch(test) [", "Iter(test) ["]
    match: '\[ *(?<_batches>\d+)/\d+\] +eta: .*? time: (?<_each>[\d.]+)'
    derive: {_began: "if(1 - or(_evaluating, 0), time - _batches * _each)", _evaluating: "1"}
    weak: true
    examples:
      - line: "03/01 10:05:00 - mmengine - INFO - Epoch(val)  [2][ 50/120]    eta: 0:00:07  time: 0.1000  data_time: 0.0020  memory: 900"

  # An evaluation with fewer batches than the logging interval prints only this line.
  - event: eval_done
    contains: *evaluation
    match: '\) +(?:\[\d+\])?\[(?<_batches>\d+)/\d+\](?:.* time: (?<_each>[\d.]+))?'
    fields: {eval_accuracy: accuracy/top1, validation_loss: [val/loss, loss]}
    derive:
      duration: or(if(_evaluating, time - _began), _batches * _each)
      eval_accuracy: eval_accuracy / (1 + 99 * (eval_accuracy > 1))
      _evaluating: "0"
      _paused: "1"
    also: true
    weak: true
    examples:
      - line: "03/01 10:05:07 - mmengine - INFO - Epoch(val) [2][120/120]    accuracy/top1: 75.0000  data_time: 0.0020  time: 0.1250"
        gives: {duration: 15, eval_accuracy: 0.75}

  # MMEngine prints no end, and by default skips the last steps of an epoch. The last epoch's evaluation ends
  # the job.
  - event: end
    contains: "Epoch(val) "
    match: 'Epoch\(val\) +\[(?<_epoch>\d+)\]'
    when: (_epoch + 1 > total_epochs) * (_length > 0)
    weak: true
    examples:
      - line: "03/01 12:00:00 - mmengine - INFO - Epoch(val) [12][120/120]    coco/bbox_mAP: 0.3700"

  - event: save_start
    contains: "Saving checkpoint at "
    match: 'Saving checkpoint at (?:(?<step>\d+) iterations|(?<_epoch_saved>\d+) epochs)'
    derive: {step: "or(step, _epoch_saved * _length)", _paused: "1"}
    weak: true
    examples:
      - line: "03/01 10:04:55 - mmengine - INFO - Saving checkpoint at 4000 iterations"
        gives: {step: 4000}

  - event: end
    contains: the monitored metric
    match: 'the monitored metric (?:did not improve in the last|reached the threshold)'
    weak: true
    examples:
      - line: "03/01 12:00:00 - mmengine - INFO - the monitored metric did not improve in the last 5 records. best score: 0.412. "

  # XTuner pauses to generate sample answers.
  - event: eval_start
    contains: after_train_iter in EvaluateChatHook
    weak: true
    examples:
      - line: "03/01 10:05:00 - mmengine - INFO - after_train_iter in EvaluateChatHook."

  - event: start
    contains: "System environment:"
    match: '^System environment:'
    stamped_above: true
    once: true
    weak: true
    examples:
      - line: "System environment:"

  - event: values
    contains: "train_cfg = dict("
    match: '^train_cfg = dict\('
    continues: '^    '
    fields: {total_epochs: max_epochs}
    weak: true
    examples:
      - line: "train_cfg = dict(max_epochs=12, type='EpochBasedTrainLoop', val_interval=1)"
        gives: {total_epochs: 12}

  - event: values
    contains: "train_dataloader = dict("
    match: '^train_dataloader = dict\('
    continues: '^    (?:batch_size|batch_sampler)=|^        '
    fields: {samples_per_step_per_gpu: batch_size}
    weak: true
    examples:
      - line: |
          train_dataloader = dict(
              batch_sampler=dict(type='AspectRatioBatchSampler'),
              batch_size=2,
        gives: {samples_per_step_per_gpu: 2}

  - event: values
    contains: "    GPU number: "
    match: '^    GPU number: (?<gpus>\d+)$'
    weak: true
    examples:
      - line: "    GPU number: 8"
        gives: {gpus: 8}

  # "Load checkpoint from" is also printed for pretrained weights. Only a restore prints this line.
  - event: restore
    contains: "resumed epoch: "
    match: 'resumed epoch: \d+, iter: (?<step>\d+)'
    examples:
      - line: "03/01 10:00:02 - mmengine - INFO - resumed epoch: 3, iter: 2100"
        gives: {step: 2100}

  - event: train_start
    contains: "mmengine - INFO - Checkpoints will be saved to "
    examples:
      - line: "03/01 10:00:03 - mmengine - INFO - Checkpoints will be saved to /work_dirs/retinanet."
