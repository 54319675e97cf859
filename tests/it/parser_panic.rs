//! A panic in the parser must affect only the log that caused it, in each command that parses logs.
//!
//! Only a debug build can be made to panic; see `common::panicking`. The same is tested for the
//! journal and Slurm in their modules.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::common::megatron::{DONE, Megatron, POD, START, step};
use crate::common::panicking::{CAVEAT, LINE, profiles};
use crate::common::*;

const OTHER_POD: &str = "web_other-x7k2p_u2/main/0.log";

fn job_named<'a>(jobs: &'a [Value], name: &str) -> &'a Value {
    jobs.iter().find(|job| job["name"] == name).unwrap()
}

#[test]
fn the_agent_stops_parsing_only_that_log_and_does_not_panic_again_after_a_restart() {
    let [pods, state] = [0; 2].map(|_| tempfile::tempdir().unwrap());
    let profiles = profiles();
    let [mut faulty, mut other] = [0; 2].map(|_| Megatron::starting(9000));
    let start = || {
        let mut command = Agent::with_state(pods.path(), state.path());
        Agent::start(command.arg("--profiles").arg(profiles.path()))
    };
    let log = faulty.line(0, START) + &faulty.steps(10) + &faulty.line(0, LINE) + &faulty.steps(5);
    append(&pods.path().join(POD), log);
    for panics in [1, 0] {
        let mut agent = start();
        append(&pods.path().join(POD), faulty.line(0, LINE) + &faulty.steps(5));
        append(&pods.path().join(OTHER_POD), other.steps(20));
        let unharmed = agent.wait_for_job("currentStep", other.step);
        assert!(!has_caveat(&unharmed, CAVEAT), "{unharmed}");

        let jobs = agent.jobs();
        let job = job_named(&jobs, "gpt");
        assert_eq!(
            json!([job["currentStep"], job["status"], job["alerts"], job["stallTime"]]),
            json!([10, "Training", ["blind"], 0.0])
        );
        assert!(job["productiveTime"] == 100.0 && has_caveat(job, CAVEAT), "{job}");
        assert_eq!(
            agent.metric_with_label("goodput_agent_drops_total", "parser_panic"),
            panics as f64
        );
        assert_eq!(agent.get("/readyz").0, 200);
        assert!(agent.process.terminate().success());
        let log = agent.process.stderr();
        assert_eq!(log.matches("panicked at").count(), panics, "{log}");
        assert_eq!(log.matches("the parser failed").count(), panics, "{log}");
    }
}

#[test]
fn report_accounts_for_the_other_files_and_for_what_came_before_the_line() {
    let logs = tempfile::tempdir().unwrap();
    let profiles = profiles();
    let mut job = Megatron::starting(9000);
    let first = job.steps(10);
    let rest = job.steps(5) + &job.line(0, DONE);
    append(&logs.path().join("faulty.log"), format!("{first}{LINE}\n{rest}"));
    append(&logs.path().join("other.log"), format!("{first}{rest}"));
    append(&logs.path().join("unknown.log"), format!("{LINE}\n{first}"));
    let mut command = goodput();
    command.arg("report").arg(logs.path()).arg("--profiles").arg(profiles.path());
    let jobs = jobs(&mut command);
    let step_and_caveat = |name| {
        let job = job_named(&jobs, name);
        (job["currentStep"].clone(), has_caveat(job, CAVEAT))
    };
    assert_eq!(
        [step_and_caveat("faulty"), step_and_caveat("other")],
        [(json!(10), true), (json!(15), false)]
    );
    let warnings = String::from_utf8(command.output().unwrap().stderr).unwrap();
    assert!(warnings.contains("unknown.log") && !warnings.contains("other.log"), "{warnings}");
}

#[test]
fn run_passes_on_all_output_and_the_exit_code_and_still_reports() {
    let directory = tempfile::tempdir().unwrap();
    let profiles = profiles();
    let json = directory.path().join("a.json");
    let text = format!("{}\n{}\n{LINE}\n{}\n", step(1), step(2), step(3));
    let mut command: Command = goodput();
    command.args(["run", "--profiles"]).arg(profiles.path()).arg("--json").arg(&json);
    let output =
        command.args(["--", "/bin/sh", "-c", "printf %s \"$0\"; exit 7", &text]).output().unwrap();
    assert_eq!((output.status.code(), output.stdout), (Some(7), text.into_bytes()));
    let job = &serde_json::from_slice::<Value>(&fs::read(json).unwrap()).unwrap()["jobs"][0];
    assert!(job["currentStep"] == 2 && has_caveat(job, CAVEAT), "{job}");
}
