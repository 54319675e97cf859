name: composer
description: >-
  MosaicML Composer, including LLM Foundry. Steps come from the console logger, which prints a step's metrics
  on indented lines, or from the progress bar. Checkpoints are logged at DEBUG.
priority: 48
first_epoch: 0
silent_end: true
advice:
  steps: Set log_to_console=True or progress_bar=True, and include stderr of rank 0.
  saves: Set python_log_level="debug" so that Composer logs each checkpoint.
  restores: Set python_log_level="info" so that Composer logs the checkpoint that it loads.

# These variables carry state from one line to the next:
#   _earlier_hours, _earlier_batches  time/total and time/batch in the previous report
rules:
  # SpeedMonitor's time/total is in hours. It carries on from a restored checkpoint, so it is not the time
  # since this process began, and only its increase is used.
  - event: step
    contains: "[batch="
    match: '^\[batch=(?<step>\d+)/(?<total_steps>\d+)\]:'
    continues: &metric '^\s+Train '
    fields: &fields
      _batches: time/batch
      epoch: time/epoch
      consumed_samples: time/sample
      consumed_tokens: time/token
      loss: loss/train/total
      gradient_norm: l2_norm/grad/global
      learning_rate: [lr-DecoupledAdamW/group0, lr-DecoupledLionW/group0, lr-AdamW/group0, lr-Adam/group0, lr-SGD/group0]
      samples_per_second: throughput/samples_per_sec
      tokens_per_second: throughput/tokens_per_sec
      tokens_per_second_per_gpu: throughput/device/tokens_per_sec
      _flops: throughput/device/flops_per_sec
      mfu: throughput/device/mfu
      _hours: time/total
    derive: &timed
      tflops: _flops / 1e12
      _recent: if(_batches > _earlier_batches, (_hours - _earlier_hours) / (_batches - _earlier_batches))
      step_time: 3600 * or(_recent, _hours / (_batches + 1))
      _earlier_hours: _hours
      _earlier_batches: _batches
    examples:
      - line: |
          [batch=20/5000]:
          	 Train time/batch: 19
          	 Train loss/train/total: 6.5125
          	 Train time/total: 0.0100
          	 Train time/token: 155648
          	 Train time/token_in_epoch: 4096
          	 Train throughput/device/flops_per_sec: 150000000000000.0000
        gives: {step: 20, total_steps: 5000, loss: 6.5125, step_time: 1.8, consumed_tokens: 155648, tflops: 150}

  - event: step
    contains: "][batch="
    match: '^\[epoch=(?<_epoch>\d+)\]\[batch=(?<step>\d+)(?:/(?<total_steps>\d+))?\]:'
    continues: *metric
    per_epoch: true
    fields: *fields
    derive: *timed
    examples:
      - line: |
          [epoch=2][batch=20/400]:
          	 Train time/epoch: 1
          	 Train loss/train/total: 0.7500
        gives: {step: 20, epoch: 1, loss: 0.75}

  # A run whose length is given in tokens or samples counts in those, so its step comes from time/batch, which
  # is logged before the batch runs.
  - event: step
    contains: ["[token=", "[sample="]
    match: '^\[(?:token|sample)=\d+/\d+\]:'
    continues: *metric
    needs: _batches
    fields: *fields
    derive: {<<: *timed, step: _batches + 1}
    examples:
      - line: |
          [token=40960/10000000]:
          	 Train time/batch: 19
          	 Train loss/train/total: 6.5125
        gives: {step: 20, loss: 6.5125}

  # The progress bar restarts each epoch only if the run's length is given in epochs.
  - event: step
    contains: &loss "loss/train/total="
    bar: {label: "train "}
    match: '^train +Epoch +(?<epoch>\d+)'
    per_epoch: true
    fields: {loss: loss/train/total}
    examples:
      - line: "train          Epoch   1:   50%|████████████▌            | 200/400 [00:50<00:50,  4.00ba/s, loss/train/total=0.7500]"
        gives: {epoch: 1, step: 200, total_steps: 400, loss: 0.75}

  - event: step
    contains: *loss
    bar: {label: "train "}
    match: 'ba/s|s/ba'
    fields: {loss: loss/train/total}
    examples:
      - line: "train                         10%|██▌                      | 500/5000 [02:05<18:45,  4.00ba/s, loss/train/total=5.1250]"
        gives: {step: 500, total_steps: 5000, loss: 5.125}

  - event: eval_start
    contains: ["ba/s", "s/ba,", "s/ba]"]
    bar: {label: eval}
    weak: true
    examples:
      - line: "eval           Epoch   1:   40%|██████████               | 20/50 [00:02<00:03, 10.00ba/s]"

  - event: eval_done
    contains: &evaluating "[Eval batch="
    match: '\] Eval on .* data:'
    continues: '^\s+Eval '
    fields:
      validation_loss: [metrics/eval/LanguageCrossEntropy, metrics/eval/CrossEntropy]
      validation_perplexity: metrics/eval/LanguagePerplexity
      eval_accuracy: [metrics/eval/MulticlassAccuracy, metrics/eval/TokenAccuracy]
    examples:
      - line: |
          [Eval batch=50/50] Eval on eval data:
          	 Eval metrics/eval/LanguageCrossEntropy: 6.4000
        gives: {validation_loss: 6.4}

  - event: eval_start
    contains: *evaluating
    examples:
      - line: "[Eval batch=1/50] Eval on eval data"

  - event: start
    contains: "llmfoundry.command_utils.train: Building tokenizer"
    once: true
    examples:
      - line: "2026-03-01 10:00:00,000: rank0[42][MainThread]: INFO: llmfoundry.command_utils.train: Building tokenizer..."

  - event: train_start
    contains: "composer.trainer.trainer: Starting training loop"
    examples:
      - line: "2026-03-01 10:00:10,000: rank0[42][MainThread]: DEBUG: composer.trainer.trainer: Starting training loop"

  # A load of pretrained weights says "Model weights loaded from".
  - event: restore
    match: 'Trainer checkpoint loaded from (?<path>\S*\bba(?<step>\d+)\S*|\S+)'
    examples:
      - line: "INFO: composer.utils.checkpoint: Trainer checkpoint loaded from /ckpt/ep0-ba100-rank0.pt"
        gives: {step: 100, path: /ckpt/ep0-ba100-rank0.pt}

  - event: save_start
    contains: ["Saving monolithic checkpoint to ", "Saving sharded checkpoints to "]
    match: ' to (?<path>\S*\bba(?<step>\d+)\S*\w|\S+)'
    confirmed: sometimes
    examples:
      - line: "DEBUG: composer.utils.checkpoint: Saving monolithic checkpoint to /ckpt/ep0-ba100-rank0.pt"
        gives: {step: 100}

  - event: save_done
    match: 'Checkpoint locally saved to (?<path>\S*\bba(?<step>\d+)\S*|\S*[/.]\S+)'
    examples:
      - line: "DEBUG: composer.callbacks.checkpoint_saver: Checkpoint locally saved to /ckpt/ep0-ba100-rank0.pt"
        gives: {step: 100}

  - event: end
    contains: "llmfoundry.command_utils.train: Done."
    examples:
      - line: "2026-03-01 12:00:00,000: rank0[42][MainThread]: INFO: llmfoundry.command_utils.train: Done."

  - event: failure
    contains: " crashed with exit code "
    match: 'Rank (?<rank>\d+) crashed with exit code '
    reason: unknown
    role: hint
    weak: true
    examples:
      - line: "ERROR:composer.cli.launcher:Rank 3 crashed with exit code 1."
        gives: {rank: 3}
