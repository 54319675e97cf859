//! Log text that must stay private. No output may contain a secret from a log, and another local
//! user may not see the text of a log that they cannot read.
//!
//! The tests plant made-up secrets in a log, and search every output for them. The tests with two
//! users need root:
//!
//!     cargo test --test it -- --ignored leaks::

use std::fs::{self, Permissions};
use std::io::Read;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};

use prost::Message;
use serde_json::{Value, json};

use crate::common::client::{Client, TOKEN, write_token_file};
use crate::common::otlp::{Answer, Collector, Protocol};
use crate::common::*;

const PASSWORD: &str = "swordfish";
const KEY: &str = "mAdeUp7xmAdeUp7xn0tReaL2n0tReaL2";
/// An ordinary word, which only a user who may read the log may see.
const PRIVATE_WORD: &str = "janedoe";
const NOBODY: u32 = 65534;
const JOB_ROUTES: [&str; 4] = [
    "/api/v1/jobs",
    "/api/v1/jobs?detail=true",
    "/api/v1/jobs?brief=true&by=namespace",
    "/metrics",
];

/// A job that failed once and is training again, with `PRIVATE_WORD` and a secret in every text
/// that a profile captures.
struct JobWithSecrets {
    directory: tempfile::TempDir,
}

impl JobWithSecrets {
    fn new() -> Self {
        let mut at = jiff::Timestamp::now() - jiff::SignedDuration::from_secs(300);
        let mut log = String::new();
        let mut write_line = |text: String| {
            at += jiff::SignedDuration::from_secs(5);
            log += &format!("{at} stdout F {text}\n");
        };
        let event = |kind: &str, fields: Value| {
            format!("{{\"goodput_event\": \"{kind}\", {}", &fields.to_string()[1..])
        };
        let name = |slot: &str| format!("{PRIVATE_WORD}_{slot}_{KEY}");
        let url = |path: &str| format!("s3://bob:{PASSWORD}@{PRIVATE_WORD}/{path}");
        let phase = |phase: String| {
            let parameters = json!({"hf_token": PASSWORD, name("parameter"): url("data")});
            json!({"phase": phase, "key": name("key"), "site": name("site"), "outcome": name("outcome"), "parameters": parameters})
        };
        for first_step in [0, 10] {
            write_line(event("start", json!({"model": url("model"), "fold": name("fold")})));
            write_line(event("restore", json!({"step": first_step, "path": url("old")})));
            let last_step = first_step + 10;
            for step in first_step + 1..=last_step {
                write_line(event("step", json!({"step": step, "loss": 2.5, name("metric"): 1})));
            }
            for name in [name("phase"), "trial".to_owned()] {
                write_line(event("phase_start", phase(name.clone())));
                write_line(event("phase_end", phase(name)));
            }
            write_line(event("eval_done", json!({"step": last_step, name("result"): 1})));
            write_line(event(
                "save_done",
                json!({"step": last_step, "path": url(&format!("{last_step}"))}),
            ));
            if first_step == 0 {
                let node = name("node");
                let login = format!("curl -u bob:{PASSWORD}");
                write_line(format!(
                    "AssertionError: found NaN in local loss. node: {node} after {login}"
                ));
            }
        }
        let job = Self { directory: tempfile::tempdir().unwrap() };
        append(&job.log(), log);
        fs::set_permissions(job.log(), Permissions::from_mode(0o600)).unwrap();
        job
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn log(&self) -> PathBuf {
        self.path("logs/train.log")
    }

    fn agent(&self) -> Command {
        Agent::with_state(&self.path("logs"), &self.path("state"))
    }

    fn agent_on_exchange(&self) -> Command {
        let mut command = self.agent();
        command.arg("--exchange-dir").arg(self.path("exchange"));
        command
    }

    /// Waits until the exchange holds the job's last checkpoint, and returns its records as
    /// decompressed text.
    fn exchange_text(&self) -> String {
        wait_for("the job in the exchange", || {
            let files = files_below(&self.path("exchange/jobs")).into_iter();
            let text: String =
                files.flat_map(fs::read).map(|bytes| decompressed_text(&bytes)).collect();
            text.contains(&format!("{PRIVATE_WORD}/20")).then_some(text)
        })
    }
}

fn files_below(directory: &Path) -> Vec<PathBuf> {
    glob::glob(&format!("{}/**/*", directory.display())).unwrap().flatten().collect()
}

/// Returns the bytes as text, followed by the text of each gzip stream nested in them, at any
/// depth.
fn decompressed_text(bytes: &[u8]) -> String {
    let mut text = String::from_utf8_lossy(bytes).into_owned();
    for start in memchr::memmem::find_iter(bytes, b"\x1f\x8b\x08") {
        let mut inner = Vec::new();
        if flate2::read::GzDecoder::new(&bytes[start..]).read_to_end(&mut inner).is_ok() {
            text += &decompressed_text(&inner);
        }
    }
    text
}

#[derive(Message)]
struct Empty {}

#[derive(Message)]
struct Sessions {
    #[prost(bytes = "vec", repeated, tag = "1")]
    sessions: Vec<Vec<u8>>,
}

/// Calls a gRPC method, and returns the first session of its first message as text.
fn grpc_text(agent: &Agent, method: &str) -> String {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let endpoint = tonic::transport::Endpoint::try_from(format!("http://{}", agent.address));
        let mut client = tonic::client::Grpc::new(endpoint.unwrap().connect().await.unwrap());
        client.ready().await.unwrap();
        let method = format!("/monitoring.MonitoringService/{method}").parse().unwrap();
        let codec = tonic_prost::ProstCodec::<Empty, Sessions>::default();
        let call = client.server_streaming(tonic::Request::new(Empty {}), method, codec);
        let message = call.await.unwrap().into_inner().message().await.unwrap().unwrap();
        String::from_utf8_lossy(&message.sessions[0]).into_owned()
    })
}

