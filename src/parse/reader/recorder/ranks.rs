//! Records the events that are about single ranks: `rank_layout`, `collective`, `rank_timer` and
//! `straggler_report`. They go to `model::digest::ranks`, and their values are no metrics.

use std::collections::BTreeMap;

use super::{LineContext, Recorder};
use crate::model::digest::{
    EventKind, Layout, LifecycleEvent, MAX_RANKS, RankReport, RankRow, RankSet, Waits,
};
use crate::model::event::Role;
use crate::model::redact::{TextForm, mask_bytes};
use crate::parse::frame::Arrival;
use crate::parse::profile::{Event, RowReader, Rule, RuleKind, Slot, TextSlot};
use crate::util::text::stable_hash;

/// For each timer that ranks print on lines of their own, the rows of the report in progress.
pub type OpenReports = BTreeMap<String, BTreeMap<u32, RankRow>>;

impl Recorder {
    #[cold]
    pub(super) fn record_ranks(
        &mut self,
        rule: &Rule,
        event: &mut Event,
        line: &[u8],
        context: LineContext,
    ) {
        rule.derive(event, |slot, event| self.latest(self.profiles.find(rule), slot, event));
        match &rule.rows {
            Some(reader) => self.record_rows(rule, reader, event, context),
            None if rule.kind == RuleKind::Collective => {
                self.record_collective(event, line, context)
            }
            None => self.record_layout(event),
        }
    }

    /// Returns a value of the event as a count. PyTorch's -1 for "none yet" becomes 0.
    fn count(&self, event: &Event, name: &str) -> Option<u64> {
        let id = self.library.value_names.iter().position(|known| known == name)?;
        event.number(Slot::Value(id)).filter(|count| count.is_finite()).map(|count| count as u64)
    }

    fn rank_count(&self, event: &Event, name: &str) -> Option<u32> {
        self.count(event, name).filter(|count| *count <= MAX_RANKS.into()).map(|count| count as u32)
    }

    fn record_layout(&mut self, event: &Event) {
        if let Some(stages) = self.rank_count(event, "pipeline_stages") {
            let world_size = self.rank_count(event, "world_size");
            self.writer.digest.ranks.add_layout(Layout { at: self.clock.now, world_size, stages });
        }
        self.record_host(event, self.rank_count(event, "group_size"));
    }

    fn record_host(&mut self, event: &Event, group_size: Option<u32>) {
        if let Some((rank, name)) = event.rank.zip(event.text(TextSlot::Node)) {
            let name = mask_bytes(TextForm::Name, name);
            self.writer.digest.ranks.add_host(self.clock.now, name, rank, group_size);
        }
    }

    /// Adds the line to the time-out or the broken connection that it is about.
    fn record_collective(&mut self, event: &Event, text: &[u8], context: LineContext) {
        let is_untimed = context.timestamp.is_none() && context.arrival == Arrival::Unknown;
        let is_garbled = names_several_ranks(event.rank, text);
        let is_incomplete = is_garbled || (is_untimed && event.rank.is_some());
        let mut line = Waits { is_incomplete, ..Waits::default() };
        let printer = RankSet::from_iter(event.rank);
        let missing = event.text(TextSlot::MissingRanks);
        match self.count(event, "last_joined") {
            // The counter may be the other rank's.
            Some(_) if is_garbled => {}
            Some(collective) => line.add_joined(collective, &printer),
            None => line.waiters = printer,
        }
        if let Some(group_rank) = self.rank_count(event, "group_rank") {
            line.highest_member = event.rank.filter(|rank| *rank == group_rank);
            line.has_other_numbering = line.highest_member.is_none();
        }
        if let Some((collective, name)) =
            self.count(event, "collective").zip(event.text(TextSlot::Operation))
        {
            line.add_operation((collective, stable_hash(&[name]) as u32));
        }
        line.has_point_to_point = self.count(event, "point_to_point") > Some(0);
        line.world_collective = self.count(event, "world_collective");
        line.reported_missing = (missing.unwrap_or_default().split(|byte| !byte.is_ascii_digit()))
            .filter_map(|digits| str::from_utf8(digits).ok()?.parse().ok())
            .collect();

        self.record_host(event, None);
        if let Some(EventKind::Failure(echo)) = self.last_echo().map(|event| &mut event.kind) {
            echo.waits.get_or_insert_default().add_all(&line);
        }
    }

