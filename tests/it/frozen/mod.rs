//! Compatibility of the stored formats. The current binary opens the state and the exchange that
//! earlier versions wrote, and must give the same figures. `tests/frozen/README.md` describes the
//! data.

mod names;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use opentelemetry_proto::tonic::common::v1::any_value::Value::StringValue;
use serde_json::{Value, json};

use crate::common::otlp::{Answer, Collector, ONLY_AT_EXIT, Protocol};
use crate::common::*;

type JobsByName = BTreeMap<String, Value>;

/// A temporary copy of the data of one stored format, and the jobs that it must give.
struct Frozen {
    directory: tempfile::TempDir,
    /// The jobs expected from the exchange.
    in_exchange: JobsByName,
    /// The jobs expected from the state of `node-a`.
    in_state: JobsByName,
}

fn by_name(jobs: Vec<Value>) -> JobsByName {
    jobs.into_iter().map(|job| (job["name"].as_str().unwrap().to_owned(), job)).collect()
}

fn files_in(directory: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).into_iter().flatten().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect()
}

impl Frozen {
    fn all() -> Vec<Self> {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/frozen");
        let formats = (1..).map(|format| root.join(format.to_string()));
        let copies = Vec::from_iter(
            formats.take_while(|format| format.exists()).map(|format| Self::copy(&format)),
        );
        assert!(!copies.is_empty());
        copies
    }

