//! Views of a whole cluster, read from the exchange directory of two real agents.

use serde_json::{Value, json};

use super::{Outcome, command, run_against, write_tuning_log};
use crate::common::megatron::Megatron;
use crate::common::nvml::Nvml;
use crate::common::{Agent, append, goodput, wait_for};

#[test]
fn the_exchange_gives_the_same_figures_as_the_agent_and_an_unreachable_agent_is_named() {
    let directory = tempfile::tempdir().unwrap();
    let mut nvml = Nvml::with_gpus(2);
    let path = |name: &str| directory.path().join(name);
    write_tuning_log(&path("gpu-9"), "/c".as_ref());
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
    let via_exchange =
        |words: &str| Outcome::run(command(words).arg("--exchange-dir").arg(path("exchange")));

    let from_agent = wait_for("the job", || {
        Some(run_against(&first.address, "describe tuning --json"))
            .filter(|outcome| outcome.code == 0)
    })
    .json();
    assert!(from_agent["jobs"][0]["gpuCost"].as_f64() > Some(0.0));
    wait_for("both jobs, with their price", || {
        let jobs = via_exchange("jobs --all --sort name --json").json()["jobs"].take();
        (jobs[0]["currentStep"] == 10 && jobs[1]["gpuCost"].is_number()).then_some(())
    });
    assert_eq!(via_exchange("describe tuning --json").json(), from_agent);
    let period = "jobs --until 2026-03-01T10:05Z --by namespace --json";
    assert_eq!(via_exchange(period).json(), run_against(&first.address, period).json());
    // Each remaining step takes ten seconds, and checkpoints add 4% to that.
    let left = via_exchange("jobs --json").json()["jobs"][0]["timeLeft"].as_f64().unwrap();
    assert!((1.02..1.05).contains(&(left / 8_999_900.0)), "{left}");

    let fields = |list: &Value, keys: [&str; 3]| -> Value {
        list.as_array().unwrap().iter().map(|item| json!(keys.map(|key| &item[key]))).collect()
    };
    let want = json!([
        ["gpu-9", "big", 0.97],
        ["gpu-9", "big", 0.12],
        ["gpu-10", "big", 0.97],
        ["gpu-10", "big", 0.12]
    ]);
    wait_for("all GPUs", || {
        (fields(&via_exchange("gpus --json").json()["gpus"], ["node", "pool", "utilization"])
            == want)
            .then_some(())
    });
    let nodes = via_exchange("nodes --json").json()["nodes"].take();
    assert_eq!(
        fields(&nodes, ["name", "gpus", "containers"]),
        json!([["gpu-9", 2, 1], ["gpu-10", 2, 1]])
    );
    assert_eq!((&nodes[0]["jobs"], &nodes[1]["jobs"][0]["name"]), (&json!([]), &json!("gpt")));

    second.process.terminate();
    let outcome = via_exchange("gpus --json");
    assert!(outcome.err.contains("gpu-10 is left out: no agent answers at"), "{}", outcome.err);
    let listed = outcome.json();
    assert_eq!(
        (listed["gpus"].as_array().unwrap().len(), &listed["unanswered"][0]["node"]),
        (2, &json!("gpu-10"))
    );
    assert!(via_exchange("jobs").text().contains("gpt"));
    via_exchange("metrics gpt").assert_fails_with("no agent has answered");
    Outcome::run(command("jobs --exchange-dir").arg(path("nowhere")))
        .assert_fails_with("the directory that the agents share");
}
