//! The text report that `report`, `run`, `demo` and `describe` print: a job's goodput, where its
//! time went, and its speed, cost, alerts, interruptions, advice and caveats.
//!
//! The labels of reasons and alerts match those of the web page, in `page/labels.js`.

use std::io::{self, Write};

use console::{Color, Style, Term, style};

use super::cell::{Cell, full_name, goodput_percent, precise_percent, significant};
use super::text::{ReportWriter, join_known, truncate};
use super::{decisions, efficiency};
use crate::model::event::Reason;
use crate::model::snapshot::{
    Alert, Category, Caveat, GpuSource, Interruption, Job, JobList, OtherCost, Seconds, Status,
    SuspectNode,
};
use crate::util::text::format_duration;
use crate::util::time;

/// A job with more interruptions lists only its costliest, to keep the report about a screen long.
const MAX_LISTED_INTERRUPTIONS: usize = 10;
const MAX_LISTED_SUSPECT_NODES: usize = 10;
/// The width of a category's name, duration and percentage, which come before its bar.
const CATEGORY_TEXT_WIDTH: usize = 32;
/// Evidence is truncated to two lines, less this many columns for what wrapping leaves unused.
const EVIDENCE_WRAP_SLACK: usize = 20;

/// Says where else to look when the log does not explain an interruption.
pub const UNKNOWN_CAUSE_HELP: &str = "The log does not say why the job stopped. \
    The scheduler may know: try `kubectl describe pod POD` or `sacct -j JOB_ID`.";

/// Writes the report of each job to `out`, fitted to the width of `terminal`.
pub fn write(out: &mut impl Write, snapshot: &JobList, terminal: &Term) -> io::Result<()> {
    let writer = &mut ReportWriter::new(out, terminal);
    for (index, job) in snapshot.jobs.iter().enumerate() {
        if index > 0 {
            writer.separator()?;
            writeln!(writer.out)?;
        }
        write_title(writer, job)?;
        write_divergence(writer, job)?;
        write_goodput(writer, job)?;
        efficiency::write_remark(writer, job)?;
        write_categories(writer, job)?;
        efficiency::write_speed(writer, job)?;
        write_cost(writer, job)?;
        write_alerts(writer, job)?;
        write_interruptions(writer, job)?;
        write_advice(writer, job)?;
        // An estimate's main reason is beside the headline.
        let others = job.caveats.iter().filter(|caveat| job.estimate_reason() != Some(caveat));
        writer.list("Caveats", others, &Style::new())?;
        decisions::write(writer, job)?;
    }
    // A single job's advice names its suspect nodes already.
    if snapshot.jobs.len() > 1 { write_suspect_nodes(out, snapshot, terminal) } else { Ok(()) }
}

/// Writes a separator and the nodes on which jobs keep failing, or nothing if there are none.
pub fn write_suspect_nodes(
    out: &mut impl Write,
    snapshot: &JobList,
    terminal: &Term,
) -> io::Result<()> {
    let suspects = snapshot.suspect_nodes();
    if suspects.is_empty() {
        return Ok(());
    }
    let mut writer = ReportWriter::new(out, terminal);
    writer.separator()?;
    let items = suspects.iter().take(MAX_LISTED_SUSPECT_NODES).map(describe_suspect_node);
    writer.list("Nodes that keep failing", items, &Style::new())?;
    writer.paragraph("  ", "Keep jobs off these nodes until they are checked.", &Style::new())
}

fn write_title(writer: &mut ReportWriter<impl Write>, job: &Job) -> io::Result<()> {
    let name = style(full_name(job)).bold();
    let status = Cell::status(job);
    writeln!(writer.out, "{name}  {}", status.style.apply_to(status.display))?;
    let of_total = job.total_steps.map(|total| format!(" of {total}")).unwrap_or_default();
    let checkpoints = job.checkpoint_count;
    let facts = [
        job.profile.as_ref().map(|profile| format!("{profile} profile")),
        job.current_step.map(|step| format!("step {step}{of_total}")),
        job.avg_step_time.map(|time| format!("{}/step", format_duration(time.0))),
        job.loss.map(|loss| format!("loss {loss:.4}")),
        (checkpoints > 0).then(|| count_of(checkpoints, "checkpoint")),
    ];
    writer.paragraph("", &join_known(facts, " · "), &Style::new().dim())
}

