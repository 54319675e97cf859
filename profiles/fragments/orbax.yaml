name: orbax
description: Orbax's checkpoint lines, under any framework that uses Orbax.
fragment: true
priority: 40

rules:
  - event: save_start
    match: '\] Saving checkpoint at step (?<step>\d+)'
    confirmed: sometimes
    examples:
      - line: "I0301 10:00:05.123456 1401 checkpoint_manager.py:1512] [process=0] Saving checkpoint at step 100"
        gives: {step: 100}

  - event: save_returned
    match: 'Finished blocking save in (?<duration>[\d.]+) seconds(?:.* (?:@|to) (?<path>\S*[^\s.]))?'
    examples:
      - line: "[process=0] Finished blocking save in 2.10 seconds. Continuing save @ /ckpt/100."
        gives: {duration: 2.1, path: /ckpt/100}

  - event: save_returned
    match: 'Finished blocking save\. Time taken: (?<duration>[\d.]+)'
    examples:
      - line: "Finished blocking save. Time taken: 2.100000s. Continuing background save to /ckpt/100."
        gives: {duration: 2.1}

  - event: save_done
    contains: [Save Finalize is done on all hosts, Finished synchronous save]
    match: '\[step=(?<step>\d+)\]'
    examples:
      - line: "[process=0][thread=save_finalize][step=100] CheckpointManager Save Finalize is done on all hosts."
        gives: {step: 100}

  - event: values
    match: '\[wait_until_finished\] Save Finalize thread \(.*\) failed'
    count: checkpoint_failures
    examples:
      - line: "[process=0][thread=MainThread][step=100][wait_until_finished] Save Finalize thread (save_finalize) failed."
