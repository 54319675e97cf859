name: generic-epochs
description: Custom training loops that print one line per epoch. Each epoch counts as one step.
extends: generic
priority: 15

rules:
  # A fractional epoch such as 0.25 cannot serve as a step number, so these step lines are left unnumbered.
  - event: step
    contains: [loss, Loss]
    match: '\b[Ee]poch["'']?\s*[:=]?\s*["'']?(?<epoch>\d+\.\d+)'
    fields: {loss: [loss, Loss, train_loss]}
    needs: loss
    other_fields: true
    examples:
      - line: "{'loss': 2.0, 'epoch': 0.25}"
        gives: {step: nothing, loss: 2, epoch: 0.25}

  - event: step
    contains: [loss, Loss]
    match: '(?i)(?:^|[^\w\s./?&-]\s*|[\d%.-]\s+|\s\s|\t|(?-i:[A-Z]{4} )|\b(?:train(?:ing)?|avg|average|mean|total|running|batch|epoch|step|cur(?:rent)?|lm|ce|nll|mse|with|g)[ _/.-]+)loss(?:[/_](?:train|avg|total))?["'']?\s*(?:[:=]|is)?\s*["'']?(?:tensor\()?(?<loss>-?(?:\d*\.\d+(?:e[-+]?\d+)?|\d+e[-+]?\d+|(?:nan|inf(?:inity)?)\b))'
    fields:
      step: [epoch, Epoch, EPOCH]
      learning_rate: [lr, learning_rate, LR]
      epoch_duration_seconds: [epoch_time, epoch_duration_seconds]
    other_fields: true
    derive: {current_epoch: step, epoch_loss: loss}
    examples:
      - line: "Epoch 3/10 - train loss: 0.4100 - acc: 0.88"
        gives: {step: 3, total_steps: 10, epoch_loss: 0.41, acc: 0.88}

  # This line has no epoch, so the step comes from an earlier heading such as `Epoch 3/10`. The `+ 1` keeps
  # the condition true in epoch 0.
  - event: step
    contains: [loss, Loss]
    match: '(?i)^(?:.*[^\w\s] *|.*[A-Z]{4} +|\W*)train(?:ing)?[ _]loss[:= ]+(?<loss>\d*\.\d+|nan)'
    when: epoch + 1
    derive: {step: epoch, total_steps: total_epochs, epoch_loss: loss}
    examples:
      - line: "train Loss: 0.5100 Acc: 0.7500"
        gives: {loss: 0.51}
