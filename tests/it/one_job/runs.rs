//! Which event files are one run, and which log is theirs, under `report`.

use std::fs;

use super::*;

#[test]
fn restarts_in_directories_with_generated_names_are_one_job() {
    for directories in [
        ["lightning_logs/version_8", "lightning_logs/version_9", "lightning_logs/version_10"],
        ["tb/20260301-1000/rank_0", "tb/20260301-1005/rank_0", "tb/20260301-1010/rank_0"],
        ["runs/Mar01_10-00-05_gpu-1", "runs/Mar01_10-05-05_gpu-2", "runs/Mar01_10-10-05_gpu-3"],
    ] {
        let (_guard, root) = project();
        Launch::new(0.0, 1..=250).write_events(root.join(directories[0]));
        // This one died before its first step.
        Launch::new(400.0, 201..=205).write_events(root.join(directories[1]));
        Launch::new(600.0, 201..=500).write_events(root.join(directories[2]));
        let (jobs, _) = report_in(&root, &["."]);
        assert_eq!((jobs.len(), &jobs[0]["attemptCount"]), (1, &3.into()), "{directories:?}");
        assert!(!lacks_earlier_attempts(&jobs[0]));
        assert!(lacks_earlier_attempts(&report_in(&root, &[directories[2]]).0[0]));
    }
}

#[test]
fn the_trials_of_a_sweep_stay_apart() {
    for (case, launches) in [
        ("in turn", vec![(0.0, 1..=250), (400.0, 1..=250), (800.0, 1..=250)]),
        ("side by side", vec![(0.0, 1..=250), (1.0, 1..=250), (2.0, 1..=250)]),
        ("from another run's checkpoint", vec![(0.0, 501..=700), (400.0, 501..=700)]),
        (
            "side by side from one's own",
            vec![(0.0, 1..=200), (400.0, 201..=400), (401.0, 201..=400)],
        ),
        ("either may have restarted", vec![(0.0, 1..=250), (1.0, 1..=250), (400.0, 201..=400)]),
        ("far beyond", vec![(0.0, 1..=250), (400.0, 901..=1000)]),
    ] {
        let (_guard, root) = project();
        for (seed, (offset, steps)) in (0..).zip(launches.clone()) {
            let launch = Launch { seed, ..Launch::new(offset, steps) };
            launch.write_events(root.join(format!("lightning_logs/version_{seed}")));
        }
        assert_eq!(jobs_in(&root).len(), launches.len(), "{case}");
    }
}

#[test]
fn runs_that_their_user_named_stay_apart() {
    let (_guard, root) = project();
    Launch::new(0.0, 1..=250).write_events(root.join("runs/base"));
    Launch::new(400.0, 201..=400).write_events(root.join("runs/tuned"));
    assert_eq!(jobs_in(&root), ["base:1", "tuned:1"]);
}

#[test]
fn the_sub_directories_of_add_scalars_are_their_run_and_trials_in_turn_are_not() {
    for (second_offset, want) in [(1.0, &["wide:1"][..]), (400.0, &["loss_a:1", "loss_b:1"])] {
        let (_guard, root) = project();
        let write = |launch: Launch, directory: &str, counter: &str| {
            let (path, bytes) = launch.event_file(root.join(directory));
            append(&path.with_extension(counter), bytes);
        };
        write(Launch::new(-1.0, 1..=1), "runs/wide", "0");
        write(Launch::new(0.0, 1..=250), "runs/wide/loss_a", "1");
        write(Launch::new(second_offset, 1..=250), "runs/wide/loss_b", "2");
        assert_eq!(jobs_in(&root), want);
    }
}

/// The jobs run in lockstep, and neither their names nor their directories tell them apart. Each
/// has a different number of earlier attempts, which only its event files show.
#[test]
fn each_log_of_a_sweep_gets_its_own_event_files_by_their_losses() {
    for has_timestamps in [true, false] {
        let (_guard, root) = project();
        for (seed, name, run) in [(1, "a", "z"), (2, "b", "x"), (3, "c", "y")] {
            let run = root.join("tb").join(run);
            for earlier in 1..seed {
                Launch { seed, ..Launch::new(-400.0 * earlier as f64, 101..=250) }
                    .write_events(&run);
            }
            let launch = Launch { seed, has_timestamps, ..Launch::new(0.0, 201..=600) };
            launch.write_log(root.join(format!("logs/{name}.log"))).write_events(&run);
        }
        assert_eq!(jobs_in(&root), ["a:1", "b:2", "c:3"]);
        assert_eq!(report_in(&root, &["tb", "logs"]), report_in(&root, &["logs", "tb"]));
    }
}

#[test]
fn the_same_steps_at_the_same_times_are_one_job_in_any_time_zone() {
    let (_guard, root) = project();
    let launch = Launch { has_changing_loss: false, ..Launch::new(0.0, 1..=300) };
    Launch { start: launch.start + 5.5 * 3600.0, ..launch.clone() }
        .write_log(root.join("here/train.log"));
    // A loss that never changes proves nothing, so only the times are left.
    let mut writer = EventWriter::open(T0 + STARTUP_SECS);
    launch.logged_steps().for_each(|(at, step, _)| _ = writer.scalar(at, step.into(), "loss", 0.0));
    append(&root.join("there/same").join(file_name(T0 + STARTUP_SECS, "gpu-1", 7)), writer.bytes);
    Launch::new(200.0, 1..=300).write_events(root.join("there/later"));
    Launch { step_secs: 1.3, ..launch }.write_events(root.join("there/slower"));
    assert_eq!(jobs_in(&root), ["later:1", "slower:1", "train:1"]);
}

