name: deepspeed-saves
description: What DeepSpeed prints when the framework above it saves through it.
fragment: true
priority: 10

rules:
  - event: save_done
    match: 'Checkpoint global_step(?<step>\d+) is ready now!'
    examples:
      - line: "[2026-03-01 10:00:05,123] [INFO] [torch_checkpoint_engine.py:33:commit] [Torch] Checkpoint global_step100 is ready now!"
        gives: {step: 100}
