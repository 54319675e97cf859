name: stable-baselines3
description: Stable-Baselines3. Steps are environment timesteps, read from the tables that the logger prints.
priority: 52
late_reports: true
silent_end: true
advice:
  steps: Pass verbose=1 to the algorithm's constructor.
  saves: Pass verbose=2 to CheckpointCallback.

rules:
  # Tables differ in which rows they have. The event starts at the first of these rows, and continues to the
  # end of the table.
  - event: step
    contains: ["|    ep_len_mean", "|    ep_rew_mean", "|    fps     ", "|    mean_ep_length", "|    time_elapsed", "|    total_timesteps"]
    continues: '^\|'
    fields:
      step: [total_timesteps, total timesteps]
      elapsed: time_elapsed
      loss: [loss, critic_loss]
      learning_rate: learning_rate
      kl_divergence: approx_kl
      _entropy_loss: entropy_loss
      reward_mean: ep_rew_mean
      eval_reward_mean: mean_reward
    other_fields: true
    derive: {policy_entropy: -_entropy_loss}
    examples:
      - line: |
          |    ep_len_mean          | 20.5   |
          | time/                   |        |
          |    fps                  | 150    |
          |    time_elapsed         | 27     |
          |    total_timesteps      | 4096   |
          | train/                  |        |
          |    approx_kl            | 0.01   |
          |    entropy_loss         | -0.68  |
          |    loss                 | 5.5    |
        gives: {step: 4096, elapsed: 27, kl_divergence: 0.01, policy_entropy: 0.68, loss: 5.5, fps: 150}

  - event: start
    contains: [Using cpu device, Using cuda device]
    weak: true
    examples:
      - line: Using cuda device

  - event: eval_done
    match: '^Eval num_timesteps=(?<step>\d+), episode_reward=(?<eval_reward_mean>\S+)'
    examples:
      - line: Eval num_timesteps=1000, episode_reward=-120.50 +/- 14.20
        gives: {step: 1000, eval_reward_mean: -120.5}

  # Despite its wording, this line is printed after the file has been written.
  - event: save_done
    match: '^Saving model checkpoint to (?<path>\S+_(?<step>\d+)_steps\.zip)'
    examples:
      - line: Saving model checkpoint to /ckpt/rl_model_1500_steps.zip
        gives: {step: 1500}

  - event: end
    contains: Stopping training because
    weak: true
    examples:
      - line: Stopping training because the mean reward 480.00  is above the threshold 475
