//! `goodput doctor`, with the settings of an agent's command.

use std::process::Command;

use serde_json::Value;

pub struct Diagnosis(Vec<Value>);

pub fn instead_of(agent: &Command) -> Command {
    let mut doctor = Command::new(agent.get_program());
    doctor.env_clear().envs(agent.get_envs().filter_map(|(name, value)| Some((name, value?))));
    doctor.args(agent.get_args().map(|arg| if arg == "agent" { "doctor".as_ref() } else { arg }));
    doctor
}

/// Also checks what holds for every report.
#[track_caller]
pub fn diagnose(agent: &Command) -> Diagnosis {
    let output = instead_of(agent).arg("--json").output().unwrap();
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
    /// `words` are in what was seen, or in the fix.
    #[track_caller]
    pub fn has(&self, name: &str, outcome: &str, words: &str) -> &Self {
        let says =
            |check: &Value, field| check[field].as_str().is_some_and(|text| text.contains(words));
        let fits = |check: &Value| {
            check["name"] == name
                && check["outcome"] == outcome
                && (says(check, "seen") || says(check, "fix"))
        };
        assert!(self.0.iter().any(fits), "no {name}, {outcome}, {words:?} in\n{}", self.text());
        self
    }

    #[track_caller]
    pub fn passes(&self) -> &Self {
        assert!(self.0.iter().all(|check| check["outcome"] != "failed"), "{}", self.text());
        self
    }

    pub fn text(&self) -> String {
        self.0.iter().map(|check| format!("{check}\n")).collect()
    }
}
