name: lerobot
description: LeRobot's training script. From step 1,000 on it prints its steps rounded, as in 12K.
priority: 44
advice:
  steps: Set log_freq above 0, and include stderr of the main process.
  saves: Leave save_checkpoint on, and include stderr of the main process.

# These variables carry state from one line to the next:
#   _last      the step of the latest step line of this process, or 0
#   _interval  the number of steps between two step lines
rules:
  - event: step
    contains: " updt_s:"
    match: '\bstep:(?<step>\d+) smpl:'
    fields: &fields
      epoch: epch
      loss: loss
      gradient_norm: grdn
      learning_rate: lr
      data_time: data_s
      samples_per_second: smp/s
    other_fields: true
    derive:
      # `other_fields` skips the labels in `fields`, and `metrics` has these under the log's names too.
      <<: &own_names {epch: epoch, grdn: gradient_norm, data_s: data_time, smp/s: samples_per_second}
      _interval: if((_last > 0) * (step > _last), step - _last)
      _last: step
    examples:
      - line: "INFO 2026-03-01 10:00:05 ot_train.py:232 step:400 smpl:3K ep:9 epch:0.18 loss:2.750 grdn:80.500 lr:1.0e-05 updt_s:0.080 data_s:0.020 smp/s:320"
        gives: {step: 400, loss: 2.75, data_time: 0.02, data_s: 0.02, epch: 0.18, grdn: 80.5, ep: 9, updt_s: 0.08, smp/s: 320}

  # A rounded step is one interval after the previous step, if that rounds to it. Otherwise the process has restored a
  # checkpoint, most likely of the rounded step itself.
  - event: step
    contains: " updt_s:"
    match: '\bstep:(?<_thousands>\d+)K smpl:'
    fields: *fields
    other_fields: true
    derive:
      <<: *own_names
      _rounded: 1000 * _thousands
      _next: _last + or(_interval, 200)
      _after_restore: _rounded + or(_interval, 200) * (or(_interval, 200) < 500)
      step: or(if((_next > _rounded - 501) * (_next < _rounded + 501), _next), _after_restore)
      _last: step
    examples:
      - line: "INFO 2026-03-01 10:40:05 ot_train.py:232 step:20K smpl:162K ep:450 epch:9.00 loss:0.125 grdn:10.500 lr:1.0e-05 updt_s:0.080 data_s:0.020"
        gives: {step: 20200, data_time: 0.02, data_s: 0.02, epch: 9, grdn: 10.5, ep: 450, updt_s: 0.08}

  - event: values
    contains: " 'log_freq': "
    fields: {_interval: log_freq}
    weak: true
    examples:
      - line: " 'log_freq': 200,"
        gives: {_interval: 200}

  - event: values
    contains: " cfg.steps="
    fields: {total_steps: cfg.steps}
    weak: true
    examples:
      - line: "INFO 2026-03-01 10:00:01 ot_train.py:160 cfg.steps=100000 (100K)"
        gives: {total_steps: 100000}

  # Newer versions multiply by the gradient accumulation too, though a step is still one batch of each process.
  - event: values
    contains: " Effective batch size: "
    match: 'Effective batch size: (?<_batch>\d+) x (?<_processes>\d+)'
    derive: {samples_per_step: _batch * _processes}
    weak: true
    examples:
      - line: "INFO 2026-03-01 10:00:01 ot_train.py:164 Effective batch size: 8 x 4 = 32"
        gives: {samples_per_step: 32}

  - event: start
    contains: " Creating dataset"
    match: 'train\.py:\d+ Creating dataset$'
    derive: {_last: "0"}
    once: true
    weak: true
    examples:
      - line: "INFO 2026-03-01 10:00:00 ot_train.py:127 Creating dataset"

  - event: train_start
    contains: Start offline training on a fixed dataset
    examples:
      - line: "INFO 2026-03-01 10:00:02 ot_train.py:202 Start offline training on a fixed dataset"

  - event: save_start
    match: 'Checkpoint policy after step (?<step>\d+)'
    examples:
      - line: "INFO 2026-03-01 10:40:00 ot_train.py:241 Checkpoint policy after step 20000"
        gives: {step: 20000}

  - event: eval_start
    match: 'Eval policy at step (?<step>\d+)'
    examples:
      - line: "INFO 2026-03-01 10:40:02 ot_train.py:250 Eval policy at step 20000"
        gives: {step: 20000}

  - event: end
    contains: " End of training"
    match: 'train\.py:\d+ End of training$'
    weak: true
    examples:
      - line: "INFO 2026-03-01 12:00:00 ot_train.py:283 End of training"
