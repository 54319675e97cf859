//! A log and its event files under the agent's `--logs` are one job.

use std::time::{Duration, UNIX_EPOCH};

use super::*;

/// Returns a launch that began `ago_secs` before now.
fn recent(ago_secs: f64, seed: u64, steps: RangeInclusive<u32>) -> Launch {
    let now = jiff::Timestamp::now().as_second() as f64;
    Launch { start: now - ago_secs, seed, ..Launch::new(0.0, steps) }
}

#[track_caller]
fn wait_for_jobs(agent: &Agent, want: &[&str]) {
    wait_for(&format!("{want:?}"), || (names_and_attempts(&agent.jobs()) == want).then_some(()));
}

#[test]
fn a_log_and_its_event_files_stay_one_job_across_restarts_of_the_job_and_the_agent() {
    let (directory, root) = project();
    let (log, state) = (root.join("train.log"), directory.path().join("state"));
    let version = |number: u32| root.join(format!("lightning_logs/version_{number}"));
    // The restart has overwritten the first attempt's log.
    recent(1500.0, 1, 1..=250).write_events(version(0));
    recent(1100.0, 1, 201..=450).with_checkpoints("/ckpt").write_log(&log).write_events(version(1));
    recent(1100.0, 2, 1..=300).write_events(root.join("runs/other"));

    let agent = Agent::start(&mut Agent::with_state(&root, &state));
    assert_eq!(names_and_attempts(&agent.jobs()), ["other:1", "train:2"]);
    let id = agent.wait_for_job("name", "train")["id"].clone();
    drop(agent);

    recent(700.0, 1, 401..=650).with_checkpoints("/ckpt").write_log(&log).write_events(version(2));
    let mut agent = Agent::start(&mut Agent::with_state(&root, &state));
    wait_for_jobs(&agent, &["other:1", "train:3"]);
    assert!(agent.process.terminate().success());

    let agent = Agent::start(&mut Agent::with_state(&root, &state));
    assert_eq!(names_and_attempts(&agent.jobs()), ["other:1", "train:3"]);
    // This attempt's lines are still in its buffer.
    recent(300.0, 1, 601..=800).write_events(version(3));
    wait_for_jobs(&agent, &["other:1", "train:4"]);
    let job = agent.wait_for_job("currentStep", 800);
    assert_eq!((&job["name"], &job["id"]), (&"train".into(), &id));
}

#[test]
fn event_files_that_came_first_join_their_log_when_it_appears() {
    let (_directory, root) = project();
    let launch = recent(400.0, 1, 1..=300);
    launch.write_events(root.join("runs/wide"));
    let agent = Agent::start(&mut Agent::command(&root));
    wait_for_jobs(&agent, &["wide:1"]);
    launch.write_log(root.join("train.log"));
    wait_for_jobs(&agent, &["train:1"]);
}

#[test]
fn a_run_that_only_looked_like_a_logs_own_is_given_back() {
    let (_directory, root) = project();
    let own = recent(400.0, 1, 1..=300);
    own.write_log(root.join("train.log"));
    Launch { seed: 2, ..own.clone() }.write_events(root.join("runs/lookalike"));
    let agent = Agent::start(&mut Agent::command(&root));
    wait_for_jobs(&agent, &["train:1"]);
    own.write_events(root.join("runs/own"));
    wait_for_jobs(&agent, &["lookalike:1", "train:1"]);
}

#[test]
#[ignore = "needs root"]
fn another_users_event_files_do_not_join_a_log() {
    let (_directory, root) = project();
    let launch = recent(400.0, 1, 1..=300);
    launch.write_log(root.join("train.log")).write_events(root.join("runs/wide"));
    std::os::unix::fs::chown(launch.event_file(root.join("runs/wide")).0, Some(4321), None)
        .unwrap();
    let agent = Agent::start(&mut Agent::command(&root));
    assert_eq!(names_and_attempts(&agent.jobs()), ["train:1", "wide:1"]);
}

/// The agent dates a log with no timestamps by when it was last written.
#[test]
fn each_recording_that_the_agent_finds_is_one_job() {
    let (_directory, root) = project();
    let recordings = recorded("tensorboard");
    let mut cases = std::collections::BTreeSet::new();
    for file in glob::glob(&format!("{}/*/files/**/*.*", recordings.display())).unwrap().flatten() {
        let relative = file.strip_prefix(&recordings).unwrap();
        let case = recordings.join(relative.iter().next().unwrap());
        let writes = std::fs::read_to_string(case.join("writes.jsonl")).unwrap();
        let last_write: Value = serde_json::from_str(writes.lines().last().unwrap()).unwrap();
        let written = UNIX_EPOCH + Duration::from_secs_f64(last_write["at"].as_f64().unwrap());
        append(&root.join(relative), std::fs::read(&file).unwrap());
        std::fs::File::open(root.join(relative)).unwrap().set_modified(written).unwrap();
        cases.insert(case);
    }
    // The recordings must not count as too old to be read.
    let agent = Agent::start(Agent::command(&root).args(["--keep-finished", "36500d"]));
    let want = report_in(&root, &["."]).0;
    assert_eq!(want.len(), cases.len());
    let names = |jobs: &[Value]| {
        let mut names: Vec<String> = jobs.iter().map(|job| job["name"].to_string()).collect();
        names.sort();
        names
    };
    assert_eq!(names(&agent.jobs()), names(&want));
}
