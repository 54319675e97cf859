//! The jobs that `goodput demo` simulates.

use super::plan::{Framework, LossCurve, Periodic, Plan, PlannedIncident};

const MINUTE: f64 = 60.0;
const HOUR: f64 = 3600.0;

const fn crash(message: &'static str, downtime: f64) -> PlannedIncident {
    PlannedIncident::Crash { silence: 2.0, message, downtime }
}

const ECC: &str =
    "node-17: [rank139]: RuntimeError: CUDA error: uncorrectable ECC error encountered";
const NVLINK: &str = "node-17: [rank141]: RuntimeError: CUDA error: uncorrectable NVLink error detected during the execution";
const WATCHDOG: &str = "[rank3]:[E ProcessGroupNCCL.cpp:694] [Rank 3] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=48211, OpType=ALLREDUCE) ran for 1800030 milliseconds before timing out.";
const HANG: PlannedIncident =
    PlannedIncident::Crash { silence: 30.0 * MINUTE, message: WATCHDOG, downtime: 3.0 * MINUTE };
const OOM: &str = "[rank5]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.50 GiB. GPU 5 has a total capacity of 79.11 GiB of which 1.02 GiB is free.";

/// A finished job whose goodput looks healthy, although it waits for data and then slows down.
pub const DATA_BOUND: Plan = Plan {
    namespace: "vision",
    name: "vit-large",
    log_format: Framework::GoodputEvents,
    gpus: 32,
    pods: &[&[]],
    age: 30.0 * HOUR,
    startup: 70.0,
    step_time: 7.5,
    data_wait: 3.0,
    total_steps: 2400,
    checkpoints: Periodic { every_steps: 200, duration: 12.0 },
    evaluations: Periodic { every_steps: 200, duration: 30.0 },
    loss: LossCurve { initial: 6.9, floor: 1.1 },
    incidents: &[(3.0 * HOUR, PlannedIncident::Pace(1.25))],
    incident_period: 30.0 * HOUR,
};

pub const PLANS: [Plan; 5] = [
    Plan {
        namespace: "llm",
        name: "pretrain-70b",
        log_format: Framework::Megatron,
        gpus: 512,
        pods: &[&[0, 1], &[2, 3]],
        age: 14.0 * HOUR,
        startup: 7.0 * MINUTE,
        step_time: 6.4,
        data_wait: 0.0,
        total_steps: 60_000,
        checkpoints: Periodic { every_steps: 800, duration: 150.0 },
        evaluations: Periodic { every_steps: 400, duration: 55.0 },
        loss: LossCurve { initial: 10.8, floor: 1.8 },
        incidents: &[
            (2.75 * HOUR, crash(ECC, 16.0 * MINUTE)),
            (4.2 * HOUR, PlannedIncident::Stall(11.0 * MINUTE)),
            (7.05 * HOUR, HANG),
            (7.1 * HOUR, PlannedIncident::Pace(1.3)),
            (10.3 * HOUR, PlannedIncident::Pace(1.0)),
            (10.3 * HOUR, crash(NVLINK, 24.0 * MINUTE)),
        ],
        incident_period: 15.0 * HOUR,
    },
    // This job crashes a minute into the demo, so that a rollback can be watched.
    Plan {
        namespace: "llm",
        name: "chat-sft",
        log_format: Framework::Torchtitan,
        gpus: 16,
        pods: &[&[4, 5]],
        age: 47.0 * MINUTE,
        startup: 35.0,
        step_time: 1.5,
        data_wait: 0.0,
        total_steps: 40_000,
        checkpoints: Periodic { every_steps: 200, duration: 9.0 },
        evaluations: Periodic { every_steps: 100, duration: 4.0 },
        loss: LossCurve { initial: 2.4, floor: 0.9 },
        incidents: &[(16.0 * MINUTE, crash(OOM, 25.0))],
        incident_period: 16.0 * MINUTE,
    },
    // This job is hanging when the demo starts.
    Plan {
        namespace: "alignment",
        name: "reward-model",
        log_format: Framework::Torchtitan,
        gpus: 64,
        pods: &[&[6]],
        age: 3.0 * HOUR,
        startup: 2.0 * MINUTE,
        step_time: 4.0,
        data_wait: 0.0,
        total_steps: 24_000,
        checkpoints: Periodic { every_steps: 250, duration: 21.0 },
        evaluations: Periodic { every_steps: 250, duration: 16.0 },
        loss: LossCurve { initial: 0.7, floor: 0.25 },
        incidents: &[(2.85 * HOUR, HANG)],
        incident_period: 3.0 * HOUR,
    },
    DATA_BOUND,
    // A finished sweep. Each step is a trial.
    Plan {
        namespace: "vision",
        name: "lr-sweep",
        log_format: Framework::Sweep,
        gpus: 8,
        pods: &[&[]],
        age: 8.0 * HOUR,
        startup: 40.0,
        step_time: 7.0 * MINUTE,
        data_wait: 0.0,
        total_steps: 24,
        checkpoints: Periodic { every_steps: 1, duration: 3.0 },
        evaluations: Periodic { every_steps: u64::MAX, duration: 0.0 },
        loss: LossCurve { initial: 2.3, floor: 1.2 },
        incidents: &[],
        incident_period: f64::INFINITY,
    },
];
