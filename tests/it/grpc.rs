//! The gRPC services: monitoring and health.
//!
//! The messages are declared here as existing clients have them, and not generated from the
//! `.proto`, so that an incompatible change to that file fails a test. `tests/grpc-clients` tries
//! real clients.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use prost::Message;
use prost::encoding::{WireType, decode_key, decode_varint};
use serde_json::{Value, json};
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tonic::{Code, Request, Status, Streaming};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};
use tonic_prost::ProstCodec;

use crate::common::client::{TOKEN, write_certificate, write_token_file};
use crate::common::megatron::{DONE, LongBacklog, Megatron, POD};
use crate::common::nvml::Nvml;
use crate::common::*;

const GET: &str = "/monitoring.MonitoringService/GetLiveTrainingMetrics";
const STREAM: &str = "/monitoring.MonitoringService/StreamTrainingMetrics";
const CHECK: &str = "/grpc.health.v1.Health/Check";
const WATCH: &str = "/grpc.health.v1.Health/Watch";

/// The fields of a session, in the order of their numbers, which start at 1.
const SESSION_FIELDS: &str = "model fold is_hyperopt current_epoch epoch_loss validation_loss \
    batches_per_second batches_processed iteration_seconds eval_accuracy eval_precision eval_recall \
    eval_f1 checkpoint_size_bytes checkpoint_saves checkpoint_failures nan_detected \
    gradient_explosions feature_errors hyperopt_trial_current hyperopt_trial_total \
    hyperopt_best_objective hyperopt_trials_failed q_value_mean q_value_max policy_entropy \
    kl_divergence advantage_mean replay_buffer_size gradient_norm learning_rate \
    epoch_duration_seconds hyperopt_trial_epoch hyperopt_trial_best_loss hyperopt_elapsed_seconds";
/// The numbers of the session fields that are integers.
const INTEGER_FIELDS: [u32; 10] = [15, 16, 17, 18, 19, 20, 21, 23, 29, 33];

#[derive(Message)]
struct MetricsRequest {
    #[prost(string, tag = "1")]
    model_filter: String,
    #[prost(uint32, tag = "2")]
    interval_seconds: u32,
}

#[derive(Message)]
struct Metrics {
    #[prost(bytes = "vec", repeated, tag = "1")]
    sessions: Vec<Vec<u8>>,
    #[prost(bytes = "vec", optional, tag = "2")]
    gpu: Option<Vec<u8>>,
    #[prost(uint32, tag = "3")]
    active_k8s_jobs: u32,
    #[prost(int64, tag = "4")]
    timestamp: i64,
}

/// Decodes a flat protobuf message of strings, integers and floats, by field number.
fn decode_fields(mut bytes: &[u8]) -> BTreeMap<u32, Value> {
    let mut fields = BTreeMap::new();
    while !bytes.is_empty() {
        let (number, kind) = decode_key(&mut bytes).unwrap();
        let value = match kind {
            WireType::Varint => decode_varint(&mut bytes).unwrap().into(),
            WireType::ThirtyTwoBit => {
                f32::from_le_bytes(bytes.split_off(..4).unwrap().try_into().unwrap()).into()
            }
            WireType::LengthDelimited => {
                let length = decode_varint(&mut bytes).unwrap() as usize;
                str::from_utf8(bytes.split_off(..length).unwrap()).unwrap().into()
            }
            other => panic!("{number} is {other:?}"),
        };
        fields.insert(number, value);
    }
    fields
}

impl Metrics {
    /// Returns the field `number` of each session, or null where it is absent.
    fn column(&self, number: u32) -> Vec<Value> {
        let field = |session: &Vec<u8>| decode_fields(session).remove(&number).unwrap_or_default();
        self.sessions.iter().map(field).collect()
    }
}

struct Client {
    channel: Channel,
    token: Option<&'static str>,
}