fn write_divergence(writer: &mut ReportWriter<impl Write>, job: &Job) -> io::Result<()> {
    let Some(text) = job.divergence_text() else { return Ok(()) };
    writer.heading("Training diverged", "")?;
    writer.paragraph("  ", &text, &Style::new().red())
}

fn write_goodput(writer: &mut ReportWriter<impl Write>, job: &Job) -> io::Result<()> {
    let total = job.training_time.map(|time| format_duration(time.0));
    let when = match &job.period {
        Some(period) => {
            let since = format_utc(period.since.0);
            let until = format_utc(period.until.0);
            Some(format!("from {} to {until}", since.trim_end_matches(" UTC")))
        }
        None => {
            job.training_start_time.map(|start| format!("from {}", format_time_of(job, start.0)))
        }
    };
    if let Some(goodput) = job.goodput {
        let total = total.map(|total| format!(" of {total}")).unwrap_or_default();
        let title = format!("Goodput {}", goodput_percent(goodput, job.confidence));
        writer.heading(&title, &join_known([Some(total), when], ", "))?;
        let Some(reason) = job.estimate_reason() else { return Ok(()) };
        let text = format!("This is an estimate. {reason}");
        return writer.paragraph("  ", &text, &Style::new().yellow());
    }
    let why = match job.status {
        Status::Queued => ". The job has not started yet.",
        _ if job.is_only_starting() => ". The job has logged no step.",
        _ if job.caveats.is_empty() => ".",
        _ => ". See Caveats for why.",
    };
    writer.heading("Goodput is unknown", why)?;
    let Some(total) = total else { return Ok(()) };
    let extent = join_known([Some(total), when], ", ");
    writer.paragraph("", &format!("The job ran for {extent}."), &Style::new())
}

fn write_categories(writer: &mut ReportWriter<impl Write>, job: &Job) -> io::Result<()> {
    if job.goodput.is_none() {
        return Ok(());
    }
    writeln!(writer.out)?;
    for category in Category::ALL {
        let Some((seconds, share)) = job.times.get(category).zip(job.times.share(category)) else {
            continue;
        };
        let colour = match category {
            Category::Productive => Color::Green,
            Category::LostWork | Category::Stall => Color::Red,
            Category::Checkpoint | Category::Evaluation => Color::Cyan,
            _ => Color::Yellow,
        };
        write_time_row(writer, &category_label(category), seconds, share, colour)?;
        if category == Category::Productive {
            let parts = efficiency::slow_parts(job);
            for (number, part) in (1..).zip(&parts) {
                let branch = if number == parts.len() { '└' } else { '├' };
                let label = format!("{branch} {}", part.label);
                write_time_row(writer, &label, part.seconds, part.share, Color::Yellow)?;
            }
        }
    }
    Ok(())
}

fn write_time_row(
    writer: &mut ReportWriter<impl Write>,
    label: &str,
    seconds: f64,
    share: f64,
    colour: Color,
) -> io::Result<()> {
    let row = format!("  {label:<11}{:>10}{:>7}", format_duration(seconds), precise_percent(share));
    let bar = bar(share.min(1.0), writer.width - CATEGORY_TEXT_WIDTH);
    if bar.is_empty() {
        writeln!(writer.out, "{}", style(row).dim())
    } else {
        writeln!(writer.out, "{row}  {}", style(bar).fg(colour))
    }
}

