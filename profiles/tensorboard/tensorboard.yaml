name: tensorboard
description: Event files of any training loop. The other profiles of event files extend this one.
priority: 1
late_reports: true
periodic_saves: false
advice:
  steps: Write the loss to TensorBoard every few steps, with the step's number.
  step_numbers: Pass the step's number to add_scalar, as global_step.
  saves: Print "saved checkpoint to PATH" after each checkpoint, and give goodput the job's log as well.
  restores: Print "resuming from step N" after loading a checkpoint, and give goodput the job's log as well.
  pauses: Write the loss every few steps, and each evaluation's result right after that evaluation.

tags:
  # Settings and final results, which add_hparams and its like write once.
  - event: ignore
    match: '^(?:_hparams_|hparam)/'
    examples: [_hparams_/experiment, hparam/accuracy]

  # Summaries such as the best accuracy so far may be written at any time.
  - event: values
    match: '(?i)(?:^|[^a-z])(?:best|system|sys|gpu\d*|cpu)(?:[^a-z]|$)'
    examples: [best_val_loss, system/memory, gpu0/utilization]

  - event: eval_done
    match: '(?i)^(?:(?:val|valid|validation|eval|evaluation|dev)[/_ .-]+(?:total_|avg_|epoch_)?loss|loss(?:es)?[/_ .-]+(?:val|valid|validation|eval|evaluation|dev))$'
    value: validation_loss
    examples: [val_loss, Loss/val, validation/loss, Validation Loss]

  - event: eval_done
    match: '(?i)^(?:(?:val|valid|validation|eval|test|dev)[/_ .-]+acc(?:uracy)?|acc(?:uracy)?[/_ .-]+(?:val|valid|validation|eval|test|dev))$'
    value: eval_accuracy
    examples: [val_acc, Accuracy/test]

  - event: eval_done
    match: '(?:^|[^A-Za-z])(?i:val|valid|validation|validate|eval|evaluation|test|testing|dev)(?:[^a-z]|$)'
    examples: [Loss/test, val/bleu, eval_ppl, ValLoss]

  - event: step
    match: '(?i)^(?:(?:train|training)[/_ .-]*)?(?:(?:batch|step|iter|running)[/_ .-]+loss|loss[/_ .-]+(?:batch|step|iter))(?:[/_ .-]+train(?:ing)?)?$'
    value: loss
    examples: [batch_loss, train/loss_step, train_step_loss]

  - event: step
    match: '(?i)^(?:(?:train|training|data|losses|metrics|scalars?)[/_ .-]*)*(?:total[/_ .-]*)?loss(?:es)?(?:[/_ .-]+(?:train|training|total|loss))*$'
    value: loss
    examples: [loss, Loss/train, train/loss, training loss, train/total_loss, Loss/total]

  - event: step
    match: '(?i)^(?:train(?:ing)?[/_ .-]+)?(?:epoch[/_ .-]+(?:train[/_ .-]+)?loss|loss[/_ .-]+epoch)$'
    value: loss
    counts_epochs: true
    examples: [epoch_loss, train/epoch_loss, train_loss_epoch]

  - event: step
    match: '(?i)^(?:(?:train|training|optim|optimizer|charts|params)[/_ .-]+)?(?:lr|learning[_ -]?rate)$'
    value: learning_rate
    examples: [lr, train/learning_rate, LearningRate]

  - event: step
    match: '(?i)^(?:(?:train|training|optim)[/_ .-]+)?grad(?:ient)?[_ -]?norm$'
    value: gradient_norm
    examples: [grad_norm, train/grad_norm]

  - event: step
    match: '(?i)^(?:train/)?epoch$'
    value: epoch
    examples: [epoch, train/epoch]

  - event: step
    match: '(?i)(?:^|[^a-z])epoch(?:[^a-z]|$)'
    counts_epochs: true
    examples: [epoch/accuracy, time_per_epoch]

  # Any tag can be the clock of a loop that writes none of the above.
  - event: step
    match: '^'
    examples: [reward, loss/policy, interval]