fn endpoint(agent: &Agent) -> Endpoint {
    format!("http://{}", agent.address).try_into().unwrap()
}

impl Client {
    fn new(endpoint: Endpoint) -> Self {
        Self { channel: endpoint.connect_lazy(), token: Some(TOKEN) }
    }

    async fn call<R: Message + Default + 'static>(
        &self,
        method: &str,
        message: impl Message + 'static,
    ) -> Result<Streaming<R>, Status> {
        let mut client = tonic::client::Grpc::new(self.channel.clone());
        let mut request = Request::new(message);
        if let Some(token) = self.token {
            request
                .metadata_mut()
                .insert("authorization", format!("Bearer {token}").parse().unwrap());
        }
        client.ready().await.unwrap();
        let response =
            client.server_streaming(request, method.parse().unwrap(), ProstCodec::default());
        Ok(response.await?.into_inner())
    }

    async fn get(&self, filter: &str) -> Result<Metrics, Status> {
        let request = MetricsRequest { model_filter: filter.to_owned(), interval_seconds: 0 };
        Ok(next(&mut self.call(GET, request).await?).await)
    }

    async fn stream(&self, filter: &str, seconds: u32) -> Result<Streaming<Metrics>, Status> {
        self.call(
            STREAM,
            MetricsRequest { model_filter: filter.to_owned(), interval_seconds: seconds },
        )
        .await
    }

    async fn health(
        &self,
        method: &str,
        service: &str,
    ) -> Result<Streaming<HealthCheckResponse>, Status> {
        self.call(method, HealthCheckRequest { service: service.to_owned() }).await
    }
}

/// The async form of `wait_for`.
async fn eventually<T>(mut poll: impl AsyncFnMut() -> Option<T>) -> T {
    let found = async {
        loop {
            match poll().await {
                Some(found) => return found,
                None => tokio::time::sleep(Duration::from_millis(20)).await,
            }
        }
    };
    tokio::time::timeout(Duration::from_secs(60), found).await.unwrap()
}

async fn next<T>(stream: &mut Streaming<T>) -> T {
    eventually(async || stream.message().await.unwrap()).await
}

/// Writes the log of a running job, and returns the job and the command for an agent that reads it.
fn training_job(logs: &Path) -> (Megatron, Command) {
    let mut job = Megatron::starting(60);
    append(&logs.join(POD), job.steps(3));
    (job, Agent::command(logs))
}

/// Returns each session field's number, name and a value. No two values are equal, so a swap of
/// fields shows, and each is exact as an `f32`.
fn distinct_values() -> Vec<(u32, &'static str, Value)> {
    let value = |number: u32| match number {
        1 => json!("Org/Llama-8B"),
        2 => json!("west-2"),
        3 => json!(true),
        8 => json!(108.0),
        _ if INTEGER_FIELDS.contains(&number) => json!(100 + number),
        _ => json!(f64::from(number) + 0.25),
    };
    (1..)
        .zip(SESSION_FIELDS.split(' '))
        .map(|(number, name)| (number, name, value(number)))
        .collect()
}

async fn assert_serves_distinct_values(agent: &Agent) {
    let mut want: BTreeMap<u32, Value> =
        distinct_values().into_iter().map(|(number, _, value)| (number, value)).collect();
    want.insert(3, json!(1));
    assert_eq!(want.len(), 35);
    let client = Client::new(endpoint(agent));
    let mut stream = client.stream("", 0).await.unwrap();
    for metrics in [client.get("").await.unwrap(), next(&mut stream).await] {
        assert_eq!(
            metrics.sessions.iter().map(|session| decode_fields(session)).collect::<Vec<_>>(),
            [want.clone()]
        );
    }
    let job = &agent.jobs()[0];
    assert_eq!([&job["model"], &job["fold"]], [&want[&1], &want[&2]]);
    for (number, name, _) in distinct_values().into_iter().skip(2) {
        assert_eq!(job["metrics"][name].as_f64(), want[&number].as_f64(), "{name}");
    }
}

