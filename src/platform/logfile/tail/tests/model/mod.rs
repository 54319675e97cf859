//! Random schedules of everything that writers, rotation and the agent do to a log. Nothing is
//! removed before the follower could have read it, so every byte must arrive, once and in order.
//!
//! `create` does the same for a writer that stays on a rotated file. `schedule` has what both
//! share.

mod create;
mod schedule;

use std::fs::{self, File};
use std::io::Write;
use std::time::{Duration, SystemTime};

use fastrand::Rng;

use super::Rig;
use schedule::{ACTIONS_PER_SCHEDULE, Action};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Rotation {
    Kubelet,
    Numbered,
    CopyTruncate,
    /// `copytruncate` under a writer that does not append, and so leaves a hole.
    CopyTruncateWithHoles,
}

struct World {
    rig: Rig,
    rng: Rng,
    rotation: Rotation,
    writer: File,
    written: Vec<u8>,
    /// The rest of a line that has been written in part.
    unwritten: Vec<u8>,
    lines: usize,
    /// Each rotation's name and where in `written` it ends, oldest first.
    rotations: Vec<(String, usize)>,
    /// Where in `written` the writer last opened its file.
    opened_at: usize,
    /// The position that was last stored, and how many bytes had been read by then.
    stored: (Vec<u8>, usize),
    /// Set once a file that the follower was reading has been removed. The follower then cannot
    /// know that it lost nothing.
    may_see_gap: bool,
    history: Vec<&'static str>,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let rig = schedule::random_rig(&mut rng);
        let all = [
            Rotation::Kubelet,
            Rotation::Numbered,
            Rotation::CopyTruncate,
            Rotation::CopyTruncateWithHoles,
        ];
        let rotation = all[rng.usize(..4)];
        Self {
            writer: open(&rig, rotation),
            stored: (rig.stored(), 0),
            rig,
            rng,
            rotation,
            written: Vec::new(),
            unwritten: Vec::new(),
            lines: 0,
            rotations: Vec::new(),
            opened_at: 0,
            may_see_gap: false,
            history: Vec::new(),
        }
    }

    fn write(&mut self, is_partial: bool) {
        if self.unwritten.is_empty() {
            self.lines += 1;
            let padding = format!("={:04}", self.lines).repeat([0, 0, 6, 120][self.rng.usize(..4)]);
            // Real files often start alike, and for longer than a fingerprint's head.
            let is_first = self.written.len() == self.opened_at;
            let banner = if is_first && !is_partial { "-".repeat(300) } else { String::new() };
            self.unwritten = format!("{banner}{0:04} {padding} {0:04}\n", self.lines).into_bytes();
        }
        let length = if is_partial {
            self.rng.usize(..self.unwritten.len()) + 1
        } else {
            self.unwritten.len()
        };
        let piece: Vec<u8> = self.unwritten.drain(..length).collect();
        self.writer.write_all(&piece).unwrap();
        self.written.extend(piece);
        self.writer.set_modified(self.clock()).unwrap();
    }

    /// Returns a made-up modification time. The real one is too coarse to order a schedule's
    /// writes.
    fn clock(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(1_772_359_200 + self.lines as u64)
    }

    /// Writes a whole numbered line. Two files with identical bytes cannot be told apart once one
    /// is gone.
    fn make_distinct(&mut self) {
        self.write(false);
        self.write(false);
    }

    fn rotate(&mut self) {
        self.make_distinct();
        if self.rng.bool() {
            self.write(true);
        }
        let name = if self.rotation == Rotation::Kubelet {
            self.compress_newest();
            format!("0.log.20260301-10{:04}", self.lines)
        } else {
            let count = self.rotations.len();
            for index in 0..count {
                let old = self.rotations[index].0.clone();
                let new = format!(
                    "0.log.{}{}",
                    count - index + 1,
                    if old.ends_with("gz") { ".gz" } else { "" }
                );
                self.rig.rename(&old, &new);
                self.rotations[index].0 = new;
                self.maybe_read();
            }
            "0.log.1".to_owned()
        };
        if matches!(self.rotation, Rotation::Kubelet | Rotation::Numbered) {
            self.rig.rename("0.log", &name);
            self.maybe_read();
            if self.rng.bool() {
                self.write(false);
            }
            self.reopen();
        } else {
            fs::copy(self.rig.path("0.log"), self.rig.path(&name)).unwrap();
            File::open(self.rig.path(&name)).unwrap().set_modified(self.clock()).unwrap();
            self.rig.truncate();
        }
        self.rotations.push((name, self.written.len()));
    }

    fn reopen(&mut self) {
        self.writer = open(&self.rig, self.rotation);
        self.opened_at = self.written.len();
    }

    fn compress_newest(&mut self) {
        if let Some((name, _)) = self.rotations.last_mut().filter(|(name, _)| !name.ends_with("gz"))
        {
            self.rig.compress(name);
            name.push_str(".gz");
        }
    }

    fn expire(&mut self) {
        if self.rotations.first().is_some_and(|(_, end)| *end <= self.stored.1) {
            let (name, end) = self.rotations.remove(0);
            self.rig.remove(&name);
            self.may_see_gap |= end == self.stored.1;
        }
    }

    /// Empties the log after it has been read, or deletes it under the follower, without a
    /// rotation.
    fn discard(&mut self, is_deleted: bool) {
        self.make_distinct();
        self.rig.poll();
        self.write(false);

        if is_deleted {
            self.rig.remove("0.log");
            self.rig.poll();
        } else {
            self.rig.poll();
            self.rig.truncate();
        }
        self.store();
        self.reopen();
        self.may_see_gap = true;
    }

    fn maybe_read(&mut self) {
        schedule::read_some(&mut self.rig, &mut self.rng);
    }

    fn store(&mut self) {
        self.stored = (self.rig.stored(), self.rig.read.len());
    }

    fn act(&mut self) {
        const ACTIONS: [Action<World>; 11] = [
            ("write", 8, |world| world.write(false)),
            ("write a part", 4, |world| world.write(true)),
            ("read", 8, World::maybe_read),
            ("rotate", 4, World::rotate),
            ("compress", 1, World::compress_newest),
            ("expire", 3, World::expire),
            ("truncate", 1, |world| world.discard(false)),
            ("delete", 1, |world| world.discard(true)),
            ("store", 3, World::store),
            ("close", 1, |world| world.rig.follower.close_files()),
            ("crash", 3, |world| {
                world.rig.restart_from(&world.stored.0);
                world.rig.read.truncate(world.stored.1);
            }),
        ];
        let (name, _, act) = schedule::choose(&ACTIONS, &mut self.rng);
        self.history.push(name);
        act(self);
    }
}

