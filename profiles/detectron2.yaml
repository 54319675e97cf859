name: detectron2
description: Detectron2, and the projects that use its trainer, such as Mask2Former and detrex.
priority: 47
zero_based: true
late_reports: true
silent_end: false
advice:
  steps: Include the log of rank 0, and keep CommonMetricPrinter among the trainer's writers.
  saves: Set SOLVER.CHECKPOINT_PERIOD, and include the log of rank 0.

# These variables carry state from one line to the next:
#   _next      the step that the next step line will name
#   _last      the job's last step, or 0 if the log does not give it
#   _finished  1 if the latest step line left no time to go
#   _stopped   1 once the training loop has been left before its end
rules:
  - event: step
    contains: &step_line ["d2.utils.events", "  total_loss: "]
    match: &iteration '(?:eta: (?:(?<_days>\d+) days?, )?(?<_hours>\d+):(?<_minutes>\d+):(?<_seconds>\d+)|utils\.events\S*(?: INFO:)?) +(?:epoch/iter: \d+/|iter: )(?<step>\d+) .*loss'
    fields: {loss: total_loss, step_time: time, data_time: data_time, learning_rate: lr}
    other_fields: true
    derive:
      _finished: or(_hours + _minutes + _seconds < 1, 0)
      _next: step + 20
    also: true
    examples:
      - line: "[03/01 10:00:20] d2.utils.events INFO:  eta: 2:05:00  iter: 39  total_loss: 1.52  loss_cls: 0.61    time: 0.4100  last_time: 0.4000  data_time: 0.0100   lr: 0.0004  max_mem: 2600M"
        gives: {step: 39, loss: 1.52, step_time: 0.41, data_time: 0.01, loss_cls: 0.61}

  # The trainer prints one more step line as it stops early, which must not count as a recovery.
  - event: failure
    contains: d2.utils.events
    when: _stopped
    role: hint
    reason: unknown
    weak: true
    examples:
      - line: "[03/01 10:00:27] d2.utils.events INFO:  eta: 2:04:53  iter: 56  total_loss: 1.49"

  - event: eval_start
    contains: ["Start inference on ", "Inference done ", "Total inference time: "]
    match: 'Start inference on \d+|Inference done \d+/\d+|Total inference time: '
    weak: true
    examples:
      - line: "[03/01 10:30:01] d2.evaluation.evaluator INFO: Start inference on 625 batches"

  - event: eval_done
    contains: " in csv format:"
    weak: true
    examples:
      - line: "[03/01 10:31:10] d2.engine.defaults INFO: Evaluation results for coco_2017_val in csv format:"

  # Checkpoints and evaluations come before the line of their step.
  - event: save_start
    contains: "Saving checkpoint to "
    match: 'Saving checkpoint to (?<path>.*_(?<step>\d{7})\.pth)'
    weak: true
    examples:
      - line: "[03/01 10:30:00] fvcore.common.checkpoint INFO: Saving checkpoint to ./output/model_0004999.pth"
        gives: {step: 4999, path: ./output/model_0004999.pth}

  - event: save_start
    contains: "Saving checkpoint to "
    match: 'Saving checkpoint to (?<path>.*\.pth)'
    derive: {step: "or(if(_last, min(_next, _last)), _next)"}
    weak: true
    examples:
      - line: "[03/01 12:00:00] fvcore.common.checkpoint INFO: Saving checkpoint to ./output/model_final.pth"

  - event: start
    contains: "Rank of current process: "
    match: 'Rank of current process: \d+\. World size: (?<gpus>\d+)'
    derive: {_stopped: "0", _last: "0"}
    once: true
    weak: true
    examples:
      - line: "[03/01 10:00:00] detectron2 INFO: Rank of current process: 0. World size: 8"
        gives: {gpus: 8}

  # The configuration file is printed first, and then the full configuration, whose value is the one in force.
  - event: values
    contains: "  MAX_ITER: "
    match: '^  MAX_ITER: (?<total_steps>\d+)'
    derive: {_last: total_steps - 1}
    weak: true
    examples:
      - line: "  MAX_ITER: 90000"
        gives: {total_steps: 90000}

  - event: values
    contains: "  IMS_PER_BATCH: "
    match: '^  IMS_PER_BATCH: (?<samples_per_step>\d+)'
    weak: true
    examples:
      - line: "  IMS_PER_BATCH: 16"
        gives: {samples_per_step: 16}

  # "Loading from" is also printed for pretrained weights, so only this line shows a restore.
  - event: train_start
    contains: "Starting training from iteration "
    match: '(?:train_loop|detectron2)\S*(?: INFO:)? Starting training from iteration (?<_first>\d+)'
    derive: {step: "max(_first - 1, 0)", _next: _first + 19, _finished: "0", _stopped: "0"}
    examples:
      - line: "[03/01 10:00:05] d2.engine.train_loop INFO: Starting training from iteration 5000"
        gives: {step: 4999}

  # This line is printed however the loop is left, even by an exception or Ctrl-C.
  - event: end
    contains: "Total training time: "
    match: &left 'Total training time: .* on hooks\)'
    when: _finished
    weak: true
    examples:
      - line: &total "[03/01 12:00:01] d2.engine.hooks INFO: Total training time: 1:59:50 (0:04:10 on hooks)"

  - event: values
    contains: "Total training time: "
    match: *left
    derive: {_stopped: "1"}
    weak: true
    examples:
      - line: *total

  - event: failure
    contains: Loss became infinite or NaN at iteration
    reason: nan
    examples:
      - line: "FloatingPointError: Loss became infinite or NaN at iteration=812!"
