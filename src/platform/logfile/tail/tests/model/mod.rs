//! Random schedules of all that writers, rotation and the agent do to a log. Nothing is removed
//! before the follower could have had it, so every byte must arrive, once and in order.
//! `create` does the same for a writer that stays on a rotated file.

mod create;

use std::fs::{self, File};
use std::io::Write;
use std::time::{Duration, SystemTime};

use fastrand::Rng;

use super::Rig;
use crate::platform::logfile::tail::Next;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Rotation {
    Kubelet,
    Numbered,
    CopyTruncate,
    /// By a writer that does not append, and so leaves a hole.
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
    /// The bookmark that was last stored, and how much had been read by then.
    stored: (Vec<u8>, usize),
    /// A file that the follower was in has been removed, so it cannot know that it lost nothing.
    may_see_gap: bool,
    history: Vec<&'static str>,
}

impl World {
    fn new(seed: u64) -> Self {
        let (mut rig, mut rng) = (Rig::new(), Rng::with_seed(seed));
        rig.chunk = [5, 64, 4096][rng.usize(..3)];
        let all = [
            Rotation::Kubelet,
            Rotation::Numbered,
            Rotation::CopyTruncate,
            Rotation::CopyTruncateWithHoles,
        ];
        let rotation = all[rng.usize(..4)];
        let (written, unwritten, rotations, history) = Default::default();
        let (writer, stored) = (open(&rig, rotation), (rig.stored(), 0));
        Self {
            rig,
            rng,
            rotation,
            writer,
            written,
            unwritten,
            lines: 0,
            rotations,
            opened_at: 0,
            stored,
            may_see_gap: false,
            history,
        }
    }

    fn write(&mut self, is_partial: bool) {
        if self.unwritten.is_empty() {
            self.lines += 1;
            let padding = format!("={:04}", self.lines).repeat([0, 0, 6, 120][self.rng.usize(..4)]);
            // Files often start alike, and for longer than the follower remembers.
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

    /// A schedule is over within a few ticks of the files' real clock.
    fn clock(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(1_772_359_200 + self.lines as u64)
    }

    /// Two files with all the same bytes cannot be told apart once one is gone, so each gets a whole line.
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
            (self.writer, self.opened_at) = (open(&self.rig, self.rotation), self.written.len());
        } else {
            fs::copy(self.rig.path("0.log"), self.rig.path(&name)).unwrap();
            File::open(self.rig.path(&name)).unwrap().set_modified(self.clock()).unwrap();
            self.rig.truncate();
        }
        self.rotations.push((name, self.written.len()));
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

    /// With no rotation: it is emptied once it has been read, or deleted under the follower.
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
        (self.writer, self.opened_at) = (open(&self.rig, self.rotation), self.written.len());
        self.may_see_gap = true;
    }

    fn maybe_read(&mut self) {
        for _ in 0..[0, 1, 3, 200][self.rng.usize(..4)] {
            match self.rig.step() {
                Next::Idle => return,
                Next::Waiting => self.rig.waited += self.rng.f64(),
                _ => {}
            }
        }
    }

    fn store(&mut self) {
        self.stored = (self.rig.stored(), self.rig.read.len());
    }

    fn act(&mut self) {
        type Action = (&'static str, u32, fn(&mut World));
        const ACTIONS: [Action; 11] = [
            ("write", 8, |world| world.write(false)),
            ("write a part", 4, |world| world.write(true)),
            ("read", 8, World::maybe_read),
            ("rotate", 4, World::rotate),
            ("compress", 1, World::compress_newest),
            ("expire", 3, World::expire),
            ("truncate", 1, |world| world.discard(false)),
            ("delete", 1, |world| world.discard(true)),
            ("store", 3, World::store),
            ("close", 1, |world| world.rig.follower.release()),
            ("crash", 3, |world| {
                world.rig.restart_from(&world.stored.0);
                world.rig.read.truncate(world.stored.1);
            }),
        ];
        let weighted =
            ACTIONS.iter().flat_map(|action| std::iter::repeat_n(action, action.1 as usize));
        let (name, _, act) = self.rng.choice(weighted.collect::<Vec<_>>()).unwrap();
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
    let seeds = std::env::var("GOODPUT_TEST_SEEDS").map_or(1000, |text| text.parse().unwrap());
    for seed in 0..seeds {
        let mut world = World::new(seed);
        (0..50).for_each(|_| world.act());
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
