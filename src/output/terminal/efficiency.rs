//! The parts of the text report that look inside a job's productive time: its throughput and MFU,
//! its data wait and slowdowns, and its stragglers.
//!
//! Only what is known and large enough to act on is shown. The web page uses the same thresholds,
//! in `page/efficiency.js`.

use std::io::{self, Write};

use console::Style;

use super::cell::{goodput_percent, percent, precise_percent, significant};
use super::text::{ReportWriter, join_known};
use crate::model::snapshot::{Category, Efficiency, Job, MfuSource, Slowdown, Straggler};
use crate::util::text::format_duration;

/// Data wait or slowdown below this share of the productive time is not shown. Healthy jobs have up
/// to about half of it.
const MIN_SHOWN_SHARE: f64 = 0.02;
/// From this share of the productive time, goodput alone would mislead, so it gets a remark.
const MIN_REMARKED_SHARE: f64 = 0.1;
/// These two keep the report about a screen long.
const MAX_LISTED_SLOWDOWNS: usize = 3;
const MAX_LISTED_STRAGGLERS: usize = 3;

/// A part of the productive time in which steps were not at full speed.
pub struct SlowPart {
    pub label: &'static str,
    pub seconds: f64,
    /// The share of the job's whole time, so that it can be read against goodput.
    pub share: f64,
}

/// Returns the job's data wait and slowdown, each only if it is large enough to show.
pub fn slow_parts(job: &Job) -> Vec<SlowPart> {
    let Efficiency { data_wait_time, slowdown_time, .. } = job.efficiency;
    [("data wait", data_wait_time), ("slowdown", slowdown_time)]
        .into_iter()
        .filter_map(|(label, time)| {
            let seconds = time?.0;
            let share = seconds / job.times.total()?;
            is_worth_showing(job, seconds).then_some(SlowPart { label, seconds, share })
        })
        .collect()
}

fn is_worth_showing(job: &Job, seconds: f64) -> bool {
    let productive = job.times.get(Category::Productive);
    seconds > 0.0 && productive.is_some_and(|productive| seconds >= MIN_SHOWN_SHARE * productive)
}

/// Returns the job's [`slow_parts`] if its goodput would mislead without them.
fn parts_to_remark_on(job: &Job) -> Option<Vec<SlowPart>> {
    let parts = slow_parts(job);
    let share: f64 = parts.iter().map(|part| part.share).sum();
    (!parts.is_empty() && share >= MIN_REMARKED_SHARE * job.goodput?).then_some(parts)
}

/// Returns a text such as `41% data wait` to put beside a goodput that would mislead without it.
pub fn short_remark(job: &Job) -> Option<String> {
    let parts = parts_to_remark_on(job)?.into_iter();
    Some(join_known(
        parts.map(|part| Some(format!("{} {}", percent(part.share), part.label))),
        ", ",
    ))
}

/// Returns a text such as `data wait and slowdown`, if goodput would mislead without those.
pub(super) fn remarked_labels(job: &Job) -> Option<String> {
    let labels: Vec<_> = parts_to_remark_on(job)?.iter().map(|part| part.label).collect();
    Some(labels.join(" and "))
}

/// Writes a sentence below a goodput that would mislead without it.
pub(super) fn write_remark(writer: &mut ReportWriter<impl Write>, job: &Job) -> io::Result<()> {
    let Some((labels, goodput)) = remarked_labels(job).zip(job.goodput) else { return Ok(()) };
    let rest = (goodput - slow_parts(job).iter().map(|part| part.share).sum::<f64>()).max(0.0);
    let text = format!(
        "That includes {labels}. Only {} went to steps at full speed.",
        goodput_percent(rest, job.confidence)
    );
    writer.paragraph("  ", &text, &Style::new().yellow())
}

