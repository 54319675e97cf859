"""Tests what the agents learn from the API server, and how they work without access to it."""

import json
import shutil
import time

import cluster
import event_trainer
from cluster import NODES, SHARED, Json, get, get_json, kubectl, log_progress, steps, wait_for

NAMESPACE = "lab"
JOBSET = "jobset.sigs.k8s.io"


def create_object(api_version: str, kind: str, metadata: Json, **more: Json) -> Json:
    head = {"apiVersion": api_version, "kind": kind, "spec": {}}
    return cluster.apply({**head, "metadata": {"namespace": NAMESPACE, **metadata}, **more})


def container(name: str, script: str, **more: Json) -> Json:
    command = ["sh", "-c", script]
    return {"name": name, "image": "localhost/busybox:test", "command": command, **more}


def create_pod(
    name: str, node: str, *containers: Json, spec: Json = None, **metadata: Json
) -> Json:
    manifest = cluster.pod(NAMESPACE, name, node, "", **metadata)
    manifest["spec"] |= {"restartPolicy": "Never", "terminationGracePeriodSeconds": 1}
    manifest["spec"] |= {"containers": containers, **(spec or {})}
    return cluster.apply(manifest)


def goodput_annotations(**annotations: str) -> Json:
    return {f"goodput.dev/{key.replace('_', '-')}": value for key, value in annotations.items()}


def jobs(node: str) -> list[Json]:
    return list(get_json(f"http://{NODES[node]}:9477/api/v1/jobs").get("jobs", []))


def wait_for_job(node: str, name: str, **wanted: Json) -> Json:
    def find() -> Json:
        named = (job for job in jobs(node) if job["name"] == name)
        return next((job for job in named if wanted.items() <= job.items()), None)

    return wait_for(f"{name} to have {wanted}", find)


def statuses_by_job() -> dict[str, Json]:
    statuses = (resource.get("status", {}) for resource in get(f"goodput -n {NAMESPACE}"))
    return {status["job"]: status for status in statuses if "job" in status}


def last_interruption(found: Json) -> tuple[str, str | None]:
    return found["interruptions"][-1]["reason"], found["interruptions"][-1]["node"]


def start_small_jobs() -> None:
    crash = container(
        "proxy", "echo 'Traceback (most recent call last):'; echo 'OSError: x'; false"
    )
    create_pod("calm", "node1", crash, container("main", steps(1, 20)), labels={"team": "vision"})
    limits = {"limits": {"memory": "24Mi"}}
    create_pod(
        "greedy",
        "node2",
        container("main", f"{steps(1, 8)}; exec tail /dev/zero", resources=limits),
    )
    create_pod(
        "private",
        "node1",
        container("main", steps(1, 5)),
        annotations=goodput_annotations(ignore="true"),
    )
    create_pod(
        "choosy",
        "node1",
        container("main", steps(1, 5)),
        annotations=goodput_annotations(profile="generic"),
    )
    create_pod("hung", "node1", container("main", f"{steps(1, 30)}; sleep 3600"))

    mounts, volumes = [{"name": "out", "mountPath": "/out"}], [{"name": "out", "emptyDir": {}}]
    for name, script in [
        ("filed", f"echo starting; ({steps(1, 12)}) >/out/train.log"),
        ("linked", f"({steps(1, 12)}) >/out/other; ln -s other /out/train.log"),
    ]:
        main = container("main", f"{script}; sleep 3600", volumeMounts=mounts)
        create_pod(
            name,
            "node2",
            main,
            spec={"volumes": volumes},
            annotations=goodput_annotations(log_file="/out/train.log"),
        )

    template = {
        "metadata": {"annotations": goodput_annotations(trials="true")},
        "spec": {"restartPolicy": "Never", "containers": [container("main", steps(1, 10))]},
    }
    spec = {"completionMode": "Indexed", "completions": 3, "parallelism": 3, "template": template}
    create_object("batch/v1", "Job", {"name": "grid"}, spec=spec)


