name: determined
description: >-
  Determined's trial logs. The start and end lines come from Determined's master, so a container's log does
  not have them.
priority: 70
advice:
  steps: Call core_context.train.report_training_metrics, and include the log of the chief (rank 0).

rules:
  - event: step
    contains: report_training_metrics(steps_completed=
    fields:
      step: steps_completed
      loss: [loss, train_loss, training_loss]
      learning_rate: [learning_rate, lr]
      gradient_norm: grad_norm
    other_fields: true
    examples:
      - line: "INFO: [33] determined.core: report_training_metrics(steps_completed=100, metrics={'loss': 0.65})"
        gives: {step: 100, loss: 0.65}

  - event: eval_done
    contains: report_validation_metrics(steps_completed=
    fields:
      step: steps_completed
      validation_loss: [validation_loss, val_loss, eval_loss, loss]
      eval_accuracy: [accuracy, validation_accuracy, val_accuracy, eval_accuracy]
      eval_precision: [precision, eval_precision]
      eval_recall: [recall, eval_recall]
      eval_f1: [f1, eval_f1]
    examples:
      - line: "INFO: [33] determined.core: report_validation_metrics(steps_completed=100, metrics={'validation_loss': 0.5, 'accuracy': 0.9})"
        gives: {step: 100, validation_loss: 0.5, eval_accuracy: 0.9}

  - event: start
    match: 'Resources for Trial \d+ .* have started'
    examples:
      - line: "INFO: Resources for Trial 8 (Experiment 3) have started"

  - event: save_done
    match: 'Reported checkpoint to master (?<path>\S+)'
    examples:
      - line: "INFO: [33] determined.core: Reported checkpoint to master 0b7e4c52-1f3a-4d6e-9a08-5c2d7e9f1abc"

  - event: restore
    match: 'Restoring trial from checkpoint (?<path>\S+)'
    examples:
      - line: "INFO: [33] root: Restoring trial from checkpoint 0b7e4c52-1f3a-4d6e-9a08-5c2d7e9f1abc"

  - event: failure
    contains: failed with non-zero exit code
    reason: unknown
    role: hint
    weak: true
    examples:
      - line: "ERROR: crashed: resources failed with non-zero exit code: 137"

  - event: end
    contains: resources exited successfully with a zero exit code
    weak: true
    examples:
      - line: "INFO: resources exited successfully with a zero exit code"
