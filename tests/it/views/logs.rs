//! `describe` and `checkpoints` on logs, and how they tell a path from a job.

use std::fs;
use std::io::ErrorKind;
use std::net::TcpListener;
use std::path::Path;

use super::{Outcome, agent_with_tuning_job, command, run_against, write_tuning_log};
use crate::common::{append, reserve_port};

/// Runs a command in `directory`, on a machine whose own agent does not run.
fn run_in(directory: &Path, words: &str) -> Outcome {
    let unused = format!("127.0.0.1:{}", reserve_port());
    Outcome::run(command(words).current_dir(directory).env("GOODPUT_LISTEN", unused))
}

/// Appends a finished training of two steps that starts at `minute`, and saves to `path`.
fn append_training(log: &Path, minute: u64, path: &str) {
    let events = [("start", 0), ("step", 1), ("step", 2), ("save_done", 2), ("end", 2)];
    for (index, (event, step)) in (0..).zip(events) {
        let time = 1_772_359_200 + 60 * minute + 10 * index;
        let fields = format!(r#""time": {time}, "step": {step}, "path": "{path}""#);
        append(log, format!("{{\"goodput_event\": \"{event}\", {fields}}}\n"));
    }
}

#[test]
fn a_path_gives_what_its_job_does_and_nothing_is_contacted() {
    let directory = tempfile::tempdir().unwrap();
    let agent = agent_with_tuning_job(directory.path(), "/c".as_ref());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let logs = directory.path().join("logs").display().to_string();
    for words in [
        "checkpoints JOB",
        "checkpoints JOB --json",
        "checkpoints JOB --latest --quiet",
        "checkpoints JOB --best --sort-by validation_loss --csv",
        "describe JOB --csv --metrics",
        "describe JOB --table steps --all-steps",
    ] {
        let of_job = run_against(&agent.address, &words.replace("JOB", "tuning")).text();
        assert_eq!(run_against(&address, &words.replace("JOB", &logs)).text(), of_job, "{words}");
    }
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);

    let withheld = run_against(&agent.address, "describe tuning --json --no-evidence").json();
    let interruption = &withheld["jobs"][0]["interruptions"][0];
    assert!(interruption["reason"] == "oom" && interruption["evidence"].is_null());
    let priced = run_in(directory.path(), "describe logs/ --json --gpu-price 2").json();
    assert!(priced["jobs"][0]["gpuCost"].as_f64() > Some(0.0));
    let log = fs::File::open(directory.path().join("logs/nlp_tuning_u1/main/0.log")).unwrap();
    let piped = Outcome::run(command("checkpoints - --latest --quiet").stdin(log));
    assert_eq!(piped.text(), "/c/step-40\n");
}

#[test]
fn a_name_that_is_both_a_job_and_a_directory_means_the_job() {
    let directory = tempfile::tempdir().unwrap();
    let agent = agent_with_tuning_job(directory.path(), "/agent".as_ref());
    let here = directory.path().join("here");
    for name in ["tuning", "nlp/tuning", "other"] {
        write_tuning_log(&here.join(name), "/disk".as_ref());
    }
    let latest = |name: &str, flags: &str| {
        run_in(&here, &format!("checkpoints {name} --latest --quiet{flags}"))
    };
    let with_agent = format!(" --agent {}", agent.address);
    for (name, flags, want) in [
        ("tuning", with_agent.as_str(), "/agent"),
        ("nlp/tuning", &with_agent, "/agent"),
        ("./tuning", &with_agent, "/disk"),
        ("tuning/", &with_agent, "/disk"),
        ("other", &with_agent, "/disk"),
        ("tuning", "", "/disk"),
    ] {
        assert_eq!(latest(name, flags).text(), format!("{want}/step-40\n"), "{name}{flags}");
    }
    let with_stopped_agent = format!(" --agent 127.0.0.1:{}", reserve_port());
    latest("tuning", &with_stopped_agent).assert_fails_with("write ./tuning");
    latest("trian.log", "").assert_fails_with("there is no file trian.log");
    latest("./missing", "").assert_fails_with("does not exist");
}

#[test]
fn of_several_jobs_in_a_path_each_listed_choice_picks_one() {
    let directory = tempfile::tempdir().unwrap();
    for (log, minute) in [("a/train.log", 0), ("b/train.log", 600), ("c/probe.log", 1200)] {
        append_training(
            &directory.path().join("runs").join(log),
            minute,
            &format!("/{}", &log[..1]),
        );
    }
    let run = |words: &str| run_in(directory.path(), words);
    assert_eq!(run("describe runs --json").json()["jobs"].as_array().unwrap().len(), 3);
    let refused = run("checkpoints runs --latest --quiet");
    assert!(refused.code == 1 && refused.out.is_empty() && refused.err.contains("runs::probe"));
    let choices = refused.err.split_whitespace().filter(|word| word.starts_with("runs::"));
    let mut picked = Vec::from_iter(
        choices.map(|choice| run(&format!("checkpoints {choice} --latest -q")).text()),
    );
    picked.sort();
    assert_eq!(picked, ["/a\n", "/b\n", "/c\n"]);
    run("checkpoints runs::train").assert_fails_with("holds 2 jobs that match `train`");
    run("describe runs::bert").assert_fails_with("holds no job called `bert`");
}

#[test]
fn of_the_trainings_in_one_file_the_latest_has_the_checkpoint_to_resume_from() {
    let directory = tempfile::tempdir().unwrap();
    append_training(&directory.path().join("train.log"), 0, "/first");
    append_training(&directory.path().join("train.log"), 600, "/second");
    let outcome = run_in(directory.path(), "checkpoints train.log --latest --quiet");
    assert!(outcome.err.contains("holds 2 jobs, so this is the latest"), "{}", outcome.err);
    assert_eq!(outcome.text(), "/second\n");
}