/// Writes the section "Speed", or nothing if nothing is known about the job's speed.
pub(super) fn write_speed(writer: &mut ReportWriter<impl Write>, job: &Job) -> io::Result<()> {
    let rates = describe_rates(&job.efficiency);
    let slowdowns = listed_slowdowns(job);
    // An alert that names a straggler is in the report already.
    let is_in_alert = |straggler: &Straggler| {
        let facts = || straggler.node.iter().chain([&straggler.evidence]);
        job.alert_details.iter().any(|firing| facts().all(|fact| firing.evidence.contains(fact)))
    };
    let stragglers: Vec<_> =
        job.efficiency.stragglers.iter().filter(|straggler| !is_in_alert(straggler)).collect();
    if rates.is_empty() && slowdowns.is_empty() && stragglers.is_empty() {
        return Ok(());
    }
    writer.heading("Speed", "")?;
    writer.paragraph("  ", &rates, &Style::new())?;
    let Efficiency { tflops_per_gpu, mfu, .. } = job.efficiency;
    if tflops_per_gpu.is_some() && mfu.is_none() && job.gpu_model.is_none() {
        writer.paragraph("  ", "For MFU, name the GPU with --gpu-model.", &Style::new().dim())?;
    }
    for slowdown in &slowdowns {
        writer.paragraph("  - ", &describe_slowdown(job, slowdown), &Style::new())?;
    }
    for straggler in stragglers.iter().take(MAX_LISTED_STRAGGLERS) {
        writer.paragraph("  - ", &describe_straggler(straggler), &Style::new())?;
    }
    let has_more_slowdowns = slowdowns.len() == MAX_LISTED_SLOWDOWNS
        && job.efficiency.slowdowns.len() > MAX_LISTED_SLOWDOWNS;
    let unlisted = [
        has_more_slowdowns.then(|| "slowdowns".to_owned()),
        (stragglers.len() > MAX_LISTED_STRAGGLERS).then(|| "stragglers".to_owned()),
    ];
    match join_known(unlisted, " and ").as_str() {
        "" => Ok(()),
        kinds => {
            writer.paragraph("  ", &format!("--json lists more {kinds}."), &Style::new().dim())
        }
    }
}

/// Returns a line such as `1.21M tokens/s · 412 of 989 TFLOP/s per GPU · MFU 41.7%`.
fn describe_rates(efficiency: &Efficiency) -> String {
    let peak = match efficiency.peak_tflops_per_gpu {
        Some(peak) if efficiency.mfu_source == Some(MfuSource::Tflops) => format!(" of {peak:.0}"),
        _ => String::new(),
    };
    let mfu = efficiency.mfu.map(|mfu| {
        let source = match efficiency.mfu_source {
            Some(MfuSource::Printed) => " (the log's own figure)",
            Some(MfuSource::Counters) => " (estimated from GPU counters)",
            _ => "",
        };
        format!("MFU {}{source}", mfu_percent(mfu, efficiency.mfu_source))
    });
    let tflops = efficiency.tflops_per_gpu;
    let facts = [
        throughput(efficiency),
        tflops.map(|tflops| format!("{}{peak} TFLOP/s per GPU", significant(tflops))),
        mfu,
    ];
    join_known(facts, " · ")
}

/// Returns the job's tokens per second, or else its samples per second, as in `1.21M tokens/s`.
pub fn throughput(efficiency: &Efficiency) -> Option<String> {
    let with_unit = |rate: Option<f64>, unit| Some(format!("{} {unit}/s", significant(rate?)));
    with_unit(efficiency.tokens_per_second, "tokens")
        .or_else(|| with_unit(efficiency.samples_per_second, "samples"))
}

/// Formats an MFU, or a figure that follows from it, as in `41.7%`. An estimate reads `~42%`.
pub fn mfu_percent(ratio: f64, source: Option<MfuSource>) -> String {
    match source {
        Some(MfuSource::Counters) => format!("~{}", percent(ratio)),
        _ => precise_percent(ratio),
    }
}

/// Returns the time by which a slowdown's steps exceeded the best pace. Unlike its `lost_time`,
/// this includes added data wait.
fn extra_seconds(slowdown: &Slowdown) -> f64 {
    let from_pace = || {
        let extra_share = 1.0 - slowdown.best_step_time?.0 / slowdown.step_time?.0;
        Some(slowdown.duration?.0 * extra_share)
    };
    from_pace().or(slowdown.lost_time.map(|time| time.0)).unwrap_or(0.0)
}

/// Returns the largest slowdowns, oldest first, if they matter together or one is still going on.
fn listed_slowdowns(job: &Job) -> Vec<&Slowdown> {
    let is_current = |slowdown: &Slowdown| slowdown.is_ongoing && !job.has_finished();
    let all = &job.efficiency.slowdowns;
    let total = job.efficiency.slowdown_time.map_or(0.0, |time| time.0);
    let matter_together = is_worth_showing(job, total.max(all.iter().map(extra_seconds).sum()));
    let mut listed: Vec<_> = all
        .iter()
        .enumerate()
        .filter(|(_, slowdown)| matter_together || is_current(slowdown))
        .collect();
    listed.sort_by(|(_, a), (_, b)| {
        is_current(b).cmp(&is_current(a)).then(extra_seconds(b).total_cmp(&extra_seconds(a)))
    });
    listed.truncate(MAX_LISTED_SLOWDOWNS);
    listed.sort_by_key(|(index, _)| *index);
    listed.into_iter().map(|(_, slowdown)| slowdown).collect()
}

