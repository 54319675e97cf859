name: lightning
description: >-
  PyTorch Lightning. Each batch of the tqdm bar is a step, and step numbers continue across epochs. With
  gradient accumulation, they are a multiple of Lightning's global step.
priority: 45
first_epoch: 0
silent_steps: true
silent_saves: true
advice:
  steps: >-
    Pass callbacks=[TQDMProgressBar()] to the Trainer. When the rich package is installed, Lightning's default
    progress bar writes no steps to a log.
  saves: Pass verbose=True and a monitor to ModelCheckpoint, so that it logs each checkpoint.

rules:
  # This message may be on the same line as the progress bar, hence `also`.
  - event: save_start
    contains: ", global step "
    match: "global step (?<step_hint>\\d+): .* saving model to ['\"]?(?<path>[^'\" ]+)"
    also: true
    examples:
      - line: "Epoch 1, global step 80: 'val_loss' reached 0.74300 (best 0.74300), saving model to '/ckpt/epoch=1-step=80.ckpt' as top 1"
        gives: {step_hint: 80}

  # After a restore in the middle of an epoch, the bar is labelled "Training" and has no total.
  - event: step
    bar: {label: "*", mean_rate: true}
    match: '^\s*(?:Epoch (?<epoch>\d+)|Training): .*v_num='
    per_epoch: true
    fields: &fields
      loss: [train_loss, train_loss_step, train/loss, train/loss_step, loss, loss_step]
      epoch_loss: [train_loss_epoch, train/loss_epoch, loss_epoch]
      validation_loss: [val_loss, val/loss, val_loss_epoch, valid_loss]
      eval_accuracy: [val_acc, val_accuracy, val/acc, val/accuracy]
      eval_precision: [val_precision, val/precision]
      eval_recall: [val_recall, val/recall]
      eval_f1: [val_f1, val/f1]
      learning_rate: [lr, learning_rate]
      gradient_norm: grad_norm
      _version: v_num
    other_fields: true
    throughput_fields: all
    derive: &duration {epoch_duration_seconds: "if(step + 1 > total_steps, elapsed)", _has_stepped: "1"}
    examples:
      - line: "Epoch 2: 100%|██████████| 40/40 [00:19<00:00,  2.03it/s, v_num=0, train_loss=0.581, val_acc=0.750]"
        gives: {step: 40, epoch: 2, loss: 0.581, eval_accuracy: 0.75, epoch_duration_seconds: 19}
      - line: "Training: |          | 11/? [00:00<00:00, 22.07it/s, v_num=1, train_loss=0.606]"
        gives: {step: 11}

  # Without a logger the bar has no `v_num`, and looks like any script's bar. This rule is therefore weak.
  - event: step
    bar: {label: "*", mean_rate: true}
    match: '^\s*(?:Epoch (?<epoch>\d+)|Training): '
    per_epoch: true
    fields: *fields
    other_fields: true
    throughput_fields: all
    derive: *duration
    weak: true
    examples:
      - line: "Epoch 0:   2%|▎         | 1/40 [00:00<00:17,  2.18it/s]"

  # The check before the first step is part of start-up. Before version 1.6 its label starts like a validation's.
  - event: ignore
    contains: Validation sanity check
    weak: true
    examples:
      - line: "Validation sanity check: 100%|██████████| 2/2 [00:01<00:00,  1.50it/s]"

  - event: eval_done
    bar: {label: "*"}
    match: '^(?:Validat|Testing).*100%\|'
    weak: true
    examples:
      - line: "Validation DataLoader 0: 100%|██████████| 10/10 [00:02<00:00,  3.95it/s]"

  # Text after the bar is a line that the script printed, and is left to other rules.
  - event: eval_start
    bar: {label: Validat}
    match: '\]\s*$'
    weak: true
    examples:
      - line: "Validation: |          | 0/? [00:00<?, ?it/s]"

  - event: start
    contains: "GPU available: "
    derive: {_was_drawn: "0", _has_stepped: "0"}
    weak: true
    examples:
      - line: "GPU available: True (cuda), used: True"

  # Only Trainer.fit() prints the model summary, so this line identifies a Lightning training job.
  - event: values
    contains: Total estimated model params size
    examples:
      - line: "0.005     Total estimated model params size (MB)"

  # Before version 1.5, Trainer.test() prints this message too when it loads the best checkpoint. So it is a
  # restore only before the Trainer's first step.
  - event: restore
    contains: " states from the checkpoint "
    match: 'Restored (?:all )?states from the checkpoint (?:file )?at (?<path>\S*step=(?<step_hint>\d+)\S*|\S+)'
    when: 1 - or(_has_stepped, 0)
    examples:
      - line: Restored all states from the checkpoint at /ckpt/epoch=2-step=90.ckpt
        gives: {step_hint: 90, path: /ckpt/epoch=2-step=90.ckpt}

  - event: end
    contains: ["`Trainer.fit` stopped: ", Signaling Trainer to stop]
    examples:
      - line: "`Trainer.fit` stopped: `max_epochs=5` reached."
      - line: "Monitored metric val_loss did not improve in the last 3 records. Best score: 0.4. Signaling Trainer to stop."

  # Lightning catches Ctrl-C, and reports it with a warning in place of a traceback.
  - event: failure
    contains: "Detected KeyboardInterrupt, attempting graceful shutdown"
    reason: killed
    role: signal
    examples:
      - line: "Detected KeyboardInterrupt, attempting graceful shutdown ..."

  - event: failure
    contains: Handling auto-requeue signal
    reason: time_limit
    role: scheduler
    examples:
      - line: "Handling auto-requeue signal: 10"

  # The rich progress bar is often written only once, as the process exits, which does not show when the steps
  # ran. So its first appearance supplies only values (the next rule), and later ones count as steps.
  - event: step
    contains: Epoch
    match: '^Epoch (?<epoch>\d+)/\S+ +[^\d]+(?<step>\d+)/(?<total_steps>\d+) +(?<_hours>\d+):(?<_minutes>\d+):(?<_seconds>\d+)'
    when: _was_drawn
    per_epoch: true
    fields: *fields
    derive: {elapsed: 3600 * _hours + 60 * _minutes + _seconds}
    examples:
      - line: &rich "Epoch 3/4  ━━━━━━━━━━━━━━━━━ 40/40 0:01:14 • 0:00:00 0.54it/s v_num: 1.000 train_loss: 0.386"
        gives: {epoch: 3, step: 40, elapsed: 74}

  - event: values
    contains: Epoch
    match: '^Epoch (?<epoch>\d+)/\S+ +━.* • '
    fields: *fields
    derive: {_was_drawn: "1"}
    weak: true
    examples:
      - line: *rich
        gives: {loss: 0.386}
