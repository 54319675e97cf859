name: ranks
description: >-
  Lines about single ranks: where they run, which of them are slow, and which waited in a collective that timed
  out.
fragment: true
# A `collective` line adds to the failure that it shows, so this comes after the fragment `failures`.
priority: -1

rules:
  - event: rank_layout
    contains: "using world size: "
    match: 'using world size: (?<world_size>\d+), .*pipeline-model-parallel size: (?<pipeline_stages>\d+)'
    examples:
      - line: "using world size: 16, data-parallel size: 4, tensor-model-parallel size: 2, pipeline-model-parallel size: 2"
        gives: {world_size: 16, pipeline_stages: 2}

  # With this option of Megatron's, the ranks of a pipeline stage are not consecutive.
  - event: rank_layout
    match: 'use_tp_pp_dp_mapping \.+ True'
    derive: {pipeline_stages: "0"}
    examples:
      - line: "  use_tp_pp_dp_mapping ............................ True"

  - event: rank_layout
    contains: " - Init START"
    match: '^(?:\[[^\]]*\] )?(?<node>[\w.-]+):\d+:\d+ .* rank (?<rank>\d+) nranks (?<group_size>\d+) '
    examples:
      - line: "n2:42:99 [3] NCCL INFO comm 0x55d0 rank 11 nranks 64 cudaDev 3 busId 7000 commId 0x9f - Init START"
        gives: {node: n2, rank: 11, group_size: 64}

  # torchrun's summary lists the workers that it stopped, which includes any that hung.
  - event: rank_layout
    contains: "  host      : "
    continues: '^\s+rank\s+:'
    fields: {node: host, rank: rank}
    examples:
      - line: |2
            host      : n2
            rank      : 11 (local_rank: 3)
        gives: {node: n2, rank: 11}

  # PyTorch also prints COALESCED for a batch of sends and receives.
  - event: collective
    match: 'Watchdog caught collective operation timeout: WorkNCCL\(SeqNum=\d+, OpType=(?:SEND|RECV|COALESCED)'
    derive: {point_to_point: "1"}
    examples:
      - line: "[rank9]:[E301 10:10:05.100000 ProcessGroupNCCL.cpp:694] [Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=8, OpType=RECV, NumelIn=64)"

  - event: collective
    contains: Watchdog caught collective operation timeout
    match: '\[Rank (?<group_rank>\d+)\] Watchdog caught[^(]*\(SeqNum=(?<collective>\d+), OpType=(?<operation>\w+)'
    examples:
      - line: "[rank9]:[E301 10:10:05.100000 ProcessGroupNCCL.cpp:694] [Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=8, OpType=ALLREDUCE, NumelIn=64)"
        gives: {group_rank: 1, collective: 8, operation: ALLREDUCE}

  # Only the default group has all ranks. `PG ID` differs from rank to rank, so a group goes by its name or GUID.
  - event: collective
    contains: ["detected by watchdog at work", "Timeout at NCCL work: "]
    match: '\[PG (?:ID \d+ PG GUID )?0 ?(?:\(default_pg\) )?Rank (?<rank>\d+)\] .*?(?:at work(?: sequence id)?|at NCCL work): (?<world_collective>\d+)'
    examples:
      - line: "[E301 10:10:05.100000 ProcessGroupNCCL.cpp:2290] [PG ID 0 PG GUID 0(default_pg) Rank 9]  failure detected by watchdog at work sequence id: 8 PG status: last enqueued work: 9, last completed work: 7"
        gives: {rank: 9, world_collective: 8}
      - line: "[E301 10:10:05.100000 ProcessGroupNCCL.cpp:1709] [PG 0 (default_pg) Rank 9] Timeout at NCCL work: 8, last enqueued NCCL work: 9, last completed NCCL work: 7."
        gives: {rank: 9, world_collective: 8}

  - event: collective
    match: 'Rank (?<rank>\d+)\] Received a dump signal due to a collective timeout from this local rank'
    examples:
      - line: "[PG ID 0 PG GUID 0(default_pg) Rank 9] Received a dump signal due to a collective timeout from this local rank and we will try our best"
        gives: {rank: 9}

  # Ranks that did not time out print this too. Its counters are the default group's, whichever group timed out.
  - event: collective
    contains: dump signal due to a collective timeout
    match: '\(default_pg\) Rank (?<rank>\d+)\] Received a dump signal .* Last enqueued NCCL work: (?<last_joined>-?\d+)'
    examples:
      - line: "[PG ID 0 PG GUID 0(default_pg) Rank 4] Received a dump signal due to a collective timeout from  rank 9 and we will try our best to dump the debug info. Last enqueued NCCL work: 7, last completed NCCL work: 7."
        gives: {rank: 4, last_joined: 7}

  - event: collective
    contains: ["Operation timed out after ", " due to timeout - "]
    match: '\[TC\]\[rank=(?<group_rank>\d+)\]'
    examples:
      - line: "[rank9]:[E301 10:10:05.100000 Work.cpp:90] [TC][rank=1][name=5] Operation timed out after 600000 ms"
        gives: {group_rank: 1}

  - event: collective
    match: 'Timed out waiting \d+ms for '
    examples:
      - line: "[rank1]: RuntimeError: [unbound_buffer.cc:78] Timed out waiting 20000ms for recv operation to complete"

  - event: collective
    match: 'Rank (?<group_rank>\d+) successfully reached monitoredBarrier'
    examples:
      - line: "[rank3]: RuntimeError: Rank 3 successfully reached monitoredBarrier, but received errors while waiting for send/recv from rank 0."
        gives: {group_rank: 3}

  - event: collective
    match: 'Ranks? (?<missing_ranks>[\d, ]+) failed to pass monitoredBarrier'
    derive: {group_rank: "0"}
    examples:
      - line: "[rank0]: RuntimeError: [Rank 0]: Ranks 1, 3 failed to pass monitoredBarrier in 20000 ms"
        gives: {missing_ranks: "1, 3"}

  # The report of TORCH_NCCL_DESYNC_DEBUG=1.
  - event: collective
    match: '\[(?<missing_ranks>[\d, ]+)\] finished collective #\d+, but didn.t join'
    examples:
      - line: "     [5, 6] finished collective #7, but didn't join collective #8 (count from 1)"
        gives: {missing_ranks: "5, 6"}

  # Megatron's timers, with --timing-log-level 2 and --timing-log-option all. Its other timers include waiting
  # for other ranks, so the slow rank has the shortest of those.
  - event: rank_timer
    timer: forward-compute
    contains: "  forward-compute:"
    continues: &megatron_row '^\s+rank +\d+: '
    each: &megatron_time 'rank +(?<rank>\d+): (?<duration>[\d.]+)'
    units: {duration: ms}
    by_stage: true
    examples:
      - line: |2
            forward-compute:
               rank  0: 250.00
               rank  1: 500.00
        gives: {rows: "0=0.25 1=0.5"}

  - event: rank_timer
    timer: backward-compute
    contains: "  backward-compute:"
    continues: *megatron_row
    each: *megatron_time
    units: {duration: ms}
    by_stage: true
    examples:
      - line: "  backward-compute:"

  - event: rank_timer
    timer: batch-generator
    contains: "  batch-generator:"
    continues: *megatron_row
    each: *megatron_time
    units: {duration: ms}
    by_stage: true
    examples:
      - line: "  batch-generator:"

  # Megatron's --log-straggler names the fastest and the slowest rank, however little they differ. It times the
  # forward pass, which is about a third of a step.
  - event: straggler_report
    timer: the forward pass
    contains: "| MnRtt/Rnk: "
    also: true
    each: 'M[nx]Rtt/Rnk: (?<duration>[\d.]+)ms/(?<rank>\d+)'
    fields: {_forward: MnRtt/Rnk}
    units: {duration: ms, _forward: ms}
    derive: {step_time: 3 * _forward}
    by_stage: true
    examples:
      - line: &megatron_report "[2026-03-01 10:00:05] | MnRtt/Rnk: 500.00ms/2 | MxRtt/Rnk: 750.00ms/7 | MnDRtt/Rnk: 125.00ms/1 | MxDRtt/Rnk: 250.00ms/4 | MnEtpt/Rnk: 200.00TF/7"
        gives: {rows: "2=0.5 7=0.75", step_time: 1.5}

  - event: straggler_report
    timer: fetching batches
    contains: "| MnRtt/Rnk: "
    each: 'M[nx]DRtt/Rnk: (?<duration>[\d.]+)ms/(?<rank>\d+)'
    fields: {_forward: MnRtt/Rnk}
    units: {duration: ms, _forward: ms}
    derive: {step_time: 3 * _forward}
    by_stage: true
    examples:
      - line: *megatron_report
        gives: {rows: "1=0.125 4=0.25"}

  # NVRx compares the same kernels on each rank, so pipeline stages do not matter to it.
  - event: straggler_report
    timer: GPU speed
    contains: "GPU relative performance:"
    continues: '^\s*(?:(?:Worst|Best) performing |Rank=)'
    each: 'Rank=(?<rank>\d+) Node=(?<node>\S+) Score=(?<score>[\d.]+)'
    examples:
      - line: |
          GPU relative performance:
           Worst performing 1/16 ranks:
            Rank=11 Node=n2 Score=0.50
        gives: {rows: "11@n2=2"}

  - event: straggler_report
    timer: &relative being slower than other GPUs
    contains: "STRAGGLER DETECTION WARNING: Some GPUs have worse"
    each: &nvrx_rank 'StragglerId\(rank=(?<rank>\d+), node=''(?<node>[^'']+)'''
    examples:
      - line: "STRAGGLER DETECTION WARNING: Some GPUs have worse relative performance. Affected ranks: {StragglerId(rank=11, node='n2'), StragglerId(rank=3, node='n1')}"
        gives: {rows: "11@n2=1 3@n1=1"}

  - event: straggler_report
    timer: &individual being slower than before
    contains: "STRAGGLER DETECTION WARNING: Some GPUs performance dropped"
    each: *nvrx_rank
    examples:
      - line: "STRAGGLER DETECTION WARNING: Some GPUs performance dropped. Affected ranks: {StragglerId(rank=11, node='n2')}"
        gives: {rows: "11@n2=1"}

  # This line ends each report. It names no rank, so a warning that is not repeated before the next one is over.
  - event: straggler_report
    timer: *relative
    contains: "Straggler report processing time"
    also: true
    examples:
      - line: "Straggler report processing time: 0.020 sec."

  - event: straggler_report
    timer: *individual
    contains: "Straggler report processing time"
    examples:
      - line: "Straggler report processing time: 0.020 sec."
