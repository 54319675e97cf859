//! The list of decisions that `goodput report --explain` adds to a job's report.
//!
//! A job may have thousands of checkpoints, so routine decisions that are alike are folded into one
//! line. The first of them and the costliest stay.

use std::collections::BTreeMap;
use std::io::{self, Write};

use console::Style;

use super::text::{ReportWriter, truncate};
use crate::model::snapshot::{Caveat, CitedLine, Decision, DecisionKind, Job, LineRole};
use crate::util::text::format_duration;
use crate::util::time;

/// Folding fewer decisions than this would save no room.
const MIN_FOLDED: usize = 2;
/// How many of the costliest decisions stay beside the first.
const MAX_OUTLIERS: usize = 3;
/// A checkpoint or an evaluation stays only if it cost more than this many times the median.
const OUTLIER_FACTOR: f64 = 2.0;
/// The indent of everything but a decision's time.
const INDENT: &str = "            ";
/// A line that is no evidence is cut to two lines, less this many columns for what wrapping leaves unused.
const QUOTE_WRAP_SLACK: usize = 20;

/// A decision, or several that are alike.
enum Entry<'a> {
    One(&'a Decision),
    Folded(Vec<&'a Decision>),
}

/// Writes the job's decisions, or nothing if they were not asked for.
pub fn write(writer: &mut ReportWriter<impl Write>, job: &Job) -> io::Result<()> {
    let Some(decisions) = &job.decisions else { return Ok(()) };
    let mut files = decisions.iter().flat_map(|decision| &decision.lines).map(|line| &line.file);
    let only_file = files.next().filter(|first| files.all(|file| file == *first));
    let remarks = [
        job.period.is_some().then(|| "for the whole job, not only this period".to_owned()),
        only_file.map(|file| format!("lines of {file}")),
    ];
    let remarks: Vec<String> = remarks.into_iter().flatten().collect();
    let remark =
        if remarks.is_empty() { String::new() } else { format!(" ({})", remarks.join("; ")) };
    writer.heading("Decisions", &remark)?;

    let mut current_date = None;
    for entry in fold(decisions) {
        let first = match &entry {
            Entry::One(decision) => decision,
            Entry::Folded(decisions) => decisions[0],
        };
        writeln!(writer.out)?;
        let date = first.timestamp.and_then(|at| format_date(job, at.0));
        if let Some(date) = date.filter(|date| current_date.as_ref() != Some(date)) {
            writer.paragraph("  ", &format!("{date} UTC"), &Style::new().dim())?;
            current_date = Some(date);
        }
        let marker = format!("  {:<9} ", format_time(first));
        match &entry {
            Entry::One(decision) => write_decision(writer, &marker, decision, only_file.is_none())?,
            Entry::Folded(decisions) => {
                writer.paragraph(&marker, &describe_folded(decisions), &Style::new())?;
            }
        }
    }
    Ok(())
}

fn write_decision(
    writer: &mut ReportWriter<impl Write>,
    marker: &str,
    decision: &Decision,
    names_files: bool,
) -> io::Result<()> {
    let step = decision.step.map(|step| format!("step {step}"));
    let facts = [Some(decision.summary.clone()), step, describe_charge(&[decision])];
    writer.paragraph(marker, &join_facts(facts), &Style::new().bold())?;

    let mut rule = format!("Rule {}: {}", decision.rule, decision.explanation);
    if !decision.rests_on_a_line() && !decision.lines.is_empty() {
        rule += " This rests on no line. Nearby:";
    }
    writer.paragraph(INDENT, &rule, &Style::new())?;

    let quote_marker = format!("{INDENT}  ");
    let max_width = 2 * (writer.width - quote_marker.len()) - QUOTE_WRAP_SLACK;
    for line in &decision.lines {
        writer.paragraph(INDENT, &describe_line(line, names_files), &Style::new().cyan())?;
        let mut text = single_spaced(line.text.as_deref().unwrap_or_default());
        if line.role != LineRole::Evidence {
            text = truncate(&text, max_width);
        }
        writer.paragraph(&quote_marker, &text, &Style::new().dim())?;
    }
    Ok(())
}

/// Many frameworks pad their fields, which would use up the room for a quote.
fn single_spaced(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Returns a line such as `before: line 12 (megatron-lm rule 3)`.
fn describe_line(line: &CitedLine, names_file: bool) -> String {
    let role = match line.role {
        LineRole::Evidence => "",
        LineRole::Before => "before: ",
        LineRole::After => "after: ",
    };
    let place = if names_file { format!("{}:", line.file) } else { "line ".to_owned() };
    format!("{role}{place}{} ({} rule {})", line.line, line.profile, line.profile_rule)
}

/// Returns a line such as `Checkpoint, 998 more times · steps 200 to 99900 · …`.
fn describe_folded(decisions: &[&Decision]) -> String {
    let (first, last) = (decisions[0], decisions[decisions.len() - 1]);
    let steps = first.step.zip(last.step).map(|(first, last)| format!("steps {first} to {last}"));
    let facts = [
        Some(format!("{}, {} more times", first.summary, decisions.len())),
        steps,
        describe_charge(decisions),
        Some(format!("rule {}", first.rule)),
        Some("--json lists them all".to_owned()),
    ];
    join_facts(facts)
}

/// Returns the cost of decisions of one category, as in `7.1s charged to stall`.
fn describe_charge(decisions: &[&Decision]) -> Option<String> {
    let category = decisions[0].category.as_ref()?.replace('_', " ");
    let seconds = decisions.iter().filter_map(|decision| decision.seconds).map(|seconds| seconds.0);
    let total = format_duration(seconds.reduce(|sum, more| sum + more)?);
    Some(format!("{total} charged to {category}"))
}

fn join_facts(facts: impl IntoIterator<Item = Option<String>>) -> String {
    facts.into_iter().flatten().collect::<Vec<_>>().join(" · ")
}

/// Returns the part of a date that is no guess, if any is.
fn format_date(job: &Job, at: time::Time) -> Option<String> {
    let format = if job.has_caveat(&Caveat::YearGuessed) { "%b %-d" } else { "%Y-%m-%d" };
    (!job.has_caveat(&Caveat::DateGuessed))
        .then(|| time::to_timestamp(at).strftime(format).to_string())
}

/// Returns the time of day or, in a log with no dates, the time since the job's start.
fn format_time(decision: &Decision) -> String {
    match (decision.timestamp, decision.offset) {
        (Some(at), _) => time::to_timestamp(at.0).strftime("%H:%M:%S").to_string(),
        (None, Some(offset)) => {
            let seconds = offset.0.round() as u64;
            format!("+{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
        }
        (None, None) => "-".to_owned(),
    }
}

fn is_routine(decision: &Decision) -> bool {
    matches!(
        decision.kind,
        DecisionKind::Checkpoint
            | DecisionKind::Evaluation
            | DecisionKind::Stall
            | DecisionKind::SetAside
    )
}

/// Returns the entries in order. Routine decisions are folded only with others of the same run,
/// which ends at the next decision that is not routine.
fn fold(decisions: &[Decision]) -> Vec<Entry<'_>> {
    let mut entries = Vec::new();
    for run in decisions.chunk_by(|a, b| is_routine(a) && is_routine(b)) {
        let mut alike: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        for (index, decision) in run.iter().enumerate() {
            // Lines that different rules of a profile matched are set aside for different reasons.
            let line = decision.lines.first().filter(|_| decision.kind == DecisionKind::SetAside);
            let wording = line.map(|line| (&line.profile, line.profile_rule));
            alike.entry((&decision.summary, &decision.rule, wording)).or_default().push(index);
        }
        let mut by_position = BTreeMap::new();
        for mut indexes in alike.into_values() {
            let shown = worth_showing(run, &indexes);
            if indexes.len() >= shown.len() + MIN_FOLDED {
                let folded: Vec<usize> =
                    indexes.extract_if(.., |index| !shown.contains(index)).collect();
                let entry = Entry::Folded(folded.iter().map(|index| &run[*index]).collect());
                by_position.insert(folded[0], entry);
            }
            by_position.extend(indexes.into_iter().map(|index| (index, Entry::One(&run[index]))));
        }
        entries.extend(by_position.into_values());
    }
    entries
}

/// Returns the first of the `indexes` into `run`, and those of the decisions that cost most.
fn worth_showing(run: &[Decision], indexes: &[usize]) -> Vec<usize> {
    let cost = |index: &usize| run[*index].seconds.map_or(0.0, |seconds| seconds.0);
    let mut costliest_first = indexes.to_vec();
    costliest_first.sort_by(|a, b| cost(b).total_cmp(&cost(a)));
    let first = indexes[0];
    // No stall is usual, so the longest ones stay even if the others are nearly as long.
    let usual_secs = match run[first].kind {
        DecisionKind::Stall => 0.0,
        _ => OUTLIER_FACTOR * cost(&costliest_first[indexes.len() / 2]),
    };
    let outliers =
        costliest_first.into_iter().filter(|index| *index != first && cost(index) > usual_secs);
    outliers.take(MAX_OUTLIERS).chain([first]).collect()
}
