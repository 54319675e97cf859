//! `goodput report` on logs that were exported from a log store. An export must give the jobs that
//! the pods' own logs give. `collector.rs` checks that with the real Collector too.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::common::*;

/// One job whose container restarted, and one whose pod was replaced.
pub const CASES: [&str; 2] = ["hf-default-kill", "hf-info-preempt"];
/// 2026-03-01T10:00:00Z.
const START_NANOS: u64 = 1_772_359_200_000_000_000;

/// A record of a container's log.
#[derive(Clone)]
struct Line {
    nanos: u64,
    stream: String,
    text: String,
    /// The whole record, with its header.
    record: String,
    namespace: String,
    pod: String,
    uid: String,
    container: String,
    restart: String,
}

impl Line {
    fn path(&self) -> String {
        let Self { namespace, pod, uid, container, restart, .. } = self;
        format!("/var/log/pods/{namespace}_{pod}_{uid}/{container}/{restart}.log")
    }

    fn promtail_labels(&self) -> Value {
        json!({"namespace": self.namespace, "pod": self.pod, "container": self.container,
            "stream": self.stream, "filename": self.path(), "job": "pods"})
    }

    /// Fluent Bit knows a container's run only by its id.
    fn fluent_bit_fields(&self) -> Value {
        json!({"stream": self.stream, "_p": "F", "kubernetes": {
            "pod_name": self.pod, "namespace_name": self.namespace, "pod_id": self.uid,
            "container_name": self.container, "docker_id": format!("{}{}", self.uid, self.restart),
            "labels": {"pod": "decoy"}}})
    }
}

/// Returns the lines of the recordings, oldest first.
fn lines_of(cases: &[&str]) -> Vec<Line> {
    let mut lines = Vec::new();
    for (path, log) in cases.iter().flat_map(|case| recorded_logs(case)) {
        let path = path.to_str().unwrap().strip_suffix(".log").unwrap();
        let names: Vec<String> = path.split(['_', '/']).map(str::to_owned).collect();
        let [namespace, pod, uid, container, restart] = &names[..] else { panic!("{path}") };
        for record in String::from_utf8(log).unwrap().split_terminator('\n') {
            let [time, stream, _, text] = record.splitn(4, ' ').collect::<Vec<_>>()[..] else {
                panic!("{record}")
            };
            lines.push(Line {
                nanos: time.parse::<jiff::Timestamp>().unwrap().as_nanosecond() as u64,
                stream: stream.to_owned(),
                text: text.to_owned(),
                record: record.to_owned(),
                namespace: namespace.clone(),
                pod: pod.clone(),
                uid: uid.clone(),
                container: container.clone(),
                restart: restart.clone(),
            });
        }
    }
    lines.sort_by_key(|line| line.nanos);
    lines
}

fn any_value(value: &Value) -> Value {
    match value {
        Value::Object(_) => json!({"kvlistValue": {"values": attributes(value)}}),
        Value::Number(number) if number.is_u64() => json!({"intValue": number.to_string()}),
        Value::Number(number) => json!({"doubleValue": number}),
        text => json!({"stringValue": text}),
    }
}

fn attributes(map: &Value) -> Vec<Value> {
    let entries = map.as_object().unwrap().iter();
    entries.map(|(key, value)| json!({"key": key, "value": any_value(value)})).collect()
}

/// Returns the logs of one resource that has one record. `times` are the record's other fields.
fn resource_logs(resource: &Value, mut times: Value, body: &Value, fields: &Value) -> Value {
    times["body"] = any_value(body);
    times["attributes"] = attributes(fields).into();
    json!({"resource": {"attributes": attributes(resource)}, "scopeLogs": [{"logRecords": [times]}]})
}

