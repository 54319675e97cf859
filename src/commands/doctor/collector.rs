//! Whether the collector takes each signal.

use super::check::Check;
use crate::commands::agent::config::Config;
use crate::output::otlp::{Preflight, Verdict};

pub async fn check(_: &Config) -> Vec<Check> {
    let [metrics, traces] = Preflight::of_both_signals().await;
    [("OTLP metrics", metrics), ("OTLP traces", traces)]
        .map(|(name, trial)| match trial {
            Err(error) => Check::of_error(name, &error, "correct that variable"),
            Ok(None) => {
                Check::skipped(name, "no OTEL_EXPORTER_OTLP_ENDPOINT is set, or the signal is off")
            }
            Ok(Some(trial)) => judge(name, trial),
        })
        .into()
}

fn judge(name: &str, trial: Preflight) -> Check {
    let Preflight { target, verdict, words, date } = trial;
    let seen = format!("{target}: {words}");
    let check = match verdict {
        Verdict::Taken => Check::ok(name, format!("{target} took an empty export")),
        Verdict::Doubtful => Check::warning(
            name,
            seen,
            "check that this is a collector, and watch goodput.agent.export_failures",
        ),
        Verdict::Wants(protocol) => Check::failed(
            name,
            seen,
            format!(
                "it answers to {protocol}: set OTEL_EXPORTER_OTLP_PROTOCOL={protocol}, or use its other port"
            ),
        ),
        Verdict::Unreachable => Check::failed(
            name,
            seen,
            "start the collector, or correct OTEL_EXPORTER_OTLP_ENDPOINT: its host, http:// or https://, \
             and its port, usually 4318 for http/protobuf and 4317 for grpc",
        ),
        Verdict::BadTls => Check::failed(
            name,
            seen,
            "set OTEL_EXPORTER_OTLP_CERTIFICATE to the authority behind the collector's certificate, and \
             _CLIENT_CERTIFICATE and _CLIENT_KEY if it wants ours. If it has no TLS, use http://",
        ),
        Verdict::Unauthorized => Check::failed(
            name,
            seen,
            "put its credentials in OTEL_EXPORTER_OTLP_HEADERS, as in authorization=Bearer%20TOKEN",
        ),
        Verdict::NoSuchSignal => Check::failed(
            name,
            seen,
            "correct the endpoint's path, or give the collector a pipeline for this signal. \
             OTEL_METRICS_EXPORTER=none or OTEL_TRACES_EXPORTER=none turns one off",
        ),
        Verdict::NotOtlp => Check::failed(
            name,
            seen,
            "a proxy or another service answers there, so nothing would be delivered: set \
             OTEL_EXPORTER_OTLP_ENDPOINT to the collector itself, or put the proxy's credentials in \
             OTEL_EXPORTER_OTLP_HEADERS",
        ),
        Verdict::Refused => Check::failed(name, seen, "see the collector's log, and any proxy's"),
    };
    check.with_date("the collector", date)
}
