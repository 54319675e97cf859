//! Each view at several terminal widths, against the golden files in `tests/golden`, and the
//! README's picture of a report.
//!
//! `UPDATE_GOLDEN=1` rewrites those files.

use std::fs;
use std::path::Path;

use serde_json::json;

use super::fake_agent::FakeAgent;
use super::{Outcome, agent_with_tuning_job, command};
use crate::common::{Agent, append};

#[track_caller]
fn assert_golden(path: &str, text: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(path);
    if std::env::var_os("UPDATE_GOLDEN").is_some() {
        fs::write(&path, text).unwrap();
    }
    let hint = "if this is right now, run: UPDATE_GOLDEN=1 cargo test --test it views::golden::";
    assert!(fs::read_to_string(&path).unwrap() == text, "{path:?}: {hint}\n{text}");
}

/// Runs each command at the given terminal width, asserts that its output fits, and compares all
/// output with the golden file `name`.
#[track_caller]
pub fn assert_golden_screens(name: &str, address: &str, commands: &[(usize, &str)]) {
    let render = |(width, words): &(usize, &str)| {
        let mut command = command(words);
        let Outcome { out, err, .. } =
            Outcome::run(command.env("COLUMNS", width.to_string()).env("GOODPUT_AGENT", address));
        let mut lines = out.lines().filter(|line| !line.ends_with("UTC, every 2s"));
        let fits = |line: &str| line.chars().count() <= *width;
        let is_uncut = words.contains("--wide") || words.contains("--csv");
        assert!(is_uncut || lines.clone().all(fits), "{words} at {width}:\n{out}");
        let shown: String = lines.by_ref().map(|line| format!("{line}\n")).collect();
        format!("$ COLUMNS={width} goodput {words}\n{err}{shown}")
    };
    let text = commands.iter().map(render).collect::<Vec<_>>().join("\n");
    assert_golden(&format!("tests/golden/{name}.txt"), &text);
}

#[test]
fn jobs_matches_its_golden_file() {
    let commands = [
        (120, "jobs"),
        (120, "jobs --all --sort goodput"),
        (80, "jobs --all --sort goodput --reverse --limit 2 --owner-label team"),
        (100, "jobs --namespace llm --show gpus,description"),
        (80, "jobs --state failed,stalled --wide"),
        (80, "jobs --all --label team=perception --quiet"),
        (80, "jobs --name *-model --alerting --owner user7 --node gpu-17"),
        (80, "jobs --name vit*"),
        (80, "jobs --label colour"),
        (40, "jobs"),
    ];
    assert_golden_screens("jobs", &FakeAgent::busy(&[]).address, &commands);
}

#[test]
fn a_data_bound_job_matches_its_golden_file() {
    let directory = tempfile::tempdir().unwrap();
    let mut log = String::new();
    for step in 0..=120 {
        let event = match step {
            0 => json!({"goodput_event": "start", "gpus": 8}),
            _ => json!({
                "goodput_event": "step", "step": step, "total_steps": 120, "data_time": 4,
                "tokens_per_step": 500_000, "mfu": 0.25,
            }),
        };
        let seconds = 10 * step + 5 * (step - 60).max(0);
        log +=
            &format!("2026-03-01T10:{:02}:{:02}Z stdout F {event}\n", seconds / 60, seconds % 60);
    }
    log += "2026-03-01T10:25:01Z stdout F {\"goodput_event\": \"end\"}\n";
    append(&directory.path().join("nlp_slow_u1/main/0.log"), log);
    let agent = Agent::start(Agent::command(directory.path()).args(["--gpu-price", "2"]));
    agent.wait_for_job("status", "Succeeded");
    let commands = [
        (80, "jobs --all"),
        (120, "jobs --all --show throughput,mfu"),
        (80, "describe slow --table summary"),
        (40, "describe slow --table summary"),
    ];
    assert_golden_screens("speed", &agent.address, &commands);
}

#[test]
fn gpus_nodes_and_watch_match_their_golden_files() {
    let fake_agent = FakeAgent::busy(&[]);
    assert_golden_screens(
        "gpus",
        &fake_agent.address,
        &[(120, "gpus"), (80, "gpus"), (40, "gpus"), (80, "gpus --free")],
    );
    assert_golden_screens(
        "nodes",
        &fake_agent.address,
        &[(130, "nodes"), (80, "nodes"), (40, "nodes")],
    );
    assert_golden_screens(
        "watch",
        &fake_agent.address,
        &[(100, "watch --count 1"), (50, "watch --count 2 --no-gpus")],
    );
}

