//! Reports readiness, status and watchdog pings to systemd, for a unit of `Type=notify`.

use std::convert::Infallible;
use std::ffi::OsStr;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;
use std::{env, future, io, process};

use tracing::{debug, warn};

use super::health::Health;
use crate::util::text;

/// How often the status is updated.
const STATUS_INTERVAL: Duration = Duration::from_secs(1);
/// The watchdog is pinged at least this often per timeout, so that one late ping does no harm.
const PINGS_PER_WATCHDOG_TIMEOUT: u32 = 4;

/// The connection to systemd's notification socket. Outside systemd, every method does nothing.
#[derive(Default)]
pub struct Systemd {
    manager: Option<(UnixDatagram, SocketAddr)>,
    /// The unit's `WatchdogSec`, if it applies to this process.
    watchdog: Option<Duration>,
}

impl Systemd {
    pub fn from_env() -> Self {
        let Some(name) = env::var_os("NOTIFY_SOCKET").filter(|name| !name.is_empty()) else {
            return Self::default();
        };
        let number = |name| env::var(name).ok()?.parse::<u64>().ok();
        let is_for_this_process =
            number("WATCHDOG_PID").is_none_or(|pid| pid == u64::from(process::id()));
        let watchdog = number("WATCHDOG_USEC").filter(|time| is_for_this_process && *time > 0);
        Self::new(&name, watchdog.map(Duration::from_micros)).unwrap_or_else(|error| {
            warn!("cannot use NOTIFY_SOCKET {name:?}: {error}; unset it outside systemd");
            Self::default()
        })
    }

    fn new(name: &OsStr, watchdog: Option<Duration>) -> io::Result<Self> {
        let address = match name.as_bytes().strip_prefix(b"@") {
            Some(name) => SocketAddr::from_abstract_name(name),
            None => SocketAddr::from_pathname(name),
        };
        let socket = UnixDatagram::unbound()?;
        socket.set_nonblocking(true)?;
        Ok(Self { manager: Some((socket, address?)), watchdog })
    }

    /// Reports the agent's health until the future is dropped.
    ///
    /// The unit is ready as soon as the agent serves requests. A backlog or an unreadable log shows
    /// only in the status, because a restart would help with neither.
    pub async fn report(&self, health: &Health) -> Infallible {
        if self.manager.is_none() {
            return future::pending().await;
        }
        let mut last_sent = None;
        loop {
            self.send_update(health, &mut last_sent);
            tokio::time::sleep(self.watchdog.map_or(STATUS_INTERVAL, |limit| {
                STATUS_INTERVAL.min(limit / PINGS_PER_WATCHDOG_TIMEOUT)
            }))
            .await;
        }
    }

    /// Sends the status if it differs from `last_sent`, and pings the watchdog if the agent is
    /// alive. A status that a full socket drops is sent again by the next call.
    fn send_update(&self, health: &Health, last_sent: &mut Option<String>) {
        let status = match health.readiness() {
            Ok(None) => "following the logs".to_owned(),
            Ok(Some(flaw)) => format!("degraded: {flaw}"),
            Err(reason) => reason,
        };
        let ready = if last_sent.is_none() { "READY=1\n" } else { "" };
        if last_sent.as_ref() != Some(&status)
            && self.send(&format!("{ready}STATUS={}", text::printable(status.as_bytes())))
        {
            *last_sent = Some(status);
        }
        if self.watchdog.is_some() && health.liveness().is_ok() {
            self.send("WATCHDOG=1");
        }
    }

    pub fn stopping(&self) {
        self.send("STOPPING=1\nSTATUS=reading what is left, and exporting once more");
    }

    fn send(&self, message: &str) -> bool {
        let Some((socket, address)) = &self.manager else { return false };
        let sent = socket.send_to_addr(message.as_bytes(), address);
        sent.inspect_err(|error| debug!("cannot notify systemd: {error}")).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::super::health::InputStatus;
    use super::*;
    use crate::util::time;

    #[test]
    fn the_watchdog_is_fed_only_while_no_read_hangs() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("notify");
        let manager = UnixDatagram::bind(&path).unwrap();
        manager.set_nonblocking(true).unwrap();
        let systemd = Systemd::new(path.as_os_str(), Some(Duration::from_secs(30))).unwrap();
        let (health, mut last_sent, mut buffer) = (Health::default(), None, [0; 512]);
        for (silence, want) in [
            (1.0, &["READY=1\nSTATUS=following the logs", "WATCHDOG=1"][..]),
            (1.0, &["WATCHDOG=1"]),
            (500.0, &["STATUS=a read of the logs has hung"]),
            (501.0, &[]),
            (1.0, &["STATUS=following the logs", "WATCHDOG=1"]),
        ] {
            let last_pass = Some(time::now() - silence);
            health.report(
                "the logs",
                InputStatus { has_caught_up: true, last_pass, ..InputStatus::default() },
            );
            systemd.send_update(&health, &mut last_sent);
            for start in want {
                let length = manager.recv(&mut buffer).unwrap();
                assert!(buffer[..length].starts_with(start.as_bytes()), "{start}");
            }
            assert!(manager.recv(&mut buffer).is_err(), "more than {want:?}");
        }
    }
}