#[tokio::test]
async fn goodput_event_lines_fill_each_of_the_35_session_fields() {
    let directory = tempfile::tempdir().unwrap();
    let mut job = Megatron::starting(30);
    let mut values = json!({"goodput_event": "values"});
    for (_, name, value) in distinct_values().into_iter().filter(|field| field.0 != 8) {
        values[name] = value;
    }
    let step = |step| json!({"goodput_event": "step", "step": step, "loss": 2.5});
    for line in [step(106), step(107), values, step(108)] {
        append(&directory.path().join(POD), job.line(5, &line.to_string()));
    }
    assert_serves_distinct_values(&Agent::start(&mut Agent::command(directory.path()))).await;
}

#[tokio::test]
async fn a_profile_fills_the_session_fields_by_capturing_counting_and_deriving() {
    let directory = tempfile::tempdir().unwrap();
    let mut job = Megatron::starting(30);
    let mut rules = vec![json!({"event": "step", "match": r"^tick (?<step>\d+)"})];
    let mut log = job.line(0, "tick 106") + &job.line(5, "tick 107");
    for (number, name, value) in distinct_values().into_iter().filter(|field| field.0 != 8) {
        let marker = format!("gauge{number:02}");
        let text = value.to_string().replace('"', "");
        let (rule, times) = match number {
            _ if INTEGER_FIELDS.contains(&number) && number % 2 == 1 => {
                (json!({"event": "values", "contains": marker, "count": name}), 100 + number)
            }
            4.. if number % 3 == 0 => {
                let pattern = format!(r"{marker} (?<_raw>\S+)");
                let formula = "2 * _raw / 2";
                (json!({"event": "values", "match": pattern, "derive": {name: formula}}), 1)
            }
            _ => (json!({"event": "values", "match": format!(r"{marker} (?<{name}>\S+)")}), 1),
        };
        rules.push(rule);
        log += &job.line(0, &format!("{marker} {text}")).repeat(times as usize);
    }
    append(&directory.path().join(POD), log + &job.line(5, "tick 108"));
    append(&directory.path().join("own.yaml"), json!({"name": "own", "rules": rules}).to_string());
    let agent =
        Agent::start(Agent::command(directory.path()).arg("--profiles").arg(directory.path()));
    assert_serves_distinct_values(&agent).await;
}

#[tokio::test]
async fn sessions_are_the_live_jobs_and_the_filter_ignores_case() {
    let directory = tempfile::tempdir().unwrap();
    let (_, mut command) = training_job(directory.path());
    let mut finished_job = Megatron::starting(60);
    append(
        &directory.path().join("llm_old-x7k2p_u2/main/0.log"),
        finished_job.steps(2) + &finished_job.line(0, DONE),
    );
    let lines = [
        json!({"goodput_event": "start", "model": "Émile-GPT", "fold": "first"}),
        json!({"goodput_event": "step", "step": 7, "fold": 2, "hyperopt_trial_current": 4}),
    ];
    append(&directory.path().join("plain.log"), lines.map(|line| format!("{line}\n")).concat());
    let agent = Agent::start(&mut command);
    assert_eq!(agent.jobs().len(), 3);
    let client = Client::new(endpoint(&agent));
    let began = jiff::Timestamp::now().as_second();
    for (filter, steps) in [
        ("", json!([7.0, 3.0])),
        ("GPT", json!([3.0])),
        ("émile-gpt", json!([7.0])),
        ("old", json!([])),
    ] {
        let mut stream = client.stream(filter, 1).await.unwrap();
        for metrics in [client.get(filter).await.unwrap(), next(&mut stream).await] {
            assert_eq!((json!(metrics.column(8)), metrics.active_k8s_jobs), (steps.clone(), 1));
            assert!((began..=jiff::Timestamp::now().as_second()).contains(&metrics.timestamp));
        }
    }
    let all_sessions = client.get("").await.unwrap();
    assert_eq!(
        json!([1, 2, 3].map(|number| all_sessions.column(number))),
        json!([["Émile-GPT", "gpt"], ["2", null], [1, null]])
    );
}

