//! Compares `report` with the truth of each recording, for its log, its event files, and both.

use std::path::PathBuf;

use serde_json::Value;

use super::recording::{LOG, Recording, Write, caveat_codes, number};
use crate::common::{append, goodput, jobs};

const MAX_ERROR_POINTS: f64 = 2.0;
/// Two sources together may be this much further from the truth than one alone, since the truth
/// gives the moments between two steps to one of them.
const TOLERANCE_POINTS: f64 = 0.1;
/// A progress bar's clock has whole seconds, so each attempt that it times may be off by this more.
const BAR_TOLERANCE_SECS: f64 = 1.0;

#[derive(Clone, Copy, Debug, PartialEq)]
enum LogKind {
    Plain,
    Container,
}

/// What `report` says of some of a recording's files.
struct Reading {
    /// Names the recording and the files, for messages.
    title: String,
    job: Value,
    /// `None` if the job has no goodput.
    error_points: Option<f64>,
    /// The job says that its figures are only those of the attempt that the files show.
    is_last_attempt_alone: bool,
}

/// One recording with one kind of log. A job that prints nothing has only `event_files`.
struct Comparison {
    recording: Recording,
    kind: LogKind,
    log: Option<Reading>,
    event_files: Reading,
    both: Option<Reading>,
}

impl Comparison {
    fn new(recording: Recording, kind: LogKind) -> Option<Self> {
        let log = match kind {
            LogKind::Plain => recording.log(),
            LogKind::Container => Some(recording.pods()?),
        };
        let true_goodput = true_goodput(&recording, kind);
        let read = |what: &str, paths: &[PathBuf]| {
            let title = format!("{}, {what} ({kind:?})", recording.name);
            let job = report(paths);
            let is_last_attempt_alone = caveat_codes(&job).contains(&"earlier_attempts_missing");
            let error_points =
                job["goodput"].as_f64().map(|goodput| 100.0 * (goodput - true_goodput).abs());
            Reading { title, job, error_points, is_last_attempt_alone }
        };
        let event_files = recording.event_files();
        Some(Self {
            log: log.clone().map(|log| read("log", &[log])),
            both: log.map(|log| read("both", &[&[log], &event_files[..]].concat())),
            event_files: read("event files", &event_files),
            recording,
            kind,
        })
    }

    fn readings(&self) -> impl Iterator<Item = &Reading> {
        self.log.iter().chain([&self.event_files]).chain(&self.both)
    }
}

fn comparisons() -> &'static [Comparison] {
    static ALL: std::sync::OnceLock<Vec<Comparison>> = std::sync::OnceLock::new();
    ALL.get_or_init(|| {
        let for_kind =
            |kind| Recording::all().into_iter().filter_map(move |case| Comparison::new(case, kind));
        for_kind(LogKind::Plain).chain(for_kind(LogKind::Container)).collect()
    })
}

fn report(paths: &[PathBuf]) -> Value {
    let jobs = jobs(goodput().args(["report", "--job", "recorded"]).args(paths));
    let [job] = &jobs[..] else { panic!("{paths:?} are {} jobs", jobs.len()) };
    job.clone()
}

/// Returns the true goodput from the first write that has a time, to the log or to an event file, to
/// the last such write. No file shows the imports before that, or the exit after it.
fn true_goodput(recording: &Recording, kind: LogKind) -> f64 {
    let log = recording.log().map(|log| std::fs::read(log).unwrap()).unwrap_or_default();
    let mut log_size = 0;
    let has_time = |write: &&Write| {
        write.file != LOG || kind == LogKind::Container || {
            let added = &log[std::mem::replace(&mut log_size, write.size)..];
            // The loops that print timestamps begin each line with the year.
            added.iter().take(4).all(u8::is_ascii_digit)
        }
    };
    let times: Vec<f64> = recording.writes.iter().filter(has_time).map(|write| write.at).collect();
    recording.true_secs("productive") / (times[times.len() - 1] - times[0])
}

/// Returns the true goodput of the attempt whose lines the plain log has, if each restart overwrote it.
fn true_goodput_of_last_attempt(recording: &Recording) -> f64 {
    let truth = &recording.truth;
    let last_interruption = truth["interruptions"].as_array().unwrap().last().unwrap();
    let share = 1.0 - number(&last_interruption["restored_step"]) / number(&truth["highest_step"]);
    let times = || recording.writes.iter().filter(|write| write.file == LOG).map(|write| write.at);
    share * recording.true_secs("productive")
        / (times().next_back().unwrap() - times().next().unwrap())
}

