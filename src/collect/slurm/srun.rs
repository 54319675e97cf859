//! Works out the files of a step that has one for each task or node, as with `--output=%t.log`.
//!
//! slurmstepd opens those on the tasks' own nodes, where this node's `/proc` does not show them.
//! But `srun` runs here, and its command line has the pattern. The controller knows the step's
//! tasks and nodes. It reports a step's output only since Slurm 25.05, so that is not used.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::batch::{BatchJob, StepTask};
use super::client::scontrol;
use crate::platform::processes::ProcFs;
use crate::util::time::Time;

/// The `--output` and `--error` of one `srun` that name a file for each task or node.
pub struct TaskPatterns {
    patterns: Vec<String>,
    /// The directory that the patterns are relative to.
    directory: PathBuf,
}

/// A running step, as `scontrol show step` describes it.
#[derive(Debug, PartialEq)]
pub struct Step {
    pub number: u64,
    pub started: Time,
    pub srun_host: String,
    pub srun_pid: u32,
    task_count: u64,
    /// A Slurm host list, such as `gpu[01-16]`.
    node_list: String,
}

impl TaskPatterns {
    /// Returns the patterns of the `srun` with this PID, or `None` if it has none.
    pub fn of_process(procfs: &ProcFs, pid: u32) -> Option<Self> {
        let variable = |name: &str| procfs.variable(pid, name);
        Self::parse(&procfs.arguments(pid), variable, &procfs.working_directory(pid)?)
    }

    fn parse(
        arguments: &[String],
        variable: impl Fn(&str) -> Option<String>,
        working_directory: &Path,
    ) -> Option<Self> {
        let streams = [
            ("-o", "--output", ["SRUN_OUTPUT", "SLURM_STDOUTMODE"]),
            ("-e", "--error", ["SRUN_ERROR", "SLURM_STDERRMODE"]),
        ];
        let patterns: Vec<String> = streams
            .into_iter()
            .filter_map(|(short, long, variables)| {
                let given = option_values(arguments, short, long).map(str::to_owned);
                let inherited = variables.into_iter().filter_map(&variable);
                given.chain(inherited).find(|pattern| has_placeholder(pattern, "tnN"))
            })
            .collect();
        let directory = option_values(arguments, "-D", "--chdir").next().unwrap_or_default();
        (!patterns.is_empty())
            .then(|| Self { patterns, directory: working_directory.join(directory) })
    }

    /// Returns the files of `step`, up to `limit`. `nodes` are the names of its nodes.
    ///
    /// Frameworks print their steps on the first or on the last rank, so the tasks are taken from
    /// both ends.
    pub fn paths(
        &self,
        batch: &BatchJob,
        step: &Step,
        nodes: &[String],
        limit: usize,
    ) -> Vec<PathBuf> {
        let node_count = nodes.len() as u64;
        let is_per_task = self.patterns.iter().any(|pattern| has_placeholder(pattern, "t"));
        let count = if is_per_task { step.task_count } else { node_count };
        let from_both_ends = (0..count).flat_map(|index| [count - 1 - index, index]);
        let mut paths = Vec::new();
        for index in from_both_ends.take(limit.min(count as usize)) {
            // This assumes equal blocks of tasks. With any layout, it holds for the first task,
            // and nearly always for the last.
            let node_index = ((index + 1) * node_count).saturating_sub(1) / count;
            let node_index = if index == 0 { 0 } else { node_index };
            let Some(node) = nodes.get(node_index as usize) else { break };
            let task = StepTask { step: Some(step.number), index, node_index, node };
            for pattern in &self.patterns {
                let path = self.directory.join(batch.expand(pattern.as_bytes(), &task));
                if paths.len() < limit && !paths.contains(&path) {
                    paths.push(path);
                }
            }
        }
        paths
    }
}

/// Returns the values that an option is given. The arguments of the program that `srun` runs cannot
/// be told from its own, but they come later.
fn option_values<'a>(
    arguments: &'a [String],
    short: &'a str,
    long: &'a str,
) -> impl Iterator<Item = &'a str> {
    arguments.iter().enumerate().filter_map(move |(index, argument)| {
        let (name, value) = argument.split_once('=').unwrap_or((argument, ""));
        // A long option may be abbreviated, as in `--out`.
        let is_long = name.len() >= "--out".len() && long.starts_with(name);
        let attached = if is_long { value } else { argument.strip_prefix(short)? };
        let next = || arguments.get(index + 1).map(String::as_str);
        if attached.is_empty() { next() } else { Some(attached) }
    })
}

