//! Tests of how flags and the configuration file are read and merged.

use std::path::Path;
use std::time::Duration;

use clap::FromArgMatches;

use super::*;

/// Resolves `flags` with a file that holds `text`. Errors call the file `agent.yaml`.
fn resolve(text: &str, flags: &[&str]) -> Result<Config, String> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("agent.yaml");
    std::fs::write(&path, text).unwrap();
    let command = Options::augment_args(Command::new("agent")).mut_args(|flag| flag.env(None));
    let matches =
        command.get_matches_from([&["agent", "--config", path.to_str().unwrap()], flags].concat());
    let config = Options::from_arg_matches(&matches).unwrap().resolve();
    let prefix = format!("{}/", directory.path().display());
    config.map_err(|error| format!("{error:#}").replace(&prefix, ""))
}

fn error_of(text: &str) -> String {
    resolve(text, &[]).err().unwrap_or_else(|| panic!("`{text}` was accepted"))
}

#[test]
fn every_flag_is_read_from_the_file() {
    let keys = Options::file_keys();
    assert!(keys.len() >= 35, "{keys:?}");
    for key in keys {
        // No setting takes a list of lists, so only a key that nothing reads would accept this.
        let error = error_of(&format!("# settings\n{key}: [[]]\n"));
        assert!(error.starts_with("agent.yaml: line 2"), "{key}: {error}");
    }
}

#[test]
fn an_empty_file_sets_nothing() {
    for text in ["", "# only a comment\n", "{}", "tag:\nlisten:\njob-timeout:\n"] {
        let config = resolve(text, &[]).unwrap();
        assert_eq!(config.inputs.logs, [Path::new("/var/log/pods")], "{text}");
        assert_eq!(config.node.listen.to_string(), "127.0.0.1:9477", "{text}");
    }
}

#[test]
fn a_flag_replaces_a_value_or_a_list_and_adds_to_a_map() {
    let text = "logs: [a, b]\nslurm: true\njob-timeout: 1h\nkeep-finished: 2d\ngpu-interval: 1s\n\
                tag: {rack: 7, zone: a}\ndeadline: {startup: 90s, save: 1m}\n";
    let flags =
        ["--logs=c", "--slurm=false", "--job-timeout=2h", "--tag=zone=b", "--deadline=save=2m"];
    let Config { inputs, jobs, node, gpu, .. } = resolve(text, &flags).unwrap();
    assert_eq!((inputs.logs, inputs.slurm), (vec!["c".into()], false));
    assert_eq!((jobs.timeout_secs, jobs.keep_finished_secs), (7200.0, 172_800.0));
    assert_eq!((jobs.accounting.deadlines.startup, jobs.accounting.deadlines.save), (90.0, 120.0));
    assert_eq!(format!("{:?}", node.tags), r#"{"rack": "7", "zone": "b"}"#);
    assert_eq!(gpu.interval, Duration::from_secs(1));
}

#[test]
fn pairs_may_be_a_map_a_list_one_text_or_a_number() {
    for value in ["{H100: 3600}", "[H100=3600, A100=1]", "H100=3600", "3600", "3600.0"] {
        let config = resolve(&format!("gpu-price: {value}"), &[]).unwrap();
        assert_eq!(config.jobs.accounting.prices.per_second("NVIDIA H100"), Some(1.0), "{value}");
    }
}

#[test]
fn an_unknown_key_is_refused_with_its_line_and_the_likely_key() {
    for (key, meant) in [
        ("listne", "listen"),
        ("token_file", "token-file"),
        ("insecure_no_token", "insecure-no-token"),
        ("jobTimeout", "job-timeout"),
        ("tags", "tag"),
        ("labels", "label"),
        ("deadlines", "deadline"),
        ("gpu-prices", "gpu-price"),
    ] {
        assert_eq!(
            error_of(&format!("slurm: true\n{key}: x\n")),
            format!("agent.yaml:2: unknown key `{key}`; did you mean `{meant}`?")
        );
    }
    for key in ["config", "colour"] {
        let error = error_of(&format!("{key}: x"));
        assert!(error.starts_with(&format!("agent.yaml:1: unknown key `{key}`; remove it")));
    }
}

#[test]
fn a_bad_value_is_refused_with_its_line_and_a_remedy() {
    for (line, remedy) in [
        ("listen: 9477", "write a host and a port"),
        ("job-timeout: soon", "as in 90s, 30m"),
        ("idle-gpu-after: 0s", "as in 90s, 30m"),
        ("gpu-interval: 2h", "from 100ms to 1h"),
        ("deadline: {boot: 1h}", "name startup, restore"),
        ("gpu-price: [H100=cheap]", "as in 2.5"),
        ("tag: east", "write KEY=VALUE"),
        ("namespaces: '[a'", "as in team-*"),
    ] {
        let error = error_of(&format!("slurm: true\n{line}\ncurrency: EUR\n"));
        assert!(error.starts_with("agent.yaml: line 2") && error.contains(remedy), "{error}");
    }
}
