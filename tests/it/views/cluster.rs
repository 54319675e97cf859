//! The whole cluster, through the directory of two real agents.

use serde_json::{Value, json};

use super::{Said, ask, command, write_tuning};
use crate::common::megatron::Megatron;
use crate::common::nvml::Nvml;
use crate::common::{Agent, append, goodput, wait_for};

#[test]
fn the_exchange_gives_the_agents_own_figures_and_a_silent_agent_is_named() {
    let directory = tempfile::tempdir().unwrap();
    let mut nvml = Nvml::with_gpus(2);
    let path = |name: &str| directory.path().join(name);
    write_tuning(&path("gpu-9"), "/c".as_ref());
    let mut log = Megatron::starting(104);
    append(
        &path("gpu-10/llm_gpt-worker-0_u7/main/0.log"),
        log.steps(5) + &log.checkpoint(4) + &log.steps(5),
    );
    append(&path("proc/77/cgroup"), "0::/elsewhere\n");
    nvml.set(1, "utilization", 12);
    let [first, mut second] = ["gpu-9", "gpu-10"].map(|node| {
        let mut agent = goodput();
        agent.args([
            "agent",
            "--listen=127.0.0.1:0",
            "--gpu-price=3",
            "--tag=pool=big",
            "--node-name",
            node,
        ]);
        nvml.attach(&mut agent).arg("--proc-root").arg(path("proc"));
        Agent::start(
            agent.arg("--logs").arg(path(node)).arg("--exchange-dir").arg(path("exchange")),
        )
    });
    let cluster =
        |words: &str| Said::by(command(words).arg("--exchange-dir").arg(path("exchange")));

    let own = wait_for("the job", || {
        Some(ask(&first.address, "describe tuning --json")).filter(|said| said.code == 0)
    })
    .json();
    assert!(own["jobs"][0]["gpuCost"].as_f64() > Some(0.0));
    wait_for("both jobs, with their price", || {
        let jobs = cluster("jobs --all --sort name --json").json()["jobs"].take();
        (jobs[0]["currentStep"] == 10 && jobs[1]["gpuCost"].is_number()).then_some(())
    });
    assert_eq!(cluster("describe tuning --json").json(), own);
    let period = "jobs --until 2026-03-01T10:05Z --by namespace --json";
    assert_eq!(cluster(period).json(), ask(&first.address, period).json());
    // The steps to do take ten seconds each, and saves have added four parts in a hundred.
    let left = cluster("jobs --json").json()["jobs"][0]["timeLeft"].as_f64().unwrap();
    assert!((1.02..1.05).contains(&(left / 8_999_900.0)), "{left}");

    let fields = |list: &Value, keys: [&str; 3]| -> Value {
        list.as_array().unwrap().iter().map(|each| json!(keys.map(|key| &each[key]))).collect()
    };
    let want = json!([
        ["gpu-9", "big", 0.97],
        ["gpu-9", "big", 0.12],
        ["gpu-10", "big", 0.97],
        ["gpu-10", "big", 0.12]
    ]);
    wait_for("all GPUs", || {
        (fields(&cluster("gpus --json").json()["gpus"], ["node", "pool", "utilization"]) == want)
            .then_some(())
    });
    let nodes = cluster("nodes --json").json()["nodes"].take();
    assert_eq!(
        fields(&nodes, ["name", "gpus", "containers"]),
        json!([["gpu-9", 2, 1], ["gpu-10", 2, 1]])
    );
    assert_eq!((&nodes[0]["jobs"], &nodes[1]["jobs"][0]["name"]), (&json!([]), &json!("gpt")));

    second.process.terminate();
    let said = cluster("gpus --json");
    assert!(said.err.contains("gpu-10 is left out: no agent answers at"), "{}", said.err);
    let listed = said.json();
    assert_eq!(
        (listed["gpus"].as_array().unwrap().len(), &listed["unanswered"][0]["node"]),
        (2, &json!("gpu-10"))
    );
    assert!(cluster("jobs").text().contains("gpt"));
    cluster("metrics gpt").fails_with("no agent has answered");
    Said::by(command("jobs --exchange-dir").arg(path("nowhere"))).fails_with("the agents' folder");
}
