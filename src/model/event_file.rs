//! TensorBoard's event files: what their names say, and what a digest of one holds besides events.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::util::time::Time;

/// TensorBoard's writers flush at least this often, unless the job has told them otherwise.
pub const MAX_FLUSH_DELAY_SECS: f64 = 120.0;

/// Marks the digest of an event file.
///
/// Such a digest has the basis `Framework`, and its times are UTC. Its span begins when the writer
/// opened the file, which is some time after the process began.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EventFile {
    /// How many stretches of the file were skipped for a bad checksum or an absurd length.
    pub damaged_records: u64,
    /// The longest that recent steps waited before they could be read, once enough were read live.
    pub flush_delay_secs: Option<f64>,
    /// The first and the latest epoch that ended, if one tag counts steps and another epochs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub epoch_ends: Option<[EpochEnd; 2]>,
    /// When the log that the ledger has merged the file into begins, if that log has dates.
    #[serde(skip)]
    pub log_began_at: Option<Time>,
}

impl EventFile {
    /// Takes up what a `later` digest of the same file says.
    pub fn extend_from(&mut self, later: &Self) {
        self.damaged_records = self.damaged_records.max(later.damaged_records);
        self.flush_delay_secs = later.flush_delay_secs.or(self.flush_delay_secs);
        if let Some([first, last]) = later.epoch_ends {
            self.epoch_ends = Some([self.epoch_ends.map_or(first, |[earlier, _]| earlier), last]);
        }
    }
}

/// The number of an epoch, and the last step that was written before it ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EpochEnd {
    pub epoch: u64,
    pub step: u64,
}

/// What the name of an event file says about its writer. PyTorch and TensorFlow write
/// `events.out.tfevents.TIME.HOST.PID.COUNTER`, and tensorboardX stops after the host.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct EventFileName<'a> {
    /// When the writer opened the file, in whole seconds.
    pub opened_at: Time,
    pub host: &'a str,
    /// The writer's process id, in its own PID namespace.
    pub pid: Option<u32>,
    /// How many event files that process had opened before.
    pub counter: Option<u32>,
}

impl<'a> EventFileName<'a> {
    /// Returns `None` if `path` is not named like an event file.
    pub fn parse(path: &'a Path) -> Option<Self> {
        let (_, writer) = path.file_name()?.to_str()?.split_once(".tfevents.")?;
        let (time, writer) = writer.split_once('.').unwrap_or((writer, ""));
        let opened_at = time.parse::<u64>().ok()? as Time;
        // A host's name may have dots and numbers too, so the last two numbers are taken.
        let mut rest = writer;
        while let Some((before, last)) = rest.rsplit_once('.') {
            if let Some((host, pid)) = before.rsplit_once('.')
                && let (Ok(pid), Ok(counter)) = (pid.parse(), last.parse())
            {
                return Some(Self { opened_at, host, pid: Some(pid), counter: Some(counter) });
            }
            rest = before;
        }
        Some(Self { opened_at, host: writer, pid: None, counter: None })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_gives_the_host_and_the_process_of_each_kind_of_writer() {
        for (name, host, pid, counter) in [
            ("events.out.tfevents.1790000000.gpu-7.4242.0", "gpu-7", Some(4242), Some(0)),
            (
                "events.out.tfevents.1790000000.a.example.org.17.1.v2",
                "a.example.org",
                Some(17),
                Some(1),
            ),
            ("events.out.tfevents.1790000000.a.example.org", "a.example.org", None, None),
        ] {
            let expected = EventFileName { opened_at: 1.79e9, host, pid, counter };
            assert_eq!(EventFileName::parse(Path::new(name)), Some(expected));
        }
        assert_eq!(EventFileName::parse(Path::new("notes.tfevents.txt")), None);
    }
}
