//! `goodput report --min-goodput`, which fails a script whose jobs have too low a goodput.

use anyhow::{Result, bail};

use crate::model::snapshot::Job;
use crate::output::terminal::cell::full_name;

/// A directory may hold thousands of jobs, and the report has the figures of all.
const MAX_NAMED_JOBS: usize = 20;

pub fn parse_ratio(text: &str) -> Result<f64, String> {
    match (text.parse::<f64>(), text.trim_end_matches('%').parse::<f64>()) {
        (Ok(ratio @ 0.0..=1.0), _) => Ok(ratio),
        (_, Ok(percent @ 0.0..=100.0)) => {
            // Dividing 57.3 by 100 would print as 0.573000000001.
            let ratio = (percent * 1e4).round() / 1e6;
            Err(format!("give a ratio from 0 to 1, such as {ratio} for {percent}%"))
        }
        _ => Err("give a ratio from 0 to 1, such as 0.9 for 90%".to_owned()),
    }
}

/// Given a `minimum`, fails unless there is a job and every job has at least that goodput. `undated`
/// names the jobs that a period left out, which have no figure for it.
pub fn check<'a>(
    minimum: Option<f64>,
    jobs: impl ExactSizeIterator<Item = &'a Job>,
    undated: &[String],
) -> Result<()> {
    let Some(minimum) = minimum else { return Ok(()) };
    let count = jobs.len() + undated.len();
    if count == 0 {
        bail!("--min-goodput {minimum} is not met, since there is no job");
    }
    let failure = |job: &Job| match job.goodput {
        Some(goodput) if goodput >= minimum => None,
        Some(goodput) => {
            let about = if job.is_estimate() { "an estimated" } else { "a" };
            // Rounding up could show a goodput that seems to meet the minimum.
            let shown = (goodput * 1e4).floor() / 1e4;
            Some(format!("{} has {about} goodput of {shown}", name(job)))
        }
        None => Some(format!("{} has no known goodput", name(job))),
    };
    let undated = undated.iter().map(|name| format!("{name} has no known goodput in that period"));
    let mut failures = Vec::from_iter(jobs.filter_map(failure).chain(undated));
    match failures.len() {
        0 => Ok(()),
        _ if count == 1 => bail!("--min-goodput {minimum} is not met: {}", failures[0]),
        failed => {
            if failed > MAX_NAMED_JOBS {
                failures.truncate(MAX_NAMED_JOBS);
                failures.push(format!("and {} more", failed - MAX_NAMED_JOBS));
            }
            let lines = failures.join("\n  ");
            bail!("--min-goodput {minimum} is not met by {failed} of {count} jobs:\n  {lines}")
        }
    }
}

/// Returns the job's name with its id, since the logs of two runs often have the same name.
fn name(job: &Job) -> String {
    format!("{} (id {})", full_name(job), job.id)
}
