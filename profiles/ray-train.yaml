name: ray-train
description: >-
  Ray Train 1 and 2. Ray numbers the calls to report() and not training steps, so step lines that the script
  prints take precedence.
priority: 28
silent_steps: true
silent_end: true
caveat: >-
  Ray merges similar log lines from several workers into one, which can hide steps. Set RAY_DEDUP_LOGS=0 to
  turn that off.
advice:
  steps: Report a "step" metric, or print the step and the loss from rank 0.
  step_numbers: Report a "step" metric, or print the step and the loss from rank 0.
  saves: Pass a checkpoint to ray.train.report.

rules:
  # Ray delays these merged lines by many seconds, and has already printed the first copy on time.
  - event: ignore
    contains: x across cluster]
    examples:
      - line: "(RayTrainWorker pid=12) step 20 loss 0.5 [repeated 7x across cluster]"

  - event: step
    contains: Reporting training result
    match: ' from rank 0\b'
    fields: {step: [global_step, step], loss: [loss, train_loss], validation_loss: val_loss, epoch: epoch}
    examples:
      - line: "(RayTrainWorker pid=12) Reporting training result 3: TrainingReport(checkpoint=None, metrics={'loss': 0.5, 'step': 30}) from rank 0"
        gives: {step: 30}

  - event: step
    contains: [Reporting training result, "Training finished "]
    match: 'Reporting training result .* from rank 0\b|^Training finished iteration \d+'
    fields: {loss: [loss, train_loss], validation_loss: val_loss, epoch: epoch}
    examples:
      - line: "(RayTrainWorker pid=12) Reporting training result 3: TrainingReport(checkpoint=None, metrics={'loss': 0.5}) from rank 0"
        gives: {loss: 0.5}

  - event: ignore
    contains: Reporting training result
    examples:
      - line: "(RayTrainWorker pid=13) Reporting training result 3: TrainingReport(checkpoint=None, metrics={'step': 3, 'loss': 0.5}) from rank 1"

  - event: start
    contains: Attempting to start training worker group
    examples:
      - line: "(TrainController pid=11) Attempting to start training worker group of size 8 with the following resources: [{'GPU': 1}] * 8"

  - event: train_start
    contains: [Started training worker group of size, Started distributed worker processes]
    examples:
      - line: "(TrainController pid=11) Started training worker group of size 8: "

  - event: save_done
    match: 'Checkpoint successfully created at: Checkpoint\(.*path=(?<path>[^\s)]+)'
    examples:
      - line: "(RayTrainWorker pid=12) Checkpoint successfully created at: Checkpoint(filesystem=local, path=/ckpt/run/checkpoint_000001)"
        gives: {path: /ckpt/run/checkpoint_000001}

  - event: restore
    contains: [" from checkpoint: Checkpoint(", A run snapshot was found]
    match: 'Restored on .*path=(?<path>[^\s)]+)|A run snapshot'
    examples:
      - line: "(TrainController pid=11) A run snapshot was found in storage folder at: '/ckpt/run'"

  - event: failure
    contains: ["[FailurePolicy] RETRY", "[FailurePolicy] RAISE"]
    reason: unknown
    role: hint
    examples:
      - line: "(TrainController pid=11) [FailurePolicy] RETRY"

  - event: end
    match: '^Training completed after \d+ iterations'
    examples:
      - line: "Training completed after 60 iterations at 2026-03-01 12:00:00. Total running time: 2min 3s"
