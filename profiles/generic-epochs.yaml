name: generic-epochs
description: Custom training loops that print one line per epoch. Each epoch counts as one step.
extends: generic
priority: 15
hidden_pauses: true
advice:
  pauses: Print the step and the loss every few batches, with a timestamp.

# `generic` reads each line first. From an epoch's line it sets `current_epoch`, `epoch_loss` and
# `epoch_duration_seconds`, and these rules act when one of them has changed.
rules:
  - event: step
    bar: {label: "*", mean_rate: true}
    match: '(?i)^\W*(?:train(?:ing)?\W*)?epochs?\W*\d+%'
    fields: {loss: [train_loss, train/loss, total_loss, loss, Loss], learning_rate: &rate [lr, learning_rate, LR]}
    examples:
      - line: "Epoch:  30%|███       | 3/10 [00:30<01:10, 10.00s/it, loss=0.41]"
        gives: {step: 3, total_steps: 10, loss: 0.41}

  # A fractional epoch such as 0.25 cannot serve as a step number, so these step lines are left unnumbered.
  - event: step
    contains: &any_loss [loss, Loss, LOSS, ross-entropy, xent]
    match: '\b[Ee]poch["'']?\s*[:=]?\s*["'']?(?<epoch>\d+\.\d+)'
    fields: {loss: [loss, Loss, train_loss]}
    needs: loss
    other_fields: true
    throughput_fields: all
    examples:
      - line: "{'loss': 2.0, 'epoch': 0.25}"
        gives: {step: nothing, loss: 2, epoch: 0.25}

  # A script that prints an epoch's duration on a later line has each epoch timed by the one before it. The field
  # `_any_loss` only keeps `other_fields` from reporting another number as the job's loss.
  - event: step
    contains: *any_loss
    when: or((current_epoch > _counted_epoch) + (current_epoch < _counted_epoch), current_epoch + 1)
    fields: {_epoch: [epoch, Epoch, EPOCH], _any_loss: [loss, Loss, train_loss], learning_rate: *rate}
    other_fields: true
    throughput_fields: rates
    derive:
      step: current_epoch
      total_steps: if(step < total_epochs + 1, total_epochs)
      step_time: if(epoch_duration_seconds, epoch_duration_seconds)
      loss: epoch_loss
      _counted_epoch: step
    examples:
      - line: "Epoch 3/10 - train loss: 0.4100 - acc: 0.88"
        gives: {acc: 0.88}
      - line: "Epoch 3/10 - train loss: 0.4100 - 950 img/s - data 12ms"
        gives: {samples_per_second: 950, data_time: nothing}

  # The loss of an epoch that a bar counts, or a later loss of the same epoch.
  - event: values
    contains: *any_loss
    when: or((epoch_loss > _copied_loss) + (epoch_loss < _copied_loss), 1 + (epoch_loss < 0))
    derive: {loss: epoch_loss, _copied_loss: epoch_loss}
    weak: true
    examples:
      - line: "Epoch 3, Loss: 0.4000"