/// Returns sentences such as `From step 120 on, steps took 9.10s instead of 6.40s, which cost 14m
/// 02s.`, followed by what coincided.
fn describe_slowdown(job: &Job, slowdown: &Slowdown) -> String {
    let when = match (slowdown.from_step, slowdown.to_step, slowdown.offset) {
        (Some(from), Some(to), _) if !slowdown.is_ongoing => format!("From step {from} to {to}"),
        (Some(from), ..) => format!("From step {from} on"),
        (None, _, Some(offset)) => format!("From {} into the job", format_duration(offset.0)),
        (None, _, None) => "For a while".to_owned(),
    };
    let is_current = slowdown.is_ongoing && !job.has_finished();
    let pace = match slowdown.step_time.zip(slowdown.best_step_time) {
        Some((slow, best)) => {
            let verb = if is_current { "take" } else { "took" };
            format!("{verb} {} instead of {}", step_time(slow.0), step_time(best.0))
        }
        None => "were slower".to_owned(),
    };
    // A slowdown that is all data wait has no lost time of its own.
    let lost_time = slowdown.lost_time.filter(|time| time.0 >= 0.5 * extra_seconds(slowdown));
    let cost = lost_time.map(|time| {
        let verb = if is_current { "has cost" } else { "cost" };
        format!(", which {verb} {}", format_duration(time.0))
    });
    let mut text = format!("{when}, steps {pace}{}.", cost.unwrap_or_default());
    for coincidence in &slowdown.coincided_with {
        text += &format!(" {}", coincidence.evidence);
    }
    text
}

/// Returns a text such as `Straggler on gpu-17: `, followed by the evidence.
pub(super) fn describe_straggler(straggler: &Straggler) -> String {
    let node = straggler.node.as_ref().filter(|node| !straggler.evidence.contains(*node));
    let place = node.map(|node| format!(" on {node}")).unwrap_or_default();
    format!("Straggler{place}: {}", straggler.evidence)
}

/// Formats a step time precisely enough to show a change of a few percent.
pub fn step_time(seconds: f64) -> String {
    if seconds < 59.95 { format!("{}s", significant(seconds)) } else { format_duration(seconds) }
}

#[cfg(test)]
mod tests {
    use console::Term;
    use serde_json::{Value, json};

    use super::super::report;
    use crate::model::snapshot::{Category, Job, JobList, PerCategory, Times};

    /// Returns as one line the report of a job that was productive for 800 s of 1,000 s.
    fn report_text(fields: Value) -> String {
        let mut job: Job = serde_json::from_value(fields).unwrap();
        let seconds = |category| match category {
            Category::Productive => 800.0,
            Category::Startup => 200.0,
            _ => 0.0,
        };
        job.set_times(Times(Some(PerCategory::from_fn(seconds))), false);
        let mut out = Vec::new();
        report::write(&mut out, &JobList::new(vec![job]), &Term::stdout()).unwrap();
        let text = console::strip_ansi_codes(str::from_utf8(&out).unwrap()).into_owned();
        let words = text.split_whitespace().filter(|word| !word.starts_with('█'));
        words.collect::<Vec<_>>().join(" ")
    }

    #[track_caller]
    fn assert_shows(fields: Value, wanted: &str) {
        let text = report_text(fields);
        assert!(text.contains(wanted), "{text}");
    }

    #[test]
    fn small_losses_add_nothing_to_the_report() {
        let slowdown = json!({"fromStep": 5, "lostTime": 7, "isOngoing": true});
        let efficiency = json!({"dataWaitTime": 15, "slowdownTime": 7, "slowdowns": [slowdown]});
        assert_eq!(
            report_text(json!({"status": "Succeeded", "efficiency": efficiency})),
            report_text(json!({"status": "Succeeded"}))
        );
        assert_shows(json!({"status": "Training", "efficiency": efficiency}), "From step 5 on");
    }

