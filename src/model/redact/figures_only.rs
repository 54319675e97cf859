//! The redactor for a local user who may not read a job's log. That user sees the job's figures,
//! and no text from the log.

use std::borrow::Cow;
use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use super::mask::MASK;
use super::{Redactor, TextForm};

/// Names that the ledger gives to values and to the states of trials.
const LEDGER_NAMES: [&str; 9] = [
    "batches_per_second",
    "batches_processed",
    "checkpoint_failures",
    "checkpoint_saves",
    "current_epoch",
    "iteration_seconds",
    "complete",
    "interrupted",
    "running",
];

/// The names that goodput and its profiles define. They reveal nothing about a log's content.
pub struct PublicNames(HashSet<String>);

impl PublicNames {
    pub fn new(profile_names: impl Iterator<Item = String>) -> Self {
        Self(profile_names.chain(LEDGER_NAMES.map(str::to_owned)).collect())
    }
}

/// Withholds lines, paths and values. A name that came from the log is replaced by an alias, so
/// that its figures stay separate from the others and still add up.
pub struct FiguresOnly<'a> {
    pub public_names: &'a PublicNames,
    /// Makes aliases differ between jobs, so that users cannot learn a name's alias by printing the
    /// name in their own job's log.
    pub job_key: &'a str,
}

impl Redactor for FiguresOnly<'_> {
    fn apply<'a>(&self, form: TextForm, text: &'a str) -> Cow<'a, str> {
        /// Random and never stored, so that an alias cannot be checked against a guess.
        static ALIAS_KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        // The number of a trial or a fold is a figure.
        let is_small_number = text.parse::<u16>().is_ok();
        match form {
            TextForm::Name | TextForm::Value if is_small_number => Cow::Borrowed(text),
            TextForm::Name if self.public_names.0.contains(text) => Cow::Borrowed(text),
            TextForm::Name => {
                format!("{MASK}~{:016x}", ALIAS_KEY.hash_one((self.job_key, text))).into()
            }
            TextForm::Line | TextForm::Path | TextForm::Value => Cow::Owned(String::new()),
        }
    }
}
