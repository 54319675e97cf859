//! Jobs that span nodes. Three real agents with skewed clocks share a job through one exchange
//! directory, and must agree with `goodput report` on the complete logs.

use std::fs;
use std::path::PathBuf;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::common::megatron::{DONE, Megatron, OOM, START};
use crate::common::*;

const NODES: [&str; 3] = ["node-a", "node-b", "node-c"];
/// How far ahead each node's clock is.
const CLOCK_SKEWS_SECS: [i64; 3] = [0, 4, -3];

/// Three nodes, each with a log directory and an agent. A stopped agent is `None`.
struct Cluster {
    directory: tempfile::TempDir,
    agents: [Option<Agent>; 3],
}

impl Cluster {
    fn start() -> Self {
        let mut cluster =
            Self { directory: tempfile::tempdir().unwrap(), agents: Default::default() };
        for (node, name) in NODES.iter().enumerate() {
            fs::create_dir(cluster.path(name)).unwrap();
            cluster.start_agent(node, &[]);
        }
        cluster
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Starts or replaces a node's agent. If `GOODPUT_TEST_FAKETIME` names libfaketime, the agent's
    /// clock has the same skew as the timestamps in its logs.
    fn start_agent(&mut self, node: usize, flags: &[&str]) {
        let mut command = goodput();
        command.args(["agent", "--listen", "127.0.0.1:0", "--node-name", NODES[node]]).args(flags);
        command
            .arg("--logs")
            .arg(self.path(NODES[node]))
            .arg("--exchange-dir")
            .arg(self.path("exchange"));
        command.arg("--state-dir").arg(self.path(&format!("state-{node}")));
        if let Some(library) = std::env::var_os("GOODPUT_TEST_FAKETIME") {
            command
                .env("LD_PRELOAD", library)
                .env("FAKETIME", format!("{:+}", CLOCK_SKEWS_SECS[node]));
            command.env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
        }
        self.agents[node] = Some(Agent::start(&mut command));
    }

    fn agent(&self, node: usize) -> &Agent {
        self.agents[node].as_ref().unwrap()
    }

    /// Appends records to a node's log with that node's skew, and without skew to the same log
    /// under `truth`.
    fn write_log(&self, node: usize, log: &str, records: &str) {
        append(&self.path("truth").join(log), records);
        let skewed = records.lines().map(|record| {
            let (timestamp, rest) = record.split_once(' ').unwrap();
            let timestamp = timestamp.parse::<jiff::Timestamp>().unwrap()
                + jiff::SignedDuration::from_secs(CLOCK_SKEWS_SECS[node]);
            format!("{timestamp:.6} {rest}\n")
        });
        append(&self.path(NODES[node]).join(log), skewed.collect::<String>());
    }

    /// Returns each node that exports the job, with the labels of its series.
    fn exports(&self) -> Vec<(usize, String)> {
        let running = (0..3).filter(|node| self.agents[*node].is_some());
        let series = |node| {
            let metrics = self.agent(node).get("/metrics").1;
            Some((
                node,
                metrics
                    .lines()
                    .find_map(|line| line.strip_prefix("goodput_job_step{"))?
                    .split_once('}')?
                    .0
                    .to_owned(),
            ))
        };
        running.filter_map(series).collect()
    }

    /// Waits until exactly one node exports the job. That node is the job's leader.
    #[track_caller]
    fn wait_for_exporter(&self) -> (usize, String) {
        wait_for("one exporter", || <[_; 1]>::try_from(self.exports()).ok())
            .into_iter()
            .next()
            .unwrap()
    }

    /// Returns the file in which a node publishes its part of the only job.
    fn exchange_file(&self, node: usize) -> PathBuf {
        let job = fs::read_dir(self.path("exchange/jobs")).unwrap().next().unwrap().unwrap();
        job.path().join(NODES[node])
    }
}

/// A job with two ranks. Rank 0 logs the checkpoints and rank 1 the steps, so no node sees the
/// whole job.
struct TwoRankJob {
    script: Megatron,
    /// Each rank's node, and the path of its log on that node.
    ranks: [(usize, String); 2],
}

impl TwoRankJob {
    /// Starts the two ranks on `nodes`, and restores `step` unless it is 0.
    fn start_attempt(
        &mut self,
        cluster: &Cluster,
        nodes: [usize; 2],
        pod_suffix: &str,
        restart_count: u32,
        delay_secs: u64,
        step: u32,
    ) {
        self.ranks = [0, 1].map(|rank| {
            (
                nodes[rank],
                format!("llm_gpt-{rank}-{pod_suffix}_u{rank}{pod_suffix}/main/{restart_count}.log"),
            )
        });
        let first_line = self.script.line(delay_secs, "NCCL INFO Bootstrap : Using eth0");
        (0..2).for_each(|rank| self.write_log(cluster, rank, &first_line));
        let start =
            if step > 0 { self.script.restore(20, step) } else { self.script.line(50, START) };
        self.write_log(cluster, 0, &start);
    }

