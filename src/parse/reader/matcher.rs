//! Tries each framed line against the rules whose literals it contains, and passes what they read
//! to the recorder.
//!
//! A rule with `continues` reads one event from several lines. Such an event is a *block*.

use std::sync::Arc;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::quoter::Quoter;
use super::recorder::{LineContext, Recorder};
use crate::model::digest::{Digest, Quote};
use crate::parse::frame::{Arrival, Line, Sink};
use crate::parse::profile::{Candidates, Event, Library, Rule, RuleKind, Slot, TextSlot};
use crate::util::time::{self, Time};

/// A block ends after this many lines, so that a loose `continues` cannot consume a whole log. Each
/// row of a table of ranks allows one more.
const MAX_BLOCK_LINES: usize = 500;

/// The framer's sink for one source. At most one block is open at a time.
#[derive(Clone, Serialize, Deserialize)]
pub struct Matcher {
    #[serde(skip)]
    library: Arc<Library>,
    pub recorder: Recorder,
    /// The rules to try on the current line. This and `event` are buffers that each line reuses.
    #[serde(skip)]
    candidates: Candidates,
    /// Set only while `goodput profile` shows what the rules read from each line.
    #[serde(skip)]
    pub trace: Option<Vec<TracedLine>>,
    /// Set only for `goodput report --explain`.
    #[serde(skip)]
    pub quoter: Option<Box<Quoter>>,
    #[serde(skip)]
    pub lines_matched: u64,
    #[serde(skip)]
    event: Event,
    block: Option<Block>,
    /// What the open block's lines have given so far.
    block_event: Event,
    #[serde(rename = "block_head")]
    block_first_line: Vec<u8>,
    #[serde(skip)]
    block_quote: Quote,
}

/// A line, and what a rule read from it if one matched.
#[derive(Clone)]
pub struct TracedLine {
    pub line: Vec<u8>,
    /// How many lines back `line` was. A block is traced when it ends, with its first line.
    pub lines_ago: u64,
    /// The rule's index in the library, and the fields that it read.
    pub matched: Option<(usize, IndexMap<String, String>)>,
}

/// A block whose last line has not been seen.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Block {
    /// An index into the library's rules.
    rule: usize,
    /// The context of the first line.
    context: LineContext,
    /// How many lines have followed the first, from any stream or rank.
    lines: usize,
}

impl Matcher {
    pub fn new(library: Arc<Library>, written: Time) -> Self {
        Self {
            recorder: Recorder::new(library.clone(), written),
            library,
            candidates: Candidates::default(),
            trace: None,
            quoter: None,
            lines_matched: 0,
            event: Event::default(),
            block: None,
            block_event: Event::default(),
            block_first_line: Vec::new(),
            block_quote: None,
        }
    }

    pub fn into_digest(mut self) -> Digest {
        self.close_block();
        self.recorder.into_digest()
    }

    /// Switches to another library. `old_names` are the value names of the previous one. An open
    /// block must be closed first, or be repaired afterwards with `reopen_rule`.
    pub fn change_library(&mut self, old_names: &[String], library: Arc<Library>) {
        self.block_event.remap_value_ids(old_names, &library.value_names);
        self.recorder.change_library(old_names, library.clone());
        self.library = library;
    }

    /// The open block's rule, as its profile's name and its number within that profile.
    pub fn open_rule(&self) -> Option<(String, usize)> {
        let rule = &self.library.rules[self.block?.rule];
        Some((self.library.profiles[rule.profile].name.clone(), rule.number))
    }

    /// Points the open block at the rule that `open_rule` named, or drops it if that rule is gone.
    pub fn reopen_rule(&mut self, wanted: Option<(String, usize)>) {
        let is_wanted = |rule: &Rule| {
            let name = &self.library.profiles[rule.profile].name;
            rule.continues.is_some()
                && wanted
                    .as_ref()
                    .is_some_and(|(profile, number)| (profile, *number) == (name, rule.number))
        };
        let rule = self.library.rules.iter().position(is_wanted);
        self.block = self.block.zip(rule).map(|(block, rule)| Block { rule, ..block });
    }

    /// Adds the line to the open block if it continues it, and returns whether it did. Any other
    /// line of the same stream and rank closes the block.
    fn continue_block(&mut self, line: &Line<'_>) -> bool {
        let Some(block) = &mut self.block else { return false };
        let rule = &self.library.rules[block.rule];
        let is_same_writer = (block.context.stream, block.context.rank) == (line.stream, line.rank);
        let continues = is_same_writer
            && rule.continues.as_ref().is_some_and(|pattern| pattern.is_match(line.text));
        if continues {
            rule.read_fields(line.text, None, &mut self.block_event);
        }
        block.lines += 1;
        let is_too_long = block.lines >= MAX_BLOCK_LINES + self.block_event.rows.len();
        if (is_same_writer && !continues) || is_too_long {
            self.close_block();
        }
        continues
    }