/// Returns each HTTP route and gRPC method that can return log text, with its response.
fn api_responses(agent: &Agent) -> Vec<(String, String)> {
    let one_job = format!("/api/v1/jobs/{}", agent.jobs()[0]["id"].as_str().unwrap());
    let over_http = JOB_ROUTES.into_iter().chain([one_job.as_str()]).map(|route| {
        let (status, body) = agent.get(route);
        assert_eq!(status, 200, "{route}");
        (route.to_owned(), body)
    });
    let methods = ["GetLiveTrainingMetrics", "StreamTrainingMetrics"];
    over_http.chain(methods.map(|method| (method.to_owned(), grpc_text(agent, method)))).collect()
}

fn stdout_and_stderr(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{text}");
    text
}

/// Asserts that `text` has neither secret. It must have `PRIVATE_WORD`, which proves that this
/// output quotes the log at all.
#[track_caller]
fn assert_masked(output_name: &str, text: &str) {
    assert!(text.contains(PRIVATE_WORD), "{output_name} quotes nothing: {text}");
    assert!(!text.contains(PASSWORD) && !text.contains(&KEY[..12]), "{output_name} leaks: {text}");
}

#[test]
fn no_secret_is_in_any_form_of_a_report() {
    let job = JobWithSecrets::new();
    for flags in [&[][..], &["--json"], &["--html", "-"]] {
        let report = stdout_and_stderr(goodput().arg("report").arg(job.log()).args(flags));
        assert_masked(&format!("report {flags:?}"), &report);
    }
}

#[test]
fn no_secret_is_in_any_output_of_the_agent() {
    let job = JobWithSecrets::new();
    let exported = Arc::new(Mutex::new(String::new()));
    let received = exported.clone();
    let collector = Collector::new(Protocol::Http, move |request| {
        *received.lock().unwrap() += &String::from_utf8_lossy(&request.body);
        Answer::Accept
    });
    let mut command = job.agent_on_exchange();
    collector.attach(&mut command, "traces", "200");
    let mut agent = Agent::start(command.env_remove("OTEL_METRICS_EXPORTER"));
    agent.wait_for_job("currentStep", 20);
    wait_for("a metric and a span with text of the log", || {
        let exported = exported.lock().unwrap();
        let labels = ["goodput.metric", "goodput.evidence", "goodput.phase.key"];
        labels.iter().all(|label| exported.contains(label)).then_some(())
    });

    api_responses(&agent).iter().for_each(|(route, body)| assert_masked(route, body));
    assert_masked("OTLP", &exported.lock().unwrap());
    assert_masked("the exchange", &job.exchange_text());
    for view in ["describe", "checkpoints"] {
        let mut command = goodput();
        command.args([view, "train", "--json", "--exchange-dir"]).arg(job.path("exchange"));
        assert_masked(view, &stdout_and_stderr(&mut command));
    }
    let mut pick_latest = goodput();
    pick_latest.args(["checkpoints", "train", "--latest", "--quiet", "--exchange-dir"]);
    let picked = pick_latest.arg(job.path("exchange")).output().unwrap();
    assert!(!picked.status.success() && picked.stdout.is_empty(), "a masked path is no path");
    assert!(String::from_utf8_lossy(&picked.stderr).contains("is masked"));

    assert!(agent.process.terminate().success());
    assert!(!agent.process.stderr().contains(PRIVATE_WORD), "the agent's log quotes the job's");
}

#[test]
fn the_no_evidence_flag_keeps_log_lines_out_of_the_api_and_the_exchange() {
    let job = JobWithSecrets::new();
    let agent = Agent::start(job.agent_on_exchange().arg("--no-evidence"));
    assert_eq!(agent.wait_for_job("currentStep", 20)["interruptions"][0]["reason"], "nan");
    wait_for("the job's lease", || agent.metric("goodput_job_step"));
    for (output_name, text) in
        api_responses(&agent).into_iter().chain([("exchange".into(), job.exchange_text())])
    {
        assert_masked(&output_name, &text);
        assert!(!text.contains("AssertionError"), "{output_name}: {text}");
    }
}

