name: verl
description: >-
  verl and its forks. Each step prints one line of metrics. In reinforcement learning that line also has the
  durations of the step's checkpoint and validation, whereas the SFT trainer logs those separately.
priority: 56
late_reports: true
silent_saves: false
advice:
  steps: Include "console" in trainer.logger.
  saves: Include "console" in trainer.logger.

# These variables carry state from one line to the next:
#   _paused      the seconds of validation and checkpointing that are part of this line's timing_s/step
#   _reached     the step on the latest step line or frame of the progress bar
#   _bar_step    the step of a frame that came ahead of its step lines
#   _unexplained that frame's elapsed seconds, less those of the steps since
#   _cut_lines   how many of those steps have a line that was cut short
#   _validation  the seconds that one validation takes, worked out from those
#   _work        the seconds of the latest step, less `_paused`
rules:
  - event: values
    bar: {label: "Training Progress:"}
    match: ' \d+/(?<total_steps>\d+) \['
    also: true
    weak: true
    examples:
      - line: "Training Progress:  20%|██        | 20/100 [20:00<1:20:00, 60.00s/it]"
        gives: {total_steps: 100}

  # Weights & Biases keeps just one frame of the bar, above the step lines that the frame covers. As a step,
  # its time would count twice. It also cuts the timings off lines with validation metrics, so what the steps
  # leave of this frame's elapsed time is the only measure of validation.
  - event: values
    bar: {label: "Training Progress:"}
    match: ' (?<_bar_step>\d+)/\d+ \[(?:(?<_hours>\d+):)?(?<_minutes>\d+):(?<_seconds>\d+)<\d'
    when: _bar_step > or(_reached, 0) + 1
    derive:
      _unexplained: 3600 * or(_hours, 0) + 60 * _minutes + _seconds
      _hours: "0"
      _cut_lines: "0"
      _validation: "0"
      _reached: _bar_step
    weak: true
    examples:
      - line: "Training Progress:  20%|██        | 20/100 [1:20:00<5:20:00, 240.00s/it]"
        gives: {_bar_step: 20, _unexplained: 4800}

  - event: step
    bar: {label: "Training Progress:"}
    derive: {_reached: step}
    weak: true
    examples:
      - line: "(TaskRunner pid=12) Training Progress:  20%|██        | 20/100 [20:00<1:20:00, 60.00s/it]"
        gives: {step: 20, total_steps: 100}

  # Timers are printed in the order in which they ended. Older versions validate and checkpoint inside the
  # step's timer, so those durations come before it, and have to be subtracted from it.
  - event: values
    contains: ["timing_s/testing:", "timing_s/save_checkpoint:"]
    match: '(?:timing_s/testing:(?<_testing>[\d.]+) - )?(?:timing_s/save_checkpoint:(?<_saving>[\d.]+) - )?(?:timing_s/stop_profile:\S+ - )?timing_s/step:'
    derive: {_paused: "or(_testing, 0) + or(_saving, 0)", _testing: "0", _saving: "0"}
    also: true
    examples:
      - line: "step:20 - timing_s/gen:30.5 - timing_s/testing:12.5 - timing_s/save_checkpoint:8.0 - timing_s/step:80.5"
        gives: {_paused: 20.5}

  # A line of validation metrics alone is the validation before the first step, after the last, or in SFT.
  - event: eval_done
    contains: [" - val-core/", " - val-aux/", " - val/", "timing_s/testing:", "timing/testing:"]
    match: '\bstep:\d+ - (?:.*?val-core/\S+/acc/mean@\d+:(?:np\.float\d+\()?(?<eval_accuracy>[\d.]+))?'
    fields: {step: step, duration: [timing_s/testing, timing/testing], validation_loss: val/loss}
    derive: {duration: "or(duration, if(_validation, _validation))"}
    also: true
    examples:
      - line: &line "(TaskRunner pid=12) step:20 - actor/entropy:0.85 - actor/pg_loss:np.float64(0.012) - actor/ppo_kl:0.0004 - actor/grad_norm:0.6 - actor/lr:1e-06 - val-core/sums/acc/mean@1:0.75 - critic/advantages/mean:-0.02 - timing_s/gen:30.5 - timing_s/step:60.0 - timing_s/testing:12.5 - timing_s/save_checkpoint:8.0"
        gives: {step: 20, duration: 12.5, eval_accuracy: 0.75}
      - line: "step:200 - val/loss:0.35"
        gives: {step: 200, validation_loss: 0.35}

  - event: save_done
    contains: ["timing_s/save_checkpoint:", "timing/save_checkpoint:"]
    fields: {step: step, duration: [timing_s/save_checkpoint, timing/save_checkpoint]}
    also: true
    examples:
      - line: *line
        gives: {step: 20, duration: 8}

  - event: step
    contains: "timing_s/step:"
    fields: &fields
      step: step
      _took: timing_s/step
      loss: [actor/loss, actor/pg_loss]
      policy_entropy: [actor/entropy, actor/entropy_loss]
      kl_divergence: actor/ppo_kl
      advantage_mean: critic/advantages/mean
      gradient_norm: actor/grad_norm
      learning_rate: actor/lr
      epoch: training/epoch
      reward_mean: critic/rewards/mean
    other_fields: true
    derive:
      step_time: _took - or(_paused, 0)
      _work: step_time
      _paused: "0"
      _reached: step
      _unexplained: _unexplained - _took
      _validation: if((step > _bar_step - 1) * (step < _bar_step + 1), max(_unexplained, 0) / _cut_lines)
    also: true
    rollouts: true
    examples:
      - line: *line
        gives: {step: 20, step_time: 60, loss: 0.012, policy_entropy: 0.85, advantage_mean: -0.02, timing_s/gen: 30.5}

  # verl's MFU covers only the update of one model. The job's covers the whole step, most of which generates text.
  - event: values
    contains: "timing_s/step:"
    fields:
      tokens_per_step: perf/total_num_tokens
      tokens_per_second_per_gpu: perf/throughput
      _actor_mfu: [perf/mfu/actor, mfu/actor]
      _actor: timing_s/update_actor
      _critic_mfu: [perf/mfu/critic, mfu/critic]
      _critic: timing_s/update_critic
      _took: timing_s/step
    derive: {mfu: "(_actor_mfu * _actor + or(_critic_mfu * _critic, 0)) / or(_work, _took)"}
    examples:
      - line: "step:20 - perf/mfu/actor:np.float64(0.4) - timing_s/update_actor:15.0 - timing_s/step:60.0 - perf/total_num_tokens:480000 - perf/throughput:1000.0"
        gives: {mfu: 0.1, tokens_per_step: 480000, tokens_per_second_per_gpu: 1000}

  # Versions from 2024 time each part of a step, but not the whole.
  - event: step
    contains: " - timing/gen:"
    fields:
      step: step
      _generate: timing/gen
      _reference: timing/ref
      _values: timing/values
      _advantages: timing/adv
      _critic: timing/update_critic
      _actor: timing/update_actor
      loss: actor/pg_loss
      policy_entropy: actor/entropy_loss
      kl_divergence: actor/ppo_kl
      advantage_mean: critic/advantages/mean
      gradient_norm: actor/grad_norm
      reward_mean: critic/rewards/mean
    other_fields: true
    derive:
      step_time: _generate + or(_reference, 0) + or(_values, 0) + or(_advantages, 0) + or(_critic, 0) + or(_actor, 0)
    rollouts: true
    examples:
      - line: "(main_task pid=12) step:3 - timing/gen:20.0 - timing/ref:4.0 - timing/update_actor:16.0 - actor/pg_loss:-0.01"
        gives: {step: 3, step_time: 40, loss: -0.01}

  # The timings come last, so a line that was cut short has none.
  - event: step
    contains: [" - global_seqlen/", " - actor/pg_loss:", " - actor/entropy", " - critic/score/mean:", " - training/global_step:"]
    match: '\bstep:\d+ - '
    fields: *fields
    other_fields: true
    derive: {_reached: step, _unexplained: _unexplained - _took, _cut_lines: _cut_lines + 1}
    examples:
      - line: "step:30 - global_seqlen/min:1500 - actor/pg_loss:0.014 - val-aux/sums/score/mean@8:np.flo"
        gives: {step: 30, loss: 0.014, step_time: nothing}

  - event: step
    contains: " - train/loss:"
    match: '\bstep:\d+ - '
    fields:
      step: step
      loss: train/loss
      gradient_norm: train/grad_norm
      learning_rate: train/lr
      _thousandths: train/lr(1e-3)
      step_time: train/time(s)
      mfu: train/mfu
      tokens_per_step: train/global_tokens
    derive: {learning_rate: _thousandths / 1000}
    examples:
      - line: "step:12 - train/loss:0.75 - train/lr(1e-3):0.01 - train/time(s):4.5"
        gives: {step: 12, loss: 0.75, learning_rate: 1e-05, step_time: 4.5}
      - line: "step:12 - train/loss:0.75 - train/mfu:0.35 - train/global_tokens:65536 - train/total_tokens(B):0.001"
        gives: {mfu: 0.35, tokens_per_step: 65536}

  - event: start
    contains: "TaskRunner hostname: "
    once: true
    examples:
      - line: "(TaskRunner pid=12) TaskRunner hostname: n1, PID: 12"

  - event: start
    match: 'Total training steps: (?<total_steps>\d+)'
    weak: true
    examples:
      - line: "(TaskRunner pid=12) Total training steps: 100"
        gives: {total_steps: 100}
      - line: "(TaskRunner pid=12) INFO:2026-03-01 10:00:00,000:Total training steps: 100"

  - event: values
    contains: ["Size of val dataloader: ", "Checkpoint tracker file does not exist: ", "test_gen_batch meta info: "]
    examples:
      - line: "(TaskRunner pid=12) Size of train dataloader: 58, Size of val dataloader: 1"

  - event: values
    contains: "Number of steps/epoch "
    fields: {total_steps: total number of steps}
    examples:
      - line: "Number of steps/epoch 60, number of epochs 4, total number of steps 240"
        gives: {total_steps: 240}

  - event: restore
    contains: ["Resuming from ", "Successfully loaded model checkpoint from "]
    match: ' from (?<path>\S*global_step_(?<step>\d+))'
    weak: true
    examples:
      - line: "(TaskRunner pid=12) Resuming from /ckpt/global_step_20"
        gives: {step: 20}
      - line: "INFO:2026-03-01 10:00:25,000:Resuming from /ckpt/global_step_20, setting global step to 20"
        gives: {step: 20, path: /ckpt/global_step_20}

  - event: save_start
    match: 'local_global_step_folder: (?<path>\S*global_step_(?<step>\d+))'
    confirmed: never
    examples:
      - line: "(TaskRunner pid=12) local_global_step_folder: /ckpt/global_step_20"
        gives: {step: 20, path: /ckpt/global_step_20}

  # The SFT trainer's checkpoint. The tracker file is what makes it restorable, and is written last.
  - event: save_start
    match: 'Saving checkpoint to: (?<path>\S*global_step_(?<step>\d+))'
    confirmed: sometimes
    examples:
      - line: "Saving checkpoint to: /ckpt/global_step_200"
        gives: {step: 200, path: /ckpt/global_step_200}

  - event: save_done
    contains: "Updated checkpoint tracker: "
    examples:
      - line: "Updated checkpoint tracker: /ckpt/latest_checkpointed_iteration.txt"

  - event: end
    contains: "Final validation metrics: "
    weak: true
    examples:
      - line: "(TaskRunner pid=12) 'Final validation metrics: None'"
