//! Asks the collector with an empty export, which shows whether it would take a real one.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Result;

use super::error_reporter::ErrorReporter;
use super::reply::{Failure, Fault};
use super::resource::{AgentIdentity, Resources};
use super::settings::{Protocol, Settings};
use super::transport::Transport;
use super::{Signal, intervals};
use crate::util::time::{self, Time};

const MAX_WAIT: Duration = Duration::from_secs(10);

pub struct Preflight {
    /// The endpoint and the protocol. Like `words`, it holds no secret.
    pub target: String,
    pub verdict: Verdict,
    pub words: String,
    /// The answer's `Date`, and when we asked and when it came.
    pub date: Option<(SystemTime, [Time; 2])>,
}

pub enum Verdict {
    Taken,
    /// It answered, but not in a way that tells.
    Doubtful,
    /// It takes the export by this other protocol.
    Wants(&'static str),
    Unreachable,
    BadTls,
    Unauthorized,
    NoSuchSignal,
    /// A proxy or another service answered.
    NotOtlp,
    Refused,
}

impl Preflight {
    /// Of metrics and of traces: `None` for one that is off, and an error for wrong settings.
    pub async fn of_both_signals() -> [Result<Option<Self>>; 2] {
        tokio::join!(Self::of(Signal::Metrics), Self::of(Signal::Traces)).into()
    }

    async fn of(signal: Signal) -> Result<Option<Self>> {
        intervals()?;
        let Some(mut settings) = Settings::from_env(signal)? else { return Ok(None) };
        Resources::from_env(&AgentIdentity::default())?;
        settings.timeout = settings.timeout.min(MAX_WAIT);
        let target = format!("{} ({})", settings.shown_endpoint(), settings.protocol_name());
        let (mut transport, asked) = (Transport::new(&settings)?, time::now());
        // A request with no field set is the same for both signals.
        let reply = transport.send(()).await;
        let date = transport.date().map(|date| (date, [asked, time::now()]));
        let troubles = ErrorReporter::new(&settings, Arc::default());
        let (verdict, words) = match reply {
            Ok(partial) if partial.message.is_empty() => (Verdict::Taken, String::new()),
            Ok(partial) => (Verdict::Doubtful, String::from_utf8_lossy(&partial.message).into()),
            Err(failure) => {
                let verdict = other_protocol(settings).await.unwrap_or(verdict(&failure));
                let colon = if failure.detail.is_empty() { "" } else { ": " };
                (verdict, format!("{}{colon}{}", failure.status, failure.detail))
            }
        };
        Ok(Some(Self { target, verdict, words: troubles.safe(&words), date }))
    }
}

fn verdict(failure: &Failure) -> Verdict {
    let is = |statuses: &[&str]| statuses.iter().any(|status| failure.status.starts_with(status));
    match failure.fault {
        Fault::NotOtlp => Verdict::NotOtlp,
        _ if is(&["TLS"]) => Verdict::BadTls,
        // Go's answer to plain text on a TLS port.
        _ if !is(&["HTTP", "gRPC"]) || failure.detail.contains("HTTPS") => Verdict::Unreachable,
        _ if is(&["HTTP 401", "HTTP 403", "gRPC Unauthenticated", "gRPC PermissionDenied"]) => {
            Verdict::Unauthorized
        }
        _ if is(&["HTTP 404", "HTTP 405", "gRPC Unimplemented", "gRPC NotFound"]) => {
            Verdict::NoSuchSignal
        }
        // Some back ends refuse an export for being empty.
        Fault::Content => Verdict::Doubtful,
        _ => Verdict::Refused,
    }
}

/// The two usual ports are easily mixed up.
async fn other_protocol(mut settings: Settings) -> Option<Verdict> {
    settings.protocol = match settings.protocol {
        Protocol::Grpc => Protocol::Http,
        Protocol::Http => Protocol::Grpc,
    };
    let reply = Transport::new(&settings).ok()?.send(()).await.ok()?;
    reply.message.is_empty().then(|| Verdict::Wants(settings.protocol_name()))
}
