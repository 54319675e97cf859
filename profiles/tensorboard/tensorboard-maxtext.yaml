name: tensorboard-maxtext
description: The event files of MaxText.
extends: tensorboard
priority: 8
zero_based: true
periodic_saves: true

tags:
  - {event: step, tag: learning/loss, value: loss}
  - {event: eval_done, tag: eval/avg_loss, value: validation_loss, weak: true}
  - {event: values, tag: learning/current_learning_rate, value: learning_rate}
  - {event: values, tag: learning/grad_norm, value: gradient_norm}
  - {event: values, tag: perf/per_device_tflops_per_sec, value: tflops}
  - {event: values, tag: perf/per_device_tokens_per_sec, value: tokens_per_second_per_gpu}
  - {event: values, tag: perf/step_time_seconds, value: step_time}
