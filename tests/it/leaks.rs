//! Text of a log that must not get out: made-up secrets through any output, and a private log's
//! words to another user. The tests with two users need root:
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

/// A job that failed once and is training again, with `PRIVATE_WORD` and a secret in every text that
/// a profile captures.
struct PlantedJob {
    directory: tempfile::TempDir,
}

impl PlantedJob {
    fn new() -> Self {
        let mut at = jiff::Timestamp::now() - jiff::SignedDuration::from_secs(300);
        let mut log = String::new();
        let mut say = |text: String| {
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
            say(event("start", json!({"model": url("model"), "fold": name("fold")})));
            say(event("restore", json!({"step": first_step, "path": url("old")})));
            let last_step = first_step + 10;
            for step in first_step + 1..=last_step {
                say(event("step", json!({"step": step, "loss": 2.5, name("metric"): 1})));
            }
            for name in [name("phase"), "trial".to_owned()] {
                say(event("phase_start", phase(name.clone())));
                say(event("phase_end", phase(name)));
            }
            say(event("eval_done", json!({"step": last_step, name("result"): 1})));
            say(event(
                "save_done",
                json!({"step": last_step, "path": url(&format!("{last_step}"))}),
            ));
            if first_step == 0 {
                let node = name("node");
                let login = format!("curl -u bob:{PASSWORD}");
                say(format!("AssertionError: found NaN in local loss. node: {node} after {login}"));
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

    /// The inflated records, once they hold the job's last checkpoint.
    fn exchange_text(&self) -> String {
        wait_for("the job in the exchange", || {
            let files = files_below(&self.path("exchange/jobs")).into_iter();
            let text: String = files.flat_map(fs::read).map(|bytes| inflated(&bytes)).collect();
            text.contains(&format!("{PRIVATE_WORD}/20")).then_some(text)
        })
    }
}

fn files_below(directory: &Path) -> Vec<PathBuf> {
    glob::glob(&format!("{}/**/*", directory.display())).unwrap().flatten().collect()
}

/// The bytes as text, followed by that of each gzip stream in them, at any depth.
fn inflated(bytes: &[u8]) -> String {
    let mut text = String::from_utf8_lossy(bytes).into_owned();
    for start in memchr::memmem::find_iter(bytes, b"\x1f\x8b\x08") {
        let mut inner = Vec::new();
        if flate2::read::GzDecoder::new(&bytes[start..]).read_to_end(&mut inner).is_ok() {
            text += &inflated(&inner);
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

/// The one session in the first message of a call, as text.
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

/// Each answer of the port that can hold log text, with what was asked.
fn answers(agent: &Agent) -> Vec<(String, String)> {
    let one_job = format!("/api/v1/jobs/{}", agent.jobs()[0]["id"].as_str().unwrap());
    let over_http = JOB_ROUTES.into_iter().chain([one_job.as_str()]).map(|route| {
        let (status, body) = agent.get(route);
        assert_eq!(status, 200, "{route}");
        (route.to_owned(), body)
    });
    let methods = ["GetLiveTrainingMetrics", "StreamTrainingMetrics"];
    over_http.chain(methods.map(|method| (method.to_owned(), grpc_text(agent, method)))).collect()
}

fn printed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{text}");
    text
}

/// The private word shows that the output does quote the log.
#[track_caller]
fn assert_masked(what: &str, text: &str) {
    assert!(text.contains(PRIVATE_WORD), "{what} quotes nothing: {text}");
    assert!(!text.contains(PASSWORD) && !text.contains(&KEY[..12]), "{what} leaks: {text}");
}

#[test]
fn no_secret_is_in_any_form_of_a_report() {
    let job = PlantedJob::new();
    for flags in [&[][..], &["--json"], &["--html", "-"]] {
        let report = printed(goodput().arg("report").arg(job.log()).args(flags));
        assert_masked(&format!("report {flags:?}"), &report);
    }
}

#[test]
fn no_secret_is_in_any_output_of_the_agent() {
    let job = PlantedJob::new();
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

    answers(&agent).iter().for_each(|(route, body)| assert_masked(route, body));
    assert_masked("OTLP", &exported.lock().unwrap());
    assert_masked("the exchange", &job.exchange_text());
    for view in ["describe", "checkpoints"] {
        let mut command = goodput();
        command.args([view, "train", "--json", "--exchange-dir"]).arg(job.path("exchange"));
        assert_masked(view, &printed(&mut command));
    }
    let mut pick = goodput();
    pick.args(["checkpoints", "train", "--latest", "--quiet", "--exchange-dir"]);
    let picked = pick.arg(job.path("exchange")).output().unwrap();
    assert!(!picked.status.success() && picked.stdout.is_empty(), "a masked path is no path");
    assert!(String::from_utf8_lossy(&picked.stderr).contains("is masked"));

    assert!(agent.process.terminate().success());
    assert!(!agent.process.stderr().contains(PRIVATE_WORD), "the agent's log quotes the job's");
}

#[test]
fn with_no_evidence_no_line_is_served_or_shared() {
    let job = PlantedJob::new();
    let agent = Agent::start(job.agent_on_exchange().arg("--no-evidence"));
    assert_eq!(agent.wait_for_job("currentStep", 20)["interruptions"][0]["reason"], "nan");
    wait_for("the job's lease", || agent.metric("goodput_job_step"));
    for (what, text) in
        answers(&agent).into_iter().chain([("exchange".into(), job.exchange_text())])
    {
        assert_masked(&what, &text);
        assert!(!text.contains("AssertionError"), "{what}: {text}");
    }
}

#[test]
fn only_the_agents_user_may_read_what_it_writes_unless_the_exchange_is_setgid() {
    for (exchange_mode, readable_by_group) in [(0o755, false), (0o2750, true)] {
        let job = PlantedJob::new();
        fs::create_dir(job.path("exchange")).unwrap();
        fs::set_permissions(job.path("exchange"), Permissions::from_mode(exchange_mode)).unwrap();
        let mut agent =
            Agent::start(&mut with_shell_setup(&[], "umask 0", &job.agent_on_exchange()));
        job.exchange_text();
        assert!(agent.process.terminate().success());

        let others_rights = |path: &Path| fs::metadata(path).unwrap().mode() & 0o077;
        for name in ["state", "state/state.sqlite"] {
            assert_eq!(others_rights(&job.path(name)), 0, "{name}");
        }
        for path in files_below(&job.path("exchange")) {
            let group_rights = if path.is_dir() { 0o050 } else { 0o040 };
            let wanted = if readable_by_group { group_rights } else { 0 };
            assert_eq!(others_rights(&path), wanted, "{path:?}");
        }
    }
}

#[test]
#[ignore = "needs root"]
fn another_user_gets_the_figures_of_a_private_log_and_none_of_its_text() {
    let job = PlantedJob::new();
    let agent = Agent::start(&mut job.agent());
    let whole = agent.wait_for_job("currentStep", 20);
    // Root asks first, so that any answer that is kept for reuse has the text in it.
    answers(&agent).iter().for_each(|(route, body)| assert_masked(route, body));

    for (route, body) in as_user(NOBODY, || answers(&agent)) {
        assert!(
            !body.contains(PRIVATE_WORD) && !body.contains("AssertionError"),
            "{route}: {body}"
        );
    }
    let figures = as_user(NOBODY, || agent.jobs()).remove(0);
    for field in ["id", "name", "loss", "currentStep", "checkpointCount", "lostWorkTime"] {
        assert_eq!(figures[field], whole[field], "{field}");
    }
    assert_eq!(figures["interruptions"][0]["reason"], "nan");
    assert!(has_caveat(&figures, "is withheld") && !has_caveat(&whole, "is withheld"));

    let job_series = || {
        let scrape = agent.get("/metrics").1;
        let series = scrape.lines().filter(|line| line.starts_with("goodput_job_"));
        series.map(|line| line.rsplit_once(' ').unwrap().0.to_owned()).collect::<Vec<_>>()
    };
    let all = job_series();
    let aliased = as_user(NOBODY, job_series);
    assert_eq!(aliased.len(), all.len());
    assert!(all.iter().all(|series| series.contains(PRIVATE_WORD) || aliased.contains(series)));
    for route in ["/", "/api/v1/gpus", "/api/v1/history", "/api/v1/node", "/healthz", "/readyz"] {
        assert_eq!(as_user(NOBODY, || agent.get(route)).0, 200, "{route}");
    }
}

#[test]
#[ignore = "needs root"]
fn the_agents_own_user_root_and_whoever_has_the_token_get_the_text() {
    const AGENT_USER: u32 = 1234;
    let job = PlantedJob::new();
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
fn in_a_directory_of_all_users_another_users_file_is_no_rotation() {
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
