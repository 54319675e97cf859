//! Where a framework saves without a word, pauses that recur at a fixed step period are saves (rule 5).

use super::track::{Stretch, Track};

/// The period that explains most of the odd intervals, if one fits nearly everywhere that it should.
pub fn period(tracks: &[(&Track, &[(Stretch, f64)])]) -> Option<f64> {
    let odd_steps: Vec<f64> = tracks
        .iter()
        .flat_map(|(_, odd)| odd.iter().map(|(stretch, _)| stretch.from.step))
        .collect();
    let gaps = odd_steps.array_windows().map(|[a, b]| b - a);
    let candidates = odd_steps.iter().copied().take(16).chain(gaps.take(64));
    let scored =
        candidates.filter_map(|period| Some((hits(tracks, period, odd_steps.len())?, period)));
    scored.max_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1))).map(|(_, period)| period)
}

/// The steps of the track at which a save with this period would have been followed by a report.
pub fn multiples(track: &Track, period: f64) -> impl Iterator<Item = f64> {
    let (first, last) = ((track.first.step / period).ceil().max(1.0) as u64, track.last().step);
    (first..).map(move |count| count as f64 * period).take_while(move |step| *step < last)
}

fn hits(tracks: &[(&Track, &[(Stretch, f64)])], period: f64, oddities: usize) -> Option<usize> {
    if tracks.iter().any(|(track, _)| period < 2.0 * track.stride) {
        return None;
    }
    let (mut due, mut excesses) = (0, Vec::new());
    for (track, odd) in tracks {
        for step in multiples(track, period).take(2 * oddities + 1) {
            let next = odd.get(odd.partition_point(|(stretch, _)| stretch.to.step <= step));
            excesses.extend(
                next.filter(|(stretch, _)| stretch.from.step <= step).map(|(_, excess)| *excess),
            );
            due += 1;
        }
    }
    // Two pauses may line up by chance, so they must also be alike.
    let convincing = match excesses[..] {
        [] | [_] => false,
        [a, b] => a.max(b) < 2.0 * a.min(b),
        _ => true,
    };
    (convincing && 4 * excesses.len() >= 3 * due).then_some(excesses.len())
}
