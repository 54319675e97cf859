//! Oversized and malformed input. Under a memory cap of 256 MiB, goodput must neither crash nor
//! lose the good lines around the bad input, and must count what it drops.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::process::Command;

use crate::common::megatron::{DONE, Megatron, POD};
use crate::common::*;

const MIB: usize = 1 << 20;

/// Caps the command's address space, which is stricter than a cgroup's cap on memory in use. It
/// allows one malloc arena, because glibc would reserve 64 MiB of address space for each thread.
fn with_memory_cap(command: &Command) -> Command {
    with_shell_setup(&[], "ulimit -v 262144; export MALLOC_ARENA_MAX=1", command)
}

/// Asserts that both `goodput report` and the agent find ten steps under the cap, and returns the
/// agent.
fn assert_keeps_all_ten_steps(pods: &Path) -> Agent {
    let reported = jobs(&mut with_memory_cap(goodput().arg("report").arg(pods)));
    let agent = Agent::start(&mut with_memory_cap(&Agent::command(pods)));
    for job in [&reported[0], &agent.wait_for_job("status", "Succeeded")] {
        assert_eq!([&job["stepReports"], &job["attemptCount"]], [10, 1]);
        assert_eq!(job["stallTime"], 0.0);
    }
    agent
}

/// Writes five steps, the `fault`, and five more steps, and asserts that all ten are found.
fn assert_keeps_steps_around(fault: impl FnOnce(&mut File, &mut Megatron)) -> Agent {
    let pods = tempfile::tempdir().unwrap();
    let mut job = Megatron::starting(900);
    let log = pods.path().join(POD);
    append(&log, job.steps(5));
    fault(&mut File::options().append(true).open(&log).unwrap(), &mut job);
    append(&log, job.steps(5) + &job.line(0, DONE));
    assert_keeps_all_ten_steps(pods.path())
}

#[test]
fn a_line_of_512_mib_is_dropped_and_counted() {
    let agent = assert_keeps_steps_around(|log, job| {
        log.write_all(job.line(0, "x").trim_end().as_bytes()).unwrap();
        (0..512).for_each(|_| log.write_all(&[b'x'; MIB]).unwrap());
        log.write_all(b"\n").unwrap();
    });
    assert_eq!(agent.metric_with_label("goodput_agent_drops_total", "long_line"), 1.0);
    assert!(has_caveat(&agent.jobs()[0], "over 64 KiB"));
}

#[test]
fn sixteen_mib_of_nul_bytes_lose_no_step() {
    assert_keeps_steps_around(|log, _| log.write_all(&vec![0; 16 * MIB]).unwrap());
}

#[test]
fn sixteen_mib_of_random_bytes_lose_no_step() {
    let mut bytes = vec![0; 16 * MIB];
    fastrand::Rng::with_seed(16).fill(&mut bytes);
    assert_keeps_steps_around(|log, _| log.write_all(&[&bytes[..], b"\n"].concat()).unwrap());
}

#[test]
fn a_gzip_bomb_is_cut_off_and_reported_as_a_gap() {
    // The first case inflates to 1 GiB, and is read to its end. The others inflate to 40 GiB, and
    // are cut off.
    for (byte, members) in [(0, 64), (b'\n', 2560), (b'x', 2560)] {
        let pods = tempfile::tempdir().unwrap();
        let mut job = Megatron::starting(900);
        let log = pods.path().join(POD);
        let rotation = log.with_extension("log.20260301-100000.gz");
        append(&rotation, gzip(job.steps(5).as_bytes()));
        append(&rotation, gzip(&vec![byte; 16 * MIB]).repeat(members));
        append(&rotation, gzip(job.steps(u32::from(byte == 0)).as_bytes()));
        append(&log, job.steps(10 - job.step) + &job.line(0, DONE));
        let agent = assert_keeps_all_ten_steps(pods.path());
        let is_cut = byte != 0;
        assert_eq!(
            agent.metric_with_label("goodput_agent_drops_total", "decompression"),
            f64::from(is_cut)
        );
        assert_eq!(has_caveat(&agent.jobs()[0], "has a gap"), is_cut);
    }
}

#[test]
fn a_yaml_alias_bomb_is_refused_and_the_agent_keeps_running() {
    let directory = tempfile::tempdir().unwrap();
    let mut job = Megatron::starting(900);
    let levels =
        (1..12).map(|level| format!("  - &a{level} [{}]\n", format!("*a{},", level - 1).repeat(9)));
    let bomb = format!(
        "spec:\n  - &a0 [x]\n{}kind: LogProfile\napiVersion: cre.nvidia.com/v1\n",
        levels.collect::<String>()
    );
    let [profiles, log] = ["profiles", POD].map(|name| directory.path().join(name));
    append(&profiles.join("none"), "");
    let agent = Agent::start(&mut with_memory_cap(
        Agent::command(directory.path()).arg("--profiles").arg(&profiles),
    ));
    let file = profiles.join("bomb.yaml");
    append(&file, bomb);
    for command in [goodput().args(["profile", "check"]), goodput().args(["agent", "--config"])] {
        let output = with_memory_cap(command.arg(&file)).output().unwrap();
        assert!(
            output.status.code() == Some(1)
                && String::from_utf8_lossy(&output.stderr).contains("bomb.yaml")
        );
    }
    wait_for("the refusal", || {
        agent.metric("goodput_agent_broken_profiles").filter(|count| *count == 1.0)
    });
    append(&log, job.steps(5));
    agent.wait_for_job("currentStep", 5);
}

#[test]
fn value_names_past_the_limit_are_counted_and_the_steps_kept() {
    let directory = tempfile::tempdir().unwrap();
    let line =
        |step| format!("{{\"goodput_event\": \"step\", \"step\": {step}, \"name{step}\": 1}}\n");
    append(&directory.path().join("a.log"), (1..=200).map(line).collect::<String>());
    let agent = Agent::start(&mut Agent::command(directory.path()));
    assert_eq!(agent.jobs()[0]["stepReports"], 200);
    assert_eq!(agent.metric_with_label("goodput_agent_drops_total", "value_name"), 72.0);
}

#[test]
fn files_and_jobs_past_their_limits_are_counted() {
    let directory = tempfile::tempdir().unwrap();
    let mut job = Megatron::starting(900);
    let steps = job.steps(2);
    for number in 0..20_007 {
        append(
            &directory.path().join(format!("{:03}/{number:05}.log", number / 100)),
            if number < 5003 { &steps } else { "" },
        );
    }
    let agent = Agent::start(&mut Agent::command(directory.path()));
    assert_eq!(agent.jobs().len(), 5000);
    assert_eq!(
        ["files", "jobs"].map(|limit| agent.metric_with_label("goodput_agent_refused", limit)),
        [7.0, 3.0]
    );
    assert!(agent.metric_with_label("goodput_agent_refused", "series") > 0.0);
}