    fn write_log(&self, cluster: &Cluster, rank: usize, records: &str) {
        cluster.write_log(self.ranks[rank].0, &self.ranks[rank].1, records);
    }

    /// Logs fifty steps, a checkpoint, and `extra_steps` more steps.
    fn train(&mut self, cluster: &Cluster, extra_steps: u32) {
        let steps = self.script.steps(50);
        let checkpoint = self.script.checkpoint(20);
        let extra_steps = self.script.steps(extra_steps);
        [(1, steps), (0, checkpoint), (1, extra_steps)]
            .iter()
            .for_each(|(rank, records)| self.write_log(cluster, *rank, records));
    }

    fn fail(&mut self, cluster: &Cluster, rank: usize, words: &str) {
        let record = self.script.line(6, words);
        self.write_log(cluster, rank, &record);
    }
}

#[test]
fn a_job_that_moves_between_nodes_has_correct_figures_despite_agent_crashes() {
    let mut cluster = Cluster::start();
    let mut job = TwoRankJob { script: Megatron::starting(4000), ranks: Default::default() };
    job.start_attempt(&cluster, [0, 1], "x7k2p", 0, 0, 0);
    job.train(&cluster, 10);
    let (_, series) = cluster.wait_for_exporter();
    for node in [0, 1] {
        cluster.agent(node).wait_for_job("currentStep", 60);
        cluster.agent(node).wait_for_job("checkpointCount", 1);
    }

    // A container runs out of memory, and both ranks restart in the same pods.
    job.fail(&cluster, 1, OOM);
    job.start_attempt(&cluster, [0, 1], "x7k2p", 1, 15, 50);
    job.train(&cluster, 5);

    // A node is drained, and its pod's logs are deleted.
    job.fail(&cluster, 1, "Received 15 death signal, shutting down workers");
    job.start_attempt(&cluster, [0, 2], "b4c9d", 0, 120, 100);
    job.train(&cluster, 8);
    cluster.agent(2).wait_for_job("interruptionCount", 2);
    fs::remove_dir_all(cluster.path("node-b/llm_gpt-1-x7k2p_u1x7k2p")).unwrap();

    // The leader is killed in the middle of a write, and loses its state.
    let (leader, _) = cluster.wait_for_exporter();
    cluster.agent(leader).process.signal(Signal::SIGKILL);
    cluster.agents[leader] = None;
    let file = cluster.exchange_file(leader);
    let whole = fs::read(cluster.exchange_file(leader)).unwrap();
    fs::write(file.with_file_name(format!(".{}", NODES[leader])), &whole[..whole.len() / 2])
        .unwrap();
    fs::remove_dir_all(cluster.path(&format!("state-{leader}"))).unwrap();
    let (new_leader, later_series) = cluster.wait_for_exporter();
    assert_eq!((new_leader != leader, &later_series), (true, &series));
    cluster.start_agent(leader, &[]);

    // The job waits in the queue, and comes back while each agent in turn is restarted.
    job.fail(&cluster, 0, "Received 15 death signal, shutting down workers");
    job.start_attempt(&cluster, [2, 1], "f5g6h", 0, 600, 150);
    for node in 0..3 {
        assert!(cluster.agents[node].take().unwrap().process.terminate().success());
        let steps = job.script.steps(10);
        job.write_log(&cluster, 1, &steps);
        cluster.start_agent(node, &[]);
    }
    job.train(&cluster, 10);
    let end = job.script.line(1, DONE);
    job.write_log(&cluster, 0, &end);

    let truth = report(&cluster.path("truth")).remove(0);
    let counts = |job: &Value| {
        let reasons: Vec<_> = job["interruptions"]
            .as_array()
            .unwrap()
            .iter()
            .map(|interruption| &interruption["reason"])
            .collect();
        json!([
            job["status"],
            job["currentStep"],
            job["stepReports"],
            job["checkpointCount"],
            reasons
        ])
    };
    assert_eq!(
        counts(&truth),
        json!(["Succeeded", 240, 263, 4, ["oom", "preempted", "preempted"]])
    );
    for (node, name) in NODES.iter().enumerate() {
        let mut last = Value::Null;
        let job_json = wait_for("the whole job", || {
            let [job_json] = <[_; 1]>::try_from(cluster.agent(node).jobs()).ok()?;
            if std::mem::replace(&mut last, counts(&job_json)) != last {
                eprintln!("{name} has {last}");
            }
            (last == counts(&truth)).then_some(job_json)
        });
        assert_eq!(job_json["nodes"], json!(NODES));
        assert!(series.contains(job_json["id"].as_str().unwrap()));
        assert!(
            (job_json["goodput"].as_f64().unwrap() - truth["goodput"].as_f64().unwrap()).abs()
                < 0.01,
            "{job_json:#}"
        );
    }
    let (wait_for_exporter, later_series) = cluster.wait_for_exporter();
    assert_eq!(later_series, series);
    let agent = cluster.agent(wait_for_exporter);
    wait_for("the last export", || {
        (agent.metric_with_label("goodput_job_status", "Succeeded") == 1.0).then_some(())
    });
    assert!(
        (agent.metric("goodput_job_ratio").unwrap() - truth["goodput"].as_f64().unwrap()).abs()
            < 0.01
    );
}

#[test]
fn a_damaged_file_is_rewritten_and_a_lost_mount_is_reported() {
    let cluster = Cluster::start();
    let mut job = TwoRankJob { script: Megatron::starting(700), ranks: Default::default() };
    job.start_attempt(&cluster, [0, 1], "x7k2p", 0, 0, 0);
    job.train(&cluster, 10);
    cluster.agent(0).wait_for_job("currentStep", 60);
    fs::write(cluster.exchange_file(1), b"\x1f\x8b half").unwrap();
    wait_for("the repair", || {
        (fs::read(cluster.exchange_file(1)).unwrap().len() > 100).then_some(())
    });

    fs::rename(cluster.path("exchange"), cluster.path("away")).unwrap();
    let is_degraded = || cluster.agent(1).get("/readyz").1.contains("--exchange-dir");
    wait_for("the complaint", || is_degraded().then_some(()));
    let steps = job.script.steps(1);
    job.write_log(&cluster, 1, &steps);
    cluster.agent(1).wait_for_job("currentStep", 61);
    fs::rename(cluster.path("away"), cluster.path("exchange")).unwrap();
    cluster.agent(0).wait_for_job("currentStep", 61);
    wait_for("the all-clear", || (!is_degraded()).then_some(()));
}

#[test]
fn the_no_evidence_flag_keeps_log_lines_out_of_the_exchange() {
    let mut cluster = Cluster::start();
    cluster.agents[1] = None;
    cluster.start_agent(1, &["--no-evidence"]);
    let mut job = TwoRankJob { script: Megatron::starting(700), ranks: Default::default() };
    job.start_attempt(&cluster, [0, 1], "x7k2p", 0, 0, 0);
    job.train(&cluster, 3);
    job.fail(&cluster, 1, OOM);
    let pending = &cluster.agent(0).wait_for_job("status", "PendingRestart")["pendingInterruption"];
    assert_eq!(
        json!([pending["reason"], pending["node"], pending["evidence"]]),
        json!(["oom", "node-b", null])
    );
}

#[test]
fn namespaces_are_included_and_excluded() {
    let logs = tempfile::tempdir().unwrap();
    for namespace in ["team-a", "team-b", "other"] {
        append(
            &logs.path().join(format!("{namespace}_gpt_u/main/0.log")),
            Megatron::starting(100).steps(5),
        );
    }
    let agent = Agent::start(Agent::command(logs.path()).args([
        "--namespaces",
        "team-*",
        "--exclude-namespaces",
        "*-b",
    ]));
    assert_eq!(Vec::from_iter(agent.jobs().iter().map(|job| job["namespace"].clone())), ["team-a"]);
}

#[test]
fn doctor_checks_the_exchange_directory_and_the_api_server() {
    let directory = tempfile::tempdir().unwrap();
    let closed_port = reserve_port();
    let kubeconfig = json!({
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "clusters": [{"name": "c", "cluster": {"server": format!("http://127.0.0.1:{closed_port}")}}],
    });
    append(&directory.path().join("kubeconfig"), kubeconfig.to_string());
    let outcome = |flags: &[&str], name: &str| {
        let output = goodput()
            .current_dir(directory.path())
            .args(["doctor", "--json", "--listen", "127.0.0.1:0", "--logs", "."])
            .args(flags)
            .output()
            .unwrap();
        let diagnosis: Value = serde_json::from_slice(&output.stdout).unwrap();
        let check = diagnosis["checks"]
            .as_array()
            .unwrap()
            .iter()
            .find(|check| check["name"] == name)
            .unwrap()
            .clone();
        (check["outcome"].as_str().unwrap().to_owned(), check["fix"].is_string())
    };
    assert_eq!(outcome(&["--exchange-dir", "."], "exchange"), ("ok".to_owned(), false));
    assert_eq!(
        outcome(&["--exchange-dir", "unmounted/exchange"], "exchange"),
        ("failed".to_owned(), true)
    );
    assert_eq!(outcome(&["--kubeconfig", "kubeconfig"], "API server"), ("failed".to_owned(), true));

    // Without the API server, the agent still works from the logs.
    append(&directory.path().join("pods").join(megatron::POD), Megatron::starting(100).steps(5));
    let mut command = Agent::command(&directory.path().join("pods"));
    let agent = Agent::start(command.arg("--kubeconfig").arg(directory.path().join("kubeconfig")));
    assert_eq!(agent.wait_for_job("currentStep", 5)["name"], "gpt");
    assert!(agent.get("/readyz").1.starts_with("degraded: cannot watch this node's pods"));
}

#[test]
fn a_file_that_every_node_sees_is_one_source() {
    let mut cluster = Cluster::start();
    let mut script = Megatron::starting(2000);
    let log = cluster.path("shared/train.log");
    append(&log, script.line(0, START));
    for node in 0..3 {
        cluster.agents[node] = None;
        cluster.start_agent(node, &["--logs", log.to_str().unwrap()]);
    }
    wait_for("three copies", || {
        let jobs = fs::read_dir(cluster.path("exchange/jobs")).ok()?.next()?.ok()?;
        NODES.iter().all(|node| jobs.path().join(node).exists()).then_some(())
    });
    cluster.agents[0] = None;
    append(
        &log,
        [script.steps(20), script.checkpoint(5), script.steps(3), script.line(1, OOM)].concat(),
    );
    append(&log, [script.restore(60, 20), script.steps(10), script.line(1, DONE)].concat());
    let want = report(&log).remove(0);
    for node in 1..3 {
        let job_json = cluster.agent(node).wait_for_job("status", "Succeeded");
        for field in
            ["attemptCount", "interruptionCount", "checkpointCount", "stepReports", "goodput"]
        {
            assert_eq!(job_json[field], want[field], "{field}");
        }
    }
}

#[test]
fn a_job_keeps_its_id_when_the_exchange_directory_is_removed_and_its_agents_restart() {
    let mut cluster = Cluster::start();
    let mut job = TwoRankJob { script: Megatron::starting(700), ranks: Default::default() };
    job.start_attempt(&cluster, [0, 1], "x7k2p", 0, 0, 0);
    job.train(&cluster, 10);
    let (_, series) = cluster.wait_for_exporter();
    // The id is derived from the first node's log, which the second node cannot read.
    wait_for("the second node to have the whole job", || {
        let job_json = cluster.agent(1).jobs().pop()?;
        (job_json["checkpointCount"] == 1 && series.contains(job_json["id"].as_str()?))
            .then_some(())
    });
    for agent in &mut cluster.agents {
        assert!(agent.take().unwrap().process.terminate().success());
    }
    fs::remove_dir_all(cluster.path("exchange")).unwrap();

    cluster.start_agent(1, &[]);
    assert_eq!(cluster.wait_for_exporter(), (1, series));
    let job_json = cluster.agent(1).wait_for_job("currentStep", 60);
    assert_eq!(job_json["checkpointCount"], 1);
}

#[test]
fn with_no_exchange_a_job_keeps_its_id_when_an_earlier_log_turns_up_and_after_a_restart() {
    let directory = tempfile::tempdir().unwrap();
    let logs = directory.path().join("logs");
    let state = directory.path().join("state");
    let mut script = Megatron::starting(700);
    let first_pod =
        [script.line(0, START), script.steps(20), script.checkpoint(5), script.line(1, OOM)];
    let second_pod = [script.restore(30, 20), script.steps(10)];
    append(&logs.join("llm_gpt-0-b4c9d_u2/main/0.log"), second_pod.concat());
    let mut agent = Agent::start(&mut Agent::with_state(&logs, &state));
    let id = agent.wait_for_job("currentStep", 30)["id"].clone();

    append(&logs.join("llm_gpt-0-x7k2p_u1/main/0.log"), first_pod.concat());
    assert_ne!(report(&logs)[0]["id"], id, "the whole job derives another id");
    assert_eq!(agent.wait_for_job("attemptCount", 2)["id"], id);
    assert!(agent.process.terminate().success());
    let agent = Agent::start(&mut Agent::with_state(&logs, &state));
    assert_eq!(agent.wait_for_job("attemptCount", 2)["id"], id);
}
