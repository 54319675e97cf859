pub mod account;
mod after_last_step;
mod attempt_timeline;
mod excess;
pub mod gpu_count;
pub mod resolved_attempt;
mod rollback;
mod stall_deadline;
mod step_baseline;
