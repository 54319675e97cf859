//! An HTTP client for the agent's port that speaks HTTP/1.1 or HTTP/2, with or without TLS, and the
//! token and certificate files that go with it.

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

/// Writes `TOKEN` to the file `token` in `directory`, and returns its path.
pub fn write_token_file(directory: &Path) -> PathBuf {
    let path = directory.join("token");
    fs::write(&path, format!("{TOKEN}\n")).unwrap();
    path
}

/// Writes a new self-signed certificate for 127.0.0.1 to `tls.crt` and its key to `tls.key`, and
/// returns the certificate.
pub fn write_certificate(directory: &Path) -> CertificateDer<'static> {
    let generated = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    fs::write(directory.join("tls.crt"), generated.cert.pem()).unwrap();
    fs::write(directory.join("tls.key"), generated.signing_key.serialize_pem()).unwrap();
    generated.cert.der().clone()
}

/// How to send a request. Each request opens a new connection.
#[derive(Clone, Default)]
pub struct Client {
    pub address: String,
    pub is_http2: bool,
    /// The server certificate to trust. If it is set, requests use TLS.
    pub trusted: Option<CertificateDer<'static>>,
    pub headers: Vec<(&'static str, String)>,
}

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

type SendResult<T> = Result<T, Box<dyn std::error::Error>>;

impl Client {
    pub fn new(agent: &super::Agent) -> Self {
        Self { address: agent.address.clone(), ..Self::default() }
    }

    /// Returns a client that also sends this header.
    pub fn with(&self, name: &'static str, value: impl Into<String>) -> Self {
        let mut client = self.clone();
        client.headers.push((name, value.into()));
        client
    }

    pub fn with_token(&self, token: &str) -> Self {
        self.with("authorization", format!("Bearer {token}"))
    }

    pub fn over_http1_and_http2(&self) -> [Self; 2] {
        [false, true].map(|is_http2| Self { is_http2, ..self.clone() })
    }

    pub fn get(&self, route: &str) -> Reply {
        self.send("GET", route).unwrap()
    }

    /// Sends a request with no body. Fails if the connection or the TLS handshake does.
    pub fn send(&self, method: &str, route: &str) -> SendResult<Reply> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(async {
            let stream = TcpStream::connect(&self.address).await?;
            let Some(trusted) = &self.trusted else {
                return self.send_over(stream, method, route).await;
            };
            let mut roots = rustls::RootCertStore::empty();
            roots.add(trusted.clone())?;
            #[expect(deprecated, reason = "this builder uses ring, as the agent does")]
            let mut config =
                rustls::ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
            let protocol = if self.is_http2 { "h2" } else { "http/1.1" }.as_bytes();
            config.alpn_protocols = vec![protocol.to_vec()];
            let connector = tokio_rustls::TlsConnector::from(Arc::new(config));
            let stream = connector.connect("127.0.0.1".try_into()?, stream).await?;
            assert_eq!(stream.get_ref().1.alpn_protocol(), Some(protocol));
            self.send_over(stream, method, route).await
        })
    }

    async fn send_over(
        &self,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        method: &str,
        route: &str,
    ) -> SendResult<Reply> {
        let (host_headers, headers): (Vec<_>, Vec<_>) =
            self.headers.iter().partition(|(name, _)| *name == "host");
        let host = host_headers.first().map_or(&self.address, |(_, host)| host);
        let mut request = Request::builder().method(method);
        for (name, value) in headers {
            request = request.header(*name, value);
        }
        let stream = TokioIo::new(stream);
        let body = Full::<Bytes>::default();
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
