//! A simulated node in a directory: the jobs' pod logs, their entries in `/proc`, their cgroups,
//! and the readings of the node's GPUs. The agent reads them as it would on a real node.

use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use fastrand::Rng;

use super::jobs::PLANS;
use super::plan::Plan;
use super::timeline::{DemoActivity, Timeline};
use crate::model::gpu::device::{GpuProcess, Readings};
use crate::util::time::{self, Time};

pub const GPUS: u32 = 8;
const GIB: u64 = 1 << 30;
/// Each pod's CPU limit.
const CORES_PER_POD: f64 = 16.0;

pub struct SimulatedNode {
    root: PathBuf,
    jobs: Vec<SimulatedJob>,
    rng: Rng,
    updated_at: Time,
}

struct SimulatedJob {
    /// The job's index in `PLANS`.
    number: u32,
    plan: &'static Plan,
    timeline: Timeline,
    attempt: u32,
    activity: DemoActivity,
    /// The CPU time that each pod has used in this attempt.
    cpu_seconds: Vec<f64>,
}

impl SimulatedNode {
    /// Creates the node's files under `root`, with the jobs' history up to `now`.
    pub fn new(root: &Path, now: Time) -> io::Result<Self> {
        let job = |(number, plan): (u32, &'static Plan)| {
            let timeline = Timeline::new(plan, now);
            let cpu_seconds = vec![0.0; plan.pods.len()];
            SimulatedJob {
                number,
                plan,
                timeline,
                attempt: 0,
                activity: DemoActivity::Stopped,
                cpu_seconds,
            }
        };
        let jobs = (0..).zip(&PLANS).map(job).collect();
        let mut node =
            Self { root: root.to_owned(), jobs, rng: Rng::with_seed(1), updated_at: now };
        write_atomically(&root.join("cgroup/cgroup.controllers"), "cpu memory\n")?;
        node.advance(now)?;
        Ok(node)
    }

    /// Writes the log lines that are due by `now`, and updates the pods' CPU use.
    pub fn advance(&mut self, now: Time) -> io::Result<()> {
        let seconds = (now - std::mem::replace(&mut self.updated_at, now)).max(0.0);
        for job in &mut self.jobs {
            job.write_logs(&self.root, now)?;
            for pod in 0..job.plan.pods.len() {
                let cores = match job.activity {
                    DemoActivity::Stopped => continue,
                    DemoActivity::CpuWork => 11.0,
                    DemoActivity::Computing => 6.0,
                    DemoActivity::Hanging => 1.0,
                };
                job.cpu_seconds[pod] += seconds * cores * (0.8 + 0.4 * self.rng.f64());
                job.write_process(&self.root, pod)?;
            }
        }
        Ok(())
    }

    pub fn readings(&mut self, gpu: u32) -> Readings {
        let holder = self.jobs.iter().find_map(|job| {
            let pod = job.plan.pods.iter().position(|gpus| gpus.contains(&gpu))?;
            (job.activity != DemoActivity::Stopped).then(|| (job.activity, job.pid(pod)))
        });
        let noise = self.rng.f64();
        // A collective that hangs keeps a kernel running, at little power.
        let (utilization, watts, memory) = match holder.unwrap_or_default().0 {
            DemoActivity::Stopped => (0.0, 71.0, 0),
            DemoActivity::CpuWork => (0.02 + 0.05 * noise, 120.0 + 15.0 * noise, 68 * GIB),
            DemoActivity::Computing => (0.9 + 0.1 * noise, 590.0 + 80.0 * noise, 71 * GIB),
            DemoActivity::Hanging => (1.0, 140.0, 71 * GIB),
        };
        let process = holder.map(|(_, pid)| GpuProcess { pid, memory_used_bytes: Some(memory) });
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

impl SimulatedJob {
    /// Returns a process id that is unique across jobs, attempts and pods.
    fn pid(&self, pod: usize) -> u32 {
        1000 + 100 * self.attempt + 10 * self.number + pod as u32
    }

    fn uid(&self, pod: usize) -> String {
        format!("00000000-0000-4000-8000-{:012}", self.pid(pod))
    }

    fn write_logs(&mut self, root: &Path, now: Time) -> io::Result<()> {
        let mut logs = vec![String::new(); self.plan.pods.len()];
        while let Some(entry) = self.timeline.next(now) {
            let timestamp = time::to_timestamp(entry.at);
            self.attempt = entry.attempt;
            if self.activity == DemoActivity::Stopped {
                self.cpu_seconds.fill(0.0);
                logs.iter_mut().for_each(|log| {
                    _ = writeln!(log, "{timestamp} stdout F NCCL INFO Bootstrap : Using eth0")
                });
            }
            entry
                .text
                .lines()
                .for_each(|line| _ = writeln!(logs[0], "{timestamp} stdout F {line}"));
            self.activity = entry.activity;
            if self.activity == DemoActivity::Stopped {
                self.append(root, &mut logs)?;
                for pod in 0..logs.len() {
                    // Attempts that ended before the demo started never had these files.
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
            let directory =
                root.join(format!("pods/{namespace}_{name}-worker-{pod}_{}/main", self.uid(pod)));
            fs::create_dir_all(&directory)?;
            let mut file =
                File::options().create(true).append(true).open(directory.join("0.log"))?;
            file.write_all(std::mem::take(log).as_bytes())?;
        }
        Ok(())
    }

    fn write_process(&self, root: &Path, pod: usize) -> io::Result<()> {
        let pid = self.pid(pod);
        let group = format!("pod{}", self.uid(pod));
        let process = root.join(format!("proc/{pid}"));
        let cgroup = root.join("cgroup").join(&group);
        write_atomically(
            &cgroup.join("cpu.stat"),
            &format!("usage_usec {:.0}\n", 1e6 * self.cpu_seconds[pod]),
        )?;
        if !process.exists() {
            write_atomically(
                &cgroup.join("cpu.max"),
                &format!("{} 100000\n", CORES_PER_POD * 1e5),
            )?;
            write_atomically(&cgroup.join("memory.max"), &(256 * GIB).to_string())?;
            write_atomically(
                &cgroup.join("memory.current"),
                &((90 + 23 * u64::from(self.number)) * GIB).to_string(),
            )?;
            write_atomically(&cgroup.join("memory.stat"), "inactive_file 0\n")?;
            write_atomically(&process.join("cgroup"), &format!("0::/{group}\n"))?;
            write_atomically(
                &process.join("stat"),
                &format!("{pid} (python) S 1{}\n", " 0".repeat(18)),
            )?;
        }
        Ok(())
    }
}

/// Writes a file atomically, so that the agent never reads it half written.
fn write_atomically(path: &Path, text: &str) -> io::Result<()> {
    let draft = path.with_extension("new");
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(&draft, text)?;
    fs::rename(draft, path)
}
