//! Whether this machine's clock can be believed. Stalls and the order of attempts rest on it.

use std::io::{Read, Seek, SeekFrom};
use std::path::Path;
use std::process::Command;

use super::check::{Check, counted};
use crate::commands::agent::config::Config;
use crate::platform::logfile::discover::{self, Links};
use crate::platform::logfile::open;
use crate::util::time::{self, Spelling, Time};

const NAME: &str = "clock";
const SYNCHRONISE: &str = "run chrony or systemd-timesyncd";
/// In seconds.
const NOTABLE: f64 = 2.0;
const HARMFUL: f64 = 60.0;
const TAIL: u64 = 4096;

pub async fn check(config: &Config) -> Vec<Check> {
    [Some(of_the_kernel()), against_logs(config)].into_iter().flatten().collect()
}

/// Asking the kernel ourselves would take unsafe code.
fn of_the_kernel() -> Check {
    let mut command = Command::new("timedatectl");
    let said = command.args(["show", "--property=NTPSynchronized", "--value"]).output();
    match said.as_ref().map(|output| output.stdout.trim_ascii()) {
        Ok(b"yes") => Check::ok(NAME, "the kernel says that it is synchronised"),
        Ok(b"no") => {
            Check::warning(NAME, "the kernel says that it is not synchronised", SYNCHRONISE)
        }
        _ => Check::skipped(NAME, "timedatectl cannot tell from here whether it is synchronised"),
    }
}

/// Never a failure, since a job may print any date.
fn against_logs(config: &Config) -> Option<Check> {
    let found = discover::find(&config.inputs.logs, Links::Safe).logs;
    let dated: Vec<(Time, &Path)> = found
        .iter()
        .filter_map(|log| Some((latest_date(&log.path)?, log.path.as_path())))
        .collect();
    let (latest, path) = dated.iter().max_by(|a, b| a.0.total_cmp(&b.0))?;
    let ahead = latest - time::now();
    Some(if ahead > NOTABLE {
        Check::warning(
            NAME,
            format!("{path:?} is dated {ahead:.0} s from now"),
            format!("{SYNCHRONISE} here, where that log is written, and on its file server"),
        )
    } else {
        Check::ok(NAME, format!("no date is in the future, in {}", counted(dated.len(), "log")))
    })
}

/// Of the file's last change, or of its last stamp that names a zone.
fn latest_date(path: &Path) -> Option<Time> {
    let (mut file, mut tail) = (open::open_regular(path).ok()?, Vec::new());
    let metadata = file.metadata().ok()?;
    file.seek(SeekFrom::Start(metadata.len().saturating_sub(TAIL))).ok()?;
    file.take(TAIL).read_to_end(&mut tail).ok()?;
    let mut stamps = tail.rsplit(|byte| *byte == b'\n').filter_map(time::parse);
    let stamp = stamps.find(|(stamp, _)| stamp.spelling == Spelling::WithZone);
    let changed = time::from_system(metadata.modified().ok()?);
    Some(stamp.map_or(changed, |(stamp, _)| stamp.time.max(changed)))
}

/// One check for each peer that told its time to another check.
pub fn against_peers(checks: &[Check]) -> Vec<Check> {
    let mut clocks: Vec<_> = checks.iter().filter_map(|check| check.peer_clock.as_ref()).collect();
    clocks.sort_by(|a, b| a.peer.cmp(b.peer).then(b.ahead.abs().total_cmp(&a.ahead.abs())));
    clocks.dedup_by_key(|clock| clock.peer);
    let judged = clocks.into_iter().map(|clock| {
        let (peer, apart) = (clock.peer, clock.ahead.abs());
        let side = if clock.ahead > 0.0 { "behind" } else { "ahead of" };
        let seen = format!("it is {apart:.0} s {side} that of {peer}");
        let fix = format!("{SYNCHRONISE} on both machines");
        match apart {
            HARMFUL.. => Check::failed(NAME, seen, fix),
            NOTABLE.. => Check::warning(NAME, seen, fix),
            _ => Check::ok(NAME, format!("it agrees with that of {peer}")),
        }
    });
    judged.collect()
}