/// Whether `pattern` has a placeholder such as `%t` or `%3t` with one of `letters`.
fn has_placeholder(pattern: &str, letters: &str) -> bool {
    let is_wanted = |rest: &str| {
        let letter = rest.chars().find(|c| !c.is_ascii_digit());
        letter.is_some_and(|letter| letters.contains(letter))
    };
    !pattern.contains('\\') && pattern.replace("%%", "").split('%').skip(1).any(is_wanted)
}

impl Step {
    /// Asks the controller for the running steps of a job.
    pub fn query(job: u64) -> Result<Vec<Self>> {
        let text = scontrol(&["--oneliner", "show", "step", &job.to_string()])?;
        Ok(text.lines().filter_map(Self::parse).collect())
    }

    /// Returns `None` for the batch step, and for a step that is still waiting for its nodes.
    fn parse(line: &str) -> Option<Self> {
        let values = |key: &'static str| {
            line.split(' ').filter_map(move |field| field.strip_prefix(key)?.strip_prefix('='))
        };
        // The user chooses the step's name, which may look like fields. Only `SrunHost` follows it.
        let (srun_host, srun_pid) = values("SrunHost:Pid").next_back()?.rsplit_once(':')?;
        let (_job, number) = values("StepId").next()?.split_once('.')?;
        Some(Self {
            number: number.split('+').next()?.parse().ok()?,
            started: values("StartTime").next()?.parse().unwrap_or(0.0),
            srun_host: srun_host.to_owned(),
            srun_pid: srun_pid.parse().ok()?,
            task_count: values("Tasks").next()?.parse::<u32>().ok()?.into(),
            node_list: values("NodeList").next()?.to_owned(),
        })
    }

    /// Returns the names of the step's nodes. This does not ask the controller.
    pub fn nodes(&self) -> Result<Vec<String>> {
        if !self.node_list.contains('[') {
            return Ok(self.node_list.split(',').map(str::to_owned).collect());
        }
        let names = scontrol(&["show", "hostnames", &self.node_list])?;
        Ok(names.lines().map(str::to_owned).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn patterns(command_line: &str) -> Option<TaskPatterns> {
        let arguments: Vec<String> = command_line.split(' ').map(str::to_owned).collect();
        TaskPatterns::parse(&arguments, |_| None, Path::new("/work"))
    }

    #[test]
    fn only_patterns_with_a_file_for_each_task_or_node_are_taken() {
        for (command_line, want) in [
            ("srun --output /l/%j_%t.out --error=%3t.err python", &["/l/%j_%t.out", "%3t.err"][..]),
            ("srun -o%N.log -e %n.err python", &["%N.log", "%n.err"]),
            ("srun --out=a=%t python -o model --output runs", &["a=%t"]),
            ("srun --output log-%j_0.out python", &[]),
            ("srun -o 100%%t -e a\\%t python --output", &[]),
        ] {
            let found = patterns(command_line).map(|found| found.patterns).unwrap_or_default();
            assert_eq!(found, want, "{command_line}");
        }
    }

    #[test]
    fn a_large_step_gives_the_files_of_its_first_and_last_tasks() {
        let line = "StepId=7_2.3 UserId=1 StartTime=1700 NodeList=a,b Nodes=2 Tasks=16 \
            Name=x Tasks=1 SrunHost:Pid=b:1 Dist=Block SrunHost:Pid=a:52";
        let step = Step::parse(line).unwrap();
        assert_eq!((step.number, step.srun_host.as_str(), step.srun_pid), (3, "a", 52));
        assert_eq!(Step::parse(&line.replace("7_2.3", "7_2.batch")), None);
        let mut batch = BatchJob::default();
        batch.id = 9;
        for (command_line, want) in [
            ("srun -o %J-%2t-%N", &["9.3-15-b", "9.3-00-a", "9.3-14-b", "9.3-01-a"][..]),
            ("srun -o %t.out -e %n.err", &["15.out", "1.err", "0.out", "0.err"]),
            ("srun -D sub -o %s/%N", &["sub/3/b", "sub/3/a"]),
        ] {
            let nodes = step.nodes().unwrap();
            let paths = patterns(command_line).unwrap().paths(&batch, &step, &nodes, 4);
            let want: Vec<_> = want.iter().map(|name| Path::new("/work").join(name)).collect();
            assert_eq!(paths, want, "{command_line}");
        }
    }
}
