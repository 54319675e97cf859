name: ms-swift
description: >-
  ModelScope's ms-swift. It runs on Hugging Face Trainer, but labels its progress bars, and adds the step and
  the elapsed time to each dictionary. It logs checkpoints by default. Megatron-SWIFT prints much the same.
extends: hf-trainer
priority: 51
# It writes into a new subdirectory of the output directory that it is given.
checkpoint_prefix: ""
advice:
  steps: Set PYTHONUNBUFFERED=1, and include the log of rank 0.
  saves: Leave LOG_LEVEL at INFO so that ms-swift logs each checkpoint.

# These variables carry state from one line to the next:
#   _drawn  the count on the latest frame of the training bar
rules:
  - event: step
    bar: {label: "Train:"}
    derive: {_drawn: step}
    weak: true
    examples:
      - line: "Train:  20%|██        | 44/220 [01:05<04:20,  1.48s/it]"
        gives: {step: 44, total_steps: 220}

  - event: eval_start
    bar: {label: "Val:"}
    weak: true
    examples:
      - line: "Val:  40%|████      | 6/15 [00:01<00:01,  5.28it/s]"

  - event: values
    contains: ["'reward_std': ", "'completions/mean_length': "]
    rollouts: true
    also: true
    weak: true
    examples:
      - line: "{'loss': 0.01, 'reward': 0.4, 'reward_std': 0.2, 'global_step/max_steps': '45/220'}"

  - event: values
    contains: "'num_input_tokens_seen': "
    match: "\\{'loss': "
    fields: {consumed_tokens: num_input_tokens_seen}
    also: true
    weak: true
    examples:
      - line: "{'loss': 0.75, 'num_input_tokens_seen': 655360, 'global_step/max_steps': '45/220'}"
        gives: {consumed_tokens: 655360}

  # The bar shows every step and the dictionaries only some. So they give step numbers only where the bar is
  # missing, or has fallen behind as it does in a capture by Weights & Biases.
  - event: step
    contains: &dictionary ["'global_step/max_steps': ", "'remaining_time': '"]
    match: "\\{'loss': .*'(?:global_step/max_steps|iteration)': '(?<step>\\d+)/(?<total_steps>\\d+)'(?:.*'elapsed_time': '(?:(?<_days>\\d+)d )?(?:(?<_hours>\\d+)h )?(?:(?<_minutes>\\d+)m )?(?<_seconds>\\d+)s')?"
    when: step > or(_drawn, 0)
    fields: &fields
      loss: loss
      gradient_norm: grad_norm
      learning_rate: learning_rate
      policy_entropy: entropy/mean
      kl_divergence: kl
      epoch: epoch
    other_fields: true
    derive:
      elapsed: 86400 * or(_days, 0) + 3600 * or(_hours, 0) + 60 * or(_minutes, 0) + _seconds
      _days: "0"
      _hours: "0"
      _minutes: "0"
    examples:
      - line: &line "{'loss': 0.75, 'grad_norm': 1.25, 'learning_rate': 9e-05, 'token_acc': 0.8, 'epoch': 0.2, 'global_step/max_steps': '45/220', 'elapsed_time': '1m 7s', 'remaining_time': '4m 20s', 'train_speed(s/it)': 1.48}"
        gives: {step: 45, total_steps: 220, elapsed: 67, loss: 0.75, token_acc: 0.8}

  - event: step
    contains: *dictionary
    match: "\\{'loss': .*'(?:global_step/max_steps|iteration)': '"
    fields: *fields
    other_fields: true
    examples:
      - line: *line
        gives: {step: nothing, loss: 0.75}

  # Inference and export print these two lines as well, so both are weak.
  - event: start
    contains: "[INFO:swift] Start time of running main: "
    match: 'running main: (?<time>.+)'
    once: true
    weak: true
    examples:
      - line: "[INFO:swift] Start time of running main: 2026-03-01 10:00:00.000000"
        gives: {time: "2026-03-01T10:00:00Z"}

  - event: end
    contains: "[INFO:swift] End time of running main: "
    match: 'running main: (?<time>.+)'
    weak: true
    examples:
      - line: "[INFO:swift] End time of running main: 2026-03-01 12:00:00.000000"
        gives: {time: "2026-03-01T12:00:00Z"}

  - event: values
    contains: "[INFO:swift] The logging file will be saved in"
    examples:
      - line: "[INFO:swift] The logging file will be saved in: /out/v0/logging.jsonl"

  # Despite its wording, this line is printed once the checkpoint has been written.
  - event: save_done
    match: '\[INFO:swift\] Saving model checkpoint to (?<path>\S*checkpoint-(?<step>\d+)|\S+)'
    examples:
      - line: "[INFO:swift] Saving model checkpoint to /out/v0/checkpoint-100"
        gives: {step: 100, path: /out/v0/checkpoint-100}

  - event: save_done
    match: 'Successfully saved Megatron model weights in `(?<path>[^`]+)`'
    examples:
      - line: "[INFO:swift] Successfully saved Megatron model weights in `/out/v0/checkpoint-100`."
        gives: {path: /out/v0/checkpoint-100}