    fn copy(original: &Path) -> Self {
        let directory = tempfile::tempdir().unwrap();
        for file in files_in(original) {
            let copy = directory.path().join(file.strip_prefix(original).unwrap());
            append(&copy, fs::read(&file).unwrap());
        }
        fs::create_dir(directory.path().join("logs")).unwrap();
        let read = |name| {
            by_name(serde_json::from_slice(&fs::read(original.join(name)).unwrap()).unwrap())
        };
        let in_exchange = read("exchange.json");
        let in_state = in_exchange.clone().into_iter().chain(read("state.json")).collect();
        Self { directory, in_exchange, in_state }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Returns the command for the agent that wrote the state. Its logs no longer exist.
    fn agent(&self) -> Command {
        let mut command = Agent::with_state(&self.path("logs"), &self.path("state"));
        command.args(["--keep-finished=36500d", "--gpu-price=2.5"]);
        command
    }

    fn start_agent_on_exchange(&self) -> Agent {
        Agent::start(self.agent().arg("--exchange-dir").arg(self.path("exchange")))
    }

    fn listed_from_exchange(&self) -> Vec<Value> {
        jobs(goodput().args(["jobs", "--all", "--exchange-dir"]).arg(self.path("exchange")))
    }

    fn stop_and_assert_no_errors(&self, mut agent: Agent) {
        assert!(agent.process.terminate().success());
        assert!(!self.path("state/state.damaged.sqlite").exists());
        let log = agent.process.stderr();
        let is_error = |line: &str| {
            line.contains("damaged") || (line.contains("cannot") && !line.contains("no GPUs"))
        };
        assert!(!log.lines().any(is_error), "{log}");
    }

    /// Returns the path of every field in the state and in the exchange.
    fn stored_names(&self) -> BTreeSet<String> {
        let mut names = BTreeSet::new();
        let state = rusqlite::Connection::open(self.path("state/state.sqlite")).unwrap();
        let mut query = state.prepare("SELECT kind, value FROM records").unwrap();
        for row in query.query_map([], |row| Ok((row.get(0)?, row.get(1)?))).unwrap() {
            let (kind, value): (String, Vec<u8>) = row.unwrap();
            names.extend(names::field_paths(&kind, &value));
        }
        for kind in ["jobs", "leases", "nodes"] {
            for file in files_in(&self.path("exchange").join(kind)) {
                names.extend(names::field_paths(kind, &fs::read(file).unwrap()));
            }
        }
        names
    }
}

/// Describes each value in `want` that differs in `found`. Extra fields in `found` are allowed,
/// because later versions may add some.
fn differences(path: &str, found: &Value, want: &Value) -> Vec<String> {
    let is_near = |(a, b): (f64, f64)| (a - b).abs() < 1e-5;
    match (found, want) {
        (Value::Object(_), Value::Object(fields)) => (fields.iter())
            .flat_map(|(key, want)| differences(&format!("{path}.{key}"), &found[key], want))
            .collect(),
        (Value::Array(found), Value::Array(want)) if found.len() == want.len() => found
            .iter()
            .zip(want)
            .flat_map(|(found, want)| differences(path, found, want))
            .collect(),
        _ if found == want || found.as_f64().zip(want.as_f64()).is_some_and(is_near) => Vec::new(),
        _ => vec![format!("{path} is {found}, and was {want}")],
    }
}

#[track_caller]
fn assert_same(found: Vec<Value>, want: &JobsByName) {
    assert_eq!(found.len(), want.len());
    let found_differences = differences("jobs", &json!(by_name(found)), &json!(want));
    assert!(found_differences.is_empty(), "{}", found_differences.join("\n"));
}

#[test]
fn the_state_gives_the_recorded_figures_and_no_span_is_sent_again() {
    for frozen in Frozen::all() {
        let collector = Collector::new(Protocol::Http, |_| Answer::Accept);
        let mut command = frozen.agent();
        collector.attach(&mut command, "traces", ONLY_AT_EXIT);
        let agent = Agent::start(&mut command);
        assert_same(agent.jobs(), &frozen.in_state);
        frozen.stop_and_assert_no_errors(agent);

        // Jobs that were running when the state was written have timed out since. That ends their
        // last attempts, so only they have new spans.
        let spans = collector.requests().into_iter().flat_map(|request| request.spans());
        let names = spans
            .flat_map(|span| span.attributes)
            .filter(|pair| pair.key == "goodput.job.name")
            .filter_map(|pair| pair.value?.value);
        let names = Vec::from_iter(names);
        let has_spans = |job: &str| names.contains(&StringValue(job.to_owned()));
        assert_eq!(["live", "finished", "long"].map(has_spans), [true, false, false]);
    }
}

#[test]
fn the_exchange_gives_the_recorded_figures_to_a_command_and_to_an_agent() {
    for frozen in Frozen::all() {
        assert_same(frozen.listed_from_exchange(), &frozen.in_exchange);

        let agent = frozen.start_agent_on_exchange();
        let mut want = frozen.in_state.clone();
        agent.wait_for_job("nodes", json!(["node-a", "node-b"]));
        want.insert("moved".to_owned(), frozen.in_exchange["moved"].clone());
        assert_same(agent.jobs(), &want);
        frozen.stop_and_assert_no_errors(agent);
    }
}

/// A renamed field that has a default loads without an error, and many fields affect no figure. So
/// this test compares the names themselves.
#[test]
fn rewritten_records_keep_every_stored_field_name() {
    for frozen in Frozen::all() {
        let before = frozen.stored_names();
        // The agent rewrites both the exchange and the state from memory when they are deleted.
        fs::remove_dir_all(frozen.path("exchange")).unwrap();
        let agent = frozen.start_agent_on_exchange();
        files_in(&frozen.path("state")).iter().for_each(|file| fs::remove_file(file).unwrap());
        wait_for("every job in the exchange", || {
            (frozen.listed_from_exchange().len() == frozen.in_state.len()).then_some(())
        });
        frozen.stop_and_assert_no_errors(agent);
        let after = frozen.stored_names();
        // Skip the fields of lists that have become empty, as the list of open events does at the
        // end of a log.
        let parent = |name: &str| name.rsplit_once('.').unwrap().0.to_owned();
        let non_empty = BTreeSet::from_iter(after.iter().map(|name| parent(name)));
        let lost = before.difference(&after).filter(|name| non_empty.contains(&parent(name)));
        assert_eq!(Vec::from_iter(lost), [""; 0]);
        let kinds = ["agent", "base", "gpus", "marks", "source", "jobs", "leases", "nodes"];
        assert!(kinds.iter().all(|kind| non_empty.contains(*kind)));
    }
}
