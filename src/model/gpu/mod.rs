//! The node's GPUs, as `/api/v1/gpus` shows them.
//!
//! `platform::nvml` produces a [`device::Device`] for each GPU, and a [`fault::Fault`] for each Xid
//! or uncorrected ECC error. `xid` says which faults leave a [`defect::Defect`], which makes the
//! GPU unusable. `collect::gpu_attribution` adds who holds the GPU, as a [`tenancy::Tenancy`].
//! `peaks` has each model's peak TFLOP/s. What a workload has used over time is in `model::gpu_usage`.

pub mod defect;
pub mod device;
pub mod fault;
pub mod peaks;
pub mod tenancy;
pub mod xid;
