//! Asks the agent's port by either version of HTTP, with or without TLS.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper::client::conn::{http1, http2};
use hyper::{HeaderMap, Request};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::CertificateDer;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

pub const TOKEN: &str = "0f3a9c1e5b7d2486aa41";

pub fn token_file(folder: &Path) -> PathBuf {
    let path = folder.join("token");
    fs::write(&path, format!("{TOKEN}\n")).unwrap();
    path
}

/// Writes `tls.crt` and `tls.key`, for 127.0.0.1.
pub fn certify(folder: &Path) -> CertificateDer<'static> {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    fs::write(folder.join("tls.crt"), made.cert.pem()).unwrap();
    fs::write(folder.join("tls.key"), made.signing_key.serialize_pem()).unwrap();
    made.cert.der().clone()
}

#[derive(Clone, Default)]
pub struct Client {
    pub address: String,
    pub is_http2: bool,
    /// Turns on TLS.
    pub trusted: Option<CertificateDer<'static>>,
    pub headers: Vec<(&'static str, String)>,
}

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

impl Client {
    pub fn of(agent: &super::Agent) -> Self {
        Self { address: agent.address.clone(), ..Self::default() }
    }

    pub fn with(&self, name: &'static str, value: impl Into<String>) -> Self {
        let mut client = self.clone();
        client.headers.push((name, value.into()));
        client
    }

    pub fn bearing(&self, token: &str) -> Self {
        self.with("authorization", format!("Bearer {token}"))
    }

    pub fn in_both_versions(&self) -> [Self; 2] {
        [false, true].map(|is_http2| Self { is_http2, ..self.clone() })
    }

    pub fn get(&self, route: &str) -> Reply {
        self.send("GET", route).unwrap()
    }

    pub fn send(&self, method: &str, route: &str) -> Outcome<Reply> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(async {
            let stream = TcpStream::connect(&self.address).await?;
            let Some(trusted) = &self.trusted else {
                return self.talk(stream, method, route).await;
            };
            let mut roots = rustls::RootCertStore::empty();
            roots.add(trusted.clone())?;
            #[expect(deprecated, reason = "it takes ring, as the agent does")]
            let mut config =
                rustls::ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
            let protocol = if self.is_http2 { "h2" } else { "http/1.1" }.as_bytes();
            config.alpn_protocols = vec![protocol.to_vec()];
            let connector = tokio_rustls::TlsConnector::from(Arc::new(config));
            let stream = connector.connect("127.0.0.1".try_into()?, stream).await?;
            assert_eq!(stream.get_ref().1.alpn_protocol(), Some(protocol));
            self.talk(stream, method, route).await
        })
    }

    async fn talk(
        &self,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        method: &str,
        route: &str,
    ) -> Outcome<Reply> {
        let (named, headers): (Vec<_>, Vec<_>) =
            self.headers.iter().partition(|(name, _)| *name == "host");
        let host = named.first().map_or(&self.address, |(_, host)| host);
        let mut request = Request::builder().method(method);
        for (name, value) in headers {
            request = request.header(*name, value);
        }
        let (stream, body) = (TokioIo::new(stream), Full::<Bytes>::default());
        let response = if self.is_http2 {
            let (mut sender, connection) = http2::handshake(TokioExecutor::new(), stream).await?;
            tokio::spawn(connection);
            sender.send_request(request.uri(format!("http://{host}{route}")).body(body)?).await?
        } else {
            let (mut sender, connection) = http1::handshake(stream).await?;
            tokio::spawn(connection);
            sender.send_request(request.uri(route).header("host", host).body(body)?).await?
        };
        let (head, body) = response.into_parts();
        let body = String::from_utf8_lossy(&body.collect().await?.to_bytes()).into_owned();
        Ok(Reply { status: head.status.as_u16(), headers: head.headers, body })
    }
}
