name: slurm
description: The messages that Slurm prints when it ends a job.
fragment: true
priority: 10

rules:
  - event: failure
    match: ' CANCELLED AT (?<time>\S+) DUE TO TIME LIMIT'
    reason: time_limit
    role: scheduler
    examples:
      - line: "slurmstepd: error: *** JOB 12 ON n1 CANCELLED AT 2026-03-01T10:00:05 DUE TO TIME LIMIT ***"
        gives: {time: "2026-03-01T10:00:05Z"}

  - event: failure
    match: ' CANCELLED AT (?<time>\S+) DUE TO (?:PREEMPTION|JOB REQUEUE)'
    reason: preempted
    role: scheduler
    examples:
      - line: "slurmstepd: error: *** STEP 12.0 ON n1 CANCELLED AT 2026-03-01T10:00:05 DUE TO PREEMPTION ***"

  # This line names the batch host and not the node that failed, so the rule captures no `node`.
  - event: failure
    match: ' CANCELLED AT (?<time>\S+) DUE TO NODE FAILURE'
    reason: hardware
    role: scheduler
    examples:
      - line: "slurmstepd: error: *** JOB 12 ON n1 CANCELLED AT 2026-03-01T10:00:05 DUE TO NODE FAILURE, SEE SLURMCTLD LOG FOR DETAILS ***"

  - event: failure
    match: ' CANCELLED AT (?<time>\S+) DUE TO TASK FAILURE'
    reason: unknown
    role: hint
    examples:
      - line: "error: *** STEP 12.1 ON n1 CANCELLED AT 2026-03-01T10:00:05 DUE TO TASK FAILURE ***"

  # A job that is cancelled with no reason, or by a signal, was ended with scancel. The same line for a job
  # step (the next rule) proves less, because srun also cancels a step when one of its tasks fails.
  - event: failure
    match: '\*\*\* JOB .* CANCELLED AT (?<time>\S+)'
    reason: killed
    role: scheduler
    examples:
      - line: "slurmstepd: error: *** JOB 12 ON n1 CANCELLED AT 2026-03-01T10:00:05 ***"

  - event: failure
    match: ' CANCELLED AT (?<time>\S+)'
    reason: killed
    role: signal
    examples:
      - line: "slurmstepd: error: *** STEP 12.0 ON n1 CANCELLED AT 2026-03-01T10:00:05 DUE to SIGNAL Terminated ***"

  - event: failure
    contains: [oom_kill event, oom-kill event]
    reason: oom
    examples:
      - line: "slurmstepd: error: Detected 1 oom_kill event in StepId=12.0. Some of the step tasks have been OOM Killed."

  - event: failure
    match: 'srun: error: (?<node>[^\s:]+): tasks? (?<rank>\d+)[\d,-]*: Out Of Memory'
    reason: oom
    examples:
      - line: "srun: error: n1: task 3: Out Of Memory"
        gives: {node: n1, rank: 3}

  - event: failure
    match: 'srun: error: \S+ tasks? [\d,-]+: '
    reason: unknown
    role: hint
    examples:
      - line: "srun: error: n1: tasks 3,5: Killed"
