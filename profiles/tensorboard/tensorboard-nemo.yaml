name: tensorboard-nemo
description: The event files of NeMo's experiment manager.
extends: tensorboard-lightning
priority: 9

tags:
  - {event: step, tag: reduced_train_loss, value: loss}
  - {event: values, tag: train_step_timing in s, value: step_time}
  - {event: values, tag: TFLOPS_per_GPU, value: tflops}
  - {event: values, tag: global_batch_size, value: global_batch_size, weak: true}
  - {event: ignore, tag: global_step, weak: true}
