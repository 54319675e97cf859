//! Random schedules of logrotate's `create` mode. The job reopens its log late or never, while
//! another program writes to whichever file has the log's name.

use std::fs::File;
use std::io::Write;
use std::time::{Duration, SystemTime};

use fastrand::Rng;

use super::schedule::{self, ACTIONS_PER_SCHEDULE, Action};
use crate::platform::logfile::tail::tests::{Lines, Rig};

struct World {
    rig: Rig,
    rng: Rng,
    job: File,
    /// How many rotations old the job's file is. With 0 it has the log's name.
    job_file_age: usize,
    ever_reopens: bool,
    /// The rest of a line that the job has written in part.
    unwritten: Vec<u8>,
    job_lines: Vec<String>,
    other_lines: Vec<String>,
    /// For each rotation, newest first: its suffix, or `None` once it is deleted.
    rotations: Vec<Option<&'static str>>,
    /// The job's file is deleted, so that only the follower's descriptor can still reach it.
    needs_descriptor: bool,
    stored: (Vec<u8>, Lines),
    /// A made-up modification time. The real one is too coarse to order a schedule's writes.
    clock: SystemTime,
    history: Vec<&'static str>,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let rig = schedule::random_rig(&mut rng);
        let job = open_log(&rig);
        let stored = (rig.stored(), Lines::default());
        let mut world = Self {
            rig,
            ever_reopens: rng.bool(),
            rng,
            job,
            job_file_age: 0,
            unwritten: Vec::new(),
            job_lines: Vec::new(),
            other_lines: Vec::new(),
            rotations: Vec::new(),
            needs_descriptor: false,
            stored,
            clock: SystemTime::now() - Duration::from_secs(600),
            history: Vec::new(),
        };
        world.write_as_job(false);
        world
    }

    fn tick(&mut self) -> SystemTime {
        self.clock += Duration::from_secs(1);
        self.clock
    }

    fn write_as_job(&mut self, is_partial: bool) {
        if self.unwritten.is_empty() {
            let number = self.job_lines.len();
            let padding = format!("={number}").repeat([0, 6, 120][self.rng.usize(..3)]);
            self.job_lines.push(format!("job {number} {padding}\n"));
            self.unwritten = self.job_lines[number].clone().into_bytes();
        }
        let all = self.unwritten.len();
        let length = if is_partial { self.rng.usize(1..=all) } else { all };
        self.job.write_all(self.unwritten.drain(..length).as_slice()).unwrap();
        let now = self.tick();
        self.job.set_modified(now).unwrap();
    }

    fn write_as_other(&mut self) {
        if self.job_file_age == 0 && !self.unwritten.is_empty() {
            self.write_as_job(false);
        }
        let mut file = open_log(&self.rig);
        let line = format!("other {}\n", self.other_lines.len());
        file.write_all(line.as_bytes()).unwrap();
        file.set_modified(self.tick()).unwrap();
        self.other_lines.push(line);
        // Once the follower's file is deleted, only modification times show which rotations are
        // new. A real agent sees each file while it has the log's name.
        if self.needs_descriptor {
            self.rig.poll();
        }
    }

    fn rotate(&mut self) {
        // Of many rotated files, only those that were written last are watched.
        let is_partial = self.rng.bool();
        self.write_as_job(is_partial);
        for index in (0..self.rotations.len()).rev() {
            if let Some(suffix) = self.rotations[index] {
                self.rig.rename(&name(index, suffix), &name(index + 1, suffix));
                self.maybe_read();
            }
        }
        self.rig.rename("0.log", &name(0, ""));
        self.rotations.insert(0, Some(""));
        self.job_file_age += 1;
        self.maybe_read();
        open_log(&self.rig);
        if self.rng.bool() {
            self.write_as_other();
        }
    }

    fn reopen(&mut self) {
        if self.ever_reopens {
            self.write_as_job(false);
            self.job = open_log(&self.rig);
            self.job_file_age = 0;
            self.write_as_job(false);
            if std::mem::take(&mut self.needs_descriptor) {
                self.rig.poll();
                self.store();
            }
        }
    }

    /// Makes sure that the follower has the job's file open, if that is about to be deleted.
    fn prepare_to_delete(&mut self, index: usize) {
        if index + 1 == self.job_file_age && !self.needs_descriptor {
            self.write_as_job(false);
            self.rig.poll();
            self.needs_descriptor = true;
        }
    }

    fn compress_oldest(&mut self) {
        if let Some(index) = self.rotations.iter().rposition(|suffix| *suffix == Some("")) {
            self.prepare_to_delete(index);
            self.rig.compress_keeping_time(&name(index, ""));
            self.rotations[index] = Some(".gz");
        }
    }

    fn expire_oldest(&mut self) {
        if let Some(index) = self.rotations.iter().rposition(Option::is_some) {
            self.prepare_to_delete(index);
            self.rig.poll();
            self.store();
            self.rig.remove(&name(index, self.rotations[index].take().unwrap()));
        }
    }

    fn maybe_read(&mut self) {
        schedule::read_some(&mut self.rig, &mut self.rng);
    }

    fn store(&mut self) {
        self.stored = (self.rig.stored(), self.rig.lines.clone());
    }

    fn act(&mut self) {
        const ACTIONS: [Action<World>; 11] = [
            ("write", 8, |world| world.write_as_job(false)),
            ("write a part", 4, |world| world.write_as_job(true)),
            ("other writes", 5, World::write_as_other),
            ("read", 10, World::maybe_read),
            ("rotate", 4, World::rotate),
            ("reopen", 2, World::reopen),
            ("compress", 1, World::compress_oldest),
            ("expire", 1, World::expire_oldest),
            ("store", 3, World::store),
            ("close", 2, |world| {
                if !world.needs_descriptor {
                    world.rig.follower.close_files();
                }
            }),
            ("crash", 3, |world| {
                if !world.needs_descriptor {
                    world.rig.restart_from(&world.stored.0);
                    world.rig.lines = world.stored.1.clone();
                }
            }),
        ];
        let (name, _, act) = schedule::choose(&ACTIONS, &mut self.rng);
        self.history.push(name);
        act(self);
    }
}

