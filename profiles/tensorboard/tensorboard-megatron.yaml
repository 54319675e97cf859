name: tensorboard-megatron
description: The event files of Megatron-LM, Megatron-Bridge and Megatron-DeepSpeed.
extends: tensorboard
priority: 8
periodic_saves: true
advice:
  steps: Set --tensorboard-log-interval well below the number of iterations.

tags:
  # These repeat other tags, with the number of samples or of tokens for a step.
  - event: ignore
    match: ' vs (?:samples|tokens)$|^steps-vs-'
    examples: [lm loss vs samples, steps-vs-tokens/y=steps]
  - {event: eval_done, tag: [lm loss validation, lm-loss-validation/lm loss validation], value: validation_loss}
  - {event: step, tag: [lm loss, lm-loss-training/lm loss], value: loss}
  - {event: step, tag: [learning-rate, learning-rate/learning-rate], value: learning_rate, weak: true}
  - {event: values, tag: [grad-norm, grad-norm/grad-norm], value: gradient_norm, weak: true}
  - {event: values, tag: [iteration-time, iteration-time/iteration-time], value: step_time}
  - {event: values, tag: [batch-size, batch-size/batch-size], value: global_batch_size, weak: true}
  - {event: values, tag: [throughput, throughput/tflops/device], value: tflops, weak: true}
  - {event: values, tag: world-size, value: gpus, weak: true}
  - {event: values, tag: throughput/tflops, value: total_tflops, keep_tag: true, weak: true}
  - {event: values, tag: [batch-generator-time, timers/batch-generator-time], value: data_time, keep_tag: true, weak: true}
  - {event: values, tag: seqlen/actual_seq_length, value: sequence_length, keep_tag: true, weak: true}
