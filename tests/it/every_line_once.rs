//! Every line of the input is read exactly once, or a message says why not.
//!
//! The tests give `goodput report` and the agent sets of rotated, copied, compressed and merged
//! logs. Most sets hold steps 1 to 9, so a lost or repeated line changes the number of step lines.

use std::fs::{self, File};
use std::ops::RangeInclusive;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::time::{Duration, SystemTime};

use serde_json::Value;

use crate::common::*;

fn steps(numbers: RangeInclusive<u32>) -> String {
    let line = |step| format!("2026-03-01T10:{step:02}:00Z step {step}/50 loss 0.5\n");
    numbers.map(line).collect()
}

/// Prefixes each line as `kubectl logs --prefix` does.
fn with_prefix(pod: &str, text: &str) -> String {
    text.lines().map(|line| format!("[pod/{pod}/main] {line}\n")).collect()
}

/// Writes the files with modification times a minute apart, and gzips those whose name ends in
/// `.gz`.
fn directory_with(files: &[(&str, String)]) -> tempfile::TempDir {
    let directory = tempfile::tempdir().unwrap();
    let mut written = SystemTime::now() - Duration::from_secs(3600);
    for (name, text) in files {
        let path = directory.path().join(name);
        append(
            &path,
            if name.ends_with(".gz") { gzip(text.as_bytes()) } else { text.clone().into() },
        );
        written += Duration::from_secs(60);
        File::open(path).unwrap().set_modified(written).unwrap();
    }
    directory
}

/// Runs `goodput report` on the space-separated `paths`, and returns its jobs and its stderr.
fn report_in(directory: &Path, paths: &str) -> (Vec<Value>, String) {
    let mut command = goodput();
    command.current_dir(directory).args(["report", "--json"]).args(paths.split(' '));
    let output = command.output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{stderr}");
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    (report["jobs"].as_array().unwrap().clone(), stderr)
}

#[track_caller]
fn assert_nine_steps_once(jobs: &[Value], case: &str) {
    let figures = ["firstStep", "currentStep", "stepReports", "attemptCount"];
    assert_eq!(jobs.len(), 1, "{case}: {jobs:?}");
    assert_eq!(figures.map(|name| &jobs[0][name]), [1, 9, 9, 1], "{case}");
}

#[test]
fn rotations_of_equal_rank_are_all_read_unless_one_is_a_copy() {
    for (files, has_copy) in [
        (vec![("a.log.gz", 1..=5), ("a.log", 6..=9)], false),
        (vec![("a.log.1.gz", 1..=3), ("a.log.1", 4..=6), ("a.log", 7..=9)], false),
        (vec![("a.log-1", 1..=3), ("a.log.1", 4..=6), ("a.log", 7..=9)], false),
        (vec![("a.log.1", 1..=3), ("a.log.gz", 4..=6), ("a.log", 7..=9)], false),
        (vec![("a.log.gz", 1..=3), ("a.log.1", 4..=6), ("a.log", 7..=9)], false),
        (vec![("a.log.gz", 1..=9), ("a.log", 1..=9)], true),
        (vec![("a.log.gz", 1..=5), ("a.log", 1..=9)], true),
        (vec![("a.log.1", 1..=5), ("a.log.1.gz", 1..=5), ("a.log", 6..=9)], true),
        (vec![("a.log.gz", 1..=3), ("a.log.1", 1..=6), ("a.log", 7..=9)], true),
    ] {
        let case = format!("{files:?}");
        let files: Vec<_> = files.into_iter().map(|(name, range)| (name, steps(range))).collect();
        let directory = directory_with(&files);
        let (jobs, stderr) = report_in(directory.path(), "a.log*");
        assert_nine_steps_once(&jobs, &case);
        assert_eq!(stderr.contains("all of it is also in"), has_copy, "{case}: {stderr}");
        assert_nine_steps_once(&Agent::start(&mut Agent::command(directory.path())).jobs(), &case);
    }
}

