name: megatron-lm
description: >-
  Megatron-LM, from 2021 on. The last rank prints steps, evaluation results and timers. Rank 0 prints
  checkpoints, restores, and the start and end of training.
priority: 50
advice:
  steps: Include the log of the last rank, which prints a step line every --log-interval steps.
  saves: Include the log of rank 0, which prints the checkpoint lines.
  restores: Include the log of rank 0, which prints the restore lines.

rules:
  - event: step
    contains: elapsed time per iteration
    fields:
      step: iteration
      consumed_samples: consumed samples
      step_time: elapsed time per iteration (ms)
      tflops: [throughput per GPU (TFLOP/s/GPU), TFLOPs]
      learning_rate: learning rate
      global_batch_size: global batch size
      loss: lm loss
      loss_scale: loss scale
      gradient_norm: grad norm
      # The first label is a fast path: it starts right after the previous field, so no search is needed. The
      # second label covers all other lines.
      _nans: ["number of skipped iterations:   0 | number of nan iterations", number of nan iterations]
    count: nan_detected
    count_by: _nans
    units: {step_time: ms}
    examples:
      - line: " [2026-03-01 10:00:05.123456] iteration       20/    5000 | consumed samples:  5120 | elapsed time per iteration (ms): 800.0 | throughput per GPU (TFLOP/s/GPU): 410.2 | learning rate: 3.0E-04 | global batch size:   256 | lm loss: 6.512345E+00 | loss scale: 1.0 | grad norm: 1.250 | number of skipped iterations:   0 | number of nan iterations:   0 |"
        gives: {step: 20, total_steps: 5000, step_time: 0.8, loss: 6.512345, tflops: 410.2}
      - line: " iteration       10/    1000 | consumed samples: 40 | elapsed time per iteration (ms): 2100.5 | learning rate: 0.000E+00 | loss scale: 65536.0 |"
        gives: {step: 10, learning_rate: 0}

  # Rank 0 prints the arguments.
  - event: values
    contains: " seq_length ......"
    match: ' seq_length \.+ (?<sequence_length>\d+)'
    weak: true
    examples:
      - line: "  seq_length ...................................... 4096"
        gives: {sequence_length: 4096}

  # The timers follow their step line, and are means over its steps. Of (min, max) over the ranks, the rule reads the
  # max, because the other ranks wait for that one.
  - event: values
    contains: [batch-generator, "batch generator: "]
    match: '(?:\| batch[- ]generator|batch-generator \.+): (?:\([\d.]+, )?(?<data_time>[\d.]+)'
    units: {data_time: ms}
    examples:
      - line: "    batch-generator ................................: (12.50, 40.00)"
        gives: {data_time: 0.04}
      - line: "    batch-generator ................................: 40.00"
        gives: {data_time: 0.04}
      - line: "time (ms) | forward-compute: 250.10 | optimizer: 60.20 | batch-generator: 3.50"
        gives: {data_time: 0.0035}
      - line: "rank=0 time (ms) | forward: 250.10 | backward: 480.00 | batch generator: 3.50"
        gives: {data_time: 0.0035}

  - event: start
    contains: "using world size: "
    examples:
      - line: "using world size: 16, data-parallel size: 8, tensor-model-parallel size: 2"

  - event: start
    contains: "[after megatron is initialized]"
    once: true
    examples:
      - line: "[after megatron is initialized] datetime: 2026-03-01 10:00:00.120000"

  - event: train_start
    contains: "[before the start of training step]"
    examples:
      - line: "[before the start of training step] datetime: 2026-03-01 10:00:02"

  - event: restore
    match: 'successfully loaded checkpoint from (?<path>\S+) .*at iteration +(?<step>\d+)'
    examples:
      - line: "  successfully loaded checkpoint from /ckpt [ t 1/2, p 1/1 ] at iteration 100"
        gives: {step: 100, path: /ckpt}

  - event: restore
    contains: [loading checkpoint from, loading distributed checkpoint from]
    match: '^\W*loading (?:\S+ )?checkpoint from (?<path>\S+) at iteration +(?<step>\d+)'
    examples:
      - line: " loading distributed checkpoint from /ckpt at iteration 100"
        gives: {step: 100, path: /ckpt}

  - event: restore
    contains: will not load any checkpoints and will start from random
    derive: {step: "0"}
    examples:
      - line: "    will not load any checkpoints and will start from random"
        gives: {step: 0}

  - event: save_start
    match: 'saving checkpoint at iteration +(?<step>\d+) to (?<path>\S+)'
    examples:
      - line: "[2026-03-01 10:01:00.000000] saving checkpoint at iteration     100 to /ckpt in torch_dist format"
        gives: {step: 100, path: /ckpt}

  - event: save_returned
    match: 'scheduled an async checkpoint save at iteration +(?<step>\d+) to (?<path>\S+)'
    examples:
      - line: "  [2026-03-01 10:01:02.000000] scheduled an async checkpoint save at iteration     100 to /ckpt"
        gives: {step: 100}

  # The save-checkpoint timer covers the whole pause, including barriers. It prints (min, max) over the ranks,
  # and the rule reads the max because training waits for the slowest rank.
  - event: save_returned
    contains: save-checkpoint
    match: 'save-checkpoint(?: \.+: \([\d.]+,|:) (?<duration>[\d.]+)'
    units: {duration: ms}
    examples:
      - line: "    save-checkpoint ................................: (1500.68, 1520.00)"
        gives: {duration: 1.52}
      - line: "time (ms) | save-checkpoint: 950.00"
        gives: {duration: 0.95}

  - event: save_done
    match: 'successfully saved checkpoint (?:from|at) iteration +(?<step>\d+) to (?<path>\S+)'
    examples:
      - line: "  [2026-03-01 10:01:20.000000] successfully saved checkpoint from iteration     100 to /ckpt [ t 1/2, p 1/1 ]"
        gives: {step: 100, path: /ckpt}
      - line: "  successfully saved checkpoint at iteration     100 to /ckpt"

  - event: eval_start
    match: '^Evaluating on \d+ samples'
    examples:
      - line: Evaluating on 2560 samples

  # The evaluations of Megatron's downstream tasks, which forks also run during training.
  - event: eval_done
    contains: [" validation results on ", "| overall: correct / total"]
    fields: {eval_accuracy: avg accuracy, validation_loss: avg loss}
    weak: true
    examples:
      - line: " validation results on LAMBADA | number correct: 2.0000E+03 | total examples: 4.0000E+03 | avg accuracy: 5.0000E-01"
        gives: {eval_accuracy: 0.5}

  - event: eval_done
    match: 'validation loss at (?:iteration (?<step>\d+)|the end of training)'
    fields:
      validation_loss: lm loss value
      validation_perplexity: lm loss PPL
    examples:
      - line: " validation loss at iteration 100 | lm loss value: 6.400000E+00 | lm loss PPL: 6.018450E+02 | "
        gives: {step: 100, validation_loss: 6.4}
      - line: " validation loss at the end of training for val data | lm loss value: 6.100000E+00 | "

  - event: failure
    contains: exiting program after receiving SIGTERM
    reason: preempted
    role: signal
    examples:
      - line: "[exiting program after receiving SIGTERM.] datetime: 2026-03-01 11:00:00"

  # The "exiting program" lines come from --exit-interval and --exit-duration-in-mins. Both are planned exits
  # that follow a checkpoint, so they are not failures.
  - event: end
    contains: ["[after training is done]", "[exiting program at iteration", "[exiting program after "]
    examples:
      - line: "[after training is done] datetime: 2026-03-01 12:00:00"
      - line: "[exiting program after 230.1 minutes] datetime: 2026-03-01 13:50:06"
