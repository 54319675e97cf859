//! Prometheus's text format, under the names that Prometheus itself gives the OTLP metrics.

use std::fmt::Write;

use super::definitions::{Kind, Metric, Point};
use crate::util::labels::name;

fn metric_name(metric: &Metric) -> String {
    let mut full = name(metric.name);
    let unit = match metric.unit {
        "s" => "_seconds",
        "By" => "_bytes",
        "By/s" => "_bytes_per_second",
        "Cel" => "_celsius",
        "Hz" => "_hertz",
        "J" => "_joules",
        "W" => "_watts",
        "1" if metric.kind == Kind::Gauge => "_ratio",
        _ => "",
    };
    if !full.ends_with(unit) {
        full += unit;
    }
    full + if metric.kind == Kind::Counter { "_total" } else { "" }
}

pub fn text(mut points: Vec<Point>) -> String {
    points.sort_by_key(|point| point.metric);
    let mut out = String::new();
    for family in points.chunk_by(|a, b| a.metric == b.metric) {
        let (metric, full) = (family[0].metric, metric_name(family[0].metric));
        let kind = if metric.kind == Kind::Counter { "counter" } else { "gauge" };
        _ = writeln!(out, "# HELP {full} {}\n# TYPE {full} {kind}", metric.help);
        for point in family {
            let escape =
                |value: &str| value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            let labels: Vec<String> = point
                .labels
                .iter()
                .map(|(key, value)| format!("{}=\"{}\"", name(key), escape(value)))
                .collect();
            let labels =
                if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
            let value = match point.value {
                f64::INFINITY => "+Inf".to_owned(),
                f64::NEG_INFINITY => "-Inf".to_owned(),
                value => value.to_string(),
            };
            _ = writeln!(out, "{full}{labels} {value}");
        }
    }
    out
}

#[cfg(test)]
mod tests {
    use super::super::definitions as metrics;
    use super::*;

    #[test]
    fn a_label_value_cannot_start_a_line_of_its_own() {
        let labels = vec![("goodput.job.name".to_owned(), "a\"} 1\nfake{b=\"\\".to_owned())];
        let text = text(vec![Point { metric: metrics::TIME, labels, value: 1.5, start: None }]);
        assert_eq!(
            text.lines().skip(2).collect::<Vec<_>>(),
            [r#"goodput_job_time_seconds{goodput_job_name="a\"} 1\nfake{b=\"\\"} 1.5"#]
        );
    }
}