#[test]
fn metrics_matches_its_golden_file() {
    let commands = [
        (110, "metrics"),
        (80, "metrics pretrain-70b --job 3"),
        (80, "metrics reward-model --replica 1"),
        (50, "metrics reward-model --group launcher"),
        (80, "metrics pretrain-70b --replica 1"),
    ];
    assert_golden_screens("metrics", &FakeAgent::busy(&[]).address, &commands);
}

#[test]
fn describe_and_checkpoints_match_their_golden_files() {
    let directory = tempfile::tempdir().unwrap();
    let agent =
        agent_with_tuning_job(directory.path(), Path::new("/scratch/runs/tuning/checkpoints"));
    let commands = [
        (100, "describe tuning"),
        (100, "describe tuning --metrics --table steps"),
        (50, "describe tuning"),
    ];
    assert_golden_screens("describe", &agent.address, &commands);
    let commands = [
        (100, "checkpoints tuning"),
        (60, "checkpoints tuning --sort-by validation_loss --smaller-is-better"),
        (100, "checkpoints tunign"),
    ];
    assert_golden_screens("checkpoints", &agent.address, &commands);
}

#[test]
fn the_trials_table_matches_its_golden_file() {
    let directory = tempfile::tempdir().unwrap();
    let log = include_str!("../../samples/optuna.log");
    append(&directory.path().join("nlp_search_u1/main/0.log"), log);
    let agent = Agent::start(&mut Agent::command(directory.path()));
    agent.wait_for_job("currentStep", 5);
    assert_golden_screens(
        "trials",
        &agent.address,
        &[(100, "describe search --table trials"), (60, "describe search --table trials")],
    );
}

/// Each run of equally styled text gets an explicit position, so that the picture lines up in any
/// monospaced font.
#[test]
fn the_readmes_picture_is_the_demos_report() {
    const CELL: f64 = 8.4;
    let text = Outcome::run(command("demo").env("CLICOLOR_FORCE", "1")).text();
    let width = 80.0 * CELL + 40.0;
    let height = 19 * text.lines().count() + 36;
    let mut svg = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 {width} {height}\" width=\"{width}\" \
         font-family=\"ui-monospace,Menlo,Consolas,monospace\" font-size=\"14\">\n\
         <rect width=\"100%\" height=\"100%\" rx=\"8\" fill=\"#16181d\"/>\n"
    );
    for (row, line) in text.lines().enumerate() {
        let y = 32 + 19 * row;
        let mut column = 0;
        let line = format!("0m{line}");
        for (code, run) in line.split("\x1b[").map(|part| part.split_once('m').unwrap()) {
            let fill = match code {
                "1" => "#fff\" font-weight=\"bold",
                "2" => "#8b929e",
                "31" => "#f47067",
                "32" => "#57c66b",
                "33" => "#dcb442",
                "36" => "#4cc2d0",
                _ => "#d5d9e0",
            };
            let x = 20.0 + CELL * column as f64;
            column += run.chars().count();
            let eighths: Option<u32> = run
                .chars()
                .map(|c| ('█'..='▏').contains(&c).then(|| 8 - (c as u32 - '█' as u32)))
                .sum();
            svg += &match eighths {
                _ if run.trim().is_empty() => continue,
                Some(eighths) => format!(
                    "<rect x=\"{x:.1}\" y=\"{}\" width=\"{:.1}\" height=\"14\" fill=\"{fill}\"/>\n",
                    y - 12,
                    CELL * f64::from(eighths) / 8.0
                ),
                None => format!(
                    "<text x=\"{x:.1}\" y=\"{y}\" textLength=\"{:.1}\" fill=\"{fill}\">{}</text>\n",
                    CELL * run.chars().count() as f64,
                    run.replace('&', "&amp;").replace('<', "&lt;").replace(' ', "\u{a0}")
                ),
            };
        }
    }
    assert_golden("docs/report.svg", &(svg + "</svg>\n"));
}
