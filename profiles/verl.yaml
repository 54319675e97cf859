name: verl
description: >-
  verl, for reinforcement learning. Each step prints one line with its metrics and the durations of its
  checkpoint and validation.
priority: 52
late_reports: true
advice:
  steps: Include "console" in trainer.logger.
  saves: Include "console" in trainer.logger.

rules:
  - event: save_done
    contains: "timing_s/save_checkpoint:"
    fields: {step: step, duration: timing_s/save_checkpoint}
    also: true
    examples:
      - line: &line "(TaskRunner pid=12) step:20 - actor/entropy:0.85 - actor/pg_loss:np.float64(0.012) - actor/ppo_kl:0.0004 - actor/grad_norm:0.6 - actor/lr:1e-06 - critic/advantages/mean:-0.02 - timing_s/gen:30.5 - timing_s/save_checkpoint:8.0 - timing_s/testing:12.5 - timing_s/step:60.0"
        gives: {step: 20, duration: 8}

  - event: eval_done
    contains: "timing_s/testing:"
    match: '(?: - val-core/\S+/acc/mean@\d+:(?:np\.float\d+\()?(?<eval_accuracy>[\d.]+).*)?timing_s/'
    fields: {step: step, duration: timing_s/testing}
    also: true
    examples:
      - line: *line
        gives: {step: 20, duration: 12.5}

  - event: step
    contains: "timing_s/step:"
    fields:
      step: step
      step_time: timing_s/step
      loss: [actor/loss, actor/pg_loss]
      policy_entropy: [actor/entropy, actor/entropy_loss]
      kl_divergence: actor/ppo_kl
      advantage_mean: critic/advantages/mean
      gradient_norm: actor/grad_norm
      learning_rate: actor/lr
      epoch: training/epoch
      reward_mean: critic/rewards/mean
    other_fields: true
    examples:
      - line: *line
        gives: {step: 20, step_time: 60, loss: 0.012, policy_entropy: 0.85, advantage_mean: -0.02, timing_s/gen: 30.5}

  - event: step
    bar: {label: "Training Progress:"}
    examples:
      - line: "(TaskRunner pid=12) Training Progress:  20%|██        | 20/100 [20:00<1:20:00, 60.00s/it]"
        gives: {step: 20, total_steps: 100}

  - event: start
    match: '^Total training steps: (?<total_steps>\d+)'
    weak: true
    examples:
      - line: "(TaskRunner pid=12) Total training steps: 100"

  - event: restore
    match: '^Resuming from (?<path>\S*global_step_(?<step>\d+))'
    examples:
      - line: "(TaskRunner pid=12) Resuming from /ckpt/global_step_20"
        gives: {step: 20}

  - event: end
    contains: "Final validation metrics: "
    weak: true
    examples:
      - line: "(TaskRunner pid=12) 'Final validation metrics: None'"