fn from_collector(line: &Line) -> Value {
    let resource = json!({"k8s.namespace.name": line.namespace, "k8s.pod.name": line.pod,
        "k8s.pod.uid": line.uid, "k8s.container.name": line.container,
        "k8s.container.restart_count": line.restart});
    let times = json!({"timeUnixNano": line.nanos.to_string()});
    resource_logs(&resource, times, &json!(line.text), &json!({"log.iostream": line.stream}))
}

/// Returns the lines of an OTLP export, with a batch of 20 records on each.
fn batches(resources: impl Iterator<Item = Value>) -> Vec<String> {
    let resources: Vec<Value> = resources.collect();
    resources.chunks(20).map(|batch| json!({"resourceLogs": batch}).to_string() + "\n").collect()
}

fn logcli_line(nanos: u64, labels: &Value, text: &str) -> String {
    let time = jiff::Timestamp::from_nanosecond(nanos.into()).unwrap();
    let local = time.display_with_offset(jiff::tz::offset(-7)).to_string();
    json!({"labels": labels, "line": text, "timestamp": local}).to_string() + "\n"
}

/// Prints `lines` as `logcli` does. Each batch starts with the last line of the one before, which is
/// not printed again, and leaves out the labels that all of its lines share.
fn logcli(lines: &[Line], batch_size: usize, labels_of: impl Fn(&Line) -> Value) -> String {
    let mut export = String::new();
    for start in (0..lines.len()).step_by(batch_size) {
        let batch = &lines[start.saturating_sub(1)..lines.len().min(start + batch_size)];
        let all_labels: Vec<Value> = batch.iter().map(&labels_of).collect();
        for line in &batch[usize::from(start > 0)..] {
            let mut labels = labels_of(line);
            let differs = |name: &String, value: &mut Value| {
                all_labels.iter().any(|other| other[name] != *value)
            };
            labels.as_object_mut().unwrap().retain(differs);
            export += &logcli_line(line.nanos, &labels, &line.text);
        }
    }
    export
}

/// Returns the jobs of these files, which are found in a directory, and what goes to stderr.
fn report_on(files: &[(&str, impl AsRef<[u8]>)], flags: &[&str]) -> (Vec<Value>, String) {
    let directory = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, bytes)| append(&directory.path().join(name), bytes));
    let mut command = goodput();
    let output =
        command.args(["report", "--json"]).args(flags).arg(directory.path()).output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{stderr}");
    let mut snapshot: Value = serde_json::from_slice(&output.stdout).unwrap();
    (serde_json::from_value(snapshot["jobs"].take()).unwrap(), stderr)
}

/// Returns the jobs of an export that deserves no warning.
fn jobs_in(export: impl AsRef<[u8]>) -> Vec<Value> {
    let (jobs, stderr) = report_on(&[("export.json", export)], &[]);
    assert_eq!(stderr, "");
    jobs
}

pub fn jobs_of_pods(cases: &[&str]) -> Vec<Value> {
    jobs(goodput().arg("report").args(cases.iter().map(|case| recorded(case).join("pods"))))
}

/// Asserts that the jobs are equal in all but the `ignored` fields.
#[track_caller]
pub fn assert_same_jobs(got: &[Value], want: &[Value], ignored: &[&str]) {
    assert_eq!(got.len(), want.len());
    for (got, want) in got.iter().zip(want) {
        let fields = want.as_object().unwrap().iter();
        for (field, value) in fields.filter(|(field, _)| !ignored.contains(&field.as_str())) {
            assert_eq!(&got[field], value, "{field} of {}", want["name"]);
        }
    }
}

/// Returns the seconds after the start and the text of a loop's lines, which have no timestamps.
/// It starts up for 30 s, and then trains for 120 s.
fn untimed_loop() -> Vec<(u64, String)> {
    let steps = (1..=120).map(|step| (30 + step, format!("step {step}/120 loss 2.5")));
    [(0, "loading data".to_owned())].into_iter().chain(steps).collect()
}

fn nanos_at(seconds: u64) -> u64 {
    START_NANOS + seconds * 1_000_000_000
}

