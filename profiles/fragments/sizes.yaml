name: sizes
description: >-
  Lines that show how many GPUs a job has, and their model. Each process counts as one GPU, and the largest
  number in an attempt wins.
fragment: true
priority: 5

rules:
  - event: values
    match: 'using world size: (?<gpus>\d+)'
    examples:
      - line: "using world size: 16, data-parallel size: 8, tensor-model-parallel size: 2"
        gives: {gpus: 16}

  - event: values
    match: '(?:\] dist_world_size=|Config mesh_device \S+ world_size = )(?<gpus>\d+)'
    examples:
      - line: "[2026-03-01 10:00:05,100] [INFO] [launch.py:164:main] dist_world_size=8"
        gives: {gpus: 8}

  - event: values
    match: 'All distributed processes registered\. Starting with (?<gpus>\d+) processes'
    examples:
      - line: All distributed processes registered. Starting with 32 processes
        gives: {gpus: 32}

  - event: values
    contains: ", device: cuda"
    match: 'world size: (?<gpus>\d+), device: cuda'
    examples:
      - line: "Process rank: 0, world size: 4, device: cuda:0, distributed training: True"
        gives: {gpus: 4}

  # NCCL prints this line on every rank of every communicator. Rank 0's copy is enough.
  - event: values
    match: ' rank 0 nranks (?<gpus>\d+) cudaDev '
    examples:
      - line: "n1:42:99 [0] NCCL INFO comm 0x55d0 rank 0 nranks 64 cudaDev 0 busId 7000 - Init COMPLETE"
        gives: {gpus: 64}

  - event: values
    match: 'Building 1-D device mesh with \[[^\]]*\], \[(?<_a>\d+)\]'
    derive: {gpus: _a}
    examples:
      - line: "Building 1-D device mesh with ['pp'], [2]"

  - event: values
    match: 'Building 2-D device mesh with \[[^\]]*\], \[(?<_a>\d+), (?<_b>\d+)\]'
    derive: {gpus: _a * _b}
    examples:
      - line: "Building 2-D device mesh with ['pp', 'dp_shard'], [2, 4]"

  - event: values
    match: 'Building 3-D device mesh with \[[^\]]*\], \[(?<_a>\d+), (?<_b>\d+), (?<_c>\d+)\]'
    derive: {gpus: _a * _b * _c}
    examples:
      - line: "Building 3-D device mesh with ['pp', 'dp_shard', 'cp'], [2, 4, 2]"

  - event: values
    match: 'Building 4-D device mesh with \[[^\]]*\], \[(?<_a>\d+), (?<_b>\d+), (?<_c>\d+), (?<_d>\d+)\]'
    derive: {gpus: _a * _b * _c * _d}
    examples:
      - line: "Building 4-D device mesh with ['pp', 'dp_shard', 'cp', 'tp'], [2, 4, 2, 8]"

  - event: values
    match: 'Building 5-D device mesh with \[[^\]]*\], \[(?<_a>\d+), (?<_b>\d+), (?<_c>\d+), (?<_d>\d+), (?<_e>\d+)\]'
    derive: {gpus: _a * _b * _c * _d * _e}
    examples:
      - line: "Building 5-D device mesh with ['pp', 'dp_replicate', 'dp_shard', 'cp', 'tp'], [2, 2, 4, 2, 8]"
        gives: {gpus: 256}

  # `ep` and `etp` are left out of the product, because expert parallelism reuses the ranks of the other
  # dimensions.
  - event: values
    contains: "Building device mesh with parallelism: "
    fields: {_a: pp, _b: dp_replicate, _c: dp_shard, _d: cp, _e: tp}
    derive: {gpus: _a * _b * _c * _d * _e}
    examples:
      - line: "Building device mesh with parallelism: pp=2, dp_replicate=1, dp_shard=8, cp=1, tp=4, ep=2, etp=1"
        gives: {gpus: 64}

  # torchtitan and its forks. Older versions print the device's index after its name.
  - event: values
    contains: GiB memory
    match: ' capacity: (?<gpu_model>.{1,80}?)(?: \(\d+\))? with [\d.]+GiB memory'
    examples:
      - line: "[titan] 2026-03-01 10:00:01,000 - root - INFO - CUDA capacity: NVIDIA H100 PCIe with 79.10GiB memory"
        gives: {gpu_model: NVIDIA H100 PCIe}
      - line: "GPU capacity: NVIDIA A100-SXM4-80GB (3) with 79.15GiB memory"
        gives: {gpu_model: NVIDIA A100-SXM4-80GB}

  # nanochat and its forks.
  - event: values
    contains: "| Peak FLOPS (BF16): "
    match: 'GPU: (?<gpu_model>[^|]{1,80}) \| Peak FLOPS \(BF16\): '
    examples:
      - line: "GPU: NVIDIA L40S | Peak FLOPS (BF16): 3.62e+14"
        gives: {gpu_model: NVIDIA L40S}

  # `nvidia-smi -L`, which batch scripts often run. A MIG instance under a GPU leaves the job without a peak.
  - event: values
    contains: ["(UUID: GPU-", "(UUID: MIG-"]
    match: '^(?:GPU \d+:)? +(?<gpu_model>[^:(]{1,80}?)(?: +Device +\d+:)? \(UUID: (?:GPU|MIG)-'
    examples:
      - line: "GPU 2: NVIDIA H20-3e (UUID: GPU-0a1b2c3d-0000-4000-8000-000000000002)"
        gives: {gpu_model: NVIDIA H20-3e}
      - line: "  MIG 3g.40gb     Device  0: (UUID: MIG-0a1b2c3d-0000-5000-8000-000000000000)"
        gives: {gpu_model: MIG 3g.40gb}
