name: maxtext
description: >-
  MaxText. Checkpoints are read from Orbax's lines, which come before the line of the step that they contain.
priority: 50
zero_based: true
late_reports: true
silent_end: true
advice:
  saves: Keep absl logging at INFO, the level at which Orbax logs checkpoints.

rules:
  - event: step
    contains: "completed step: "
    fields:
      step: completed step
      step_time: seconds
      tflops: TFLOP/s/device
      tokens_per_second_per_gpu: Tokens/s/device
      loss: loss
      gradient_norm: grad_norm
      learning_rate: lr
    needs: step_time
    other_fields: true
    examples:
      - line: "I0301 10:00:05.123456 1401 metric_logger.py:214] completed step: 19, seconds: 0.812, TFLOP/s/device: 240.475, Tokens/s/device: 5040.0, total_weights: 8192, loss: 6.512"
        gives: {step: 19, step_time: 0.812, tflops: 240.475, loss: 6.512, total_weights: 8192}

  # The training engine prints only the metrics that a step has.
  - event: step
    contains: ", total_weights: "
    match: '\] Completed step: \d+, '
    fields:
      step: Completed step
      learning_rate: learning_rate
      loss: loss
      gradient_norm: gradient_norm
      step_time: step_time
      tflops: tflops
    examples:
      - line: "I0301 10:00:05.123456 1401 metrics.py:192] Completed step: 19, learning_rate: 0.001, loss: 6.512, total_weights: 8192.000, step_time: 0.812"
        gives: {step: 19, loss: 6.512, step_time: 0.812}

  - event: start
    match: 'Config param steps: (?<total_steps>-?\d+)'
    once: true
    weak: true
    examples:
      - line: "Config param steps: 5000"
        gives: {total_steps: 5000}

  - event: values
    match: 'Config param model_name: (?<model>\S+)'
    weak: true
    examples:
      - line: "Config param model_name: llama3-8b"
        gives: {model: llama3-8b}

  - event: values
    contains: ["Config param global_batch_size_to_train_on: ", "Config param max_target_length: "]
    fields: {samples_per_step: global_batch_size_to_train_on, sequence_length: max_target_length}
    weak: true
    examples:
      - line: "Config param global_batch_size_to_train_on: 64"
        gives: {samples_per_step: 64}
      - line: "Config param max_target_length: 2048"
        gives: {sequence_length: 2048}

  - event: restore
    match: "restoring (?:state )?from this run's directory (?:latest )?step +(?<step>\\d+)"
    examples:
      - line: restoring from this run's directory step 100
        gives: {step: 100}

  - event: save_returned
    match: 'Started an asynchronous checkpoint save for step (?<step>\d+)'
    confirmed: sometimes
    examples:
      - line: Started an asynchronous checkpoint save for step 100

  - event: save_done
    match: '[Ss]aved a checkpoint at step (?<step>\d+)'
    weak: true
    examples:
      - line: Saved a checkpoint at step 100.

  - event: eval_start
    match: '(?:Starting eval after train step|Running evaluation on train step) (?<step>\d+)'
    examples:
      - line: Starting eval after train step 100

  - event: eval_done
    match: 'Completed eval after train step (?<step>\d+)'
    fields: {validation_loss: loss, validation_perplexity: perplexity}
    examples:
      - line: Completed eval after train step 100, loss=6.400, perplexity=601.845
        gives: {step: 100, validation_loss: 6.4}

  - event: failure
    match: 'Training stopped: .*(?:preempted|termination signal)'
    reason: preempted
    role: signal
    weak: true
    examples:
      - line: "Training stopped: Job is preempted."
      - line: "Training stopped: Job received termination signal (SIGTERM)."

  # MaxText catches these errors and exits normally, so there is no traceback.
  - event: failure
    contains: "Training stopped: Checkpointing failed."
    reason: storage
    count: checkpoint_failures
    examples:
      - line: "Training stopped: Checkpointing failed. Timed out writing /ckpt/100"

  - event: failure
    contains: "Training stopped: `next(self.data_iterator)` failed"
    reason: exception
    examples:
      - line: "Training stopped: `next(self.data_iterator)` failed with <class 'OSError'> exception: (bad record)."

  - event: end
    contains: ["Training stopped: Target loss", "Training stopped: You may have run out of training data"]
    weak: true
    examples:
      - line: "Training stopped: Target loss config.target_eval_loss=2.69 is achieved."
