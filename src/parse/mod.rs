//! Turns the bytes of one log into a digest.
//!
//! This layer does no I/O and reads no clock. `collect` and `goodput report` hand it bytes and
//! times, so both get the same digest from the same log. `reader::Reader` is the entry point.
//!
//! # From a line to the digest
//!
//! ```text
//! 2026-03-01T10:00:05.2Z stdout F [rank0]: iteration 20/ 900 | elapsed time per iteration (ms): 950.0 |
//! ```
//!
//! 1. `frame::Decoder` converts UTF-16 and Docker's JSON. This line is UTF-8, and passes unchanged.
//! 2. `search` scans the whole read for the *literals*: for each rule, text that its lines must
//!    contain. Most lines have none, and are skipped.
//! 3. `frame::Framer` cuts out the line, takes the time and the stream from the container runtime's
//!    header, and strips the launcher's `[rank0]:`.
//! 4. `reader::matcher` tries the rules whose literals were found. `profile` compiled those rules
//!    from YAML. One of them reads an `Event`: step 20 of 900, which took 0.95 s.
//! 5. `reader::recorder` gives the event a time. Here that is the header's, which may still be
//!    moved back if the line turns out to have been buffered. Without a header, the time comes from
//!    a timestamp that `timestamp` finds in the line, or from the printed step time.
//! 6. `reader::writer` adds the step to a `StepSeries` of the `Digest`, or starts a new series if
//!    training seems to have restarted.
//!
//! One of TensorBoard's event files takes another way to its digest, through `event_file`.
//!
//! The `ledger` then computes a job from the digests of all its logs.

pub mod event_file;
pub mod export;
pub mod frame;
pub mod profile;
pub mod reader;
mod search;
mod timestamp;