#[test]
fn a_log_and_a_run_that_contradict_each_other_stay_apart_even_if_given_together() {
    let launch = Launch::new(0.0, 1..=300);
    let untimed = Launch { has_timestamps: false, ..launch.clone() };
    for (case, logged, stored) in [
        ("a rerun with the same seed", launch.clone(), Launch::new(400.0, 1..=300)),
        ("another pace", launch.clone(), Launch { step_secs: 2.0, ..launch.clone() }),
        ("other losses", untimed.clone(), Launch { seed: 1, ..launch.clone() }),
        ("other steps", untimed, Launch::new(0.0, 601..=900)),
    ] {
        let (_guard, root) = project();
        logged.write_log(root.join("train.log"));
        stored.write_events(root.join("runs/a"));
        let (jobs, stderr) = report_in(&root, &["train.log", "runs"]);
        assert_eq!(names_and_attempts(&jobs), ["a:1", "train:1"], "{case}");
        assert!(stderr.contains("--job train train.log runs/a\n"), "{case}: {stderr}");
    }
}

#[test]
fn a_log_that_shows_nothing_joins_only_the_one_run_that_it_is_given_with() {
    let (_guard, root) = project();
    append(&root.join("train.log"), "hello\n");
    Launch::new(0.0, 1..=300).write_events(root.join("runs/a"));
    assert_eq!(names_and_attempts(&report_in(&root, &["train.log", "runs"]).0), ["train:1"]);
    assert_eq!(jobs_in(&root), ["a:1"]);
    Launch::new(0.0, 1..=300).write_events(root.join("runs/b"));
    assert_eq!(report_in(&root, &["train.log", "runs"]).0.len(), 3);
}

#[test]
fn event_files_join_the_logs_of_one_run_and_not_those_of_two_in_one_directory() {
    for (first_step, want) in [(201, &["slurm-1:2"][..]), (1, &["slurm-1:1", "slurm-2:1"])] {
        let (_guard, root) = project();
        let run = root.join("tb");
        Launch::new(0.0, 1..=250).write_log(root.join("slurm-1.out")).write_events(&run);
        Launch::new(400.0, first_step..=400).write_log(root.join("slurm-2.out")).write_events(&run);
        assert_eq!(jobs_in(&root), want);
    }
}

#[test]
fn two_copies_of_a_jobs_output_are_one_job_with_its_event_files() {
    let (_guard, root) = project();
    let launch = Launch::new(0.0, 1..=250);
    launch
        .write_log(root.join("a.log"))
        .write_log(root.join("b.log"))
        .write_events(root.join("tb"));
    assert_eq!(jobs_in(&root), ["a:1"]);
}

/// Most of these jobs ran at the same time.
#[test]
fn each_recording_is_one_job_alone_and_among_the_others() {
    let cases = fs::read_dir(recorded("tensorboard")).unwrap().map(|case| case.unwrap().path());
    let directories: Vec<PathBuf> =
        cases.filter(|case| case.is_dir()).map(|case| case.join("files")).collect();
    let together = jobs(goodput().arg("report").args(&directories));
    assert_eq!(together.len(), directories.len(), "{:?}", names_and_attempts(&together));
    for directory in &directories {
        let alone = report(directory);
        assert!(alone.len() == 1 && together.contains(&alone[0]), "{directory:?}");
        assert_eq!(alone[0]["name"] == "train", directory.join("train.log").exists());
    }
}

#[test]
fn a_recorded_pod_takes_all_the_event_files_that_it_is_given_with() {
    let pattern = recorded("tensorboard/*/pods").display().to_string();
    let all_pods: Vec<PathBuf> = glob::glob(&pattern).unwrap().flatten().collect();
    assert!(all_pods.len() >= 9);
    for pods in all_pods {
        let event_files = pods.with_file_name("files/**/*.tfevents.*");
        let jobs = jobs(goodput().arg("report").arg(&pods).arg(event_files));
        assert!(!jobs.is_empty() && jobs.iter().all(|job| job["namespace"] == "lab"), "{pods:?}");
    }
}

/// Jobs start together, restart at random, and share one `logs` and one `lightning_logs`. A log may
/// be overwritten by each restart, unless another job's event files could then be taken for its own.
#[test]
fn in_a_random_sweep_each_job_gets_exactly_its_own_attempts() {
    for round in 0..8 {
        let mut rng = fastrand::Rng::with_seed(round);
        let (_guard, root) = project();
        let mut versions: Vec<u32> = (0..30).collect();
        rng.shuffle(&mut versions);
        let mut want = Vec::new();
        for seed in 0..rng.u64(2..6) {
            let (has_own_directory, has_timestamps) = (rng.bool(), rng.bool());
            let is_overwritten = has_own_directory && rng.bool();
            let (attempts, step_secs) = (rng.u32(1..4), rng.choice([1.0, 1.0, 1.5]).unwrap());
            let (mut offset, mut restored) = (rng.f64(), 0);
            for attempt in 1..=attempts {
                let last_step = restored + 100 * rng.u32(1..3) + rng.u32(10..100);
                let launch = Launch::new(offset, restored + 1..=last_step);
                let launch =
                    Launch { seed, step_secs, has_timestamps, ..launch }.with_checkpoints("out");
                launch.write_events(root.join(match has_own_directory {
                    true => format!("runs/trial-{seed}"),
                    false => format!("lightning_logs/version_{}", versions.pop().unwrap()),
                }));
                if !is_overwritten || attempt == attempts {
                    launch.write_log(root.join(format!("logs/{seed}.log")));
                }
                offset +=
                    STARTUP_SECS + f64::from(last_step - restored) * step_secs + rng.f64() * 60.0;
                restored = last_step / 100 * 100;
            }
            want.push(format!("{seed}:{attempts}"));
        }
        assert_eq!(jobs_in(&root), want, "round {round}");
    }
}
