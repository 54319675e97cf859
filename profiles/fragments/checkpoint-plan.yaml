name: checkpoint-plan
description: >-
  Start-up lines that show whether a job would log its checkpoints, when it means to write them, and how much
  time it has. The advice no_checkpoints and the alert no_checkpoint read these values.
fragment: true
priority: 5

# These variables carry state from one line to the next:
#   _save_steps      Trainer's save_steps, which applies only if its save_strategy says so
#   _is_megatron     1 once a line has shown that a YAML dump is Megatron-Bridge's
#   _local_interval  Megatron's non_persistent_save_interval
#   _is_off          1 if Megatron has no directory to save to
rules:
  # Each of these lines comes from the process, and at the log level, that also logs checkpoints. They are
  # Megatron's, torchtitan's, MMCV's or MMEngine's, and fairseq's.
  - event: values
    contains:
      - "using world size: "
      - "[before the start of training step]"
      - "Training starts at step "
      - " - INFO - Checkpoints will be saved to "
      - "] - Start iterating over samples"
      - "| Start iterating over samples"
    derive: {logs_checkpoints: "1"}
    examples:
      - line: "[before the start of training step] datetime: 2026-03-01 10:00:02"
        gives: {logs_checkpoints: 1}
      - line: "[titan] 2026-03-01 10:00:05,000 - root - INFO - Training starts at step 1"
      - line: "03/01 10:00:05 - mmengine - INFO - Checkpoints will be saved to /out."
      - line: "2026-03-01 10:00:05 | INFO | fairseq_cli.train | Start iterating over samples"

  # Trainer prints this only at log_level=info. A script that has copied the line has another prefix.
  - event: values
    contains: " Number of trainable parameters = "
    match: '(?:^|\|trainer\.py:.*|transformers.*) +Number of trainable parameters = '
    derive: {logs_checkpoints: "1"}
    examples:
      - line: "[INFO|trainer.py:2528] 2026-03-01 10:00:00,500 >>   Number of trainable parameters = 1,200,000"
        gives: {logs_checkpoints: 1}
      - line: "  Number of trainable parameters = 1,200,000"

  # TrainingArguments prints one field on each line, in alphabetical order.
  - event: values
    match: '^save_steps=(?<_save_steps>[\d.]+),$'
    examples:
      - line: save_steps=400,

  # A save_steps below 1 is a share of all steps.
  - event: values
    contains: save_strategy=
    match: '^save_strategy=(?:steps|\w+\.STEPS),$'
    derive: {checkpoint_interval_steps: "if(_save_steps > 0.999, _save_steps)"}
    examples:
      - line: save_strategy=SaveStrategy.STEPS,

  - event: values
    contains: save_strategy=
    match: '^save_strategy=(?:epoch|\w+\.EPOCH),$'
    derive: {checkpoint_interval_epochs: "1"}
    examples:
      - line: save_strategy=SaveStrategy.EPOCH,
        gives: {checkpoint_interval_epochs: 1}

  - event: values
    contains: save_strategy=
    match: '^save_strategy=(?:no|\w+\.NO),$'
    derive: {checkpoint_interval_steps: "0"}
    examples:
      - line: save_strategy=no,
        gives: {checkpoint_interval_steps: 0}

  # Megatron's arguments are in alphabetical order too. With any of these three, it saves as it exits, and
  # Trainer does with the fourth.
  - event: values
    contains: ["exit_signal_handler ", "exit_signal_handler:", exit_duration_in_mins, "exit_interval", enable_jit_checkpoint=True]
    match: '(?:^|\s)(?:exit_signal_handler(?: \.+|:) [Tt]rue|exit_(?:duration_in_mins|interval)(?: \.+|:) \d|enable_jit_checkpoint=True)'
    derive: {checkpoints_on_exit: "1"}
    examples:
      - line: "  exit_signal_handler ............................. True"
        gives: {checkpoints_on_exit: 1}
      - line: "  exit_duration_in_mins: 230"
      - line: enable_jit_checkpoint=True,

  - event: values
    match: 'non_persistent_save_interval(?: \.+|:) (?<_local_interval>\d+)?'
    derive: {_is_megatron: "1"}
    examples:
      - line: "  non_persistent_save_interval .................... 50"
      - line: "  non_persistent_save_interval: null"

  - event: values
    contains: [" save ..........", "  save: null"]
    match: ' save(?: \.+ None|: null)'
    derive: {_is_off: "1"}
    examples:
      - line: "  save ............................................ None"

  - event: values
    contains: " save_interval ..."
    match: ' save_interval \.+ (?<_interval>\d+)?'
    derive:
      checkpoint_interval_steps: or(if(_is_off, 0), min(_interval, or(_local_interval, _interval)))
      checkpoints_on_exit: if(_is_off, 0)
      _is_off: "0"
    examples:
      - line: "  save_interval ................................... 2000"
        gives: {checkpoint_interval_steps: 2000}

  # Other programs' YAML has a save_interval too, which may count epochs.
  - event: values
    match: ' save_interval: (?<_interval>\d+)'
    derive:
      checkpoint_interval_steps: if(_is_megatron, or(if(_is_off, 0), min(_interval, or(_local_interval, _interval))))
      _is_off: "0"
    examples:
      - line: "  save_interval: 5"
        gives: {checkpoint_interval_steps: nothing}

  # `scontrol show job`, which many batch scripts run.
  - event: values
    contains: " TimeLimit="
    match: 'RunTime=\S+ TimeLimit=(?<_days>\d+)-(?<_hours>\d\d):(?<_minutes>\d\d):'
    derive: {time_limit_seconds: "60 * (_minutes + 60 * (_hours + 24 * _days))"}
    examples:
      - line: "   RunTime=00:00:02 TimeLimit=2-01:30:00 TimeMin=N/A"
        gives: {time_limit_seconds: 178200}

  - event: values
    contains: " TimeLimit="
    match: 'RunTime=\S+ TimeLimit=(?<_hours>\d\d):(?<_minutes>\d\d):'
    derive: {time_limit_seconds: "60 * (_minutes + 60 * _hours)"}
    examples:
      - line: "   RunTime=00:00:02 TimeLimit=04:00:00 TimeMin=N/A"
        gives: {time_limit_seconds: 14400}