#[track_caller]
fn assert_is_the_untimed_loop(job: &Value) {
    assert!(job["goodput"].as_f64().is_some_and(|goodput| (goodput - 0.8).abs() < 0.01), "{job}");
}

#[test]
fn the_collectors_recorded_export_gives_the_jobs_of_the_pods_logs() {
    let export = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/exported/collector.json.gz");
    let want = jobs_of_pods(&CASES);
    assert_same_jobs(&report(&export), &want, &[]);
    assert_same_jobs(&report(export.parent().unwrap()), &want, &[]);
    let piped = Stdio::from(fs::File::open(&export).unwrap());
    assert_same_jobs(&jobs(goodput().args(["report", "-"]).stdin(piped)), &want, &[]);

    let with_logs = jobs(goodput().arg("report").arg(export).arg(recorded(CASES[0]).join("pods")));
    assert_same_jobs(&with_logs, &want, &[]);
}

#[test]
fn each_shippers_layout_gives_the_jobs_of_the_pods_logs() {
    let (lines, want, none) = (lines_of(&CASES), jobs_of_pods(&CASES), json!({}));
    let timed = |line: &Line| json!({"timeUnixNano": line.nanos});
    let fluent_bit_record = |line: &Line| {
        let mut record = line.fluent_bit_fields();
        record["log"] = json!(line.text);
        record
    };
    let otlp = |layout: &dyn Fn(&Line) -> Value| batches(lines.iter().map(layout)).concat();
    let loki =
        |layout: &dyn Fn(&Line) -> String| lines.iter().rev().map(layout).collect::<String>();
    let exports = [
        // Fluent Bit, with and without `logs_body_key`.
        otlp(&|line| {
            resource_logs(&none, timed(line), &json!(line.text), &line.fluent_bit_fields())
        }),
        otlp(&|line| resource_logs(&none, timed(line), &fluent_bit_record(line), &none)),
        // Vector.
        otlp(&|line| {
            let fields = json!({"source_type": "kubernetes_logs", "file": line.path(), "stream": line.stream,
                "kubernetes": {"pod_name": line.pod, "pod_namespace": line.namespace}});
            resource_logs(&none, timed(line), &json!(line.text), &fields)
        }),
        // The Collector with no `container` operator, reading a backlog.
        otlp(&|line| {
            let times = json!({"timeUnixNano": "0", "observedTimeUnixNano": "1900000000000000000"});
            resource_logs(&none, times, &json!(line.record), &json!({"log.file.path": line.path()}))
        }),
        // Loki, fed by Promtail with no `cri` stage, by Fluent Bit, and by the Collector.
        loki(&|line| logcli_line(START_NANOS, &json!({"filename": line.path()}), &line.record)),
        loki(&|line| logcli_line(line.nanos, &none, &fluent_bit_record(line).to_string())),
        loki(&|line| {
            let labels = json!({"k8s_namespace_name": line.namespace, "k8s_pod_name": line.pod,
                "k8s_container_name": line.container, "k8s_container_restart_count": line.restart,
                "log_iostream": line.stream, "detected_level": line.nanos.to_string()});
            logcli_line(line.nanos, &labels, &line.text)
        }),
    ];
    for export in exports {
        assert_same_jobs(&jobs_in(export), &want, &["id"]);
    }
}

