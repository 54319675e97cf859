name: nanochat
description: >-
  nanochat's pretraining, midtraining, SFT and reinforcement learning. Only the lines of its logger have
  timestamps, so time is mostly added up from the printed step times.
priority: 49
zero_based: true
silent_saves: false
advice:
  steps: Set PYTHONUNBUFFERED=1, and include the log of rank 0.

# These variables carry state from one line to the next:
#   _last        the step on the latest step line
#   _benchmarks  the seconds that the tasks of the current CORE evaluation have taken
#
# Pretraining evaluates and checkpoints before it runs the step that those lines name, and the other stages
# afterwards. Either way, the work that they cover ends at `_last`, or at the step before the named one.
rules:
  - event: step
    contains: "ms | tok/sec: "
    match: '\bstep \d+(?:/\d+)? \([\d.]+%\) \| loss: '
    fields:
      step: step
      loss: loss
      gradient_norm: grad norm
      step_time: dt
      tokens_per_second: tok/sec
      mfu: [bf16_mfu, mfu]
    units: {step_time: ms, mfu: percent}
    derive: &stepped {_last: step, _benchmarks: "0"}
    examples:
      - line: "step 00120/05000 (2.40%) | loss: 4.125000 | lrm: 1.00 | dt: 480.00ms | tok/sec: 1,092,266 | bf16_mfu: 48.00 | epoch: 1 | total time: 0.88m"
        gives: {step: 120, total_steps: 5000, loss: 4.125, step_time: 0.48, mfu: 0.48}
      - line: "step 00012 (1.50%) | loss: 1.500000 | lrm: 1.00 | dt: 480.00ms | tok/sec: 1,092,266 | mfu: 48.00 | total time: 0.02m"
        gives: {step: 12, total_steps: nothing}

  - event: step
    contains: ["| num_tokens: ", "| Average sequence length: "]
    match: '\bStep \d+/\d+ \| (?:Training loss: .*lrm|Average reward)'
    fields: {step: Step, loss: Training loss, reward_mean: Average reward}
    derive: *stepped
    examples:
      - line: "Step 00040/00700 | Training loss: 0.950000| lrm: 0.940000| num_tokens: 12,000"
        gives: {step: 40, total_steps: 700, loss: 0.95}
      - line: "Step 40/460 | Average reward: 0.125 | Average sequence length: 150.00"
        gives: {step: 40, reward_mean: 0.125}

  # Each step of reinforcement learning prints one of these for every pass over every example.
  - event: values
    contains: " | Example step "
    fields: {loss: loss}
    rollouts: true
    examples:
      - line: "Step 40/460 | Example step 1 | Pass 0 | loss: -0.002000 | Average reward: 0.25"
        gives: {loss: -0.002}

  - event: values
    contains: " | centered: "
    fields: {_task: time}
    derive: {_benchmarks: "or(_benchmarks, 0) + _task"}
    examples:
      - line: "Evaluating: piqa (10-shot, type: multiple_choice)... accuracy: 0.6500 | centered: 0.3000 | time: 2.50s"
        gives: {_benchmarks: 2.5}

  - event: eval_done
    contains: " | CORE metric: "
    match: '\bStep (?<_named>\d+) \| CORE metric: (?<core_metric>\S+)'
    derive: {step: "max(_named - 1, min(_named, _last))", duration: "if(_benchmarks, _benchmarks)"}
    examples:
      - line: "Step 02000 | CORE metric: 0.1250"
        gives: {core_metric: 0.125}

  - event: eval_done
    contains: [" | Validation bpb: ", " | Validation loss: ", " | ChatCORE: ", " | mmlu_acc: ", " | Pass@1: "]
    match: '^Step (?<_named>\d+) \| '
    fields: {validation_bits_per_byte: Validation bpb, validation_loss: Validation loss}
    derive: &covered {step: "if(_named, max(_named - 1, min(_named, _last)))"}
    weak: true
    examples:
      - line: "Step 00250 | Validation bpb: 1.125000"
        gives: {validation_bits_per_byte: 1.125}

  # Nothing is logged before the weights are written, so this line is the first sign of a checkpoint.
  - event: save_start
    contains: ["Saved model parameters to: ", "Saved model file to: "]
    match: ' to: (?<path>\S*model_(?<_named>\d+)\.pt)'
    derive: *covered
    examples:
      - line: "2026-03-01 10:20:00,000 - nanochat.checkpoint_manager - INFO - Saved model parameters to: /ckpt/d20/model_002000.pt"
        gives: {path: /ckpt/d20/model_002000.pt}

  # Versions differ in which of these two files comes last.
  - event: save_done
    contains: ["Saved metadata ", "Saved optimizer "]
    match: ' to: \S*(?:meta|optim)_(?<_named>\d{6})'
    derive: *covered
    weak: true
    examples:
      - line: "2026-03-01 10:20:04,000 - nanochat.checkpoint_manager - INFO - Saved optimizer state to: /ckpt/d20/optim_002000_rank0.pt"

  - event: values
    contains: "Distributed world size: "
    match: 'nanochat\.common .*Distributed world size: (?<gpus>\d+)'
    weak: true
    examples:
      - line: "2026-03-01 10:00:00,000 - nanochat.common - INFO - Distributed world size: 8"
        gives: {gpus: 8}

  # The evaluation scripts between two stages print the line above too. Only a stage that trains prints these.
  - event: start
    contains: ["Tokens / micro-batch / rank: ", "Examples per step is device_batch_size", "Calculated examples per rank: "]
    stamped_above: true
    once: true
    examples:
      - line: "Tokens / micro-batch / rank: 6 x 1024 = 6,144"

  - event: values
    contains: " => gradient accumulation steps: "
    match: '^Total batch size (?<tokens_per_step>[\d,]+) '
    weak: true
    examples:
      - line: "Total batch size 524,288 => gradient accumulation steps: 2"
        gives: {tokens_per_step: 524288}

  - event: restore
    match: 'Resuming optimization from step (?<_named>\d+)'
    derive: {step: _named - 1}
    examples:
      - line: Resuming optimization from step 2000
        gives: {step: 1999}

  - event: end
    match: '^Total training time: [\d.]+m$'
    weak: true
    examples:
      - line: "Total training time: 180.25m"
