//! Gives each candidate line to the rules that may want it.

use std::sync::Arc;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::recorder::{Context, Recorder};
use crate::model::digest::Digest;
use crate::parse::frame::{Arrival, Line, Sink};
use crate::parse::profile::{Candidates, Event, Kind, Library, Rule, Slot, Text};
use crate::util::time::{self, Time};

/// No event is longer, so that a loose `continues` cannot swallow a log.
const MAX_BLOCK: usize = 500;

#[derive(Clone, Serialize, Deserialize)]
pub struct Matcher {
    #[serde(skip)]
    library: Arc<Library>,
    pub recorder: Recorder,
    #[serde(skip)]
    candidates: Candidates,
    /// Kept only for an author who asked.
    #[serde(skip)]
    pub trace: Option<Vec<Traced>>,
    #[serde(skip)]
    pub lines_taken: u64,
    #[serde(skip)]
    event: Event,
    block: Option<Block>,
    block_event: Event,
    block_head: Vec<u8>,
}

/// A line, and what a rule read from it if one took it.
#[derive(Clone)]
pub struct Traced {
    pub line: Vec<u8>,
    /// An event of several lines is told when it ends, with its first.
    pub lines_ago: u64,
    pub taken: Option<(usize, IndexMap<String, String>)>,
}

/// An event of several lines, still open.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Block {
    rule: usize,
    context: Context,
    lines: usize,
}

impl Matcher {
    pub fn new(library: Arc<Library>, written: Time) -> Self {
        Self {
            recorder: Recorder::new(library.clone(), written),
            library,
            candidates: Candidates::default(),
            trace: None,
            lines_taken: 0,
            event: Event::default(),
            block: None,
            block_event: Event::default(),
            block_head: Vec::new(),
        }
    }

    pub fn into_digest(mut self) -> Digest {
        self.close_block();
        self.recorder.into_digest()
    }

    pub fn change_library(&mut self, old_names: &[String], library: Arc<Library>) {
        self.block_event.rename(old_names, &library.value_names);
        self.recorder.change_library(old_names, library.clone());
        self.library = library;
    }

    pub fn open_rule(&self) -> Option<(String, usize)> {
        let rule = &self.library.rules[self.block?.rule];
        Some((self.library.profiles[rule.profile].name.clone(), rule.number))
    }

    pub fn reopen_rule(&mut self, wanted: Option<(String, usize)>) {
        let is_it = |rule: &Rule| {
            let name = &self.library.profiles[rule.profile].name;
            rule.continues.is_some()
                && wanted.as_ref().is_some_and(|own| (&own.0, own.1) == (name, rule.number))
        };
        let rule = self.library.rules.iter().position(is_it);
        self.block = self.block.zip(rule).map(|(block, rule)| Block { rule, ..block });
    }

    /// Whether the open block took the line. Only its own stream and rank can end it.
    fn continue_block(&mut self, line: &Line<'_>) -> bool {
        let Some(block) = &mut self.block else { return false };
        let rule = &self.library.rules[block.rule];
        let is_own = (block.context.stream, block.context.rank) == (line.stream, line.rank);
        let continues =
            is_own && rule.continues.as_ref().is_some_and(|pattern| pattern.is_match(line.text));
        if continues {
            rule.read_fields(line.text, None, &mut self.block_event);
        }
        block.lines += 1;
        if (is_own && !continues) || block.lines == MAX_BLOCK {
            self.close_block();
        }
        continues
    }

    pub fn close_block(&mut self) {
        if let Some(block) = self.block.take() {
            let rule = &self.library.rules[block.rule];
            if rule.is_complete(&self.block_event) && self.recorder.applies(rule, &self.block_event)
            {
                self.recorder.record(rule, &mut self.block_event, &self.block_head, block.context);
                note(
                    &mut self.trace,
                    &self.library,
                    block.rule,
                    &self.block_event,
                    (&self.block_head, block.lines),
                );
            }
            self.block_head.clear();
        }
    }

    /// Gives a line to the rules in order. Returns whether any took it.
    fn offer(&mut self, line: &Line<'_>, context: Context) -> bool {
        self.library.find_candidates(line.hits, &mut self.candidates);
        // A line names one failure.
        let (mut from, mut judged, mut was_taken) = (0, false, false);
        while let Some(index) = self.candidates.next(from) {
            let rule = &self.library.rules[index];
            let judges = rule.kind == Kind::Failure || (rule.kind == Kind::Ignore && !rule.weak);
            from = index + 1;
            if (judges && judged)
                || !read(rule, line, self.recorder.near(), &mut self.event)
                || (rule.continues.is_none() && !self.recorder.applies(rule, &self.event))
            {
                continue;
            }
            (judged, was_taken) = (judged || judges, true);
            if !rule.also {
                // What a framework is known to have printed is not read again by a vaguer profile.
                let is_certain =
                    !rule.weak || (rule.kind != Kind::Ignore && self.recorder.has_identified(rule));
                from = self.library.ends[rule.profile].max(if is_certain {
                    self.library.first_fragment_rule
                } else {
                    0
                });
            }
            if let Some(node) =
                line.node.filter(|_| self.event.text(Text::Node).is_none() && judges)
            {
                self.event.set(Slot::Text(Text::Node), node, 1.0);
            }
            if rule.continues.is_none() {
                self.recorder.record(rule, &mut self.event, line.text, context);
                note(&mut self.trace, &self.library, index, &self.event, (line.text, 0));
            } else {
                self.close_block();
                self.block = Some(Block { rule: index, context, lines: 0 });
                std::mem::swap(&mut self.event, &mut self.block_event);
                line.text.clone_into(&mut self.block_head);
            }
        }
        was_taken
    }
}

fn read(rule: &Rule, line: &Line<'_>, near: Time, event: &mut Event) -> bool {
    if !rule.is_foreign {
        return rule.read(line.text, line.nested, near, event);
    }
    let stamped = match line.arrival {
        Arrival::At(at) | Arrival::After(at) => {
            Some([format!("{:.9} ", time::to_timestamp(at)).as_bytes(), line.prefixed].concat())
        }
        Arrival::Printed(_) | Arrival::Unknown => None,
    };
    stamped
        .as_deref()
        .into_iter()
        .chain([line.prefixed, line.text])
        .any(|text| rule.read(text, line.nested, near, event))
}

#[inline(always)]
fn note(
    trace: &mut Option<Vec<Traced>>,
    library: &Library,
    rule: usize,
    event: &Event,
    (line, lines_ago): (&[u8], usize),
) {
    if let Some(trace) = trace {
        trace.push(Traced {
            line: line.to_vec(),
            lines_ago: lines_ago as u64,
            taken: Some((rule, event.readings(&library.value_names))),
        });
    }
}

impl Sink for Matcher {
    fn line(&mut self, line: &Line<'_>) {
        let continued = self.continue_block(line);
        let context = self.recorder.see(line);
        let is_candidate = !line.hits.is_empty() || self.library.wants_every_line();
        let was_taken = continued || (is_candidate && self.offer(line, context));
        self.lines_taken += u64::from(was_taken);
        if let Some(trace) = self.trace.as_mut().filter(|_| !was_taken) {
            trace.push(Traced { line: line.text.to_vec(), lines_ago: 0, taken: None });
        }
    }

    fn tick(&mut self, at: Time, silent_since: Option<Time>) {
        self.recorder.tick(at, silent_since);
    }

    fn wants_every_line(&self) -> bool {
        self.block.is_some() || self.library.wants_every_line() || self.trace.is_some()
    }
}
