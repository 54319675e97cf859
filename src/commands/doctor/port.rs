//! Whether the port is safe to open, and is free or the agent's.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use anyhow::anyhow;

use super::check::{Check, Outcome};
use crate::commands::agent::config::Config;
use crate::output::server::{self, Access};
use crate::util::text::printable;
use crate::util::time::{self, Time};

const ACCESS: &str = "access";
const PATIENCE: Duration = Duration::from_secs(5);

pub async fn check(config: &Config) -> Vec<Check> {
    let mut checks = match Access::open(&config.access, config.node.listen) {
        Ok(access) => of_access(&access, &config.access),
        Err(error) => vec![Check::of_error(ACCESS, &error, "correct the token and TLS settings")],
    };
    checks.push(of_address(config.node.listen));
    checks
}

fn of_access(access: &Access, settings: &server::Settings) -> Vec<Check> {
    let warning = |flaw: String| Check {
        outcome: Outcome::Warning,
        ..Check::of_error(ACCESS, &anyhow!(flaw), "correct the token and TLS settings")
    };
    let mut checks: Vec<Check> = access.flaws().into_iter().map(warning).collect();
    // A pod has no other users.
    let secrets = settings.token_file.iter().chain(&settings.tls_key);
    for path in secrets.filter(|path| !super::is_in_a_pod() && is_public(path)) {
        let seen = format!("every user of this machine can read {path:?}");
        checks.push(Check::warning(ACCESS, seen, format!("chmod o-r {path:?}")));
    }
    if checks.is_empty() {
        checks.push(match settings.token_file {
            Some(_) => Check::ok(ACCESS, "all but the health routes need the token"),
            None => Check::ok(ACCESS, "there is no token, and only this machine's users can ask"),
        });
    }
    checks.extend(access.validity().map(|(from, until)| of_certificate(from, until)));
    checks
}

fn is_public(path: &Path) -> bool {
    let Ok(path) = path.canonicalize() else { return false };
    let allows = |path: &Path, bit: u32| path.metadata().is_ok_and(|file| file.mode() & bit != 0);
    allows(&path, 0o004) && path.ancestors().skip(1).all(|folder| allows(folder, 0o001))
}

fn of_certificate(from: Time, until: Time) -> Check {
    const NAME: &str = "certificate";
    const RENEW: &str = "replace --tls-cert and --tls-key; the agent needs no restart";
    let (now, shown) = (time::now(), |at| time::to_timestamp(at).strftime("%F %T UTC").to_string());
    if now < from {
        let seen = format!("it is not valid before {}", shown(from));
        Check::failed(NAME, seen, "check this machine's clock, and that of the issuer")
    } else if now > until {
        Check::failed(NAME, format!("it expired on {}", shown(until)), RENEW)
    } else if until - now < ((until - from) / 10.0).min(14.0 * time::DAY) {
        Check::warning(NAME, format!("it expires on {}", shown(until)), RENEW)
    } else {
        Check::ok(NAME, format!("it fits its key, and is valid until {}", shown(until)))
    }
}

fn of_address(address: SocketAddr) -> Check {
    const NAME: &str = "port";
    // A socket that is only bound keeps no agent from starting.
    let Err(error) = server::reserve(address) else {
        return Check::ok(NAME, format!("{address} is free"));
    };
    let is_taken = error.kind() == io::ErrorKind::AddrInUse;
    match is_taken.then(|| ask_agent(address)).flatten() {
        Some(verdict) if verdict == "ok" => {
            Check::ok(NAME, format!("an agent is ready on {address}"))
        }
        Some(verdict) => Check::warning(
            NAME,
            format!("an agent is on {address}, and /readyz says: {verdict}"),
            "see the other checks, and the agent's log",
        ),
        None if is_taken => Check::failed(
            NAME,
            format!("{address} is taken, and no agent answers there"),
            "stop what is there, or choose another address with --listen",
        ),
        None => Check::failed(
            NAME,
            format!("cannot listen on {address}: {error}"),
            "give --listen an address of this machine, and a port above 1023",
        ),
    }
}

/// What `/readyz` says, if an agent is there. No token is sent, since anyone might be.
pub fn ask_agent(mut address: SocketAddr) -> Option<String> {
    if address.ip().is_unspecified() {
        let is_v4 = address.is_ipv4();
        address.set_ip(if is_v4 { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    let (mut stream, mut answer) =
        (TcpStream::connect_timeout(&address, PATIENCE).ok()?, String::new());
    stream.set_read_timeout(Some(PATIENCE)).ok()?;
    stream.write_all(b"GET /readyz HTTP/1.0\r\n\r\n").ok()?;
    stream.take(16 * 1024).read_to_string(&mut answer).ok()?;
    let (head, body) = answer.split_once("\r\n\r\n")?;
    head.lines().any(|line| line == "server: goodput").then(|| printable(body.as_bytes()))
}
