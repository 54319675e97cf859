//! Reads a rule's `each` key: a pattern that matches once for each rank in a table or a list.

use super::number::number;
use super::pattern::Pattern;
use super::spec::{RuleKind, RuleSpec};
use crate::model::digest::{MAX_RANKS, Measure, RankRow};
use crate::model::redact::{TextForm, mask_bytes};

/// Values outside this range were misread, and would overflow when they are added or inverted.
const PLAUSIBLE_VALUES: std::ops::Range<f64> = 1e-9..1e9;

/// The keys of a `rank_timer` or `straggler_report` rule, compiled.
pub struct RowReader {
    pub timer: String,
    pub by_stage: bool,
    pub measure: Measure,
    /// `None` if each line has one rank's value, or if the rule only ends a report.
    pub(super) each: Option<Pattern>,
    /// The indexes of the groups `rank`, `node`, and `duration` or `score`.
    groups: [Option<usize>; 3],
    /// The factor that converts a duration to seconds.
    scale: f64,
}

impl RowReader {
    /// Returns `None` for a rule of another event. `reads_duration` says whether the rule's `match`
    /// or `fields` read one.
    pub(super) fn compile(spec: &RuleSpec, reads_duration: bool) -> Result<Option<Self>, String> {
        if !matches!(spec.event, RuleKind::RankTimer | RuleKind::StragglerReport) {
            if spec.timer.is_some() || spec.each.is_some() || spec.by_stage {
                return Err("`timer`, `each` and `by_stage` apply only to the events `rank_timer` and `straggler_report`; remove them or change `event`".to_owned());
            }
            return Ok(None);
        }
        let timer = spec.timer.clone().ok_or(
            "the rule has no `timer`; name what it measures, such as `timer: data loading`",
        )?;
        let each = (spec.each.as_deref().map(Pattern::parse).transpose())
            .map_err(|error| format!("`each` is not a valid regular expression: {error}"))?;
        let named = each.as_ref().map(Pattern::named_groups).unwrap_or_default();
        let group =
            |wanted| named.iter().find(|(_, name)| *name == wanted).map(|(index, _)| *index);
        if each.is_some() && group("rank").is_none() {
            return Err("`each` captures no rank; add `(?<rank>\\d+)` to it".to_owned());
        }
        let measure = if group("duration").is_some() || (each.is_none() && reads_duration) {
            Measure::Duration
        } else if group("score").is_some() {
            Measure::InverseScore
        } else {
            Measure::Warning
        };
        if spec.event == RuleKind::RankTimer && measure != Measure::Duration {
            return Err("`event: rank_timer` reads no `duration`; capture one in `each`, or in `match` if each rank prints its own line".to_owned());
        }
        let groups = [group("rank"), group("node"), group("duration").or(group("score"))];
        let scale = spec.units.get("duration").map_or(1.0, |unit| unit.scale());
        Ok(Some(Self { timer, by_stage: spec.by_stage, measure, each, groups, scale }))
    }

    /// Whether the rows are spread over lines that each rank prints for itself.
    pub fn has_line_for_each_rank(&self) -> bool {
        self.each.is_none() && self.measure == Measure::Duration
    }

    /// Returns a row, unless its rank or its value is impossible.
    pub fn row(rank: u32, node: Option<&[u8]>, value: f64) -> Option<RankRow> {
        let node = node.map(|name| mask_bytes(TextForm::Name, name));
        (rank < MAX_RANKS && PLAUSIBLE_VALUES.contains(&value)).then_some(RankRow {
            rank,
            node,
            value,
        })
    }

    /// Adds a row for each match in `line`, up to one for each possible rank.
    #[cold]
    pub(super) fn read(&self, mut line: &[u8], rows: &mut Vec<RankRow>) {
        while rows.len() < MAX_RANKS as usize
            && let Some(found) = self.each.as_ref().and_then(|each| each.groups(line))
        {
            let [rank, node, value] = self.groups.map(|group| found.get(group?, line));
            let value = value.and_then(number).map(|(value, _)| value);
            let value = match self.measure {
                Measure::Duration => value.map(|duration| duration * self.scale),
                Measure::InverseScore => value.map(f64::recip),
                Measure::Warning => Some(1.0),
            };
            let rank = rank.and_then(|rank| str::from_utf8(rank).ok()?.parse().ok());
            rows.extend(rank.zip(value).and_then(|(rank, value)| Self::row(rank, node, value)));
            let Some(rest) = line.get(found.end().max(1)..) else { return };
            line = rest;
        }
    }
}
