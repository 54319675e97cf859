//! Finds the TensorBoard event files that a job's Python processes write, for the agent and for
//! `goodput run`.
//!
//! A process is shown to write a file in one of two ways. TensorFlow and tensorboardX hold the file
//! open. PyTorch alone opens it for each record, but names it after its host, its PID and the time.
//!
//! - `python` lists the node's Python processes.
//! - `job_processes` remembers those of one job, and matches files with them.
//! - `schedule` decides when to search.
//! - `walk` looks for event files below some directories, at a bounded cost.
//! - `view` opens files as a process sees them, and with its permissions.
//!
//! `python` reads only `/proc`. The others may hang on a file server.

mod job_processes;
mod python;
mod schedule;
mod view;
mod walk;

pub use job_processes::JobProcesses;
pub use python::{PythonProcesses, is_later_rank};
pub use schedule::SearchSchedule;
pub use view::{FileSystemView, ProcessView};
pub use walk::{Walk, find_event_files};
