//! Places on an attempt's track the steps between which its loss stopped being finite.

use super::{SeriesPart, Track};
use crate::model::digest::{LossLine, StepSeries};

/// Trainer may round the epoch to two decimals, so only lines at least this many epochs apart can
/// be placed by it.
const MIN_EPOCHS_PER_LINE: f64 = 0.01;
/// A bar's clock is coarse, so it may seem to be this share of an interval short of a line's step.
const BAR_SLACK_INTERVALS: f64 = 0.25;

/// What an attempt's step lines show of its loss.
#[derive(Clone, Copy, Debug, Default)]
pub struct LossTrend {
    /// Some line showed the model to be healthy.
    pub was_healthy: bool,
    /// Set if the latest loss is not finite.
    pub non_finite: Option<NonFiniteLoss>,
}

/// The step lines at the end of an attempt whose loss is not finite.
#[derive(Clone, Copy, Debug)]
pub struct NonFiniteLoss {
    /// The last step at which the model is known to have been healthy.
    pub healthy_step: f64,
    /// The first step whose line showed that it was not.
    pub shown_step: f64,
    pub lines: u64,
}

impl LossTrend {
    /// Reads the trend from the series that printed a loss last. `parts` are all of the attempt's,
    /// including the unnumbered lines beside a progress bar, which are not on `track`.
    pub fn find(parts: &[SeriesPart<'_>], track: &Track) -> Self {
        let has_loss = |series: &&StepSeries| {
            series.loss.last_healthy.is_some() || first_unhealthy(series).is_some()
        };
        let with_loss = || {
            parts.iter().filter(|part| part.ends_series()).map(|part| part.series).filter(has_loss)
        };
        let end = |series: &StepSeries| series.points.last().map_or(f64::MIN, |point| point.at);
        let latest = with_loss().max_by(|a, b| end(a).total_cmp(&end(b)));
        Self {
            was_healthy: with_loss().any(|series| series.loss.last_healthy.is_some()),
            non_finite: latest.and_then(|series| non_finite_end(series, track)),
        }
    }
}

/// An earlier version stored only the step since which the loss had not been finite.
fn first_unhealthy(series: &StepSeries) -> Option<LossLine> {
    let stored = series.diverged_at_step.map(|step| LossLine { step, epoch: None });
    series.loss.first_unhealthy.or(stored)
}

fn non_finite_end(series: &StepSeries, track: &Track) -> Option<NonFiniteLoss> {
    series.diverged_at_step?;
    // Lightning's bar shows `loss=nan` throughout if the module does not return its loss.
    if series.bar.is_some() && series.loss.last_healthy.is_none() {
        return None;
    }
    let (shown_step, stride) = place(first_unhealthy(series)?, series, track)?;
    let healthy_step = match series.loss.last_healthy {
        Some(line) => place(line, series, track)?.0,
        None => shown_step - stride,
    };
    Some(NonFiniteLoss { healthy_step, shown_step, lines: series.loss.non_finite_lines })
}

/// Returns the step on the track of one of the series' lines, and the steps between two lines.
fn place(line: LossLine, series: &StepSeries, track: &Track) -> Option<(f64, f64)> {
    if series.numbered {
        return Some((line.step as f64, series.stride as f64));
    }
    let last_line = series.last_step()? as f64;
    let lines_after = last_line - line.step as f64;
    if !track.numbered {
        return Some((track.last().step - lines_after, 1.0));
    }

    // The steps come from a bar. The lines may have been buffered, so only the last one's time
    // says where the bar stood. Trainer prints a line at each multiple of some number of steps.
    let bar_step = track.step_at(series.points.last()?.at).unwrap_or(track.last().step);
    let line_count = last_line - series.first_step as f64 + 1.0;
    let stride = ((bar_step - track.first_step + 1.0) / line_count).round().max(1.0);
    let last_step = (bar_step / stride + BAR_SLACK_INTERVALS).floor() * stride;
    // The epoch is better than the count, because lines that are exactly alike count as one.
    let step = match line.epoch.zip(series.epochs) {
        Some((epoch, (first, last)))
            if last > 0.0 && last - first >= MIN_EPOCHS_PER_LINE * line_count =>
        {
            (last_step * epoch / last / stride).round() * stride
        }
        _ => last_step - lines_after * stride,
    };
    Some((step.max(0.0).min(track.last().step), stride))
}