    /// Returns the latest echo, if only failures have followed it.
    pub(super) fn last_echo(&mut self) -> Option<&mut LifecycleEvent> {
        /// Repeated failures are merged, so few lie between an echo and a line about it.
        const MAX_FAILURES_BETWEEN: usize = 32;
        self.write_batch();
        (self.writer.digest.events.iter_mut().rev().take(MAX_FAILURES_BETWEEN))
            .take_while(|event| event.failure().is_some())
            .find(|event| event.failure().is_some_and(|failure| failure.role == Role::Echo))
    }

    fn record_rows(
        &mut self,
        rule: &Rule,
        reader: &RowReader,
        event: &Event,
        context: LineContext,
    ) {
        let mut rows = event.rows.clone();
        if reader.has_line_for_each_rank() {
            let read = event.rank.zip(event.duration);
            let node = event.text(TextSlot::Node);
            let Some(row) = read.and_then(|(rank, secs)| RowReader::row(rank, node, secs)) else {
                return;
            };
            // A report is complete once one of its ranks prints again.
            let open = self.open_reports.entry(reader.timer.clone()).or_default();
            if open.contains_key(&row.rank) {
                rows = std::mem::take(open).into_values().collect();
            }
            open.insert(row.rank, row);
            if rows.len() < 2 {
                return;
            }
        }
        rows.sort_by_key(|row| row.rank);
        rows.dedup_by_key(|row| row.rank);

        let digest = &self.writer.digest;
        let oldest = digest.ranks.slow.iter().filter(|slow| !slow.has_recovered());
        let oldest = oldest.map(|slow| slow.until).fold(f64::MAX, f64::min);
        let mut since_then = digest.events.iter().rev().take_while(|event| event.at > oldest);
        let restarted_at = since_then.find(|event| event.is_startup()).map(|event| event.at);
        let report = RankReport {
            // A table ends only with the next line, which has already moved the clock.
            at: if let Arrival::At(at) = context.arrival { at } else { self.clock.now },
            timer: &reader.timer,
            measure: reader.measure,
            is_from_detector: rule.kind == RuleKind::StragglerReport,
            by_stage: reader.by_stage,
            step_secs: event.step_time.or_else(|| self.latest_step_secs()),
            rows: &rows,
        };
        self.writer.digest.ranks.add_report(&report, restarted_at);
    }

    /// Returns the latest printed step time, or else the pace of the latest step lines.
    fn latest_step_secs(&self) -> Option<f64> {
        let series = self.writer.digest.series.last()?;
        series.step_time.or_else(|| {
            let [from, to] = series.points.last_chunk()?;
            series.timed.then(|| (to.at - from.at) / (to.step - from.step) as f64)
        })
    }
}

/// Whether a line has the prefix `[rank3]` or the label `Rank 3]` of a second rank. Ranks that share
/// a stream can write into each other's lines, and a rule reads only one report from a line.
fn names_several_ranks(printer: Option<u32>, text: &[u8]) -> bool {
    let named = text.split_inclusive(|byte| *byte == b']').filter_map(|piece| {
        let piece = piece.strip_suffix(b"]")?;
        let (label, digits) =
            piece.split_at(piece.iter().rposition(|byte| !byte.is_ascii_digit())? + 1);
        let is_rank = label.ends_with(b"[rank") || label.ends_with(b"Rank ");
        is_rank.then(|| str::from_utf8(digits).ok()?.parse::<u32>().ok())?
    });
    let mut ranks = named.chain(printer);
    ranks.next().is_some_and(|first| ranks.any(|other| other != first))
}