def check_small_jobs() -> None:
    calm = wait_for_job("node1", "calm", status="Succeeded", currentStep=20, interruptionCount=0)
    assert (calm["kind"], calm["labels"]) == ("Pod", {"team": "vision"}), calm
    assert calm["id"] == get(f"pod calm -n {NAMESPACE}")["metadata"]["uid"]
    assert last_interruption(wait_for_job("node2", "greedy", status="Failed")) == ("oom", "node2")
    wait_for_job("node1", "choosy", profile="generic")
    wait_for_job("node2", "filed", currentStep=12, attemptCount=1)
    kubectl(f"-n {NAMESPACE} delete pod filed --timeout=4m")

    wait_for(
        "the sweep",
        lambda: statuses_by_job().get("grid (3 trials)", {}).get("status") == "Succeeded",
    )
    assert {"grid-0", "grid-1", "grid-2"} <= statuses_by_job().keys()
    wait_for("the stall", lambda: statuses_by_job()["hung"].get("alerts") == "stalled")
    stalls = wait_for(
        "the stall's Event",
        lambda: get(
            f"events -n {NAMESPACE} --field-selector reason=Stalled,involvedObject.name=hung"
        ),
    )
    assert len(stalls) == 1 and "step 30" in stalls[0]["message"], stalls
    names = {job["name"] for node in NODES for job in jobs(node)} | statuses_by_job().keys()
    assert not names & {"private", "linked"}, names


def a_job_that_its_deadline_will_end_with_no_checkpoint_has_an_alert() -> None:
    lines = "echo '  save_interval ......... 80000'; echo '[before the start of training step]'"
    main = container("main", f"{lines}; {steps(1, 9000)}")
    limit = {"activeDeadlineSeconds": 3600}
    create_pod("timed-pod", "node1", main, spec=limit)
    spec = {"restartPolicy": "Never", "terminationGracePeriodSeconds": 1, "containers": [main]}
    create_object("batch/v1", "Job", {"name": "timed"}, spec=limit | {"template": {"spec": spec}})
    wait_for(
        "the leaders' alerts",
        lambda: all(
            statuses_by_job().get(name, {}).get("alerts") == "no_checkpoint"
            for name in ["timed", "timed-pod"]
        ),
    )
    kubectl(f"-n {NAMESPACE} delete job/timed pod/timed-pod --timeout=4m")


def event_file_script(directory: str, name: str, first_step: int, last_step: int) -> str:
    """Returns a silent script that writes an event file, whose last records come as it exits.

    The image has no Python, so the script asks this test for the records, with the time as it is
    then. `serve_event_records` answers.
    """
    # Kubernetes would turn `$$` into `$`.
    return (
        f"mkdir -p {directory};"
        f" file={directory}/events.out.tfevents.$(date +%s).$(hostname).${{$}}.0;"
        f" mail=/shared/{name}; echo {first_step} {last_step} >$mail.new; mv $mail.new $mail.wanted;"
        " until [ -e $mail.rest ]; do sleep 0.2; done; cat $mail.head >$file;"
        " until [ -e $mail.exit ]; do sleep 0.2; done; cat $mail.rest >>$file; true"
    )


def serve_event_records(name: str) -> None:
    """Takes the steps of one `event_file_script`, and keeps the last five for its exit."""
    wanted = SHARED / f"{name}.wanted"
    wait_for(f"{name} to start", wanted.exists)
    first_step, last_step = map(int, wanted.read_text().split())
    records = [event_trainer.opening()]
    for step in range(first_step, last_step + 1):
        time.sleep(0.1)
        records.append(event_trainer.loss(step))
    (SHARED / f"{name}.head").write_bytes(b"".join(records[:-5]))
    (SHARED / f"{name}.rest").write_bytes(b"".join(records[-5:]))


def event_file_pod_spec(main: Json, *volumes: Json) -> Json:
    main["volumeMounts"] = [{"name": "shared", "mountPath": "/shared"}]
    main["volumeMounts"] += [{"name": each["name"], "mountPath": "/tb"} for each in volumes]
    shared = {"name": "shared", "hostPath": {"path": str(SHARED)}}
    return {"containers": [main], "volumes": [shared, *volumes]}