fn open(rig: &Rig, rotation: Rotation) -> File {
    let appends = rotation != Rotation::CopyTruncateWithHoles;
    File::options()
        .create(true)
        .truncate(false)
        .write(true)
        .append(appends)
        .open(rig.path("0.log"))
        .unwrap()
}

#[test]
fn over_a_thousand_random_schedules_every_line_arrives_once_and_in_order() {
    let seeds = schedule::seed_count(1000);
    for seed in 0..seeds {
        let mut world = World::new(seed);
        (0..ACTIONS_PER_SCHEDULE).for_each(|_| world.act());
        world.make_distinct();
        let read = world.rig.poll().to_owned();
        let (want, rotation, history) =
            (str::from_utf8(&world.written).unwrap(), world.rotation, &world.history);
        let [got, wanted] = [&read, want].map(|text| {
            text.lines().map(|line| &line[line.len().saturating_sub(4)..]).collect::<Vec<_>>()
        });
        assert!(read == want, "seed {seed}, {rotation:?}: {history:?}\n{got:?}\n{wanted:?}");
        let gaps = &world.rig.gaps;
        assert!(
            gaps.iter().all(|lost| *lost == 0 && world.may_see_gap),
            "seed {seed}, {rotation:?}: {gaps:?}"
        );
    }
}