fn name(index: usize, suffix: &str) -> String {
    format!("0.log.{}{suffix}", index + 1)
}

fn open_log(rig: &Rig) -> File {
    File::options().create(true).append(true).open(rig.path("0.log")).unwrap()
}

#[test]
fn each_writers_lines_arrive_once_and_in_order_while_the_job_stays_on_a_rotated_file() {
    let seeds = schedule::seed_count(500);
    let mut with_late_writes = 0;
    for seed in 0..seeds {
        let mut world = World::new(seed);
        (0..ACTIONS_PER_SCHEDULE).for_each(|_| world.act());
        world.write_as_job(false);
        world.rig.poll();
        let World { rig, history, job_lines, other_lines, .. } = &world;
        let read: (Vec<_>, Vec<_>) =
            rig.lines.whole.iter().cloned().partition(|line| line.starts_with("job"));
        let heads = Vec::from_iter(rig.lines.whole.iter().map(|line| line.split('=').next()));
        assert!(
            (&read.0, &read.1) == (job_lines, other_lines),
            "seed {seed}: {history:?}\n{heads:?}\nwant {} and {}",
            job_lines.len(),
            other_lines.len()
        );
        let has_deleted = history.iter().any(|name| ["compress", "expire"].contains(name));
        assert!(
            rig.gaps.iter().all(|lost| *lost == 0 && has_deleted),
            "seed {seed}: {history:?}\n{:?}",
            rig.gaps
        );
        let earlier = &rig.follower.position.earlier;
        with_late_writes += u64::from(earlier.iter().any(|file| file.has_late_writes));
    }
    assert!(with_late_writes > seeds / 2, "only {with_late_writes} schedules had late writes");
}