    #[test]
    fn a_data_bound_job_says_so_directly_below_its_goodput() {
        assert_shows(
            json!({"efficiency": {"dataWaitTime": 400, "slowdownTime": 20}}),
            "Goodput 80.0% That includes data wait and slowdown. Only 38.0% went to steps at full \
             speed. productive 13m 20s 80.0% ├ data wait 6m 40s 40.0% └ slowdown 20.0s 2.0%",
        );
        assert_shows(
            json!({"efficiency": {"dataWaitTime": 40}}),
            "Goodput 80.0% productive 13m 20s 80.0% └ data wait 40.0s 4.0%",
        );
    }

    #[test]
    fn the_cost_says_what_its_loss_leaves_out_and_what_tokens_cost() {
        assert_shows(
            json!({
                "gpus": 8, "gpuHours": 2, "lostGpuHours": 0.4, "currency": "EUR",
                "efficiency": {"dataWaitTime": 400, "costPerMillionTokens": 0.004_321},
            }),
            "lost 0.40 GPU-hours, not counting data wait 0.00432 EUR per million tokens",
        );
    }

    #[test]
    fn an_mfu_says_what_it_rests_on() {
        for (source, wanted) in [
            ("tflops", "412 of 989 TFLOP/s per GPU · MFU 41.7%"),
            ("printed", "412 TFLOP/s per GPU · MFU 41.7% (the log's own figure)"),
            ("counters", "412 TFLOP/s per GPU · MFU ~42% (estimated from GPU counters)"),
        ] {
            let efficiency = json!({
                "mfu": 0.4166, "mfuSource": source, "tflopsPerGpu": 412, "peakTflopsPerGpu": 989,
                "tokensPerSecond": 1_214_000, "samplesPerSecond": 148,
            });
            assert_shows(json!({"efficiency": efficiency}), &format!("1.21M tokens/s · {wanted}"));
        }
    }

    #[test]
    fn a_job_that_lacks_only_its_gpus_name_says_how_to_get_mfu() {
        let efficiency = json!({"tflopsPerGpu": 412});
        assert_shows(json!({"efficiency": efficiency}), "per GPU For MFU, name the GPU with");
        let named = report_text(json!({"efficiency": efficiency, "gpuModel": "X1"}));
        assert!(named.ends_with("Speed 412 TFLOP/s per GPU"), "{named}");
    }

    #[test]
    fn the_largest_slowdowns_are_listed_in_order_with_what_coincided() {
        let slowdown = |from: u32, lost: u32| {
            json!({
                "fromStep": from, "toStep": from + 9, "duration": 2 * lost, "lostTime": lost,
                "stepTime": 0.024, "bestStepTime": 0.012,
                "coincidedWith": [{"kind": "restart", "evidence": "It restarted."}],
            })
        };
        let slowdowns = [slowdown(10, 20), slowdown(30, 1), slowdown(50, 40), slowdown(70, 30)];
        let text = report_text(json!({"efficiency": {"slowdowns": slowdowns}}));
        let wanted = "Speed - From step 10 to 19, steps took 0.0240s instead of 0.0120s, which cost \
                      20.0s. It restarted. - From step 50 to 59,";
        assert!(text.contains(wanted), "{text}");
        assert!(text.ends_with("30.0s. It restarted. --json lists more slowdowns."), "{text}");
    }

    #[test]
    fn a_straggler_is_repeated_beside_its_alert_only_to_add_its_node() {
        let efficiency = json!({"stragglers": [{"source": "timers", "evidence": "Rank 3 lags."}]});
        assert_shows(json!({"efficiency": efficiency}), "Speed - Straggler: Rank 3 lags.");
        let alerts = json!([{"alert": "straggler", "evidence": "Rank 3 lags."}]);
        let text = report_text(json!({"efficiency": efficiency, "alertDetails": alerts}));
        assert_eq!(text.matches("Rank 3 lags.").count(), 1, "{text}");

        let on_node = json!([{"source": "timers", "node": "n7", "evidence": "Rank 3 lags."}]);
        let fields = json!({"efficiency": {"stragglers": on_node}, "alertDetails": alerts});
        assert_shows(fields, "Straggler on n7: Rank 3 lags.");
    }

    #[test]
    fn advice_that_shortens_steps_promises_no_goodput() {
        let advice = |goodput: f64| json!([{"savedSeconds": 400, "goodput": goodput}]);
        assert_shows(json!({"advice": advice(0.9)}), "would save 6m 40s · goodput would be 90.0%");
        assert!(report_text(json!({"advice": advice(0.67)})).ends_with("would save 6m 40s"));
    }
}