#[tokio::test]
async fn the_gpu_snapshot_covers_only_readable_gpus() {
    let directory = tempfile::tempdir().unwrap();
    let mut nvml = Nvml::with_gpus(3);
    nvml.set_all(1, "utilization 50, memory_used 1048576, temperature 83, milliwatts 100000");
    nvml.set(2, "all", "lost");
    let agent = Agent::start(nvml.attach(&mut Agent::command(directory.path())));
    let wait_for_readings = |count| {
        let read = || agent.get("/api/v1/gpus").1.matches("\"sampledAt\":\"").count();
        wait_for("the readings", || (read() == count).then_some(()));
    };
    wait_for_readings(2);
    let client = Client::new(endpoint(&agent));
    let gpu = decode_fields(&client.get("").await.unwrap().gpu.unwrap());
    assert_eq!(json!(gpu), json!({"1": 73.5, "2": 61441.0, "3": 163840.0, "4": 83.0, "5": 712.5}));
    append(&nvml.release_file(), "");
    wait_for_readings(0);
    assert_eq!(client.get("").await.unwrap().gpu, None);
}

#[tokio::test]
async fn streams_keep_their_interval() {
    let directory = tempfile::tempdir().unwrap();
    let agent = Agent::start(&mut training_job(directory.path()).1);
    let client = Client::new(endpoint(&agent));
    let began = Instant::now();
    let mut default_stream = client.stream("", 0).await.unwrap();
    let mut slow_stream = client.stream("", u32::MAX).await.unwrap();
    next(&mut slow_stream).await;
    next(&mut default_stream).await;
    tokio::select! {
        biased;
        other = slow_stream.message() => panic!("{other:?}"),
        _ = next(&mut default_stream) => assert!(began.elapsed().as_secs() >= 3),
    }
}

#[tokio::test]
async fn clients_that_read_nothing_do_not_block_other_clients() {
    let directory = tempfile::tempdir().unwrap();
    let (mut job, mut command) = training_job(directory.path());
    let agent = Agent::start(&mut command);
    // With a window of one byte that is never opened, no message gets through.
    let stuck_clients = [0; 3].map(|_| Client::new(endpoint(&agent).initial_stream_window_size(1)));
    let mut held = Vec::new();
    for client in stuck_clients.iter().cycle().take(63) {
        held.push(client.stream("", 1).await.unwrap());
    }
    let last = stuck_clients[0].stream("", 1).await.unwrap();
    let other = Client::new(endpoint(&agent));
    assert_eq!(other.stream("", 1).await.unwrap_err().code(), Code::ResourceExhausted);
    drop(last);
    let mut stream_under_test = eventually(async || other.stream("", 1).await.ok()).await;
    for step in [4.0, 5.0, 6.0] {
        append(&directory.path().join(POD), job.steps(1));
        eventually(async || (next(&mut stream_under_test).await.column(8) == [step]).then_some(()))
            .await;
        assert_eq!(other.get("").await.unwrap().column(8), [step]);
        assert_eq!(agent.jobs()[0]["currentStep"], step);
    }
}

