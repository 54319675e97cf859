//! The agent's access to the outside world: files, the GPU driver, SQLite, systemd and the
//! Kubernetes API.
//!
//! These modules do the I/O that `model`, `parse` and `ledger` may not. They do not know the
//! agent's registry of sources; `collect`, `cluster` and `state` call them and keep the results.
//!
//! | Module | What it does |
//! |---|---|
//! | `logfile` | finds log files, and follows them through rotation |
//! | `processes` | reads `/proc`, and finds the processes that write a log |
//! | `event_files` | finds the TensorBoard event files that a job's processes write |
//! | `owner` | runs file operations with the permissions of a job's owner |
//! | `nvml` | samples the node's GPUs |
//! | `gpu_peaks_file` | reads the user's file of GPU peaks |
//! | `profile_dir` | loads and reloads the user's profiles |
//! | `store` | keeps the agent's state in SQLite |
//! | `exchange` | shares jobs between agents, and elects a leader for each |
//! | `kubernetes` | watches pods and workloads, and keeps the exchange in custom resources |
//! | `health` | collects what each thread reports about itself, for probes and metrics |
//! | `systemd` | reports that health to systemd |
//! | `panic_hook` | prints panics to stderr, with secrets masked |

pub mod event_files;
pub mod exchange;
pub mod gpu_peaks_file;
pub mod health;
pub mod kubernetes;
pub mod logfile;
pub mod nvml;
pub mod owner;
pub mod panic_hook;
pub mod processes;
pub mod profile_dir;
pub mod store;
pub mod systemd;
