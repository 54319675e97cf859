/// The lower median of weighted values.
pub fn median(weighted: impl Iterator<Item = (f64, f64)>) -> Option<f64> {
    let mut weighted: Vec<(f64, f64)> = weighted.collect();
    weighted.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut to_go = weighted.iter().map(|(_, weight)| weight).sum::<f64>() / 2.0;
    weighted.into_iter().find_map(|(value, weight)| {
        to_go -= weight;
        (to_go <= 0.0).then_some(value)
    })
}