/// Returns the caveats that name something which these files really do not show.
fn true_causes(comparison: &Comparison, reading: &Reading) -> Vec<&'static str> {
    let Comparison { recording, kind, log, event_files, .. } = comparison;
    let is_log_alone = log.as_ref().is_some_and(|log| log.title == reading.title);
    let framework = recording.truth["framework"].as_str().unwrap();
    let logs_checkpoints = framework == "torch" && reading.title != event_files.title;
    let causes = [
        ("elapsed_time_only", is_log_alone && *kind == LogKind::Plain && framework != "torch"),
        ("hidden_pauses", framework == "keras"),
        ("unexplained_pauses", !logs_checkpoints),
        ("start_before_event_file", reading.title == event_files.title),
    ];
    causes.into_iter().filter(|(_, holds)| *holds).map(|(code, _)| code).collect()
}

#[test]
fn each_goodput_is_within_two_points_or_is_an_estimate_that_names_the_cause() {
    for comparison in comparisons() {
        for reading @ Reading { title, job, error_points, .. } in comparison.readings() {
            let codes = caveat_codes(job);
            match error_points {
                Some(_) if reading.is_last_attempt_alone => {
                    assert_eq!(title, "torch-overwritten, log (Plain)");
                    let true_goodput = true_goodput_of_last_attempt(&comparison.recording);
                    let points = 100.0 * (number(&job["goodput"]) - true_goodput).abs();
                    assert!(points <= MAX_ERROR_POINTS, "{title}: {points:.1} points off");
                }
                Some(points) if *points <= MAX_ERROR_POINTS => {}
                Some(points) => {
                    assert_eq!(job["confidence"], "estimated", "{title}: {points:.1} points off");
                    let causes = true_causes(comparison, reading);
                    let names_cause = causes.iter().any(|cause| codes.contains(cause));
                    assert!(names_cause, "{title}: {points:.1} points off, with {codes:?}");
                }
                None => {
                    assert!(title.contains(", log"), "{title} has no goodput");
                    let reasons = ["no_steps", "no_timestamps", "buffered_steps"];
                    assert!(
                        reasons.iter().any(|reason| codes.contains(reason)),
                        "{title}: {codes:?}"
                    );
                }
            }
        }
    }
}

#[test]
fn a_log_with_event_files_is_at_least_as_accurate_as_either_alone() {
    for comparison in comparisons() {
        let Some(Reading { title, job, error_points, .. }) = &comparison.both else { continue };
        let points = error_points.unwrap();
        let has_bar = ["hf-kill", "lightning-tqdm-kill"].contains(&&*comparison.recording.name);
        let bar_secs = f64::from(has_bar) * BAR_TOLERANCE_SECS * number(&job["attemptCount"]);
        let tolerance = TOLERANCE_POINTS + 100.0 * bar_secs / number(&job["trainingTime"]);
        for alone in comparison.log.iter().chain([&comparison.event_files]) {
            let alone_points = alone.error_points.unwrap_or(f64::MAX);
            assert!(
                points <= alone_points + tolerance,
                "{title} is {points:.1} points off, and {} only {alone_points:.1}",
                alone.title
            );
            if alone.job["confidence"] == "measured" && !alone.is_last_attempt_alone {
                assert_eq!(job["confidence"], "measured", "{title}");
            }
        }
    }
}

#[test]
fn event_files_show_every_attempt_with_its_steps_and_its_restore() {
    for Comparison { recording, event_files, both, .. } in comparisons() {
        let truth = &recording.truth;
        let true_interruptions = truth["interruptions"].as_array().unwrap();
        for Reading { title, job, .. } in both.iter().chain([event_files]) {
            // Keras's default file counts 8 epochs of 30 steps from 0. Lightning counts from 0 too.
            let counts_epochs =
                recording.name == "keras-epochs-kill" && *title == event_files.title;
            let is_step = |step: &Value, true_step: &Value| match number(step) {
                epoch if counts_epochs => (epoch + 1.0) * 30.0 == number(true_step),
                step if truth["framework"] == "lightning" => {
                    [step, step + 1.0].contains(&number(true_step))
                }
                step => step == number(true_step),
            };
            assert_eq!(job["attemptCount"], true_interruptions.len() + 1, "{title}");
            let highest = &job["highestStep"];
            assert!(is_step(highest, &truth["highest_step"]), "{title}: {highest}");
            let interruptions = job["interruptions"].as_array().unwrap();
            assert_eq!(interruptions.len(), true_interruptions.len(), "{title}");
            for (found, expected) in interruptions.iter().zip(true_interruptions) {
                let restored = &found["checkpointStep"];
                assert!(is_step(restored, &expected["restored_step"]), "{title}: {restored}");
                assert!(number(&found["lastStep"]) <= number(&expected["last_step"]), "{title}");
            }
        }
    }
}

