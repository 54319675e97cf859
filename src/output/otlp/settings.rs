//! The standard `OTEL_*` variables, read and checked.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use percent_encoding::percent_decode_str;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};

use super::Signal;
use crate::model::redact::{Form, mask_bytes};

pub const USER_AGENT: &str = concat!("goodput/", env!("CARGO_PKG_VERSION"));

/// How one signal is sent.
pub struct Settings {
    pub signal: Signal,
    pub endpoint: Variable,
    pub protocol: Protocol,
    pub headers: HeaderMap,
    pub is_gzipped: bool,
    pub is_insecure: bool,
    pub timeout: Duration,
    /// In PEM: what to trust, and our own certificate and key.
    pub authority: Option<Vec<u8>>,
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
}

#[derive(Clone, Copy)]
pub enum Protocol {
    Grpc,
    Http,
}

/// The variable that is in force for a setting.
pub struct Variable {
    pub name: String,
    pub value: String,
    pub is_for_all_signals: bool,
}

impl Settings {
    /// None if the signal is off.
    pub fn from_env(signal: Signal) -> Result<Option<Self>> {
        let is = |value: Option<String>, wanted: &str| {
            value.is_some_and(|value| value.eq_ignore_ascii_case(wanted))
        };
        let is_off = is(variable("OTEL_SDK_DISABLED"), "true")
            || is(variable(&format!("OTEL_{}_EXPORTER", signal.name().to_uppercase())), "none");
        let get = |setting| in_force(signal, setting);
        let Some(endpoint) = get("ENDPOINT").filter(|_| !is_off) else { return Ok(None) };
        let protocol =
            choose(get("PROTOCOL"), [("grpc", Protocol::Grpc), ("http/protobuf", Protocol::Http)])?;
        let identity = match (get("CLIENT_CERTIFICATE"), get("CLIENT_KEY")) {
            (None, None) => None,
            (Some(certificate), Some(key)) => Some((pem(certificate)?, pem(key)?)),
            _ => bail!(
                "only one of OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and OTEL_EXPORTER_OTLP_CLIENT_KEY is set; set both"
            ),
        };
        Ok(Some(Self {
            signal,
            endpoint,
            protocol: protocol.unwrap_or(Protocol::Http),
            headers: get("HEADERS").map(headers).transpose()?.unwrap_or_default(),
            is_gzipped: choose(get("COMPRESSION"), [("gzip", true), ("none", false)])?
                .unwrap_or(false),
            is_insecure: is(get("INSECURE").map(|set| set.value), "true"),
            timeout: get("TIMEOUT")
                .map_or(Ok(Duration::from_secs(10)), |set| milliseconds(&set.name, 10_000))?,
            authority: get("CERTIFICATE").map(pem).transpose()?,
            identity,
        }))
    }

    pub fn protocol_name(&self) -> &'static str {
        match self.protocol {
            Protocol::Grpc => "grpc",
            Protocol::Http => "http/protobuf",
        }
    }

    /// Without the user, the password and the query, any of which may be a secret.
    pub fn shown_endpoint(&self) -> String {
        let url = &self.endpoint.value;
        let (scheme, rest) = url.split_at(url.find("://").map_or(0, |at| at + 3));
        let rest = rest.split(['?', '#']).next().unwrap_or_default();
        let rest = rest.rsplit('@').next().unwrap_or_default();
        mask_bytes(Form::Value, format!("{scheme}{rest}").as_bytes())
    }

    pub fn tls_advice(&self) -> String {
        let set = ["CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY"]
            .map(|setting| in_force(self.signal, setting).map(|set| set.name));
        let names: Vec<String> = set.into_iter().flatten().collect();
        if names.is_empty() {
            return "cannot set up TLS for OTLP; install the system's root certificates, or set OTEL_EXPORTER_OTLP_CERTIFICATE".to_owned();
        }
        format!("cannot set up TLS for OTLP; check the files in {}", names.join(", "))
    }
}

pub fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
    (!value.is_empty()).then_some(value)
}

pub fn milliseconds(name: &str, default: u64) -> Result<Duration> {
    let Some(text) = variable(name) else { return Ok(Duration::from_millis(default)) };
    let number = text.parse::<u32>().ok().filter(|number| *number > 0);
    number.map(|number| Duration::from_millis(number.into())).ok_or_else(|| {
        anyhow!("{name} is `{text}`; give a number of milliseconds, such as {default}")
    })
}

/// Decodes `key=value,key=value`. An error gives the entry's place, since its text may be secret.
pub fn pairs(name: &str, list: &str) -> Result<Vec<(String, String)>> {
    let decode = |text: &str| percent_decode_str(text.trim()).decode_utf8_lossy().into_owned();
    let entries = list.split(',').zip(1..).filter(|(entry, _)| !entry.trim().is_empty());
    let pair = |(entry, place): (&str, u32)| match entry.split_once('=') {
        Some((key, value)) if !key.trim().is_empty() => Ok((decode(key), decode(value))),
        _ => bail!("{name}: entry {place} is not key=value; write a comma in a value as %2C"),
    };
    entries.map(pair).collect()
}

/// A signal's own variable beats the one for all signals.
fn in_force(signal: Signal, setting: &str) -> Option<Variable> {
    let own = format!("OTEL_EXPORTER_OTLP_{}_{setting}", signal.name().to_uppercase());
    [(own, false), (format!("OTEL_EXPORTER_OTLP_{setting}"), true)].into_iter().find_map(
        |(name, is_for_all_signals)| {
            variable(&name).map(|value| Variable { name, value, is_for_all_signals })
        },
    )
}

fn choose<T>(set: Option<Variable>, choices: [(&str, T); 2]) -> Result<Option<T>> {
    let Some(Variable { name, value, .. }) = set else { return Ok(None) };
    let (one, other) = (choices[0].0, choices[1].0);
    match choices.into_iter().find(|(word, _)| value.eq_ignore_ascii_case(word)) {
        Some((_, choice)) => Ok(Some(choice)),
        None => bail!("{name} is `{value}`; use `{one}` or `{other}`"),
    }
}

fn headers(Variable { name, value: list, .. }: Variable) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    for ((key, value), place) in pairs(&name, &list)?.into_iter().zip(1..) {
        let (Ok(key), Ok(mut value)) = (HeaderName::try_from(key), HeaderValue::try_from(value))
        else {
            bail!(
                "{name}: entry {place} is no HTTP header; remove spaces and colons from its key, and line breaks from its value"
            );
        };
        value.set_sensitive(true);
        if !value.is_empty() {
            headers.append(key, value);
        }
    }
    Ok(headers)
}

fn pem(Variable { name, value: path, .. }: Variable) -> Result<Vec<u8>> {
    if path.contains("-----BEGIN ") {
        bail!("{name} holds the PEM text itself; give the path of a PEM file");
    }
    let pem = std::fs::read(&path)
        .with_context(|| format!("{name}: cannot read {path}; give the path of a PEM file"))?;
    if memchr::memmem::find(&pem, b"-----BEGIN ").is_none() {
        bail!("{name}: {path} is no PEM file; convert it with openssl");
    }
    Ok(pem)
}
