use anyhow::{Result, anyhow};

pub fn duration(text: &str) -> Result<f64> {
    let days_are_24_hours = jiff::SpanRelativeTo::days_are_24_hours();
    let seconds = text
        .parse::<jiff::Span>()
        .and_then(|span| span.to_duration(days_are_24_hours))
        .map(|time| time.as_secs_f64());
    seconds
        .ok()
        .filter(|seconds| *seconds > 0.0)
        .ok_or_else(|| anyhow!("`{text}` is no duration; write it as in 90s, 30m, 24h or 14d"))
}
