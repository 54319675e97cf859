//! Checks this machine's clock, on which stall detection and the order of attempts depend.

use std::io::{Read, Seek, SeekFrom};
use std::path::Path;
use std::process::Command;

use super::check::{Check, counted};
use crate::commands::agent::config::Config;
use crate::platform::logfile::discover::{self, LinkPolicy};
use crate::platform::logfile::open;
use crate::util::time::{self, Time, TimestampStyle};

const NAME: &str = "clock";
const SYNCHRONISE_FIX: &str = "run chrony or systemd-timesyncd";
/// A larger difference between two clocks is a warning. HTTP dates are only exact to the second.
const WARNING_SKEW_SECS: f64 = 2.0;
/// A difference of this much is a failure.
const FAILURE_SKEW_SECS: f64 = 60.0;
/// How much of the end of each log is searched for a timestamp.
const TAIL_BYTES: u64 = 4096;

pub async fn check(config: &Config) -> Vec<Check> {
    [Some(check_synchronisation()), against_logs(config)].into_iter().flatten().collect()
}

/// Asks `timedatectl` whether the clock is synchronised. Asking the kernel would take unsafe code.
fn check_synchronisation() -> Check {
    let mut command = Command::new("timedatectl");
    let output = command.args(["show", "--property=NTPSynchronized", "--value"]).output();
    match output.as_ref().map(|output| output.stdout.trim_ascii()) {
        Ok(b"yes") => Check::ok(NAME, "the kernel says that the clock is synchronised"),
        Ok(b"no") => Check::warning(
            NAME,
            "the kernel says that the clock is not synchronised",
            SYNCHRONISE_FIX,
        ),
        _ => Check::skipped(
            NAME,
            "timedatectl cannot tell from here whether the clock is synchronised",
        ),
    }
}

/// Warns of a log that is dated in the future. This is never a failure, since a job may print any
/// date.
fn against_logs(config: &Config) -> Option<Check> {
    let found = discover::find(&config.inputs.logs, LinkPolicy::Safe).logs;
    let dated: Vec<(Time, &Path)> = found
        .iter()
        .filter_map(|log| Some((latest_date(&log.path)?, log.path.as_path())))
        .collect();
    let (latest, path) = dated.iter().max_by(|a, b| a.0.total_cmp(&b.0))?;
    let ahead = latest - time::now();
    Some(if ahead > WARNING_SKEW_SECS {
        Check::warning(
            NAME,
            format!("{path:?} is dated {ahead:.0} s in the future"),
            format!("{SYNCHRONISE_FIX} here, where that log is written, and on its file server"),
        )
    } else {
        Check::ok(
            NAME,
            format!("no date is in the future ({} checked)", counted(dated.len(), "log")),
        )
    })
}

/// Returns the later of the file's modification time and its last timestamp that names a zone.
fn latest_date(path: &Path) -> Option<Time> {
    let mut file = open::open_regular(path).ok()?;
    let mut tail = Vec::new();
    let metadata = file.metadata().ok()?;
    file.seek(SeekFrom::Start(metadata.len().saturating_sub(TAIL_BYTES))).ok()?;
    file.take(TAIL_BYTES).read_to_end(&mut tail).ok()?;
    let mut timestamps = tail.rsplit(|byte| *byte == b'\n').filter_map(time::parse);
    let timestamp = timestamps.find(|(timestamp, _)| timestamp.style == TimestampStyle::WithZone);
    let changed = time::from_system(metadata.modified().ok()?);
    Some(timestamp.map_or(changed, |(timestamp, _)| timestamp.time.max(changed)))
}

/// Returns one check for each peer whose time is recorded in `checks`, using its largest
/// difference.
pub fn against_peers(checks: &[Check]) -> Vec<Check> {
    let mut clocks: Vec<_> = checks.iter().filter_map(|check| check.peer_clock.as_ref()).collect();
    clocks
        .sort_by(|a, b| a.peer.cmp(b.peer).then(b.ahead_secs.abs().total_cmp(&a.ahead_secs.abs())));
    clocks.dedup_by_key(|clock| clock.peer);
    let results = clocks.into_iter().map(|clock| {
        let (peer, apart) = (clock.peer, clock.ahead_secs.abs());
        let side = if clock.ahead_secs > 0.0 { "behind" } else { "ahead of" };
        let seen = format!("this machine's clock is {apart:.0} s {side} that of {peer}");
        let fix = format!("{SYNCHRONISE_FIX} on both machines");
        match apart {
            FAILURE_SKEW_SECS.. => Check::failed(NAME, seen, fix),
            WARNING_SKEW_SECS.. => Check::warning(NAME, seen, fix),
            _ => Check::ok(NAME, format!("this machine's clock agrees with that of {peer}")),
        }
    });
    results.collect()
}
