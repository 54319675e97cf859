"""What the API server tells the agents of pods and workloads, and what they do when it is away."""

import json

import cluster
from cluster import NODES, Json, ask, get, kubectl, say, steps, wait_for

NAMESPACE = "lab"
JOBSET = "jobset.sigs.k8s.io"


def define(group: str, version: str, kind: str) -> None:
    """There is no controller for it here, so the test plays that part."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    plural = f"{kind.lower()}s"
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": plural},
        "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
    }
    approval = {"api-approved.kubernetes.io": "unapproved, for a test"}
    metadata = {"name": f"{plural}.{group}", "annotations": approval}
    head = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    cluster.apply({**head, "metadata": metadata, "spec": spec})
    kubectl(f"wait --for=condition=Established --timeout=4m crd/{plural}.{group}")


def custom(api_version: str, kind: str, metadata: Json, **more: Json) -> Json:
    head = {"apiVersion": api_version, "kind": kind, "spec": {}}
    return cluster.apply({**head, "metadata": {"namespace": NAMESPACE, **metadata}, **more})


def container(name: str, script: str, **more: Json) -> Json:
    command = ["sh", "-c", script]
    return {"name": name, "image": "localhost/busybox:test", "command": command, **more}


def pod(name: str, node: str, *containers: Json, spec: Json = None, **metadata: Json) -> Json:
    made = cluster.pod(NAMESPACE, name, node, "", **metadata)
    made["spec"] |= {"restartPolicy": "Never", "terminationGracePeriodSeconds": 1}
    made["spec"] |= {"containers": containers, **(spec or {})}
    return cluster.apply(made)


def notes(**annotations: str) -> Json:
    return {f"goodput.dev/{key.replace('_', '-')}": value for key, value in annotations.items()}


def jobs(node: str) -> list[Json]:
    return list(ask(f"http://{NODES[node]}:9477/api/v1/jobs").get("jobs", []))


def job(node: str, name: str, **wanted: Json) -> Json:
    def find() -> Json:
        own = (each for each in jobs(node) if each["name"] == name)
        return next((each for each in own if wanted.items() <= each.items()), None)

    return wait_for(f"{name} to have {wanted}", find)


def shown() -> dict[str, Json]:
    statuses = (each.get("status", {}) for each in get(f"goodput -n {NAMESPACE}"))
    return {status["job"]: status for status in statuses if "job" in status}


def cause(found: Json) -> tuple[str, str | None]:
    return found["interruptions"][-1]["reason"], found["interruptions"][-1]["node"]


def start_small_jobs() -> None:
    crash = container(
        "proxy", "echo 'Traceback (most recent call last):'; echo 'OSError: x'; false"
    )
    pod("calm", "node1", crash, container("main", steps(1, 20)), labels={"team": "vision"})
    limits = {"limits": {"memory": "24Mi"}}
    pod(
        "greedy",
        "node2",
        container("main", f"{steps(1, 8)}; exec tail /dev/zero", resources=limits),
    )
    pod("private", "node1", container("main", steps(1, 5)), annotations=notes(ignore="true"))
    pod(
        "choosy",
        "node1",
        container("main", steps(1, 5)),
        annotations=notes(profile="generic"),
    )
    pod("hung", "node1", container("main", f"{steps(1, 30)}; sleep 3600"))

    mounts, volumes = [{"name": "out", "mountPath": "/out"}], [{"name": "out", "emptyDir": {}}]
    for name, script in [
        ("filed", f"echo starting; ({steps(1, 12)}) >/out/train.log"),
        ("linked", f"({steps(1, 12)}) >/out/other; ln -s other /out/train.log"),
    ]:
        main = container("main", f"{script}; sleep 3600", volumeMounts=mounts)
        pod(
            name,
            "node2",
            main,
            spec={"volumes": volumes},
            annotations=notes(log_file="/out/train.log"),
        )

    template = {
        "metadata": {"annotations": notes(trials="true")},
        "spec": {"restartPolicy": "Never", "containers": [container("main", steps(1, 10))]},
    }
    spec = {"completionMode": "Indexed", "completions": 3, "parallelism": 3, "template": template}
    custom("batch/v1", "Job", {"name": "grid"}, spec=spec)


def check_small_jobs() -> None:
    calm = job("node1", "calm", status="Succeeded", currentStep=20, interruptionCount=0)
    assert (calm["kind"], calm["labels"]) == ("Pod", {"team": "vision"}), calm
    assert calm["id"] == get(f"pod calm -n {NAMESPACE}")["metadata"]["uid"]
    assert cause(job("node2", "greedy", status="Failed")) == ("oom", "node2")
    job("node1", "choosy", profile="generic")
    job("node2", "filed", currentStep=12, attemptCount=1)
    kubectl(f"-n {NAMESPACE} delete pod filed --timeout=4m")

    wait_for("the sweep", lambda: shown().get("grid (3 trials)", {}).get("status") == "Succeeded")
    assert {"grid-0", "grid-1", "grid-2"} <= shown().keys()
    wait_for("the stall", lambda: shown()["hung"].get("alerts") == "stalled")
    stalls = wait_for(
        "its Event",
        lambda: get(
            f"events -n {NAMESPACE} --field-selector reason=Stalled,involvedObject.name=hung"
        ),
    )
    assert len(stalls) == 1 and "step 30" in stalls[0]["message"], stalls
    names = {each["name"] for node in NODES for each in jobs(node)} | shown().keys()
    assert not names & {"private", "linked"}, names


def start_jobset(uid: str, attempt: int, first_step: int) -> None:
    """Its steps are on one node, and the other prints nothing of use."""
    for index, script in enumerate([steps(first_step, 9000), "echo waiting; sleep 3600"]):
        labels = {
            f"{JOBSET}/jobset-name": "sft",
            f"{JOBSET}/jobset-uid": uid,
            f"{JOBSET}/replicatedjob-name": "node",
            f"{JOBSET}/job-index": "0",
            f"{JOBSET}/restart-attempt": str(attempt),
            "batch.kubernetes.io/job-completion-index": str(index),
        }
        pod(f"sft-{index}-{attempt}", list(NODES)[index], container("main", script), labels=labels)


def a_jobset_is_evicted_by_kueue_and_loses_a_node() -> None:
    maker = custom("trainer.kubeflow.org/v1alpha1", "TrainJob", {"name": "sft"})["metadata"]["uid"]
    owner = {"apiVersion": "trainer.kubeflow.org/v1alpha1", "kind": "TrainJob", "name": "sft"}
    metadata = {"name": "sft", "ownerReferences": [{**owner, "uid": maker, "controller": True}]}
    uid = custom("jobset.x-k8s.io/v1alpha2", "JobSet", metadata)["metadata"]["uid"]
    start_jobset(uid, 0, 1)
    assert job("node2", "sft", status="Training", kind="TrainJob", id=uid)["queueTime"] >= 0

    now = cluster.run("date", "-u", "+%FT%TZ").strip()
    evicted = {
        "type": "Evicted",
        "status": "True",
        "reason": "Preempted",
        "message": "to make room",
    }
    status = {"conditions": [{**evicted, "lastTransitionTime": now}]}
    labels = {"kueue.x-k8s.io/job-uid": maker}
    custom("kueue.x-k8s.io/v1beta2", "Workload", {"name": "sft", "labels": labels}, status=status)
    suspend = f"-n {NAMESPACE} patch jobset sft --type=merge -p"
    kubectl(suspend, json.dumps({"spec": {"suspend": True}}))
    kubectl(f"-n {NAMESPACE} delete pods -l {JOBSET}/jobset-name=sft --timeout=4m")
    queued = job("node1", "sft", status="Queued", interruptionCount=1, alerts=[])
    assert cause(queued) == ("preempted", None), queued
    assert "to make room" in queued["interruptions"][0]["evidence"], queued

    kubectl(suspend, json.dumps({"spec": {"suspend": False}}))
    start_jobset(uid, 1, 1)
    job("node2", "sft", status="Training", attemptCount=2)

    kubectl(f"-n {NAMESPACE} wait --for=condition=Ready --timeout=4m pod/sft-0-1 pod/sft-1-1")
    # If the quiet pod's first line came after the last shared step, it would begin a new attempt.
    step = job("node1", "sft")["currentStep"]
    wait_for("node2 to hear of a later step", lambda: job("node2", "sft")["currentStep"] > step)

    say("node1, which prints the steps, dies")
    # Each node has processes of its own, so these are node1's alone.
    cluster.run("sh", "-c", "kill -KILL $(pidof kubelet containerd goodput)")
    dead = job("node2", "sft", status="PendingRestart", interruptionCount=2)
    assert cause(dead) == ("hardware", "node1"), dead
    kubectl(f"-n {NAMESPACE} delete jobset sft")
    wait_for("its end", lambda: shown()["sft"]["status"] == "Failed")
    assert (shown()["sft"]["id"], shown()["sft"]["exporter"]) == (uid, "node2")


def the_agent_goes_on_without_its_rights() -> None:
    """To the agent that is as if the API server were away, while the kubelet goes on."""
    [binding] = get("clusterrolebindings -l app.kubernetes.io/name=goodput")
    kubectl(f"delete clusterrolebinding {binding['metadata']['name']}")
    kubectl("-n goodput rollout restart daemonset goodput")
    cluster.wait_for_agents()
    doctor = ["kubectl", "-n", "goodput", "exec", cluster.agents()["node1"]["metadata"]["name"]]
    verdict = cluster.attempt(*doctor, "--", "goodput", "doctor")
    assert verdict.returncode == 1 and "may not list/watch pods" in verdict.stdout, verdict

    named = notes(job="marathon")
    pod("leg-x7k2p", "node1", container("main", f"{steps(1, 9)}; sleep 3600"), annotations=named)
    job("node1", "leg", currentStep=9)
    job("node1", "calm", status="Succeeded")
    cluster.apply({**binding, "metadata": {"name": binding["metadata"]["name"]}})
    wait_for("its true name", lambda: shown().get("marathon", {}).get("currentStep") == 9)
    assert "leg" not in shown().keys() | {each["name"] for each in jobs("node1")}
    assert "it has all that it needs" in cluster.doctor("node1")


def a_run_of_two_workloads_has_the_gpus_of_both_and_ends_with_its_namespace() -> None:
    capacity = json.dumps({"status": {"capacity": {"nvidia.com/gpu": "8"}}})
    kubectl("patch node node2 --subresource=status --type=merge -p", capacity)
    cluster.add_namespace("brief")
    for name, gpus in [("learner", 4), ("actor", 2)]:
        main = container("main", steps(1, 9000), resources={"limits": {"nvidia.com/gpu": gpus}})
        spec = {"restartPolicy": "Never", "terminationGracePeriodSeconds": 1, "containers": [main]}
        template = {"metadata": {"annotations": notes(job="rl")}, "spec": spec}
        custom("batch/v1", "Job", {"name": name, "namespace": "brief"}, spec={"template": template})
    job("node2", "rl", gpus=6, gpuSource="scheduler", attemptCount=1)
    kubectl("delete namespace brief --timeout=4m")
    assert cause(job("node2", "rl", status="Failed")) == ("killed", None)
    ready = cluster.request(
        f"http://{NODES['node2']}:9477/readyz", "--oauth2-bearer", cluster.token()
    )
    assert ready == (200, "ok\n"), ready


def workloads() -> None:
    define("jobset.x-k8s.io", "v1alpha2", "JobSet")
    define("trainer.kubeflow.org", "v1alpha1", "TrainJob")
    define("kueue.x-k8s.io", "v1beta2", "Workload")
    cluster.add_namespace(NAMESPACE)
    cluster.install({"podVolumes": True, "config": {"label": ["team"]}})
    say("pods with sidecars, limits, annotations and log files, and a sweep")
    start_small_jobs()
    check_small_jobs()
    a_run_of_two_workloads_has_the_gpus_of_both_and_ends_with_its_namespace()
    say("the agents lose the API, and get it back")
    the_agent_goes_on_without_its_rights()
    say("a TrainJob")
    a_jobset_is_evicted_by_kueue_and_loses_a_node()


if __name__ == "__main__":
    cluster.main(workloads)
