//! Loads the TLS certificate that the server presents.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

use super::rotating;
use crate::util::fixable::Fixable;
use crate::util::time::Time;

/// A certificate chain, and a TLS acceptor that presents it.
pub struct ServerCertificate {
    pub chain: Vec<CertificateDer<'static>>,
    pub acceptor: TlsAcceptor,
}

impl PartialEq for ServerCertificate {
    fn eq(&self, other: &Self) -> bool {
        self.chain == other.chain
    }
}

impl ServerCertificate {
    pub fn read(cert_file: &Path, key_file: &Path) -> Result<Self> {
        let read = |path: &Path, flag: &str| {
            rotating::read(path).map_err(|error| {
                anyhow!(Fixable::new(
                    format!("cannot read {path:?}: {error}"),
                    format!("give {flag} a file that this user can read")
                ))
            })
        };
        let chain = CertificateDer::pem_slice_iter(&read(cert_file, "--tls-cert")?)
            .collect::<Result<Vec<_>, _>>()
            .ok()
            .filter(|chain| !chain.is_empty())
            .ok_or_else(|| {
                anyhow!(Fixable::new(
                    format!("{cert_file:?} holds no whole certificate"),
                    "give --tls-cert a PEM file, with the server's own certificate first"
                ))
            })?;
        let key = PrivateKeyDer::from_pem_slice(&read(key_file, "--tls-key")?).map_err(|_| {
            anyhow!(Fixable::new(
                format!("{key_file:?} holds no private key"),
                "give --tls-key a PEM file that has no passphrase"
            ))
        })?;
        #[expect(
            deprecated,
            reason = "ring has no post-quantum key exchange, but builds with a C compiler alone"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain.clone(), key)
            .map_err(|error| match error {
                rustls::Error::InconsistentKeys(_) => anyhow!(Fixable::new(format!("{key_file:?} is not the key of the first certificate in {cert_file:?}"), "give the two that were issued together")),
                _ => anyhow!(Fixable::new(format!("cannot use {cert_file:?} with {key_file:?}: {error}"), "use an X.509 version 3 certificate with a P-256, P-384, Ed25519 or RSA key of 2048 to 4096 bits")),
            })?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Self { chain, acceptor: Arc::new(config).into() })
    }

    /// Returns the first and the last time at which the server's certificate is valid.
    pub fn validity(&self) -> Option<(Time, Time)> {
        let (_, certificate) = x509_parser::parse_x509_certificate(self.chain.first()?).ok()?;
        let validity = certificate.validity();
        Some((validity.not_before.timestamp() as Time, validity.not_after.timestamp() as Time))
    }
}
