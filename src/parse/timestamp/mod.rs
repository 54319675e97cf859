//! Reads the timestamps that a job prints in its own lines.
//!
//! `loggers` finds the timestamp in a line, `dates` reads the usual ways to write one, and `format`
//! reads one that a profile declares. ISO 8601 itself, which container runtimes write too, is in
//! `util::time`.

mod dates;
pub mod format;
pub mod loggers;