#[test]
fn report_reads_the_complete_one_of_two_copies() {
    let directory = directory_with(&[
        ("unzipping/a.log.gz", steps(1..=9)),
        ("unzipping/a.log", steps(1..=4)),
        ("zipping/a.log", steps(1..=9)),
        ("backup/a.log.20260301", steps(1..=4)),
        ("backup/a.log", steps(1..=9)),
        ("linked/a.log", steps(1..=9)),
    ]);
    let path = |name: &str| directory.path().join(name);
    let whole = gzip(steps(1..=9).as_bytes());
    append(&path("zipping/a.log.gz"), &whole[..whole.len() - 12]);
    fs::hard_link(path("linked/a.log"), path("linked/b.log")).unwrap();
    for case in ["unzipping", "zipping", "backup", "linked"] {
        let (jobs, stderr) = report_in(directory.path(), case);
        assert_nine_steps_once(&jobs, case);
        assert!(stderr.contains("all of it is also in") && !stderr.contains("damaged"), "{stderr}");
    }
}

#[test]
fn files_with_a_long_common_start_are_not_mistaken_for_copies() {
    let banner = "setting = value\n".repeat(1000);
    let directory = directory_with(&[
        ("a.log.gz", banner.clone() + &steps(1..=5)),
        ("a.log", banner + &steps(6..=9)),
    ]);
    let agent = Agent::start(&mut Agent::command(directory.path()));
    for jobs in [report_in(directory.path(), ".").0, agent.jobs()] {
        assert_eq!(jobs[0]["stepReports"], 9);
    }
}

#[test]
fn the_agent_finishes_a_log_that_was_gzipped_while_it_was_down() {
    let directory = directory_with(&[("logs/a.log", steps(1..=3))]);
    let path = |name: &str| directory.path().join(name);
    let start = || Agent::start(&mut Agent::with_state(&path("logs"), &path("state")));
    assert!(start().process.terminate().success());
    append(&path("logs/a.log.gz"), gzip(steps(1..=5).as_bytes()));
    fs::remove_file(path("logs/a.log")).unwrap();
    append(&path("logs/a.log"), steps(6..=7));
    let agent = start();
    agent.wait_for_job("currentStep", 7);

    // A rotation makes the agent look at all of the log's files again.
    fs::rename(path("logs/a.log"), path("logs/a.log.1")).unwrap();
    append(&path("logs/a.log"), steps(8..=9));
    agent.wait_for_job("currentStep", 9);
    assert_nine_steps_once(&agent.jobs(), "after a rotation");
}

#[test]
fn two_backups_of_one_containers_log_are_read_as_one() {
    let directory = directory_with(&[
        ("monday/ml_a-x7k2p_u1/main/0.log.20260301-100200", steps(1..=2)),
        ("monday/ml_a-x7k2p_u1/main/0.log", steps(3..=4)),
        ("tuesday/ml_a-x7k2p_u1/main/0.log.20260301-100600.gz", steps(3..=6)),
        ("tuesday/ml_a-x7k2p_u1/main/0.log", steps(7..=9)),
    ]);
    assert_nine_steps_once(&report_in(directory.path(), "monday tuesday").0, "backups");
}

#[test]
fn lines_without_a_pod_prefix_go_to_the_previous_pod_and_are_counted() {
    let pod = |range| with_prefix("a-x7k2p", &steps(range));
    let other_pod = with_prefix("b-x7k2p", &steps(1..=9));
    let directory = directory_with(&[
        ("plain/a.log", pod(1..=9)),
        (
            "noisy/a.log",
            format!("$ kubectl logs\n\n{}error: unexpected EOF\n{}", pod(1..=4), pod(5..=9)),
        ),
        ("mixed/a.log", pod(1..=5) + &steps(6..=9)),
        ("crash/a.log", other_pod + &pod(1..=9) + "torch.OutOfMemoryError: CUDA out of memory.\n"),
    ]);
    let without_id = |mut job: Value| (job["id"].take(), job).1;
    let want = without_id(report_in(directory.path(), "plain").0.remove(0));
    for (case, count) in [("noisy", 2), ("mixed", 4)] {
        let (jobs, stderr) = report_in(directory.path(), case);
        assert_nine_steps_once(&jobs, case);
        assert_eq!(without_id(jobs[0].clone()), want, "{case}");
        assert!(stderr.contains(&format!("has {count} line(s) without a [pod/")), "{stderr}");
    }
    let (jobs, _) = report_in(directory.path(), "crash");
    let has_oom = |job: &&Value| job.to_string().contains("CUDA out of memory");
    assert_eq!(jobs.iter().filter(has_oom).map(|job| &job["name"]).collect::<Vec<_>>(), ["a"]);
}

