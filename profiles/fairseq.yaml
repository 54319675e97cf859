name: fairseq
description: fairseq in its simple, JSON and tqdm formats, with or without Hydra, and NVIDIA's fork. A step is an update.
priority: 47
late_reports: true
advice:
  steps: Pass --log-format simple or json with a --log-interval, and include the log of rank 0.
  saves: Leave out --no-save, and include the log of rank 0.

# These variables carry state from one line to the next:
#   _reported  the step of the latest line from inside an epoch
rules:
  - event: eval_done
    contains: "' subset | loss "
    fields: {validation_loss: loss, step: num_updates}
    examples:
      - line: "2026-03-01 10:30:20 | INFO | valid | epoch 002 | valid on 'valid' subset | loss 5.25 | ppl 38.1 | num_updates 2400 | best_loss 5.25"
        gives: {step: 2400, validation_loss: 5.25}

  - event: step
    contains: [", num_updates=", '"num_updates": ']
    match: 'epoch (?<epoch>\d+): .*loss=|\{"epoch": \d+, "update": '
    fields:
      loss: loss
      tokens_per_second: wps
      tokens_per_step: wpb
      samples_per_step: bsz
      step: num_updates
      learning_rate: lr
      gradient_norm: gnorm
      elapsed: wall
    needs: step
    derive: {_reported: step}
    examples:
      - line: "2026-03-01 10:00:50 | INFO | train_inner | epoch 002:    100 / 1200 loss=6.5, ppl=90.5, wps=51000, ups=2, wpb=25500, bsz=900.5, num_updates=1300, lr=0.0002, gnorm=1.1, train_wall=49, wall=700"
        gives: {epoch: 2, step: 1300, loss: 6.5, elapsed: 700, tokens_per_second: 51000, tokens_per_step: 25500, samples_per_step: 900.5}
      - line: '[2026-03-01 10:00:50,000][train_inner][INFO] - {"epoch": 2, "update": 1.083, "loss": "6.5", "num_updates": "1.2e+06", "lr": "0.0002", "wall": "700"}'
        gives: {step: 1200000, loss: 6.5}

  # An epoch's summary gives the mean loss of the epoch. That is the job's loss only if no line came from
  # inside the epoch, as when epochs are shorter than the logging interval.
  - event: step
    contains: [" | num_updates ", '"train_num_updates": ']
    match: 'epoch (?<epoch>\d+) \| loss |"train_num_updates"'
    fields:
      epoch_loss: [loss, train_loss]
      tokens_per_step: [wpb, train_wpb]
      samples_per_step: [bsz, train_bsz]
      step: [num_updates, train_num_updates]
      learning_rate: [lr, train_lr]
      elapsed: [wall, train_wall]
    needs: step
    derive: {loss: "if(1 - or(_reported, 0) > 0, epoch_loss)", _reported: "0"}
    examples:
      - line: "2026-03-01 10:30:25 | INFO | train | epoch 002 | loss 6.1 | ppl 68.6 | num_updates 2400 | lr 0.0003 | train_wall 590 | wall 1290"
        gives: {epoch: 2, step: 2400, epoch_loss: 6.1, loss: 6.1, elapsed: 1290}

  # In JSON, each key starts with the name of the subset.
  - event: eval_done
    contains: '_num_updates": '
    match: '\{"epoch": \d+, "[\w.-]+_loss": "?(?<validation_loss>[^",]+).*_num_updates": "?(?<step>[\d.e+]+)'
    examples:
      - line: '[2026-03-01 10:30:20,000][dev_other][INFO] - {"epoch": 2, "dev_other_loss": "5.25", "dev_other_num_updates": "2400"}'
        gives: {step: 2400, validation_loss: 5.25}

  - event: eval_start
    contains: 'begin validation on "'
    examples:
      - line: '2026-03-01 10:30:00 | INFO | fairseq_cli.train | begin validation on "valid" subset'

  - event: save_start
    contains: "Preparing to save checkpoint for epoch "
    match: '@ (?<step>\d+) updates'
    examples:
      - line: "2026-03-01 10:30:20 | INFO | fairseq.checkpoint_utils | Preparing to save checkpoint for epoch 2 @ 2400 updates"
        gives: {step: 2400}

  - event: save_done
    contains: ") (writing took "
    match: 'aved checkpoint (?<path>.+) \(epoch \d+ @ (?<step>\d+) updates.*\(writing took (?<duration>[\d.]+)'
    examples:
      - line: "2026-03-01 10:30:24 | INFO | fairseq.checkpoint_utils | Saved checkpoint ckpt/checkpoint2.pt (epoch 2 @ 2400 updates, score 5.25) (writing took 4.25 seconds)"
        gives: {step: 2400, duration: 4.25, path: ckpt/checkpoint2.pt}

  # Fine-tuning loads a checkpoint too, but resets the updates to 0, which is a start from scratch.
  - event: restore
    contains: "oaded checkpoint "
    match: 'oaded checkpoint (?<path>.+) \(epoch \d+ @ (?<step>\d+) updates\)'
    examples:
      - line: "2026-03-01 10:00:05 | INFO | fairseq.trainer | Loaded checkpoint ckpt/checkpoint_last.pt (epoch 3 @ 2400 updates)"
        gives: {step: 2400}

  - event: start
    contains: [" devices (GPUs/TPUs)", "| training on "]
    match: 'training on (?<gpus>\d+) (?:devices|GPUs)'
    once: true
    weak: true
    examples:
      - line: "2026-03-01 10:00:03 | INFO | fairseq_cli.train | training on 8 devices (GPUs/TPUs)"
        gives: {gpus: 8}

  - event: train_start
    contains: "o existing checkpoint found "
    match: '(?:\| |fairseq\.trainer\]\[INFO\] - )[Nn]o existing checkpoint found '
    derive: {step: "0"}
    examples:
      - line: "2026-03-01 10:00:04 | INFO | fairseq.trainer | No existing checkpoint found ckpt/checkpoint_last.pt"
        gives: {step: 0}

  # The configuration is one line. A limit of 0 is no limit.
  - event: values
    contains: ["'max_update': ", ", max_update="]
    match: "max_update(?:': |=)(?<total_steps>[1-9]\\d*)"
    weak: true
    examples:
      - line: "{'optimization': {'_name': None, 'max_epoch': 0, 'max_update': 50000}}"
        gives: {total_steps: 50000}

  - event: end
    contains: "done training in "
    match: 'done training in [\d.]+ seconds'
    weak: true
    examples:
      - line: "2026-03-01 12:00:00 | INFO | fairseq_cli.train | done training in 7190.2 seconds"

  - event: failure
    contains: "Minimum loss scale reached"
    reason: nan
    weak: true
    examples:
      - line: "FloatingPointError: Minimum loss scale reached (0.0001). Your loss is probably exploding."

  # NVIDIA's fork, in DeepLearningExamples.
  - event: step
    contains: "Transformer | epoch "
    match: '\| epoch (?<epoch>\d+) \| step (?<step>\d+) \|avg loss (?<loss>\S+) .*\|walltime (?<elapsed>[\d.]+)'
    fields: {tokens_per_second: tokens/s}
    examples:
      - line: "Transformer | epoch 0 | step 500 |avg loss 9.500 |avg tokens 4800.000 |tokens/s 35000.000 |walltime 80.250 |"
        gives: {step: 500, loss: 9.5, elapsed: 80.25, tokens_per_second: 35000}

  # The summary of the whole run gives the best validation loss as its "avg loss".
  - event: ignore
    contains: " | step RUN |"
    examples:
      - line: "Transformer | epoch 0 | step RUN |avg loss 4.500 |walltime 4400.000 |"

  - event: eval_done
    contains: ["Validation loss on subset ", "| Eval completed in: "]
    match: 'subset \S+: (?<validation_loss>\S+)|completed in: (?<duration>[\d.]+)s'
    weak: true
    examples:
      - line: "| Eval completed in: 35.50s | UNCASED BLEU 21.40"
        gives: {duration: 35.5}
