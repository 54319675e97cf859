//! Keras counts its batches from the beginning after a resume, and only its epochs go on.

use serde_json::{Value, json};

use crate::common::event_writer::{EventWriter, file_name};
use crate::common::{append, goodput, jobs};

const STEPS_PER_EPOCH: i64 = 40;

/// Returns the current step and the restored steps of a job whose processes each begin with an
/// epoch, and take a number of steps.
fn steps_and_restores(processes: &[(i64, i64)]) -> Value {
    let directory = tempfile::tempdir().unwrap();
    let mut at = 1.79e9;
    for (pid, &(first_epoch, steps)) in (100..).zip(processes) {
        let path = directory.path().join("train").join(file_name(at, "trainer-0", pid));
        let mut writer = EventWriter::open(at);
        for step in (5..=steps).step_by(5) {
            at += 5.0;
            writer.scalar(at, step, "batch_loss", 1.0);
            if step % STEPS_PER_EPOCH == 0 {
                writer.scalar(at, first_epoch + step / STEPS_PER_EPOCH - 1, "epoch_loss", 1.0);
            }
        }
        append(&path, writer.bytes);
        at += 100.0;
    }
    let job = &jobs(goodput().args(["report", "--job", "keras"]).arg(directory.path()))[0];
    let interruptions = job["interruptions"].as_array().unwrap().iter();
    json!([
        job["currentStep"],
        Value::from_iter(interruptions.map(|found| found["checkpointStep"].clone()))
    ])
}

#[test]
fn the_first_epoch_of_a_process_says_how_many_steps_came_before_it() {
    for (case, processes, expected) in [
        ("the next epoch", &[(0, 140), (3, 80)][..], json!([200, [120]])),
        ("an earlier epoch", &[(0, 140), (2, 80)], json!([160, [80]])),
        ("twice", &[(0, 60), (1, 100), (3, 40)], json!([160, [40, 120]])),
        ("a death in the first epoch", &[(0, 140), (3, 20), (3, 80)], json!([200, [120, 120]])),
        ("from scratch", &[(0, 140), (0, 80)], json!([80, [0]])),
    ] {
        assert_eq!(steps_and_restores(processes), expected, "{case}");
    }
}
