//! The agent's exports, against scripted collectors.
//!
//! Spans wait ten seconds unless the agent is stopping, so most tests look at the last export.

mod rules;
mod settings;

use std::process::Command;

use crate::common::Agent;

/// Runs the cases side by side, since they mostly wait.
fn each<T: Send + std::fmt::Debug>(cases: impl IntoIterator<Item = T>, test: impl Fn(T) + Sync) {
    std::thread::scope(|scope| {
        for case in cases {
            let thread = std::thread::Builder::new().name(format!("{case:?}"));
            let test = &test;
            thread.spawn_scoped(scope, move || test(case)).unwrap();
        }
    });
}

/// Gives what the agent logged.
fn stop(mut agent: Agent) -> String {
    assert!(agent.process.terminate().success());
    agent.process.stderr()
}

fn export_once(command: &mut Command) -> String {
    stop(Agent::start(command))
}
