name: olmo-core
description: OLMo-core. Rank 0 prints a line for each step, followed by the step's metrics on indented lines.
priority: 48
advice:
  steps: Enable the console logger callback, and include the log of rank 0.
  saves: Include the log of rank 0, which prints the checkpoint lines.

rules:
  # A step's metrics may be printed after later steps, under the earlier step's number. `max` keeps that from
  # looking like a rollback.
  - event: step
    contains: ",epoch="
    match: '\[step=(?<_printed>\d+)/(?:(?<total_steps>\d+)|[^,]*),epoch=(?<epoch>\d+)'
    continues: &metric '^\s+\S.*=\S+$'
    fields:
      loss: [train/CE loss, train/CrossEntropyLoss]
      gradient_norm: [optim/total grad norm, optim/total_grad_norm]
      learning_rate: optim/LR (group 0)
      tokens_per_second_per_gpu: [throughput/device/TPS, throughput/device/tokens_per_second]
      batches_per_second: throughput/device/BPS
      mfu: throughput/device/MFU
      tflops: throughput/device/TFLOPs_per_GPU
      data_time: throughput/device/data loading (s)
    units: {mfu: percent}
    derive: {step: "max(_printed, _latest)", _latest: step}
    examples:
      - line: |
          2026-03-01 10:00:05.123	n1:0	olmo_core.train.callbacks.console_logger:67	INFO	[step=20/5000,epoch=1,eta=1h6m]
              optim/total grad norm=1.250
              train/CE loss=6.512
              throughput/device/TPS=12,400
              throughput/device/TPS (actual avg)=11,900
              throughput/device/TFLOPs_per_GPU=410.5
              throughput/device/data loading (%)=2.500
              throughput/device/data loading (s)=0.0200
        gives: {step: 20, total_steps: 5000, loss: 6.512, gradient_norm: 1.25, tokens_per_second_per_gpu: 12400, tflops: 410.5, data_time: 0.02}

  - event: train_start
    contains: "INFO\tTraining for "
    match: 'Training for (?<total_steps>[\d,]+) steps'
    derive: {_latest: "0"}
    examples:
      - line: "2026-03-01 10:00:01.000\tn1:0\tolmo_core.train.trainer:700\tINFO\tTraining for 5,000 steps"
        gives: {total_steps: 5000}

  - event: restore
    match: 'Will resume training from step (?<step>[\d,]*\d), epoch'
    examples:
      - line: Will resume training from step 100, epoch 1
        gives: {step: 100}

  - event: save_start
    match: "Saving checkpoint for step (?<step>\\d+) to '(?<path>[^']+)'"
    examples:
      - line: Saving checkpoint for step 100 to '/ckpt/step100' asynchronously...
        gives: {step: 100, path: /ckpt/step100}

  - event: save_done
    contains: [Checkpoint saved, Checkpoint for step]
    match: '(?:^|\t)Checkpoint (?:saved$|for step (?<step>\d+) saved successfully)'
    weak: true
    examples:
      - line: Checkpoint saved
      - line: Checkpoint for step 100 saved successfully
        gives: {step: 100}

  - event: eval_start
    contains: "INFO\tRunning "
    match: 'Running .* evals\.\.\.'
    weak: true
    examples:
      - line: "INFO\tRunning lm evals..."

  - event: eval_done
    contains: "INFO\tFinished "
    match: 'Finished .* evals in (?<duration>[\d.]+) seconds'
    continues: *metric
    fields: {validation_loss: loss}
    weak: true
    examples:
      - line: |
          INFO	Finished lm evals in 12.3 seconds. Metrics:
              c4_en-validation/CE loss=3.210
        gives: {duration: 12.3, validation_loss: 3.21}

  - event: failure
    contains: "Training failed due to:"
    reason: exception
    role: hint
    weak: true
    examples:
      - line: "Training failed due to:"

  - event: end
    match: '\tTraining complete$'
    weak: true
    examples:
      - line: "2026-03-01 12:00:00.000\tn1:0\tolmo_core.train.trainer:760\tINFO\tTraining complete"
