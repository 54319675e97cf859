//! While the agent is still reading a job's backlog, every view must mark that job as catching up,
//! so that old figures are not mistaken for current ones.

use std::process::Stdio;

use nix::sys::signal::Signal;

use super::fake_agent::FakeAgent;
use super::*;
use crate::common::megatron::{DONE, LongBacklog, Megatron, OOM, POD};
use crate::common::{has_caveat, wait_for};

const NOTE: &str = "still catching up with the logs of llm/gpt";

fn get(agent: &Agent, route: &str) -> Value {
    serde_json::from_str(&agent.get(route).1).unwrap()
}

#[test]
fn after_a_restart_every_view_marks_the_job_until_its_backlog_is_read() {
    let directory = tempfile::tempdir().unwrap();
    let mut job = Megatron::starting(7200);
    let logs = directory.path().join("logs");
    let state = directory.path().join("state");
    append(&logs.join(POD), job.steps(10) + &job.checkpoint(20) + &job.line(5, OOM));
    let mut agent = Agent::start(&mut Agent::with_state(&logs, &state));
    let id = agent.wait_for_job("currentStep", 10)["id"].as_str().unwrap().to_owned();
    agent.process.terminate();

    let second_log = logs.join(POD).with_file_name("1.log");
    let backlog = LongBacklog::before(&second_log, &(job.restore(60, 10) + &job.steps(10)));
    append(&second_log, job.steps(80) + &job.checkpoint(20) + &job.line(1, DONE));
    let agent = Agent::listening(&mut Agent::with_state(&logs, &state));
    agent.wait_for_job("currentStep", 20);

    let lists = ["", "?brief=true", "?detail=true", "?since=1m"]
        .map(|query| get(&agent, &format!("/api/v1/jobs{query}"))["jobs"][0].clone());
    for job in lists.iter().chain([&get(&agent, &format!("/api/v1/jobs/{id}"))]) {
        assert!(job["catchingUp"] == true && has_caveat(job, "still catching up"), "{job}");
        assert_eq!(job["alerts"], json!([]), "its unread time is no stall");
    }
    let rollup = &get(&agent, "/api/v1/jobs?by=namespace")["rollup"];
    assert_eq!(rollup["total"]["catchingUpJobCount"], 1);
    assert!(has_caveat(rollup, "still catching up"));
    assert_eq!(agent.metric("goodput_job_"), None);
    assert_eq!(agent.metric("goodput_agent_jobs_catching_up"), Some(1.0));

    let shown = |words: &str| {
        let outcome = run_against(&agent.address, words);
        assert!(
            outcome.err.contains(NOTE) || outcome.out.contains(NOTE),
            "{words}: {}",
            outcome.err
        );
        outcome.text()
    };
    for words in ["jobs", "describe gpt", "watch --count 1 --no-gpus"] {
        assert!(shown(words).contains("CatchingUp"), "{words}");
    }
    assert!(shown("jobs --by namespace").contains("\n  catching up  "));
    for words in ["jobs --json", "describe gpt --json", "checkpoints gpt --json"] {
        assert!(shown(words).contains(r#""catchingUp": true"#), "{words}");
    }
    for words in ["jobs --csv", "describe gpt --table summary --csv"] {
        assert_eq!(csv_rows(&shown(words))[0]["catchingUp"], "true", "{words}");
    }
    assert_eq!(csv_rows(&shown("jobs --by namespace --csv"))[0]["catchingUpJobCount"], "1");
    assert_eq!(shown("jobs --state succeeded"), "", "only the note mentions it");

    let mut pick = command("checkpoints gpt --latest --json");
    let pick = pick.args(["--agent", &agent.address]).stdout(Stdio::piped()).spawn().unwrap();
    backlog.end();
    let picked: Value = serde_json::from_slice(&pick.wait_with_output().unwrap().stdout).unwrap();
    assert_eq!(picked["checkpoints"][0]["step"], 100);

    let job = agent.wait_for_job("status", "Succeeded");
    assert!(job.get("catchingUp").is_none() && !has_caveat(&job, "catching up"), "{job}");
    assert_eq!(agent.metric("goodput_job_step"), Some(100.0));
    assert_eq!(agent.metric("goodput_job_catching_up"), None);
    assert_eq!(agent.metric("goodput_agent_jobs_catching_up"), Some(0.0));
    assert_eq!(run_against(&agent.address, "jobs --all").err, "");
}

#[test]
fn a_step_from_the_middle_of_a_backlog_is_never_shown_as_current() {
    const STEPS: u32 = 20_000;
    let directory = tempfile::tempdir().unwrap();
    let mut job = Megatron::starting(500_000);
    append(&directory.path().join(POD), job.steps(STEPS));
    let agent = Agent::listening(&mut Agent::command(directory.path()));
    let follow = |before: Option<u32>, after: u32| {
        wait_for("the end of the backlog", || {
            let job = agent.jobs().pop().filter(|job| job["catchingUp"] != true)?;
            let step = job["currentStep"].as_u64().unwrap() as u32;
            assert!(Some(step) == before || step == after, "step {step} is shown as current");
            (step == after).then_some(())
        });
    };
    follow(None, STEPS);

    agent.process.signal(Signal::SIGSTOP);
    append(&directory.path().join(POD), job.steps(STEPS));
    agent.process.signal(Signal::SIGCONT);
    follow(Some(STEPS), 2 * STEPS);
}

#[test]
fn a_job_that_looks_finished_but_is_catching_up_is_still_listed() {
    let fake_agent =
        FakeAgent::busy(&[(r#""status":"Failed""#, r#""status":"Failed","catchingUp":true"#)]);
    let rows = csv_rows(&run_against(&fake_agent.address, "jobs --name vit-large --csv").text());
    assert_eq!([&rows[0]["catchingUp"], &rows[0]["endTime"]], ["true", ""]);
}

#[test]
fn a_checkpoint_is_picked_only_once_the_job_has_caught_up() {
    let answers = std::sync::atomic::AtomicU64::new(0);
    let fake_agent = FakeAgent::answering(move |route| {
        let is_behind = answers.fetch_add(1, std::sync::atomic::Ordering::Relaxed) < 2;
        let path = if is_behind { "/old" } else { "/new" };
        let job = json!({
            "id": "1", "name": "gpt", "catchingUp": is_behind,
            "detail": {"checkpoints": [{"id": "a", "step": 1, "path": path, "inferred": false, "lost": false, "values": {}}]},
        });
        let body = if route == "/api/v1/jobs" { json!({"jobs": [job]}) } else { job };
        ("200 OK".to_owned(), body.to_string())
    });
    assert_eq!(
        run_against(&fake_agent.address, "checkpoints gpt --latest --quiet").text(),
        "/new\n"
    );
}
