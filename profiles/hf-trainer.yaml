name: hf-trainer
description: >-
  Hugging Face Trainer, including TRL, LLaMA-Factory and Axolotl. Step numbers come from the progress bar, and
  values from the dictionaries that Trainer prints. Checkpoints and restores are logged explicitly at
  log_level=info.
priority: 50
silent_saves: true
checkpoint_prefix: checkpoint-
advice:
  steps: Leave disable_tqdm off, set PYTHONUNBUFFERED=1, and include stderr.
  step_numbers: Leave disable_tqdm off and include stderr, where the progress bar is drawn.
  saves: Set log_level="info" so that Trainer logs each checkpoint.
  restores: Set log_level="info" so that Trainer logs the restored step.

rules:
  # The length of a finished bar, for the rule that reads the summary.
  - event: values
    contains: "100%|"
    bar: {nested: false}
    match: '^100%\|[^|]*\| (?<_bar_length>\d+)/'
    also: true
    weak: true
    examples:
      - line: "100%|██████████| 220/220 [05:25<00:00,  1.48s/it]"
        gives: {_bar_length: 220}

  # Any script can draw an unlabelled progress bar, so this rule is weak: the bar counts as Trainer's only in
  # a job that also prints Trainer's other lines, such as its loss dictionaries.
  - event: step
    bar: {nested: false}
    weak: true
    examples:
      - line: " 20%|██        | 44/220 [01:05<04:20,  1.48s/it]"
        gives: {step: 44, total_steps: 220}

  - event: eval_start
    bar: {nested: true}
    weak: true
    examples:
      - line: " 40%|████      | 6/15 [00:01<00:01,  5.28it/s]"

  # TRL's online trainers (GRPO, RLOO, PPO and online DPO) generate completions, in every step or only in some.
  # Offline trainers such as DPO log rewards too, but none of these keys.
  - event: values
    contains: ["'reward_std': ", "'completion_length': ", "'completions/mean_length': ", "'objective/kl': "]
    fields: {reward_mean: [reward, objective/rlhf_reward]}
    rollouts: true
    also: true
    weak: true
    examples:
      - line: "{'loss': 0.01, 'learning_rate': 1e-06, 'completions/mean_length': 180.5, 'reward': 0.4, 'reward_std': 0.2, 'epoch': 0.1}"
        gives: {reward_mean: 0.4}

  # The tokens so far, on all ranks, as Trainer, TRL and Axolotl name them. Their rates are left unread: Trainer's is a
  # mean since the start that includes evaluation, and Axolotl's may leave out gradient accumulation.
  - event: values
    contains: ["'num_input_tokens_seen': ", "'num_tokens': ", "'tokens/total': "]
    match: "\\{.*'loss': "
    fields: {consumed_tokens: [num_input_tokens_seen, tokens/total, num_tokens]}
    also: true
    weak: true
    examples:
      - line: "{'loss': 2.5, 'learning_rate': 1e-05, 'epoch': 0.6, 'num_input_tokens_seen': 655360, 'train_tokens_per_second': 8100.5}"
        gives: {consumed_tokens: 655360, tokens_per_second: nothing}
      - line: "{'loss': '2.5', 'learning_rate': '1e-05', 'num_tokens': '6.554e+05', 'epoch': '0.6'}"
        gives: {consumed_tokens: 655400}

  # LLaMA-Factory logs each step's dictionary with a timestamp, and Trainer then prints it again. Once
  # `_is_logged` is set, Trainer's copy supplies only values, so that the step is not counted twice.
  - event: step
    contains: ["callbacks - {'loss': ", " >> {'loss': "]
    fields: {loss: loss, epoch: epoch}
    derive:
      _is_logged: "1"
      # A loss of 0 shows a divergence only beside a nan gradient norm, which only Trainer's copy has.
      gradient_norm: if(1 - (loss > 0) - (loss < 0), gradient_norm)
    examples:
      - line: "[INFO|logging.py:157] 2026-03-01 10:00:05,500 >> {'loss': 0.95, 'learning_rate': 1.8e-04, 'epoch': 0.03}"

  - event: step
    contains: &report ["'learning_rate': ", "'objective/kl': "]
    match: &dictionary "\\{.*'(?:loss|objective/kl)': .*'epoch': "
    when: 1 - or(_is_logged, 0)
    fields: &fields
      loss: loss
      gradient_norm: grad_norm
      learning_rate: [learning_rate, lr]
      policy_entropy: [entropy, policy/entropy_avg]
      kl_divergence: [kl, objective/kl]
      epoch: epoch
    other_fields: true
    examples:
      - line: "{'loss': '2.5', 'grad_norm': '0.85', 'learning_rate': '1.5e-05', 'epoch': '0.6'}"
        gives: {loss: 2.5, gradient_norm: 0.85, learning_rate: 1.5e-05, epoch: 0.6}
      - line: "{'loss': 0.69, 'learning_rate': 5e-07, 'rewards/margins': 0.125, 'epoch': 0.01}"
        gives: {loss: 0.69, rewards/margins: 0.125}
      - line: "{'loss': 0.01, 'learning_rate': 1e-06, 'kl': 0.002, 'entropy': 0.9, 'epoch': 0.1}"
        gives: {kl_divergence: 0.002, policy_entropy: 0.9}

  - event: values
    contains: *report
    match: *dictionary
    fields: *fields
    other_fields: true
    examples:
      - line: "{'loss': 0.95, 'learning_rate': 0.00018, 'epoch': 0.03}"

  # At the default log level, only the summary shows the batch size. Its two rates include evaluation, and after a
  # restore the work of earlier processes, but their ratio is free of both. They have three decimals, so the steps per
  # second of a slow job come from the length of its bar, if that agrees.
  - event: values
    contains: "'train_steps_per_second': "
    fields: {_runtime: train_runtime, _samples_rate: train_samples_per_second, _steps_rate: train_steps_per_second}
    derive:
      _bar_rate: _bar_length / _runtime
      _agrees: max(_bar_rate - _steps_rate, _steps_rate - _bar_rate) < 0.0006
      samples_per_step: _samples_rate / or(if(_agrees, _bar_rate), if(_steps_rate > 0.025, _steps_rate))
    also: true
    weak: true
    examples:
      - line: "{'train_runtime': 400.0, 'train_samples_per_second': 16.0, 'train_steps_per_second': 0.5, 'train_loss': 1.5, 'epoch': 3.0}"
        gives: {samples_per_step: 32}
      - line: "{'train_runtime': 9000.0, 'train_samples_per_second': 2.9, 'train_steps_per_second': 0.011, 'train_loss': 1.5, 'epoch': 3.0}"
        gives: {samples_per_step: nothing}

  - event: end
    contains: "'train_runtime': "
    fields:
      duration: train_runtime
      train_loss: train_loss
      samples_per_second: train_samples_per_second
    examples:
      - line: "{'train_runtime': '58.5', 'train_samples_per_second': '16.4', 'train_loss': '1.5', 'epoch': '3'}"
        gives: {train_loss: 1.5}

  - event: end
    contains: Training completed. Do not forget to share your model
    examples:
      - line: Training completed. Do not forget to share your model on huggingface.co/models =)

  # With several evaluation sets, the keys are eval_<set>_runtime and so on.
  - event: eval_done
    contains: "_samples_per_second': "
    match: "'eval_(?:\\w+_)?runtime': '?(?<duration>[\\d.e+]+)"
    fields:
      validation_loss: eval_loss
    other_fields: true
    weak: true
    examples:
      - line: "{'eval_loss': '1.6', 'eval_accuracy': '0.75', 'eval_runtime': '3.5', 'eval_samples_per_second': '38.9', 'epoch': '1'}"
        gives: {validation_loss: 1.6, duration: 3.5, eval_accuracy: 0.75}

  # A subclass with its own evaluate() may report no runtime.
  - event: eval_done
    contains: "{'eval_loss': "
    match: "'epoch': "
    fields: {validation_loss: eval_loss}
    other_fields: true
    weak: true
    examples:
      - line: "{'eval_loss': 1.6, 'eval_exact_match': 0.5, 'epoch': 1.0}"
        gives: {validation_loss: 1.6}

  # This message begins with a newline, so the logger's timestamp is on the line above.
  - event: eval_start
    contains: "***** Running Evaluation *****"
    stamped_above: true
    weak: true
    examples:
      - line: "***** Running Evaluation *****"

  - event: start
    contains: ["Loading weights:", "Loading checkpoint shards:"]
    weak: true
    examples:
      - line: "Loading weights:   0%|          | 0/12 [00:00<?, ?it/s]"

  # Many custom scripts have copied this line and "Total optimization steps" from Trainer, so both rules are
  # weak.
  - event: train_start
    contains: "***** Running training *****"
    weak: true
    examples:
      - line: "[INFO|trainer.py:2519] 2026-03-01 10:00:00,500 >> ***** Running training *****"

  - event: values
    contains: Total optimization steps
    fields: {total_steps: Total optimization steps}
    weak: true
    examples:
      - line: "[transformers]   Total optimization steps = 12,500"
        gives: {total_steps: 12500}

  # Unsloth replaces Trainer's heading with a banner of its own.
  - event: train_start
    match: '\| Total steps = (?<total_steps>[\d,]+)'
    weak: true
    examples:
      - line: "Num examples = 50,000 | Num Epochs = 1 | Total steps = 6,250"
        gives: {total_steps: 6250}

  # Scripts have copied this line too, so it counts only with no logger's prefix, or with that of Trainer.
  - event: values
    contains: "(w. parallel, distributed"
    match: '(?:^|\|trainer\.py:.*|transformers.*) +Total train .*accumulation\) = (?<global_batch_size>[\d,]+)'
    examples:
      - line: "  Total train batch size (w. parallel, distributed & accumulation) = 256"
        gives: {global_batch_size: 256}
      - line: "[INFO|trainer.py:2525] 2026-03-01 10:00:00,500 >>   Total train batch size (w. parallel, distributed & accumulation) = 256"

  - event: restore
    match: 'Loading model from (?<path>\S*checkpoint-(?<step>\d+))/?\.$'
    examples:
      - line: "[transformers] Loading model from /out/checkpoint-50."
        gives: {step: 50, path: /out/checkpoint-50}

  - event: restore
    contains: [Continuing training from global step, Resuming training from checkpoint with]
    fields: {step: global step}
    examples:
      - line: "  Continuing training from global step 465"
        gives: {step: 465}
      - line: "[transformers]   Resuming training from checkpoint with epoch 0 and global step 50"
        gives: {step: 50}

  # At the default log level, only the script's own lines name Trainer's checkpoints.
  - event: restore
    contains: /checkpoint-
    match: '(?:Resuming|Resumed|[Rr]esuming training) (?:[a-z]+:? ){1,3}(?<path>\S*/checkpoint-(?<step>\d+))(?:/?\.*\s*$|\. )'
    weak: true
    examples:
      - line: "Resuming from checkpoint: out/checkpoint-300"
        gives: {step: 300, path: out/checkpoint-300}
      - line: "Checkpoint detected, resuming training at out/checkpoint-300. To avoid this behavior, change the `--output_dir`"

  - event: save_start
    match: 'Saving model checkpoint to (?<path>\S*checkpoint-(?<step>\d+)|\S+)'
    weak: true
    examples:
      - line: "[transformers] Saving model checkpoint to /out/checkpoint-100"
        gives: {step: 100, path: /out/checkpoint-100}

  - event: save_start
    contains: /checkpoint-
    match: '(?i)\bsav(?:e|ed|ing) (?:\w+ ){0,2}(?:model|checkpoint|adapter|weight)s? (?:to|at|in):? (?<path>\S*/checkpoint-(?<step>\d+))/?\.*\s*$'
    weak: true
    examples:
      - line: Saved the adapter to /out/checkpoint-100
        gives: {step: 100, path: /out/checkpoint-100}

  # These lines do not end the checkpoint: Trainer goes on to write the optimizer and its own state, and logs
  # nothing when it is done.
  - event: save_progress
    contains: ["Writing model shards:", Model weights saved in]
    weak: true
    examples:
      - line: "Writing model shards: 100%|██████████| 1/1 [00:01<00:00,  1.25s/it]"

  # The output directory gives the checkpoints their paths. TrainingArguments prints each argument on a line of its
  # own. In a traceback, the same text is indented.
  - event: values
    contains: output_dir=
    match: '^output_dir=(?<output_dir>[^\s''"].*),$'
    also: true
    weak: true
    examples:
      - line: output_dir=/out/llama sft,
        gives: {output_dir: /out/llama sft}

  # An output directory that is not set. The rule after this one would take the word for a path.
  - event: values
    contains: ["output_dir: null", "output_dir: None"]
    weak: true
    examples:
      - line: "output_dir: null"

  # The arguments on one line, or a dump of a configuration. A nested key is some other directory.
  - event: values
    contains: output_dir
    match: '(?:(?:Arguments|Config|Namespace)\((?:.*, )?output_dir=''|^output_dir: [''"]?|^ {0,4}"output_dir": ")(?<output_dir>[\w./][^\s''"$]*)(?:[''"]|$)'
    also: true
    weak: true
    examples:
      - line: "Training parameters SFTConfig(output_dir='out/sft', do_train=True)"
        gives: {output_dir: out/sft}
      - line: "output_dir: saves/llama/lora"
        gives: {output_dir: saves/llama/lora}
      - line: '  "output_dir": "./outputs/qlora",'
        gives: {output_dir: ./outputs/qlora}

  # A command line, as `set -x` or a launcher prints it. The value must not be one that a shell has yet to expand, or
  # the OUTPUT_DIR of a usage message.
  - event: values
    contains: [--output_dir, --output-dir]
    match: '(?:^|\s)--output[_-]dir[ =][''"]?(?<output_dir>(?:[A-Z][A-Z_]*[a-z\d./-]|[a-z\d./])[^\s''"$`{*]*)(?:[\s''"]|$)'
    also: true
    weak: true
    examples:
      - line: "+ torchrun --nproc-per-node 8 train.py --output_dir /out/sft --save_steps 500"
        gives: {output_dir: /out/sft}

  # A job that crashes before its first dictionary shows that it is Trainer's only in the traceback.
  - event: values
    contains: ", in _inner_training_loop"
    examples:
      - line: '  File "/venv/lib/python3.12/site-packages/transformers/trainer.py", line 2600, in _inner_training_loop'
