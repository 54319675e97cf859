//! `goodput checkpoints`, which picks and copies checkpoints, and the CSV files that `describe`,
//! `jobs` and `report` write.

use std::fs;

use super::{Outcome, agent_with_tuning_job, command, csv_rows, run_against};
use crate::common::{Agent, append};

#[test]
fn each_way_of_picking_a_checkpoint_gives_one_path_and_a_copy_is_complete() {
    let directory = tempfile::tempdir().unwrap();
    let checkpoint_directory = directory.path().join("saves");
    let copies = directory.path().join("copies");
    let agent = agent_with_tuning_job(directory.path(), &checkpoint_directory);
    let pick =
        |flags: &str| run_against(&agent.address, &format!("checkpoints tuning --quiet {flags}"));
    for (flags, step) in [
        ("--latest", 40),
        ("--step 30", 30),
        ("--best --sort-by validation_loss --smaller-is-better", 20),
        ("--best --sort-by validation_loss", 20),
        ("--best --sort-by validation_loss --larger-is-better", 10),
    ] {
        assert_eq!(
            pick(flags).text(),
            format!("{}/step-{step}\n", checkpoint_directory.display()),
            "{flags}"
        );
    }
    assert_eq!(
        pick("--best --sort-by validation_loss --larger-is-better --smaller-is-better").code,
        2
    );
    let redone = run_against(&agent.address, "checkpoints tuning --step 30 --json").json();
    assert_eq!(redone["checkpoints"][0]["values"]["validation_loss"], 2.25);
    pick("--step 31").assert_fails_with("the nearest is at step 30");
    pick("--id 12").assert_fails_with("no checkpoint's id starts with `12`");
    pick("--best --sort-by bleu").assert_fails_with("they have validation_loss");
    assert_eq!(
        ["--best", "--latest --step 1", "--output-dir x"].map(|flags| pick(flags).code),
        [2; 3]
    );

    let copy = format!("--latest --output-dir {}", copies.display());
    pick(&copy).assert_fails_with("where the job's storage is mounted");
    append(&checkpoint_directory.join("step-40/shards/0.pt"), "weights");
    std::os::unix::fs::symlink("shards/0.pt", checkpoint_directory.join("step-40/first")).unwrap();
    assert_eq!(pick(&copy).text(), format!("{}/step-40\n", copies.display()));
    assert_eq!(fs::read_to_string(copies.join("step-40/first")).unwrap(), "weights");
    assert!(
        copies.join("step-40/first").is_symlink() && fs::read_dir(&copies).unwrap().count() == 1
    );
    pick(&copy).assert_fails_with("already exists");
    pick(&format!("--latest --output-dir {}/step-40/in", checkpoint_directory.display()))
        .assert_fails_with("inside the checkpoint");
}

#[test]
fn a_value_of_unknown_direction_is_ranked_largest_first_with_a_note() {
    let directory = tempfile::tempdir().unwrap();
    let log = directory.path().join("a.log");
    for step in 1..=2 {
        let values = format!(r#""eval_accuracy": {step}, "eval_wer": {step}, "eval_mine": {step}"#);
        for (event, fields) in
            [("step", r#""loss": 1"#), ("eval_done", &values), ("save_done", r#""path": "/c""#)]
        {
            append(
                &log,
                format!(
                    "{{\"goodput_event\": \"{event}\", \"time\": {}, \"step\": {step}, {fields}}}\n",
                    1_772_359_200 + step
                ),
            );
        }
    }
    let agent = Agent::start(&mut Agent::command(&log));
    for (name, step, is_assumed) in
        [("eval_accuracy", 2, false), ("eval_wer", 1, false), ("eval_mine", 2, true)]
    {
        let outcome =
            run_against(&agent.address, &format!("checkpoints a --json --best --sort-by {name}"));
        assert_eq!(
            outcome.err.contains("assuming that the largest"),
            is_assumed,
            "{}",
            outcome.err
        );
        assert_eq!(outcome.json()["checkpoints"][0]["step"], step, "{name}");
    }
}

#[test]
fn a_checkpoint_that_was_saved_after_a_divergence_is_listed_but_never_picked() {
    let directory = tempfile::tempdir().unwrap();
    let log = directory.path().join("a.log");
    for step in 1..=8 {
        let loss = if step <= 4 { "1.5" } else { "NaN" };
        let time = 1_772_359_200 + 10 * step;
        for (event, field) in [
            ("step", format!(r#""loss": {loss}"#)),
            ("save_done", format!(r#""path": "/c/step-{step}""#)),
        ] {
            let fields = format!(r#""time": {time}, "step": {step}, {field}"#);
            append(&log, format!("{{\"goodput_event\": \"{event}\", {fields}}}\n"));
        }
    }
    let agent = Agent::start(&mut Agent::command(&log));
    let run = |flags: &str| run_against(&agent.address, &format!("checkpoints a {flags}"));
    assert_eq!(run("--quiet --latest").text(), "/c/step-4\n");
    run("--quiet --step 5").assert_fails_with("saved after the loss had diverged");
    let rows = csv_rows(&run("--csv").text());
    assert_eq!(rows.iter().filter(|row| row["diverged"] == "true").count(), 4);
}

#[test]
fn csv_files_hold_every_row_and_report_gives_the_same_csv_as_jobs() {
    let directory = tempfile::tempdir().unwrap();
    let agent = agent_with_tuning_job(directory.path(), "/c".as_ref());
    let tables = directory.path().join("tables");
    let paths = run_against(
        &agent.address,
        &format!("describe tuning --metrics --outdir {}", tables.display()),
    )
    .text();
    let files: Vec<_> =
        paths.lines().map(|path| csv_rows(&fs::read_to_string(path).unwrap())).collect();
    let [summary, attempts, interruptions, trials, steps] = &files[..] else { panic!("{paths}") };
    assert_eq!([summary, attempts, interruptions, trials].map(Vec::len), [1, 2, 1, 0]);
    assert_eq!([&interruptions[0]["reason"], &interruptions[0]["checkpointStep"]], ["oom", "20"]);
    let checkpoint_rows = steps.iter().filter(|row| row["saved"] == "true");
    let checkpoint_rows = checkpoint_rows.map(|row| {
        ["step", "validation.validation_loss", "lost"]
            .map(|key| row[key].as_str().unwrap())
            .join(" ")
    });
    let want = ["10 3 false", "20 1.5 false", "30 2.5 true", "30 2.25 false", "40 2 false"];
    assert_eq!(checkpoint_rows.collect::<Vec<_>>(), want);
    assert_eq!(steps[0]["metrics.learning_rate"], "0.0003");

    let report = |words: &str| {
        csv_rows(&Outcome::run(command(words).arg(directory.path().join("logs"))).text())
    };
    let mut listed = csv_rows(&run_against(&agent.address, "jobs --all --csv").text());
    let mut reported = report("report --csv");
    assert_eq!([listed[0]["nodes"].take(), reported[0]["nodes"].take()], ["node-a", ""]);
    assert_eq!(listed, reported);
    assert_eq!([&listed[0]["productiveTime"], &listed[0]["timeLeft"]], ["400.0", ""]);
    let period = "--csv --by namespace --until 2026-03-01T10:05Z";
    let groups = csv_rows(&run_against(&agent.address, &format!("jobs {period}")).text());
    assert_eq!(groups, report(&format!("report {period}")));
    assert_eq!([&groups[0]["key"], &groups[0]["interruptionCount"]], ["nlp", "0"]);
}
