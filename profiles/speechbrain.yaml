name: speechbrain
description: SpeechBrain recipes on the console. Each batch is a step, and step numbers continue across epochs.
priority: 47
first_epoch: 1
advice:
  steps: Call train_logger.log_stats at the end of each epoch, and include the log of rank 0.
  saves: Give the Brain a checkpointer, and include the log of rank 0.

# Only a training bar identifies this profile. Without one, speechbrain-epochs supplies the steps.
#
# These variables carry state from one line to the next:
#   _stage    0 at launch, 1 once the process has loaded a checkpoint, 2 once it trains, and 3 once it tests
#   _has_bar  1 once a training bar has been drawn
rules:
  - event: start
    contains: "Beginning experiment!"
    derive: {_stage: "0"}
    once: true
    weak: true
    examples:
      - line: "2026-03-01 10:00:00,000 - speechbrain.core - INFO - Beginning experiment!"

  - event: train_start
    contains: "Going into epoch "
    match: &epoch 'Going into epoch (?<_epoch>\d+)'
    when: or(_stage, 0) < 2
    derive: {_stage: "2"}
    weak: true
    examples:
      - line: &going "2026-03-01 10:00:06,000 - speechbrain.utils.epoch_loop - INFO - Going into epoch 4"

  - event: values
    contains: "Going into epoch "
    match: *epoch
    weak: true
    examples:
      - line: *going

  # Only the training bar shows a loss.
  - event: step
    contains: ", train_loss="
    bar: {}
    when: _stage > 1
    per_epoch: true
    fields: {loss: train_loss}
    derive: {epoch: _epoch, _has_bar: "1"}
    examples:
      - line: " 25%|██▌       | 50/200 [00:20<01:00,  2.50it/s, train_loss=1.25]"
        gives: {step: 50, total_steps: 200, loss: 1.25}

  - event: eval_done
    contains: "100%|"
    bar: {}
    when: _has_bar
    weak: true
    examples:
      - line: "100%|██████████| 20/20 [00:08<00:00,  2.50it/s]"

  - event: values
    contains: speechbrain.utils.train_logger
    match: '[Ee]poch: \d+\b.* - train '
    when: _has_bar
    fields: {epoch_loss: train loss, validation_loss: valid loss, learning_rate: lr, eval_accuracy: valid ACC}
    examples:
      - line: "2026-03-01 10:20:00,000 - speechbrain.utils.train_logger - INFO - epoch: 3, lr: 1.00e-03 - train loss: 7.50e-01 - valid loss: 8.10e-01, valid WER: 21.40"

  - event: save_done
    contains: "Saved an end-of-epoch checkpoint in "
    match: 'checkpoint in (?<path>.*\S)'
    weak: true
    examples:
      - line: "2026-03-01 10:20:02,000 - speechbrain.utils.checkpoints - INFO - Saved an end-of-epoch checkpoint in results/save/CKPT+2026-03-01+10-20-00+00"
        gives: {path: results/save/CKPT+2026-03-01+10-20-00+00}

  # fit() loads the latest checkpoint. Any later load is of the best one, for the final test.
  - event: restore
    contains: &load "Loading a checkpoint from "
    match: 'Loading a checkpoint from (?<path>.*\S)'
    when: _stage < 1
    derive: {_stage: "1"}
    weak: true
    examples:
      - line: &loading "2026-03-01 10:00:05,000 - speechbrain.utils.checkpoints - INFO - Loading a checkpoint from results/save/CKPT+2026-03-01+09-00-00+00"

  - event: end
    contains: *load
    when: (_stage > 0) * (_stage < 3)
    derive: {_stage: "3"}
    also: true
    weak: true
    examples:
      - line: *loading

  - event: eval_start
    contains: *load
    weak: true
    examples:
      - line: *loading

  - event: eval_done
    contains: "Epoch loaded: "
    weak: true
    examples:
      - line: "2026-03-01 12:01:00,000 - speechbrain.utils.train_logger - INFO - Epoch loaded: 18 - test loss: 6.20e-01, test WER: 17.90"