    /// Ends the open block, if there is one, and records its event if that is complete.
    pub fn close_block(&mut self) {
        if let Some(block) = self.block.take() {
            let rule = &self.library.rules[block.rule];
            if rule.is_complete(&self.block_event) && self.recorder.applies(rule, &self.block_event)
            {
                self.recorder.record(
                    rule,
                    &mut self.block_event,
                    &self.block_first_line,
                    block.context,
                    self.block_quote.take(),
                );
                trace_match(
                    &mut self.trace,
                    &self.library,
                    block.rule,
                    &self.block_event,
                    &self.block_first_line,
                    block.lines,
                );
            }
            self.block_first_line.clear();
        }
    }

    /// Tries the candidate rules in order, and returns whether any matched.
    ///
    /// After a match, the rest of that profile's rules are skipped, unless the rule has `also`.
    fn try_rules(&mut self, line: &Line<'_>, context: LineContext) -> bool {
        self.library.find_candidates(line.hits, &mut self.candidates);
        let mut from = 0;
        let mut has_matched = false;
        // Only one rule may decide which failure a line shows, or that it shows none.
        let mut is_failure_decided = false;
        while let Some(index) = self.candidates.next(from) {
            let rule = &self.library.rules[index];
            let decides_failure =
                rule.kind == RuleKind::Failure || (rule.kind == RuleKind::Ignore && !rule.weak);
            from = index + 1;
            if (decides_failure && is_failure_decided)
                || !read(rule, line, self.recorder.approximate_date(), &mut self.event)
                || (rule.continues.is_none() && !self.recorder.applies(rule, &self.event))
            {
                continue;
            }
            is_failure_decided |= decides_failure;
            has_matched = true;
            if !rule.also {
                // Once a line is known to be one framework's, only the shared fragments may still
                // read it.
                let is_certain = !rule.weak
                    || (rule.kind != RuleKind::Ignore && self.recorder.has_identified(rule));
                from = self.library.profile_rule_ends[rule.profile].max(if is_certain {
                    self.library.first_fragment_rule
                } else {
                    0
                });
            }
            if rule.kind.is_about_ranks() {
                self.event.rank = self.event.rank.or_else(|| line.global_rank());
            }
            if (decides_failure || rule.kind.is_about_ranks())
                && let Some(node) = line.node
                && self.event.text(TextSlot::Node).is_none()
            {
                self.event.set(Slot::Text(TextSlot::Node), node, 1.0);
            }
            let quote = self.quoter.as_ref().and_then(|quoter| quoter.quote(line, rule));
            if rule.continues.is_none() {
                self.recorder.record(rule, &mut self.event, line.text, context, quote);
                trace_match(&mut self.trace, &self.library, index, &self.event, line.text, 0);
            } else {
                self.close_block();
                self.block = Some(Block { rule: index, context, lines: 0 });
                std::mem::swap(&mut self.event, &mut self.block_event);
                line.text.clone_into(&mut self.block_first_line);
                self.block_quote = quote;
            }
        }
        has_matched
    }
}

/// Fills `event` if `rule` matches the line.
///
/// A rule that was converted from a `LogProfile` manifest may expect the line as `kubectl logs`
/// shows it, so it is tried with the runtime's timestamp and the launchers' prefixes first.
fn read(rule: &Rule, line: &Line<'_>, near: Time, event: &mut Event) -> bool {
    if !rule.is_from_log_profile {
        return rule.read(line.text, line.nested, near, event);
    }
    let timestamped = match line.arrival {
        Arrival::At(at) | Arrival::After(at) => {
            Some([format!("{:.9} ", time::to_timestamp(at)).as_bytes(), line.prefixed].concat())
        }
        Arrival::Printed(_) | Arrival::Unknown => None,
    };
    timestamped
        .as_deref()
        .into_iter()
        .chain([line.prefixed, line.text])
        .any(|text| rule.read(text, line.nested, near, event))
}

/// Adds a match to the trace, if one is being kept.
#[inline(always)]
fn trace_match(
    trace: &mut Option<Vec<TracedLine>>,
    library: &Library,
    rule: usize,
    event: &Event,
    line: &[u8],
    lines_ago: usize,
) {
    if let Some(trace) = trace {
        trace.push(TracedLine {
            line: line.to_vec(),
            lines_ago: lines_ago as u64,
            matched: Some((rule, event.readings(&library.value_names))),
        });
    }
}

impl Sink for Matcher {
    fn line(&mut self, line: &Line<'_>) {
        let continued = self.continue_block(line);
        let context = self.recorder.observe_line(line);
        let is_candidate = !line.hits.is_empty() || self.library.wants_every_line();
        let has_matched = continued || (is_candidate && self.try_rules(line, context));
        self.lines_matched += u64::from(has_matched);
        if !has_matched && let Some(trace) = &mut self.trace {
            trace.push(TracedLine { line: line.text.to_vec(), lines_ago: 0, matched: None });
        }
    }

    fn tick(&mut self, at: Time, silent_since: Option<Time>) {
        self.recorder.tick(at, silent_since);
    }

    fn wants_every_line(&self) -> bool {
        self.block.is_some() || self.library.wants_every_line() || self.trace.is_some()
    }
}
