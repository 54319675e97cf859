//! Gives each candidate line to the rules that may want it.

use std::sync::Arc;

use super::recorder::{Context, Recorder};
use crate::digest::Digest;
use crate::frame::{Line, Sink};
use crate::profile::{Event, Kind, Library};
use crate::time::Time;

/// No event is longer, so that a loose `continues` cannot swallow a log.
const LONGEST_BLOCK: usize = 500;

#[derive(Clone)]
pub struct Matcher {
    library: Arc<Library>,
    pub recorder: Recorder,
    candidates: Vec<usize>,
    event: Event,
    block: Option<Block>,
    block_event: Event,
    block_head: Vec<u8>,
}

/// An event of several lines, still open.
#[derive(Clone, Copy)]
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
            candidates: Vec::new(),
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

    /// Whether the open block took the line. Only its own stream and rank can end it.
    fn continue_block(&mut self, line: &Line<'_>) -> bool {
        let Some(block) = &mut self.block else { return false };
        let rule = &self.library.rules[block.rule];
        let is_own = (block.context.stream, block.context.rank) == (line.stream, line.rank);
        let continues =
            is_own && rule.continues.as_ref().is_some_and(|pattern| pattern.is_match(line.text));
        if continues {
            rule.read_fields(line.text, &mut self.block_event);
        }
        block.lines += 1;
        if (is_own && !continues) || block.lines == LONGEST_BLOCK {
            self.close_block();
        }
        continues
    }

    fn close_block(&mut self) {
        if let Some(block) = self.block.take() {
            let rule = &self.library.rules[block.rule];
            if rule.is_complete(&self.block_event) {
                self.recorder.record(rule, &mut self.block_event, &self.block_head, block.context);
            }
        }
    }
}

impl Sink for Matcher {
    fn line(&mut self, line: &Line<'_>) {
        let taken = self.continue_block(line);
        let context = self.recorder.see(line);
        if taken || line.hits.is_empty() {
            return;
        }
        self.library.candidates(line.hits, &mut self.candidates);
        // The first rule to take a line ends its profile's turn, and a line names one failure.
        let (mut served, mut judged) = (None, false);
        for turn in 0..self.candidates.len() {
            let index = self.candidates[turn];
            let rule = &self.library.rules[index];
            let judges = matches!(rule.kind, Kind::Failure | Kind::Ignore);
            if served == Some(rule.profile)
                || (judges && judged)
                || !rule.read(line.text, line.nested, &mut self.event)
            {
                continue;
            }
            (served, judged) = (Some(rule.profile), judged || judges);
            if rule.continues.is_none() {
                self.recorder.record(rule, &mut self.event, line.text, context);
                continue;
            }
            self.close_block();
            self.block = Some(Block { rule: index, context, lines: 0 });
            std::mem::swap(&mut self.event, &mut self.block_event);
            line.text.clone_into(&mut self.block_head);
        }
    }

    fn tick(&mut self, at: Time, silent_since: Option<Time>) {
        self.recorder.tick(at, silent_since);
    }

    fn wants_every_line(&self) -> bool {
        self.block.is_some()
    }
}