#[test]
fn only_the_agents_user_may_read_what_it_writes_unless_the_exchange_is_setgid() {
    for (exchange_mode, readable_by_group) in [(0o755, false), (0o2750, true)] {
        let job = JobWithSecrets::new();
        fs::create_dir(job.path("exchange")).unwrap();
        fs::set_permissions(job.path("exchange"), Permissions::from_mode(exchange_mode)).unwrap();
        let mut agent =
            Agent::start(&mut with_shell_setup(&[], "umask 0", &job.agent_on_exchange()));
        job.exchange_text();
        assert!(agent.process.terminate().success());

        let group_and_other_bits = |path: &Path| fs::metadata(path).unwrap().mode() & 0o077;
        for name in ["state", "state/state.sqlite"] {
            assert_eq!(group_and_other_bits(&job.path(name)), 0, "{name}");
        }
        for path in files_below(&job.path("exchange")) {
            let group_rights = if path.is_dir() { 0o050 } else { 0o040 };
            let wanted = if readable_by_group { group_rights } else { 0 };
            assert_eq!(group_and_other_bits(&path), wanted, "{path:?}");
        }
    }
}

#[test]
#[ignore = "needs root"]
fn another_user_gets_the_figures_of_a_private_log_and_none_of_its_text() {
    let job = JobWithSecrets::new();
    let agent = Agent::start(&mut job.agent());
    let unrestricted = agent.wait_for_job("currentStep", 20);
    // Root asks first, so that any cached response contains the private text.
    api_responses(&agent).iter().for_each(|(route, body)| assert_masked(route, body));

    for (route, body) in as_user(NOBODY, || api_responses(&agent)) {
        assert!(
            !body.contains(PRIVATE_WORD) && !body.contains("AssertionError"),
            "{route}: {body}"
        );
    }
    let restricted = as_user(NOBODY, || agent.jobs()).remove(0);
    for field in ["id", "name", "loss", "currentStep", "checkpointCount", "lostWorkTime"] {
        assert_eq!(restricted[field], unrestricted[field], "{field}");
    }
    assert_eq!(restricted["interruptions"][0]["reason"], "nan");
    assert!(has_caveat(&restricted, "is withheld") && !has_caveat(&unrestricted, "is withheld"));

    let job_series = || {
        let scrape = agent.get("/metrics").1;
        let series = scrape.lines().filter(|line| line.starts_with("goodput_job_"));
        series.map(|line| line.rsplit_once(' ').unwrap().0.to_owned()).collect::<Vec<_>>()
    };
    let original = job_series();
    let aliased = as_user(NOBODY, job_series);
    assert_eq!(aliased.len(), original.len());
    assert!(
        original.iter().all(|series| series.contains(PRIVATE_WORD) || aliased.contains(series))
    );
    for route in ["/", "/api/v1/gpus", "/api/v1/history", "/api/v1/node", "/healthz", "/readyz"] {
        assert_eq!(as_user(NOBODY, || agent.get(route)).0, 200, "{route}");
    }
}

#[test]
#[ignore = "needs root"]
fn the_agents_user_root_and_a_client_with_the_token_get_the_text() {
    const AGENT_USER: u32 = 1234;
    let job = JobWithSecrets::new();
    copy_binary(&job.path("goodput"));
    for path in [job.path(""), job.log()] {
        std::os::unix::fs::chown(path, Some(AGENT_USER), None).unwrap();
    }
    let mut command = Command::new("setpriv");
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command.args(["--reuid=1234", "--regid=1234", "--clear-groups"]).arg(job.path("goodput"));
    let sees_text = |uid, client: &Client| {
        as_user(uid, || client.get("/api/v1/jobs")).body.contains(PRIVATE_WORD)
    };

    let agent = Agent::start(command.args(job.agent().get_args()));
    let client = Client::new(&agent);
    assert_eq!([AGENT_USER, 0, NOBODY].map(|uid| sees_text(uid, &client)), [true, true, false]);
    drop(agent);

    let token = write_token_file(job.directory.path());
    let agent = Agent::start(Agent::command(&job.path("logs")).arg("--token-file").arg(token));
    assert!(sees_text(NOBODY, &Client::new(&agent).with_token(TOKEN)));
}

#[test]
#[ignore = "needs root"]
fn in_a_world_writable_directory_another_users_file_is_not_a_rotation() {
    let directory = tempfile::tempdir().unwrap();
    fs::set_permissions(directory.path(), Permissions::from_mode(0o1777)).unwrap();
    for (name, steps, owner) in [
        ("train.log.2", 1..=5, NOBODY),
        ("train.log.1", 6..=10, 1234),
        ("train.log", 11..=15, 1234),
    ] {
        let file = directory.path().join(name);
        append(&file, steps.map(|step| format!("step {step} loss 2.5\n")).collect::<String>());
        std::os::unix::fs::chown(file, Some(owner), None).unwrap();
    }
    let agent = Agent::start(&mut Agent::command(directory.path()));
    assert_eq!(agent.wait_for_job("currentStep", 15)["firstStep"], 6);
}
