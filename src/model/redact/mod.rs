//! Masks secrets in text that came from a log, before it leaves the process.
//!
//! Log text leaves in two shapes. Each has a single exit, which applies a [`Policy`]:
//!
//! - As a `Job`, from `ledger::jobs`. Every table, route, metric, span and Kubernetes Event is made
//!   from jobs.
//! - As a record in the exchange, from `ExchangeRecord::redacted`.
//!
//! The exits do not trust their input, so they also cover what an earlier version stored and what
//! another node sent. The reader masks the text of rare events too, because only the reader sees a
//! line before it is truncated, and so that the stored state holds fewer secrets.
//!
//! **A new field that holds log text must be added to its type's [`HoldsLogText`].**
//!
//! | File | What it does |
//! |---|---|
//! | `fields` | passes each text field of a type to a `Redactor` |
//! | `mask` | replaces the parts of a text that `syntax` and `random` find |
//! | `syntax` | finds secrets by their position, such as in a URL or after `=` |
//! | `random` | finds secrets by their appearance |
//! | `secret_names` | recognises names such as `password` and `HF_TOKEN` |
//! | `figures_only` | withholds all text, from users who may not read the log |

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
pub use mask::{MASK, MAX_EXAMINED_BYTES, mask_bytes, mask_captured_path};

/// What a text is used for, which decides how much of it must stay readable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TextForm {
    /// A whole line or message, quoted as evidence. It can contain anything, so it is masked most.
    Line,
    /// A checkpoint's location. Users resume from it, so `epoch=3` and hexadecimal ids are kept.
    Path,
    /// A name by which figures are grouped: that of a metric, phase, site, outcome or node.
    Name,
    /// A short text by which no figures are grouped: a model, a fold or a hyperparameter's value.
    Value,
}

/// Decides how much of each text may be shown.
pub trait Redactor {
    /// Returns the text to show. A borrowed result means unchanged, and an empty one means
    /// withheld. A `TextForm::Name` is never withheld, because its figures need a key.
    fn apply<'a>(&self, form: TextForm, text: &'a str) -> Cow<'a, str>;
}

/// How much log text the operator allows in outputs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Policy {
    /// All text is shown, with secrets masked.
    #[default]
    Masked,
    /// `--no-evidence`: log lines are withheld, and other text is masked.
    NoEvidence,
}

impl Policy {
    pub fn new(has_evidence: bool) -> Self {
        if has_evidence { Self::Masked } else { Self::NoEvidence }
    }
}

impl Redactor for Policy {
    fn apply<'a>(&self, form: TextForm, text: &'a str) -> Cow<'a, str> {
        match (self, form) {
            (Self::NoEvidence, TextForm::Line) => Cow::Owned(String::new()),
            _ => mask::mask(form, text),
        }
    }
}
