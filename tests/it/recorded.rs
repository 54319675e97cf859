//! Real jobs, against the record that each kept of itself.

use std::fs;

use serde_json::Value;

use crate::common::*;

fn cases() -> Vec<String> {
    let folders =
        fs::read_dir(recorded("")).unwrap().flatten().filter(|entry| entry.path().is_dir());
    let cases: Vec<String> =
        folders.map(|entry| entry.file_name().into_string().unwrap()).collect();
    assert!(cases.len() > 10);
    cases
}

#[test]
fn each_recording_is_within_two_points_of_its_truth() {
    for case in cases() {
        let truth: Value =
            serde_json::from_slice(&fs::read(recorded(&case).join("truth.json")).unwrap()).unwrap();
        let [job] = &report(&recorded(&case).join("pods"))[..] else { panic!("{case} is one job") };
        let number = |value: &Value| value.as_f64().unwrap();
        let wall = number(&truth["wall_seconds"]);
        let off = |categories: &[&str]| {
            let own = CATEGORIES.iter().filter(|(category, _)| categories.contains(category));
            own.map(|(category, field)| {
                100.0 * (number(&job[field]) - number(&truth["seconds"][category])) / wall
            })
            .sum::<f64>()
        };
        if truth["framework"] == "keras" {
            assert!(job["caveats"][0].as_str().unwrap().contains("counted as productive"));
            assert!(
                off(&["productive", "lost_work", "checkpoint", "evaluation"]).abs() < 3.0,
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
            assert!(off(group).abs() < 2.0, "{case}: {group:?} is {:.1} points off", off(group));
        }
        // DeepSpeed prints nothing at its end.
        let status = if truth["framework"] == "deepspeed" {
            "training"
        } else {
            truth["status"].as_str().unwrap()
        };
        assert_eq!(job["status"].as_str().unwrap().to_lowercase(), status, "{case}");

        let list = |of: &Value, field: &str| {
            of.as_array().unwrap().iter().map(|each| each[field].clone()).collect::<Vec<_>>()
        };
        let reasons = list(&truth["interruptions"], "reason");
        assert_eq!(job["interruptionCount"], reasons.len(), "{case}");
        for (told, real) in list(&job["interruptions"], "reason").iter().zip(&reasons) {
            assert!(
                told == real || (told == "unknown" && real != "oom" && real != "exception"),
                "{case}: {told} for {real}"
            );
        }
        assert_eq!(
            job["checkpointCount"],
            truth["checkpoints"].as_array().unwrap().len(),
            "{case}"
        );
        if !job["currentStep"].is_null() {
            assert_eq!(
                Value::from(list(&job["checkpoints"], "step")),
                truth["checkpoints"],
                "{case}"
            );
            assert_eq!(
                list(&job["interruptions"], "checkpointStep"),
                list(&truth["interruptions"], "restored_step"),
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
            // With no end marker, its time goes on.
            assert_eq!(
                (&live["currentStep"], &live["interruptions"]),
                (&reported["currentStep"], &reported["interruptions"])
            );
            continue;
        }
        assert_eq!(live["status"], if is_waiting { "PendingRestart" } else { "Succeeded" });
        let settled = |field: &str| {
            CATEGORIES.iter().any(|(name, own)| *own == field && *name != "reschedule")
        };
        for (field, value) in
            reported.as_object().unwrap().iter().filter(|(field, _)| !is_waiting || settled(field))
        {
            assert_eq!(&live[field], value, "{field} of {}", live["name"]);
        }
    }
}

#[test]
fn a_recording_saved_as_plain_files_keeps_its_story() {
    for case in cases() {
        let story = |job: &Value| {
            let restored = job["interruptions"]
                .as_array()
                .unwrap()
                .iter()
                .map(|each| each["checkpointStep"].clone());
            (job["status"].clone(), job["currentStep"].clone(), restored.collect::<Vec<_>>())
        };
        let want = story(&report(&recorded(&case).join("pods"))[0]);
        // With neither numbers nor times, two files cannot be lined up at all.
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
                report(directory.path()).iter().map(story).collect::<Vec<_>>(),
                std::slice::from_ref(&want),
                "{case}, split: {is_split}"
            );
        }
    }
}
