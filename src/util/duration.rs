//! Parses durations as users write them, in flags, the configuration file and query strings.

use std::str::FromStr;

use anyhow::{Result, bail};
use jiff::{SignedDuration, Span, SpanRelativeTo};

/// Parses `90s`, `1h30m`, `2 weeks`, `PT5M` and the like. `7d ago` is negative.
///
/// A day is 24 hours. Months and years have no fixed length, so they give `None`.
pub fn parse(text: &str) -> Option<SignedDuration> {
    text.parse::<Span>().ok()?.to_duration(SpanRelativeTo::days_are_24_hours()).ok()
}

/// A duration longer than zero, as the value of a setting.
#[derive(Clone, Copy)]
pub struct PositiveSeconds(pub f64);

impl FromStr for PositiveSeconds {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        match parse(text) {
            Some(duration) if duration.is_positive() => Ok(Self(duration.as_secs_f64())),
            _ => bail!("`{text}` is not a positive duration; write it as in 90s, 30m, 24h or 14d"),
        }
    }
}

impl From<PositiveSeconds> for f64 {
    fn from(seconds: PositiveSeconds) -> Self {
        seconds.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setting_takes_any_positive_duration_of_fixed_length() {
        for (text, want) in [
            ("250ms", 0.25),
            ("1.5s", 1.5),
            ("1h30m", 5400.0),
            ("00:01:30", 90.0),
            ("PT5M", 300.0),
            ("2 weeks", 1_209_600.0),
        ] {
            assert_eq!(text.parse::<PositiveSeconds>().unwrap().0, want, "{text}");
        }
        for text in ["", "7", "0s", "-1h", "1h ago", "1mo"] {
            assert!(text.parse::<PositiveSeconds>().is_err(), "{text}");
        }
    }
}
