mod file_source;
pub mod files;
pub mod gpu_attribution;
pub mod journal;
mod lookahead;
mod pod_metadata;
pub mod profile_reload;
pub mod slurm;
