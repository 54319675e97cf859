//! Accuracy on recordings of real training jobs. Each job in `tests/recorded` measured its own
//! phases while it ran, and wrote them to `truth.json`.

use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::common::*;

fn cases() -> Vec<String> {
    let entries = fs::read_dir(recorded("")).unwrap().flatten();
    let directories = entries.filter(|entry| entry.path().join("truth.json").exists());
    let cases: Vec<String> =
        directories.map(|entry| entry.file_name().into_string().unwrap()).collect();
    assert!(cases.len() > 10);
    cases
}

fn truth(case: &str) -> Value {
    serde_json::from_slice(&fs::read(recorded(case).join("truth.json")).unwrap()).unwrap()
}

fn has_code(job: &Value, code: &str) -> bool {
    job["caveatDetails"].as_array().unwrap().iter().any(|caveat| caveat["code"] == code)
}

/// Appends a recording's lines to `job.out` without the runtime's timestamps. If `is_split`, those
/// of stderr go to `job.err`.
fn write_plain_files(case: &str, directory: &Path, is_split: bool) {
    for (_, log) in recorded_logs(case) {
        for record in log.split(|byte| *byte == b'\n').filter(|record| !record.is_empty()) {
            let [_, stream, tag, text] =
                record.splitn(4, |byte| *byte == b' ').collect::<Vec<_>>()[..]
            else {
                panic!()
            };
            let file = if is_split && stream == b"stderr" { "job.err" } else { "job.out" };
            append(&directory.join(file), [text, if tag == b"F" { b"\n" } else { b"" }].concat());
        }
    }
}

/// Prints the table in the Accuracy section of `docs/reference/accounting.md`.
#[test]
fn a_measured_goodput_is_within_one_and_a_half_points_and_most_recordings_are_measured() {
    #[derive(Default)]
    struct Errors {
        measured: Vec<f64>,
        estimated: Vec<f64>,
        unknown: usize,
    }
    let [mut container, mut timestamped, mut bare] = <[Errors; 3]>::default();
    for case in cases() {
        let add = |errors: &mut Errors, job: &Value| {
            let Some(goodput) = job["goodput"].as_f64() else {
                errors.unknown += 1;
                return;
            };
            let points = 100.0 * (goodput - truth(&case)["goodput"].as_f64().unwrap()).abs();
            if job["confidence"] == "measured" {
                assert!(points <= 1.5, "{case} on {}: {points:.1} points off", job["timeBasis"]);
                errors.measured.push(points);
            } else {
                assert!(job["confidence"] == "estimated" && job["caveats"][0].is_string());
                errors.estimated.push(points);
            }
        };
        add(&mut container, &report(&recorded(&case).join("pods"))[0]);
        let directory = tempfile::tempdir().unwrap();
        write_plain_files(&case, directory.path(), false);
        let job = &report(directory.path())[0];
        add(if job["timeBasis"] == "framework" { &mut timestamped } else { &mut bare }, job);
    }

    let summary = |errors: &[f64]| {
        let mut sorted = errors.to_vec();
        sorted.sort_by(f64::total_cmp);
        let Some(worst) = sorted.last() else { return "0 | ".to_owned() };
        format!("{} | {:.1}, {worst:.1}", sorted.len(), sorted[sorted.len() / 2])
    };
    for (input, Errors { measured, estimated, unknown }) in [
        ("container logs", &container),
        ("plain files with timestamps", &timestamped),
        ("plain files without", &bare),
    ] {
        println!("| {input} | {} | {} | {unknown} |", summary(measured), summary(estimated));
    }
    assert!(2 * container.measured.len() > cases().len());
}

