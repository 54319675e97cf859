//! Accuracy on recordings of real training jobs. Each job in `tests/recorded` measured its own
//! phases while it ran, and wrote them to `truth.json`.

use std::fs;

use serde_json::Value;

use crate::common::*;

fn cases() -> Vec<String> {
    let directories =
        fs::read_dir(recorded("")).unwrap().flatten().filter(|entry| entry.path().is_dir());
    let cases: Vec<String> =
        directories.map(|entry| entry.file_name().into_string().unwrap()).collect();
    assert!(cases.len() > 10);
    cases
}

#[test]
fn each_recording_is_within_two_percentage_points_of_its_truth() {
    for case in cases() {
        let truth: Value =
            serde_json::from_slice(&fs::read(recorded(&case).join("truth.json")).unwrap()).unwrap();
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
        if truth["framework"] == "keras" {
            assert!(job["caveats"][0].as_str().unwrap().contains("counted as productive"));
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
        // DeepSpeed prints nothing at its end.
        let status = if truth["framework"] == "deepspeed" {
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
        if !job["currentStep"].is_null() {
            assert_eq!(
                Value::from(column(&job["checkpoints"], "step")),
                truth["checkpoints"],
                "{case}"
            );
            assert_eq!(
                column(&job["interruptions"], "checkpointStep"),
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
        let layouts = if want.1.is_null() { &[false][..] } else { &[false, true] };
        for &is_split in layouts {
            let directory = tempfile::tempdir().unwrap();
            for (_, log) in recorded_logs(&case) {
                for record in log.split(|byte| *byte == b'\n').filter(|record| !record.is_empty()) {
                    let [_, stream, tag, text] =
                        record.splitn(4, |byte| *byte == b' ').collect::<Vec<_>>()[..]
                    else {
                        panic!()
                    };
                    let file = if is_split && stream == b"stderr" { "job.err" } else { "job.out" };
                    append(
                        &directory.path().join(file),
                        [text, if tag == b"F" { b"\n" } else { b"" }].concat(),
                    );
                }
            }
            assert_eq!(
                report(directory.path()).iter().map(summary).collect::<Vec<_>>(),
                std::slice::from_ref(&want),
                "{case}, split: {is_split}"
            );
        }
    }
}
