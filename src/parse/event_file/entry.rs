//! What one record of an event file says, in the form in which it waits to be recorded.

use serde::{Deserialize, Serialize};

use super::tags::TagId;
use crate::util::enum_fallback::enum_fallback;
use crate::util::time::Time;

/// A record gives one entry, or one for each of its scalars.
#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    pub content: Content,
    /// `None` if the step is negative or absurd.
    pub step: Option<u64>,
    /// `None` if the time is no plausible date.
    pub at: Option<Time>,
    /// The record's number in the file, from 1.
    pub record: u64,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(remote = "Self", rename_all = "snake_case")]
pub enum Content {
    Scalar(TagId, f64),
    /// A writer has opened the file. This comes again where files were concatenated.
    Opened,
    /// A checkpoint was written to this path, whose secrets are masked.
    Checkpoint(String),
    /// Stored by a later version of goodput. It is ignored.
    Unknown,
}
enum_fallback!(Content::Unknown);
