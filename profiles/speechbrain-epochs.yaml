name: speechbrain-epochs
description: SpeechBrain's log.txt and train_log.txt, which have no progress bars. Each epoch counts as one step.
extends: speechbrain
priority: 46
hidden_pauses: true
advice:
  pauses: Give the console's output, whose progress bars show how long validation takes.
  steps: Call train_logger.log_stats at the end of each epoch, and include the log of rank 0.
  saves: Give the Brain a checkpointer, and include the log of rank 0.

rules:
  # train_log.txt has the same line, without a timestamp or the logger's name.
  - event: step
    contains: [speechbrain.utils.train_logger, " - train loss: "]
    match: 'train_logger.*? [Ee]poch: \d+\b.* - train |^[Ee]poch: \d+, lr\w*: \d\.\d\de-\d\d.* - train loss: '
    fields: {step: [epoch, Epoch], loss: train loss, validation_loss: valid loss, learning_rate: lr, eval_accuracy: valid ACC}
    derive: {current_epoch: step, epoch_loss: loss}
    examples:
      - line: "2026-03-01 10:20:00,000 - speechbrain.utils.train_logger - INFO - epoch: 3, lr: 1.00e-03 - train loss: 7.50e-01 - valid loss: 8.10e-01, valid WER: 21.40"
        gives: {step: 3, loss: 0.75, validation_loss: 0.81}

  # log.txt lists the recipe's hyperparameters.
  - event: values
    contains: "number_of_epochs: "
    match: '^number_of_epochs: (?<total_steps>\d+)'
    weak: true
    examples:
      - line: "number_of_epochs: 20"
        gives: {total_steps: 20}

  - event: values
    contains: speechbrain.utils.epoch_loop
    examples:
      - line: "2026-03-01 10:00:06,000 - speechbrain.utils.epoch_loop - INFO - Going into epoch 4"

  # train_log.txt shows the end only by the result of the final test.
  - event: end
    contains: "Epoch loaded: "
    match: '^Epoch loaded: '
    weak: true
    examples:
      - line: "Epoch loaded: 18 - test loss: 6.20e-01, test WER: 17.90"
