//! Builds the HTTP clients that talk to agents, and decides which TLS certificates they accept.

use std::cell::OnceCell;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reqwest::redirect::Policy;
use reqwest::{Client, Url};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// The HTTP clients that all requests of a command share. Each is built when it is first needed.
pub struct HttpClients {
    /// The certificates to trust. If there are none, the system's certificate authorities are used.
    certificates: Vec<CertificateDer<'static>>,
    without_tls: OnceCell<Client>,
    with_tls: OnceCell<Client>,
}

impl HttpClients {
    /// Trusts the certificates in `ca_file`, or else the certificate of this machine's agent, if
    /// that is given and readable.
    pub fn new(ca_file: Option<&Path>, local_certificate: Option<&Path>) -> Result<Self> {
        let read = |path: &Path| {
            let certificates: Vec<_> =
                CertificateDer::pem_file_iter(path)?.collect::<Result<_, _>>()?;
            ensure!(!certificates.is_empty(), "it holds no certificate");
            Ok(certificates)
        };
        let certificates = match ca_file {
            Some(path) => read(path)
                .with_context(|| format!("cannot use {path:?}; give --ca-file a PEM file"))?,
            None => local_certificate.and_then(|path| read(path).ok()).unwrap_or_default(),
        };
        Ok(Self { certificates, without_tls: OnceCell::new(), with_tls: OnceCell::new() })
    }

    /// Returns the client for the URL's scheme. The client follows no redirect and uses no proxy,
    /// so a token reaches only the intended host.
    pub fn for_url(&self, url: &Url) -> Result<Client> {
        let is_encrypted = url.scheme() == "https";
        let cached = if is_encrypted { &self.with_tls } else { &self.without_tls };
        if let Some(client) = cached.get() {
            return Ok(client.clone());
        }
        #[expect(
            deprecated,
            reason = "ring has no post-quantum key exchange, but builds with a C compiler alone"
        )]
        let provider = rustls::crypto::ring::default_provider();
        // This fails only if a provider is installed already.
        _ = provider.clone().install_default();
        let builder =
            Client::builder().redirect(Policy::none()).no_proxy().connect_timeout(CONNECT_TIMEOUT);
        let builder = match (is_encrypted, self.certificates.is_empty()) {
            // Plain HTTP must work on an image that has no certificates.
            (false, _) => builder.tls_certs_only([]),
            (true, true) => builder,
            (true, false) => builder.tls_backend_preconfigured(self.tls_config(provider.into())?),
        };
        let client =
            builder.build().context("cannot set up TLS; give --ca-file the agent's certificate")?;
        Ok(cached.get_or_init(|| client).clone())
    }

    fn tls_config(&self, provider: Arc<CryptoProvider>) -> Result<ClientConfig> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(self.certificates.clone());
        let issuer_verifier =
            WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone()).build()?;
        let verifier =
            Arc::new(PinnedOrIssuedVerifier { pinned: self.certificates.clone(), issuer_verifier });
        Ok(ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(verifier)
            .with_no_client_auth())
    }
}

/// Accepts a certificate that is one of the trusted ones, or that one of them issued.
///
/// An exact match is accepted under any host name, because an agent's certificate seldom names the
/// loopback address, and a self-signed one has no issuer. The handshake still proves that the agent
/// has the private key.
#[derive(Debug)]
struct PinnedOrIssuedVerifier {
    pinned: Vec<CertificateDer<'static>>,
    issuer_verifier: Arc<WebPkiServerVerifier>,
}

impl ServerCertVerifier for PinnedOrIssuedVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.pinned.iter().any(|pinned| pinned == certificate) {
            return Ok(ServerCertVerified::assertion());
        }
        self.issuer_verifier.verify_server_cert(certificate, chain, name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.issuer_verifier.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.issuer_verifier.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.issuer_verifier.supported_verify_schemes()
    }
}
