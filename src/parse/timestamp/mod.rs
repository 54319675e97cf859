//! Reads the timestamps that a job prints in its own lines.
//!
//! `loggers` recognises the usual formats at the start of a line, and `format` reads one that a
//! profile declares. ISO 8601 itself, which container runtimes write too, is in `util::time`.

pub mod format;
pub mod loggers;
