//! A log that restores the checkpoint of another log continues that job.

use std::process::Command;

use super::*;

/// Writes `a.log`, which saves steps 100 and 200 in `checkpoints` and is killed at step 250.
fn killed_job(root: &Path, checkpoints: &str) {
    Launch::new(0.0, 1..=250).with_checkpoints(checkpoints).write_log(root.join("a.log"));
}

#[test]
fn logs_that_restore_each_others_checkpoints_are_one_job_in_any_order() {
    for has_timestamps in [true, false] {
        let (_guard, root) = project();
        let launches =
            [("c.log", 0.0, 1..=250), ("a.log", 400.0, 201..=430), ("b.log", 900.0, 401..=1000)];
        for (name, offset, steps) in launches {
            let launch = Launch { has_timestamps, ..Launch::new(offset, steps) };
            launch.with_checkpoints("/ckpt/gpt").write_log(root.join(name));
        }
        // Another job saves the same steps elsewhere.
        Launch::new(0.0, 1..=250).with_checkpoints("/ckpt/t5").write_log(root.join("t5.log"));

        let (jobs, stderr) = report_in(&root, &["a.log", "b.log", "c.log", "t5.log"]);
        assert_eq!((names_and_attempts(&jobs), &*stderr), (vec!["c:3".into(), "t5:1".into()], ""));
        assert_eq!(report_in(&root, &["t5.log", "c.log", "b.log", "a.log"]).0, jobs);
        let tied = report_in(&root, &["--job", "c", "a.log", "b.log", "c.log"]).0;
        assert!(jobs.contains(&tied[0]) && !jobs.iter().any(lacks_earlier_attempts));
    }
}

#[test]
fn the_recorded_attempts_of_real_frameworks_are_joined_or_suggested() {
    for (case, is_joined) in [
        ("loop-text-saves-on-sigterm", true),
        ("hf-info-preempt", true),
        // Relative paths.
        ("accelerate-kill", false),
        ("loop-brackets-exception", false),
        // No path where it saves, none where it restores, and no restore line at all.
        ("deepspeed-stall-exception", false),
        ("mmengine-kill", false),
        ("hf-default-kill", false),
    ] {
        let (_guard, root) = project();
        for (number, (_, log)) in (1..).zip(recorded_logs(case)) {
            append(&root.join(format!("slurm-{number}.out")), log);
        }
        let (jobs, stderr) = report_in(&root, &["."]);
        if is_joined {
            let want = &report(&recorded(case).join("pods"))[0];
            assert_eq!((jobs.len(), &jobs[0]["goodput"]), (1, &want["goodput"]), "{case}");
        } else {
            assert!(stderr.contains("--job slurm-1 slurm-1.out slurm-2.out"), "{case}: {stderr}");
            assert_eq!(jobs.iter().filter(|job| lacks_earlier_attempts(job)).count(), 1, "{case}");
        }
    }
}

#[test]
fn retries_from_one_checkpoint_are_attempts_of_its_job() {
    let (_guard, root) = project();
    killed_job(&root, "/ckpt");
    Launch::new(400.0, 201..=240).with_checkpoints("/ckpt").write_log(root.join("b.log"));
    Launch::new(600.0, 201..=400).with_checkpoints("/ckpt").write_log(root.join("c.log"));
    assert_eq!(jobs_in(&root), ["a:3"]);
}

#[test]
fn a_rollback_to_an_older_checkpoint_continues_the_job_if_it_saves_in_the_same_place() {
    for (saves_in, want) in [("/ckpt", &["a:2"][..]), ("/ablation", &["a:1", "b:1"])] {
        let (_guard, root) = project();
        killed_job(&root, "/ckpt");
        let launch = Launch::new(400.0, 101..=300).with_checkpoints("/ckpt");
        Launch { saves_in: Some(saves_in.into()), ..launch }.write_log(root.join("b.log"));
        assert_eq!(jobs_in(&root), want);
    }
}

