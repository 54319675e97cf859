//! Writes points in Prometheus's text format.
//!
//! The names are those that Prometheus gives the OTLP metrics, so one query works for pushed and
//! for scraped data.

use std::fmt::Write;

use super::definitions::{Metric, MetricKind, Point};
use crate::util::labels::prometheus_name;

/// Returns a metric's name in Prometheus, with the suffixes for its unit and kind.
fn metric_name(metric: &Metric) -> String {
    let mut full_name = prometheus_name(metric.name);
    let unit = match metric.unit {
        "s" => "_seconds",
        "By" => "_bytes",
        "By/s" => "_bytes_per_second",
        "{token}/s" | "{sample}/s" => "_per_second",
        "Cel" => "_celsius",
        "Hz" => "_hertz",
        "J" => "_joules",
        "W" => "_watts",
        "1" if metric.kind == MetricKind::Gauge => "_ratio",
        _ => "",
    };
    if !full_name.ends_with(unit) {
        full_name += unit;
    }
    full_name + if metric.kind == MetricKind::Counter { "_total" } else { "" }
}

/// Returns the body of a scrape.
pub fn text(mut points: Vec<Point>) -> String {
    points.sort_by_key(|point| point.metric);
    let mut out = String::new();
    for family in points.chunk_by(|a, b| a.metric == b.metric) {
        let (metric, full_name) = (family[0].metric, metric_name(family[0].metric));
        // A `Sum` may fall, which Prometheus would take for a counter's reset.
        let kind = if metric.kind == MetricKind::Counter { "counter" } else { "gauge" };
        _ = writeln!(out, "# HELP {full_name} {}\n# TYPE {full_name} {kind}", metric.help);
        for point in family {
            let escape =
                |value: &str| value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            let labels: Vec<String> = point
                .labels
                .iter()
                .map(|(key, value)| format!("{}=\"{}\"", prometheus_name(key), escape(value)))
                .collect();
            let labels =
                if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
            let value = match point.value {
                f64::INFINITY => "+Inf".to_owned(),
                f64::NEG_INFINITY => "-Inf".to_owned(),
                value => value.to_string(),
            };
            _ = writeln!(out, "{full_name}{labels} {value}");
        }
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::output::metrics::definitions::TIME;

    #[test]
    fn a_label_value_cannot_inject_a_line() {
        let labels = vec![("goodput.job.name".to_owned(), "a\"} 1\nfake{b=\"\\".to_owned())];
        let text = text(vec![Point { metric: TIME, labels, value: 1.5, start: None }]);
        assert_eq!(
            text.lines().skip(2).collect::<Vec<_>>(),
            [r#"goodput_job_time_seconds{goodput_job_name="a\"} 1\nfake{b=\"\\"} 1.5"#]
        );
    }
}
