name: tensorboard-ultralytics
description: The event files of Ultralytics YOLO, which have one record for each epoch.
extends: tensorboard
priority: 7

tags:
  - {event: step, tag: train/box_loss, counts_epochs: true}
  - {event: values, tag: [lr/pg0, x/lr0], value: learning_rate, weak: true}
  - event: eval_done
    match: '^metrics/(?:mAP|precision|recall|accuracy_top)'
    weak: true
    examples: [metrics/mAP50(B), metrics/accuracy_top1]
