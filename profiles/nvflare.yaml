name: nvflare
description: >-
  NVIDIA FLARE. A step is a round on the server, and a training task on a client. The identity field of each
  line names the site.
priority: 75
wraps: true
zero_based: true
advice:
  steps: Include the server's log, since only the server prints rounds.
  step_numbers: Include the server's log, since only the server prints rounds.
  saves: Include the server's log, since only the server prints checkpoints.

# These variables carry state from one line to the next:
#   _round       the number of the latest round
#   _unreported  1 until that round has been counted as a step
#   _aborted     1 once training has been aborted
#   _loaded      1 once the initial model has been loaded
# `_in_round`, `_training`, `_running`, `_in_workflow` and `_in_task` are 1 while the phase of that name is
# open.
rules:
  # FedAvg does not log the end of a round. A round counts as finished when the server starts to save the
  # model, the next round starts, or training ends.
  - event: step
    contains: [Start persist model on server, Finished FedAvg., "Round "]
    match: 'Start persist|Finished FedAvg|Round \d+ (?:started|finished)\.'
    when: _unreported
    derive: {step: _round, _unreported: "0"}
    stamped_above: true
    also: true
    weak: true
    examples:
      - line: "[identity=server, run=j1] - Start persist model on server"

  - event: phase_end
    phase: round
    outcome: done
    contains: [Finished FedAvg., "Round "]
    match: 'Finished FedAvg|Round \d+ (?:started|finished)\.'
    fields: {site: identity}
    when: _in_round
    derive: {_in_round: "0"}
    stamped_above: true
    also: true
    weak: true
    examples:
      - line: "[identity=server, run=j1] - Finished FedAvg."

  - event: phase_start
    phase: round
    contains: "Round "
    match: 'Round (?<key>(?<_number>\d+)) started\.'
    fields: {site: identity}
    derive: {_round: _number, _in_round: "1", _unreported: "1"}
    stamped_above: true
    weak: true
    examples:
      - line: "[identity=server, run=j1] - Round 3 started."

  - event: phase_end
    phase: round
    outcome: aborted
    contains: [Abort signal received. Exiting at round, Abort signal triggered. Finishing FedAvg]
    fields: {site: identity}
    when: _in_round
    derive: {_in_round: "0", _unreported: "0"}
    also: true
    examples:
      - line: "[identity=server, run=j1] - Abort signal received. Exiting at round"

  - event: phase_end
    phase: training
    outcome: aborted
    contains: [Abort signal received. Exiting at round, Abort signal triggered. Finishing FedAvg]
    fields: {site: identity}
    when: _training
    derive: {_training: "0", _aborted: "1"}
    also: true
    examples:
      - line: "[identity=server, run=j1] - Abort signal received. Exiting at round"

  - event: failure
    reason: killed
    role: signal
    contains: [Abort signal received. Exiting at round, Abort signal triggered. Finishing FedAvg]
    examples:
      - line: "[identity=server, run=j1] - Abort signal received. Exiting at round"

  - event: train_start
    contains: [Start FedAvg., Beginning ScatterAndGather training phase]
    stamped_above: true
    also: true
    examples:
      - line: "[identity=server, run=j1] - Start FedAvg."

  - event: phase_start
    phase: training
    contains: [Start FedAvg., Beginning ScatterAndGather training phase]
    fields: {site: identity}
    derive: {_training: "1", _aborted: "0"}
    stamped_above: true
    examples:
      - line: "[identity=server, run=j1] - Start FedAvg."

  - event: phase_end
    phase: training
    outcome: done
    contains: [Finished FedAvg., Finished ScatterAndGather Training]
    fields: {site: identity}
    when: or(_training, 1)
    derive: {_training: "0"}
    stamped_above: true
    also: true
    examples:
      - line: "[identity=server, run=j1] - Finished FedAvg."

  - event: end
    contains: [Finished FedAvg., Finished ScatterAndGather Training]
    when: 1 - or(_aborted, 0)
    stamped_above: true
    examples:
      - line: "[identity=server, run=j1] - Finished FedAvg."

  - event: save_start
    contains: Start persist model on server
    examples:
      - line: "[identity=server, run=j1] - Start persist model on server"

  - event: save_done
    contains: End persist model on server
    examples:
      - line: "[identity=server, run=j1] - End persist model on server"

  - event: values
    match: 'new best validation metric at round \d+: (?<best_validation_metric>\S+)'
    examples:
      - line: "[identity=server, run=j1] - new best validation metric at round 1: 0.75"

  # A client does not log the start or end of training, so the start and end of its run stand in for them.
  - event: train_start
    contains: client runner started
    when: 1 - or(_training, 0)
    derive: {_aborted: "0"}
    also: true
    examples:
      - line: "[identity=site-1, run=j1] - client runner started"

  - event: end
    contains: "- END_RUN fired"
    when: _running * (1 - or(_aborted, 0)) * (1 - or(_training, 0))
    also: true
    examples:
      - line: "[identity=site-1, run=j1] - END_RUN fired"

  - event: failure
    contains: Received command to abort job
    reason: killed
    role: signal
    when: _running
    also: true
    examples:
      - line: "[identity=site-1, run=j1] - Received command to abort job"

  - event: start
    contains: [Server runner starting, client runner started]
    also: true
    examples:
      - line: "[identity=server, run=j1] - Server runner starting"

  - event: phase_start
    phase: run
    contains: [Server runner starting, client runner started]
    fields: {site: identity}
    derive: {_running: "1"}
    examples:
      - line: "[identity=server, run=j1] - Server runner starting"

  # "asked to abort" is also printed after a run that ended normally, so the rule applies only while a run is
  # open.
  - event: phase_end
    phase: run
    outcome: aborted
    contains: [Aborting current RUN due to FATAL_SYSTEM_ERROR, Stopped ClientRunner due to FATAL_SYSTEM_ERROR, Received command to abort job, asked to abort - triggered abort_signal]
    fields: {site: identity}
    when: _running
    derive: {_running: "0"}
    also: true
    examples:
      - line: "[identity=server, run=j1] - Aborting current RUN due to FATAL_SYSTEM_ERROR"

  - event: failure
    reason: exception
    contains: [Aborting current RUN due to FATAL_SYSTEM_ERROR, Stopped ClientRunner due to FATAL_SYSTEM_ERROR]
    examples:
      - line: "[identity=server, run=j1] - Aborting current RUN due to FATAL_SYSTEM_ERROR"

  - event: phase_end
    phase: run
    outcome: done
    contains: "- END_RUN fired"
    fields: {site: identity}
    when: _running
    derive: {_running: "0"}
    examples:
      - line: "[identity=server, run=j1] - END_RUN fired"

  - event: phase_start
    phase: workflow
    match: 'starting workflow (?<key>\S+) \(<class'
    fields: {site: identity}
    derive: {_in_workflow: "1"}
    examples:
      - line: "[identity=server, run=j1] - starting workflow controller (<class 'FedAvg'>) ..."

  - event: phase_end
    phase: workflow
    outcome: failed
    match: 'Exception in workflow (?<key>[^\s:]+): '
    fields: {site: identity}
    derive: {_in_workflow: "0"}
    weak: true
    examples:
      - line: "[identity=server, run=j1] - Exception in workflow controller: ValueError"

  - event: phase_end
    phase: workflow
    outcome: aborted
    contains: " finalizing ..."
    match: 'Workflow: (?<key>\S+) finalizing'
    fields: {site: identity}
    when: _aborted
    weak: true
    examples:
      - line: "[identity=server, run=j1] - Workflow: controller finalizing ..."

  - event: phase_end
    phase: workflow
    outcome: done
    contains: " finalizing ..."
    match: 'Workflow: (?<key>\S+) finalizing'
    fields: {site: identity}
    when: or(_in_workflow, 1)
    weak: true
    examples:
      - line: "[identity=server, run=j1] - Workflow: controller finalizing ..."

  - event: phase_start
    phase: job
    contains: " for clients: "
    match: 'Started run: (?<key>\S+) for clients'
    fields: {site: identity}
    examples:
      - line: "[identity=server, run=j1] - Started run: j1 for clients: site-1,site-2"

  - event: phase_end
    phase: job
    outcome: done
    match: 'Finished running job: ?(?<key>\S+)'
    fields: {site: identity}
    weak: true
    examples:
      - line: "[identity=server, run=j1] - Finished running job:j1"

  - event: phase_end
    phase: job
    outcome: cancelled
    match: 'Stop the job run: (?<key>\S+)'
    fields: {site: identity}
    weak: true
    examples:
      - line: "[identity=server, run=j1] - Stop the job run: j1"

  - event: phase_end
    phase: job
    outcome: failed
    match: '(?:Fail the job run: |Failed to run the Job \()(?<key>[^\s)]+)'
    fields: {site: identity}
    weak: true
    examples:
      - line: "[identity=server, run=j1] - Fail the job run: j1"

  - event: phase_start
    phase: aggregation
    contains: Start aggregation.
    fields: {site: identity}
    weak: true
    examples:
      - line: "[identity=server, run=j1] - Start aggregation."

  - event: phase_end
    phase: aggregation
    outcome: done
    contains: End aggregation.
    fields: {site: identity}
    weak: true
    also: true
    examples:
      - line: "[identity=server, run=j1] - End aggregation."

  - event: phase
    phase: after_aggregation
    contains: End aggregation.
    fields: {site: identity}
    weak: true
    examples:
      - line: "[identity=server, run=j1] - End aggregation."

  - event: phase_end
    phase: pull_task
    outcome: done
    contains: "Received from server. getTask: "
    match: 'getTask: \w+ size: .* time: (?<duration>[\d.]+) seconds'
    fields: {site: identity}
    examples:
      - line: "[identity=site-1, run=j1] - Received from server. getTask: train size: 1.2KB (1226 Bytes) time: 0.11 seconds"

  - event: phase_start
    phase: train
    contains: "got task assignment: name=train,"
    match: 'id=(?<key>\S+)$'
    fields: {site: identity}
    also: true
    examples:
      - line: "[identity=site-1, run=j1] - got task assignment: name=train, id=t7"

  - event: phase_start
    phase: task_execution
    match: 'got task assignment: name=[^,]+, id=(?<key>\S+)'
    fields: {site: identity}
    derive: {_in_task: "1"}
    examples:
      - line: "[identity=site-1, run=j1] - got task assignment: name=train, id=t7"

  - event: step
    contains: finished processing task
    match: 'task_name=train,'
    also: true
    examples:
      - line: "[identity=site-1, run=j1, task_name=train, task_id=t7] - finished processing task"

  - event: phase_end
    phase: train
    outcome: done
    contains: finished processing task
    match: 'task_name=train,'
    fields: {site: identity, key: task_id}
    also: true
    examples:
      - line: "[identity=site-1, run=j1, task_name=train, task_id=t7] - finished processing task"

  - event: phase_end
    phase: task_execution
    outcome: done
    contains: finished processing task
    fields: {site: identity, key: task_id}
    derive: {_in_task: "0"}
    weak: true
    examples:
      - line: "[identity=site-1, run=j1, task_name=train, task_id=t7] - finished processing task"

  - event: phase_end
    phase: task_execution
    outcome: aborted
    contains: fired ABORT_TASK event
    fields: {site: identity}
    when: _in_task
    examples:
      - line: "[identity=site-1, run=j1] - fired ABORT_TASK event"

  - event: phase_start
    phase: send_task_result
    contains: start to send task result to
    fields: {site: identity, key: task_id}
    examples:
      - line: "[identity=site-1, run=j1, task_name=train, task_id=t7] - start to send task result to"

  - event: phase_end
    phase: send_task_result
    outcome: done
    contains: task result sent to
    fields: {site: identity, key: task_id}
    weak: true
    examples:
      - line: "[identity=site-1, run=j1, task_name=train, task_id=t7] - task result sent to"

  - event: phase_end
    phase: send_task_result
    outcome: failed
    contains: failed to send task result to
    fields: {site: identity, key: task_id}
    examples:
      - line: "[identity=site-1, run=j1, task_name=train, task_id=t7] - failed to send task result to"

  - event: phase_end
    phase: send_task_result
    outcome: aborted
    contains: "job aborted: stopped trying to send result"
    fields: {site: identity, key: task_id}
    examples:
      - line: "[identity=site-1, run=j1, task_name=train, task_id=t7] - job aborted: stopped trying to send result"

  - event: phase
    phase: before_train_task
    contains: "assigned task to client "
    match: ': name=train,'
    fields: {site: identity}
    also: true
    examples:
      - line: "[identity=server, run=j1] - assigned task to client site-1: name=train, id=t7"

  # The start of this phase is logged only at DEBUG level, and for every poll, so only its end is read.
  - event: phase_end
    phase: process_task
    outcome: done
    match: 'assigned task to client \S+: name=[^,]+, id=(?<key>\S+)'
    fields: {site: identity}
    examples:
      - line: "[identity=server, run=j1] - assigned task to client site-1: name=train, id=t7"

  - event: phase_start
    phase: process_submission
    match: 'got result from client \S+ for task: name=[^,]+, id=(?<key>\S+)'
    fields: {site: identity}
    examples:
      - line: "[identity=server, run=j1] - got result from client site-1 for task: name=train, id=t7"

  - event: phase_end
    phase: process_submission
    outcome: done
    contains: finished processing client result by
    fields: {site: identity, key: task_id}
    examples:
      - line: "[identity=server, run=j1, task_name=train, task_id=t7] - finished processing client result by"

  - event: phase_end
    phase: process_submission
    outcome: failed
    contains: Error processing client result by
    fields: {site: identity, key: task_id}
    examples:
      - line: "[identity=server, run=j1, task_name=train, task_id=t7] - Error processing client result by"

  # Filters are logged only when they fail.
  - event: phase_end
    phase: data_filter
    outcome: failed
    contains: [processing error in task data filter, Processing error from Task Data Filters]
    fields: {site: identity}
    examples:
      - line: "[identity=server, run=j1] - processing error in task data filter"

  - event: phase_end
    phase: result_filter
    outcome: failed
    contains: [processing error in task result filter, Processing error in Task Result Filter]
    fields: {site: identity}
    examples:
      - line: "[identity=server, run=j1] - processing error in task result filter"

  - event: phase_end
    phase: unknown_task_result
    outcome: done
    contains: "Result of unknown task "
    fields: {site: identity}
    examples:
      - line: "[identity=server, run=j1] - Result of unknown task "

  - event: phase_end
    phase: unknown_task_result
    outcome: dropped
    contains: [Ignoring result from unknown task, Dropped result of unknown task]
    fields: {site: identity}
    examples:
      - line: "[identity=server, run=j1] - Ignoring result from unknown task"

  - event: phase
    phase: job_scheduled
    contains: " from the scheduler to run"
    fields: {site: identity}
    examples:
      - line: "[identity=server, run=j1] - Got the job: j1 from the scheduler to run"

  - event: phase
    phase: resource_check
    contains: "Try to schedule job "
    fields: {site: identity}
    weak: true
    examples:
      - line: "[identity=server, run=j1] - Try to schedule job j1, get result: (scheduled)."

  - event: phase
    phase: deployed_to_server
    contains: "deployed to the server for job: "
    fields: {site: identity}
    examples:
      - line: "[identity=server, run=j1] - deployed to the server for job: "

  - event: phase
    phase: deployed_to_client
    contains: "to be deployed to the clients: "
    fields: {site: identity}
    examples:
      - line: "[identity=server, run=j1] - to be deployed to the clients: "

  - event: phase
    phase: initial_model_loaded
    contains: loading initial model from persistor
    fields: {site: identity}
    derive: {_loaded: "1"}
    examples:
      - line: "[identity=server, run=j1] - loading initial model from persistor"

  - event: phase
    phase: initial_model_loaded
    contains: "Loaded initial model: "
    fields: {site: identity}
    when: 1 - or(_loaded, 0)
    weak: true
    examples:
      - line: "[identity=server, run=j1] - Loaded initial model: "

  - event: phase
    phase: best_model_received
    contains: "Saved client model "
    fields: {site: identity}
    weak: true
    examples:
      - line: "[identity=server, run=j1] - Saved client model "
