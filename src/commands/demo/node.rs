//! A node in a folder: the simulated jobs' pod logs, their entries in `/proc`, their cgroups, and
//! the readings of its GPUs. The agent takes them as it would a real node's.

use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use fastrand::Rng;

use super::cast::PLANS;
use super::plan::Plan;
use super::story::{Doing, Story};
use crate::model::gpu::device::{Process, Readings};
use crate::util::time::{self, Time};

pub const GPUS: u32 = 8;
const GIB: u64 = 1 << 30;
const CORES: f64 = 16.0;

pub struct Node {
    root: PathBuf,
    actors: Vec<Actor>,
    rng: Rng,
    updated: Time,
}

struct Actor {
    /// Its place among the plans.
    number: u32,
    plan: &'static Plan,
    story: Story,
    attempt: u32,
    doing: Doing,
    /// Of each pod.
    cpu_seconds: Vec<f64>,
}

impl Node {
    /// With all that its jobs have done by `now`.
    pub fn new(root: &Path, now: Time) -> io::Result<Self> {
        let actor = |(number, plan): (u32, &'static Plan)| {
            let (story, cpu_seconds) = (Story::new(plan, now), vec![0.0; plan.pods.len()]);
            Actor { number, plan, story, attempt: 0, doing: Doing::Nothing, cpu_seconds }
        };
        let actors = (0..).zip(&PLANS).map(actor).collect();
        let mut node = Self { root: root.to_owned(), actors, rng: Rng::with_seed(1), updated: now };
        replace(&root.join("cgroup/cgroup.controllers"), "cpu memory\n")?;
        node.advance(now)?;
        Ok(node)
    }

    pub fn advance(&mut self, now: Time) -> io::Result<()> {
        let seconds = (now - std::mem::replace(&mut self.updated, now)).max(0.0);
        for actor in &mut self.actors {
            actor.write_logs(&self.root, now)?;
            for pod in 0..actor.plan.pods.len() {
                let cores = match actor.doing {
                    Doing::Nothing => continue,
                    Doing::Chores => 11.0,
                    Doing::Computing => 6.0,
                    Doing::Hanging => 1.0,
                };
                actor.cpu_seconds[pod] += seconds * cores * (0.8 + 0.4 * self.rng.f64());
                actor.write_process(&self.root, pod)?;
            }
        }
        Ok(())
    }

    pub fn readings(&mut self, gpu: u32) -> Readings {
        let holder = self.actors.iter().find_map(|actor| {
            let pod = actor.plan.pods.iter().position(|gpus| gpus.contains(&gpu))?;
            Some((actor.doing, actor.pid(pod))).filter(|_| actor.doing != Doing::Nothing)
        });
        let luck = self.rng.f64();
        // A collective that hangs keeps a kernel running, at little power.
        let (utilization, watts, memory) = match holder.unwrap_or_default().0 {
            Doing::Nothing => (0.0, 71.0, 0),
            Doing::Chores => (0.02 + 0.05 * luck, 120.0 + 15.0 * luck, 68 * GIB),
            Doing::Computing => (0.9 + 0.1 * luck, 590.0 + 80.0 * luck, 71 * GIB),
            Doing::Hanging => (1.0, 140.0, 71 * GIB),
        };
        let process = holder.map(|(_, pid)| Process { pid, memory_used_bytes: Some(memory) });
        Readings {
            utilization: Some((100.0 * utilization).round() / 100.0),
            memory_used_bytes: Some(memory),
            memory_total_bytes: Some(80 * GIB),
            temperature_celsius: Some((28.0 + watts / 17.0 + f64::from(gpu % 3)).round()),
            power_watts: Some(watts.round()),
            power_limit_watts: Some(700.0),
            processes: Some(process.into_iter().collect()),
            ..Readings::default()
        }
    }
}

impl Actor {
    /// No other pod of any attempt has it.
    fn pid(&self, pod: usize) -> u32 {
        1000 + 100 * self.attempt + 10 * self.number + pod as u32
    }

    fn uid(&self, pod: usize) -> String {
        format!("00000000-0000-4000-8000-{:012}", self.pid(pod))
    }

    fn write_logs(&mut self, root: &Path, now: Time) -> io::Result<()> {
        let mut logs = vec![String::new(); self.plan.pods.len()];
        while let Some(beat) = self.story.next(now) {
            let stamp = time::to_timestamp(beat.at);
            self.attempt = beat.attempt;
            if self.doing == Doing::Nothing {
                self.cpu_seconds.fill(0.0);
                logs.iter_mut().for_each(|log| {
                    _ = writeln!(log, "{stamp} stdout F NCCL INFO Bootstrap : Using eth0")
                });
            }
            beat.words.lines().for_each(|line| _ = writeln!(logs[0], "{stamp} stdout F {line}"));
            self.doing = beat.doing;
            if self.doing == Doing::Nothing {
                self.append(root, &mut logs)?;
                for pod in 0..logs.len() {
                    // Those of its history never had them.
                    _ = fs::remove_dir_all(root.join(format!("proc/{}", self.pid(pod))));
                    _ = fs::remove_dir_all(root.join(format!("cgroup/pod{}", self.uid(pod))));
                }
            }
        }
        self.append(root, &mut logs)
    }

    fn append(&self, root: &Path, logs: &mut [String]) -> io::Result<()> {
        let Plan { namespace, name, .. } = self.plan;
        for (pod, log) in logs.iter_mut().enumerate().filter(|(_, log)| !log.is_empty()) {
            let folder =
                root.join(format!("pods/{namespace}_{name}-worker-{pod}_{}/main", self.uid(pod)));
            fs::create_dir_all(&folder)?;
            let mut file = File::options().create(true).append(true).open(folder.join("0.log"))?;
            file.write_all(std::mem::take(log).as_bytes())?;
        }
        Ok(())
    }

    fn write_process(&self, root: &Path, pod: usize) -> io::Result<()> {
        let (pid, group) = (self.pid(pod), format!("pod{}", self.uid(pod)));
        let (process, cgroup) =
            (root.join(format!("proc/{pid}")), root.join("cgroup").join(&group));
        replace(
            &cgroup.join("cpu.stat"),
            &format!("usage_usec {:.0}\n", 1e6 * self.cpu_seconds[pod]),
        )?;
        if !process.exists() {
            replace(&cgroup.join("cpu.max"), &format!("{} 100000\n", CORES * 1e5))?;
            replace(&cgroup.join("memory.max"), &(256 * GIB).to_string())?;
            replace(
                &cgroup.join("memory.current"),
                &((90 + 23 * u64::from(self.number)) * GIB).to_string(),
            )?;
            replace(&cgroup.join("memory.stat"), "inactive_file 0\n")?;
            replace(&process.join("cgroup"), &format!("0::/{group}\n"))?;
            replace(&process.join("stat"), &format!("{pid} (python) S 1{}\n", " 0".repeat(18)))?;
        }
        Ok(())
    }
}

/// So that it is never read half written.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let draft = path.with_extension("new");
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(&draft, text)?;
    fs::rename(draft, path)
}