#[test]
fn retried_and_late_batches_rotations_and_other_signals_change_nothing() {
    let mut lines = lines_of(&CASES);
    let sidecar = lines.iter().step_by(9).map(|line| Line {
        nanos: line.nanos + 90_000_000_000,
        container: "proxy".to_owned(),
        text: "RuntimeError: upstream closed".to_owned(),
        ..line.clone()
    });
    lines.extend(sidecar.collect::<Vec<_>>());
    let mut batches = batches(lines.iter().map(from_collector));
    batches.extend(batches.clone().into_iter().step_by(2));
    fastrand::Rng::with_seed(1).shuffle(&mut batches);
    let (older, newer) = batches.split_at(batches.len() / 2);
    let other_signals = "{\"resourceMetrics\":[{\"resource\":{}}]}\n{\"resourceSpans\":[]}\n";
    let files = [
        ("pods-2026-03-01T10-00-05.173-size.json", other_signals.to_owned() + &older.concat()),
        ("pods.json", format!("\u{feff}{}", newer.concat().replace('\n', "\r\n\r\n"))),
        ("config.json", "{\"lr\": 0.1}\n".to_owned()),
    ];
    let (jobs, stderr) = report_on(&files, &[]);
    assert_same_jobs(&jobs, &jobs_of_pods(&CASES), &[]);
    assert_eq!(stderr, "");
}

#[test]
fn a_line_that_the_job_printed_twice_counts_twice() {
    let mut lines = lines_of(&CASES[..1]);
    let phase = |event: &str| json!({"goodput_event": event, "phase": "reward"}).to_string();
    lines.truncate(1);
    let template = lines.pop().unwrap();
    let line = |seconds, text: String| Line { nanos: nanos_at(seconds), text, ..template.clone() };
    lines.extend(
        (1..=4).map(|step| line(step, json!({"goodput_event": "step", "step": step}).to_string())),
    );
    lines.extend(
        ["phase_start", "phase_end"].repeat(2).into_iter().map(|event| line(5, phase(event))),
    );
    let batch = batches(lines.iter().map(from_collector)).concat();
    assert_eq!(jobs_in(batch.repeat(3))[0]["phases"]["reward"]["count"], 2);
}

#[test]
fn logcli_gives_the_pods_job_whichever_labels_its_batches_leave_out() {
    let without_path = |line: &Line| json!({"pod": line.pod, "stream": line.stream});
    for case in CASES {
        let (mut lines, want) = (lines_of(&[case]), jobs_of_pods(&[case]));
        for _direction in 0..2 {
            lines.reverse();
            for batch_size in [60, 1000] {
                assert_same_jobs(
                    &jobs_in(logcli(&lines, batch_size, Line::promtail_labels)),
                    &want,
                    &[],
                );
            }
        }
        let [job] = &jobs_in(logcli(&lines, 60, without_path))[..] else { panic!("{case}") };
        assert_eq!(job["attemptCount"], 2);
        let error = job["goodput"].as_f64().unwrap() - want[0]["goodput"].as_f64().unwrap();
        assert!(error.abs() < 0.01, "{case}: {error}");
    }
}

#[test]
fn logcli_exports_that_overlap_are_one_and_others_stay_apart() {
    let lines = lines_of(&CASES[1..]);
    let export = |lines: &[Line]| logcli(lines, 1000, Line::promtail_labels);
    // Only the second has lines of both pods, and so has labels.
    let files = [("a.jsonl", export(&lines[..25])), ("b.jsonl", export(&lines[20..]))];
    assert_same_jobs(&report_on(&files, &[]).0, &jobs_of_pods(&CASES[1..]), &[]);

    let unlabelled = |hours: u64| -> String {
        let line =
            |(at, text): (u64, String)| logcli_line(nanos_at(3600 * hours + at), &json!({}), &text);
        untimed_loop().into_iter().rev().map(line).collect()
    };
    let jobs = report_on(&[("a.jsonl", unlabelled(0)), ("b.jsonl", unlabelled(1))], &[]).0;
    assert_eq!(jobs.iter().map(|job| &job["name"]).collect::<Vec<_>>(), ["a", "b"]);
    jobs.iter().for_each(assert_is_the_untimed_loop);
}

#[test]
fn an_export_of_logclis_default_length_is_an_estimate() {
    let line = |(at, text): (u64, String)| logcli_line(nanos_at(at), &json!({}), &text);
    let jobs = jobs_in(untimed_loop().into_iter().rev().take(30).map(line).collect::<String>());
    assert_eq!(jobs[0]["confidence"], "estimated");
    assert!(jobs[0]["caveats"][0].as_str().unwrap().contains("--limit 0"));
}

