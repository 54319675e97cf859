pub mod checkpoint_cost;
pub mod compacted;
pub mod failure_stats;
pub mod gpu_count;
pub mod histogram;
mod mean;
pub mod sums;
