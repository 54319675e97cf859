//! `goodput report --min-goodput`.

use std::process::Stdio;

use super::{Outcome, command, write_tuning_log};
use crate::common::{append, recorded, report};

#[test]
fn the_report_is_printed_in_every_format_and_the_exit_code_says_whether_the_ratio_is_met() {
    let logs = recorded("hf-default-kill").join("pods");
    let goodput = report(&logs)[0]["goodput"].as_f64().unwrap();
    for format in ["", " --json", " --csv", " --html -", " --by namespace"] {
        let run = |flags: &str| Outcome::run(command(&format!("report{format}{flags}")).arg(&logs));
        let met = run(&format!(" --min-goodput {}", goodput - 0.001));
        let missed = run(&format!(" --min-goodput {}", goodput + 0.001));
        assert_eq!([met.code, missed.code], [0, 1], "{format}");
        assert!(missed.err.contains("llama-sft") && missed.out.contains("nlp"), "{}", missed.err);
    }
}

#[test]
fn each_job_that_is_too_low_or_has_no_figure_is_named() {
    let directory = tempfile::tempdir().unwrap();
    write_tuning_log(&directory.path().join("pods"), "/c".as_ref());
    append(&directory.path().join("notes/notes.log"), "nothing trains here\n");
    let run = |words: &str| Outcome::run(command(words).current_dir(directory.path()));
    assert_eq!(run("report pods --min-goodput 0.1").code, 0);
    let one = run("report pods notes/notes.log --min-goodput 0.1");
    assert!(one.code == 1 && one.err.contains("1 of 2 jobs") && !one.err.contains("tuning"));
    assert!(one.err.contains("has no known goodput"), "{}", one.err);
    for words in ["notes", "pods --until 2020-01-01"] {
        let none = run(&format!("report {words} --min-goodput 0"));
        assert!(none.code == 1 && none.err.contains("there is no job"), "{}", none.err);
    }
}

#[test]
fn a_closed_pipe_does_not_hide_a_low_goodput() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut report = command("report --min-goodput 0.99");
    report.arg(recorded("hf-default-kill").join("pods")).stdout(writer).stderr(Stdio::null());
    assert_eq!(report.status().unwrap().code(), Some(1));
}

#[test]
fn a_ratio_outside_0_to_1_is_wrong_usage() {
    for (ratio, hint) in
        [("90", "0.9 for 90%"), ("57.3%", "0.573 for"), ("-0.1", "0 to 1"), ("NaN", "0 to 1")]
    {
        let outcome = Outcome::run(&mut command(&format!("report a.log --min-goodput {ratio}")));
        assert!(outcome.code == 2 && outcome.err.contains(hint), "{}", outcome.err);
    }
}
