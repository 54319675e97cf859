//! Runs `goodput doctor` with the settings of an agent's command, and asserts on its checks.

use std::process::Command;

use serde_json::Value;

/// The checks that `goodput doctor --json` printed.
pub struct Diagnosis(Vec<Value>);

/// Returns the `goodput doctor` command that has the same flags and environment as `agent`.
pub fn doctor_command(agent: &Command) -> Command {
    let mut doctor = Command::new(agent.get_program());
    doctor.env_clear().envs(agent.get_envs().filter_map(|(name, value)| Some((name, value?))));
    doctor.args(agent.get_args().map(|arg| if arg == "agent" { "doctor".as_ref() } else { arg }));
    doctor
}

/// Runs `goodput doctor` in place of `agent`, and returns its checks.
///
/// Asserts what holds for every diagnosis: warnings and failures have a fix and other checks have
/// none, and the exit code is 1 exactly if a check failed.
#[track_caller]
pub fn diagnose(agent: &Command) -> Diagnosis {
    let output = doctor_command(agent).arg("--json").output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout)
        .unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr)));
    let checks = report["checks"].as_array().unwrap().clone();
    for check in &checks {
        let needs_a_fix = check["outcome"] == "failed" || check["outcome"] == "warning";
        assert_eq!(
            check["fix"].as_str().is_some_and(|fix| !fix.is_empty()),
            needs_a_fix,
            "{check}"
        );
    }
    let has_failed = checks.iter().any(|check| check["outcome"] == "failed");
    assert_eq!(
        (output.status.code(), &report["ok"]),
        (Some(has_failed.into()), &(!has_failed).into())
    );
    Diagnosis(checks)
}

impl Diagnosis {
    /// Asserts that a check has this name and outcome, and `words` in its `seen` or `fix` field.
    #[track_caller]
    pub fn has(&self, name: &str, outcome: &str, words: &str) -> &Self {
        let mentions =
            |check: &Value, field| check[field].as_str().is_some_and(|text| text.contains(words));
        let is_match = |check: &Value| {
            check["name"] == name
                && check["outcome"] == outcome
                && (mentions(check, "seen") || mentions(check, "fix"))
        };
        assert!(self.0.iter().any(is_match), "no {name}, {outcome}, {words:?} in\n{}", self.text());
        self
    }

    /// Asserts that no check failed. Warnings are allowed.
    #[track_caller]
    pub fn passes(&self) -> &Self {
        assert!(self.0.iter().all(|check| check["outcome"] != "failed"), "{}", self.text());
        self
    }

    pub fn text(&self) -> String {
        self.0.iter().map(|check| format!("{check}\n")).collect()
    }
}
