name: megatron-bridge
description: Megatron-Bridge. It prints the same lines as Megatron-LM, on the same ranks, plus the few below.
extends: megatron-lm
priority: 55

rules:
  - event: start
    contains: "_target_: megatron.bridge.training"
    examples:
      - line: "_target_: megatron.bridge.training.config.ConfigContainer"

  - event: values
    contains: "  seq_length: "
    match: '^  seq_length: (?<sequence_length>\d+)$'
    weak: true
    examples:
      - line: "  seq_length: 4096"
        gives: {sequence_length: 4096}

  - event: train_start
    match: 'Starting training loop at iteration (?<step>\d+)'
    examples:
      - line: Starting training loop at iteration 100
        gives: {step: 100}

  - event: values
    contains: "s GPU utilization: "
    match: 'GPU utilization: (?<tflops>[\d.]+) ?MODEL_TFLOP/s/GPU'
    examples:
      - line: "Step Time : 0.81s GPU utilization: 410.2MODEL_TFLOP/s/GPU"
        gives: {tflops: 410.2}
