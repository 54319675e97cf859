name: ultralytics
description: >-
  Ultralytics YOLO for every task, and YOLOv5 and its forks. Each batch is a step, and step numbers continue across
  epochs. The loss is the sum of the loss columns.
priority: 47
first_epoch: 1
advice:
  steps: Leave YOLO_VERBOSE on, and include both output streams of rank 0.
  saves: Leave the save setting on. Ultralytics then writes last.pt after every epoch.

# These variables carry state from one line to the next:
#   _epochs     the number of epochs that the start of training announced
#   _from_zero  1 if epochs are printed as 0/99 to 99/99, as in YOLOv5. They are renumbered from 1.
#   _unsaved    the last step of an epoch that has ended and is about to be saved, or else 0
#   _saves      0 if the settings turn checkpoints off
#   _has_bar    1 once a training bar has been read
#   _in_epoch   1 from an epoch's heading until its results
#   _has_total  1 if the last loss column is the sum of the others, as in early YOLOv5 and in YOLOv7
rules:
  - event: train_start
    contains: "Starting training for "
    match: '^Starting training for (?:(?<_epochs>\d+) epochs|[\d.]+ hours)\.\.\.'
    weak: true
    examples:
      - line: Starting training for 100 epochs...

  # The settings. The batch is that of all GPUs, and -1 or a fraction asks for an automatic one.
  - event: values
    contains: ["engine/trainer: ", "train: weights="]
    match: ', batch(?:_size)?=(?<samples_per_step>[1-9]\d*),'
    also: true
    weak: true
    examples:
      - line: "engine/trainer: task=detect, mode=train, epochs=100, batch=64, imgsz=640"
        gives: {samples_per_step: 64}

  - event: values
    contains: " Epoch   gpu_mem "
    match: ' cls +total '
    derive: {_has_total: "1"}
    also: true
    examples:
      - line: "     Epoch   gpu_mem       box       obj       cls     total    labels  img_size"

  # The bar's label has the epoch, the GPU memory, the losses, the number of objects and the image size.
  - event: step
    contains: "G  "
    bar: {label: "*"}
    match: '^\s*(?<_epoch>\d+)/(?<_last>\d+) +[\d.]+G +(?<_losses>\S+)(?: +(?<_second>\S+))?(?: +(?<_third>\S+))?(?: +(?<_fourth>\S+))?(?: +(?<_fifth>\S+))?(?: +\S+)*(?: +\S+ +[\d.e+]+| {9,}): '
    per_epoch: true
    derive:
      _from_zero: max(_epoch < 1, or(_epochs > _last, or(_from_zero, 0)))
      epoch: _epoch + _from_zero
      total_epochs: _last + _from_zero
      loss: _losses + or(_second, 0) + or(_third, 0) + (or(_fourth, 0) + or(_fifth, 0)) * (1 - or(_has_total, 0))
      _unsaved: (step + 1 > total_steps) * epoch * total_steps
      _has_bar: "1"
      _second: "0"
      _third: "0"
      _fourth: "0"
      _fifth: "0"
    examples:
      - line: "      3/100      4.21G        1.5       2.25       1.25         41        640:  25%|██▌       | 50/200 [00:20<01:00,  2.50it/s]"
        gives: {epoch: 3, total_epochs: 100, step: 50, total_steps: 200, loss: 5}
      - line: "       0/99      4.21G      0.125     0.0625     0.0625         41        640:  25%|██▌       | 50/200 [00:20<01:00,  2.50it/s]"
        gives: {epoch: 1, total_epochs: 100, loss: 0.25}
      - line: "       2/10         0G       0.75         16        224:  25%|██▌       | 50/200 [00:20<01:00,  2.50it/s]"
        gives: {epoch: 2, loss: 0.75}

  # All redraws of a bar reach a container's log at once, when the bar closes, so only the last is used.
  - event: eval_done
    contains: ["Class     Images", "Class      Images", "classes   top1_acc"]
    bar: {label: "*"}
    match: ': 100%'
    weak: true
    examples:
      - line: "                 Class     Images  Instances      Box(P          R      mAP50  mAP50-95): 100%|██████████| 20/20 [00:08<00:00,  2.50it/s]"

  - event: start
    contains: ["engine/trainer: ", "hyperparameters: lr0="]
    derive: {_unsaved: "0"}
    also: true
    once: true
    weak: true
    examples:
      - line: "engine/trainer: task=detect, mode=train, model=yolo11n.pt, epochs=100"

  - event: values
    contains: [", save=False, ", ", nosave=True, "]
    derive: {_saves: "0"}
    weak: true
    examples:
      - line: "train: weights=yolov5s.pt, epochs=100, nosave=True, noval=False"

  # The trainer writes last.pt after each epoch's validation, and prints nothing for it. So the next heading, or
  # the end of training, shows that the checkpoint is complete.
  - event: save_done
    contains: [" Epoch    GPU_mem ", " Epoch   GPU_mem ", " Epoch   gpu_mem ", " epochs completed in "]
    when: _unsaved * or(_saves, 1)
    derive: {step: _unsaved, _unsaved: "0"}
    also: true
    weak: true
    examples:
      - line: &heading "      Epoch    GPU_mem   box_loss   cls_loss   dfl_loss  Instances       Size"

  # "Transferred 355/355 items" is also printed for pretrained weights. Only a restore prints this line.
  - event: restore
    contains: " total epochs"
    match: 'Resuming training (?:from )?(?<path>.+) from epoch \d+ to \d+ total epochs'
    examples:
      - line: Resuming training runs/train/weights/last.pt from epoch 4 to 100 total epochs
        gives: {path: runs/train/weights/last.pt}

  - event: values
    contains: [" Epoch    GPU_mem ", " Epoch   GPU_mem ", " Epoch   gpu_mem "]
    derive: {_in_epoch: "1"}
    examples:
      - line: *heading

  # tqdm draws on standard error, so a log of standard output has no bars. Each epoch's results are then the only
  # sign of progress.
  - event: step
    contains: "             all "
    match: '^ +all +[\d.e+]+ '
    when: _in_epoch * (1 - or(_has_bar, 0))
    derive: {_in_epoch: "0"}
    also: true
    weak: true
    examples:
      - line: "                   all        500       3100       0.61       0.52       0.55       0.37"

  - event: values
    contains: "             all "
    match: '^ +all +(?:\S+ +\S+ +(?<eval_precision>\S+) +(?<eval_recall>\S+) +(?<eval_map50>\S+) +(?<eval_map>\S+)|(?<eval_accuracy>\S+) +\S+ *$)'
    weak: true
    examples:
      - line: "                   all        500       3100       0.61       0.52       0.55       0.37"
        gives: {eval_precision: 0.61, eval_recall: 0.52, eval_map50: 0.55, eval_map: 0.37}
      - line: "                   all       0.75       0.98"
        gives: {eval_accuracy: 0.75}

  - event: end
    contains: " epochs completed in "
    match: '\d+ epochs completed in [\d.]+ hours'
    weak: true
    examples:
      - line: 100 epochs completed in 2.417 hours.
