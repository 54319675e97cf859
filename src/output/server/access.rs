//! Who may read what the agent knows.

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
use super::tls::Identity;
use super::token::{HOW_TO_MAKE, Token};
use super::viewer::Viewer;
use crate::util::host::host_name;
use crate::util::time::Time;

pub struct Access {
    rule: Rule,
    tls: Option<Rotating<Identity>>,
    is_loopback: bool,
    own_uid: u32,
}

enum Rule {
    Token(Rotating<Token>),
    /// Whoever is on this machine, which has this name. `viewer_of` limits what each user is shown.
    Local(String),
    Open,
}

#[derive(Clone, Copy)]
pub enum Denial {
    NoToken,
    WrongToken,
    ForeignName,
    PlainText,
    OtherUser,
}

/// What let a request in, for an answer that goes on for long.
#[derive(Clone)]
pub struct Pass(Option<(Arc<Access>, Token)>);

impl Pass {
    pub fn holds(&self) -> bool {
        self.0.as_ref().is_none_or(|(access, presented)| {
            matches!(&access.rule, Rule::Token(token) if *token.get() == *presented)
        })
    }
}

impl Access {
    pub fn open(settings: &Settings, address: SocketAddr) -> Result<Self> {
        let is_loopback = address.ip().to_canonical().is_loopback();
        let rule = match (settings.token_file.clone(), settings.is_open) {
            (Some(_), true) => {
                bail!("both --token-file and --insecure-no-token are set; remove one of them")
            }
            (Some(path), false) => {
                Rule::Token(Rotating::open("token", move || Token::read(&path))?)
            }
            (None, true) => Rule::Open,
            (None, false) if is_loopback => Rule::Local(host_name()),
            (None, false) => bail!(
                "other machines can reach {address}, and no token is set; {HOW_TO_MAKE} and name its file \
                 with --token-file, or let anyone read every job with --insecure-no-token"
            ),
        };
        let tls = match (settings.tls_cert.clone(), settings.tls_key.clone()) {
            (Some(cert), Some(key)) => {
                Some(Rotating::open("certificate", move || Identity::read(&cert, &key))?)
            }
            (None, None) => None,
            _ => bail!("only one of --tls-cert and --tls-key is set; set both"),
        };
        Ok(Self { rule, tls, is_loopback, own_uid: Uid::effective().as_raw() })
    }

    /// What works, but is unwise. Each has its remedy.
    pub fn flaws(&self) -> Vec<String> {
        let mut flaws = Vec::new();
        match &self.rule {
            Rule::Token(token) if token.get().is_short => {
                flaws.push(format!("the token is short enough to guess; {HOW_TO_MAKE}"));
            }
            Rule::Open => flaws.push(
                "anyone who can reach the port can read every job's figures and evidence lines; \
                 use --token-file in place of --insecure-no-token"
                    .to_owned(),
            ),
            _ => {}
        }
        if matches!(self.rule, Rule::Token(_)) && self.tls.is_none() && !self.is_loopback {
            flaws.push(
                "the token crosses the network in the clear; unless the network encrypts it, set \
                 --tls-cert and --tls-key"
                    .to_owned(),
            );
        }
        flaws
    }

    /// From when until when the certificate is valid.
    pub fn validity(&self) -> Option<(Time, Time)> {
        self.tls.as_ref()?.get().validity()
    }

    pub(super) fn has_files(&self) -> bool {
        matches!(self.rule, Rule::Token(_)) || self.tls.is_some()
    }

    pub(super) fn reload(&self) {
        if let Rule::Token(token) = &self.rule {
            token.reload();
        }
        self.tls.iter().for_each(Rotating::reload);
    }

    pub(super) fn acceptor(&self) -> Option<TlsAcceptor> {
        Some(self.tls.as_ref()?.get().acceptor.clone())
    }

    /// What the client of this connection is shown, in the requests that `judge` lets in.
    pub(super) fn viewer_of(&self, connection: &TcpStream) -> Viewer {
        static WARNING: Once = Once::new();
        if !matches!(self.rule, Rule::Local(_)) {
            return Viewer::Trusted;
        }
        let (Ok(client), Ok(server)) = (connection.peer_addr(), connection.local_addr()) else {
            return Viewer::OtherUser(None);
        };
        match peer::uid_of(client, server) {
            Ok(Some(uid)) if uid == 0 || uid == self.own_uid => Viewer::Trusted,
            Ok(uid) => Viewer::OtherUser(uid),
            Err(error) => {
                WARNING.call_once(|| {
                    warn!(
                        "cannot ask the kernel which user has connected ({error}), so that client gets \
                         no text of any log; allow the agent AF_NETLINK sockets, or use --token-file"
                    );
                });
                Viewer::OtherUser(None)
            }
        }
    }

    pub(super) fn judge(
        self: &Arc<Self>,
        request: &Request,
        is_encrypted: bool,
    ) -> Result<Pass, Denial> {
        if self.tls.is_some() && !is_encrypted {
            return Err(Denial::PlainText);
        }
        match &self.rule {
            Rule::Token(_) => {
                // Kubernetes' proxy for pods keeps the usual header for itself.
                let headers = request.headers();
                let header = headers.get("goodput-authorization").or(headers.get(AUTHORIZATION));
                let header = header.ok_or(Denial::NoToken)?;
                let pass = Token::presented(header).map(|own| Pass(Some((self.clone(), own))));
                pass.filter(Pass::holds).ok_or(Denial::WrongToken)
            }
            Rule::Local(own_name) => {
                let hosts = request.headers().get_all(HOST).iter();
                let hosts = hosts.map(|host| Authority::try_from(host.as_bytes()).ok());
                let mut names = hosts.chain(request.uri().authority().cloned().map(Some));
                let is_local = names.all(|name| name.is_some_and(|name| is_local(&name, own_name)));
                is_local.then_some(Pass(None)).ok_or(Denial::ForeignName)
            }
            Rule::Open => Ok(Pass(None)),
        }
    }
}

/// A web page can point its own name at 127.0.0.1 and then read the port, but its requests still
/// carry that name. Nobody outside can do so with these.
fn is_local(name: &Authority, own_name: &str) -> bool {
    let host = name.host().trim_end_matches('.').to_ascii_lowercase();
    host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || host.rsplit('.').next() == Some("localhost")
        || host.eq_ignore_ascii_case(own_name)
}
