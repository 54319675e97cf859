name: deepspeed
description: >-
  DeepSpeed with a custom training loop. DeepSpeed does not log the loss, evaluations or the end of training,
  so the script has to print them.
priority: 30
silent_steps: true
silent_saves: false
silent_end: true
advice:
  steps: Set "steps_per_print" and "log_level":"info" in DeepSpeed's configuration, and include the log of rank 0.
  saves: Set "log_level":"info" in DeepSpeed's configuration.

# These variables carry state from one line to the next:
#   _waited   the seconds on the latest `batch_input` timer, which is a sum over the steps since the one before
#   _printed  the step of a pipeline's latest step line
rules:
  # DeepSpeed prints step 0 when it builds its engine, even if it then restores a later step. The line
  # therefore marks a process start, not a step.
  - event: start
    contains: "[Rank 0] step=0, skipped="
    examples:
      - line: "[2026-03-01 10:00:00,100] [INFO] [logging.py:96:log_dist] [Rank 0] step=0, skipped=0, lr=[0.002], mom=[(0.9, 0.95)]"

  - event: step
    match: '\[Rank 0\] step=(?<step>\d+), skipped=(?<skipped_steps>\d+)'
    fields: {learning_rate: lr}
    examples:
      - line: "[2026-03-01 10:00:05,123] [INFO] [logging.py:96:log_dist] [Rank 0] step=20, skipped=1, lr=[1e-05], mom=[(0.9, 0.95)]"
        gives: {step: 20, skipped_steps: 1, learning_rate: 1e-05}

  - event: values
    contains: "| batch_input: "
    fields: {_waited: batch_input}
    units: {_waited: ms}
    weak: true
    examples:
      - line: "[2026-03-01 10:00:05,120] [INFO] [logging.py:96:log_dist] [Rank 0] time (ms) | batch_input: 250.00 | fwd_microstep: 2400.10"
        gives: {_waited: 0.25}

  - event: step
    contains: " iter time (s): "
    fields: {step: steps, loss: loss, step_time: iter time (s), samples_per_second: samples/sec}
    derive: {data_time: _waited / (step - _printed), _printed: step}
    examples:
      - line: "steps: 20 loss: 6.5123 iter time (s): 0.812 samples/sec: 19.7"
        gives: {step: 20, loss: 6.5123, step_time: 0.812}

  # CurrSamplesPerSec leaves out the time between steps, in which data is loaded. The batch size does not.
  - event: values
    contains: "]   train_batch_size ......"
    match: 'train_batch_size \.+ (?<samples_per_step>\d+)'
    weak: true
    examples:
      - line: "[2026-03-01 10:00:00,200] [INFO] [config.py:1003:print]   train_batch_size ............. 64"
        gives: {samples_per_step: 64}

  # `global_step` on this line restarts from 0 after a restore, so only the throughput is read.
  - event: values
    contains: RunningAvgSamplesPerSec=
    fields: {samples_per_second: CurrSamplesPerSec}
    examples:
      - line: "[2026-03-01 10:00:05,125] [INFO] [timer.py:288:stop] epoch=0/micro_step=20/global_step=20, RunningAvgSamplesPerSec=89.5, CurrSamplesPerSec=89.1"
        gives: {samples_per_second: 89.1}

  - event: start
    contains: "DeepSpeed info: version="
    weak: true
    examples:
      - line: "[2026-03-01 10:00:00,000] [INFO] [logging.py:96:log_dist] [Rank 0] DeepSpeed info: version=0.16.0, git-hash=unknown"
