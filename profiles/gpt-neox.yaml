name: gpt-neox
description: GPT-NeoX. Checkpoints are read from DeepSpeed's lines.
extends: megatron-lm
priority: 55
advice:
  steps: Include the log of rank 0, which prints a step line every log_interval steps.
  saves: Set DeepSpeed's log_level to info, and include the log of rank 0.

rules:
  - event: step
    contains: " samples/sec: "
    match: '\| iteration .*?(?:approx flops per GPU: (?:(?<tflops>[\d.]+)T|(?<_giga>[\d.]+)G|(?<_peta>[\d.]+)P)FLOPS|$)'
    fields:
      samples_per_second: samples/sec
      step: iteration
      step_time: elapsed time per iteration (ms)
      learning_rate: learning rate
      mfu: MFU
      loss: lm_loss
      loss_scale: loss scale
      skipped_steps: number of skipped iterations
      _nans: number of nan iterations
    units: {step_time: ms, mfu: percent}
    derive:
      tflops: or(if(_giga, _giga / 1000), if(_peta, _peta * 1000))
      _giga: "0"
      _peta: "0"
    count: nan_detected
    count_by: _nans
    examples:
      - line: " samples/sec: 640.000 | iteration       20/    4000 | elapsed time per iteration (ms): 800.0 | learning rate: 1.000E-03 | approx flops per GPU: 120.5TFLOPS | lm_loss: 6.500000E+00 | loss scale: 4096.0 | number of skipped iterations:   0 | number of nan iterations:   0 |"
        gives: {step: 20, total_steps: 4000, step_time: 0.8, loss: 6.5, tflops: 120.5}
      - line: " samples/sec: 8.000 | iteration 20/ 4000 | elapsed time per iteration (ms): 500.0 | approx flops per GPU: 936.0GFLOPS | MFU: 0.25% | HFU: 0.30% | lm_loss: 6.5E+00 |"
        gives: {tflops: 0.936, mfu: 0.0025, samples_per_second: 8}
      - line: " samples/sec: 900.000 | iteration 20/ 4000 | elapsed time per iteration (ms): 500.0 | approx flops per GPU: 1.1PFLOPS | lm_loss: 6.5E+00 |"
        gives: {tflops: 1100}

  - event: values
    contains: "  train_batch_size ......"
    match: '^  train_batch_size \.+ (?<global_batch_size>\d+)\.'
    weak: true
    examples:
      - line: "  train_batch_size ................ 512.........................updated"
        gives: {global_batch_size: 512}

  - event: start
    contains: NeoXArgs.from_ymls()
    once: true
    examples:
      - line: "NeoXArgs.from_ymls() ['configs/125M.yml']"

  - event: restore
    match: 'Loading checkpoint and starting from iteration (?<step>\d+)'
    examples:
      - line: Loading checkpoint and starting from iteration 100
        gives: {step: 100}

  - event: eval_done
    contains: [validation results at, " test results at the end"]
    match: 'results at (?:iteration (?<step>\d+)|the end of training)'
    fields:
      validation_loss: lm_loss value
      validation_perplexity: lm_loss_ppl value
    also: true
    examples:
      - line: " validation results at iteration 100 | lm_loss value: 6.400000E+00 | lm_loss_ppl value: 6.018450E+02 | "
        gives: {step: 100, validation_loss: 6.4}

  - event: end
    contains: validation results at the end of training
    examples:
      - line: " validation results at the end of training for val data | lm_loss value: 6.1E+00 | "
