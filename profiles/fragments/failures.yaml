name: failures
description: >-
  Error messages that show why a training process died. The first matching rule decides the reason, so
  specific rules come before general ones. An error that is followed by more steps was harmless, and is
  discarded.
fragment: true
priority: 0

rules:
  # Python prints these tracebacks from destructors, exit handlers and its logger, and then keeps running.
  - event: ignore
    contains:
      - Exception ignored in
      - Exception ignored while
      - Exception ignored on
      - Error in atexit._run_exitfuncs
      - "--- Logging error ---"
    continues: '^(?:Traceback|\s|$|During handling|The above exception|[\w.]+(?:Error|Exception)\b)'
    examples:
      - line: |
          Exception ignored in: <function Pool.__del__ at 0x7f00>
          Traceback (most recent call last):
            File "pool.py", line 271, in __del__
          AttributeError: 'NoneType' object has no attribute 'dumps'

  # Background threads, such as those of Weights & Biases, often outlive their connections at exit. Any other
  # error in a thread is still read.
  - event: ignore
    contains: ["Exception in thread ", "Thread HandlerThread:", "Thread SenderThread:", "Thread WriterThread:"]
    continues: '^(?:Traceback|\s|$|During handling|(?:EOF|BrokenPipe|Connection\w+)Error|OSError: (?:handle is closed|\[Errno 9\])|Exception: The wandb)'
    examples:
      - line: |
          Exception in thread NetStatThr:
          Traceback (most recent call last):
            File "sock_client.py", line 130, in _sendall_with_error_handle
          BrokenPipeError: [Errno 32] Broken pipe

  # multiprocessing prints these when it cannot remove a temporary directory on NFS, or has already freed some
  # shared memory.
  - event: ignore
    contains: [", in _run_finalizers", 'multiprocessing/resource_tracker.py", line']
    continues: '^(?:Traceback|\s|OSError: \[Errno (?:16|39)\]|FileNotFoundError: (?:[^'']*$|.*pymp-)|KeyError: ''/)'
    examples:
      - line: |2
            File "/usr/lib/python3.12/multiprocessing/util.py", line 303, in _run_finalizers
              finalizer()
          OSError: [Errno 16] Device or resource busy: '.nfs0001'

  # A warning may quote an error that the program has caught, or that it only fears.
  - event: ignore
    contains: ["UserWarning: ", "FutureWarning: ", "RuntimeWarning: ", "DeprecationWarning: "]
    examples:
      - line: "tuner.py:40: UserWarning: CUDA out of memory, trying a smaller batch"

  # A traceback quotes the source of each frame, which may name any error.
  - event: ignore
    contains: [MemoryError, ResourceExhaustedError]
    match: '^\s+(?:except|raise|if) '
    examples:
      - line: "    except torch.cuda.OutOfMemoryError:"

  - event: failure
    contains:
      - CUDA out of memory
      - HIP out of memory
      - NPU out of memory
      - XPU out of memory
      - MPS backend out of memory
      - Ran out of memory in memory space
      - "CUDA error: out of memory"
      - "CUDA Error: out of memory"
      - "CUDA driver error: out of memory"
      - "Triton Error [CUDA]: out of memory"
      - "Cuda failure 2 'out of memory'"
      - CUBLAS_STATUS_ALLOC_FAILED
      - "RESOURCE_EXHAUSTED: "
      - "DefaultCPUAllocator: can't allocate memory"
      - "is killed by signal: Killed"
      - MemoryError
      - ResourceExhaustedError
      - OOM when allocating tensor
      - due to the node running low on memory
      - std::bad_alloc
      - "[Errno 12] Cannot"
    reason: oom
    examples:
      - line: "[rank3]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."
      - line: "RuntimeError: DataLoader worker (pid 42) is killed by signal: Killed."
      - line: "RuntimeError: XLA:TPU compile permanent error. Ran out of memory in memory space hbm."

  - event: failure
    contains:
      - uncorrectable ECC error
      - uncorrectable NVLink error
      - unspecified launch failure
      - has fallen off the bus
      - "NVRM: Xid (PCI"
    reason: hardware
    examples:
      - line: "RuntimeError: CUDA error: uncorrectable ECC error encountered"

  - event: failure
    contains:
      - found NaN in local
      - found Inf in local
      - Aborting training due to NaN loss
      - Aborting training due to Inf loss
      - nan loss encountered at step
      - Loss or gradient norm is not finite
    fields: {rank: Rank, node: node}
    reason: nan
    examples:
      - line: "AssertionError: Rank 5: found NaN in local forward loss calculation. Device: 5, node: n1"
        gives: {rank: 5, node: n1}

  - event: failure
    contains: [Error, Exception]
    match: '^[\w.]*(?:Error|Exception): (?i:.*\b(?:loss|gradients?|grad.norm)\b.*\b(?:nan|not finite|non-finite)\b|.*\b(?:nan|non-finite)\b.*\b(?:loss|gradients?)\b)'
    reason: nan
    examples:
      - line: "FloatingPointError: loss is nan at step 190"

  # These vague messages are all that PyTorch's zip writer prints when it cannot write a checkpoint file.
  - event: failure
    contains: [" cannot be opened", "] . unexpected pos "]
    match: '^RuntimeError: (?:File .* cannot be opened|.*unexpected pos)'
    reason: storage
    examples:
      - line: "RuntimeError: File out/ckpt.pt cannot be opened."

  - event: failure
    contains:
      - No space left on device
      - Disk quota exceeded
      - "OSError: Not enough disk space"
      - PytorchStreamWriter failed writing file
    reason: storage
    examples:
      - line: "OSError: [Errno 28] No space left on device"

  - event: failure
    contains: ["Preemption detected, saving checkpoint", due to preemption]
    reason: preempted
    role: signal
    examples:
      - line: Preemption detected, saving checkpoint and exiting

  - event: failure
    contains: SIGTERM
    match: '(?i)(?:received|caught|got) (?:signal:? )?SIGTERM|SIGTERM (?:signal )?received|"signal": ?"SIGTERM"'
    reason: preempted
    role: signal
    examples:
      - line: "[rank: 0] Received SIGTERM: 15"

  - event: failure
    contains:
      - Watchdog caught collective operation timeout
      - "watchdog got stuck for"
      - dump signal due to a collective timeout
      - " due to timeout - "
    match: 'Watchdog caught(?:.* ran for (?<duration>\d+) milli)?|watchdog got stuck|dump signal|Aborting process on rank'
    units: {duration: ms}
    reason: hang
    role: echo
    examples:
      - line: "[E301 10:10:05.100000 ProcessGroupNCCL.cpp:694] [Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=8, OpType=ALLREDUCE) ran for 600030 milliseconds before timing out."
        gives: {duration: 600.03}
      - line: "[TC][rank=1][name=default] Aborting process on rank 1 due to timeout - timeout watchdog detected operation timeout"

  - event: failure
    contains: [Timed out waiting, "Operation timed out after ", failed to pass monitoredBarrier]
    match: '(?:Timed out waiting|\] Operation timed out after|failed to pass monitoredBarrier in) (?<duration>\d+)(?:ms for| ms)'
    units: {duration: ms}
    reason: hang
    role: echo
    examples:
      - line: "[E301 10:10:05.100000 Work.cpp:90] [TC][rank=1][name=default] Operation timed out after 600000 ms"
        gives: {duration: 600}
      - line: "RuntimeError: [unbound_buffer.cc:78] Timed out waiting 20000ms for recv operation to complete"
      - line: "RuntimeError: [Rank 0]: Rank 2 failed to pass monitoredBarrier in 20000 ms"

  # The ranks that did reach a monitored barrier print this, whether another rank hung or died.
  - event: failure
    contains: successfully reached monitoredBarrier
    reason: unknown
    role: echo
    examples:
      - line: "RuntimeError: Rank 3 successfully reached monitoredBarrier, but received errors while waiting for send/recv from rank 0."

  # Survivors also print these network errors when a peer dies. As echoes, they count as the cause only if no
  # rank logged a root cause.
  - event: failure
    contains:
      - ncclRemoteError
      - remote process exited or there was a network error
      - "NET/IB : Got completion from peer"
      - "NET/IB: Got completion from peer"
    reason: network
    role: echo
    examples:
      - line: "n1:10:20 [0] transport/net_ib.cc:1698 NCCL WARN NET/IB : Got completion from peer 10.0.0.2<4000> with status=12 opcode=0 len=0 vendor err 129"

  # PyTorch's warnings that the TCPStore has gone are left out. Ranks print them whenever rank 0 exits first.
  - event: failure
    contains:
      - Connection closed by peer
      - DistNetworkError
      - DistBackendError
      - NCCL communicator was aborted
      - Aborting process on rank
    match: '^[\w.]*Error: |Aborting process on rank \d+ due to error'
    reason: unknown
    role: echo
    examples:
      - line: "[TC][rank=1][name=default] Aborting process on rank 1 due to error - watchdog detected operation error"
      - line: "RuntimeError: [pair.cc:534] Connection closed by peer [10.0.0.2]:4000"

  # The shell prints this when SIGKILL ends one of its child processes. It may follow a progress bar, which
  # prints no newline.
  - event: failure
    contains: Killed
    match: '(?:^|[\]\d])Killed *$|(?:: line \d+: +\d+|^\[\d+\][+-]? ) Killed(?:$|  )'
    reason: killed
    examples:
      - line: "run.sh: line 12:  4242 Killed                  python train.py"
      - line: "120it [01:00,  2.00it/s]Killed"
      - line: " 12/400 [>....] - ETA: 40s - loss: 0.6931Killed"

  - event: failure
    contains: [Segmentation fault, Bus error (core dumped), Aborted (core dumped)]
    reason: exception
    role: hint
    examples:
      - line: Segmentation fault (core dumped)

  - event: failure
    contains: KeyboardInterrupt
    match: '^KeyboardInterrupt'
    reason: killed
    role: signal
    examples:
      - line: KeyboardInterrupt

  - event: failure
    contains: "CUDA error: device-side assert triggered"
    reason: exception
    examples:
      - line: "  what():  CUDA error: device-side assert triggered"

  - event: failure
    contains: [Error, Exception, StopIter, "Fatal Python error"]
    match: '^(?:(?:[\w.]+Error|[\w.]*Exception)(?::|\s*$)|StopIteration|Fatal Python error)'
    reason: exception
    examples:
      - line: "[rank2]: RuntimeError: DataLoader worker (pid(s) 42) exited unexpectedly"
      - line: " 2: [rank2]: StopIteration"

  - event: failure
    contains: Traceback (most recent call last)
    reason: exception
    role: hint
    examples:
      - line: "Traceback (most recent call last):"
