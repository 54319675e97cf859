//! Protection of the user's files. A command that is pointed at the wrong file by mistake must
//! refuse to overwrite it.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

use crate::common::*;

const LOG: &str = "2026-03-01 10:00:01 step 1 loss 1.0\n2026-03-01 10:00:02 step 2 loss 0.9\n";
const PAGE_START: &str = "<!doctype html>";

/// A working directory with the logs `1.out` and `2.out`.
struct Directory(tempfile::TempDir);

impl Directory {
    fn new() -> Self {
        let directory = Self(tempfile::tempdir().unwrap());
        append(&directory.path("1.out"), LOG);
        append(&directory.path("2.out"), LOG);
        directory
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = goodput();
        command.current_dir(&self.0).env("PATH", "/usr/bin:/bin").args(arguments.split(' '));
        command
    }

    /// Asserts that the command succeeds, and returns its stdout.
    #[track_caller]
    fn assert_succeeds(&self, arguments: &str) -> String {
        let output = self.command(arguments).output().unwrap();
        assert!(
            output.status.success(),
            "{arguments}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap()
    }

    /// Asserts that the command fails with this cause, and leaves every file as it was.
    #[track_caller]
    fn assert_refuses(&self, arguments: &str, cause: &str) {
        let before = self.contents();
        let output = self.command(arguments).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(1), "{arguments}: {message}");
        assert!(message.contains(cause) && message.contains("; give --"), "{arguments}: {message}");
        assert!(self.contents() == before, "{arguments} changed a file");
    }

    fn contents(&self) -> Vec<(PathBuf, Option<Vec<u8>>)> {
        let paths = glob::glob(&format!("{}/**/*", self.0.path().display())).unwrap().flatten();
        paths.map(|path| (path.clone(), fs::read(path).ok())).collect()
    }
}

#[test]
fn an_unrelated_file_is_refused_before_any_work_is_done() {
    let directory = Directory::new();
    append(&directory.path("index.html"), "<!doctype html><title>Mine</title>");
    append(&directory.path("squeue.json"), r#"{"jobs": []}"#);
    append(&directory.path("queued.out"), "");
    append(&directory.path("results/x"), "");
    symlink("1.out", directory.path("link")).unwrap();
    for (file, cause) in [
        ("1.out", "will not overwrite 1.out: it is not"),
        ("link", "will not overwrite link: it is not"),
        ("index.html", "it is not"),
        ("squeue.json", "it is not"),
        ("queued.out", "named like a log"),
        ("results", "it is a directory"),
    ] {
        directory.assert_refuses(&format!("report --html {file} 2.out"), cause);
        directory.assert_refuses(&format!("demo --html {file}"), cause);
        directory.assert_refuses(&format!("run --json {file} -- touch started"), cause);
        directory.assert_refuses(&format!("run --html {file} -- touch started"), cause);
    }
    // Standard input is empty, so reading it first would give another error.
    directory.assert_refuses("report - --html missing/a.html", "a directory that exists");
    directory
        .assert_refuses("run --html missing/a.html -- touch started", "a directory that exists");
    directory.assert_refuses("run --json new --html new -- touch started", "the same file");
}

#[test]
fn an_earlier_output_of_the_same_kind_is_replaced_unless_it_is_an_input() {
    let directory = Directory::new();
    append(&directory.path("empty"), "");
    symlink("empty", directory.path("page")).unwrap();
    directory.assert_succeeds("demo --html page");
    assert!(directory.read("empty").contains("llama-instruct"));
    directory.assert_succeeds("report 1.out --html page");
    assert!(directory.path("page").is_symlink());
    assert!(!directory.read("empty").contains("llama-instruct"));

    append(&directory.path("json"), directory.assert_succeeds("report 1.out --json"));
    for name in ["first", "second"] {
        directory.assert_succeeds(&format!("run --job {name} --json json -- true"));
        assert!(directory.read("json").contains(name));
    }
    directory.assert_refuses("report 1.out --html json", "not an HTML report");
    directory.assert_refuses("run --json page -- true", "not a JSON report");
    directory.assert_refuses("report 1.out empty --html page", "also an input");
    directory.assert_refuses("report * --html page", "also an input");
    directory.assert_refuses("run --json json -- cat ./json", "also an input");
    directory.assert_refuses("run --html page -- cat ./page", "also an input");
}

#[test]
fn streams_are_written_to_and_never_truncated() {
    let directory = Directory::new();
    assert!(directory.assert_succeeds("report 1.out --html /dev/stdout").starts_with(PAGE_START));
    directory.assert_succeeds("report 1.out --html /dev/null");

    let log = File::options().append(true).open(directory.path("2.out")).unwrap();
    let mut command = directory.command("run --json /dev/stdout -- echo result");
    assert!(command.stdout(log).output().unwrap().status.success());
    assert!(directory.read("2.out").starts_with(&format!("{LOG}result\n{{\n  \"jobs\"")));

    let fifo = directory.path("fifo");
    assert!(Command::new("mkfifo").arg(&fifo).status().unwrap().success());
    let reader = std::thread::spawn(|| fs::read_to_string(fifo).unwrap());
    directory.assert_succeeds("report 1.out --html fifo");
    assert!(reader.join().unwrap().starts_with(PAGE_START));
}

#[test]
fn a_file_that_the_command_itself_wrote_is_kept() {
    let directory = Directory::new();
    let output = directory.command("run --json results -- cp 1.out results").output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("will not overwrite results"));
    assert_eq!((output.status.code(), directory.read("results").as_str()), (Some(0), LOG));
}

