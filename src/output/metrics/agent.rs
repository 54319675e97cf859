//! Turns the agent's `Health` into the `goodput.agent.*` points.

use std::sync::atomic::Ordering::Relaxed;

use super::definitions::{self, Point};
use crate::platform::health::Health;
use crate::util::sync::lock;

pub fn health_points(health: &Health) -> Vec<Point> {
    let (drops, refused) = (&health.drops, &health.refused);
    let signal = |name| Some(("goodput.signal", name));
    let reason = |name| Some(("goodput.reason", name));
    let limit = |name| Some(("goodput.limit", name));
    let counts = [
        (definitions::LINES, None, &health.lines),
        (definitions::BYTES, None, &health.bytes),
        (definitions::LOST_BYTES, None, &health.lost_bytes),
        (definitions::BROKEN_PROFILES, None, &health.broken_profiles),
        (definitions::JOBS_CATCHING_UP, None, &health.jobs_catching_up),
        (definitions::EXCHANGE_FAILURES, None, &health.exchange_failures),
        (definitions::STATE_RESETS, None, &health.state_resets),
        (definitions::DROPS, reason("long_line"), &drops.long_lines),
        (definitions::DROPS, reason("binary_file"), &drops.binary_files),
        (definitions::DROPS, reason("read_error"), &drops.read_errors),
        (definitions::DROPS, reason("decompression"), &drops.decompression_bombs),
        (definitions::DROPS, reason("gap"), &drops.gaps),
        (definitions::DROPS, reason("value_name"), &drops.value_names),
        (definitions::DROPS, reason("parser_panic"), &drops.parser_panics),
        (definitions::DROPS, reason("old_events"), &drops.old_events),
        (definitions::DROPS, reason("unsent_spans"), &drops.unsent_spans),
        (definitions::DROPS, reason("finished_job"), &drops.finished_jobs),
        (definitions::REFUSED, limit("files"), &refused.files),
        (definitions::REFUSED, limit("links"), &refused.links),
        (definitions::REFUSED, limit("jobs"), &refused.jobs),
        (definitions::REFUSED, limit("series"), &refused.series),
        (definitions::TURNED_AWAY, reason("denied"), &health.turned_away.denied),
        (definitions::TURNED_AWAY, reason("too_large"), &health.turned_away.too_large),
        (definitions::TURNED_AWAY, reason("busy"), &health.turned_away.busy),
        (definitions::TURNED_AWAY, reason("displaced"), &health.turned_away.evicted),
        (definitions::EXPORT_FAILURES, signal("metrics"), &health.metric_exports.failures),
        (definitions::EXPORT_FAILURES, signal("traces"), &health.span_exports.failures),
        (definitions::EXPORT_REJECTED, signal("metrics"), &health.metric_exports.rejected),
        (definitions::EXPORT_REJECTED, signal("traces"), &health.span_exports.rejected),
    ];
    let is_stored = lock(&health.state).as_ref().is_some_and(Result::is_ok);
    let gauges = [
        (definitions::FILES, None, health.sum_over_inputs(|input| input.files)),
        (definitions::LAG, None, health.sum_over_inputs(|input| input.lag_bytes)),
        (definitions::STATE_STORED, None, is_stored.into()),
    ];
    let counts = counts.map(|(metric, label, count)| (metric, label, count.load(Relaxed)));
    let point = |(metric, label, value): (_, Option<(&str, &str)>, u64)| Point {
        metric,
        labels: label.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect(),
        value: value as f64,
        start: None,
    };
    counts.into_iter().chain(gauges).map(point).collect()
}