def a_restarted_container_is_read_from_the_directory_that_its_pod_names() -> None:
    first = event_file_script("/tb/version_0", "first", 1, 20)
    second = event_file_script("/tb/version_1", "second", 16, 40)
    main = container("main", f"if [ -e /tb/version_0 ]; then {second}; else {first}; exit 1; fi")
    spec = event_file_pod_spec(main, {"name": "tb", "emptyDir": {}})
    annotations = goodput_annotations(tensorboard_dir="/tb")
    create_pod("mute", "node1", spec=spec | {"restartPolicy": "OnFailure"}, annotations=annotations)
    for name, step in [("first", 15), ("second", 35)]:
        serve_event_records(name)
        wait_for_job("node1", "mute", currentStep=step)
        (SHARED / f"{name}.exit").touch()
    wait_for_job("node1", "mute", status="Succeeded", attemptCount=2, stepReports=45)


def ranks_that_share_a_directory_count_each_step_once() -> None:
    """Rank 0 writes the event file, into a volume that the other rank's node mounts too."""
    (SHARED / "tb").mkdir()
    storage = {"storageClassName": "", "accessModes": ["ReadWriteMany"]}
    term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}
    volume = {
        "capacity": {"storage": "1Gi"},
        "local": {"path": str(SHARED / "tb")},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    }
    create_object("v1", "PersistentVolume", {"name": "tb"}, spec=storage | volume)
    claim = {"volumeName": "tb", "resources": {"requests": {"storage": "1Gi"}}}
    create_object("v1", "PersistentVolumeClaim", {"name": "tb"}, spec=storage | claim)
    annotations = goodput_annotations(job="choir", tensorboard_dir="/tb/run")
    writer = event_file_script("/tb/run", "choir", 1, 20)
    for name, node, script in [("rank-1", "node2", "true"), ("rank-0", "node1", writer)]:
        main = container("main", f"echo starting; {script}; sleep 3600")
        mounted = {"name": "tb", "persistentVolumeClaim": {"claimName": "tb"}}
        create_pod(name, node, spec=event_file_pod_spec(main, mounted), annotations=annotations)
        kubectl(f"-n {NAMESPACE} wait --for=condition=Ready --timeout=4m pod/{name}")
    (SHARED / "choir.exit").touch()
    serve_event_records("choir")
    for node in NODES:
        wait_for_job(node, "choir", stepReports=20, attemptCount=1)
    on_node2 = kubectl(f"-n goodput logs {cluster.agents()['node2']['metadata']['name']}")
    assert "found an event file" not in on_node2, on_node2
    kubectl(f"-n {NAMESPACE} delete pod rank-0 rank-1 --timeout=4m")


def with_capabilities_a_private_event_file_is_found_through_its_process(values: Json) -> None:
    """A copy of the shell that is named `python3` stands in for Python."""
    shutil.copy("/bin/busybox", SHARED / "python3")
    (SHARED / "sh").symlink_to("python3")
    SHARED.chmod(0o777)
    script = "umask 077; " + event_file_script("/tmp/runs/a", "hidden", 1, 20)
    main = container("main", "", workingDir="/tmp", securityContext={"runAsUser": 1234})
    main["command"] = ["/shared/sh", "-c", script]
    sidecar = container("a-proxy", "echo listening; sleep 20")
    spec = event_file_pod_spec(main)
    create_pod("hidden", "node2", spec=spec | {"containers": [sidecar, main]})
    serve_event_records("hidden")
    assert "CAP_SYS_PTRACE" in cluster.doctor("node2")
    assert "hidden" not in {job["name"] for job in jobs("node2")}

    cluster.install(
        values | {"capabilities": ["SYS_PTRACE", "DAC_READ_SEARCH", "SETUID", "SETGID"]}
    )
    wait_for_job("node2", "hidden", currentStep=15)
    (SHARED / "hidden.exit").touch()
    wait_for_job("node2", "hidden", status="Succeeded", attemptCount=1, stepReports=20)


