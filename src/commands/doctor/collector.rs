//! Checks that the OpenTelemetry collector accepts metrics and traces, with an empty export of
//! each.

use super::check::{Check, DatedAnswer};
use crate::commands::agent::config::Config;
use crate::output::otlp::{Preflight, PreflightVerdict};

pub async fn check(_: &Config) -> Vec<Check> {
    let [metrics, traces] = Preflight::run_for_both_signals().await;
    [("OTLP metrics", metrics), ("OTLP traces", traces)]
        .map(|(name, preflight)| match preflight {
            Err(error) => Check::from_error(name, &error, "correct that variable"),
            Ok(None) => Check::skipped(
                name,
                "no OTEL_EXPORTER_OTLP_ENDPOINT is set, or this export is turned off",
            ),
            Ok(Some(preflight)) => explain(name, preflight),
        })
        .into()
}

/// Turns the collector's answer into a check, with the fix for that kind of answer.
fn explain(name: &str, preflight: Preflight) -> Check {
    let Preflight { target, verdict, message: words, date } = preflight;
    let seen = format!("{target}: {words}");
    let check = match verdict {
        PreflightVerdict::Accepted => Check::ok(name, format!("{target} accepted an empty export")),
        PreflightVerdict::Inconclusive => Check::warning(
            name,
            seen,
            "check that this is a collector, and watch goodput.agent.export_failures",
        ),
        PreflightVerdict::WrongProtocol(protocol) => Check::failed(
            name,
            seen,
            format!(
                "the collector speaks {protocol} there: set OTEL_EXPORTER_OTLP_PROTOCOL={protocol}, or use its other port"
            ),
        ),
        PreflightVerdict::Unreachable => Check::failed(
            name,
            seen,
            "start the collector, or correct OTEL_EXPORTER_OTLP_ENDPOINT: its host, http:// or https://, \
             and its port, usually 4318 for http/protobuf and 4317 for grpc",
        ),
        PreflightVerdict::BadTls => Check::failed(
            name,
            seen,
            "set OTEL_EXPORTER_OTLP_CERTIFICATE to the authority behind the collector's certificate, and \
             _CLIENT_CERTIFICATE and _CLIENT_KEY if it requires a client certificate. If it has no TLS, use http://",
        ),
        PreflightVerdict::Unauthorized => Check::failed(
            name,
            seen,
            "put the collector's credentials in OTEL_EXPORTER_OTLP_HEADERS, as in authorization=Bearer%20TOKEN",
        ),
        PreflightVerdict::NoSuchSignal => Check::failed(
            name,
            seen,
            "correct the endpoint's path, or give the collector a pipeline for this signal. \
             OTEL_METRICS_EXPORTER=none or OTEL_TRACES_EXPORTER=none turns one off",
        ),
        PreflightVerdict::NotOtlp => Check::failed(
            name,
            seen,
            "a proxy or another service answers there, so nothing would be delivered: set \
             OTEL_EXPORTER_OTLP_ENDPOINT to the collector itself, or put the proxy's credentials in \
             OTEL_EXPORTER_OTLP_HEADERS",
        ),
        PreflightVerdict::Refused => {
            Check::failed(name, seen, "see the collector's log, and any proxy's")
        }
    };
    let answer =
        date.map(|(date, [asked_at, answered_at])| DatedAnswer { date, asked_at, answered_at });
    check.with_date("the collector", answer)
}
