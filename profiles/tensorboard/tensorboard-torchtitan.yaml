name: tensorboard-torchtitan
description: The event files of torchtitan.
extends: tensorboard
priority: 8
periodic_saves: true
advice:
  steps: Set metrics.log_freq well below the number of steps.

tags:
  - {event: step, tag: loss_metrics/global_avg_loss, value: loss}
  - {event: eval_done, tag: validation_metrics/loss, value: validation_loss}
  - {event: values, tag: [throughput(tps), wps], value: tokens_per_second_per_gpu, weak: true}
  - {event: values, tag: tflops, value: tflops, weak: true}
  - {event: values, tag: mfu(%), value: mfu, unit: percent, weak: true}
  - {event: values, tag: time_metrics/end_to_end(s), value: step_time}
