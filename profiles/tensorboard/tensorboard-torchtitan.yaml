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
  # The wait in seconds is that of one micro-batch, and not of a step.
  - {event: values, tag: time_metrics/data_loading(s)}
  - {event: values, tag: time_metrics/data_loading(%), value: data_time_share, unit: percent, keep_tag: true}
  - {event: values, tag: n_tokens_seen, value: consumed_tokens, keep_tag: true, weak: true}