fn write_cost(writer: &mut ReportWriter<impl Write>, job: &Job) -> io::Result<()> {
    let (Some(gpus), Some(total_hours), Some(lost_hours)) =
        (job.gpus, job.gpu_hours, job.lost_gpu_hours)
    else {
        return Ok(());
    };
    let noun = if gpus == 1.0 { "GPU" } else { "GPUs" };
    let size = match job.gpu_source {
        Some(GpuSource::Simulated) => format!(" ({gpus} simulated {noun})"),
        Some(GpuSource::Log) => format!(" ({gpus} {noun}, according to the log)"),
        _ => format!(" ({gpus} {noun})"),
    };
    writer.heading("Cost", &size)?;
    writeln!(writer.out, "  total  {}", format_summed_cost(job, total_hours, job.gpu_cost))?;
    let lost = [
        Some(format_summed_cost(job, lost_hours, job.lost_gpu_cost)),
        efficiency::remarked_labels(job).map(|labels| format!("not counting {labels}")),
    ];
    writer.paragraph("  lost   ", &join_known(lost, ", "), &Style::new())?;
    if let Some((cost, unit)) = job.efficiency.cost_per_million_tokens.zip(job.currency.as_ref()) {
        let remark = if job.is_cost_partial { " (partial)" } else { "" };
        let text = format!("{} {unit} per million tokens{remark}", significant(cost));
        writer.paragraph("  ", &text, &Style::new())?;
    }
    for OtherCost { currency, gpu_hours, gpu_cost, .. } in &job.other_costs {
        let hours = format_gpu_hours(*gpu_hours);
        writeln!(writer.out, "  {hours} of the total cost a further {gpu_cost:.2} {currency}")?;
    }
    if let Some(hours) = job.unpriced_gpu_hours {
        writeln!(writer.out, "  {} of the total had no price", format_gpu_hours(hours))?;
    }
    Ok(())
}

fn write_alerts(writer: &mut ReportWriter<impl Write>, job: &Job) -> io::Result<()> {
    let alerts = job.alert_details.iter();
    let items = alerts.map(|firing| format!("{}: {}", alert_label(firing.alert), firing.evidence));
    writer.list("Alerts", items, &Style::new().red())
}

fn write_interruptions(writer: &mut ReportWriter<impl Write>, job: &Job) -> io::Result<()> {
    let count = job.interruptions.len();
    if count == 0 {
        return Ok(());
    }
    let mut listed: Vec<(usize, &Interruption)> = (1..).zip(&job.interruptions).collect();
    let cost = |interruption: &Interruption| interruption.cost.map_or(0.0, |cost| cost.0);
    listed.sort_by(|(_, a), (_, b)| cost(b).total_cmp(&cost(a)));
    listed.truncate(MAX_LISTED_INTERRUPTIONS);
    listed.sort_by_key(|(number, _)| *number);
    let remark = if listed.len() < count {
        format!(" (the {} costliest of {count}; --json lists them all)", listed.len())
    } else {
        String::new()
    };
    writer.heading("Interruptions", &remark)?;

    let mut has_shown_help = false;
    for (number, interruption) in listed {
        let marker = format!("  {number}. ");
        let indent = " ".repeat(marker.len());
        writer.paragraph(&marker, &describe_interruption(job, interruption), &Style::new())?;
        // Without a profile, neither steps nor checkpoints are known, and so neither is the
        // rollback.
        if job.profile.is_some() {
            let is_pending = number == count && job.pending_interruption.is_some();
            let rollback = describe_rollback(interruption, is_pending);
            writer.paragraph(&indent, &rollback, &Style::new())?;
            if let Some(time_cost) = describe_time_cost(interruption) {
                writer.paragraph(&indent, &time_cost, &Style::new())?;
            }
        }
        if let Some(seconds) = interruption.gpu_seconds {
            let cost = format_cost(job, seconds.0 / 3600.0, interruption.gpu_cost);
            writer.paragraph(&indent, &format!("wasted {cost}"), &Style::new())?;
        }
        if let Some(missing) = describe_missing_ranks(interruption) {
            writer.paragraph(&indent, &missing, &Style::new())?;
        }
        if let Some(evidence) = &interruption.evidence {
            let max_width = 2 * (writer.width - indent.len()) - EVIDENCE_WRAP_SLACK;
            writer.paragraph(&indent, &truncate(evidence, max_width), &Style::new().dim())?;
        }
        if interruption.reason == Reason::Unknown && !has_shown_help {
            writer.paragraph(&indent, UNKNOWN_CAUSE_HELP, &Style::new().dim())?;
            has_shown_help = true;
        }
    }
    Ok(())
}

