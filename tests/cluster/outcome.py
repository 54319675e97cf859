"""Compares what `kubectl` and the Collector show for the job in story.py with the true figures."""

import itertools
import json

import collector
import truth
from cluster import Json, get, kubectl, wait_for

NAMESPACE, NAME, GPUS = "research", "llama", 8


def status() -> Json:
    objects = get(f"goodput -n {NAMESPACE}")
    assert len(objects) <= 1, [resource["metadata"]["name"] for resource in objects]
    return objects[0].get("status", {}) if objects else {}


def has_final_figures(expected: truth.Totals) -> bool:
    """Returns whether `kubectl` and the Collector both show the job's end and its last step.

    The end can arrive some seconds before the last steps from the other node.
    """
    shown = status()
    sent = {
        point.labels.get("goodput.status", point.metric): point.value
        for point in collector.points(NAMESPACE)
    }
    has_ended = shown["status"] == "Succeeded" and sent["Succeeded"] == 1
    return has_ended and shown["currentStep"] == sent["goodput.job.step"] == expected.step


def compare(job_id: str, expected: truth.Totals) -> list[str]:
    """Prints each figure beside the truth, and returns the names of those that disagree.

    A time may be off by one percent of the job's total time.
    """
    shown, points = status(), collector.points(NAMESPACE)
    last = [point for point in points if point.at == points[-1].at]

    def sent(metric: str, category: str | None = None) -> float:
        matching = (point for point in last if point.metric == f"goodput.job.{metric}")
        return sum(
            point.value
            for point in matching
            if category in (None, point.labels.get("goodput.category"))
        )

    one_percent = expected.seconds / 100
    interruptions = expected.attempts - 1
    [row] = kubectl(f"get goodput -n {NAMESPACE} --no-headers").splitlines()
    _, name, state, percent, confidence, step, count, *_ = row.split()
    assert (name, state, shown["id"]) == (NAME, "Succeeded", job_id), row
    assert confidence == ("estimated" if percent.startswith("~") else "measured"), row
    rows = [
        ("kubectl: goodput, %", float(percent.strip("~%")), 100 * expected.goodput, 1),
        ("kubectl: step", int(step), expected.step, 0),
        ("kubectl: interruptions", int(count), interruptions, 0),
        ("kubectl: GPUs", shown["gpus"], GPUS, 0),
        ("Collector: goodput, %", 100 * sent("ratio"), 100 * expected.goodput, 1),
        ("Collector: all time", sent("time"), expected.seconds, one_percent),
        ("Collector: productive", sent("time", "productive"), expected.productive, one_percent),
        # A step that is cut short prints nothing, and Kubernetes gives the end in whole seconds.
        (
            "Collector: lost work",
            sent("time", "lost_work"),
            expected.lost_work,
            one_percent + interruptions,
        ),
        (
            "Collector: checkpoint time",
            sent("time", "checkpoint"),
            expected.checkpoint,
            one_percent,
        ),
        (
            "Collector: productive GPU-s",
            sent("gpu_time", "productive"),
            GPUS * expected.productive,
            GPUS * one_percent,
        ),
        ("Collector: step", sent("step"), expected.step, 0),
        ("Collector: checkpoints", sent("checkpoints"), expected.checkpoints, 0),
        ("Collector: interruptions", sent("interruptions"), interruptions, 0),
    ]
    print(f"{'':30}{'goodput':>10}{'truth':>10}")
    for what, found, wanted, _ in rows:
        print(f"{what:30}{found:10.2f}{wanted:10.2f}")
    return [what for what, found, wanted, tolerance in rows if abs(found - wanted) > tolerance]


def check_one_series(job_id: str, expected: truth.Totals) -> None:
    points = collector.points(NAMESPACE)
    ratios = [point for point in points if point.metric == "goodput.job.ratio"]
    series = {(point.origin, json.dumps(point.labels, sort_keys=True)) for point in ratios}
    assert len(series) == 1, series
    labels = ratios[0].labels
    assert (labels["goodput.job.id"], labels["team"]) == (job_id, "nlp"), labels

    # If two agents exported at once, the sender would change every two seconds. Only these may
    # change it: the drain, the kill, the resumption, and the upgrade of either agent.
    senders = [sender for sender, _ in itertools.groupby(point.sender for point in ratios)]
    assert 2 <= len(senders) <= 6, senders

    times = (point for point in points if point.metric == "goodput.job.time")
    exports = itertools.groupby(times, key=lambda point: point.at)
    totals = [(at, sum(point.value for point in export)) for at, export in exports]
    # A new leader continues the job's total, which must be neither reset nor doubled.
    for (at, before), (then, after) in itertools.pairwise(totals):
        assert before - 5 < after < expected.seconds + 30, (
            f"{before} s at {at}, {after} s at {then}"
        )
    assert all(
        point.value <= expected.step for point in points if point.metric == "goodput.job.step"
    )


def check_interruptions_are_reported(job_id: str, expected: truth.Totals) -> None:
    def roots() -> set[str]:
        return {span["spanId"] for span in collector.spans(NAMESPACE) if span["name"] == "attempt"}

    wait_for("a trace of each attempt", lambda: len(roots()) >= expected.attempts)
    assert len(roots()) == expected.attempts, roots()
    real = {span["traceId"] for span in collector.spans(NAMESPACE)}
    impostors = {span["traceId"] for span in collector.spans("rival")}
    assert impostors and not real & impostors, (
        "an impostor's spans are missing, or in the job's trace"
    )
    events = get(f"events -n {NAMESPACE} --field-selector reason=Interrupted")
    assert [event["involvedObject"]["uid"] for event in events] == [job_id] * (
        expected.attempts - 1
    ), events

    points = [
        point
        for point in collector.points(NAMESPACE)
        if point.metric == "goodput.job.interruptions"
    ]
    reasons = [point for point in points if point.at == points[-1].at and point.value]
    named = sorted(
        name for point in reasons for name in [point.labels["goodput.reason"]] * int(point.value)
    )
    assert named == ["killed", "preempted", "preempted"], named
