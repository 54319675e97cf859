"""Tests goodput's commands, both with a user's kubeconfig and inside an agent's container."""

import json
import os

import cluster
from cluster import SHARED, Json, agents, kubectl, run, try_run, wait_for

GOODPUT = os.environ["GOODPUT"]


def goodput_json(arguments: str) -> Json:
    return json.loads(run(GOODPUT, *arguments.split(), "--json"))


def kubeconfig_of(user: str) -> str:
    config = json.loads(kubectl("config view --raw -o json"))
    config["users"][0]["user"]["as"] = user
    config["contexts"][0]["context"]["namespace"] = "default"
    path = SHARED / f"{user}.kubeconfig"
    path.write_text(json.dumps(config))
    return str(path)


def check_cluster_views(job: Json) -> None:
    """Expects one busy GPU on node2. `job` is a job on node1, as that node's agent reports it."""

    def in_exchange() -> Json:
        listed = goodput_json("jobs --kubernetes --all")["jobs"]
        same = (found for found in listed if found["id"] == job["id"])
        return next((found for found in same if found["currentStep"] == job["currentStep"]), None)

    assert wait_for("the job in the exchange", in_exchange)["description"] == "Laps of honour"
    detail = goodput_json(f"describe {job['name']} --kubernetes")["jobs"][0]["detail"]
    assert [attempt["lastStep"] for attempt in detail["attempts"]] == [job["currentStep"]], detail

    kubectl("label node node2 karpenter.sh/nodepool=big")
    nodes = goodput_json("nodes --kubernetes")
    pools = [(node["name"], node["pool"], node["gpus"]) for node in nodes["nodes"]]
    assert pools == [("node1", None, 0), ("node2", "big", 1)], nodes
    gpus = goodput_json("gpus --kubernetes")["gpus"]
    assert [(gpu["node"], gpu["utilization"]) for gpu in gpus] == [("node2", 0.97)], gpus
    runs = wait_for("its pod", lambda: goodput_json(f"metrics {job['name']} --kubernetes")["jobs"])
    assert [pod["pod"] for pod in runs[0]["pods"]] == [job["name"]], runs

    inside = (
        f"-n goodput exec {agents()['node1']['metadata']['name']} -- goodput jobs --all --quiet"
    )
    assert job["id"] in kubectl(inside).split()

    kubectl("create role look --verb list --resource goodputs.goodput.dev")
    kubectl("create rolebinding look --role look --user tenant")
    tenant = ["--kubeconfig", kubeconfig_of("tenant")]
    wait_for("the role", lambda: cluster.may("tenant", "list goodputs"))
    as_tenant = try_run(GOODPUT, "jobs", "--all", "--quiet", *tenant)
    assert job["id"] in as_tenant.stdout.split() and "the jobs of default" in as_tenant.stderr, (
        as_tenant
    )
    refused = try_run(GOODPUT, "gpus", *tenant)
    assert refused.returncode == 1 and "may not list the agents' pods" in refused.stderr, refused

    # The role that docs/reference/commands.md recommends.
    for name, rule in [
        ("pods", "--verb list --resource pods"),
        ("proxy", "--verb get --resource pods/proxy"),
        ("token", "--verb get --resource secrets --resource-name goodput-token"),
    ]:
        kubectl(f"-n goodput create role view-{name} {rule}")
        kubectl(f"-n goodput create rolebinding view-{name} --role view-{name} --user tenant")
    wait_for("the GPU", lambda: "97%" in try_run(GOODPUT, "gpus", *tenant).stdout)