fn write_advice(writer: &mut ReportWriter<impl Write>, job: &Job) -> io::Result<()> {
    const INDENT: &str = "     ";
    if job.advice.is_empty() {
        return Ok(());
    }
    let remark =
        if job.period.is_some() { " (for the whole job, not only this period)" } else { "" };
    writer.heading("Advice", remark)?;
    for (number, advice) in (1..).zip(&job.advice) {
        writer.paragraph(&format!("  {number}. "), &advice.title, &Style::new())?;
        let overlapping: Vec<String> = (1..)
            .zip(&job.advice)
            .filter(|(_, other)| advice.overlaps.contains(&other.kind))
            .map(|(number, _)| format!("{number}"))
            .collect();
        let saved_gpu_hours = advice.saved_gpu_hours.filter(|hours| *hours > 0.0);
        let gains = [
            advice.saved_seconds.map(|time| format!("would save {}", format_duration(time.0))),
            saved_gpu_hours.map(|hours| format_summed_cost(job, hours, advice.saved_cost)),
            // Faster steps shorten the job, but they lower the productive share of what is left.
            advice.goodput.filter(|goodput| Some(*goodput) > job.goodput).map(|goodput| {
                format!("goodput would be {}", goodput_percent(goodput, job.confidence))
            }),
            (!overlapping.is_empty())
                .then(|| format!("overlaps with advice {}", overlapping.join(", "))),
        ];
        writer.paragraph(INDENT, &join_known(gains, " · "), &Style::new().green())?;
        writer.paragraph(INDENT, &advice.arithmetic, &Style::new().dim())?;
    }
    Ok(())
}

/// Returns a line such as `Out of memory on gpu-17 (rank 3), after step 33, at 2026-03-01 …`.
fn describe_interruption(job: &Job, interruption: &Interruption) -> String {
    let cause = [
        Some(reason_label(interruption.reason).to_owned()),
        interruption.node.as_ref().map(|node| format!("on {node}")),
        interruption.rank.map(|rank| format!("(rank {rank})")),
    ];
    let clauses = [
        Some(join_known(cause, " ")),
        interruption.last_step.map(|step| format!("after step {step}")),
        interruption.t_interrupt.map(|at| format!("at {}", format_time_of(job, at.0))),
    ];
    join_known(clauses, ", ")
}

/// Says why the missing ranks are named, and on which nodes they are if no single one is to blame.
fn describe_missing_ranks(interruption: &Interruption) -> Option<String> {
    let evidence = interruption.missing_ranks_evidence.clone()?;
    let nodes = interruption.missing_ranks.iter().filter_map(|missing| missing.node.as_deref());
    let mut nodes = Vec::from_iter(nodes.filter(|_| interruption.node.is_none()));
    nodes.dedup();
    Some(if nodes.is_empty() { evidence } else { format!("{evidence} See {}.", nodes.join(", ")) })
}

/// `is_pending` is true if the job has not resumed since the interruption.
fn describe_rollback(interruption: &Interruption, is_pending: bool) -> String {
    let verb = if is_pending { "will roll back" } else { "rolled back" };
    match interruption.checkpoint_step {
        Some(0) => format!("{verb} to the start"),
        Some(step) => format!("{verb} to step {step}"),
        None => format!("{verb} to the last checkpoint"),
    }
}

