name: tensorboard-validation
description: Event files that hold only evaluations, such as those in Keras's validation directory.
extends: tensorboard
priority: 13
# add_scalars makes a directory for each of its curves, such as Loss_val.
directory: '(?i)^(?:eval|eval_.+|evaluation|(?:.*[_ ])?(?:val|valid|validation))$'

tags:
  # Keras writes each result twice: against its batches, and a little later against its epochs. Only the
  # second comes with the step of the training file, so the first would be an evaluation of the whole epoch.
  - {event: values, tag: evaluation_loss_vs_iterations, value: validation_loss}
  - {event: values, tag: evaluation_accuracy_vs_iterations, value: eval_accuracy}
  - event: values
    match: '^evaluation_.+_vs_iterations$'
    examples: [evaluation_auc_vs_iterations]

  # A directory's name does not outweigh a tag that says it is training's.
  - event: step
    match: '(?i)^(?:train(?:ing)?[/_ .-]+loss|loss[/_ .-]+train(?:ing)?)$'
    value: loss
    weak: true
    examples: [train/loss]

  # These files repeat the names of the training file's tags, whose values they must not replace.
  - event: eval_done
    match: '(?i)loss$'
    value: validation_loss
    weak: true
    examples: [epoch_loss, Loss]
  - event: eval_done
    match: '(?i)(?:^|[^a-z])acc(?:uracy)?$'
    value: eval_accuracy
    weak: true
    examples: [epoch_accuracy]
  - event: eval_done
    match: '^'
    weak: true
    examples: [epoch_auc]
