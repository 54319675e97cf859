//! Builds the OTLP exporters from the standard `OTEL_*` variables. `opentelemetry-otlp` reads the
//! endpoint, headers, compression and time-out itself; the protocol and TLS are left to us.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use opentelemetry_otlp::{MetricExporter, SpanExporter, WithHttpConfig, WithTonicConfig};
use tonic::transport::{Certificate, ClientTlsConfig, Identity};
use tracing::info;

/// Both kinds of exporter are built by the same calls, but share no trait for them.
macro_rules! exporter {
    ($exporter:ty, $signal:literal) => {{
        let built = match Transport::from_env($signal)? {
            None => return Ok(None),
            Some(Transport::Grpc(None)) => <$exporter>::builder().with_tonic().build(),
            Some(Transport::Grpc(Some(tls))) => {
                <$exporter>::builder().with_tonic().with_tls_config(*tls).build()
            }
            Some(Transport::Http(client)) => {
                <$exporter>::builder().with_http().with_http_client(client).build()
            }
        };
        built.map(Some).map_err(|error| {
            anyhow!("cannot export over OTLP: {error}; check the OTEL_EXPORTER_OTLP_* variables")
        })
    }};
}

pub fn for_metrics() -> Result<Option<MetricExporter>> {
    exporter!(MetricExporter, "METRICS")
}

pub fn for_spans() -> Result<Option<SpanExporter>> {
    exporter!(SpanExporter, "TRACES")
}

pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

pub fn milliseconds(name: &str, default: u64) -> Result<Duration> {
    let Some(text) = variable(name) else { return Ok(Duration::from_millis(default)) };
    let number = text.parse().ok().filter(|number| *number > 0);
    number.map(Duration::from_millis).ok_or_else(|| {
        anyhow!("{name} is `{text}`; give a number of milliseconds, such as {default}")
    })
}

enum Transport {
    Grpc(Option<Box<ClientTlsConfig>>),
    Http(reqwest::Client),
}

/// One signal's settings, each of which falls back on the one for all signals.
struct Settings(&'static str);

impl Settings {
    /// The variable that is in force, and its value.
    fn get(&self, setting: &str) -> Option<(String, String)> {
        let names = [
            format!("OTEL_EXPORTER_OTLP_{}_{setting}", self.0),
            format!("OTEL_EXPORTER_OTLP_{setting}"),
        ];
        names.into_iter().find_map(|name| variable(&name).map(|value| (name, value)))
    }

    fn pem(&self, setting: &str) -> Result<Option<Vec<u8>>> {
        let Some((name, path)) = self.get(setting) else { return Ok(None) };
        let pem = std::fs::read(&path)
            .with_context(|| format!("{name}: cannot read {path}; give the path of a PEM file"))?;
        if memchr::memmem::find(&pem, b"-----BEGIN ").is_none() {
            bail!("{name}: {path} is no PEM file; convert it with openssl");
        }
        Ok(Some(pem))
    }

    fn client_identity(&self) -> Result<Option<(Vec<u8>, Vec<u8>)>> {
        match (self.pem("CLIENT_CERTIFICATE")?, self.pem("CLIENT_KEY")?) {
            (None, None) => Ok(None),
            (Some(certificate), Some(key)) => Ok(Some((certificate, key))),
            _ => bail!(
                "only one of OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and OTEL_EXPORTER_OTLP_CLIENT_KEY is set; set both"
            ),
        }
    }
}

impl Transport {
    fn from_env(signal: &'static str) -> Result<Option<Self>> {
        let is = |value: Option<String>, wanted: &str| {
            value.is_some_and(|value| value.eq_ignore_ascii_case(wanted))
        };
        let is_off = is(variable("OTEL_SDK_DISABLED"), "true")
            || is(variable(&format!("OTEL_{signal}_EXPORTER")), "none");
        let settings = Settings(signal);
        let Some((name, endpoint)) = settings.get("ENDPOINT").filter(|_| !is_off) else {
            return Ok(None);
        };
        // The only failure is that it is installed already.
        #[expect(
            deprecated,
            reason = "ring has no post-quantum key exchange, but builds with a C compiler alone"
        )]
        let provider = rustls::crypto::ring::default_provider();
        _ = provider.install_default();
        let (authority, identity) = (settings.pem("CERTIFICATE")?, settings.client_identity()?);
        let scheme = endpoint.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
        let (protocol_name, protocol) =
            settings.get("PROTOCOL").unwrap_or((String::new(), "http/protobuf".to_owned()));
        let transport = match (protocol.as_str(), scheme.as_deref()) {
            ("grpc", Some("http" | "unix")) => Self::Grpc(None),
            ("grpc", None) if is(settings.get("INSECURE").map(|(_, value)| value), "true") => {
                Self::Grpc(None)
            }
            ("grpc", Some("https") | None) => {
                let tls = ClientTlsConfig::new();
                let tls = authority.map_or(tls.clone().with_native_roots(), |pem| {
                    tls.ca_certificate(Certificate::from_pem(pem))
                });
                let with_identity = identity.map(|(certificate, key)| {
                    tls.clone().identity(Identity::from_pem(certificate, key))
                });
                Self::Grpc(Some(Box::new(with_identity.unwrap_or(tls))))
            }
            ("http/protobuf", Some(scheme @ ("http" | "https"))) => {
                let timeout = milliseconds(&settings.get("TIMEOUT").unwrap_or_default().0, 10_000)?;
                // Plain HTTP must work on an image that has no certificates.
                let authority = authority.or((scheme == "http").then(Vec::new));
                Self::Http(
                    http_client(timeout, authority, identity)
                        .context("cannot set up TLS for OTLP; check the certificate files")?,
                )
            }
            ("grpc" | "http/protobuf", _) => {
                bail!("{name} is no URL; write it as in http://collector:4318")
            }
            _ => bail!("{protocol_name} is `{protocol}`; use `grpc` or `http/protobuf`"),
        };
        info!(
            signal = signal.to_lowercase(),
            protocol,
            endpoint = crate::text::evidence(endpoint.as_bytes()),
            "exporting"
        );
        Ok(Some(transport))
    }
}

fn http_client(
    timeout: Duration,
    authority: Option<Vec<u8>>,
    identity: Option<(Vec<u8>, Vec<u8>)>,
) -> reqwest::Result<reqwest::Client> {
    let mut builder = reqwest::Client::builder().timeout(timeout);
    if let Some(pem) = authority {
        builder = builder.tls_certs_only(reqwest::Certificate::from_pem_bundle(&pem)?);
    }
    if let Some((certificate, key)) = identity {
        builder = builder.identity(reqwest::Identity::from_pem(&[certificate, key].join(&b'\n'))?);
    }
    builder.build()
}
