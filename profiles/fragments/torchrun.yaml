name: torchrun
description: >-
  Messages from torchrun and similar launchers. A launcher sees only the workers on its node, so most of its
  messages show that workers died but not why.
fragment: true
priority: 10

rules:
  - event: failure
    contains: "failed (exitcode: -9)"
    reason: killed
    examples:
      - line: "E0301 10:00:05.123000 4242 api.py:869] failed (exitcode: -9) local_rank: 1 (pid: 31) of binary: python"

  - event: failure
    contains:
      - Received 15 death signal
      - Received Signals.SIGTERM death signal
      - "got signal: 15"
      - "failed (exitcode: -15)"
      - Main process received SIGTERM
      - Terminating with signal 15
    reason: preempted
    role: signal
    examples:
      - line: "W0301 10:00:05.123000 4242 api.py:719] Received 15 death signal, shutting down workers"
      - line: "torch.distributed.elastic.multiprocessing.api.SignalException: Process 7 got signal: 15"
      - line: "LAUNCH INFO 2026-03-01 10:00:05,123 Terminating with signal 15"

  # SIGINT is Ctrl-C, and SIGHUP is a terminal that was closed.
  - event: failure
    contains: [" death signal, shutting down", " got signal: ", "Terminating with signal "]
    match: 'Received (?:[12]|Signals\.SIG(?:INT|HUP)) death|(?:got signal:|Terminating with signal) [12]\b'
    reason: killed
    role: signal
    examples:
      - line: "W0301 10:00:05.123000 4242 api.py:719] Received Signals.SIGINT death signal, shutting down workers"
      - line: "torch.distributed.elastic.multiprocessing.api.SignalException: Process 7 got signal: 1"

  - event: failure
    contains:
      - "failed (exitcode: "
      - will restart worker group
      - closing signal SIGTERM
      - ChildFailedError
      - "Killing subprocess "
      - "exits with return code = "
      - "subprocess.CalledProcessError: Command "
    reason: unknown
    role: hint
    examples:
      - line: "E0301 10:00:05.123000 4242 api.py:869] failed (exitcode: 1) local_rank: 2 (pid: 31) of binary: python"
      - line: "I0301 10:00:05.123000 4242 api.py:890] [default] Worker group FAILED. 2/3 attempts left; will restart worker group"
      - line: "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: "

  - event: failure
    contains: "Root Cause (first observed failure):"
    continues: '^(?:\s+\w+\s*:|\s*$)'
    fields: {node: host, rank: rank}
    reason: unknown
    role: hint
    examples:
      - line: |
          Root Cause (first observed failure):
            host      : n1
            rank      : 11 (local_rank: 3)
            exitcode  : 1 (pid: 31)
        gives: {node: n1, rank: 11}

  - event: end
    contains: [worker group successfully finished, " exits successfully."]
    examples:
      - line: "[2026-03-01 12:00:00,000] [INFO] [launch.py:460:main] Process 4242 exits successfully."

  - event: start
    contains: Setting OMP_NUM_THREADS environment variable for each process
    examples:
      - line: "W0301 10:00:00.100000 4242 run.py:982] Setting OMP_NUM_THREADS environment variable for each process to be 1 in default"