#[test]
fn a_likely_continuation_gets_a_command_that_joins_it() {
    let (_guard, root) = project();
    killed_job(&root, "out");
    Launch::new(400.0, 201..=430).with_checkpoints("out").write_log(root.join("it's b.log"));
    Launch::new(900.0, 401..=600).with_checkpoints("out").write_log(root.join("-c.log"));
    let (jobs, stderr) = report_in(&root, &["."]);
    assert_eq!(jobs.iter().map(lacks_earlier_attempts).filter(|lacks| *lacks).count(), 2);

    let (_, arguments) = stderr.split_once("run:\n  goodput report ").unwrap();
    let script = format!("\"$0\" report --json {arguments}");
    let mut shell = Command::new("/bin/sh");
    shell.current_dir(&root).args(["-c", &script, env!("CARGO_BIN_EXE_goodput")]);
    let snapshot: Value = serde_json::from_slice(&shell.output().unwrap().stdout).unwrap();
    assert_eq!(names_and_attempts(snapshot["jobs"].as_array().unwrap()), ["a:3"]);
}

#[test]
fn forks_overlaps_and_extensions_are_only_suggested() {
    let resumed = |offset, last| Launch::new(offset, 201..=last).with_checkpoints("/ckpt");
    let elsewhere = |launch: Launch| Launch { saves_in: Some("/other".into()), ..launch };
    for (case, last_step, later) in [
        ("side by side", 250, vec![resumed(400.0, 290), resumed(410.0, 290)]),
        ("in turn", 250, vec![resumed(400.0, 400), elsewhere(resumed(900.0, 400))]),
        ("while it trains", 290, vec![resumed(235.0, 400)]),
        ("another total", 250, vec![Launch { total_steps: 500, ..resumed(400.0, 400) }]),
        ("finished", 200, vec![resumed(400.0, 400)]),
    ] {
        let (_guard, root) = project();
        let total_steps = if case == "finished" { 200 } else { 1000 };
        let first = Launch { total_steps, ..Launch::new(0.0, 1..=last_step) };
        first.with_checkpoints("/ckpt").write_log(root.join("a.log"));
        for (launch, name) in later.iter().zip(["b.log", "c.log"]) {
            launch.write_log(root.join(name));
        }
        let (jobs, stderr) = report_in(&root, &["."]);
        assert_eq!(jobs.len(), 1 + later.len(), "{case}");
        assert!(stderr.contains("--job a a.log b.log\n"), "{case}: {stderr}");
    }
}

#[test]
fn a_log_that_only_loads_the_weights_is_another_job_and_lacks_nothing() {
    let (_guard, root) = project();
    killed_job(&root, "/ckpt");
    let restores = Some("/ckpt/step_200.pt".to_owned());
    Launch { restores, ..Launch::new(400.0, 1..=300) }.write_log(root.join("tune.log"));
    let (jobs, stderr) = report_in(&root, &["."]);
    assert_eq!((jobs.len(), &*stderr), (2, ""));
    assert!(!jobs.iter().any(lacks_earlier_attempts));
}

#[test]
fn a_checkpoint_that_two_jobs_wrote_at_once_joins_neither() {
    let (_guard, root) = project();
    killed_job(&root, "/workspace/out");
    Launch::new(5.0, 1..=250).with_checkpoints("/workspace/out").write_log(root.join("b.log"));
    Launch::new(400.0, 201..=400).with_checkpoints("/workspace/out").write_log(root.join("c.log"));
    assert_eq!(jobs_in(&root), ["a:1", "b:1", "c:1"]);
}

#[test]
fn pods_of_another_namespace_do_not_continue_a_job() {
    for (namespace, want) in [("ml", &["a:2"][..]), ("other", &["a:1", "b:1"])] {
        let (_guard, root) = project();
        Launch::new(0.0, 1..=250)
            .with_checkpoints("/ckpt")
            .write_log(root.join("ml_a_u1/main/0.log"));
        let path = root.join(format!("{namespace}_b_u2/main/0.log"));
        Launch::new(400.0, 201..=400).with_checkpoints("/ckpt").write_log(path);
        assert_eq!(jobs_in(&root), want);
    }
}
