//! Everything that shows jobs to a person or to another system. This is the end of the pipeline.
//!
//! In the agent, every output starts from the `feed`, which takes a snapshot of all jobs on
//! request. It reaches the agent's state only through the `Jobs` trait. A snapshot then takes one
//! of three paths:
//!
//! - **Metrics.** `metrics` turns each job into `Point`s. `otlp` pushes them to a collector, and
//!   `server` serves them at `/metrics`.
//! - **Traces.** `traces` turns each job's timeline into spans and picks those that are due, and
//!   `otlp` pushes them.
//! - **Jobs.** `server` serves them as JSON and over gRPC, narrowed to a period by `query`. The web
//!   `page` draws that JSON.
//!
//! Nothing is queued for export. Each export derives its points and spans from a new snapshot, and
//! `progress` remembers only how far each job has been exported. `attributes` holds the labels that
//! a job's points and spans share.
//!
//! The commands print jobs with `terminal`, or write them as a `page`. `file` guards the files that
//! they write.

mod attributes;
pub mod feed;
pub mod file;
pub mod metrics;
pub mod otlp;
pub mod page;
pub mod progress;
pub mod query;
pub mod server;
pub mod terminal;
pub mod traces;