#[test]
fn lokis_own_answer_is_read_even_if_indented() {
    let mut streams: BTreeMap<String, Value> = BTreeMap::new();
    for line in lines_of(&CASES).iter().rev() {
        let new_stream = || json!({"stream": line.promtail_labels(), "values": []});
        let stream = streams.entry(line.path() + &line.stream).or_insert_with(new_stream);
        stream["values"].as_array_mut().unwrap().push(json!([line.nanos.to_string(), line.text]));
    }
    let result = serde_json::to_string_pretty(&streams.values().collect::<Vec<_>>()).unwrap();
    let answer = format!(
        "{{\n \"status\": \"success\",\n \"data\": {{\"resultType\": \"streams\", \"result\": {}}}\n}}\n",
        result.replace('\n', "\n  ")
    );
    assert_same_jobs(&jobs_in(answer), &jobs_of_pods(&CASES), &[]);
}

#[test]
fn logs_from_outside_kubernetes_are_jobs_of_their_file_or_service() {
    let mut resources = Vec::new();
    for (at, text) in untimed_loop() {
        let (text, nanos) = (json!(text), nanos_at(at));
        let [printed, observed] =
            ["timeUnixNano", "observedTimeUnixNano"].map(|key| json!({key: nanos}));
        let file = json!({"log.file.name": "live.log"});
        resources.push(resource_logs(&json!({"host.name": "gpu1"}), observed, &text, &file));
        // These attributes are the job's own.
        let fields = json!({"pod": at, "file": "/data/shard-1"});
        resources.push(resource_logs(&json!({"service.name": "sdk"}), printed, &text, &fields));
    }
    let jobs = jobs_in(batches(resources.into_iter()).concat());
    assert_eq!(jobs.iter().map(|job| &job["name"]).collect::<Vec<_>>(), ["live", "sdk"]);
    jobs.iter().for_each(assert_is_the_untimed_loop);
}

#[test]
fn the_time_at_which_a_backlog_was_read_is_not_the_jobs() {
    for time_key in ["observedTimeUnixNano", "timeUnixNano"] {
        let backlog = |print: &dyn Fn(u64, String) -> String| {
            let resources = untimed_loop().into_iter().map(|(at, text)| {
                let times = json!({time_key: nanos_at(86_400) + at * 5000});
                let file = json!({"log.file.path": "/runs/train.log"});
                resource_logs(&json!({}), times, &json!(print(at, text)), &file)
            });
            report_on(&[("export.json", batches(resources).concat())], &[]).0.remove(0)
        };
        assert!(backlog(&|_, text| text)["goodput"].is_null());
        let job =
            backlog(&|at, text| format!("2026-03-01 10:{:02}:{:02} {text}", at / 60, at % 60));
        assert_is_the_untimed_loop(&job);
    }
}

#[test]
fn a_map_body_is_read_as_the_json_line_that_it_was() {
    let resources = (1..=9_u64).map(|step| {
        let body = json!({"goodput_event": "step", "step": step, "message": "hello", "loss": 2.5});
        let times = json!({"timeUnixNano": nanos_at(step)});
        resource_logs(&json!({"service.name": "a"}), times, &body, &json!({}))
    });
    assert_eq!(jobs_in(batches(resources).concat())[0]["currentStep"], 9);
}

#[test]
fn a_damaged_batch_is_counted_and_leaves_a_gap() {
    let template = lines_of(&CASES[..1]).remove(0);
    let lines = untimed_loop().into_iter().map(|(at, text)| Line {
        nanos: nanos_at(at),
        text,
        pod: "a\u{1b}[2J/../b_c".to_owned(),
        ..template.clone()
    });
    let mut batches = batches(lines.map(|line| from_collector(&line)));
    // The next batch follows on the same line.
    batches[2].truncate(500);
    let (jobs, stderr) = report_on(&[("export.json", batches.concat())], &[]);
    assert!(
        stderr.contains("has 1 line(s) that are cut off") && stderr.contains("line 3"),
        "{stderr}"
    );
    assert_eq!(jobs[0]["caveatDetails"][0]["code"], "log_gap");
    assert_eq!(
        (&jobs[0]["confidence"], &jobs[0]["currentStep"]),
        (&json!("estimated"), &json!(120))
    );
    assert_eq!(jobs[0]["name"], "a [2J/../b_c");
}

