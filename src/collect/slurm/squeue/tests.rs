//! `squeue`'s output in the forms of Slurm 22.05, 23.02 and 25.11. Each form follows that
//! release's `src/squeue/print.c`.

use std::path::PathBuf;

use super::*;
use crate::model::event::Reason;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Release {
    V22_05,
    V23_02,
    V25_11,
}
use Release::*;

const RELEASES: [Release; 3] = [V22_05, V23_02, V25_11];

/// Returns the line for a running job, with the fields in `changed` replaced.
fn row(release: Release, changed: &[(&str, &str)]) -> String {
    let default = |field| match (field, release) {
        ("JobID" | "ArrayJobID", _) => "42",
        ("ArrayTaskID" | "HetJobID" | "tres-per-node", _) => "N/A",
        ("UserID" | "GroupID", _) => "1000",
        ("UserName", _) => "ada",
        ("Account" | "Comment", _) => "(null)",
        ("State", _) => "RUNNING",
        ("StartTime", _) => "1770000000",
        ("EndTime", _) => "1770003600",
        ("exit_code", V22_05) => "0",
        ("exit_code", _) => "0:0",
        ("RestartCnt", _) => "0",
        // A field that `squeue` does not know is empty.
        ("SLUID", V22_05 | V23_02) => "",
        ("SLUID", V25_11) => "s5K1KKYAYG5D00",
        ("BatchHost", _) => "gpu01",
        ("tres-alloc", _) => "cpu=8,mem=64G,node=2,billing=8",
        ("Name", _) => "train",
        ("WorkDir", _) => "/work",
        ("STDOUT" | "STDERR", V22_05 | V23_02) => "/work/slurm-42.out",
        ("STDOUT", V25_11) => "slurm-%j.out",
        ("STDERR", V25_11) => "(null)",
        _ => panic!("no value for {field}"),
    };
    let value = |field| changed.iter().find(|(name, _)| *name == field).map(|(_, value)| *value);
    FIELDS.map(|field| format!("{}|", value(field).unwrap_or_else(|| default(field)))).concat()
        + "\n"
}

fn job_42(output: &str) -> BatchJob {
    whole_job(42, parse_rows(output.as_bytes(), "|")).unwrap()
}

#[test]
fn an_exit_code_is_a_wait_status_in_22_05_and_a_code_and_a_signal_later() {
    for (state, wait_status, pair, code, reason) in [
        ("COMPLETED", "0", "0:0", Some(0), None),
        ("FAILED", "256", "1:0", Some(1), Some(Reason::Unknown)),
        ("FAILED", "9", "0:9", Some(137), Some(Reason::Killed)),
        ("FAILED", "35072", "137:0", Some(137), Some(Reason::Killed)),
        // The wait status also says that a core was dumped.
        ("FAILED", "139", "0:11", Some(139), Some(Reason::Unknown)),
        ("TIMEOUT", "15", "0:15", Some(143), Some(Reason::TimeLimit)),
        // Slurm has no exit code, which it writes as its `NO_VAL` or not at all.
        ("NODE_FAIL", "-2", "", None, Some(Reason::Hardware)),
    ] {
        for release in RELEASES {
            let printed = if release == V22_05 { wait_status } else { pair };
            let exit = job_42(&row(release, &[("State", state), ("exit_code", printed)])).exit();
            let exit = exit.unwrap();
            let found = (exit.code, exit.failure.map(|failure| failure.reason));
            assert_eq!(found, (code, reason), "{release:?} {printed}");
        }
    }
}

#[test]
fn a_running_jobs_end_time_is_its_deadline_and_is_checked_a_few_times() {
    let started = 1_770_000_000.0;
    for release in RELEASES {
        for (changed, deadline, next_check) in [
            (&[][..], Some(3600.0), Some(300.0)),
            (&[("EndTime", "1770086400")], Some(86_400.0), Some(5400.0)),
            // `squeue` prints this for a job with no time limit.
            (&[("EndTime", "NONE")], None, None),
            (&[("State", "COMPLETED")], None, None),
        ] {
            let job = job_42(&row(release, changed));
            let found = [job.deadline(), super::super::time_limit::next_check(&job, started)];
            let found = found.map(|at| at.map(|at| at - started));
            assert_eq!(found, [deadline, next_check], "{release:?} {changed:?}");
        }
    }
}

#[test]
fn gpus_come_from_the_allocation_or_else_from_the_request() {
    for release in RELEASES {
        let request = if release == V25_11 { "gres/gpu:h100:8" } else { "gres:gpu:h100:8" };
        let allocation = "cpu=8,node=2,gres/gpu=12,gres/gpu:h100=12";
        for (changed, want) in [
            (&[][..], None),
            (&[("tres-per-node", request)], Some(16)),
            (&[("tres-per-node", request), ("tres-alloc", allocation)], Some(12)),
        ] {
            assert_eq!(job_42(&row(release, changed)).gpus, want, "{release:?} {changed:?}");
        }
    }
}

#[test]
fn a_heterogeneous_job_has_the_gpus_of_all_its_components() {
    for release in RELEASES {
        let component = |id, allocation| {
            row(release, &[("JobID", id), ("HetJobID", "42"), ("tres-alloc", allocation)])
        };
        let rows = [
            component("43", "node=7,gres/gpu=56"),
            component("42", "node=1,gres/gpu=8"),
            component("44", "cpu=4,node=1"),
            // `--jobs` also gives the other tasks of an array.
            row(release, &[("JobID", "45"), ("ArrayTaskID", "1"), ("tres-alloc", "gres/gpu=1")]),
        ];
        assert_eq!(job_42(&rows.concat()).gpus, Some(64), "{release:?}");
    }
}

#[test]
fn the_restart_count_and_the_sluid_are_placeholders_from_25_11() {
    let pattern = "/logs/%j-%2r-%S.out";
    for (release, want) in [
        (V22_05, "/logs/42-%2r-%S.out"),
        (V23_02, "/logs/42-%2r-%S.out"),
        (V25_11, "/logs/42-03-s5K1KKYAYG5D00.out"),
    ] {
        let changed = [("RestartCnt", "3"), ("STDOUT", pattern), ("STDERR", pattern)];
        let paths = job_42(&row(release, &changed)).output_paths(|_| false);
        assert_eq!(paths, [PathBuf::from(want)], "{release:?}");
    }
}

#[test]
fn a_job_with_no_output_option_writes_the_default_file() {
    for release in RELEASES {
        let mut task = vec![("ArrayJobID", "40"), ("ArrayTaskID", "7")];
        task.extend((release == V25_11).then_some(("STDOUT", "slurm-%A_%a.out")));
        for (changed, want) in [(&[][..], "/work/slurm-42.out"), (&task, "/work/slurm-40_7.out")] {
            let paths = job_42(&row(release, changed)).output_paths(|_| false);
            assert_eq!(paths, [PathBuf::from(want)], "{release:?}");
        }
    }
}
