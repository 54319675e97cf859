name: mlperf
description: >-
  MLPerf's :::MLLOG records. If a submission logs no loss, its blocks, epochs or evaluations count as steps.
priority: 40
zero_based: true
silent_steps: true
silent_saves: false
advice:
  step_numbers: Log tracked_stats records that include the loss and the step.

# These variables keep two kinds of record from both being counted as steps. Each becomes 1 when:
#   _tracks          a record with a loss has been counted
#   _has_blocks      a block has started, which rules out epochs
#   _by_blocks       a block or an epoch has been counted
#   _by_evaluations  an evaluation has been counted
rules:
  - event: step
    contains: '"key": "tracked_stats"'
    fields:
      time: time_ms
      step_time: train_step_time
      loss: [reduced_train_loss, train_loss, step_loss, loss]
      step: [step, step_num]
    needs: loss
    derive: {_tracks: "1"}
    examples:
      - line: ':::MLLOG {"time_ms": 1772359205120, "key": "tracked_stats", "value": {"train_step_time": 0.08, "reduced_train_loss": 8.2}, "metadata": {"step": 31.0}}'
        gives: {step: 31, loss: 8.2, step_time: 0.08, time: "2026-03-01T10:00:05.12Z"}

  - event: step
    contains: '"key": "train_loss"'
    fields: {time: time_ms, loss: value, step: [step, step_num, samples_count], _step: [step, step_num]}
    # A record with no step is numbered by its samples.
    derive: {_tracks: "1", samples_per_step: "if(or(_step < 0, 1), 1)"}
    examples:
      - line: ':::MLLOG {"time_ms": 1772359205120, "key": "train_loss", "value": 1.5, "metadata": {"step_num": 48}}'
        gives: {step: 48, loss: 1.5, samples_per_step: nothing}
      - line: ':::MLLOG {"time_ms": 1772359205120, "key": "train_loss", "value": 1.5, "metadata": {"samples_count": 384}}'
        gives: {step: 384, samples_per_step: 1}

  - event: values
    contains: '"key": "block_start"'
    fields: &time {time: time_ms}
    derive: {_has_blocks: "1"}
    examples:
      - line: ':::MLLOG {"time_ms": 1772359205120, "key": "block_start", "value": null, "metadata": {}}'

  - event: step
    contains: '"key": "block_stop"'
    fields: *time
    when: 1 - or(_tracks, or(_by_evaluations, 0))
    derive: {_by_blocks: "1"}
    examples:
      - line: ':::MLLOG {"time_ms": 1772359205120, "key": "block_stop", "value": null, "metadata": {}}'

  - event: step
    contains: '"key": "epoch_stop"'
    fields: {time: time_ms, epoch: epoch_num}
    when: 1 - or(_tracks, or(_has_blocks, or(_by_evaluations, 0)))
    derive: {_by_blocks: "1"}
    examples:
      - line: ':::MLLOG {"time_ms": 1772359205120, "key": "epoch_stop", "value": null, "metadata": {"epoch_num": 2}}'
        gives: {epoch: 2}

  # Some benchmarks run as a single block, so evaluations are their only sign of progress.
  - event: step
    contains: '"key": "eval_accuracy"'
    fields: *time
    when: 1 - or(_tracks, or(_by_blocks, 0))
    derive: {_by_evaluations: "1"}
    also: true
    examples:
      - line: ':::MLLOG {"time_ms": 1772359205120, "key": "eval_accuracy", "value": 0.72, "metadata": {}}'

  # MLPerf's status "aborted" means that the run ended without reaching its target, so it is recorded as a
  # value and not as a failure.
  - event: values
    contains: '"key": "run_stop"'
    match: '"status": "success"'
    fields: *time
    derive: {reached_target: "1"}
    also: true
    examples:
      - line: ':::MLLOG {"key": "run_stop", "value": null, "metadata": {"status": "success"}}'

  - event: values
    contains: '"key": "run_stop"'
    match: '"status": "abort'
    fields: *time
    derive: {reached_target: "0"}
    also: true
    examples:
      - line: ':::MLLOG {"key": "run_stop", "value": null, "metadata": {"status": "aborted"}}'

  - event: start
    contains: '"key": "init_start"'
    fields: *time
    weak: true
    examples:
      - line: ':::MLLOG {"time_ms": 1772359205120, "key": "init_start", "value": null, "metadata": {}}'

  - event: train_start
    contains: '"key": "run_start"'
    fields: *time
    examples:
      - line: ':::MLLOG {"time_ms": 1772359205120, "key": "run_start", "value": null, "metadata": {}}'

  - event: eval_start
    contains: '"key": "eval_start"'
    fields: *time
    examples:
      - line: ':::MLLOG {"time_ms": 1772359205120, "key": "eval_start", "value": null, "metadata": {}}'

  - event: eval_done
    contains: '"key": "eval_stop"'
    fields: *time
    examples:
      - line: ':::MLLOG {"time_ms": 1772359205120, "key": "eval_stop", "value": null, "metadata": {}}'

  - event: end
    contains: '"key": "run_stop"'
    fields: *time
    examples:
      - line: ':::MLLOG {"time_ms": 1772359205120, "key": "run_stop", "value": null, "metadata": {"status": "success"}}'

  - event: values
    contains: '"key": "eval_accuracy"'
    fields: {time: time_ms, eval_accuracy: value}
    examples:
      - line: ':::MLLOG {"time_ms": 1772359205120, "key": "eval_accuracy", "value": 0.72, "metadata": {}}'

  - event: values
    contains: '"key": "submission_benchmark"'
    fields: {time: time_ms, model: value}
    weak: true
    examples:
      - line: ':::MLLOG {"time_ms": 1772359205120, "key": "submission_benchmark", "value": "bert", "metadata": {}}'

  - event: values
    contains: '"key": "global_batch_size"'
    fields: {time: time_ms, global_batch_size: value}
    weak: true
    examples:
      - line: ':::MLLOG {"time_ms": 1772359205120, "key": "global_batch_size", "value": 64, "metadata": {}}'

  - event: values
    contains: '"key": "max_sequence_length"'
    fields: {time: time_ms, sequence_length: value}
    weak: true
    examples:
      - line: ':::MLLOG {"time_ms": 1772359205120, "key": "max_sequence_length", "value": 8192, "metadata": {}}'
        gives: {sequence_length: 8192}

  - event: values
    contains: '"key": "opt_base_learning_rate"'
    fields: {time: time_ms, base_learning_rate: value}
    examples:
      - line: ':::MLLOG {"time_ms": 1772359205120, "key": "opt_base_learning_rate", "value": 0.0004, "metadata": {}}'

  # Any other record still supplies a timestamp.
  - event: values
    contains: ':::MLLOG {"namespace"'
    fields: *time
    weak: true
    examples:
      - line: ':::MLLOG {"namespace": "", "time_ms": 1772359205120, "key": "cache_clear", "value": true}'
