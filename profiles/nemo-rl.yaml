name: nemo-rl
description: >-
  NVIDIA NeMo-RL. Each step prints a heading with its number when it starts, and its results and timings when
  it ends. The step's time includes its validation and its checkpoint.
priority: 58
late_reports: true
silent_end: true
advice:
  steps: Set PYTHONUNBUFFERED=1, and include the driver's log.
  saves: Enable checkpointing, and include the driver's log.

# These variables carry state from one line to the next:
#   _epoch, _epochs   the current epoch, and the most that will run
#   _batch, _batches  the current step within its epoch, and the length of an epoch
#   _limit            the configuration's max_num_steps
#   _loss             the current step's loss
#   _took             the current step's total time
#   _validated        the seconds that the current step spent on validation
#   _saved            the step of the current step's checkpoint, or 0 if it has none
rules:
  - event: values
    contains: "========================= Epoch "
    match: '= Epoch (?<_epoch>\d+)/(?<_epochs>\d+) ='
    derive: {epoch: _epoch}
    weak: true
    examples:
      - line: "========================= Epoch 1/2 ========================="
        gives: {epoch: 1}

  - event: values
    contains: "========================= Step "
    match: '= Step (?<_batch>\d+)/(?<_batches>\d+) ='
    derive: {_validated: "0", _saved: "0"}
    weak: true
    examples:
      - line: "========================= Step 20/500 ========================="
        gives: {_batch: 20, _batches: 500}

  - event: values
    match: "'max_num_steps': (?<_limit>\\d+)"
    weak: true
    examples:
      - line: "          'max_num_steps': 1000,"
        gives: {_limit: 1000}

  - event: values
    contains: ["  • Avg Reward: ", "  • Avg Total Reward: "]
    fields: {reward_mean: Reward}
    rollouts: true
    weak: true
    examples:
      - line: "  • Avg Reward: 0.4000"
        gives: {reward_mean: 0.4}

  - event: values
    contains: ["  • Loss: ", "  • loss: "]
    fields: {_loss: [Loss, loss]}
    weak: true
    examples:
      - line: "  • Loss: 0.0125"
        gives: {_loss: 0.0125}

  # A step with a checkpoint is reported by a later rule, once the checkpoint's duration has been printed.
  - event: values
    match: &total '• Total step time: (?<_took>[\d.]+)s'
    when: _saved
    examples:
      - line: "  • Total step time: 68.50s"

  - event: step
    match: *total
    derive:
      step: &step (or(_epoch, 1) - 1) * _batches + _batch
      total_steps: &total_steps min(_limit, _batches * or(_epochs, 1))
      step_time: _took - or(_validated, 0)
      loss: _loss
    examples:
      - line: "  • Total step time: 60.50s"
        gives: {step_time: 60.5}

  - event: save_done
    match: &checkpointing '• checkpointing: (?<duration>[\d.]+)s \('
    when: _saved
    derive: {step: _saved}
    also: true
    examples:
      - line: "  • checkpointing: 8.00s (11.7%)"
        gives: {duration: 8}

  - event: step
    match: *checkpointing
    when: _saved
    derive:
      step: *step
      total_steps: *total_steps
      step_time: _took - or(_validated, 0) - duration
      loss: _loss
    examples:
      - line: "  • checkpointing: 8.00s (11.7%)"

  # These rates are over the step's total time, so the counts leave its validation and checkpoint out of them.
  - event: values
    contains: "- E2E (Tokens/sec): "
    fields: {_token_rate: E2E (Tokens/sec)}
    derive: {tokens_per_step: _token_rate * _took}
    weak: true
    examples:
      - line: "    - E2E (Tokens/sec): 8000.00"
        gives: {_token_rate: 8000}

  - event: values
    contains: "- E2E (Samples/sec): "
    fields: {_sample_rate: E2E (Samples/sec)}
    derive: {samples_per_step: _sample_rate * _took}
    weak: true
    examples:
      - line: "    - E2E (Samples/sec): 32.00"
        gives: {_sample_rate: 32}

  - event: values
    match: '^Saving checkpoint for step (?<_saved>\d+)\.\.\.'
    weak: true
    examples:
      - line: Saving checkpoint for step 20...
        gives: {_saved: 20}

  - event: eval_start
    match: '▶ Starting validation at step (?<step>\d+)'
    examples:
      - line: "▶ Starting validation at step 20..."
        gives: {step: 20}

  - event: values
    contains: ["  • Accuracy: ", "  • Validation loss: "]
    fields: {eval_accuracy: Accuracy, validation_loss: Validation loss}
    weak: true
    examples:
      - line: "    • Accuracy: 0.7500"
        gives: {eval_accuracy: 0.75}

  - event: eval_done
    match: '• Total validation time: (?<duration>[\d.]+)s'
    derive: {_validated: "or(_validated, 0) + duration"}
    examples:
      - line: "    • Total validation time: 12.50s"
        gives: {duration: 12.5}

  - event: start
    contains: "Loaded configuration from: "
    once: true
    weak: true
    examples:
      - line: "Loaded configuration from: examples/configs/grpo.yaml"

  - event: restore
    contains: ["Restoring dataloader state from checkpoint: ", "Loading optimizer from "]
    match: ' (?<path>\S*/step_(?<step>\d+))'
    weak: true
    examples:
      - line: "📦 Restoring dataloader state from checkpoint: results/grpo/step_20"
        gives: {step: 20, path: results/grpo/step_20}

  # A time-out is a planned exit that follows a checkpoint. Nothing is printed when the epochs run out.
  - event: end
    contains: " has been reached, stopping training early"
    examples:
      - line: Max number of steps has been reached, stopping training early
      - line: Timeout has been reached, stopping training early
