name: nanogpt
description: >-
  nanoGPT and modded-nanogpt. Neither prints timestamps, so time is often added up from the printed step
  times.
priority: 48
zero_based: true
silent_end: true
advice:
  steps: Set PYTHONUNBUFFERED=1, and include the log of rank 0.

# These variables carry state from one line to the next:
#   _evaluated  1 from an evaluation until the next step line
#   _usual      the previous step's time
#   _next       the iteration that follows the latest evaluation
#   _last       the step on modded-nanogpt's latest step line
rules:
  # The time on the first step line after an evaluation includes that evaluation and any checkpoint. In a log
  # without timestamps, the excess over the previous step's time is taken as the evaluation's duration.
  - event: eval_done
    contains: loss
    match: &iteration '^(?:iter )?(?<_iteration>\d+)(?::| \|) (?:train )?loss:? (?<loss>[^\s,]+)(?:[^|]*?, time:?| \| lr \S+ \|) (?<_took>[\d.]+) ?ms'
    when: _evaluated * (_took > _usual) * (1 - (or(time, 0) > 0))
    units: {_took: ms}
    derive: {step: _iteration - 1, duration: _took - _usual}
    also: true
    examples:
      - line: "iter 100: loss 6.1000, time 9500.00ms, mfu 22.96%"

  - event: step
    contains: loss
    match: *iteration
    fields: {_mfu: mfu}
    units: {_took: ms, _mfu: percent}
    single_step_time: true
    derive:
      step: _iteration
      step_time: "or(if(_evaluated, min(_took, _usual)), _took)"
      mfu: if(_mfu > 0, _mfu)
      _usual: step_time
      _evaluated: "0"
    examples:
      - line: "iter 10: loss 9.4000, time 2500.00ms, mfu 22.00%"
        gives: {step: 10, loss: 9.4, step_time: 2.5, mfu: 0.22}
      # The first five iterations print a placeholder.
      - line: "iter 0: loss 10.9000, time 30000.00ms, mfu -100.00%"
        gives: {mfu: nothing}
      # Forks print more between the loss and the time.
      - line: "iter 10: loss 1.4000 bits, lr 0.0006, time 2500.00ms"
        gives: {step: 10, loss: 1.4, step_time: 2.5}

  # nanoGPT evaluates and writes its checkpoint before it runs the iteration named on this line, hence `_next
  # - 1`. Without timestamps, the next rule matches and the first rule reports the evaluation.
  - event: eval_done
    contains: loss
    match: &evaluation '^step (?<_next>\d+): train loss:? (?<train_loss>[^\s,]+).*?, val loss:? (?<validation_loss>[^\s,]+)'
    when: time
    derive: &evaluated {step: _next - 1, _evaluated: "1"}
    weak: true
    examples:
      - line: "step 100: train loss 6.1700, val loss 6.1800"
        gives: {step: 99, validation_loss: 6.18}

  - event: values
    contains: loss
    match: *evaluation
    derive: *evaluated
    weak: true
    examples:
      - line: "step 100: train loss 6.1700, val loss 6.1800"

  - event: save_start
    match: '^saving checkpoint to (?<path>\S+)'
    derive: {step: _next - 1}
    weak: true
    examples:
      - line: saving checkpoint to out

  - event: restore
    match: '^Resuming training from (?<path>\S+)$'
    weak: true
    examples:
      - line: Resuming training from out

  - event: start
    contains: "tokens per iteration will be: "
    once: true
    also: true
    examples:
      - line: &batch "tokens per iteration will be: 491,520"

  - event: values
    contains: "tokens per iteration will be: "
    fields: {tokens_per_step: will be}
    weak: true
    examples:
      - line: *batch
        gives: {tokens_per_step: 491520}

  # The configurator prints each file of settings, and then each setting from the command line.
  - event: values
    contains: "max_iters = "
    match: '^(?:Overriding: )?max_iters = (?<total_steps>\d+) *(?:#|$)'
    weak: true
    examples:
      - line: "Overriding: max_iters = 5000"
        gives: {total_steps: 5000}

  # A step that is evaluated may have no other line, as when a limit on time stops the run.
  - event: step
    contains: "step_avg:"
    match: ' val_loss:'
    fields: {step: step, elapsed: train_time}
    units: {elapsed: ms}
    when: step > _last
    derive: {_last: step}
    also: true
    examples:
      - line: "step:125/5100 val_loss:4.9500 train_time:16000ms step_avg:140.00ms"
        gives: {step: 125, elapsed: 16}

  - event: eval_done
    contains: "step_avg:"
    match: '^step:(?<step>\d+)/\d+ val_loss:(?<validation_loss>\S+)'
    examples:
      - line: "step:125/5100 val_loss:4.9500 train_time:16000ms step_avg:140.00ms"
        gives: {step: 125, validation_loss: 4.95}

  # modded-nanogpt raises its batch size and its attention window as it trains, and prints neither.
  - event: step
    contains: "step_avg:"
    growing_steps: true
    fields: {step: step, loss: train_loss, elapsed: train_time}
    units: {elapsed: ms}
    needs: elapsed
    derive: {_last: step}
    examples:
      - line: "step:14/5100 train_loss:6.6000 train_time:500ms step_avg:125.00ms"
        gives: {step: 14, total_steps: 5100, loss: 6.6, elapsed: 0.5}

  # Some forks print the time in tenths of minutes, which is too coarse to time steps. Their tokens per second
  # are a mean over the whole run, and so give the time exactly.
  - event: values
    contains: "  train_batch_tokens: "
    match: '^ +train_batch_tokens: (?<_batch_tokens>\d+)$'
    derive: {tokens_per_step: _batch_tokens}
    weak: true
    examples:
      - line: "  train_batch_tokens: 524288"
        gives: {tokens_per_step: 524288}

  - event: step
    contains: " train_time: "
    match: '^(?<step>\d+)/(?<total_steps>\d+) train_loss: (?<loss>\S+) train_time: (?<_printed>[\d.]+)m tok/s: (?<_rate>\d+)'
    units: {_printed: min}
    derive:
      _exact: step * _batch_tokens / _rate
      elapsed: if((_exact > _printed - 6) * (_exact < _printed + 6), _exact)
    examples:
      - line: "300/9000 train_loss: 3.1000 train_time: 1.0m tok/s: 2621440"
        gives: {step: 300, total_steps: 9000, loss: 3.1}

  - event: step
    contains: "stopping_early: wallclock_cap train_time: "
    fields: {elapsed: train_time, step: step}
    units: {elapsed: ms}
    weak: true
    examples:
      - line: "stopping_early: wallclock_cap train_time: 600000ms step: 3000/9000"
        gives: {step: 3000, elapsed: 600}

  # modded-nanogpt logs its own source first, so only a line that starts with these words counts.
  - event: end
    contains: ["peak memory allocated: ", "peak memory consumption: "]
    match: '^peak memory \w+: \d+ MiB'
    weak: true
    examples:
      - line: "peak memory allocated: 30000 MiB reserved: 40000 MiB"
