//! The time after an attempt's last step, which depends on how the attempt ends (rules 7 and 9).

use super::attempt_timeline::{AttemptTimeline, TimelineInputs};
use super::step_baseline::StepBaseline;
use crate::model::snapshot::Category;
use crate::util::time::Time;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    /// `marker` is when it said so.
    Finished { marker: Option<Time> },
    /// `told` is its first failure line.
    Died { told: Option<Time> },
    /// `stepping_until` is its latest report of any kind.
    Running { stepping_until: Option<Time> },
}

/// Lays out the rest of the attempt, up to `end`. Its latest reports may be `delay` seconds away.
pub fn lay_out(
    plan: &TimelineInputs<'_>,
    layout: &mut AttemptTimeline,
    ending: Ending,
    end: Time,
    delay: f64,
) {
    let pauses = plan.pauses.iter().enumerate().skip(layout.next_pause);
    if plan.track.is_none() && layout.segments.is_empty() {
        pauses.for_each(|(index, pause)| plan.lay_out_opening_pause(layout, index, pause, end));
        layout.idle(plan.opening(), end);
        return;
    }
    let usual =
        layout.usual.unwrap_or(StepBaseline { step_time: 0.0, deviation: 0.0, intervals: 0.0 });
    // With no reports at all, saves are all there is to go by.
    let stride = plan.track.map_or_else(
        || layout.segments.iter().map(|part| part.steps.1 - part.steps.0).fold(1.0, f64::max),
        |track| track.stride,
    );
    let interval = if layout.usual.is_some() && !plan.uneven {
        stride * usual.step_time
    } else {
        f64::INFINITY
    };
    let threshold = usual.stall_threshold(stride, plan.resolution());
    let (marker, stop) = match ending {
        Ending::Finished { marker } => (marker, marker),
        Ending::Died { told } => (None, told),
        Ending::Running { .. } => (None, None),
    };

    for (index, pause) in pauses {
        let began = pause.began().unwrap_or(layout.cursor).min(end);
        if began - layout.cursor > interval + threshold
            || marker.is_some_and(|marker| marker < began)
        {
            finish_steps(plan, layout, marker.unwrap_or(began).min(began), interval);
            layout.idle(if marker.is_some() { Category::Shutdown } else { Category::Stall }, began);
        }
        layout.idle(Category::Productive, began);

        let known = pause.known_cost(layout.cursor);
        let next = plan.pauses.get(index + 1).map(|next| next.began().unwrap_or(next.seen));
        let limit = [next, stop.filter(|stop| *stop >= pause.seen), Some(end)]
            .into_iter()
            .flatten()
            .fold(f64::MAX, f64::min);
        let room = limit - layout.cursor;
        let steps_followed = matches!(ending, Ending::Running { stepping_until: Some(at) } if at > pause.seen + threshold);
        // Steps that no report has shown yet may have followed a pause that prints no end.
        let is_waited_for = pause.needs_done || matches!(ending, Ending::Finished { .. });
        let cost = match plan.typical_cost(pause) {
            _ if pause.closed => known,
            Some(typical) if is_waited_for && room <= 1.5 * typical + threshold => room,
            Some(typical) => room.min(typical),
            None if steps_followed => known,
            None => room,
        };
        layout.pause(index, pause, cost.max(known), end);
    }

    let vouched = plan.vouched_for(layout.cursor, end.max(layout.cursor));
    match ending {
        Ending::Finished { marker } => {
            let unreported = plan.track.map_or(0.0, |track| {
                match track.total_steps.filter(|_| track.numbered) {
                    Some(total) if total as f64 - layout.step < stride => {
                        (total as f64 - layout.step).max(0.0)
                    }
                    None if !track.numbered && layout.next_pause == plan.pauses.len() => stride,
                    _ => 0.0,
                }
            });
            finish_steps(
                plan,
                layout,
                marker.unwrap_or(end).min(end),
                unreported * usual.step_time,
            );
            layout.idle(Category::Shutdown, end);
        }
        Ending::Died { .. } => {
            layout.idle(
                Category::LostWork,
                end.min(layout.cursor + interval.max(vouched) + plan.resolution()),
            );
            layout.idle(Category::Stall, end);
        }
        Ending::Running { stepping_until } => {
            layout.idle(Category::Productive, stepping_until.unwrap_or(f64::MIN).min(end));
            // Output that was held back before may be held back now.
            let lag = plan.track.map_or(0.0, |track| track.lag);
            // Three like intervals in a row are its pace now, though most of the recent ones were shorter.
            let latest = plan
                .track
                .and_then(|track| track.stretches.last())
                .filter(|last| last.is_regular());
            let interval = interval.max(latest.map_or(0.0, |last| last.length() / last.intervals));
            let patience = vouched + interval + interval.max(threshold) + 1.5 * lag + delay;
            layout.patience = Some((layout.cursor, patience));
            let is_overdue = end - layout.cursor > patience;
            let stall_from = if is_overdue { layout.cursor + interval.max(vouched) } else { end };
            layout.idle(Category::Productive, stall_from);
            layout.idle(Category::Stall, end);
        }
    }
}

/// Credits at most `time` before `until` to steps that came after the last report.
fn finish_steps(plan: &TimelineInputs<'_>, layout: &mut AttemptTimeline, until: Time, time: f64) {
    let time = time.max(plan.vouched_for(layout.cursor, until.max(layout.cursor)));
    layout.idle(Category::Productive, until.min(layout.cursor + time));
}
