name: generic
description: >-
  Custom training loops that log as text, key=value pairs, JSON or a tqdm bar. A line counts as a step if it
  has both a counter and a training loss.
priority: 20
lines_to_identify: 2
late_reports: true
silent_saves: true
silent_end: true
advice:
  steps: Print the step and the loss on one line, and flush it.
  saves: Print "saved checkpoint to PATH" after each checkpoint.
  restores: Print "resuming from step N" after loading a checkpoint.

# These variables carry state from one line to the next:
#   _has_stepped  1 once a step line has been seen
#   _took         the latest step time that the log printed, in seconds
#   _result       the latest validation loss
# Several patterns omit a word's first letter (`aved`), so that they match in upper and lower case.
rules:
  # All redraws of an evaluation's progress bar may reach the log at once, when the bar closes. So only the
  # 100% redraw is used, and the next rule ignores the others.
  - event: eval_done
    bar: {label: "*"}
    match: '(?i)^[^|]*\b(?:val|valid\w*|eval\w*|test(?:ing)?)\b[^|=]*100%\|'
    when: _has_stepped
    weak: true
    examples:
      - line: "Validating: 100%|██████████| 8/8 [00:02<00:00,  3.95it/s, loss=0.41]"

  - event: ignore
    bar: {label: "*"}
    match: '(?i)^[^|]*\b(?:val|valid\w*|eval\w*|test(?:ing)?|sanity)\b[^|=]*%\|'
    weak: true
    examples:
      - line: "Testing:  38%|███▊      | 3/8 [00:01<00:01,  3.95it/s, loss=0.41]"

  - event: step
    bar: {label: "*", mean_rate: true}
    match: '(?i)^\W*(?:train(?:ing)?\W*)?epoch\W*\d|^\W*training:? *\d+%|(?:\b|train_|step_)loss[:= ] *(?:-?\d*\.\d|\d+[,\]e]|nan|tensor)'
    per_epoch: true
    fields:
      epoch: &epoch [epoch, Epoch, EPOCH]
      loss: &loss [loss, Loss, train_loss, train/loss, step_loss, Loss_G, loss_G, g_loss]
      learning_rate: &rate [lr, learning_rate, LR, learning rate, Lr]
      gradient_norm: &norm [grad_norm, gradient_norm, grad norm, gnorm, norm]
    other_fields: true
    derive: &stepped {epoch: epoch, step_time: _took, _has_stepped: "1"}
    examples:
      - line: "Epoch 2/5:  25%|██▌       | 10/40 [00:03<00:10,  2.85it/s, loss=1.25, lr=0.001]"
        gives: {step: 10, epoch: 2, total_epochs: 5, loss: 1.25, learning_rate: 0.001}

  # Any other progress bar, such as a download's, is ignored so that later rules do not misread it.
  - event: ignore
    bar: {label: "*"}
    weak: true
    examples:
      - line: "model.safetensors:  25%|██▌       | 10/40 [00:03<00:10,  2.85it/s]"

  # Networking, trading and engineering programs also print a "loss". A line that mentions such a loss is not
  # from training.
  - event: ignore
    contains: &any_loss [loss, Loss]
    match: '(?i)\b(?:stop|packet|signal|insertion|head|pressure)[ _-]loss|\bprofit|\brtt|loss\W+[\d.]+ ?(?:%|dB|[km]w\b)'
    weak: true
    examples:
      - line: "step 4: link b, packet loss high, loss: 0.25"

  # On a line that is labelled as an evaluation, a plain "loss" is the validation loss.
  - event: eval_done
    contains: *any_loss
    match: '(?i)(?:^|[^\w./-])(?:val|valid|validat\w+|eval|evaluat\w+|test|testing)(?:\s+(?:set|results?|epoch|step|iter\w*|batch|avg|average|at|after)\b|\s*[:|,\]\[()"-]).*loss'
    fields:
      validation_loss: [val_loss, eval_loss, test_loss, valid_loss, validation_loss, loss, Loss]
      eval_accuracy: [val_acc, val_accuracy, eval_accuracy, test_acc, accuracy, acc]
      eval_precision: [val_precision, eval_precision, precision, Precision]
      eval_recall: [val_recall, eval_recall, recall, Recall]
      eval_f1: [val_f1, eval_f1, f1, F1]
    needs: validation_loss
    weak: true
    examples:
      - line: "Validation: epoch 3, loss: 0.4100, accuracy: 0.8800, f1: 0.8500"
        gives: {validation_loss: 0.41, eval_accuracy: 0.88, eval_f1: 0.85}

  # A line with a validation loss may also report a step, hence `also`. Some scripts repeat the latest
  # validation loss on every step line, so only a changed value counts as a new evaluation.
  - event: eval_done
    contains: *any_loss
    match: '(?i)\b(?:(?:val|valid|validation|eval|test|dev)[ _/.-]loss|loss[/_](?:val|valid|validation|eval|test))["'']?\s*[:=]?\s*(?<validation_loss>\d*\.\d+(?:e[-+]?\d+)?|nan)'
    fields:
      step_hint: &step [global_step, step, Step, iter, Iter, iteration, Iteration, steps, num_updates, update, STEP]
      eval_accuracy: [val_acc, val_accuracy, eval_accuracy, val acc, Val Acc, test_acc, val/acc]
      eval_precision: [val_precision, eval_precision, precision]
      eval_recall: [val_recall, eval_recall, recall]
      eval_f1: [val_f1, eval_f1, f1]
    when: or((validation_loss > _result) + (validation_loss < _result), 1)
    derive: {_result: validation_loss}
    also: true
    weak: true
    examples:
      - line: "step 100 | val_loss 0.6250 | val_acc 0.75"
        gives: {step_hint: 100, validation_loss: 0.625, eval_accuracy: 0.75}

  # Only labels that clearly mean time per step are read. A plain "time" could cover a step, a logging
  # interval or the whole run.
  - event: values
    contains: *any_loss
    match: '(?:\bdt[:= ]+(?<_dt>[\d.]+) ?ms|\bms/(?:batch|step|iter)[:= ]+(?<_after>[\d.]+)|(?<_before>[\d.]+) ?ms/(?:batch|step|it(?:er)?)\b)'
    derive: {_took: "or(_dt, or(_after, _before)) / 1000"}
    also: true
    weak: true
    examples:
      - line: "step 4/21400 | loss: 8.9 | dt: 487.50ms"
        gives: {_took: 0.4875}

  - event: values
    contains: *any_loss
    match: '(?<_took>\d[\d.]*) ?s(?:ec)?/(?:batch|step|it(?:er)?)\b'
    also: true
    weak: true
    examples:
      - line: "global step 10: loss = 2.5 (1.250 sec/step)"

  # The batch number follows the epoch, usually in brackets, as in PyTorch's examples and the scripts derived
  # from them.
  - event: step
    contains: *any_loss
    match: '(?:(?:Epoch|epoch|Train)(?:\(train\))?:? *\[?|(?:^|\s)\[)(?<epoch>\d+)(?:/(?<total_epochs>\d+))?[\]\[ ,|:(-]+(?<step>\d+)(?:/ *(?<total_steps>\d+)|\])'
    per_epoch: true
    fields: {loss: *loss, learning_rate: *rate, gradient_norm: *norm}
    needs: loss
    derive: *stepped
    examples:
      - line: "Epoch: [3][ 100/5005]\tTime 0.31\tLoss 2.1000e+00 (2.3000e+00)"
        gives: {epoch: 3, step: 100, total_steps: 5005, loss: 2.1}
      - line: "Train Epoch: 1 [640/60000 (1%)]\tLoss: 1.500000"
        gives: {epoch: 1, step: 640}
      - line: "[2,  4000] loss: 1.300"
        gives: {epoch: 2, step: 4000}
      - line: "| epoch   1 |   200/  726 batches | lr 0.10 | ms/batch 134.03 | loss  6.07"
        gives: {epoch: 1, step: 200, total_steps: 726, loss: 6.07}
      - line: "[0/5][50/200] Loss_D: 0.9000 Loss_G: 2.5000"
        gives: {total_epochs: 5, step: 50, loss: 2.5}

  - event: step
    contains: *any_loss
    match: '\bloss: *(?<loss>\S+) +\[ *(?<step>\d+)/ *(?<total_steps>\d+)\]'
    per_epoch: true
    derive: *stepped
    examples:
      - line: "loss: 2.300000  [   64/60000]"
        gives: {step: 64, loss: 2.3}

  # A counter that comes with an epoch or a total may restart in each epoch.
  - event: step
    contains: *any_loss
    match: &training_loss '(?i)(?:^|[^\w\s./?&-]\s*|[\d%.-]\s+|\s\s|\t|(?-i:[A-Z]{4} )|\b(?:train(?:ing)?|avg|average|mean|total|running|batch|epoch|step|cur(?:rent)?|lm|ce|nll|mse|with|g)[ _/.-]+)loss(?:[/_](?:train|avg|total))?["'']?\s*(?:[:=]|is)?\s*["'']?(?:tensor\()?(?<loss>-?(?:\d*\.\d+(?:e[-+]?\d+)?|\d+e[-+]?\d+|(?:nan|inf(?:inity)?)\b))'
    when: or(epoch + 1, total_steps)
    per_epoch: true
    fields:
      step: [global_step, step, Step, iter, Iter, iteration, Iteration, steps, num_updates, update, STEP, batch, Batch, batch_idx]
      epoch: *epoch
      learning_rate: *rate
      gradient_norm: *norm
    other_fields: true
    derive: *stepped
    examples:
      - line: "Epoch [2/5], Step [10/40], Loss: 1.2500"
        gives: {step: 10, total_steps: 40, epoch: 2, total_epochs: 5, loss: 1.25}

  - event: step
    contains: *any_loss
    match: *training_loss
    fields: {step: *step, learning_rate: *rate, gradient_norm: *norm}
    other_fields: true
    derive: *stepped
    examples:
      - line: step 120 loss 2.3
        gives: {step: 120, loss: 2.3}
      - line: "2026-03-01 10:00:05,123 INFO train: step=120 train_loss=nan lr=3e-4 q_value_mean=1.5"
        gives: {step: 120, loss: NaN, learning_rate: 0.0003, q_value_mean: 1.5}
      - line: '{"level": "info", "step": 120, "loss": 2.3, "grad_norm": 0.7}'
        gives: {step: 120, loss: 2.3, gradient_norm: 0.7}

  - event: values
    contains: [poch, "EPOCH "]
    match: '(?:^|[^\w\s(] *|[A-Z]{4} +|(?i:start(?:ing)?|begin(?:ning)?|training|of|at) )(?i:epoch):? *\[?(?<epoch>\d+)(?: ?(?:/|of) ?(?<total_epochs>\d+))?\W*$'
    weak: true
    examples:
      - line: "=== Epoch 3/10 ==="
        gives: {epoch: 3, total_epochs: 10}

  # Lines such as "No checkpoint to resume from" must not match the checkpoint and restore rules below.
  - event: ignore
    contains: [aved, aving, esum, oading checkpoint, oaded checkpoint]
    match: '(?i)\b(?:no|not|cannot|failed|error|unable|without|skip\w*|will|shards|none|false|pretrained)\b[^/.]'
    weak: true
    examples:
      - line: No checkpoint to resume from, starting afresh

  - event: save_done
    contains: aved
    match: '(?i)(?:\bsaved[ _](?:\w+ ){0,2}?(?:checkpoint|ckpt|model|snapshot|state|weights)|(?:checkpoint|ckpt|model|snapshot|weights)(?: \S+){0,4}?[ _]saved)(?:.*?[\s"''=](?<path>[\w~.:=-]*[/.][\w/][^\s"'',)]*\w))?'
    fields: &hint {step_hint: [global_step, step, iter, iteration, epoch]}
    weak: true
    examples:
      - line: saved checkpoint to /ckpt/ckpt_000070.pt
        gives: {path: /ckpt/ckpt_000070.pt}
      - line: '{"event": "checkpoint_saved", "path": "/ckpt/last.pt", "step": 60}'
        gives: {path: /ckpt/last.pt, step_hint: 60}

  - event: save_start
    contains: aving
    match: '(?i)\bsaving[ _](?:\w+ ){0,2}?(?:checkpoint|ckpt|model|snapshot|state|weights)(?:.*?[\s"''=](?<path>[\w~.:=-]*[/.][\w/][^\s"'',)]*\w))?'
    fields: *hint
    confirmed: never
    weak: true
    examples:
      - line: Saving checkpoint at step 70 to ckpt/last.pt
        gives: {step_hint: 70, path: ckpt/last.pt}

  - event: restore
    contains: esum
    match: '(?i)(?:\bresum(?:ed|ing)\b|\bresume (?:from|training|at)\b|: ?"resume")(?:.*?[\s"''=](?<path>[\w~.:=-]*[/.][\w/][^\s"'',)]*\w))?'
    fields: *hint
    weak: true
    examples:
      - line: resuming from /ckpt/ckpt_000140.pt
        gives: {path: /ckpt/ckpt_000140.pt}
      - line: Resumed at step 140
        gives: {step_hint: 140}

  # A checkpoint that is loaded after training steps is being tested, so only a load before the first step is
  # a restore.
  - event: restore
    contains: [oading checkpoint, oaded checkpoint, estored checkpoint, estoring checkpoint]
    match: 'checkpoint(?:.*?[\s"''=](?<path>[\w~.:=-]*[/.][\w/][^\s"'',)]*\w))?'
    when: 1 - or(_has_stepped, 0)
    fields: *hint
    weak: true
    examples:
      - line: "=> loaded checkpoint 'last.pt' (epoch 3)"
        gives: {path: last.pt, step_hint: 3}

  - event: end
    contains: [raining finished, raining complete, raining Finished, raining Complete, inished training, inished Training, Training done, training done, '"event": "done"']
    match: '(?i)(?:^\W*|(?:[a-z\]]:|\]| -| \||INFO) +|": ?")(?:training (?:finished|completed?|done)|finished training)(?:\W*$|[.!"]| in | after | successfully)|"event": "done"'
    weak: true
    examples:
      - line: "2026-03-01 12:00:00,000 INFO train: training finished"
      - line: Training complete in 12m 5s