#[test]
fn explain_gives_the_line_of_the_export() {
    let mut lines = lines_of(&CASES[1..]);
    lines.reverse();
    let export = logcli(&lines, 1000, Line::promtail_labels);
    let jobs = report_on(&[("export.jsonl", export)], &["--explain"]).0;
    let decisions = jobs[0]["decisions"].as_array().unwrap().iter();
    let quoted: Vec<&Value> =
        decisions.flat_map(|decision| decision["lines"].as_array().unwrap()).collect();
    assert!(quoted.len() > 3);
    for quote in quoted {
        let text = &lines[quote["line"].as_u64().unwrap() as usize - 1].text;
        let word = quote["text"].as_str().unwrap().split(' ').next().unwrap();
        assert!(
            text.contains(word) && quote["file"].as_str().unwrap().ends_with("export.jsonl"),
            "{quote}"
        );
    }
}

#[test]
fn an_export_that_cannot_be_read_names_the_cause_and_the_remedy() {
    let text = b"2026-03-01T10:00:02Z {} step 2\n2026-03-01T10:00:01Z {} step 1\n";
    for (bytes, remedy) in [
        (&b"\x28\xb5\x2f\xfd\x04\x00abc"[..], "zstd -dc"),
        (b"\0\0\0\x07\x28\xb5\x2f\xfd\x04\x00a", "`compression: zstd`"),
        (b"\0\0\0\x06\x0a\x04\x0a\x00\x12\x00", "`format: json`"),
        (text, "-o jsonl"),
        (b"{\"resourceMetrics\":[]}\n", "no log records"),
    ] {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("export.json");
        append(&path, bytes);
        let output = goodput().arg("report").arg(path).output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && stderr.contains(remedy), "{stderr}");
    }
}

#[test]
fn the_agent_leaves_an_export_to_report() {
    let directory = tempfile::tempdir().unwrap();
    let export = logcli(&lines_of(&CASES), 1000, Line::promtail_labels);
    append(&directory.path().join("export.jsonl"), export);
    let agent = Agent::start(&mut Agent::command(directory.path()));
    agent.process.wait_for_stderr("goodput report");
    assert!(agent.jobs().is_empty());
}

#[test]
fn no_damage_to_an_export_makes_report_panic() {
    let lines = lines_of(&CASES[1..]);
    let otlp = batches(lines.iter().map(from_collector)).concat();
    let mut rng = fastrand::Rng::with_seed(1);
    let directory = tempfile::tempdir().unwrap();
    for (round, export) in
        [otlp, logcli(&lines, 60, Line::promtail_labels)].iter().cycle().take(12).enumerate()
    {
        let mut bytes = export.clone().into_bytes();
        for _ in 0..rng.usize(1..200) {
            let at = rng.usize(..bytes.len() - 100);
            let replacement: &[u8] =
                rng.choice([&b"\n"[..], b"{\n", b"\"", b"9", b"-", b"\xff", b"\0", b""]).unwrap();
            bytes.splice(at..at + rng.choice([0, 1, 1, 100]).unwrap(), replacement.iter().copied());
        }
        let path = directory.path().join(format!("{round}.jsonl"));
        append(&path, bytes);
        let output = goodput().arg("report").arg(path).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        let has_ended_well = output.status.success() || stderr.contains("no record is left");
        assert!(has_ended_well && !stderr.contains("bug"), "round {round}: {stderr}");
    }
}
