//! Formats one value of a table, both for a terminal and for a CSV file.

use std::collections::BTreeMap;

use console::Style;

use super::text::sanitize;
use crate::model::snapshot::{Confidence, Job, Seconds, Status, Timestamp};
use crate::util::text::format_duration;
use crate::util::time;

const MIB: f64 = (1 << 20) as f64;
const GIB: f64 = (1 << 30) as f64;

/// One value of a table. Every constructor sanitizes its text. The default is an unknown value.
#[derive(Clone, Default)]
pub struct Cell {
    /// What a terminal shows, such as `1m 30s`.
    pub display: String,
    /// What a CSV file holds, such as `90`.
    pub csv: String,
    pub style: Style,
}

impl Cell {
    pub fn text(text: impl AsRef<str>) -> Self {
        let display = sanitize(text.as_ref());
        Self { csv: display.clone(), display, style: Style::new() }
    }

    pub fn optional(value: Option<impl ToString>) -> Self {
        value.map(|value| Self::text(value.to_string())).unwrap_or_default()
    }

    pub fn list(items: impl IntoIterator<Item = impl ToString>) -> Self {
        Self::text(items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", "))
    }

    pub fn pairs(pairs: &BTreeMap<String, String>) -> Self {
        Self::list(pairs.iter().map(|(key, value)| format!("{key}={value}")))
    }

    /// Returns a number that a terminal shows through `format`, and that CSV holds in full.
    pub fn formatted(value: Option<f64>, format: impl Fn(f64) -> String) -> Self {
        let cell = |value: f64| Self::text(value.to_string()).displayed_as(format(value));
        value.map(cell).unwrap_or_default()
    }

    /// Returns a number that is shown without decimals if it is whole.
    pub fn number(value: Option<f64>) -> Self {
        let is_whole = value.is_some_and(|value| value.abs() < 1e9 && value.fract() == 0.0);
        if is_whole { Self::optional(value) } else { Self::decimal(value) }
    }

    /// Returns a number that is shown to about four significant digits.
    pub fn decimal(value: Option<f64>) -> Self {
        Self::formatted(value, |value| match value.abs() {
            0.0 | 1e-2..1e2 => format!("{value:.4}"),
            1e2..1e6 => format!("{value:.1}"),
            _ => format!("{value:.2e}"),
        })
    }

    pub fn duration(seconds: Option<Seconds>) -> Self {
        Self::formatted(seconds.map(Seconds::rounded), format_duration)
    }

    /// Returns a time that is shown as in `Mar 01 10:07`.
    pub fn time_to_minute(at: Option<Timestamp>) -> Self {
        Self::time(at, "%b %d %H:%M")
    }

    /// Returns a time that is shown as in `Mar 01 10:07:11`.
    pub fn time_to_second(at: Option<Timestamp>) -> Self {
        Self::time(at, "%b %d %H:%M:%S")
    }

    fn time(at: Option<Timestamp>, format: &str) -> Self {
        let Some(at) = at else { return Self::default() };
        let at = time::to_timestamp(at.0);
        Self::text(at.to_string()).displayed_as(at.strftime(format).to_string())
    }

    /// Returns a boolean that a terminal shows as `label` when true, and as nothing when false.
    pub fn flag(is_set: bool, label: &str) -> Self {
        Self::text(is_set.to_string()).displayed_as(if is_set { label } else { "" })
    }

    /// Returns the job's status, or `CatchingUp` while the status may be long out of date.
    pub fn status(job: &Job) -> Self {
        if job.catching_up {
            return Self::text("CatchingUp").styled(Style::new().yellow());
        }
        Self::text(format!("{:?}", job.status)).styled(match job.status {
            Status::Succeeded | Status::Training => Style::new().green(),
            Status::Failed | Status::Stalled => Style::new().red(),
            _ => Style::new().yellow(),
        })
    }

    /// Replaces what a terminal shows, and keeps the CSV value.
    pub fn displayed_as(self, display: impl AsRef<str>) -> Self {
        Self { display: sanitize(display.as_ref()), ..self }
    }

    pub fn styled(self, style: Style) -> Self {
        Self { style, ..self }
    }
}