#[tokio::test]
async fn over_tls_every_service_but_health_needs_the_token_and_a_new_token_ends_streams() {
    let directory = tempfile::tempdir().unwrap();
    let token = write_token_file(directory.path());
    write_certificate(directory.path());
    let mut command = training_job(directory.path()).1;
    command.args(["--token-file", "token", "--tls-cert", "tls.crt", "--tls-key", "tls.key"]);
    let agent = Agent::start(command.current_dir(&directory));
    let trusted = Certificate::from_pem(fs::read(directory.path().join("tls.crt")).unwrap());
    let secure = Endpoint::try_from(format!("https://{}", agent.address)).unwrap();
    let client =
        Client::new(secure.tls_config(ClientTlsConfig::new().ca_certificate(trusted)).unwrap());
    let mut stream = client.stream("", 1).await.unwrap();
    assert_eq!(next(&mut stream).await.column(1), ["gpt"]);
    assert_eq!(client.get(&"m".repeat(5000)).await.unwrap_err().code(), Code::OutOfRange);
    assert_eq!(
        client.call::<()>("/no.Such/Thing", ()).await.unwrap_err().code(),
        Code::Unimplemented
    );

    let unauthenticated = Client { token: None, channel: client.channel.clone() };
    let plain = Client::new(endpoint(&agent));
    for (client, code) in
        [(&unauthenticated, Code::Unauthenticated), (&plain, Code::PermissionDenied)]
    {
        for method in
            [GET, STREAM, "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"]
        {
            assert_eq!(client.call::<()>(method, ()).await.unwrap_err().code(), code);
        }
        let mut answer = client.health(CHECK, "").await.unwrap();
        assert_eq!(next(&mut answer).await.status(), ServingStatus::Serving);
    }

    fs::write(token, "another-token-altogether").unwrap();
    let end = eventually(async || stream.message().await.err()).await;
    assert_eq!(end.code(), Code::Unauthenticated);
}

#[tokio::test]
async fn grpc_health_matches_the_http_probes_and_unauthenticated_watches_are_limited() {
    let directory = tempfile::tempdir().unwrap();
    let obstacle = directory.path().join("logs");
    append(&obstacle, "");
    let mut command = Agent::command(&obstacle.join("train.log"));
    let agent =
        Agent::listening(command.arg("--token-file").arg(write_token_file(directory.path())));
    let client = Client { token: None, ..Client::new(endpoint(&agent)) };
    for (service, want) in
        [("", ServingStatus::NotServing), ("monitoring.MonitoringService", ServingStatus::Serving)]
    {
        let mut answer = client.health(CHECK, service).await.unwrap();
        assert_eq!(next(&mut answer).await.status(), want);
        assert!(answer.message().await.unwrap().is_none());
    }
    assert_eq!(client.health(CHECK, "other").await.unwrap_err().code(), Code::NotFound);
    let mut stream_under_test = client.health(WATCH, "").await.unwrap();
    let mut other = client.health(WATCH, "other").await.unwrap();
    assert_eq!(next(&mut stream_under_test).await.status(), ServingStatus::NotServing);
    assert_eq!(next(&mut other).await.status(), ServingStatus::ServiceUnknown);
    assert_eq!(client.health(WATCH, "").await.unwrap_err().code(), Code::Unavailable);
    fs::remove_file(obstacle).unwrap();
    assert_eq!(next(&mut stream_under_test).await.status(), ServingStatus::Serving);
}

#[tokio::test]
async fn a_session_is_marked_while_its_job_is_catching_up() {
    const CATCHING_UP: u32 = 36;
    let directory = tempfile::tempdir().unwrap();
    let mut job = Megatron::starting(120);
    let backlog = LongBacklog::before(&directory.path().join(POD), &job.steps(5));
    append(&directory.path().join(POD), job.steps(5));
    let agent = Agent::listening(&mut Agent::command(directory.path()));
    let client = Client::new(endpoint(&agent));
    agent.wait_for_job("currentStep", 5);
    let mut stream = client.stream("", 1).await.unwrap();
    for metrics in [client.get("").await.unwrap(), next(&mut stream).await] {
        assert_eq!(metrics.column(CATCHING_UP), [1]);
    }

    backlog.end();
    let is_current = |metrics: &Metrics| metrics.column(CATCHING_UP) == [Value::Null];
    let metrics = eventually(async || Some(next(&mut stream).await).filter(is_current)).await;
    assert_eq!(metrics.column(8), [10.0]);
}
