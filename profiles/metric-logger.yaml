name: metric-logger
description: >-
  Loops that log with the MetricLogger of torchvision's references, as DeiT, MAE, DINO, DINOv2, DETR, BEiT and
  LAVIS do. Each batch is a step, and step numbers continue across epochs.
priority: 42
zero_based: true
first_epoch: 0
silent_saves: true
periodic_saves: false
advice:
  steps: Set PYTHONUNBUFFERED=1, and include the log of rank 0.
  saves: Print "Saving checkpoint to PATH" before each checkpoint.
  restores: Print "Resume checkpoint PATH" after loading a checkpoint.

# Training and evaluation print the same lines, under headings that each script chooses.
#
# These variables carry state from one line to the next:
#   _has_stepped  1 once the process has printed a step line
#   _restored     1 if the process has loaded a checkpoint
#   _from_one     1 if the script numbers its epochs from 1, as some forks do
#   _training     1 if the latest progress line was a step line
#   _announces    1 if the script prints "Start training" before every epoch, as LAVIS does
#   _batches      how many of the epoch's batches the latest step line covered
#   _waited       the seconds that the batches in that line's window waited for data
rules:
  # A line with a learning rate is a step, whatever its heading.
  - event: step
    contains: &progress ["]  eta: ", "]\teta: ", "] eta: "]
    match: '(?:(?i:epoch)\W{0,4}(?<_epoch>\d+)(?:/(?<total_epochs>\d+))?\W*)?\[ *(?<step>\d+)/ *(?<total_steps>\d+)\]\s+eta: .*\s(?:\w+_)?lr\w*: .*time: '
    per_epoch: true
    fields: &fields
      learning_rate: lr
      loss: [loss, total_loss, Loss, train_loss, loss_total]
      gradient_norm: grad_norm
      step_time: [time, iter_time]
      _mean_wait: [data, data_time]
      _eta: eta
    derive: &stepped
      _from_one: or(_from_one, (_epoch > 0) * (_epoch < 2) * (1 - or(_restored, 0))) * (_epoch > 0)
      epoch: _epoch - _from_one
      _has_stepped: "1"
      _training: "1"
      # `data` is the mean of the latest 20 batches. An epoch's first batch also waits for the loader to start, and
      # that must count once, however many steps lie between the lines whose windows have it.
      _is_same_epoch: or(step + 1 > _batches, 0)
      _new_steps: step + 1 - or(_batches, 0) + or((1 - _is_same_epoch) * max(total_steps, _batches) * (_batches > 0), 0)
      _waited_before: or(_is_same_epoch * _waited, 0)
      _waited: _mean_wait * min(step + 1, 20)
      data_time: or(if(step < 20, max(0, _waited - _waited_before) / _new_steps * (_waited + 1 > 0)), _mean_wait)
      _batches: step + 1
    examples:
      - line: "Epoch: [3]  [ 100/1250]  eta: 0:07:40  lr: 0.000500  loss: 4.1000 (4.2000)  time: 0.4000  data: 0.0002  max mem: 9000"
        gives: {epoch: 3, step: 100, total_steps: 1250, loss: 4.1, step_time: 0.4, data_time: 0.0002}
      - line: "I20260301 10:00:05 77 dinov2 helpers.py:102] Training  [   20/12500]  eta: 1:44:00  lr: 0.0001 (0.0001)  total_loss: 12.5000 (12.9000)  time: 0.500000  data: 0.001000"
        gives: {step: 20, total_steps: 12500, loss: 12.5}

  - event: eval_start
    contains: *progress
    match: '(?i)(?:\b|_)(?:test(?:ing)?|val|valid\w*|eval\w*|inference)(?:\b|_)[^\[\]]{0,24}(?:\[[\d/]+\]\W*)?\[ *\d+/ *\d+\]\s+eta: '
    derive: {_training: "0"}
    weak: true
    examples:
      - line: "Test:  [ 10/98]  eta: 0:00:22  loss: 1.9000 (1.8000)  acc1: 58.0000 (59.1000)  time: 0.2500  data: 0.0100"

  - event: step
    contains: *progress
    match: '(?:(?i:epoch)\W{0,4}(?<_epoch>\d+)(?:/(?<total_epochs>\d+))?|(?i:train(?:ing)?))\W*\[ *(?<step>\d+)/ *(?<total_steps>\d+)\]\s+eta: .*(?i:loss).*time: '
    per_epoch: true
    fields: *fields
    derive: *stepped
    examples:
      - line: "Train Epoch: [0]  [ 50/400]  eta: 0:03:00  loss: 0.9000  time: 0.5000  data: 0.0002"
        gives: {step: 50, loss: 0.9}

  # A pass that is labelled as training need not print its loss.
  - event: step
    contains: *progress
    match: '(?i)\btrain(?:ing)?\W*(?:epoch\W{0,4}(?<_epoch>\d+)(?:/(?<total_epochs>\d+))?\W*)?\[ *(?<step>\d+)/ *(?<total_steps>\d+)\]\s+eta: .*time: '
    per_epoch: true
    fields: *fields
    derive: *stepped
    examples:
      - line: "Train - Epoch: [0/30]  [ 20/500]  eta: 0:04:00  time: 0.5000  data: 0.0010"
        gives: {step: 20, step_time: 0.5}

  # Any other pass over data, such as one that generates captions or extracts features, evaluates the model.
  - event: eval_start
    contains: *progress
    match: '\[ *\d+/ *\d+\]\s+eta: .*time: '
    when: _has_stepped
    derive: {_training: "0"}
    weak: true
    examples:
      - line: "Caption generation:  [ 10/40]  eta: 0:00:30  time: 1.0000  data: 0.0100"

  - event: eval_done
    contains: " Total time: "
    match: ' Total time: (?<_hours>\d+):(?<_minutes>\d+):(?<_seconds>\d+)'
    when: 1 - _training
    derive: {duration: 3600 * _hours + 60 * _minutes + _seconds}
    weak: true
    examples:
      - line: "Test: Total time: 0:01:05 (0.6633 s / it)"
        gives: {duration: 65}

  - event: values
    contains: " Acc@5 "
    match: 'Acc@1 (?<eval_accuracy>[\d.]+) Acc@5 [\d.]+(?: loss (?<validation_loss>\S+))?'
    units: {eval_accuracy: percent}
    weak: true
    examples:
      - line: "* Acc@1 62.500 Acc@5 84.000 loss 1.700"
        gives: {eval_accuracy: 0.625, validation_loss: 1.7}

  # Most scripts save without a line. These are the wordings of LAVIS, DINOv2 and common forks.
  - event: save_start
    contains: ["Saving checkpoint", "Saving model", "saving checkpoint", "saving model"]
    match: '[Ss]aving (?:checkpoint|model)(?:.* to (?<path>\S*\w))?'
    confirmed: never
    weak: true
    examples:
      - line: "2026-03-01 10:30:00,000 [INFO] Saving checkpoint at epoch 2 to output/checkpoint_2.pth."
        gives: {path: output/checkpoint_2.pth}

  - event: save_done
    contains: ["aved checkpoint", "heckpoint saved", "odel saved"]
    match: '(?:aved checkpoint|(?:heckpoint|odel) saved)(?:.* (?:to|at|in) (?<path>\S*[/.]\S*\w))?'
    when: _has_stepped
    weak: true
    examples:
      - line: Checkpoint saved to output/last.pth
        gives: {path: output/last.pth}

  - event: restore
    contains: ["Resume checkpoint ", "Found checkpoint at ", "Resuming from "]
    match: '(?:Resume checkpoint(?: from)?|Found checkpoint at|Resuming from(?: checkpoint:?)?) (?<path>\S+)'
    derive: {_restored: "1"}
    weak: true
    examples:
      - line: Resume checkpoint output/checkpoint-20.pth
        gives: {path: output/checkpoint-20.pth}

  # These scripts give each process a loader with this batch size.
  - event: values
    contains: ["Namespace(", "batch_size_per_gpu: "]
    match: '(?:^Namespace\((?:.*, )?batch_size=|^ *batch_size_per_gpu: )(?<samples_per_step_per_gpu>\d+)'
    also: true
    weak: true
    examples:
      - line: "Namespace(data_path='/data', model='resnet50', batch_size=128, epochs=90)"
        gives: {samples_per_step_per_gpu: 128}
      - line: "batch_size_per_gpu: 64"
        gives: {samples_per_step_per_gpu: 64}

  - event: values
    contains: " iters per inner epoch"
    derive: {_announces: "1"}
    weak: true
    examples:
      - line: "2026-03-01 10:00:05,000 [INFO] Start training epoch 0, 500 iters per inner epoch."

  - event: train_start
    contains: ["Start training", "Starting DINO training"]
    match: 'Start training(?: for (?<total_epochs>\d+) epochs|\W*$)|Starting DINO training'
    when: 1 - or(_announces, 0)
    weak: true
    examples:
      - line: Start training for 300 epochs
        gives: {total_epochs: 300}

  - event: train_start
    contains: "Starting training from iteration "
    match: 'Starting training from iteration (?<_first>\d+)'
    derive: {step: "max(_first - 1, 0)"}
    weak: true
    examples:
      - line: "I20260301 10:00:00 77 dinov2 train.py:215] Starting training from iteration 12500"
        gives: {step: 12499}

  - event: start
    contains: ["| distributed init (rank 0", "Not using distributed mode"]
    derive: {_has_stepped: "0", _announces: "0"}
    once: true
    weak: true
    examples:
      - line: "| distributed init (rank 0): env://"

  - event: end
    contains: "Training time "
    match: 'Training time (?:\d+ days?, )?\d+:\d\d:\d\d\s*$'
    weak: true
    examples:
      - line: Training time 1 day, 2:03:04

  - event: failure
    contains: ", stopping training"
    match: 'Loss is -?(?:nan|inf), stopping training'
    reason: nan
    examples:
      - line: Loss is nan, stopping training