/// Formats a ratio as in `53%`.
pub fn percent(ratio: f64) -> String {
    format!("{:.0}%", 100.0 * ratio)
}

/// Formats a ratio as in `53.3%`.
pub fn precise_percent(ratio: f64) -> String {
    format!("{:.1}%", 100.0 * ratio)
}

/// Formats a goodput as in `53.3%`, or as in `~53.3%` if it is an estimate.
pub fn goodput_percent(ratio: f64, confidence: Option<Confidence>) -> String {
    let mark = if confidence == Some(Confidence::Estimated) { "~" } else { "" };
    format!("{mark}{}", precise_percent(ratio))
}

/// Formats an amount to three significant digits, as in `0.0123`, `412` or `1.21M`.
pub fn significant(amount: f64) -> String {
    // Rounding first makes 999,600 read `1.00M`, and not `1000k`.
    let rounded: f64 = format!("{amount:.2e}").parse().unwrap_or(amount);
    let (divisor, suffix) = match rounded.abs() {
        0.0 => return "0".to_owned(),
        1e-6..1e3 => (1.0, ""),
        1e3..1e6 => (1e3, "k"),
        1e6..1e9 => (1e6, "M"),
        1e9..1e12 => (1e9, "B"),
        1e12..1e15 => (1e12, "T"),
        _ => return format!("{amount:.2e}"),
    };
    let scaled = rounded / divisor;
    let decimals = (2.0 - scaled.abs().log10().floor()) as usize;
    format!("{scaled:.decimals$}{suffix}")
}

/// Formats memory use as in `60/80 GiB`, or `60 GiB` if there is no limit.
pub fn memory(used_bytes: f64, limit_bytes: Option<f64>) -> String {
    let scale_bytes = limit_bytes.unwrap_or(used_bytes);
    let (unit_bytes, unit) = if scale_bytes < GIB { (MIB, "MiB") } else { (GIB, "GiB") };
    let decimals = usize::from(scale_bytes / unit_bytes < 10.0);
    let limit = limit_bytes.map(|limit| format!("/{:.decimals$}", limit / unit_bytes));
    format!("{:.decimals$}{} {unit}", used_bytes / unit_bytes, limit.unwrap_or_default())
}

/// Returns `NAMESPACE/NAME`, or the name alone if there is no namespace.
pub fn qualified_name(namespace: Option<&String>, name: &str) -> String {
    namespace.map_or(name.to_owned(), |namespace| format!("{namespace}/{name}"))
}

/// Returns the job's [`qualified_name`].
pub fn full_name(job: &Job) -> String {
    qualified_name(job.namespace.as_ref(), &job.name)
}

/// Returns the job's owner: the value of `owner_label` for a Kubernetes job, if a label is given,
/// and otherwise the namespace. Outside Kubernetes, a job's namespace is its user.
pub fn job_owner<'a>(job: &'a Job, owner_label: Option<&str>) -> Option<&'a str> {
    match owner_label {
        Some(key) if job.kind.is_some() => job.labels.get(key).map(String::as_str),
        _ => job.namespace.as_deref(),
    }
}

/// Returns when the job finished, or `None` if it has not.
pub fn end_time(job: &Job) -> Option<Timestamp> {
    if job.has_finished() { job.last_updated } else { None }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_of_any_size_keep_three_digits() {
        let amounts = [0.0, 0.012_34, 0.999_6, 412.4, 12_340.0, 999_600.0, 2.5e12, 1e300, f64::NAN];
        let texts = ["0", "0.0123", "1.00", "412", "12.3k", "1.00M", "2.50T", "1.00e300", "NaN"];
        assert_eq!(amounts.map(significant), texts);
    }
}
