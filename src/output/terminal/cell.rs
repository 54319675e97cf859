//! One value, as a person reads it and as a CSV file holds it.

use std::collections::BTreeMap;

use console::Style;

use crate::model::snapshot::{Job, Seconds, Status, Timestamp};
use crate::util::text::{duration, harmless};
use crate::util::time;

const GIB: f64 = (1 << 30) as f64;

/// The default is an unknown value.
#[derive(Clone, Default)]
pub struct Cell {
    pub shown: String,
    pub exact: String,
    pub look: Style,
}

impl Cell {
    pub fn text(text: impl AsRef<str>) -> Self {
        let shown = plain(text.as_ref());
        Self { exact: shown.clone(), shown, look: Style::new() }
    }

    pub fn maybe(value: Option<impl ToString>) -> Self {
        value.map(|value| Self::text(value.to_string())).unwrap_or_default()
    }

    pub fn list(items: impl IntoIterator<Item = impl ToString>) -> Self {
        Self::text(items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", "))
    }

    pub fn pairs(pairs: &BTreeMap<String, String>) -> Self {
        Self::list(pairs.iter().map(|(key, value)| format!("{key}={value}")))
    }

    pub fn figure(value: Option<f64>, show: impl Fn(f64) -> String) -> Self {
        value.map(|value| Self::text(value.to_string()).shown_as(show(value))).unwrap_or_default()
    }

    pub fn number(value: Option<f64>) -> Self {
        let is_whole = value.is_some_and(|own| own.abs() < 1e9 && own.fract() == 0.0);
        if is_whole { Self::maybe(value) } else { Self::fraction(value) }
    }

    /// To four digits or so.
    pub fn fraction(value: Option<f64>) -> Self {
        Self::figure(value, |value| match value.abs() {
            0.0 | 1e-2..1e2 => format!("{value:.4}"),
            1e2..1e6 => format!("{value:.1}"),
            _ => format!("{value:.2e}"),
        })
    }

    pub fn duration(seconds: Option<Seconds>) -> Self {
        Self::figure(seconds.map(Seconds::rounded), duration)
    }

    pub fn minute(at: Option<Timestamp>) -> Self {
        Self::instant(at, "%b %d %H:%M")
    }

    pub fn second(at: Option<Timestamp>) -> Self {
        Self::instant(at, "%b %d %H:%M:%S")
    }

    fn instant(at: Option<Timestamp>, format: &str) -> Self {
        let cell = |at: jiff::Timestamp| {
            Self::text(at.to_string()).shown_as(at.strftime(format).to_string())
        };
        at.map(|at| cell(time::to_timestamp(at.0))).unwrap_or_default()
    }

    /// A word if it is so, and otherwise nothing.
    pub fn flag(is_so: bool, word: &str) -> Self {
        Self::text(is_so.to_string()).shown_as(if is_so { word } else { "" })
    }

    /// A job that is catching up shows that in place of a status that may be long out of date.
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

    pub fn shown_as(self, shown: impl AsRef<str>) -> Self {
        Self { shown: plain(shown.as_ref()), ..self }
    }

    pub fn styled(self, look: Style) -> Self {
        Self { look, ..self }
    }
}

pub fn plain(text: &str) -> String {
    text.chars().map(harmless).collect()
}

pub fn percent(ratio: f64) -> String {
    format!("{:.0}%", 100.0 * ratio)
}

/// As in `60/80 GiB`.
pub fn memory(used: f64, limit: Option<f64>) -> String {
    let (unit, name) =
        if limit.unwrap_or(used) < GIB { (GIB / 1024.0, "MiB") } else { (GIB, "GiB") };
    let digits = usize::from(limit.unwrap_or(used) / unit < 10.0);
    let of = limit.map(|limit| format!("/{:.digits$}", limit / unit)).unwrap_or_default();
    format!("{:.digits$}{of} {name}", used / unit)
}

pub fn qualified(namespace: Option<&String>, name: &str) -> String {
    namespace.map_or(name.to_owned(), |namespace| format!("{namespace}/{name}"))
}

pub fn full_name(job: &Job) -> String {
    qualified(job.namespace.as_ref(), &job.name)
}

/// Outside Kubernetes, a job's namespace is its user.
pub fn owner_of<'a>(job: &'a Job, label: Option<&str>) -> Option<&'a str> {
    match label.filter(|_| job.kind.is_some()) {
        Some(key) => job.labels.get(key).map(String::as_str),
        None => job.namespace.as_deref(),
    }
}

pub fn end_of(job: &Job) -> Option<Timestamp> {
    job.last_updated.filter(|_| job.has_finished())
}
