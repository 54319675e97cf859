//! Checks the token and the certificate, and that the port is either free or used by an agent.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use super::check::Check;
use crate::commands::agent::config::Config;
use crate::output::server::{self, Access};
use crate::util::fixable::Fixable;
use crate::util::text::printable;
use crate::util::time::{self, Time};

const ACCESS: &str = "access";
/// How long to wait for whatever is listening on the port. It may not be an agent, and never
/// answer.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// A certificate gets a warning in the last tenth of its life, but no earlier than this before it
/// expires. The fraction spares short-lived certificates that are renewed automatically.
const MAX_EXPIRY_NOTICE_SECS: f64 = 14.0 * time::SECS_PER_DAY;

pub async fn check(config: &Config) -> Vec<Check> {
    let mut checks = match Access::from_settings(&config.access, config.node.listen) {
        Ok(access) => check_access(&access, &config.access),
        Err(error) => vec![Check::from_error(ACCESS, &error, "correct the token and TLS settings")],
    };
    checks.push(check_address(config.node.listen));
    checks
}

fn check_access(access: &Access, settings: &server::Settings) -> Vec<Check> {
    let warning = |flaw: Fixable| Check::warning(ACCESS, flaw.cause, flaw.remedy);
    let mut checks: Vec<Check> = access.warnings().into_iter().map(warning).collect();
    // File modes do not matter in a pod, which has no other users.
    let secrets = settings.token_file.iter().chain(&settings.tls_key);
    for path in secrets.filter(|path| !super::is_in_a_pod() && is_public(path)) {
        let seen = format!("every user of this machine can read {path:?}");
        checks.push(Check::warning(ACCESS, seen, format!("chmod o-r {path:?}")));
    }
    if checks.is_empty() {
        checks.push(match settings.token_file {
            Some(_) => Check::ok(ACCESS, "every request except health checks needs the token"),
            None => {
                Check::ok(ACCESS, "there is no token, and only this machine's users can connect")
            }
        });
    }
    checks
        .extend(access.certificate_validity().map(|(from, until)| check_certificate(from, until)));
    checks
}

/// Returns whether every user can reach and read the file.
fn is_public(path: &Path) -> bool {
    let Ok(path) = path.canonicalize() else { return false };
    let allows = |path: &Path, bit: u32| path.metadata().is_ok_and(|file| file.mode() & bit != 0);
    allows(&path, 0o004) && path.ancestors().skip(1).all(|directory| allows(directory, 0o001))
}

fn check_certificate(from: Time, until: Time) -> Check {
    const NAME: &str = "certificate";
    const RENEW: &str = "replace --tls-cert and --tls-key; the agent needs no restart";
    let now = time::now();
    let shown = |at| time::to_timestamp(at).strftime("%F %T UTC").to_string();
    if now < from {
        let seen = format!("the certificate is not valid before {}", shown(from));
        Check::failed(NAME, seen, "check this machine's clock, and that of the issuer")
    } else if now > until {
        Check::failed(NAME, format!("the certificate expired on {}", shown(until)), RENEW)
    } else if until - now < ((until - from) / 10.0).min(MAX_EXPIRY_NOTICE_SECS) {
        Check::warning(NAME, format!("the certificate expires on {}", shown(until)), RENEW)
    } else {
        Check::ok(
            NAME,
            format!("the certificate matches its key, and is valid until {}", shown(until)),
        )
    }
}

fn check_address(address: SocketAddr) -> Check {
    const NAME: &str = "port";
    // This binds without listening, which does not keep an agent from starting meanwhile.
    let Err(error) = server::bind_socket(address) else {
        return Check::ok(NAME, format!("{address} is free"));
    };
    let is_taken = error.kind() == io::ErrorKind::AddrInUse;
    match is_taken.then(|| ask_agent(address)).flatten() {
        Some(readiness) if readiness == "ok" => {
            Check::ok(NAME, format!("an agent is ready on {address}"))
        }
        Some(readiness) => Check::warning(
            NAME,
            format!("an agent is on {address}, and /readyz says: {readiness}"),
            "see the other checks, and the agent's log",
        ),
        None if is_taken => Check::failed(
            NAME,
            format!("{address} is taken, and no agent answers there"),
            "stop the program that uses it, or choose another address with --listen",
        ),
        None => Check::failed(
            NAME,
            format!("cannot listen on {address}: {error}"),
            "give --listen an address of this machine, and a port above 1023",
        ),
    }
}

/// Returns the answer of `/readyz`, if an agent listens on `address`. No token is sent, since any
/// program might be listening.
pub fn ask_agent(mut address: SocketAddr) -> Option<String> {
    if address.ip().is_unspecified() {
        let is_v4 = address.is_ipv4();
        address.set_ip(if is_v4 { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    let mut stream = TcpStream::connect_timeout(&address, REQUEST_TIMEOUT).ok()?;
    let mut answer = String::new();
    stream.set_read_timeout(Some(REQUEST_TIMEOUT)).ok()?;
    stream.write_all(b"GET /readyz HTTP/1.0\r\n\r\n").ok()?;
    stream.take(16 * 1024).read_to_string(&mut answer).ok()?;
    let (head, body) = answer.split_once("\r\n\r\n")?;
    head.lines().any(|line| line == "server: goodput").then(|| printable(body.as_bytes()))
}
