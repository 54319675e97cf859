//! The certificate that the port presents.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, RootCertStore, ServerConfig};
use tokio_rustls::TlsAcceptor;

use super::rotating;
use crate::util::time::Time;

pub struct Identity {
    pub chain: Vec<CertificateDer<'static>>,
    pub acceptor: TlsAcceptor,
}

impl PartialEq for Identity {
    fn eq(&self, other: &Self) -> bool {
        self.chain == other.chain
    }
}

impl Identity {
    pub fn read(cert_file: &Path, key_file: &Path) -> Result<Self> {
        let read = |path: &Path, flag: &str| {
            rotating::read(path).map_err(|error| {
                anyhow!("cannot read {path:?}: {error}; give {flag} a file that this user can read")
            })
        };
        let chain = CertificateDer::pem_slice_iter(&read(cert_file, "--tls-cert")?)
            .collect::<Result<Vec<_>, _>>()
            .ok()
            .filter(|chain| !chain.is_empty())
            .ok_or_else(|| {
                anyhow!(
                    "{cert_file:?} holds no whole certificate; give --tls-cert a PEM file, with the server's own certificate first"
                )
            })?;
        let key = PrivateKeyDer::from_pem_slice(&read(key_file, "--tls-key")?).map_err(|_| {
            anyhow!(
                "{key_file:?} holds no private key; give --tls-key a PEM file that has no passphrase"
            )
        })?;
        #[expect(deprecated, reason = "as for OTLP, ring builds with a C compiler alone")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain.clone(), key)
            .map_err(|error| match error {
                rustls::Error::InconsistentKeys(_) => anyhow!(
                    "{key_file:?} is not the key of the first certificate in {cert_file:?}; give the two that were issued together"
                ),
                _ => anyhow!(
                    "cannot use {cert_file:?} with {key_file:?}: {error}; use an X.509 version 3 certificate with a P-256, P-384, Ed25519 or RSA key of 2048 to 4096 bits"
                ),
            })?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Self { chain, acceptor: Arc::new(config).into() })
    }

    /// rustls has no word for the dates but its complaints at either end of time.
    pub fn validity(&self) -> Option<(Time, Time)> {
        let own = ParsedCertificate::try_from(self.chain.first()?).ok()?;
        let bound = |seconds| {
            let at = UnixTime::since_unix_epoch(Duration::from_secs(seconds));
            match verify_server_cert_signed_by_trust_anchor(
                &own,
                &RootCertStore::empty(),
                &[],
                at,
                &[],
            ) {
                Err(rustls::Error::InvalidCertificate(
                    CertificateError::NotValidYetContext { not_before: bound, .. }
                    | CertificateError::ExpiredContext { not_after: bound, .. },
                )) => Some(bound.as_secs() as Time),
                _ => None,
            }
        };
        Some((bound(0).unwrap_or(0.0), bound(u64::MAX)?))
    }
}
