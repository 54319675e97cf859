//! The series of a job's `efficiency`. They are detail, so they never cost a job its totals.

use std::collections::BTreeMap;

use super::{AddSeries, seconds};
use crate::model::snapshot::{Category, Job, MfuSource, Seconds, StragglerSource};
use crate::output::metrics::definitions::*;

/// Only the worst stragglers are counted, which bounds a job's series however many nodes it has.
const MAX_EXPORTED_STRAGGLERS: usize = 8;

/// Passes each figure to `add`. No metric has more than one series.
pub fn list_figures(job: &Job, add: &mut AddSeries<'_>) {
    let efficiency = &job.efficiency;
    let source = match efficiency.mfu_source {
        Some(MfuSource::Tflops) => "tflops",
        Some(MfuSource::Printed) => "printed",
        Some(MfuSource::Counters) => "counters",
        Some(MfuSource::Other) | None => "other",
    };
    add(MFU, &[("goodput.mfu.source", source)], efficiency.mfu);
    add(OVERALL_RATIO, &[("goodput.mfu.source", source)], efficiency.overall);
    add(TOKEN_RATE, &[], efficiency.tokens_per_second);
    add(SAMPLE_RATE, &[], efficiency.samples_per_second);
    add(TOKENS, &[], efficiency.tokens);
    if let Some(currency) = &job.currency {
        add(TOKEN_COST, &[("goodput.currency", currency)], efficiency.cost_per_million_tokens);
    }
    add(DATA_WAIT_TIME, &[], seconds(efficiency.data_wait_time));
    add(DATA_WAIT_GPU_TIME, &[], gpu_seconds(job, efficiency.data_wait_time));
    add(SLOWDOWN_TIME, &[], seconds(efficiency.slowdown_time));
    add(SLOWDOWN_GPU_TIME, &[], gpu_seconds(job, efficiency.slowdown_time));
    add(BEST_STEP_DURATION, &[], seconds(efficiency.best_step_time));
}

/// Returns a part of the productive time as GPU-seconds, at the job's mean size during that time.
fn gpu_seconds(job: &Job, part: Option<Seconds>) -> Option<f64> {
    let productive = job.times.get(Category::Productive).filter(|seconds| *seconds > 0.0)?;
    let mean_gpus = job.gpu_seconds?.get(Category::Productive) / productive;
    Some(Seconds(part?.0 * mean_gpus).rounded())
}

/// Ranks are no label, because over time any of a job's thousands of ranks could become one.
pub(super) fn list_stragglers(job: &Job, add: &mut AddSeries<'_>) {
    let mut counts = BTreeMap::new();
    for straggler in job.efficiency.stragglers.iter().take(MAX_EXPORTED_STRAGGLERS) {
        let source = match straggler.source {
            StragglerSource::Timers => "timers",
            StragglerSource::Report => "report",
            StragglerSource::Gpus => "gpus",
            StragglerSource::Other => "other",
        };
        *counts.entry((source, straggler.node.as_deref())).or_insert(0.0) += 1.0;
    }
    for ((source, node), count) in counts {
        let mut labels = vec![("goodput.straggler.source", source)];
        labels.extend(node.map(|node| ("goodput.node", node)));
        add(STRAGGLERS, &labels, Some(count));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::model::snapshot::{Amounts, PerCategory, Times};
    use crate::output::metrics::prometheus;

    /// Returns the lines of a scrape for a job that was productive for 100 s on 8 GPUs.
    fn scrape(efficiency: Value) -> Vec<String> {
        let each = |amount| PerCategory::from_fn(|_| amount);
        let job = Job {
            efficiency: serde_json::from_value(efficiency).unwrap(),
            times: Times(Some(each(100.0))),
            gpu_seconds: Some(Amounts(each(800.0))),
            currency: Some("EUR".to_owned()),
            ..Job::default()
        };
        let mut points = Vec::new();
        super::super::list_job_detail(&job, &mut |metric, labels, value| {
            let labels = labels.iter().map(|&(key, text)| (key.into(), text.into())).collect();
            points.extend(value.map(|value| Point { metric, labels, value, start: None }));
        });
        let text = prometheus::text(points);
        assert!(!text.contains(" counter\n"), "a revision can lower any of these: {text}");
        text.lines().filter(|line| !line.starts_with('#')).map(str::to_owned).collect()
    }

    #[test]
    fn only_known_figures_have_a_series() {
        assert_eq!(scrape(json!({})), [""; 0]);
        let efficiency = json!({
            "mfu": 0.4, "mfuSource": "counters", "tokensPerSecond": 5000, "dataWaitTime": 25,
            "costPerMillionTokens": 0.5,
        });
        assert_eq!(
            scrape(efficiency),
            [
                r#"goodput_job_cost_per_million_tokens{goodput_currency="EUR"} 0.5"#,
                "goodput_job_data_wait_gpu_time_seconds 200",
                "goodput_job_data_wait_time_seconds 25",
                r#"goodput_job_mfu_ratio{goodput_mfu_source="counters"} 0.4"#,
                "goodput_job_token_rate_per_second 5000",
            ]
        );
    }

    #[test]
    fn stragglers_share_their_nodes_series_and_only_the_worst_are_counted() {
        let straggler = |rank: u32| json!({"source": "report", "rank": rank, "node": format!("n{}", rank / 5), "evidence": ""});
        let stragglers: Vec<_> = (0..500).map(straggler).collect();
        let line = |node: &str, count: u32| {
            let labels = format!(r#"goodput_straggler_source="report",goodput_node="{node}""#);
            format!("goodput_job_stragglers{{{labels}}} {count}")
        };
        assert_eq!(scrape(json!({"stragglers": stragglers})), [line("n0", 5), line("n1", 3)]);
    }
}
