//! Decides which requests are admitted, and how much each client is shown.

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Once};

use anyhow::{Result, bail};
use axum::extract::Request;
use axum::http::header::{AUTHORIZATION, HOST};
use axum::http::uri::Authority;
use nix::unistd::Uid;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tracing::warn;

use super::peer;
use super::rotating::Rotating;
use super::settings::Settings;
use super::tls::ServerCertificate;
use super::token::{TOKEN_ADVICE, Token};
use super::viewer::Viewer;
use crate::util::fixable::Fixable;
use crate::util::host::host_name;
use crate::util::time::Time;

/// The server's access rule and TLS certificate, checked at startup.
///
/// The server calls `viewer_of` once for each connection, `authorize` for each request, and
/// `reload` every second.
pub struct Access {
    rule: AccessRule,
    tls: Option<Rotating<ServerCertificate>>,
    is_loopback: bool,
    agent_uid: u32,
}

enum AccessRule {
    /// Admits requests that present the token.
    Token(Rotating<Token>),
    /// Admits local clients. Holds this machine's host name. `viewer_of` limits what each user
    /// sees.
    Local(String),
    /// Admits everyone.
    Open,
}

/// Why a request is not admitted.
#[derive(Clone, Copy)]
pub enum Denial {
    NoToken,
    WrongToken,
    /// The request names a host that may not be this machine. See `is_local`.
    ForeignHost,
    /// The port has TLS, and the request did not use it.
    PlainText,
    /// The route is not available to other local users.
    OtherUser,
}

/// Proof that a request was admitted, with the token that it presented, if any. A stream keeps it,
/// so that replacing the token also ends the stream.
#[derive(Clone)]
pub struct Authorization(Option<(Arc<Access>, Token)>);

impl Authorization {
    /// Returns false once the presented token is no longer the agent's.
    pub fn is_valid(&self) -> bool {
        self.0.as_ref().is_none_or(|(access, presented)| {
            matches!(&access.rule, AccessRule::Token(token) if *token.get() == *presented)
        })
    }
}

impl Access {
    /// Reads the token and the certificate. Fails if the settings contradict each other, or would
    /// leave a network address unprotected without `--insecure-no-token`.
    pub fn from_settings(settings: &Settings, address: SocketAddr) -> Result<Self> {
        let is_loopback = address.ip().to_canonical().is_loopback();
        let rule = match (settings.token_file.clone(), settings.is_open) {
            (Some(_), true) => {
                bail!(Fixable::new(
                    "both --token-file and --insecure-no-token are set",
                    "remove one of them"
                ))
            }
            (Some(path), false) => {
                AccessRule::Token(Rotating::open("token", move || Token::read(&path))?)
            }
            (None, true) => AccessRule::Open,
            (None, false) if is_loopback => AccessRule::Local(host_name()),
            (None, false) => bail!(Fixable::new(
                format!("other machines can reach {address}, and no token is set"),
                format!(
                    "{TOKEN_ADVICE} and name its file \
                 with --token-file, or let anyone read every job with --insecure-no-token"
                )
            )),
        };
        let tls = match (settings.tls_cert.clone(), settings.tls_key.clone()) {
            (Some(cert), Some(key)) => {
                Some(Rotating::open("certificate", move || ServerCertificate::read(&cert, &key))?)
            }
            (None, None) => None,
            _ => bail!(Fixable::new("only one of --tls-cert and --tls-key is set", "set both")),
        };
        Ok(Self { rule, tls, is_loopback, agent_uid: Uid::effective().as_raw() })
    }

