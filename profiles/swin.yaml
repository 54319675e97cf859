name: swin
description: >-
  The training loop of Swin Transformer, which SimMIM, VMamba, X-CLIP and many others copy. Each batch is a step,
  and step numbers continue across epochs.
priority: 43
zero_based: true
first_epoch: 0
advice:
  steps: Include the log of any rank. Each prints a step line every PRINT_FREQ batches.
  saves: Include the log of rank 0, which alone saves checkpoints.

# These variables carry state from one line to the next:
#   _restored    1 if the process has loaded a checkpoint
#   _from_one    1 if the script numbers its epochs from 1, as some forks do
#   _epoch_ends  the last step of the current epoch
#   _began       when the current evaluation began, or 0 outside one
rules:
  - event: step
    contains: "Train: ["
    match: 'Train: \[(?<_epoch>\d+)/(?<total_epochs>\d+)\] ?\[(?<step>\d+)/(?<total_steps>\d+)\]\s+(?i:eta)'
    per_epoch: true
    single_step_time: true
    fields:
      learning_rate: lr
      step_time: [time, Time]
      loss: [loss, tot_loss, total_loss, Loss]
      gradient_norm: grad_norm
    derive:
      _from_one: or(_from_one, (_epoch > 0) * (_epoch < 2) * (1 - or(_restored, 0))) * (_epoch > 0)
      epoch: _epoch - _from_one
      _epoch_ends: (epoch + 1) * total_steps - 1
      _began: "0"
    examples:
      - line: "[2026-03-01 10:00:05 swin_tiny] (main.py 222): INFO Train: [3/300][10/1250]\teta 0:08:16 lr 0.000150\t wd 0.0500\ttime 0.4000 (0.4100)\tloss 5.1000 (5.2000)\tgrad_norm 2.1000 (2.2000)\tmem 9000MB"
        gives: {epoch: 3, total_epochs: 300, step: 10, total_steps: 1250, loss: 5.1}

  # The first line comes after one batch, whose time includes starting the data loader.
  - event: eval_start
    contains: "INFO Test: ["
    match: 'Test: \[(?<_batch>\d+)/\d+\](?:\s+Time (?<_took>[\d.]+))?'
    derive: {_began: "if(_batch < 1, time - _took)"}
    weak: true
    examples:
      - line: "[2026-03-01 10:08:30 swin_tiny] (main.py 270): INFO Test: [0/49]\tTime 4.100 (4.100)\tLoss 2.1000 (2.1000)\tAcc@1 55.000 (55.000)"

  - event: eval_done
    contains: "INFO  * "
    fields: {eval_accuracy: Acc@1}
    units: {eval_accuracy: percent}
    derive: {duration: "if(_began, time - _began)", _began: "0"}
    weak: true
    examples:
      - line: "[2026-03-01 10:08:50 swin_tiny] (main.py 277): INFO  * Acc@1 62.500 Acc@5 84.000"
        gives: {eval_accuracy: 0.625}

  - event: save_start
    contains: " saving......"
    match: '(?<path>\S+) saving\.{6}'
    derive: {step_hint: _epoch_ends}
    weak: true
    examples:
      - line: "[2026-03-01 10:08:22 swin_tiny] (utils.py 145): INFO output/ckpt_epoch_3.pth saving......"
        gives: {path: output/ckpt_epoch_3.pth}

  - event: save_done
    contains: " saved !!!"
    match: '(?<path>\S+) saved !!!'
    derive: {step_hint: _epoch_ends}
    weak: true
    examples:
      - line: "[2026-03-01 10:08:25 swin_tiny] (utils.py 147): INFO output/ckpt_epoch_3.pth saved !!!"

  # Pretrained weights print the same words without an epoch.
  - event: restore
    contains: "=> loaded successfully "
    match: "=> loaded successfully '(?<path>[^']+)' \\(epoch \\d+\\)"
    derive: {_restored: "1"}
    weak: true
    examples:
      - line: "[2026-03-01 10:00:02 swin_tiny] (utils.py 35): INFO => loaded successfully 'output/ckpt_epoch_3.pth' (epoch 3)"
        gives: {path: output/ckpt_epoch_3.pth}

  # Only rank 0 saves the configuration. Every rank prints it, starting with the first of these keys.
  - event: start
    contains: ["): INFO Full config saved to ", "): INFO AMP_ENABLE: ", "): INFO AMP_OPT_LEVEL: "]
    once: true
    weak: true
    examples:
      - line: "[2026-03-01 10:00:00 swin_tiny] (main.py 345): INFO Full config saved to output/config.json"

  - event: values
    contains: "  BATCH_SIZE: "
    match: '^  BATCH_SIZE: (?<samples_per_step_per_gpu>\d+)$'
    weak: true
    examples:
      - line: "  BATCH_SIZE: 128"
        gives: {samples_per_step_per_gpu: 128}

  - event: train_start
    contains: "): INFO Start training"
    match: 'Start training\W*$'
    examples:
      - line: "[2026-03-01 10:00:03 swin_tiny] (main.py 150): INFO Start training"

  - event: end
    contains: "INFO Training time "
    weak: true
    examples:
      - line: "[2026-03-01 12:00:00 swin_tiny] (main.py 170): INFO Training time 1:59:57"
