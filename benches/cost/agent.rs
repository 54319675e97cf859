//! The part `agent`: compares the CPU time of the live agent with that of `goodput report` on the
//! same log.

use std::fs;
use std::io::Write;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;

use crate::common::{Agent, Process, wait_for};
use crate::logs::{self, INPUT_MIB, Input, Kind, MIB};
use crate::targets::Targets;
use crate::usage::Usage;

const ROUNDS: usize = 9;

/// What a measured agent writes to: a real OpenTelemetry Collector, and a directory for its state.
pub struct Backend {
    pub directory: tempfile::TempDir,
    port: u16,
    _collector: Process,
}

impl Backend {
    pub fn start() -> Result<Self> {
        let directory = tempfile::tempdir()?;
        let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
        let pipeline = json!({"receivers": ["otlp"], "exporters": ["file"]});
        let settings = json!({
            "receivers": {"otlp": {"protocols": {"grpc": {"endpoint": format!("127.0.0.1:{port}")}}}},
            "exporters": {"file": {"path": directory.path().join("received"), "flush_interval": "100ms"}},
            "service": {
                "pipelines": {"metrics": pipeline, "traces": pipeline},
                "telemetry": {"metrics": {"level": "none"}},
            },
        });
        let config = directory.path().join("config.yaml");
        fs::write(&config, settings.to_string())?;
        let otelcol = crate::run_program("tests/collector/build", &[])?;
        let collector = Process::start(Command::new(otelcol).arg("--config").arg(config));
        collector.wait_for_stderr("Everything is ready");
        Ok(Self { directory, port, _collector: collector })
    }

    /// Returns the command for an agent that stores its state and exports over gRPC.
    pub fn agent(&self, logs: &Path) -> Command {
        let mut command = crate::goodput();
        command.env_clear().args(["agent", "--listen", "127.0.0.1:0", "--node-name", "bench"]);
        command.arg("--logs").arg(logs).arg("--state-dir").arg(self.directory.path().join("state"));
        command.env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://127.0.0.1:{}", self.port));
        command.env("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc");
        command
    }

    /// Returns true if any export so far contains `text`.
    pub fn has_received(&self, text: &str) -> bool {
        fs::read_to_string(self.directory.path().join("received"))
            .is_ok_and(|exports| exports.contains(text))
    }
}

pub fn run(targets: &mut Targets) -> Result<()> {
    for kind in [Kind::Noisy, Kind::Dense] {
        let input = Input::generate(kind, INPUT_MIB * MIB)?;
        let mut reports = Vec::new();
        let mut agents = Vec::new();
        for _ in 0..ROUNDS {
            // `report` reads the file that the agent followed, because a file that was written line
            // by line costs more to read than one that was written in large blocks.
            let pods = tempfile::tempdir()?;
            agents.push(follow(&input, pods.path())?);
            reports.push(crate::report(pods.path(), input.steps)?);
        }
        let [report, agent] = [reports, agents].map(|runs| Usage::median(&runs).cpu_seconds);
        let what =
            format!("{}: CPU of the agent, {agent:.3} s / report's, {report:.3} s", kind.name());
        targets.at_most(&what, agent / report, 1.5);
    }
    Ok(())
}

/// Measures an agent that follows `input` as it is written, from the agent's start to its last
/// commit and export. Each line is a separate write, as a container runtime makes it.
fn follow(input: &Input, pods: &Path) -> Result<Usage> {
    let backend = Backend::start()?;
    let mut log = logs::create(&logs::log_path(pods, "train"))?;
    let mut agent = Agent::start(&mut backend.agent(pods));
    for line in fs::read(&input.files[0])?.split_inclusive(|byte| *byte == b'\n') {
        log.write_all(line)?;
    }
    std::thread::sleep(Duration::from_millis(500));
    let found = crate::total_steps(&agent.jobs());
    ensure!(found == input.steps, "the agent found {found} of {} steps", input.steps);
    let used = Usage::until_stopped(&mut agent.process)?;
    wait_for("the export", || backend.has_received("goodput.job.id").then_some(()));
    Ok(used)
}
