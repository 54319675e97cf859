//! Finds the programs that share a log with its trainer and print none of its steps, such as a
//! server that a script has left in the background. They must not keep a finished job running.

use std::collections::{BTreeMap, BTreeSet};

use crate::platform::processes::{ProcFs, ProcessId, roles};
use crate::util::time::{self, Time};

/// A step line may have been written this long before it was read.
const MAX_READ_DELAY_SECS: f64 = 2.0;

/// The helpers of one log. A program is one if it wrote nothing at all while steps were printed.
#[derive(Default)]
pub struct Helpers {
    known: BTreeSet<ProcessId>,
    samples: BTreeMap<ProcessId, Sample>,
}

/// What was read of a program at one time. It may have exited by the next scan.
struct Sample {
    at: Time,
    /// To any file.
    bytes_written: u64,
    script: String,
    ancestors: Vec<ProcessId>,
}

impl Sample {
    fn read(procfs: &ProcFs, id: ProcessId) -> Option<Self> {
        let process = procfs.process(id.pid)?;
        Some(Self {
            at: time::now(),
            bytes_written: procfs.bytes_written(id.pid)?,
            script: roles::script(procfs, &process),
            ancestors: procfs.ancestors(&process).map(|ancestor| ancestor.id).collect(),
        })
    }
}

impl Helpers {
    pub fn new(known: BTreeSet<ProcessId>) -> Self {
        Self { known, samples: BTreeMap::new() }
    }

    pub fn ids(&self) -> &BTreeSet<ProcessId> {
        &self.known
    }

    /// Judges the log's running `programs`, given the time of its last step line.
    pub fn update(&mut self, procfs: &ProcFs, programs: &[ProcessId], last_step_at: Option<Time>) {
        self.known.retain(|id| programs.contains(id));
        let precedes_steps = |sample: &Sample| last_step_at > Some(sample.at + MAX_READ_DELAY_SECS);
        let exited: Vec<_> = self.samples.extract_if(.., |id, _| !programs.contains(id)).collect();
        if programs.len() + exited.len() < 2 && self.known.is_empty() {
            return;
        }
        let mut has_any_written = exited.iter().any(|(_, sample)| precedes_steps(sample));
        let mut silent = BTreeSet::new();
        for &id in programs {
            if self.samples.get(&id).is_some_and(|earlier| !precedes_steps(earlier)) {
                continue;
            }
            // A program that cannot be looked into may be the trainer.
            let Some(sample) = Sample::read(procfs, id) else { return };
            let bytes_written = sample.bytes_written;
            match self.samples.insert(id, sample) {
                Some(earlier) if earlier.bytes_written == bytes_written => _ = silent.insert(id),
                Some(_) => {
                    has_any_written = true;
                    self.known.remove(&id);
                }
                None => {}
            }
        }
        // A trainer's launcher and its other ranks are silent too, and their hang is the job's.
        let all = self.samples.iter().chain(exited.iter().map(|(id, sample)| (id, sample)));
        let others = all.filter(|(id, _)| !silent.contains(id) && !self.known.contains(id));
        let trainers: Vec<&Sample> = others.map(|(_, sample)| sample).collect();
        let is_helper = |id: &ProcessId| {
            let script = &self.samples[id].script;
            trainers.iter().all(|other| other.script != *script && !other.ancestors.contains(id))
        };
        if has_any_written {
            self.known.extend(silent.into_iter().filter(is_helper));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::process::{Child, Command, Stdio};

    use super::*;

    /// Starts a program that copies its input, and waits until it has done so once.
    fn start(command: &[&str]) -> Child {
        let mut program = Command::new(command[0]);
        program.args(&command[1..]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = program.spawn().unwrap();
        print_step(&mut child);
        child
    }

    /// Returns once the write has been counted, which happens just after its bytes arrive.
    fn print_step(child: &mut Child) {
        let written = |child: &Child| ProcFs::default().bytes_written(child.id()).unwrap();
        let before = written(child);
        child.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
        child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        while written(child) == before {
            std::thread::yield_now();
        }
    }

    #[test]
    fn a_silent_program_is_a_helper_unless_it_is_a_rank_even_once_the_trainer_has_exited() {
        let procfs = ProcFs::default();
        for has_exited in [false, true] {
            let mut children = [&["cat"][..], &["cat", "-"], &["tee"]].map(start);
            let ids = children.each_ref().map(|child| procfs.process(child.id()).unwrap().id);
            let mut helpers = Helpers::default();
            helpers.update(&procfs, &ids, None);
            print_step(&mut children[0]);
            let running = &ids[usize::from(has_exited)..];
            helpers.update(&procfs, running, Some(time::now() + 10.0));
            assert_eq!(*helpers.ids(), [ids[2]].into());
            children.iter_mut().for_each(|child| _ = child.wait());
        }
    }
}
