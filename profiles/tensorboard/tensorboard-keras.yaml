name: tensorboard-keras
description: The event files in Keras's train directory. By default they have one record for each epoch.
extends: tensorboard
priority: 4
zero_based: true
advice:
  pauses: Pass update_freq=10 to the TensorBoard callback, so that it writes the loss during each epoch.

tags:
  - {event: step, tag: batch_loss, value: loss, weak: true}
  - {event: step, tag: epoch_loss, value: loss, counts_epochs: true, weak: true}
  - {event: values, tag: epoch_learning_rate, value: learning_rate}