def start_jobset(uid: str, attempt: int, first_step: int) -> None:
    """Starts the JobSet's two pods. The pod on node1 logs the steps, and the other logs none."""
    for index, script in enumerate([steps(first_step, 9000), "echo waiting; sleep 3600"]):
        labels = {
            f"{JOBSET}/jobset-name": "sft",
            f"{JOBSET}/jobset-uid": uid,
            f"{JOBSET}/replicatedjob-name": "node",
            f"{JOBSET}/job-index": "0",
            f"{JOBSET}/restart-attempt": str(attempt),
            "batch.kubernetes.io/job-completion-index": str(index),
        }
        create_pod(
            f"sft-{index}-{attempt}", list(NODES)[index], container("main", script), labels=labels
        )


def a_jobset_is_evicted_by_kueue_and_loses_a_node() -> None:
    train_job_uid = create_object("trainer.kubeflow.org/v1alpha1", "TrainJob", {"name": "sft"})[
        "metadata"
    ]["uid"]
    owner = {"apiVersion": "trainer.kubeflow.org/v1alpha1", "kind": "TrainJob", "name": "sft"}
    metadata = {
        "name": "sft",
        "ownerReferences": [{**owner, "uid": train_job_uid, "controller": True}],
    }
    uid = create_object("jobset.x-k8s.io/v1alpha2", "JobSet", metadata)["metadata"]["uid"]
    start_jobset(uid, 0, 1)
    assert (
        wait_for_job("node2", "sft", status="Training", kind="TrainJob", id=uid)["queueTime"] >= 0
    )

    now = cluster.run("date", "-u", "+%FT%TZ").strip()
    evicted = {
        "type": "Evicted",
        "status": "True",
        "reason": "Preempted",
        "message": "to make room",
    }
    status = {"conditions": [{**evicted, "lastTransitionTime": now}]}
    labels = {"kueue.x-k8s.io/job-uid": train_job_uid}
    create_object(
        "kueue.x-k8s.io/v1beta2", "Workload", {"name": "sft", "labels": labels}, status=status
    )
    suspend = f"-n {NAMESPACE} patch jobset sft --type=merge -p"
    kubectl(suspend, json.dumps({"spec": {"suspend": True}}))
    kubectl(f"-n {NAMESPACE} delete pods -l {JOBSET}/jobset-name=sft --timeout=4m")
    queued = wait_for_job("node1", "sft", status="Queued", interruptionCount=1, alerts=[])
    assert last_interruption(queued) == ("preempted", None), queued
    assert "to make room" in queued["interruptions"][0]["evidence"], queued

    kubectl(suspend, json.dumps({"spec": {"suspend": False}}))
    start_jobset(uid, 1, 1)
    wait_for_job("node2", "sft", status="Training", attemptCount=2)

    kubectl(f"-n {NAMESPACE} wait --for=condition=Ready --timeout=4m pod/sft-0-1 pod/sft-1-1")
    # If the quiet pod's first line came after the last shared step, it would begin a new attempt.
    step = wait_for_job("node1", "sft")["currentStep"]
    wait_for(
        "node2 to receive a later step", lambda: wait_for_job("node2", "sft")["currentStep"] > step
    )

    log_progress("node1, which prints the steps, dies")
    # Each node has its own PID namespace, so this kills only the processes of node1.
    cluster.run("sh", "-c", "kill -KILL $(pidof kubelet containerd goodput)")
    dead = wait_for_job("node2", "sft", status="PendingRestart", interruptionCount=2)
    assert last_interruption(dead) == ("hardware", "node1"), dead
    kubectl(f"-n {NAMESPACE} delete jobset sft")
    wait_for("the end of the job", lambda: statuses_by_job()["sft"]["status"] == "Failed")
    assert (statuses_by_job()["sft"]["id"], statuses_by_job()["sft"]["exporter"]) == (uid, "node2")


