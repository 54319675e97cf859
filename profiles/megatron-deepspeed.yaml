name: megatron-deepspeed
description: >-
  Megatron-DeepSpeed. It prints the lines of older Megatron-LM versions, with a token count on each step line.
extends: megatron-lm
priority: 55

rules:
  - event: step
    contains: "| consumed tokens: "
    match: 'elapsed time per iteration \(ms\)'
    fields: &fields
      step: iteration
      consumed_samples: consumed samples
      consumed_tokens: consumed tokens
      step_time: [elapsed time per iteration (ms), elapsed time per iteration (s)]
      learning_rate: learning rate
      global_batch_size: global batch size
      loss: [lm loss, lm-loss]
      loss_scale: loss scale
      gradient_norm: grad norm
      skipped_steps: number of skipped iterations
      _nans: number of nan iterations
      samples_per_second: samples per second
      tokens_per_second_per_gpu: tokens per gpu per second (tgs)
      tflops: TFLOPs
    units: {step_time: ms}
    count: nan_detected
    count_by: _nans
    examples:
      - line: " iteration       20/     500 | consumed samples:  320 | consumed tokens:  655360 | elapsed time per iteration (ms): 1500.0 | learning rate: 1.000E-04 | global batch size:    16 | lm loss: 7.500000E+00 | loss scale: 1.0 | grad norm: 2.500 | number of skipped iterations:   0 | number of nan iterations:   1 | samples per second: 10.667 | tokens per gpu per second (tgs): 2730.667 | TFLOPs: 95.10 |"
        gives: {step: 20, total_steps: 500, step_time: 1.5, loss: 7.5, tflops: 95.1, tokens_per_second_per_gpu: 2730.667, nan_detected: 1}

  # BigScience's fork prints the step time in seconds, not milliseconds.
  - event: step
    contains: "| consumed tokens: "
    match: 'elapsed time per iteration \(s\)'
    fields: *fields
    count: nan_detected
    count_by: _nans
    examples:
      - line: " iteration 20/ 500 | consumed samples: 320 | consumed tokens: 655360 | elapsed time per iteration (s): 105.30 | lm loss: 7.5E+00 |"
        gives: {step: 20, step_time: 105.3}
