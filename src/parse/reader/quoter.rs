//! Copies each line that a rule matches, with its file and its number, for `report --explain`.

use std::sync::Arc;

use crate::model::digest::{Quote, QuotedLine};
use crate::model::redact::MAX_EXAMINED_BYTES;
use crate::parse::frame::Line;
use crate::parse::profile::{Library, Rule};

#[derive(Clone)]
pub struct Quoter {
    /// The names of the log's files, by `LinePosition::file`.
    files: Arc<[Arc<str>]>,
    /// The names of the library's profiles, in a form that all quotes can share.
    profiles: Vec<Arc<str>>,
}

impl Quoter {
    pub fn new(files: Arc<[Arc<str>]>, library: &Library) -> Self {
        let profiles = library.profiles.iter().map(|profile| profile.name.as_str().into());
        Self { files, profiles: profiles.collect() }
    }

    pub fn first_file(&self) -> Option<Arc<str>> {
        self.files.first().cloned()
    }

    /// Keeps as much of the line as masking examines, so that no secret is cut before it is masked.
    #[cold]
    pub fn quote(&self, line: &Line<'_>, rule: &Rule) -> Quote {
        Some(Arc::new(QuotedLine {
            file: self.files.get(line.position.file as usize)?.clone(),
            number: line.position.number,
            text: line.prefixed[..line.prefixed.len().min(MAX_EXAMINED_BYTES)].into(),
            profile: self.profiles.get(rule.profile)?.clone(),
            rule: rule.number,
        }))
    }
}
