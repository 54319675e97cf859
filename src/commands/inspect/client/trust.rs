//! The HTTP client, and which certificates it takes for an agent's.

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

const PATIENCE: Duration = Duration::from_secs(5);

pub struct Trust {
    /// With none, it is the system's authorities.
    certificates: Vec<CertificateDer<'static>>,
    /// Without TLS, and with it.
    clients: [OnceCell<Client>; 2],
}

impl Trust {
    pub fn new(ca_file: Option<&Path>, own_agents: Option<&Path>) -> Result<Self> {
        let read = |path: &Path| {
            let all: Vec<_> = CertificateDer::pem_file_iter(path)?.collect::<Result<_, _>>()?;
            ensure!(!all.is_empty(), "it holds no certificate");
            Ok(all)
        };
        let certificates = match ca_file {
            Some(path) => read(path)
                .with_context(|| format!("cannot use {path:?}; give --ca-file a PEM file"))?,
            None => own_agents.and_then(|path| read(path).ok()).unwrap_or_default(),
        };
        Ok(Self { certificates, clients: Default::default() })
    }

    /// It follows no redirect and uses no proxy, so a token reaches only the host that was meant.
    pub fn client(&self, url: &Url) -> Result<Client> {
        let is_encrypted = url.scheme() == "https";
        let made = &self.clients[usize::from(is_encrypted)];
        if let Some(client) = made.get() {
            return Ok(client.clone());
        }
        #[expect(
            deprecated,
            reason = "ring has no post-quantum key exchange, but builds with a C compiler alone"
        )]
        let provider = rustls::crypto::ring::default_provider();
        // The only failure is that it is installed already.
        _ = provider.clone().install_default();
        let builder =
            Client::builder().redirect(Policy::none()).no_proxy().connect_timeout(PATIENCE);
        let builder = match (is_encrypted, self.certificates.is_empty()) {
            // Plain HTTP must work on an image that has no certificates.
            (false, _) => builder.tls_certs_only([]),
            (true, true) => builder,
            (true, false) => builder.tls_backend_preconfigured(self.config(provider.into())?),
        };
        let client =
            builder.build().context("cannot set up TLS; give --ca-file the agent's certificate")?;
        Ok(made.get_or_init(|| client).clone())
    }

    fn config(&self, provider: Arc<CryptoProvider>) -> Result<ClientConfig> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(self.certificates.clone());
        let issued =
            WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone()).build()?;
        let verifier = Arc::new(KnownOrIssued { known: self.certificates.clone(), issued });
        Ok(ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(verifier)
            .with_no_client_auth())
    }
}

/// The very certificate that was given is good under any name: an agent's seldom names loopback,
/// and one that signs itself has no issuer. The handshake still proves that the agent has its key.
#[derive(Debug)]
struct KnownOrIssued {
    known: Vec<CertificateDer<'static>>,
    issued: Arc<WebPkiServerVerifier>,
}

impl ServerCertVerifier for KnownOrIssued {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.known.iter().any(|known| known == own) {
            return Ok(ServerCertVerified::assertion());
        }
        self.issued.verify_server_cert(own, chain, name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.issued.verify_tls12_signature(message, own, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.issued.verify_tls13_signature(message, own, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.issued.supported_verify_schemes()
    }
}
