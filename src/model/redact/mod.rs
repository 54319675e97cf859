//! The one gate for text that comes from a log. `docs/log-text.md` lists what it lets out.
//!
//! Log text leaves the process in two shapes, and each has a single exit that applies a [`Policy`]:
//!
//! - as a `Job`, from `ledger::jobs`. Every table, route, metric, span and Event is made from those.
//! - as a record of the exchange, from `Record::redacted`.
//!
//! The exits do not trust their input, so they also cover what an earlier version stored and what
//! another node sent. The reader masks the text of rare events as well, because only it sees a
//! line before it is cut to length, and so that the stored state holds less.
//!
//! A new field that holds log text must be added to its type's [`HoldsLogText`] in `fields`.

mod fields;
mod figures_only;
mod mask;
mod random;
mod secret_names;
mod syntax;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

pub use fields::{HoldsLogText, redact_hyperparameter_value, redact_optional};
pub use figures_only::{FiguresOnly, PublicNames};
pub use mask::{MASK, mask_bytes, mask_captured_path};

/// What a text is used for, which decides how much of it must stay readable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// A whole line or message, quoted as evidence. It can hold anything, so it is masked most.
    Line,
    /// Where a checkpoint is. Users resume from it, so `epoch=3` and hexadecimal ids stay.
    Path,
    /// A name that figures are filed under: of a metric, a phase, a site, an outcome or a node.
    Name,
    /// A short text that no figure is filed under: a model, a fold, a hyperparameter's value.
    Value,
}

/// Decides what is let out of one text.
pub trait Gate {
    /// Borrowed means unchanged, and empty means withheld. A `Form::Name` is never withheld.
    fn pass<'a>(&self, form: Form, text: &'a str) -> Cow<'a, str>;
}

/// How much log text the operator lets out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Policy {
    #[default]
    Masked,
    /// `--no-evidence`: no lines at all, and the other forms masked.
    NoEvidence,
}

impl Policy {
    pub fn new(has_evidence: bool) -> Self {
        if has_evidence { Self::Masked } else { Self::NoEvidence }
    }
}

impl Gate for Policy {
    fn pass<'a>(&self, form: Form, text: &'a str) -> Cow<'a, str> {
        match (self, form) {
            (Self::NoEvidence, Form::Line) => Cow::Owned(String::new()),
            _ => mask::mask(form, text),
        }
    }
}
