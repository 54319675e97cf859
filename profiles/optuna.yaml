name: optuna
description: >-
  Optuna. Each trial is a step, and also a checkpoint if the study has a storage. The training inside a trial
  supplies only values.
priority: 80
wraps: true
zero_based: true
uneven_steps: true
silent_saves: false
silent_end: true
advice:
  steps: Leave Optuna's verbosity at INFO, and include stderr.
  saves: Pass a storage to create_study, so that each finished trial is kept.

# These variables carry state from one line to the next:
#   _began   the time at which the study started
#   _latest  the highest trial number so far
#   _stored  1 if the study has a storage, and 0 if it is in memory
rules:
  - event: train_start
    contains: A new study created in memory
    derive: {is_hyperopt: "1", _began: time, _latest: "-1", _stored: "0"}
    examples:
      - line: "[I 2026-03-01 10:00:00,000] A new study created in memory with name: search"

  - event: restore
    contains: Using an existing study with
    derive: {step: _latest}
    also: true
    examples:
      - line: "[I 2026-03-01 10:00:00,000] Using an existing study with name 'search' instead of creating a new one."

  - event: train_start
    contains: [A new study created in, Using an existing study with]
    derive: {is_hyperopt: "1", _began: time, _latest: "-1", _stored: "1"}
    examples:
      - line: "[I 2026-03-01 10:00:00,000] A new study created in RDB with name: search"

  - event: phase
    phase: trial
    outcome: complete
    contains: " finished with value"
    match: '\] Trial (?<key>\d+) finished with values?: \[?(?<hyperopt_trial_best_loss>[^\s,\]]+)(?:.* parameters: \{(?<parameters>.*)\})?'
    also: true
    examples:
      - line: "[I 2026-03-01 10:00:08,000] Trial 3 finished with value: 0.43 and parameters: {'lr': 0.02}. Best is trial 1 with value: 0.25."
        gives: {key: 3, parameters: "'lr': 0.02"}

  - event: phase
    phase: trial
    outcome: pruned
    contains: " pruned."
    match: '\] Trial (?<key>\d+) pruned\.'
    also: true
    examples:
      - line: "[I 2026-03-01 10:00:20,000] Trial 8 pruned. "

  - event: phase
    phase: trial
    outcome: failed
    contains: [" failed with parameters", " failed because of"]
    match: '\] Trial (?<key>\d+) failed (?:with parameters: \{(?<parameters>.*?)\} because)?'
    also: true
    examples:
      - line: "[W 2026-03-01 10:00:12,000] Trial 4 failed with parameters: {'lr': 0.5} because of the following error: RuntimeError('diverged')."
        gives: {key: 4, parameters: "'lr': 0.5"}

  # Parallel trials finish in any order, so the step is the highest trial number so far.
  - event: step
    contains: [" finished with value", "Finished trial#"]
    match: '[Tt]rial[ #](?<hyperopt_trial_current>\d+) (?:finished |resulted )?(?:with|in) values?: \[?(?<hyperopt_trial_best_loss>[^\s,\]]+)(?:.*[Bb]est (?:is trial.\d+ with value:|value is) (?<hyperopt_best_objective>\S+))?'
    derive: &trial
      step: max(hyperopt_trial_current, _latest)
      _latest: step
      is_hyperopt: "1"
      hyperopt_elapsed_seconds: time - _began
      hyperopt_trial_epoch: epoch
    count: hyperopt_trials_failed
    count_by: "0"
    also: true
    examples:
      - line: &finished "[I 2026-03-01 10:00:08,000] Trial 3 finished with value: 0.43 and parameters: {'lr': 0.02}. Best is trial 1 with value: 0.25."
        gives: {step: 3, hyperopt_trial_best_loss: 0.43, hyperopt_best_objective: 0.25}

  - event: step
    contains: " pruned."
    match: '\] Trial (?<hyperopt_trial_current>\d+) pruned\.'
    derive: *trial
    count: hyperopt_trials_pruned
    also: true
    examples:
      - line: "[I 2026-03-01 10:00:20,000] Trial 8 pruned. "

  - event: save_done
    contains: [" finished with value", " pruned."]
    match: '\] Trial \d+ '
    when: _stored
    examples:
      - line: *finished

  # A failed trial is not a failure of the job, so its error is hidden from the failure rules. If the error
  # also ends the job, Python prints it a second time.
  - event: ignore
    contains: &failed [" failed with parameters", " failed because of"]
    match: '\] Trial \d+ failed'
    also: true
    examples:
      - line: "[W 2026-03-01 10:00:12,000] Trial 4 failed because of the following error: RuntimeError('CUDA out of memory')"

  - event: step
    contains: *failed
    match: '\] Trial (?<hyperopt_trial_current>\d+) failed'
    continues: '^(?:[^\[]|$)'
    derive: *trial
    count: hyperopt_trials_failed
    examples:
      - line: |
          [W 2026-03-01 10:00:12,000] Trial 4 failed with parameters: {'lr': 0.5} because of the following error: RuntimeError('diverged').
          Traceback (most recent call last):
          RuntimeError: diverged
        gives: {step: 4, hyperopt_trials_failed: 1}

  - event: values
    contains: ". Best value: "
    match: '^Best trial: .*\| \d+/(?<hyperopt_trial_total>\d+) \['
    examples:
      - line: "Best trial: 1. Best value: 0.25:  40%|████      | 4/10 [00:32<00:48,  8.00s/it]"
        gives: {hyperopt_trial_total: 10}