/// Returns a line such as `cost 41.5s = 7.1s lost work + 28.6s reschedule + 5.8s resume`.
fn describe_time_cost(interruption: &Interruption) -> Option<String> {
    let total = format_duration(interruption.cost?.0);
    let term = |seconds: Option<Seconds>, category: Category| {
        seconds
            .map(|seconds| format!("{} {}", format_duration(seconds.0), category_label(category)))
    };
    let terms = [
        term(interruption.t_ch, Category::LostWork),
        term(interruption.t_stall.filter(|stall| stall.rounded() > 0.0), Category::Stall),
        term(interruption.t_re, Category::Reschedule),
        term(interruption.t_rm, Category::Resume),
    ];
    Some(format!("cost {total} = {}", join_known(terms, " + ")))
}

fn describe_suspect_node(suspect: &SuspectNode) -> String {
    let reasons: Vec<_> = suspect.reasons.keys().map(|reason| reason.name()).collect();
    let mut text = format!(
        "{}: {} failures ({}) in {}, compared with {} on all other nodes.",
        suspect.node,
        suspect.failures,
        reasons.join(", "),
        count_of(suspect.jobs.len(), "job"),
        suspect.failures_elsewhere,
    );
    let lost_time = suspect.lost_seconds.map(|time| format_duration(time.0));
    let cost = join_known([lost_time, suspect.lost_gpu_hours.map(format_gpu_hours)], " and ");
    if !cost.is_empty() {
        let at_least = if suspect.is_partial { "at least " } else { "" };
        text += &format!(" These failures cost {at_least}{cost}.");
    }
    text
}

fn reason_label(reason: Reason) -> &'static str {
    match reason {
        Reason::Oom => "Out of memory",
        Reason::Hardware => "Hardware fault",
        Reason::Network => "Network error",
        Reason::Hang => "Hang",
        Reason::Nan => "NaN or infinite loss",
        Reason::Storage => "Storage error",
        Reason::TimeLimit => "Time limit",
        Reason::Preempted => "Preempted",
        Reason::Killed => "Killed",
        Reason::Exception => "Exception",
        Reason::Unknown => "Cause unknown",
    }
}

fn alert_label(alert: Alert) -> &'static str {
    match alert {
        Alert::Stalled => "Stalled",
        Alert::Blind => "Cannot see progress",
        Alert::Slow => "Slow steps",
        Alert::CrashLoop => "Crash loop",
        Alert::NoCheckpoint => "No checkpoint",
        Alert::Nan => "NaN or infinite loss",
        Alert::IdleGpu => "Idle GPU",
        Alert::Straggler => "Straggler",
        Alert::NotStarting => "Not starting",
        Alert::Other => "Alert",
    }
}

pub(super) fn category_label(category: Category) -> String {
    category.name().replace('_', " ")
}

/// Formats GPU time and, if the job has a price, its cost, as in `1.84 GPU-hours, 4.59 USD`.
fn format_cost(job: &Job, gpu_hours: f64, cost: Option<f64>) -> String {
    let cost = cost.zip(job.currency.as_ref()).map(|(cost, unit)| format!("{cost:.2} {unit}"));
    join_known([Some(format_gpu_hours(gpu_hours)), cost], ", ")
}

/// Like `format_cost`, for a cost that derives from the job's total and so may be partial.
fn format_summed_cost(job: &Job, gpu_hours: f64, cost: Option<f64>) -> String {
    let remark = if job.is_cost_partial && cost.is_some() { " (partial)" } else { "" };
    format_cost(job, gpu_hours, cost) + remark
}

fn format_gpu_hours(hours: f64) -> String {
    format!("{hours:.decimals$} GPU-hours", decimals = if hours < 10.0 { 2 } else { 1 })
}

