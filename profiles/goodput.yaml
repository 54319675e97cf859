name: goodput
description: goodput_event JSON lines, which any job can print to get exact figures.
priority: 90
silent_saves: false
advice:
  steps: >-
    Print a line such as {"goodput_event": "step", "step": 100} after each step.
  saves: >-
    Print {"goodput_event": "save_start", "step": 100} before each checkpoint, and the same with "save_done"
    after it.
  restores: >-
    Print a line such as {"goodput_event": "restore", "step": 100} after loading a checkpoint.

rules:
  - event: step
    contains: '"goodput_event"'
    match: '"goodput_event": ?"step"'
    fields: {time: time, step: step, total_steps: total_steps, loss: loss, epoch: epoch, tflops: tflops, gradient_norm: gradient_norm}
    other_fields: true
    throughput_fields: all
    examples:
      - line: '{"goodput_event": "step", "time": 1772359205.5, "step": 20, "total_steps": 500, "loss": 2.5, "learning_rate": 0.001}'
        gives: {step: 20, total_steps: 500, loss: 2.5, learning_rate: 0.001, time: "2026-03-01T10:00:05.5Z"}
      - line: '{"goodput_event": "step", "step": 20, "tokens_per_step": 524288, "data_time": 0.02, "tflops": 410.5}'
        gives: {tokens_per_step: 524288, data_time: 0.02, tflops: 410.5}

  - event: start
    contains: '"goodput_event"'
    match: '"goodput_event": ?"start"'
    fields: {time: time, total_steps: total_steps, model: model, gpus: gpus, gpu_model: gpu_model, fold: fold, is_hyperopt: is_hyperopt}
    examples:
      - line: '{"goodput_event": "start", "model": "llama-8b"}'
        gives: {model: llama-8b}

  - event: restore
    contains: '"goodput_event"'
    match: '"goodput_event": ?"restore"'
    fields: &checkpoint {time: time, step: step, path: path}
    examples:
      - line: '{"goodput_event": "restore", "step": 100, "path": "/ckpt/100"}'
        gives: {step: 100, path: /ckpt/100}

  - event: train_start
    contains: '"goodput_event"'
    match: '"goodput_event": ?"train_start"'
    fields: {time: time, total_steps: total_steps}
    examples:
      - line: '{"goodput_event": "train_start"}'

  - event: save_start
    contains: '"goodput_event"'
    match: '"goodput_event": ?"save_start"'
    fields: *checkpoint
    examples:
      - line: '{"goodput_event": "save_start", "step": 100}'

  - event: save_returned
    contains: '"goodput_event"'
    match: '"goodput_event": ?"save_returned"'
    fields: *checkpoint
    examples:
      - line: '{"goodput_event": "save_returned", "step": 100}'

  - event: save_done
    contains: '"goodput_event"'
    match: '"goodput_event": ?"save_done"'
    fields: *checkpoint
    other_fields: true
    examples:
      - line: '{"goodput_event": "save_done", "step": 100, "checkpoint_size_bytes": 4096}'
        gives: {checkpoint_size_bytes: 4096}

  - event: eval_start
    contains: '"goodput_event"'
    match: '"goodput_event": ?"eval_start"'
    fields: &at_step {time: time, step: step}
    examples:
      - line: '{"goodput_event": "eval_start", "step": 100}'

  - event: eval_done
    contains: '"goodput_event"'
    match: '"goodput_event": ?"eval_done"'
    fields: *at_step
    other_fields: true
    examples:
      - line: '{"goodput_event": "eval_done", "step": 100, "validation_loss": 2.4}'
        gives: {validation_loss: 2.4}

  - event: end
    contains: '"goodput_event"'
    match: '"goodput_event": ?"end"'
    fields: {time: time}
    examples:
      - line: '{"goodput_event": "end"}'

  - event: failure
    contains: '"goodput_event"'
    match: '"goodput_event": ?"failure"'
    fields: {time: time, reason: reason, rank: rank, node: node}
    reason: unknown
    examples:
      - line: '{"goodput_event": "failure", "reason": "oom", "rank": 3}'
        gives: {reason: oom, rank: 3}

  - event: phase_start
    contains: '"goodput_event"'
    match: '"goodput_event": ?"phase_start"(?:.*"parameters": ?\{(?<parameters>[^}]*))?'
    fields: &phase {time: time, phase: phase, key: key, site: site, outcome: outcome, step: step, hyperopt_trial_best_loss: '"value"'}
    examples:
      - line: '{"goodput_event": "phase_start", "phase": "rollout"}'
        gives: {phase: rollout}

  - event: phase_end
    contains: '"goodput_event"'
    match: '"goodput_event": ?"phase_end"(?:.*"parameters": ?\{(?<parameters>[^}]*))?'
    fields: *phase
    examples:
      - line: '{"goodput_event": "phase_end", "phase": "rollout", "outcome": "done"}'

  - event: phase
    contains: '"goodput_event"'
    match: '"goodput_event": ?"phase"'
    fields: *phase
    examples:
      - line: '{"goodput_event": "phase", "phase": "new_best"}'

  - event: values
    contains: '"goodput_event"'
    match: '"goodput_event": ?"values"'
    fields: {time: time, model: model, fold: fold, is_hyperopt: is_hyperopt}
    other_fields: true
    throughput_fields: all
    examples:
      - line: '{"goodput_event": "values", "fold": 2}'
        gives: {fold: 2}
      - line: '{"goodput_event": "values", "fold": "2024 Q1", "is_hyperopt": true}'
        gives: {fold: 2024 Q1, is_hyperopt: 1}
