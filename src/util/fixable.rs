//! An error that says how to fix it.

use std::fmt;

/// A problem that the user can fix. It is displayed as `cause; remedy`.
///
/// Use it as an error or as an error's context wherever `goodput doctor` can meet that error.
/// doctor then shows the cause and the remedy in separate fields.
#[derive(Debug)]
pub struct Fixable {
    pub cause: String,
    pub remedy: String,
}

impl Fixable {
    pub fn new(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { cause: cause.into(), remedy: remedy.into() }
    }
}

impl fmt::Display for Fixable {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}; {}", self.cause, self.remedy)
    }
}

impl std::error::Error for Fixable {}
