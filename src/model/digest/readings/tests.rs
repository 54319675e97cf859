use fastrand::Rng;

use super::*;
use crate::model::digest::StepSeries;

/// Builds a series from each step's seconds and reading. Steps count from 1.
fn series_with(kind: ReadingKind, steps: impl IntoIterator<Item = (f64, f64)>) -> StepSeries {
    let (mut series, mut now) = (StepSeries::new(0, true, None), 0.0);
    for (step, (secs, value)) in (1..).zip(steps) {
        now += secs;
        series.push(step, now);
        series.add_reading(Reading { kind, value, priority: 0 });
    }
    series
}

fn runs(series: &StepSeries) -> Vec<(u64, f64)> {
    series.readings[0].runs.iter().map(|run| (run.step, run.mean)).collect()
}

/// Sums the readings of the steps after the first, up to `step`.
fn sum_until(series: &StepSeries, step: u64) -> f64 {
    let pairs = series.readings[0].runs.array_windows();
    pairs.map(|[from, to]| to.mean * (to.step.min(step) - from.step.min(step)) as f64).sum()
}

#[test]
fn a_million_noisy_readings_take_few_runs_and_keep_their_sums() {
    let mut rng = Rng::with_seed(1);
    // The batches grow by a tenth halfway, and the pace does not show it.
    let size = |step| (if step < 500_000 { 1000.0 } else { 1100.0 }) * (0.5 + rng.f64());
    let sizes: Vec<f64> = (0..1_000_000).map(size).collect();
    let series = series_with(ReadingKind::TokensPerStep, sizes.iter().map(|size| (1.0, *size)));
    assert!(runs(&series).len() < 50, "{} runs", runs(&series).len());
    let total: f64 = sizes[1..].iter().sum();
    assert!((sum_until(&series, u64::MAX) / total - 1.0).abs() < 1e-9);
    for step in (50_000..1_000_000).step_by(50_000) {
        let error = sum_until(&series, step as u64) - sizes[1..step].iter().sum::<f64>();
        assert!(error.abs() <= 0.005 * total, "step {step} is off by {error}");
    }
}

#[test]
fn a_long_wait_gets_a_run_to_itself() {
    let waits = (1..=100).map(|step| if step == 70 { 60.0 } else { 0.25 });
    let series = series_with(ReadingKind::DataTime, waits.map(|wait| (1.0 + wait, wait)));
    assert_eq!(runs(&series), [(1, 0.25), (69, 0.25), (70, 60.0), (100, 0.25)]);
}

#[test]
fn a_size_holds_until_the_line_that_prints_another() {
    let size = |step| match step {
        1 => 16.0,
        41 => 32.0,
        _ => f64::NAN,
    };
    let series = series_with(ReadingKind::SamplesPerStep, (1..=50).map(|step| (1.0, size(step))));
    assert!((sum_until(&series, 41) - (39.0 * 16.0 + 32.0)).abs() < 1e-9);
}

#[test]
fn a_running_total_may_be_rounded_or_start_again() {
    let rounded = (1..=100).map(|step| (1.0, f64::from(step / 10) * 1000.0));
    assert!(
        (sum_until(&series_with(ReadingKind::ConsumedTokens, rounded), 100) - 1e4).abs() < 1e-6
    );
    let per_epoch = (1..=100).map(|step| (1.0, f64::from(step % 30) * 100.0));
    assert_eq!(runs(&series_with(ReadingKind::ConsumedTokens, per_epoch))[1..], [(100, 100.0)]);
}

#[test]
fn any_values_leave_a_history_valid_through_trimming_and_splicing() {
    let values = [f64::NAN, f64::INFINITY, -1.0, 0.0, 1e-300, 0.5, 1.0, 40.0, 9e14, 1e300];
    let mut rng = Rng::with_seed(2);
    for (_, kind) in ReadingKind::NAMED {
        let mut line = |_| ([0.0, 1.0, 1e9][rng.usize(..3)], values[rng.usize(..values.len())]);
        let lines: Vec<(f64, f64)> = (0..300).map(&mut line).collect();
        let mut later = series_with(kind, lines.clone());
        let mut joined = series_with(kind, lines[..200].iter().copied());
        later.drop_before(later.points[later.points.len() / 2].at);
        joined.extend_from(&later);
        assert_eq!(joined.readings.is_empty(), kind == ReadingKind::SequenceLength);
        assert!(
            later.readings.iter().chain(&joined.readings).all(ReadingHistory::is_valid),
            "{kind:?}"
        );
    }
}

#[test]
fn a_size_that_every_step_declares_takes_one_entry_beside_that_of_start_up() {
    let mut digest = Digest { profiles: vec![Default::default()], ..Digest::default() };
    let size = |at: f64| DeclaredSize { at, kind: ReadingKind::TokensPerStep, value: 100.0 + at };
    digest.declare_size(0, size(0.0));
    digest.series.push(series_with(ReadingKind::Mfu, [(1.0, 0.5)]));
    (2..1000).for_each(|at| digest.declare_size(0, size(f64::from(at))));
    assert_eq!(digest.profiles[0].declared_sizes, [size(0.0), size(999.0)]);
}
