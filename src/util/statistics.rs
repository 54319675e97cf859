//! The weighted median.

/// Returns the weighted median of `(value, weight)` pairs, or `None` if there are none. If the
/// weight divides evenly between two values, the lower one is returned.
pub fn median(weighted: impl Iterator<Item = (f64, f64)>) -> Option<f64> {
    let mut weighted: Vec<(f64, f64)> = weighted.collect();
    weighted.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut remaining_weight = weighted.iter().map(|(_, weight)| weight).sum::<f64>() / 2.0;
    weighted.into_iter().find_map(|(value, weight)| {
        remaining_weight -= weight;
        (remaining_weight <= 0.0).then_some(value)
    })
}
