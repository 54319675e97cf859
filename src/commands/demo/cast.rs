//! The simulated jobs, and what befalls them.

use super::plan::{Dialect, Mishap, Plan};

const MINUTE: f64 = 60.0;
const HOUR: f64 = 3600.0;

const fn death(words: &'static str, wait: f64) -> Mishap {
    Mishap::Death { silence: 2.0, words, wait }
}

const ECC: &str =
    "node-17: [rank139]: RuntimeError: CUDA error: uncorrectable ECC error encountered";
const NVLINK: &str = "node-17: [rank141]: RuntimeError: CUDA error: uncorrectable NVLink error detected during the execution";
const WATCHDOG: &str = "[rank3]:[E ProcessGroupNCCL.cpp:694] [Rank 3] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=48211, OpType=ALLREDUCE) ran for 1800030 milliseconds before timing out.";
const HANG: Mishap = Mishap::Death { silence: 30.0 * MINUTE, words: WATCHDOG, wait: 3.0 * MINUTE };
const OOM: &str = "[rank5]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.50 GiB. GPU 5 has a total capacity of 79.11 GiB of which 1.02 GiB is free.";

pub const PLANS: [Plan; 5] = [
    Plan {
        namespace: "llm",
        name: "pretrain-70b",
        dialect: Dialect::Megatron,
        gpus: 512,
        pods: &[&[0, 1], &[2, 3]],
        age: 14.0 * HOUR,
        startup: 7.0 * MINUTE,
        step_time: 6.4,
        total_steps: 60_000,
        saves: (800, 150.0),
        evaluations: (400, 55.0),
        loss: (10.8, 1.8),
        mishaps: &[
            (2.75 * HOUR, death(ECC, 16.0 * MINUTE)),
            (4.2 * HOUR, Mishap::Stall(11.0 * MINUTE)),
            (7.05 * HOUR, HANG),
            (10.3 * HOUR, death(NVLINK, 24.0 * MINUTE)),
        ],
        cycle: 15.0 * HOUR,
    },
    // It dies a minute into the demo, so that a rollback can be watched.
    Plan {
        namespace: "llm",
        name: "chat-sft",
        dialect: Dialect::Torchtitan,
        gpus: 16,
        pods: &[&[4, 5]],
        age: 47.0 * MINUTE,
        startup: 35.0,
        step_time: 1.5,
        total_steps: 40_000,
        saves: (200, 9.0),
        evaluations: (100, 4.0),
        loss: (2.4, 0.9),
        mishaps: &[(16.0 * MINUTE, death(OOM, 25.0))],
        cycle: 16.0 * MINUTE,
    },
    // It has just begun to hang.
    Plan {
        namespace: "alignment",
        name: "reward-model",
        dialect: Dialect::Torchtitan,
        gpus: 64,
        pods: &[&[6]],
        age: 3.0 * HOUR,
        startup: 2.0 * MINUTE,
        step_time: 4.0,
        total_steps: 24_000,
        saves: (250, 21.0),
        evaluations: (250, 16.0),
        loss: (0.7, 0.25),
        mishaps: &[(2.85 * HOUR, HANG)],
        cycle: 3.0 * HOUR,
    },
    Plan {
        namespace: "vision",
        name: "vit-large",
        dialect: Dialect::Exact,
        gpus: 32,
        pods: &[&[]],
        age: 30.0 * HOUR,
        startup: 70.0,
        step_time: 7.5,
        total_steps: 2400,
        saves: (200, 12.0),
        evaluations: (200, 30.0),
        loss: (6.9, 1.1),
        mishaps: &[],
        cycle: f64::INFINITY,
    },
    // Each of its steps is a trial.
    Plan {
        namespace: "vision",
        name: "lr-sweep",
        dialect: Dialect::Search,
        gpus: 8,
        pods: &[&[]],
        age: 8.0 * HOUR,
        startup: 40.0,
        step_time: 7.0 * MINUTE,
        total_steps: 24,
        saves: (1, 3.0),
        evaluations: (u64::MAX, 0.0),
        loss: (2.3, 1.2),
        mishaps: &[],
        cycle: f64::INFINITY,
    },
];
