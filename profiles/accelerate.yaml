name: accelerate
description: >-
  Training loops on Hugging Face Accelerate, such as the *_no_trainer.py scripts of Transformers, the
  examples of Diffusers and kohya's sd-scripts. Steps come from the script's progress bar, and checkpoints
  from Accelerate's logger.
priority: 47
silent_steps: true
advice:
  steps: Include stderr, where the progress bar is drawn, or print the step and the loss on one line.
  saves: Set Python's logging to INFO, so that Accelerate logs each save_state().
  restores: Set Python's logging to INFO, so that Accelerate logs load_state().

# These variables carry state from one line to the next:
#   _total        the number of steps that the script announced
#   _restored     the step of the checkpoint that this process loaded
#   _has_stepped  1 once this process has finished a step
#   _remaining    the steps that a run of sd-scripts has left
rules:
  # A bar that appears with a count above 0 has been given the restored step, which it has not run.
  - event: train_start
    contains: " [00:00<?, ?it/s]"
    match: '\| (?<step>[1-9]\d*)/(?<_length>\d+) \['
    when: (_length < _total + 1) * (_length > _total - 1)
    examples:
      - line: "Steps:  50%|█████     | 500/1000 [00:00<?, ?it/s]"
        gives: {step: 500}

  # These scripts draw many bars. The training bar is the one that counts to the announced total, unless its
  # label says that it covers one epoch, whose batches may happen to be as many.
  - event: step
    bar: {label: "*"}
    match: &whole_run '(?i)^ *(?:(?:\w+ )?(?:steps|progress|training): *)?\d+%'
    when: (total_steps < _total + 1) * (total_steps > _total - 1)
    fields: &fields
      loss: [step_loss, loss, train_loss]
      learning_rate: lr
      gradient_norm: grad_norm
    other_fields: true
    throughput_fields: all
    derive: {_has_stepped: step > 0}
    examples:
      - line: " 25%|██▌       | 30/120 [00:12<00:37,  2.40it/s]"
        gives: {step: 30, total_steps: 120}

  # Diffusers' older scripts give the bar only the steps that remain after a restore. With `per_epoch`, the
  # bar's own total need not be that of the job.
  - event: step
    bar: {label: "*"}
    match: *whole_run
    when: (total_steps + _restored < _total + 1) * (total_steps + _restored > _total - 1)
    per_epoch: true
    fields: *fields
    other_fields: true
    throughput_fields: all
    derive: {_has_stepped: step > 0, step: step + _restored, total_steps: _total}
    examples:
      - line: "Steps:  10%|█         | 50/500 [01:40<15:00,  2.00s/it, loss=0.21, lr=0.0001]"
        gives: {loss: 0.21}

  # The total is not known if the log lacks the logger's lines, as a capture by Weights & Biases may.
  - event: step
    bar: {label: "Steps:"}
    when: 1 - (or(_total, 0) > 0)
    needs: learning_rate
    fields: *fields
    other_fields: true
    throughput_fields: all
    derive: {_has_stepped: step > 0}
    examples:
      - line: "Steps:   4%|▍         | 40/1000 [01:20<32:00,  2.00s/it, lr=0.0001, step_loss=0.125]"
        gives: {step: 40, total_steps: 1000, loss: 0.125, learning_rate: 0.0001}

  - event: step
    contains: ", avr_loss="
    bar: {label: "steps:"}
    fields: {loss: avr_loss}
    derive: {_has_stepped: step > 0, _remaining: total_steps - step}
    examples:
      - line: "steps:   4%|▍         | 40/1000 [01:20<32:00,  2.00s/it, avr_loss=0.125]"
        gives: {step: 40, total_steps: 1000, loss: 0.125}

  - event: start
    contains: "Distributed environment: "
    match: '(?:[-:\]] |^)Distributed environment: '
    once: true
    derive: {_has_stepped: "0", _restored: "0"}
    weak: true
    examples:
      - line: "03/01/2026 10:00:00 - INFO - __main__ - Distributed environment: MULTI_GPU  Backend: nccl"

  - event: train_start
    contains: "***** Running training *****"
    derive: {_has_stepped: "0"}
    weak: true
    examples:
      - line: "03/01/2026 10:00:10 - INFO - __main__ - ***** Running training *****"

  - event: values
    contains: Total optimization steps
    fields: {total_steps: Total optimization steps}
    derive: {_total: total_steps}
    weak: true
    examples:
      - line: "03/01/2026 10:00:10 - INFO - __main__ -   Total optimization steps = 1000"
        gives: {total_steps: 1000}

  - event: values
    contains: "(w. parallel, distributed"
    match: 'accumulation\) = (?<global_batch_size>[\d,]+)'
    weak: true
    examples:
      - line: "03/01/2026 10:00:10 - INFO - __main__ -   Total train batch size (w. parallel, distributed & accumulation) = 32"
        gives: {global_batch_size: 32}

  # A process that loads a state after it has trained is going back to its best model, which is no restore.
  - event: restore
    contains: &loading ["Loading states from ", "Resuming from checkpoint ", "Resumed from checkpoint: "]
    match: '(?:states from|from checkpoint:?) (?<path>\S*(?:checkpoint-|step_)(?<_restored>\d+)/?$|\S+)'
    when: 1 - or(_has_stepped, 0)
    weak: true
    examples:
      - line: "03/01/2026 10:00:11 - INFO - accelerate.accelerator - Loading states from out/checkpoint-500"
        gives: {path: out/checkpoint-500, _restored: 500}
      - line: "Resumed from checkpoint: out/epoch_1"
        gives: {path: out/epoch_1}

  # The scripts print their own restore line to stdout, so it may reach the log only when they exit. This rule
  # keeps other profiles from taking it for another restore.
  - event: values
    contains: *loading
    weak: true
    examples:
      - line: "Resumed from checkpoint: out/step_100"

  # The script chooses the path, so its number may be a step or an epoch.
  - event: save_start
    match: 'Saving current state to (?<path>\S+)'
    confirmed: sometimes
    examples:
      - line: "03/01/2026 10:16:50 - INFO - accelerate.accelerator - Saving current state to out/checkpoint-500"
        gives: {path: out/checkpoint-500}

  - event: save_start
    match: 'saving checkpoint: (?<path>\S+)'
    confirmed: never
    weak: true
    examples:
      - line: "saving checkpoint: out/style-000002.safetensors"
        gives: {path: out/style-000002.safetensors}

  # The random states are the last file that save_state() always writes.
  - event: save_done
    contains: "Random states saved in "
    examples:
      - line: "03/01/2026 10:16:54 - INFO - accelerate.checkpointing - Random states saved in out/checkpoint-500/random_states_0.pkl"

  - event: save_done
    match: 'Saved state to (?<path>\S+)'
    weak: true
    examples:
      - line: "03/01/2026 10:16:54 - INFO - __main__ - Saved state to out/checkpoint-500"
        gives: {path: out/checkpoint-500}

  - event: eval_start
    contains:
      - Running validation...
      - "***** Running Evaluation *****"
      - "***** Running evaluation *****"
      - generating sample images at step
    weak: true
    examples:
      - line: "03/01/2026 10:20:00 - INFO - __main__ - Running validation... "

  # Each script has its own metrics: a perplexity, or a dictionary from the `evaluate` library.
  - event: eval_done
    contains: [": perplexity: ", ": {'", "{'rouge1': ", "{'bleu': "]
    match: "(?:epoch \\d+|Evaluation metrics): (?:perplexity: |\\{')|(?:^|[-:\\]] )\\{'(?:rouge1|bleu)': "
    fields:
      validation_perplexity: perplexity
      loss: train_loss
      validation_loss: eval_loss
      eval_accuracy: [accuracy, overall_accuracy]
      eval_precision: precision
      eval_recall: recall
      eval_f1: f1
    weak: true
    examples:
      - line: "03/01/2026 10:20:06 - INFO - __main__ - epoch 0: perplexity: 20.5 eval_loss: 3.02"
        gives: {validation_loss: 3.02, validation_perplexity: 20.5}
      - line: "03/01/2026 10:20:06 - INFO - __main__ - epoch 2: {'accuracy': 0.85, 'f1': 0.9}"
        gives: {eval_accuracy: 0.85, eval_f1: 0.9}

  - event: end
    contains: "model saved."
    when: _remaining < 1
    weak: true
    examples:
      - line: "2026-03-01 12:00:00 INFO     model saved."
