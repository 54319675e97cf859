//! The tags of one event file, and what its profile says that each means.

use std::sync::Arc;

use indexmap::IndexSet;
use serde::{Deserialize, Serialize};

use crate::parse::profile::{RuleKind, TagProfile, TagProfiles, TagRule, is_hidden};
use crate::util::text::printable;

/// Bounds the memory of a file with a tag for each layer. Later tags are dropped.
const MAX_ORDINARY_TAGS: usize = 256;
/// The same for tags that a profile names, so that the loss is found behind any number of others.
const MAX_TAGS: usize = MAX_ORDINARY_TAGS + 64;
/// How many tags are reported under their own names. Each becomes a value of the job, and a series
/// of its metrics.
const MAX_OWN_NAMES: usize = 64;

/// An index into `Tags`, in the order in which the tags first came.
pub type TagId = usize;

/// What a tag means under the file's profile.
#[derive(Clone)]
pub struct Meaning {
    /// The first rule that matches the tag, and its index among the profile's rules.
    pub rule: Option<(usize, Arc<TagRule>)>,
    /// The name under which the tag's values are reported. `None` if they are not.
    pub name: Option<Arc<str>>,
}

impl Meaning {
    pub fn kind(&self) -> RuleKind {
        self.rule.as_ref().map_or(RuleKind::Values, |(_, rule)| rule.kind)
    }

    pub fn is(&self, value_name: &str) -> bool {
        self.name.as_deref() == Some(value_name)
    }

    /// Lower for a tag that an earlier rule matches.
    pub fn rank(&self) -> usize {
        self.rule.as_ref().map_or(usize::MAX, |(rank, _)| *rank)
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Tags {
    texts: IndexSet<String>,
    /// One for each of `texts`, once `interpret` has been called. They follow from the profile.
    #[serde(skip)]
    meanings: Vec<Meaning>,
    /// How often a scalar was dropped because the file has too many tags.
    pub refused: u64,
}

impl Tags {
    /// Returns the tag's id, and adds the tag if it is new. `None` if there is no room for it.
    pub fn add(&mut self, tag: &[u8], profiles: &TagProfiles) -> Option<TagId> {
        if let Some(id) = str::from_utf8(tag).ok().and_then(|text| self.texts.get_index_of(text)) {
            return Some(id);
        }
        let text = printable(tag);
        let has_room = self.texts.contains(&text)
            || self.texts.len() < MAX_ORDINARY_TAGS
            || (self.texts.len() < MAX_TAGS && profiles.is_notable(&text));
        self.refused += u64::from(!has_room);
        has_room.then(|| self.texts.insert_full(text).0)
    }

    pub fn len(&self) -> usize {
        self.texts.len()
    }

    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.texts.iter().map(String::as_str)
    }

    pub fn text(&self, id: TagId) -> &str {
        &self.texts[id]
    }

    pub fn meaning(&self, id: TagId) -> &Meaning {
        &self.meanings[id]
    }

    pub fn forget_meanings(&mut self) {
        self.meanings.clear();
    }

    pub fn needs_interpreting(&self) -> bool {
        self.meanings.len() < self.texts.len()
    }

    /// Gives a meaning to each tag that has none yet.
    pub fn interpret(&mut self, profile: Option<&TagProfile>) {
        for text in self.texts.iter().skip(self.meanings.len()) {
            let rule = profile.and_then(|profile| {
                profile.rule_for(text).map(|rank| (rank, profile.rules[rank].clone()))
            });
            self.meanings.push(Meaning { rule, name: None });
        }
        self.assign_names();
    }

    /// If rules give several tags one name, as `batch_loss` and `train_loss` may both be the loss,
    /// the tag of the earliest rule gets it. The others keep their own names.
    fn assign_names(&mut self) {
        let mut by_rank: Vec<TagId> = (0..self.meanings.len()).collect();
        by_rank.sort_by_key(|id| self.meanings[*id].rank());
        let mut taken: IndexSet<Arc<str>> = IndexSet::new();
        for id in by_rank {
            let meaning = &mut self.meanings[id];
            let wanted = meaning.rule.as_ref().and_then(|(_, rule)| rule.value.clone());
            meaning.name = wanted.filter(|name| taken.insert(name.clone()));
        }
        let unnamed = (self.meanings.iter_mut().zip(&self.texts)).filter(|(meaning, text)| {
            meaning.name.is_none()
                && meaning.kind() != RuleKind::Ignore
                && !(text.is_empty() || is_hidden(text) || taken.contains(text.as_str()))
        });
        for (meaning, text) in unnamed.take(MAX_OWN_NAMES) {
            meaning.name = Some(text.as_str().into());
        }
    }
}
