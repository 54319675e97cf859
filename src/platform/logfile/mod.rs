//! Log files on disk: the first step on the way from a log line to an export.
//!
//! `discover` finds the logs under the user's paths, and works out each one's job from its path.
//! `rotation` knows which files belong to one log and in which order. `open` and `gzip` open a file
//! safely. `tail` follows a log as it grows, for the agent; `goodput report` reads the files once
//! instead. The bytes then go to `parse`.

pub mod discover;
mod gzip;
pub mod open;
pub mod rotation;
pub mod tail;