#[test]
fn each_recording_is_within_two_percentage_points_of_its_truth() {
    for case in cases() {
        let truth = truth(&case);
        let [job] = &report(&recorded(&case).join("pods"))[..] else { panic!("{case} is one job") };
        let number = |value: &Value| value.as_f64().unwrap();
        let wall = number(&truth["wall_seconds"]);
        let error_points = |categories: &[&str]| {
            let selected = CATEGORIES.iter().filter(|(category, _)| categories.contains(category));
            selected
                .map(|(category, field)| {
                    100.0 * (number(&job[field]) - number(&truth["seconds"][category])) / wall
                })
                .sum::<f64>()
        };
        // Keras includes its checkpoints and validation in its steps.
        if truth["framework"] == "keras" {
            assert_eq!(job["confidence"], "estimated", "{case}");
            assert!(job["caveats"][0].as_str().unwrap().contains("as productive"), "{case}");
            assert!(
                error_points(&["productive", "lost_work", "checkpoint", "evaluation"]).abs() < 3.0,
                "{case}"
            );
            continue;
        }
        // A process that is slow to exit may print its last line seconds after it failed.
        let waits = if truth["framework"] == "lightning" {
            &[&["stall", "reschedule"][..]][..]
        } else {
            &[&["stall"][..], &["reschedule"]]
        };
        let others = [
            "productive",
            "lost_work",
            "startup",
            "resume",
            "checkpoint",
            "evaluation",
            "shutdown",
        ];
        for group in others.chunks(1).chain(waits.iter().copied()) {
            assert!(
                error_points(group).abs() < 2.0,
                "{case}: {group:?} is {:.1} points off",
                error_points(group)
            );
        }
        // These scripts print nothing at their end.
        let is_end_silent = ["accelerate-clean", "speechbrain-clean"].contains(&case.as_str());
        let status = if is_end_silent || has_code(job, "no_end_line") {
            "training"
        } else {
            truth["status"].as_str().unwrap()
        };
        assert_eq!(job["status"].as_str().unwrap().to_lowercase(), status, "{case}");

        let column = |array: &Value, field: &str| {
            array.as_array().unwrap().iter().map(|item| item[field].clone()).collect::<Vec<_>>()
        };
        let reasons = column(&truth["interruptions"], "reason");
        assert_eq!(job["interruptionCount"], reasons.len(), "{case}");
        for (reported_reason, true_reason) in
            column(&job["interruptions"], "reason").iter().zip(&reasons)
        {
            assert!(
                reported_reason == true_reason
                    || (reported_reason == "unknown"
                        && true_reason != "oom"
                        && true_reason != "exception"),
                "{case}: {reported_reason} for {true_reason}"
            );
        }
        assert_eq!(
            job["checkpointCount"],
            truth["checkpoints"].as_array().unwrap().len(),
            "{case}"
        );
        assert_eq!(job["diverged"], truth["diverged_step"].is_number(), "{case}");
        // Composer logs no checkpoints, so their steps are only inferred from its pauses.
        if !job["currentStep"].is_null() && truth["framework"] != "mosaicml" {
            // The truth numbers steps from 1, and timm from 0.
            let offset = u64::from(truth["framework"] == "timm");
            let steps = |array: &Value, field: &str| -> Vec<Value> {
                let steps = column(array, field).into_iter();
                steps.map(|step| step.as_u64().map(|step| step + offset).into()).collect()
            };
            assert_eq!(
                Value::from(steps(&job["checkpoints"], "step")),
                truth["checkpoints"],
                "{case}"
            );
            assert_eq!(
                steps(&job["interruptions"], "checkpointStep"),
                column(&truth["interruptions"], "restored_step"),
                "{case}"
            );
        }
    }
}

#[test]
fn the_agent_agrees_with_report_on_each_recording_written_piece_by_piece() {
    let directory = tempfile::tempdir().unwrap();
    let agent = Agent::start(&mut Agent::command(directory.path()));
    let logs: Vec<_> = cases().iter().flat_map(|case| recorded_logs(case)).collect();
    for piece in 0..8 {
        for (path, bytes) in &logs {
            append(
                &directory.path().join(path),
                &bytes[piece * bytes.len() / 8..(piece + 1) * bytes.len() / 8],
            );
        }
        let written =
            logs.iter().map(|(_, bytes)| (piece + 1) * bytes.len() / 8).sum::<usize>() as f64;
        wait_for("the piece to be read", || {
            (agent.metric("goodput_agent_bytes_total") == Some(written)).then_some(())
        });
        agent.jobs();
    }
    let live = agent.jobs();
    let reported = report(directory.path());
    assert_eq!(live.len(), reported.len());
    for (live, reported) in live.into_iter().map(without_nodes).zip(reported) {
        // The agent is still waiting for a failed job to come back.
        let is_waiting = reported["status"] == "Failed";
        if reported["status"] == "Training" {
            // The log has no end-of-training line, so the job's time keeps growing in the agent.
            assert_eq!(
                (&live["currentStep"], &live["interruptions"]),
                (&reported["currentStep"], &reported["interruptions"])
            );
            continue;
        }
        assert_eq!(live["status"], if is_waiting { "PendingRestart" } else { "Succeeded" });
        let is_final = |field: &str| {
            CATEGORIES
                .iter()
                .any(|(name, json_field)| *json_field == field && *name != "reschedule")
        };
        for (field, value) in
            reported.as_object().unwrap().iter().filter(|(field, _)| !is_waiting || is_final(field))
        {
            assert_eq!(&live[field], value, "{field} of {}", live["name"]);
        }
    }
}

#[test]
fn a_recording_without_runtime_timestamps_gives_the_same_status_and_restores() {
    for case in cases() {
        let summary = |job: &Value| {
            let restored = job["interruptions"]
                .as_array()
                .unwrap()
                .iter()
                .map(|interruption| interruption["checkpointStep"].clone());
            (job["status"].clone(), job["currentStep"].clone(), restored.collect::<Vec<_>>())
        };
        let want = summary(&report(&recorded(&case).join("pods"))[0]);
        // Without step numbers or timestamps, stdout and stderr cannot be merged from two files.
        // Nor can they for SpeechBrain, whose epochs are on stdout and whose bars are on stderr.
        let is_one_file = want.1.is_null() || truth(&case)["framework"] == "speechbrain";
        let layouts = if is_one_file { &[false][..] } else { &[false, true] };
        for &is_split in layouts {
            let directory = tempfile::tempdir().unwrap();
            write_plain_files(&case, directory.path(), is_split);
            assert_eq!(
                report(directory.path()).iter().map(summary).collect::<Vec<_>>(),
                std::slice::from_ref(&want),
                "{case}, split: {is_split}"
            );
        }
    }
}