#[test]
fn pods_are_separated_in_utf_16_and_in_a_truncated_gzip_file() {
    let both =
        |step| with_prefix("a", &steps(step..=step)) + &with_prefix("b", &steps(step..=step));
    let text: String = (1..=9).map(both).collect();
    let directory = tempfile::tempdir().unwrap();
    let utf_16: Vec<u8> =
        format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    append(&directory.path().join("windows.log"), utf_16);
    let compressed = gzip(text.as_bytes());
    append(&directory.path().join("cut.log.gz"), &compressed[..compressed.len() - 6]);
    for file in ["windows.log", "cut.log.gz"] {
        let (jobs, stderr) = report_in(directory.path(), file);
        assert_eq!(jobs.len(), 2, "{file}");
        jobs.chunks(1).for_each(|job| assert_nine_steps_once(job, file));
        assert_eq!(stderr.contains("is damaged"), file == "cut.log.gz");
    }
}

#[test]
fn lines_past_the_limit_on_pods_are_counted() {
    let idle_pods: String =
        (1..4096).map(|number| with_prefix(&format!("idle-{number}"), "waiting")).collect();
    let text = idle_pods + &with_prefix("a", &steps(1..=9)) + &with_prefix("b", &steps(1..=3));
    let directory = directory_with(&[("all.log", text)]);
    let (jobs, stderr) = report_in(directory.path(), ".");
    assert_nine_steps_once(&jobs, "the last pod within the limit");
    assert!(stderr.contains("over 4096 pods, and 3 line(s)"), "{stderr}");
}

#[test]
fn files_that_a_directory_search_skips_are_named() {
    let deep = format!("logs/{}a.log", "d/".repeat(13));
    let directory = directory_with(&[
        ("logs/a.log", steps(1..=9)),
        ("logs/a.log.1.zst", "compressed".to_owned()),
        ("logs/weights.pt", "no log".to_owned()),
        (&deep, steps(1..=9)),
        ("elsewhere.log", steps(1..=9)),
    ]);
    let logs = directory.path().join("logs");
    symlink("a.log", logs.join("latest.log")).unwrap();
    symlink("../elsewhere.log", logs.join("other.log")).unwrap();

    let (jobs, stderr) = report_in(directory.path(), "logs");
    assert_nine_steps_once(&jobs, "the directory");
    assert!(stderr.contains("other.log: links") && stderr.lines().count() == 3, "{stderr}");
    let agent = Agent::start(&mut Agent::command(&logs));
    for words in ["links in a directory", "a.log.1.zst: its suffix", "d/d: a search goes only 12"] {
        assert!(stderr.contains(words), "{stderr}");
        agent.process.wait_for_stderr(words);
    }
}

#[test]
#[ignore = "needs root"]
fn a_directory_that_a_glob_cannot_list_is_named() {
    use std::os::unix::fs::PermissionsExt;
    use std::os::unix::process::CommandExt;

    let directory = directory_with(&[("open/a.log", steps(1..=9)), ("shut/a.log", steps(1..=9))]);
    let path = |name: &str| directory.path().join(name);
    for (name, mode) in [("", 0o755), ("shut", 0o700)] {
        fs::set_permissions(path(name), fs::Permissions::from_mode(mode)).unwrap();
    }
    copy_binary(&path("goodput"));
    let mut command = std::process::Command::new(path("goodput"));
    let output = command.uid(12345).arg("report").arg(path("*/*.log")).output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success() && stderr.contains("shut: the directory cannot be listed"),
        "{stderr}"
    );
}