/// Formats a time as in `2026-03-01 10:07:11 UTC`.
pub fn format_utc(at: time::Time) -> String {
    time::to_timestamp(at).strftime("%Y-%m-%d %H:%M:%S UTC").to_string()
}

/// Formats a time in a job's log, without the year or the date if that is only a guess.
fn format_time_of(job: &Job, at: time::Time) -> String {
    let format = if job.caveats.contains(&Caveat::DateGuessed) {
        "%H:%M:%S UTC"
    } else if job.caveats.contains(&Caveat::YearGuessed) {
        "%b %-d %H:%M:%S UTC"
    } else {
        return format_utc(at);
    };
    time::to_timestamp(at).strftime(format).to_string()
}

/// Returns `1 job`, `2 jobs` and so on.
fn count_of(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Returns a bar that fills `share` of `width`, to the nearest eighth of a column.
fn bar(share: f64, width: usize) -> String {
    const PARTIAL_BLOCKS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];
    let eighths = (share * (8 * width) as f64).round() as usize;
    "█".repeat(eighths / 8) + PARTIAL_BLOCKS[eighths % 8]
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the job's report as one line without styles.
    fn report_text(job: Job) -> String {
        let mut out = Vec::new();
        write(&mut out, &JobList::new(vec![job]), &Term::stdout()).unwrap();
        let text = String::from_utf8(out).unwrap();
        console::strip_ansi_codes(&text).split_whitespace().collect::<Vec<_>>().join(" ")
    }

    fn interruption(reason: &str) -> Interruption {
        serde_json::from_value(serde_json::json!({"reason": reason, "checkpointStep": 20})).unwrap()
    }

    #[test]
    fn an_unknown_goodput_points_to_the_caveats() {
        let job = serde_json::json!({"status": "Failed", "trainingTime": 91, "caveats": ["Why."]});
        let text = report_text(serde_json::from_value(job).unwrap());
        let want =
            "Goodput is unknown. See Caveats for why. The job ran for 1m 31s. Caveats - Why.";
        assert!(text.ends_with(want), "{text}");
    }

    #[test]
    fn a_divergence_comes_first_and_an_estimate_has_its_reason_beside_it() {
        let job = serde_json::json!({
            "diverged": true, "divergedStep": 111, "goodput": 0.5, "confidence": "estimated",
            "caveats": ["Why.", "Also."],
        });
        let text = report_text(serde_json::from_value(job).unwrap());
        assert!(text.contains("Training diverged The loss became NaN or infinite by step 111"));
        let want = "earlier one. Goodput ~50.0% This is an estimate. Why. Caveats - Also.";
        assert!(text.ends_with(want), "{text}");
    }

    #[test]
    fn a_hang_shows_its_stall_and_the_ranks_that_never_joined() {
        let job = serde_json::json!({"profile": "generic", "interruptions": [{
            "reason": "hang", "tCh": 20, "tStall": 600, "cost": 620,
            "missingRanks": [{"rank": 3, "node": "n0"}, {"rank": 9, "node": "n1"}],
            "missingRanksEvidence": "Ranks 3, 9 were late.",
        }]});
        let text = report_text(serde_json::from_value(job).unwrap());
        assert!(
            text.ends_with("lost work + 10m 00s stall Ranks 3, 9 were late. See n0, n1."),
            "{text}"
        );
    }

    #[test]
    fn unknown_causes_get_help_once_and_a_known_cause_is_named_without_evidence() {
        let text = report_text(Job {
            profile: Some("generic".to_owned()),
            interruptions: ["oom", "unknown", "unknown"].map(interruption).into(),
            pending_interruption: Some(interruption("unknown")),
            ..Job::default()
        });
        let want = format!(
            "1. Out of memory rolled back to step 20 \
             2. Cause unknown rolled back to step 20 {UNKNOWN_CAUSE_HELP} \
             3. Cause unknown will roll back to step 20"
        );
        assert!(text.ends_with(&want), "{text}");
    }
}
