name: openrlhf
description: >-
  OpenRLHF. Reinforcement learning logs one line for each rollout and its updates. SFT, DPO and reward
  modelling draw a progress bar for each epoch, which counts micro-batches. Checkpoints are read from
  DeepSpeed's lines.
priority: 48
first_epoch: 0
advice:
  steps: Include stdout and stderr of the driver, or of rank 0.
  saves: Set DeepSpeed's log level to info.

rules:
  - event: step
    contains: "Global step "
    match: "Global step (?<step>\\d+): \\{'"
    fields: &fields
      loss: [policy_loss, act_loss]
      reward_mean: reward
      kl_divergence: kl
      learning_rate: [actor_lr, act_lr]
      gradient_norm: actor_grad_norm
      step_time: timing/step_total
    needs: reward_mean
    other_fields: true
    rollouts: true
    examples:
      - line: "(PPOTrainer pid=12) INFO 03-01 10:00:05 ppo_trainer.py:547] ✨ Global step 20: {'policy_loss': -0.012, 'actor_lr': 5e-07, 'kl': 0.002, 'reward': 0.4, 'timing/step_total': 60.5}"
        gives: {step: 20, loss: -0.012, reward_mean: 0.4, step_time: 60.5}

  # Older versions show each step's metrics on this bar. In current ones it has none, and counts prompts.
  - event: step
    bar: {label: "Episode ["}
    match: '^Episode \[(?<_episode>\d+)/(?<total_epochs>\d+)\]'
    per_epoch: true
    fields: *fields
    needs: reward_mean
    derive: {epoch: _episode - 1}
    rollouts: true
    examples:
      - line: "Episode [1/2]:  20%|██        | 20/100 [20:00<1:20:00, 60.00s/it, policy_loss=-0.012, kl=0.002, reward=0.4]"
        gives: {step: 20, total_steps: 100, reward_mean: 0.4}

  # This bar counts the updates within one step. The rule keeps other profiles from reading it as steps.
  - event: values
    bar: {label: "Train epoch ["}
    match: '\b(?:act_lr|actor_lr|critic_lr|glen)='
    examples:
      - line: "Train epoch [1/1]:  50%|█████     | 8/16 [00:08<00:08,  1.00it/s, act_loss=-0.01, reward=0.4, act_lr=5e-7]"

  - event: step
    bar: {label: "Train step of epoch "}
    match: '^Train step of epoch (?<epoch>\d+)'
    per_epoch: true
    fields: {loss: [gpt_loss, loss, preference_loss], learning_rate: lr, gradient_norm: grad_norm}
    other_fields: true
    examples:
      - line: "Train step of epoch 0:  25%|██▌       | 100/400 [01:40<05:00,  1.00it/s, gpt_loss=0.75, lr=5e-6]"
        gives: {epoch: 0, step: 100, total_steps: 400, loss: 0.75}

  - event: values
    bar: {label: "Train epoch:"}
    match: '\| \d+/(?<total_epochs>\d+) \['
    weak: true
    examples:
      - line: "Train epoch:   0%|          | 0/2 [00:00<?, ?it/s]"
        gives: {total_epochs: 2}

  - event: eval_start
    bar: {label: "Eval stage of "}
    examples:
      - line: "Eval stage of steps 100:  40%|████      | 6/15 [00:01<00:01,  5.28it/s]"

  - event: eval_start
    contains: "Evaluation start time: "
    weak: true
    examples:
      - line: "INFO 03-01 10:20:00 ppo_trainer.py:581] ⏰ Evaluation start time: 2026-03-01 10:20:00"

  - event: eval_done
    match: 'Evaluation completed in (?<_hours>\d+):(?<_minutes>\d+):(?<_seconds>\d+), global_step (?<step>\d+)'
    derive: {duration: 3600 * _hours + 60 * _minutes + _seconds}
    other_fields: true
    examples:
      - line: "INFO 03-01 10:21:30 ppo_trainer.py:594] ✨ Evaluation completed in 0:01:30, global_step 20, eval_metrics: {'eval_sums_pass1': 0.75}"
        gives: {step: 20, duration: 90, eval_sums_pass1: 0.75}

  - event: restore
    contains: "checkpoint_states: {"
    fields: {step: global_step}
    examples:
      - line: "INFO 03-01 10:00:05 ppo_trainer.py:435] checkpoint_states: {'episode': 0, 'global_step': 20}"
        gives: {step: 20}

  - event: restore
    match: 'Loaded the checkpoint: (?<path>\S+), consumed_samples: [1-9]'
    examples:
      - line: "Loaded the checkpoint: /ckpt/sft, consumed_samples: 25600"
        gives: {path: /ckpt/sft}
