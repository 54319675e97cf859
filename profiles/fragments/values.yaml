name: values
description: Training values that a script prints on separate lines, under any framework.
fragment: true
priority: 5

# Several patterns omit a word's first letter (`heckpoint`), so that they match in upper and lower case.
rules:
  - event: values
    contains:
      - checkpoint_size_bytes
      - feature_errors
      - gradient_explosions
      - is_hyperopt
      - hyperopt_trial
      - hyperopt_best_objective
      - q_value_mean=
      - "q_value_mean:"
      - q_value_mean"
      - policy_entropy
      - kl_divergence
      - advantage_mean
      - replay_buffer_size
      - epoch_duration_seconds
      - eval_precision
      - eval_accuracy
    fields:
      fold: fold
      is_hyperopt: is_hyperopt
      current_epoch: current_epoch
      epoch_loss: epoch_loss
      validation_loss: validation_loss
      batches_per_second: batches_per_second
      iteration_seconds: iteration_seconds
      eval_accuracy: eval_accuracy
      eval_precision: eval_precision
      eval_recall: eval_recall
      eval_f1: eval_f1
      checkpoint_size_bytes: checkpoint_size_bytes
      checkpoint_failures: checkpoint_failures
      nan_detected: nan_detected
      gradient_explosions: gradient_explosions
      feature_errors: feature_errors
      hyperopt_trial_current: hyperopt_trial_current
      hyperopt_trial_total: hyperopt_trial_total
      hyperopt_trials_failed: hyperopt_trials_failed
      hyperopt_best_objective: hyperopt_best_objective
      hyperopt_trial_epoch: hyperopt_trial_epoch
      hyperopt_trial_best_loss: hyperopt_trial_best_loss
      hyperopt_elapsed_seconds: hyperopt_elapsed_seconds
      q_value_mean: q_value_mean
      q_value_max: q_value_max
      policy_entropy: policy_entropy
      kl_divergence: kl_divergence
      advantage_mean: advantage_mean
      replay_buffer_size: replay_buffer_size
      epoch_duration_seconds: epoch_duration_seconds
    examples:
      - line: "q_value_mean=1.5 q_value_max=4.25 replay_buffer_size=12,000"
        gives: {q_value_mean: 1.5, q_value_max: 4.25, replay_buffer_size: 12000}
      - line: "fold=west is_hyperopt=False eval_accuracy=0.5"
        gives: {fold: west, is_hyperopt: 0}

  - event: values
    contains: ["Fold ", "starting fold ", "Starting fold ", "Training fold "]
    match: '\b[Ff]old (?<fold>\d+)'
    examples:
      - line: "===== Fold 2/5 ====="
        gives: {fold: 2}

  - event: values
    match: 'heckpoint size[:=]? *(?<checkpoint_size_bytes>[\d.,]+) ?(?:B|bytes)\b'
    examples:
      - line: "Checkpoint size: 4,096 bytes"
        gives: {checkpoint_size_bytes: 4096}

  - event: values
    match: 'heckpoint size[:=]? *(?<checkpoint_size_bytes>[\d.,]+) ?Mi?B\b'
    units: {checkpoint_size_bytes: mib}
    examples:
      - line: "checkpoint size: 1.5 MB"
        gives: {checkpoint_size_bytes: 1572864}

  - event: values
    match: 'heckpoint size[:=]? *(?<checkpoint_size_bytes>[\d.,]+) ?Gi?B\b'
    units: {checkpoint_size_bytes: gib}
    examples:
      - line: "checkpoint size: 2 GiB"

  - event: values
    contains: [ailed to save checkpoint, heckpoint save failed, rror saving checkpoint]
    count: checkpoint_failures
    examples:
      - line: "Failed to save checkpoint: timed out"

  - event: values
    contains: [radient explosion, xploding gradient]
    count: gradient_explosions
    examples:
      - line: "WARNING gradient explosion at step 40, skipping the batch"

  - event: values
    contains: [NaN loss detected, NaN detected in, Detected NaN in, NaN or Inf found]
    count: nan_detected
    examples:
      - line: NaN loss detected, skipping the batch

  - event: values
    contains: [eature extraction failed, eature extraction error, ailed to extract feature, rror computing feature]
    count: feature_errors
    examples:
      - line: "Feature extraction failed for sample 12"

  - event: values
    contains: model_name_or_path
    match: 'model_name_or_path["'']?[ =:]+["'']?(?<model>[\w.~-]*/[\w./-]+)'
    examples:
      - line: "ModelArguments(model_name_or_path='org/llama-8b')"
        gives: {model: org/llama-8b}