#[test]
fn one_unrelated_file_in_an_output_directory_prevents_all_writes() {
    let directory = Directory::new();
    let agent = Agent::start(&mut Agent::command(&directory.path("1.out")));
    let describe = format!("describe 1 --agent {} --outdir tables", agent.address);
    for (arguments, file) in
        [(&*describe, "tables/steps.csv"), ("man --outdir man", "man/goodput.1")]
    {
        append(&directory.path(file), "id,name\n1,mine\n");
        directory.assert_refuses(arguments, &format!("will not overwrite {file}"));
        fs::remove_file(directory.path(file)).unwrap();
        directory.assert_succeeds(arguments);
        directory.assert_succeeds(arguments);
    }
    directory.assert_succeeds(&format!("{describe} --metrics"));
}

#[test]
fn another_programs_database_is_not_taken_for_the_state() {
    for statements in ["CREATE TABLE mine (a)", "PRAGMA user_version = 1; CREATE TABLE mine (a)"] {
        let directory = Directory::new();
        let database = rusqlite::Connection::open(directory.path("state.sqlite")).unwrap();
        database.execute_batch(statements).unwrap();
        drop(database);
        let agent = "agent --listen 127.0.0.1:0 --logs 1.out --state-dir .";
        directory.assert_refuses(agent, "another program's database");
    }
}

#[test]
fn cleaning_an_exchange_directory_spares_the_users_files() {
    let directory = Directory::new();
    let make_old = |file: &Path, contents: &[u8]| {
        append(file, contents);
        File::open(file.parent().unwrap()).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    };
    let user_files = [
        "jobs/bert/weights",
        "jobs/run-1772355600/notes",
        "jobs/run-1772355601/train.log.gz",
        "nodes/node-a",
    ];
    for file in user_files {
        let contents = if file.ends_with(".gz") { gzip(b"mine") } else { b"mine".to_vec() };
        make_old(&directory.path(file), &contents);
    }
    make_old(&directory.path("jobs/z-0123456789/node-b"), &gzip(b"an expired job"));

    let mut command = Agent::command(&directory.path("1.out"));
    let agent = Agent::start(command.arg("--exchange-dir").arg(directory.path("")));
    agent.process.wait_for_stderr("removed z-0123456789 from the exchange");
    agent.process.wait_for_stderr("will not overwrite");
    assert!(user_files.iter().all(|file| directory.path(file).exists()));
    assert_eq!(directory.read("nodes/node-a"), "mine");
}