def the_agent_keeps_working_without_its_permissions() -> None:
    """Removing the permissions simulates an API outage for the agent, but not for the kubelet."""
    [binding] = get("clusterrolebindings -l app.kubernetes.io/name=goodput")
    kubectl(f"delete clusterrolebinding {binding['metadata']['name']}")
    kubectl("-n goodput rollout restart daemonset goodput")
    cluster.wait_for_agents()
    doctor = ["kubectl", "-n", "goodput", "exec", cluster.agents()["node1"]["metadata"]["name"]]
    verdict = cluster.try_run(*doctor, "--", "goodput", "doctor")
    assert verdict.returncode == 1 and "may not list/watch pods" in verdict.stdout, verdict

    named = goodput_annotations(job="marathon")
    create_pod(
        "leg-x7k2p", "node1", container("main", f"{steps(1, 9)}; sleep 3600"), annotations=named
    )
    wait_for_job("node1", "leg", currentStep=9)
    wait_for_job("node1", "calm", status="Succeeded")
    cluster.apply({**binding, "metadata": {"name": binding["metadata"]["name"]}})
    wait_for(
        "the name from the annotation",
        lambda: statuses_by_job().get("marathon", {}).get("currentStep") == 9,
    )
    assert "leg" not in statuses_by_job().keys() | {job["name"] for job in jobs("node1")}
    assert "has every permission that it needs" in cluster.doctor("node1")


def a_run_of_two_workloads_has_the_gpus_of_both_and_ends_with_its_namespace() -> None:
    capacity = json.dumps({"status": {"capacity": {"nvidia.com/gpu": "8"}}})
    kubectl("patch node node2 --subresource=status --type=merge -p", capacity)
    cluster.add_namespace("brief")
    for name, gpus in [("learner", 4), ("actor", 2)]:
        main = container("main", steps(1, 9000), resources={"limits": {"nvidia.com/gpu": gpus}})
        spec = {"restartPolicy": "Never", "terminationGracePeriodSeconds": 1, "containers": [main]}
        template = {"metadata": {"annotations": goodput_annotations(job="rl")}, "spec": spec}
        create_object(
            "batch/v1", "Job", {"name": name, "namespace": "brief"}, spec={"template": template}
        )
    wait_for_job("node2", "rl", gpus=6, gpuSource="scheduler", attemptCount=1)
    kubectl("delete namespace brief --timeout=4m")
    assert last_interruption(wait_for_job("node2", "rl", status="Failed")) == ("killed", None)
    ready = cluster.request(
        f"http://{NODES['node2']}:9477/readyz", "--oauth2-bearer", cluster.token()
    )
    assert ready == (200, "ok\n"), ready


def workloads() -> None:
    cluster.create_crd("jobset.x-k8s.io", "v1alpha2", "JobSet")
    cluster.create_crd("trainer.kubeflow.org", "v1alpha1", "TrainJob")
    cluster.create_crd("kueue.x-k8s.io", "v1beta2", "Workload")
    cluster.add_namespace(NAMESPACE)
    values = {"podVolumes": True, "config": {"label": ["team"]}}
    cluster.install(values)
    log_progress("pods with sidecars, limits, annotations and log files, and a sweep")
    start_small_jobs()
    check_small_jobs()
    a_job_that_its_deadline_will_end_with_no_checkpoint_has_an_alert()
    a_run_of_two_workloads_has_the_gpus_of_both_and_ends_with_its_namespace()
    log_progress("event files")
    a_restarted_container_is_read_from_the_directory_that_its_pod_names()
    ranks_that_share_a_directory_count_each_step_once()
    with_capabilities_a_private_event_file_is_found_through_its_process(values)
    log_progress("the agents lose the API, and get it back")
    the_agent_keeps_working_without_its_permissions()
    log_progress("a TrainJob")
    a_jobset_is_evicted_by_kueue_and_loses_a_node()


if __name__ == "__main__":
    cluster.main(workloads)
