name: deepspeed-saves
description: DeepSpeed's checkpoint and restore lines, under any framework that runs on DeepSpeed.
fragment: true
priority: 25

rules:
  # Current DeepSpeed versions do not log that a checkpoint has completed, so that line is only sometimes
  # expected.
  - event: save_start
    match: 'Checkpoint (?:global_step(?<step>\d+)|\S+) is (?:about|begin) to (?:be saved|save)'
    contains: [" is about to be saved!", " is begin to save!"]
    confirmed: sometimes
    derive: {_has_saved: "1"}
    examples:
      - line: "[2026-03-01 10:00:01,123] [INFO] [logging.py:96:log_dist] [Rank 0] [Torch] Checkpoint global_step100 is about to be saved!"
        gives: {step: 100}

  - event: save_done
    match: 'Checkpoint (?:global_step(?<step>\d+)|\S+) is ready now!'
    examples:
      - line: "[2026-03-01 10:00:05,123] [INFO] [torch_checkpoint_engine.py:33:commit] [Torch] Checkpoint global_step100 is ready now!"
        gives: {step: 100}

  # A process that has already written a checkpoint loads one only to evaluate its best model. That is not a
  # restore.
  - event: restore
    contains: ["[Torch] Begin Load checkpoint from", "[Torch] Loading checkpoint from"]
    match: 'checkpoint from (?<path>\S*global_step(?<step>\d+))/'
    when: 1 - or(_has_saved, 0)
    examples:
      - line: "[Rank 0] [Torch] Begin Load checkpoint from /ckpt/global_step100/mp_rank_00_model_states.pt..."
        gives: {step: 100, path: /ckpt/global_step100}

  # DeepSpeed prints step 0 when it builds its engine, so a new process has started and may restore again.
  - event: values
    contains: "[Rank 0] step=0, skipped="
    derive: {_has_saved: "0"}
    examples:
      - line: "[Rank 0] step=0, skipped=0, lr=[0.002]"
