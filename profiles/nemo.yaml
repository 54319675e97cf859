name: nemo
description: >-
  NeMo 1 and 2. NeMo runs on Lightning, so the lightning profile reads restores and the end of training. Steps
  count from 0, so the checkpoint that NeMo calls step 100 contains step 99.
priority: 60
zero_based: true
advice:
  steps: Set PYTHONUNBUFFERED=1, and include the log of rank 0, which prints the step lines.
  saves: Include the log of rank 0, which prints the checkpoint lines.

rules:
  - event: step
    match: '^\W*Training epoch (?<epoch>\d+), iteration \d+/(?<_last>\d+)'
    fields: &fields
      learning_rate: lr
      global_batch_size: global_batch_size
      step: global_step
      loss: reduced_train_loss
      step_time: [train_step_timing in s, train_step_timing]
      tflops: TFLOPS_per_GPU
      gradient_norm: grad_norm
      consumed_samples: consumed_samples
      validation_loss: val_loss
    derive: {total_steps: _last + 1}
    examples:
      - line: "Training epoch 0, iteration 19/4999 | lr: 1e-05 | global_step: 19 | reduced_train_loss: 6.51 | train_step_timing in s: 0.81"
        gives: {step: 19, total_steps: 5000, loss: 6.51, step_time: 0.81}

  # This message may be on the same line as the progress bar, hence `also`.
  - event: save_start
    contains: ", global step "
    match: "global step (?<_done>\\d+): .* saving model to ['\"]?(?<path>[^'\" ]+)"
    derive: {step: _done - 1}
    confirmed: never
    also: true
    weak: true
    examples:
      - line: "Epoch 0, global step 100: 'val_loss' reached 6.4 (best 6.4), saving model to '/ckpt/m.ckpt' as top 10"
        gives: {step: 99, path: /ckpt/m.ckpt}

  # The progress bar rounds global_step to three digits whenever that is shorter to print (1e+3). Rounded
  # steps below 100,000 are ignored. From there on every step is rounded, so they have to be accepted.
  - event: ignore
    contains: reduced_train_loss=
    match: 'global_step=[\d.]+e\+0?[34]\b'
    examples:
      - line: "Epoch 0:  1%|▏| 1502/150750 [05:10<8:33:01,  4.85it/s, reduced_train_loss=6.570, global_step=1e+3]"

  # The progress bar's counter includes validation batches. So the step comes from global_step, and the bar
  # supplies only the elapsed time.
  - event: step
    contains: reduced_train_loss=
    bar: {label: Epoch}
    match: '^\s*Epoch (?<epoch>\d+)'
    fields: *fields
    examples:
      - line: "Epoch 0:  1%|▏| 70/150750 [00:20<8:33:01,  4.85it/s, v_num=0, reduced_train_loss=6.570, global_step=19.00]"
        gives: {step: 19, loss: 6.57, elapsed: 20}

  - event: start
    contains: Experiments will be logged at
    once: true
    examples:
      - line: "[NeMo I 2026-03-01 10:00:05 exp_manager:396] Experiments will be logged at /results/gpt"

  # NeMo 1's configuration. Deeper keys of the same names are those of single data sets.
  - event: values
    contains: ["      global_batch_size: ", "      encoder_seq_length: "]
    match: '^ {6}(?:global_batch_size: (?<global_batch_size>\d+)|encoder_seq_length: (?<sequence_length>\d+))$'
    weak: true
    examples:
      - line: "      global_batch_size: 256"
        gives: {global_batch_size: 256}
      - line: "      encoder_seq_length: 4096"
        gives: {sequence_length: 4096}

  - event: save_returned
    match: 'Global Checkpoint Save *: Rank: \d+ : Iteration: (?<step>\d+) .*Save duration: (?<duration>[\d.]+)'
    confirmed: sometimes
    examples:
      - line: "[NeMo I 2026-03-01 10:00:05 nemo_logging:393] Global Checkpoint Save : Rank: 0 : Iteration: 99 : Start time: 1772359205.120s : Save duration: 0.309s"
        gives: {step: 99, duration: 0.309}

  - event: save_returned
    match: 'Scheduled async checkpoint save for (?<path>\S+)'
    confirmed: always
    examples:
      - line: "[NeMo I 2026-03-01 10:00:05 model_checkpoint:497] Scheduled async checkpoint save for /ckpt/m--step=99-last.ckpt"

  - event: save_done
    match: 'Successfully saved checkpoint from iteration +(?<step>\d+) to (?<path>\S+)'
    examples:
      - line: "[NeMo I 2026-03-01 10:00:15 nemo_logging:393] Successfully saved checkpoint from iteration      99 to /ckpt/m-last.ckpt"
        gives: {step: 99}

  - event: save_done
    match: 'Async checkpoint save for step (?<_done>\d+) \((?<path>\S+)\) finalized successfully'
    derive: {step: _done - 1}
    examples:
      - line: "[NeMo I 2026-03-01 10:00:15 model_checkpoint:522] Async checkpoint save for step 100 (/ckpt/m-last.ckpt) finalized successfully."
        gives: {step: 99}

  - event: eval_done
    match: '^Validation: iteration (?<_batch>\d+)/(?<_batches>\d+)'
    when: _batch + 1 > _batches
    weak: true
    examples:
      - line: "Validation: iteration 20/20"

  - event: eval_start
    match: '^Validation: iteration \d+/'
    weak: true
    examples:
      - line: "Validation: iteration 3/20"
