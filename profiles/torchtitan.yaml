name: torchtitan
description: torchtitan. Every node prints the same lines, and most checkpoint lines have no step number.
priority: 48
staged_saves: true
advice:
  steps: Include the log of a rank in LOG_RANK. Those ranks print a step line every metrics.log_freq steps.
  saves: Enable checkpointing, and include the log of a rank in LOG_RANK.

rules:
  # With pipeline parallelism only the last stage knows the loss. Other stages print a negative placeholder,
  # which this rule and the next skip.
  - event: eval_done
    contains: "validate step:"
    match: 'validate step: +(?<step>\d+) +loss: +(?:-|(?<validation_loss>\S+))'
    examples:
      - line: "[titan] 2026-03-01 10:00:05,123 - root - INFO - validate step: 100  loss:  6.4000  memory: 70.1GiB(88.5%)  tps: 9,000"
        gives: {step: 100, validation_loss: 6.4}

  - event: step
    contains: loss
    match: 'step: +(?<step>\d+) +loss: +(?:-\S+|(?<loss>\S+)) .*memory: .*[tw]ps: '
    fields:
      gradient_norm: grad_norm
      tokens_per_second_per_gpu: [tps, wps]
      tflops: tflops
      mfu: mfu
    units: {mfu: percent}
    examples:
      - line: "[titan] 2026-03-01 10:00:05,123 - root - INFO - step: 20  loss:  6.51234  grad_norm:  1.2000  memory: 70.1GiB(88.5%)  tps: 3,177  tflops: 184.00  mfu: 18.60%"
        gives: {step: 20, loss: 6.51234, tokens_per_second_per_gpu: 3177, mfu: 0.186}
      - line: "step: 20  loss: -1.0000  memory: 70.1GiB(88.5%)  wps: 3,177  mfu: 18.60%"
        gives: {step: 20, loss: nothing}
      - line: "step: 20  loss:  6.51234  memory: 70.1GiB(88.5%)  tps: 21,177  tflops: 1,184.00  mfu: N/A"
        gives: {tflops: 1184, mfu: nothing}

  - event: start
    contains: ["- Starting job: ", "- torchtitan version: "]
    once: true
    weak: true
    examples:
      - line: "[titan] 2026-03-01 10:00:00,000 - root - INFO - Starting job: Llama 3 8B training"
      - line: "[titan] 2026-03-01 10:00:00,000 - root - INFO - torchtitan version: 0.2.0 (0.0.0 means __version__ is not defined correctly)."

  # Older versions print the batch on the line that starts training, hence `also`.
  - event: values
    contains: ["Trainer is initialized with", ", with local batch size "]
    match: '(?:Trainer is initialized|Training starts at step \d+,) with(?:.* (?<tokens_per_step>\d+) tokens per train step)?'
    fields: {global_batch_size: global batch size, sequence_length: sequence length, total_steps: total steps}
    also: true
    examples:
      - line: Trainer is initialized with local batch size 2, global batch size 16, sequence length 8192, total steps 5000 (warmup 200)
        gives: {total_steps: 5000, global_batch_size: 16, sequence_length: 8192}
      - line: Trainer is initialized with 16384 tokens per DP rank, 131072 tokens per train step, gradient accumulation steps 1, total steps 5000 (warmup 200)
        gives: {tokens_per_step: 131072}
      - line: Training starts at step 1, with local batch size 2, global batch size 16, sequence length 8192, total steps 5000 (warmup 200)
        gives: {global_batch_size: 16}

  - event: values
    contains: INFO - Building
    match: 'Building (?<model>\S+ \S+) with \w+(?:Args|Config)'
    weak: true
    examples:
      - line: "2026-03-01 10:00:01,000 - root - INFO - Building llama3 8B with TransformerModelArgs(dim=4096)"
        gives: {model: llama3 8B}

  - event: values
    contains: " total parameters"
    match: 'INFO - Model (?<model>\S+ \S+) size: '
    weak: true
    examples:
      - line: "2026-03-01 10:00:01,000 - root - INFO - Model llama3 8B size: 8,030,261,248 total parameters"
        gives: {model: llama3 8B}

  - event: train_start
    match: 'Training starts at step (?<_next>\d+)'
    derive: {step: _next - 1}
    examples:
      - line: Training starts at step 101
        gives: {step: 100}

  # Loading pretrained weights prints the same message, so only a path that ends in step-N counts as a
  # restore.
  - event: restore
    match: 'Loading the checkpoint (?:from (?<path>\S*/step-(?<step>\d+))|at step \d+)'
    weak: true
    examples:
      - line: Loading the checkpoint from /ckpt/step-100.
        gives: {step: 100, path: /ckpt/step-100}

  # No completion line is expected here: torchtitan does not log when an asynchronous checkpoint becomes
  # durable, and older versions do not log the end of the final checkpoint.
  - event: save_start
    contains: [Staging the checkpoint, " at last step, step "]
    match: 'Staging the checkpoint|at last step, step (?<step>\d+)'
    confirmed: never
    examples:
      - line: Staging the checkpoint.
      - line: Saving a full checkpoint at last step, step 5000.
        gives: {step: 5000}

  - event: save_start
    contains: Saving the checkpoint
    weak: true
    examples:
      - line: Saving the checkpoint (or staging if async is enabled).

  - event: save_returned
    match: 'Finished staging the checkpoint in (?<duration>[\d.]+)'
    examples:
      - line: Finished staging the checkpoint in 0.80 seconds.

  - event: save_done
    match: '(?:Finished saving the checkpoint|Last step checkpoint completed).*in (?<duration>[\d.]+) ?s'
    examples:
      - line: Finished saving the checkpoint (or staging if async is enabled)in 4.20 seconds.
        gives: {duration: 4.2}
      - line: Last step checkpoint completed in 4.20s

  - event: end
    match: '(?:^|- )Training completed\.?$'
    weak: true
    examples:
      - line: "[titan] 2026-03-01 12:00:00,000 - root - INFO - Training completed"
