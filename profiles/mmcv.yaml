name: mmcv
description: >-
  The runners of mmcv 1, which run MMDetection 2, MMSegmentation 0, MMClassification and the rest of OpenMMLab
  1. Step numbers continue across epochs.
priority: 47
first_epoch: 1
late_reports: true
silent_end: false
advice:
  steps: Include the log of rank 0, and keep TextLoggerHook in log_config.
  saves: Set checkpoint_config, and include the log of rank 0.

# This variable carries state from one line to the next:
#   _length  the number of steps in an epoch
rules:
  # Old versions print an evaluation's result as a step line, which then has no time and no loss.
  - event: eval_done
    contains: "]\tlr: "
    match: '(?:Epoch \[\d+\]|Iter )\[\d+/\d+\]\tlr: [^,]+, (?:\w*(?:mAP|mIoU|mAcc|aAcc|AP|AR@|top)[^,]*)'
    weak: true
    examples:
      - line: "2026-03-01 10:05:00,000 - mmdet - INFO - Epoch [1][700/700]\tlr: 0.02000, bbox_mAP: 0.1500, bbox_mAP_50: 0.3000"

  # Terminals and editors turn the tab into spaces. Such a line must then have the `eta` that follows the rate.
  - event: step
    contains: &step_line ["]\tlr: ", "]\tlr_", ", data_time: "]
    match: 'Epoch \[(?<epoch>\d+)\]\[(?<step>\d+)/(?<total_steps>\d+)\](?:\tlr.*time: | +lr.*, eta: )'
    per_epoch: true
    fields: &fields
      learning_rate: lr
      _eta: eta
      step_time: time
      data_time: data_time
      loss: loss
      gradient_norm: grad_norm
    other_fields: true
    derive: {_length: total_steps}
    examples:
      - line: "2026-03-01 10:00:25,000 - mmdet - INFO - Epoch [2][50/700]\tlr: 2.000e-02, eta: 1:02:03, time: 0.410, data_time: 0.010, memory: 3900, loss_cls: 0.3000, loss: 0.8100"
        gives: {epoch: 2, step: 50, total_steps: 700, step_time: 0.41, data_time: 0.01, loss: 0.81, loss_cls: 0.3}

  - event: step
    contains: *step_line
    match: 'Iter \[(?<step>\d+)/(?<total_steps>\d+)\](?:\tlr.*time: | +lr.*, eta: )'
    fields: *fields
    other_fields: true
    examples:
      - line: "2026-03-01 10:00:25,000 - mmseg - INFO - Iter [150/40000]\tlr: 9.900e-03, eta: 4:10:00, time: 0.370, data_time: 0.010, decode.loss_ce: 0.9000, loss: 1.2000"
        gives: {step: 150, total_steps: 40000, loss: 1.2}

  - event: eval_done
    contains: ["Epoch(val) [", "Iter(val) ["]
    match: '\(val\) (?:\[\d+\])?\[\d+\]\s'
    fields: {eval_accuracy: [accuracy_top-1, top1_acc], validation_loss: loss}
    derive: {eval_accuracy: "eval_accuracy / (1 + 99 * (eval_accuracy > 1))"}
    also: true
    weak: true
    examples:
      - line: "2026-03-01 10:05:00,000 - mmcls - INFO - Epoch(val) [2][120]\taccuracy_top-1: 75.0000, accuracy_top-5: 92.0000"
        gives: {eval_accuracy: 0.75}

  # mmcv prints no end, and by default skips the last steps of an epoch. The last epoch's evaluation ends
  # the job.
  - event: end
    contains: "Epoch(val) ["
    match: 'Epoch\(val\) \[(?<_epoch>\d+)\]\[\d+\]'
    when: _epoch + 1 > total_epochs
    weak: true
    examples:
      - line: "2026-03-01 12:00:00,000 - mmdet - INFO - Epoch(val) [12][120]\tbbox_mAP: 0.3700"

  - event: save_start
    contains: "Saving checkpoint at "
    match: 'Saving checkpoint at (?:(?<step>\d+) iterations|(?<_epoch_saved>\d+) epochs)'
    derive: {step: "or(step, _epoch_saved * _length)"}
    weak: true
    examples:
      - line: "2026-03-01 10:04:55,000 - mmseg - INFO - Saving checkpoint at 4000 iterations"
        gives: {step: 4000}

  - event: start
    contains: " - INFO - Environment info:"
    once: true
    weak: true
    examples:
      - line: "2026-03-01 10:00:00,000 - mmdet - INFO - Environment info:"

  # The settings of the other loaders are indented further.
  - event: values
    contains: "    samples_per_gpu="
    match: '^    samples_per_gpu=(?<samples_per_step_per_gpu>\d+),'
    weak: true
    examples:
      - line: "    samples_per_gpu=2,"
        gives: {samples_per_step_per_gpu: 2}

  # "load checkpoint from" is also printed for pretrained weights. Only a restore prints this line.
  - event: restore
    contains: ["resumed epoch ", "resumed from epoch: "]
    match: 'resumed (?:from )?epoch:? \d+, iter (?<step>\d+)'
    weak: true
    examples:
      - line: "2026-03-01 10:00:02,000 - mmdet - INFO - resumed epoch 3, iter 2100"
        gives: {step: 2100}
      - line: "2026-03-01 10:00:02,000 - mmseg - INFO - resumed from epoch: 9, iter 3999"
        gives: {step: 3999}

  - event: train_start
    contains: "workflow: [('train', "
    match: 'workflow: .*, max: (?:(?<total_epochs>\d+) epochs|(?<total_steps>\d+) iters)'
    examples:
      - line: "2026-03-01 10:00:03,000 - mmdet - INFO - workflow: [('train', 1)], max: 12 epochs"
        gives: {total_epochs: 12}
