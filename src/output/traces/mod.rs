//! Presents each job's timeline as traces.
//!
//! `spans` derives the spans of a job from its timeline. `outbox` picks those that have stopped
//! changing and have not been sent. The `otlp` module then encodes and sends them.

pub mod outbox;
pub mod spans;
