name: keras
description: Keras 2 and 3. Each batch of fit() is a step, and step numbers continue across epochs.
priority: 45
first_epoch: 1
late_reports: true
silent_end: true
hidden_pauses: true
advice:
  pauses: >-
    Have a callback print lines such as {"goodput_event": "eval_start"}, with the events step, eval_start,
    eval_done, save_start and save_done.
  steps: Call fit with verbose=1 or verbose=2.
  saves: Pass verbose=1 to ModelCheckpoint. BackupAndRestore does not log its checkpoints.

# These variables carry state from one line to the next:
#   _in_epoch  1 during an epoch, 0 after its summary line, and 2 after an epoch that took under a second
#   _length    the number of batches in an epoch
rules:
  # Older Keras versions print this message on the same line as the progress bar, hence `also`.
  - event: save_start
    contains: "saving model to "
    match: 'Epoch (?<_saved>\d+): (?:.*, )?saving model to (?<path>\S+)'
    derive: {step_hint: "_saved * or(_length, 1)", _in_epoch: "or(_in_epoch, 1)"}
    also: true
    weak: true
    examples:
      - line: "Epoch 3: val_loss improved from 0.92 to 0.81, saving model to /ckpt/best.keras"
        gives: {path: /ckpt/best.keras}

  # "Epoch 1" after a completed epoch means that fit() was called again, for example for the next fold. The
  # previous training has then ended.
  - event: end
    contains: Epoch
    match: &first '^\s*Epoch 1/\d+\s*$'
    when: (_in_epoch < 1) + (_in_epoch > 1)
    also: true
    weak: true
    examples:
      - line: Epoch 1/7

  - event: train_start
    contains: Epoch
    match: *first
    also: true
    weak: true
    examples:
      - line: Epoch 1/7

  # evaluate() draws the same progress bar as fit(), but without an "Epoch" heading. So a bar counts as
  # training only after this heading.
  - event: values
    contains: Epoch
    match: '^\s*Epoch (?<epoch>\d+)/(?<total_epochs>\d+)\s*$'
    derive: {_in_epoch: "1"}
    weak: true
    examples:
      - line: Epoch 4/7
        gives: {epoch: 4, total_epochs: 7}

  # Keras 2 prints no heading if there is only one epoch, and a log's first heading may be gone. Only fit()
  # validates and saves, so a line that shows either stands in for the heading.
  - event: values
    contains: " - val_loss: "
    match: ' - loss: .* - val_loss: '
    when: 1 - or(_in_epoch + 1 > 0, 0)
    derive: {_in_epoch: "1"}
    also: true
    weak: true
    examples:
      - line: "30/30 - 16s - loss: 1.2800 - val_loss: 1.2100"

  # The bar's last redraw is the epoch's summary, and shows how long the epoch took. Earlier redraws show the
  # time remaining.
  - event: step
    contains: loss
    match: '^\s*(?<step>\d+)/(?<total_steps>\d+) (?:━+|\[=+\] -|-) (?<elapsed>\d+)s (?:\d+[mu]?s/\w+ )?- '
    when: _in_epoch * (step + 1 > total_steps) * (elapsed > 0)
    per_epoch: true
    fields: &fields
      loss: loss
      validation_loss: val_loss
      eval_accuracy: [val_accuracy, val_acc, val_sparse_categorical_accuracy, val_categorical_accuracy, val_binary_accuracy]
      eval_precision: val_precision
      eval_recall: val_recall
      eval_f1: val_f1_score
      learning_rate: [learning_rate, lr]
      _left: ETA
    other_fields: true
    derive: {epoch: epoch, epoch_loss: loss, epoch_duration_seconds: elapsed, _length: total_steps, _in_epoch: "0"}
    examples:
      - line: "40/40 ━━━━━━━━━━━━━━━━━━━━ 18s 445ms/step - accuracy: 0.5800 - loss: 1.1000"
        gives: {step: 40, elapsed: 18, epoch_loss: 1.1, accuracy: 0.58}
      - line: "30/30 - 16s - 519ms/step - loss: 1.2800 - val_accuracy: 0.4700 - val_loss: 1.2100"
        gives: {elapsed: 16, validation_loss: 1.21, eval_accuracy: 0.47}
      - line: "40/40 [==============================] - 18s 445ms/step - loss: 1.1000"
        gives: {elapsed: 18}

  # The redraw for the last batch shows 0s remaining. It is ignored because the epoch's summary follows, with
  # the real duration. An epoch that took under a second is exempt, since its summary shows 0s too.
  - event: ignore
    contains: loss
    match: '^\s*(?<_batch>\d+)/(?<_batches>\d+) (?:━+ 0s (?:\d+s|(?<_each>\d+)ms)/step|\[=+\] - ETA)'
    when: _in_epoch * (_batch + 1 > _batches) * (_batches * or(_each, 1000) > 1000)
    examples:
      - line: "40/40 ━━━━━━━━━━━━━━━━━━━━ 0s 362ms/step - loss: 0.7660"

  # All other redraws. After an epoch that took under a second (`_in_epoch` is 2), only a repeat of its last
  # batch is accepted.
  - event: step
    contains: loss
    match: '^\s*(?<step>\d+)/(?:(?<total_steps>\d+)|Unknown) (?:━+ \d+s? ?|\[[=>.]+\] - (?:0s )?|(?:- )?\d+s (?:- )?)(?:(?<_each>\d+)ms/step)?'
    when: _in_epoch * ((_in_epoch < 2) + or(step + 1 > _length, 0))
    per_epoch: true
    fields: *fields
    other_fields: true
    derive:
      epoch: epoch
      _length: total_steps
      _is_last: step + 1 > total_steps
      elapsed: if(_is_last, total_steps * or(_each, 1) / 1000)
      epoch_loss: if(_is_last, loss)
      _in_epoch: 1 + or(_is_last, 0)
    examples:
      - line: " 2/40 ━━━━━━━━━━━━━━━━━━━━ 12s 341ms/step - accuracy: 0.2500 - loss: 1.6300"
        gives: {step: 2, total_steps: 40, loss: 1.63}
      - line: " 2/40 [>.............................] - ETA: 12s - loss: 1.6300"

  # A finished bar outside an epoch is that of evaluate().
  - event: eval_done
    contains: loss
    match: '^\s*(?<_batch>\d+)/(?<_batches>\d+) (?:━+|\[=+\] -|-) (?<duration>\d+)s '
    when: (_in_epoch < 1) * (_batch + 1 > _batches) * (duration > 0) * ((_batches < _length) + (_batches > _length))
    fields: {validation_loss: loss, eval_accuracy: [accuracy, acc]}
    weak: true
    examples:
      - line: "10/10 ━━━━━━━━━━━━━━━━━━━━ 3s 300ms/step - accuracy: 0.7500 - loss: 0.9000"
        gives: {duration: 3, validation_loss: 0.9, eval_accuracy: 0.75}

  # Any other redraw is from evaluate() too, and is kept from the profiles for home-made loops.
  - event: values
    contains: loss
    match: '^\s*\d+/\d+ (?:━+|\[[=>.]+\] -|-) (?:ETA|\d+s )'
    weak: true
    examples:
      - line: " 3/10 ━━━━━━━━━━━━━━━━━━━━ 2s 300ms/step - accuracy: 0.7500 - loss: 0.9000"

  - event: start
    contains: " Total params: "
    weak: true
    examples:
      - line: " Total params: 1,348 (5.27 KB)"

  - event: end
    match: '^Epoch \d+: early stopping'
    weak: true
    examples:
      - line: "Epoch 12: early stopping"

  - event: failure
    contains: Invalid loss, terminating training
    reason: nan
    examples:
      - line: "Batch 17: Invalid loss, terminating training"
