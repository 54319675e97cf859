//! The worked example in the manual's page on accounting, checked field by field.

use serde_json::json;

use super::script::{OOM, Rank, Script};

#[test]
fn the_worked_example_matches_to_the_second() {
    for two_pods in [false, true] {
        let mut script = Script::new();
        script.two_pods = two_pods;
        script.start(60.0, 0).train_to(50).save(20.0).train_to(80).wait(5.0).print(Rank::Last, OOM);
        script
            .new_pods(120.0)
            .start(90.0, 50)
            .train_to(69)
            .one_step(310.0)
            .train_to(100)
            .finish_training();
        let job =
            serde_json::to_value(script.wait(5.0).print(Rank::First, "exiting").job().job).unwrap();

        let want = json!({
            "status": "Succeeded", "trainingTime": 1900.0, "productiveTime": 1000.0, "lostWorkTime": 305.0,
            "startupTime": 60.0, "rescheduleTime": 120.0, "resumeTime": 90.0, "checkpointSaveTime": 20.0,
            "evaluationTime": 0.0, "stallTime": 300.0, "shutdownTime": 5.0, "avgStepTime": 10.0,
            "firstStep": 1, "currentStep": 100, "highestStep": 100, "stepReports": 130, "pendingInterruption": null,
            "checkpoints": [{"step": 50, "timestamp": "2026-03-01T10:09:40Z", "path": "/ckpt", "saveDuration": 20.0, "inferred": false, "diverged": false}],
            "interruptions": [{
                "reason": "oom", "lastStep": 80, "checkpointStep": 50, "gpu": null, "gpuSeconds": null, "gpuCost": null, "tCh": 305.0, "tStall": 0.0, "missingRanks": [], "missingRanksEvidence": null, "tRe": 120.0, "tRm": 90.0, "cost": 515.0,
                "tCheckpoint": "2026-03-01T10:09:40Z", "tInterrupt": "2026-03-01T10:14:45Z",
                "tScheduled": "2026-03-01T10:16:45Z", "tResumed": "2026-03-01T10:18:15Z",
                "node": if two_pods { "node-1" } else { "node-0" }, "rank": 3, "evidence": OOM.strip_prefix("[rank3]: "),
            }],
            "caveats": [], "confidence": "measured",
        });
        for (field, value) in want.as_object().unwrap() {
            assert_eq!(&job[field], value, "{field}");
        }
        for (field, ratio) in [
            ("goodput", 1000.0 / 1900.0),
            ("runtimeGoodput", 1305.0 / 1780.0),
            ("schedulingGoodput", 1780.0 / 1900.0),
        ] {
            assert!((job[field].as_f64().unwrap() - ratio).abs() < 1e-9, "{field}");
        }
    }
}
