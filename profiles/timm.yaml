name: timm
description: >-
  The train.py of timm (PyTorch Image Models), and its forks. Step numbers continue across epochs. It prints no
  timestamps, so time is often added up from the printed step times.
priority: 43
zero_based: true
first_epoch: 0
silent_saves: true
periodic_saves: false
advice:
  steps: Include the log of rank 0.
  saves: Raise --checkpoint-hist. timm logs an epoch's checkpoint only if it is among that many best ones.

# These variables carry state from one line to the next:
#   _restored    1 if the process has loaded a checkpoint
#   _from_one    1 if the script numbers its epochs from 1, as some forks do
#   _in_epoch    1 from a step line before an epoch's last until the epoch's end
#   _batches     how many of the epoch's steps the latest step line covered
#   _spent       the seconds that those steps took
#   _waited      the seconds that they waited for data
#   _pace        the mean time of the steps between the latest two step lines
rules:
  # The figures before the parentheses are of one step, and a loader's workers deliver in bursts. So the time and
  # the wait are the increases of the epoch's totals, which are the means in parentheses times the steps.
  - event: step
    contains: ["%)]  Loss: ", "%)] Loss: "]
    match: 'Train: (?<_epoch>\d+) \[ *(?<step>\d+)/(?<total_steps>\d+) \( *\d+%\)\](?:.*\((?<_mean_time>[\d.]+)s, +(?<_mean_rate>[\d.]+)/s\))?(?:.*Data: \S+ \((?<_mean_wait>[\d.]+)\))?'
    per_epoch: true
    fields: {loss: Loss, step_time: Time, learning_rate: LR}
    derive:
      _from_one: or(_from_one, (_epoch > 0) * (_epoch < 2) * (1 - or(_restored, 0))) * (_epoch > 0)
      epoch: _epoch - _from_one
      _in_epoch: step + 1 < total_steps
      samples_per_step: _mean_time * _mean_rate
      _is_same_epoch: or(step + 1 > _batches, 0)
      _batches_before: or(_is_same_epoch * _batches, 0)
      # The steps after the previous epoch's last line are taken to be like those before it.
      _unprinted: or(if((1 - _is_same_epoch) * _batches, max(0, total_steps - _batches)), 0)
      _new_steps: step + 1 - _batches_before + _unprinted
      # The mean has three decimals, so late in an epoch it only sets limits to the total.
      _spent_before: or(_is_same_epoch * _spent, 0)
      _guess: _spent_before + step_time * (step + 1 - _batches_before)
      _spent: max(min(_guess, (_mean_time + 0.0005) * (step + 1)), (_mean_time - 0.0005) * (step + 1))
      _pace: (_spent - _spent_before + or(_unprinted * _pace, 0)) / _new_steps
      step_time: if(_pace > 0, _pace)
      _waited_before: or(_is_same_epoch * _waited, 0)
      _waited: max(_waited_before, _mean_wait * (step + 1))
      data_time: if(_mean_wait + 1, (_waited - _waited_before + or(_unprinted * data_time, 0)) / _new_steps)
      _batches: step + 1
    examples:
      - line: "Train: 3 [  50/1250 (  4%)]  Loss: 5.10 (5.20)  Time: 0.400s, 2560.00/s  (0.450s, 2275.56/s)  LR: 1.000e-03  Data: 0.010 (0.050)"
        gives: {epoch: 3, step: 50, total_steps: 1250, loss: 5.1, learning_rate: 0.001, data_time: 0.05, samples_per_step: 1024.002}

  # The line names the batch and the last batch, both from 0. The mean time per batch is in parentheses.
  - event: eval_done
    contains: &evaluation ["Test: [", "Test (EMA): ["]
    match: '\[ *(?<_batch>\d+)/(?<_last>\d+)\]  Time: \S+ \((?<_mean>[\d.]+)\)  Loss: +\S+ \( *(?<validation_loss>[^)]+)\)(?:  \w+@1: +\S+ \( *(?<eval_accuracy>[\d.]+)\))?'
    when: _batch + 1 > _last
    units: {eval_accuracy: percent}
    derive: {duration: _mean * (_last + 1), _in_epoch: "0"}
    weak: true
    examples:
      - line: "Test: [  39/39]  Time: 0.100 (0.250)  Loss:   1.500 ( 1.700)  Acc@1:  70.000 ( 62.500)  Acc@5:  90.000 ( 84.000)"
        gives: {duration: 10, validation_loss: 1.7, eval_accuracy: 0.625}

  - event: eval_start
    contains: *evaluation
    match: '\[ *\d+/\d+\]  Time: '
    derive: {_in_epoch: "0"}
    weak: true
    examples:
      - line: "Test: [   0/39]  Time: 2.100 (2.100)  Loss:   1.500 ( 1.500)"

  - event: save_done
    contains: "Current checkpoints:"
    weak: true
    examples:
      - line: "Current checkpoints:"

  # Pretrained weights print "Loaded state_dict from checkpoint" instead.
  - event: restore
    contains: "Loaded checkpoint '"
    match: "Loaded checkpoint '(?<path>[^']+)' \\(epoch \\d+\\)"
    derive: {_restored: "1"}
    weak: true
    examples:
      - line: "Loaded checkpoint 'output/last.pth.tar' (epoch 3)"
        gives: {path: output/last.pth.tar}

  - event: start
    contains: ["Training with a single process on ", "Training in distributed mode with multiple processes"]
    match: 'single process|Process 0, '
    derive: {_batches: "0"}
    once: true
    weak: true
    examples:
      - line: Training with a single process on 1 device (cuda).

  - event: train_start
    contains: "Scheduled epochs: "
    match: 'Scheduled epochs: (?<total_epochs>\d+)'
    examples:
      - line: "Scheduled epochs: 300 (epochs + cooldown_epochs). LR stepped per epoch."
        gives: {total_epochs: 300}

  # timm catches Ctrl-C and prints its usual last line, which then comes in the middle of an epoch.
  - event: failure
    contains: "*** Best metric: "
    when: _in_epoch
    reason: killed
    weak: true
    examples:
      - line: &best "*** Best metric: 76.1 (epoch 287)"

  - event: end
    contains: "*** Best metric: "
    weak: true
    examples:
      - line: *best