    /// Returns a warning, with its remedy, for each setting that works but is unsafe.
    pub fn warnings(&self) -> Vec<Fixable> {
        let mut warnings = Vec::new();
        match &self.rule {
            AccessRule::Token(token) if token.get().is_short => {
                warnings.push(Fixable::new("the token is short enough to guess", TOKEN_ADVICE));
            }
            AccessRule::Open => warnings.push(Fixable::new(
                "anyone who can reach the port can read every job's figures and evidence lines",
                "use --token-file in place of --insecure-no-token",
            )),
            _ => {}
        }
        if matches!(self.rule, AccessRule::Token(_)) && self.tls.is_none() && !self.is_loopback {
            warnings.push(Fixable::new(
                "the token crosses the network in the clear",
                "unless the network encrypts it, set --tls-cert and --tls-key",
            ));
        }
        warnings
    }

    /// Returns the first and the last time at which the TLS certificate is valid.
    pub fn certificate_validity(&self) -> Option<(Time, Time)> {
        self.tls.as_ref()?.get().validity()
    }

    /// Returns whether there is a token or a certificate to reload.
    pub(super) fn has_files(&self) -> bool {
        matches!(self.rule, AccessRule::Token(_)) || self.tls.is_some()
    }

    pub(super) fn reload(&self) {
        if let AccessRule::Token(token) = &self.rule {
            token.reload();
        }
        self.tls.iter().for_each(Rotating::reload);
    }

    pub(super) fn acceptor(&self) -> Option<TlsAcceptor> {
        Some(self.tls.as_ref()?.get().acceptor.clone())
    }

    /// Returns how much this connection's client is shown, in the requests that `authorize` admits.
    pub(super) fn viewer_of(&self, connection: &TcpStream) -> Viewer {
        static WARNING: Once = Once::new();
        if !matches!(self.rule, AccessRule::Local(_)) {
            return Viewer::Trusted;
        }
        let (Ok(client), Ok(server)) = (connection.peer_addr(), connection.local_addr()) else {
            return Viewer::OtherUser(None);
        };
        match peer::uid_of(client, server) {
            Ok(Some(uid)) if uid == 0 || uid == self.agent_uid => Viewer::Trusted,
            Ok(uid) => Viewer::OtherUser(uid),
            Err(error) => {
                WARNING.call_once(|| {
                    warn!(
                        "cannot ask the kernel which user has connected ({error}), so log text is withheld \
                         from that client; allow the agent AF_NETLINK sockets, or use --token-file"
                    );
                });
                Viewer::OtherUser(None)
            }
        }
    }

    pub(super) fn authorize(
        self: &Arc<Self>,
        request: &Request,
        is_encrypted: bool,
    ) -> Result<Authorization, Denial> {
        if self.tls.is_some() && !is_encrypted {
            return Err(Denial::PlainText);
        }
        match &self.rule {
            AccessRule::Token(_) => {
                // Kubernetes' pod proxy does not pass the `Authorization` header on.
                let headers = request.headers();
                let header = headers.get("goodput-authorization").or(headers.get(AUTHORIZATION));
                let header = header.ok_or(Denial::NoToken)?;
                let authorization = Token::from_header(header)
                    .map(|token| Authorization(Some((self.clone(), token))));
                authorization.filter(Authorization::is_valid).ok_or(Denial::WrongToken)
            }
            AccessRule::Local(agent_host_name) => {
                let hosts = request.headers().get_all(HOST).iter();
                let hosts = hosts.map(|host| Authority::try_from(host.as_bytes()).ok());
                let mut names = hosts.chain(request.uri().authority().cloned().map(Some));
                let is_local =
                    names.all(|name| name.is_some_and(|name| is_local(&name, agent_host_name)));
                is_local.then_some(Authorization(None)).ok_or(Denial::ForeignHost)
            }
            AccessRule::Open => Ok(Authorization(None)),
        }
    }
}

/// Returns whether a request's host is an IP address, `localhost` or this machine's name.
///
/// This prevents DNS rebinding. A web page can point its own name at 127.0.0.1 and then read the
/// port, but its requests still carry that name.
fn is_local(name: &Authority, agent_host_name: &str) -> bool {
    let host = name.host().trim_end_matches('.').to_ascii_lowercase();
    host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || host.rsplit('.').next() == Some("localhost")
        || host.eq_ignore_ascii_case(agent_host_name)
}
