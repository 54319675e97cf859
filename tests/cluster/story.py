"""A job on two nodes meets every mishap, and goodput must still agree with its own record."""

import json
import os

import cluster
import collector
import deleted_namespace
import outcome
import tenants
import truth
from cluster import NODES, SHARED, Json, get, kubectl, say, wait_for
from outcome import GPUS, NAME, NAMESPACE, status

RECORD = SHARED / "truth"
# An agent keeps off a node with this label.
BANNED = "test/no-agent"


def values(**more: Json) -> Json:
    allowed = [{"matchExpressions": [{"key": BANNED, "operator": "DoesNotExist"}]}]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": allowed}}
    return {
        "otlp": {"endpoint": collector.ENDPOINT},
        "env": [{"name": "OTEL_METRIC_EXPORT_INTERVAL", "value": "2000"}],
        "config": {"label": ["team"]},
        "affinity": {"nodeAffinity": required},
        **more,
    }


def submit_job() -> Json:
    RECORD.touch()
    for pipe in ["to0", "to1"]:
        os.mkfifo(SHARED / pipe)
    capacity = json.dumps({"status": {"capacity": {"nvidia.com/gpu": str(GPUS)}}})
    for node in NODES:
        kubectl(f"patch node {node} --subresource=status --type=merge -p", capacity)
    wait_for(
        "GPUs", lambda: all("nvidia.com/gpu" in n["status"]["allocatable"] for n in get("nodes"))
    )
    container = {
        "name": "trainer",
        "image": "localhost/busybox:test",
        "command": ["sh", "/shared/train.sh"],
        "resources": {"limits": {"nvidia.com/gpu": GPUS // 2}},
        "volumeMounts": [{"name": "shared", "mountPath": "/shared"}],
    }
    (SHARED / "train.sh").write_text((cluster.HERE / "train.sh").read_text())
    spread = {
        "topologyKey": "kubernetes.io/hostname",
        "maxSkew": 1,
        "whenUnsatisfiable": "DoNotSchedule",
        "nodeTaintsPolicy": "Honor",
        "labelSelector": {"matchLabels": {"team": "nlp"}},
    }
    pod = {
        "restartPolicy": "OnFailure",
        "topologySpreadConstraints": [spread],
        "containers": [container],
        "volumes": [{"name": "shared", "hostPath": {"path": str(SHARED)}}],
    }
    spec = {
        "completionMode": "Indexed",
        "completions": 2,
        "parallelism": 2,
        "backoffLimit": 50,
        "template": {"metadata": {"labels": {"team": "nlp"}}, "spec": pod},
    }
    cluster.add_namespace(NAMESPACE)
    metadata = {"name": NAME, "namespace": NAMESPACE}
    return cluster.apply(
        {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}
    )


def rank(number: int) -> Json:
    [pod] = get(f"pods -n {NAMESPACE} -l batch.kubernetes.io/job-completion-index={number}")
    return pod


def nodes_of_ranks() -> list[str]:
    return [rank(number)["spec"]["nodeName"] for number in [0, 1]]


def train_past_a_save(attempt: int) -> None:
    """Returns when a failure would lose some steps, and would not fall in a save."""

    def has() -> bool:
        own = [note for note in truth.read(RECORD) if note.rank == 1]
        begins = [index for index, note in enumerate(own) if note.event == "train"]
        assert len(begins) <= attempt, "the job restarted by itself"
        has_saved = len(begins) == attempt and any(n.event == "saved" for n in own[begins[-1] :])
        return has_saved and own[-1].event == "step" and 4 <= own[-1].step % 15 <= 8

    wait_for(f"attempt {attempt} to save and go on", has)


def wait_for_status(word: str) -> None:
    wait_for(f"the status {word}", lambda: status().get("status") == word)


def lease_holder() -> str:
    [name] = [each["metadata"]["name"] for each in get(f"goodput -n {NAMESPACE}")]
    leases = get(f"leases -n goodput --field-selector metadata.name=goodput-{NAMESPACE}.{name}")
    return str(leases[0]["spec"].get("holderIdentity", "")) if leases else ""


def kill_the_lease_holder() -> None:
    """It stays away until another agent exports the job. Frozen first, it hands nothing over."""
    holder = wait_for("a lease holder", lease_holder)
    [other] = set(NODES) - {holder}
    agent = cluster.agents()[holder]
    cluster.signal(agent, "STOP")
    kubectl(f"label node {holder} {BANNED}=true")
    wait_for(
        "its pod's deletion", lambda: "deletionTimestamp" in cluster.agents()[holder]["metadata"]
    )
    cluster.signal(agent, "KILL")
    wait_for(f"{other} to take the lease", lambda: lease_holder() == other)
    wait_for(f"{other} to export", lambda: collector.points(NAMESPACE)[-1].sender == other)
    say(f"  {other} has taken over from {holder}")
    kubectl(f"label node {holder} {BANNED}-")


def suspend(is_suspended: bool) -> None:
    patch = json.dumps({"spec": {"suspend": is_suspended}})
    kubectl(f"-n {NAMESPACE} patch job {NAME} --type=merge -p", patch)


def upgrade() -> None:
    token, before = cluster.token(), cluster.agents()
    cluster.install(values(image={"tag": "next"}))
    after = cluster.agents()
    assert all(after[node]["metadata"]["uid"] != before[node]["metadata"]["uid"] for node in NODES)
    assert cluster.token() == token, "the token changed"


def check_replicas_are_measured(job_id: str) -> None:
    """That takes the host's PIDs and cgroups, in a container with no capability."""

    def is_measured(address: str) -> bool:
        replicas = cluster.ask(f"http://{address}:9477/api/v1/history").get("replicas", [])
        return any(it["job"] == job_id and any(it["memoryBytes"]) for it in replicas)

    wait_for("each replica's memory", lambda: all(map(is_measured, NODES.values())))


def live(job: Json) -> deleted_namespace.Baseline:
    train_past_a_save(1)
    assert len(set(nodes_of_ranks())) == 2
    wait_for_status("Training")

    say("the short Jobs' namespace is deleted")
    deleted_namespace.delete_namespace()

    say("the container that saves is killed, and impostors start")
    train_past_a_save(1)
    cluster.signal(rank(0), "KILL")
    tenants.start_impostors(job)
    tenants.check_the_token_is_needed(NAME)
    tenants.check_agents_cannot_touch_jobs(NAMESPACE)
    train_past_a_save(2)

    stays, drained = nodes_of_ranks()
    say(f"{drained}, which prints the steps, is drained")
    kubectl(f"drain {drained} --ignore-daemonsets --force --pod-selector team=nlp --timeout 4m")
    tenants.wait_for_the_impostors_to_be_heard()
    kubectl("delete pods --all -n rival --grace-period=1 --wait=false")
    tenants.check_tenants_read_only_their_own(NAMESPACE)
    wait_for("the job to move", lambda: truth.add_up(truth.read(RECORD)).attempts == 3)
    assert nodes_of_ranks() == [stays, stays]
    kubectl(f"uncordon {drained}")

    say("the agent that holds the lease is killed")
    baseline = deleted_namespace.take_baseline()
    kill_the_lease_holder()
    cluster.wait_for_agents()
    train_past_a_save(3)

    say("the Job is suspended, and resumed")
    suspend(True)
    wait_for("its pods to go", lambda: not get(f"pods -n {NAMESPACE}"))
    wait_for_status("Queued")
    suspend(False)
    wait_for_status("Training")
    assert len(set(nodes_of_ranks())) == 2

    say("the chart is upgraded")
    upgrade()
    check_replicas_are_measured(job["metadata"]["uid"])
    train_past_a_save(4)

    say("the job finishes")
    (SHARED / "finish").touch()
    kubectl(f"-n {NAMESPACE} wait --for=condition=Complete --timeout=4m job/{NAME}")
    wait_for_status("Succeeded")
    cluster.wait_for_agents()
    return baseline


def story() -> None:
    collector.start()
    cluster.install(values())
    say("the chart is installed; the job starts, and some short Jobs")
    job = submit_job()
    job_id = job["metadata"]["uid"]
    short_jobs = deleted_namespace.start_jobs()
    baseline = live(job)

    true = truth.add_up(truth.read(RECORD))
    assert true.attempts == 4 and true.lost_work > 9, true
    wait_for("the last step to be told", lambda: outcome.is_told(true))
    print(kubectl("get goodput --all-namespaces -o wide"))
    wrong = outcome.compare(job_id, true)
    assert not wrong, f"these disagree: {wrong}"
    outcome.check_one_series(job_id, true)
    outcome.check_interruptions_are_told(job_id, true)
    deleted_namespace.check_nothing_changed(short_jobs, baseline)


if __name__ == "__main__":
    cluster.main(story)
