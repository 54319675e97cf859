name: tensorboard-lightning
description: The event files of Lightning's TensorBoardLogger.
extends: tensorboard
priority: 5
# The logger's default directory. It writes hp_metric only for a model with hyperparameters.
directory: '^version_\d+$'
zero_based: true
periodic_saves: true
advice:
  steps: Call self.log("train_loss", loss) in training_step.
  pauses: Call self.log("train_loss", loss) in training_step, and set log_every_n_steps below the length of an epoch.

tags:
  # The logger writes this placeholder with the hyperparameters, before training.
  - {event: ignore, tag: hp_metric}
  - {event: eval_done, tag: [val_loss_epoch, val/loss_epoch], value: validation_loss}
  - {event: step, tag: [train_loss_step, train/loss_step, loss_step], value: loss}
  - {event: step, tag: [train_loss, train/loss, loss], value: loss, weak: true}
  - {event: step, tag: [train_loss_epoch, train/loss_epoch, loss_epoch], value: loss, counts_epochs: true}
  # LearningRateMonitor shows the steps of a model that logs its loss only for each epoch.
  - event: step
    match: '^lr-[A-Za-z]+$'
    value: learning_rate
    examples: [lr-AdamW]