#[test]
fn event_files_show_a_hang_and_no_other_stall() {
    for Comparison { recording, event_files, both, .. } in comparisons() {
        for Reading { title, job, .. } in both.iter().chain([event_files]) {
            let stall_secs = number(&job["stallTime"]);
            let error_secs = (stall_secs - recording.true_secs("stall")).abs();
            assert!(error_secs < 0.5, "{title}: {stall_secs:.1} s of stalls");
        }
    }
}

/// A container runtime withholds the bar until its line ends, but `goodput run` times each frame.
#[test]
fn event_files_show_the_evaluations_that_a_promptly_timed_keras_bar_hides() {
    let recording = Recording::load("keras-batches-kill");
    let directory = tempfile::tempdir().unwrap();
    let (timed, log) = (directory.path().join(LOG), std::fs::read(recording.file(LOG)).unwrap());
    let mut size = 0;
    for write in recording.writes.iter().filter(|write| write.file == LOG) {
        let at = jiff::Timestamp::from_millisecond((write.at * 1000.0) as i64).unwrap();
        let added = &log[std::mem::replace(&mut size, write.size)..write.size];
        for line in added.split(|byte| b"\r\n".contains(byte)).filter(|line| !line.is_empty()) {
            append(&timed, [format!("{at:.6} stdout F ").as_bytes(), line, b"\n"].concat());
        }
    }
    assert_eq!(report(std::slice::from_ref(&timed))["evaluationTime"], 0.0);
    let job = report(&[&[timed], &recording.event_files()[..]].concat());
    let error_secs = number(&job["evaluationTime"]) - recording.true_secs("evaluation");
    assert!(error_secs.abs() < 1.5, "{error_secs:.1} s off: {job}");
}

#[test]
fn the_order_in_which_files_are_read_changes_nothing() {
    let mut rng = fastrand::Rng::with_seed(16);
    for Comparison { recording, kind, both, .. } in comparisons() {
        let Some(expected) = both else { continue };
        let log = if *kind == LogKind::Plain { recording.log() } else { recording.pods() };
        let mut paths: Vec<PathBuf> = log.into_iter().chain(recording.event_files()).collect();
        paths.reverse();
        assert_eq!(report(&paths), expected.job, "{}, reversed", expected.title);
        rng.shuffle(&mut paths);
        assert_eq!(report(&paths), expected.job, "{}, as {paths:?}", expected.title);
    }
}

/// Prints the table in the Accuracy section of `docs/reference/accounting.md`.
#[test]
fn most_recordings_with_both_a_log_and_event_files_are_within_two_points() {
    let cell = |reading: Option<&Reading>| match reading {
        None => String::new(),
        Some(Reading { error_points: None, .. }) => "none".to_owned(),
        Some(Reading { error_points: Some(points), job, .. }) => {
            format!("{}{points:.1}", if job["confidence"] == "measured" { "" } else { "~" })
        }
    };
    for plain in comparisons().iter().filter(|comparison| comparison.kind == LogKind::Plain) {
        let name = &plain.recording.name;
        let container = comparisons()
            .iter()
            .find(|other| other.kind == LogKind::Container && other.recording.name == *name);
        let cells = [
            Some(&plain.event_files),
            plain.log.as_ref(),
            plain.both.as_ref(),
            container.and_then(|container| container.log.as_ref()),
            container.and_then(|container| container.both.as_ref()),
        ];
        println!("| `{name}` | {} |", cells.map(cell).join(" | "));
    }
    let errors = || comparisons().iter().filter_map(|case| case.both.as_ref()?.error_points);
    let close = errors().filter(|points| *points <= MAX_ERROR_POINTS).count();
    assert!(3 * close >= 2 * errors().count(), "only {close} of {}", errors().count());
}
