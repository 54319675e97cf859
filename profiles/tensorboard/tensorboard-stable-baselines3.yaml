name: tensorboard-stable-baselines3
description: The event files of Stable-Baselines3, whose steps are those of the environment.
extends: tensorboard
priority: 7
uneven_steps: true

tags:
  - {event: step, tag: time/fps}
  - {event: values, tag: rollout/ep_rew_mean, value: reward_mean}
  - {event: values, tag: train/approx_kl, value: kl_divergence, weak: true}
  - {event: values, tag: train/loss, value: loss, weak: true}
