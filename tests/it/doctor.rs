//! `goodput doctor`. Each test breaks something in an agent's setup, and asserts on the check that
//! reports it.
//!
//! The checks that need a journal, Slurm or a collector are tested in the modules for those.

use std::fs::{self, File, Permissions};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, SystemTime};

use crate::common::client::{TOKEN, write_certificate, write_token_file};
use crate::common::doctor::{diagnose, doctor_command};
use crate::common::kubelet::{self, Kubelet};
use crate::common::nvml::Nvml;
use crate::common::*;

/// A healthy node with one log and two GPUs.
struct Node {
    directory: tempfile::TempDir,
    nvml: Nvml,
}

impl Node {
    fn new() -> Self {
        let node = Self { directory: tempfile::tempdir().unwrap(), nvml: Nvml::with_gpus(2) };
        append(&node.path("logs/train.log"), "step 1 loss 2.0\n");
        node
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Returns the command for an agent on this node. Each `@` in `flags` stands for the node's
    /// directory.
    fn agent(&self, flags: &str) -> Command {
        let mut command = goodput();
        command.env("GOODPUT_LISTEN", "127.0.0.1:0").env("GOODPUT_LOGS", self.path("logs"));
        self.nvml.attach(command.arg("agent"));
        let flags = flags.replace('@', &format!("{}/", self.directory.path().display()));
        command.args(flags.split_whitespace());
        command
    }
}

fn paths_in(directory: &Path) -> Vec<PathBuf> {
    glob::glob(&format!("{}/*", directory.display())).unwrap().flatten().collect()
}

#[test]
fn doctor_passes_beside_a_running_agent_and_leaves_no_files_behind() {
    let node = Node::new();
    write_token_file(node.directory.path());
    write_certificate(node.directory.path());
    let settings = "state-dir: @state\ntoken-file: @token\ntls-cert: @tls.crt\ntls-key: @tls.key\n";
    append(&node.path("a.yaml"), settings.replace('@', &node.path("").to_string_lossy()));
    let before = paths_in(node.directory.path());
    diagnose(&node.agent("--config @a.yaml"))
        .passes()
        .has("configuration", "ok", "a.yaml")
        .has("profiles", "ok", "built in")
        .has("logs", "ok", "read 1 log")
        .has("NVML", "ok", "read 2 GPUs through driver 580.65.06")
        .has("certificate", "ok", "valid until 4096-01-01")
        .has("port", "ok", "is free")
        .has("OTLP traces", "skipped", "ENDPOINT")
        .has("clock", "ok", "no date is in the future");
    assert_eq!(paths_in(node.directory.path()), before);

    let mut agent = Agent::start(&mut node.agent("--config @a.yaml"));
    let stored = paths_in(&node.path("state"));
    let beside = diagnose(&node.agent(&format!("--config @a.yaml --listen {}", agent.address)));
    beside.passes().has("port", "ok", "an agent is ready");
    assert!(!beside.text().contains("an agent is using") && !beside.text().contains(TOKEN));
    diagnose(&node.agent("--config @a.yaml")).has("state", "warning", "an agent is using");
    assert_eq!(paths_in(&node.path("state")), stored);
    assert!(agent.process.terminate().success());
}

#[test]
fn every_setting_that_stops_the_agent_from_starting_is_a_failure_with_a_fix() {
    let node = Node::new();
    append(&node.path("typo.yaml"), "stat-dir: /x\n");
    append(&node.path("late.yaml"), "job-timeout: soon\n");
    append(&node.path("profiles/own.yaml"), "name: own\nrules: [{event: step, match: '('}]\n");
    let newer = [&b"SQLite format 3\0"[..], &[0; 44], &[0, 0, 0, 9], &[0; 4], b"gdpt"].concat();
    append(&node.path("newer/state.sqlite"), newer);
    let used_address = serve("");
    for (flags, variable, name, words) in [
        ("--config @nothing.yaml", None, "configuration", "nothing.yaml"),
        ("--config @typo.yaml", None, "configuration", "stat-dir"),
        ("--config @late.yaml", None, "configuration", "write it as in 90s"),
        ("", Some(("GOODPUT_LOG", "loud")), "configuration", "use error, warn"),
        ("--profiles @profiles", None, "profiles", "own.yaml"),
        ("--profiles @nothing", None, "profiles", "set --profiles to a readable directory"),
        ("--state-dir @typo.yaml/state", None, "state", "a directory that the agent may write"),
        ("--state-dir @newer", None, "state", "upgrade goodput"),
        ("--token-file @nothing", None, "access", "give --token-file a file"),
        ("--tls-key @nothing", None, "access", "set both"),
        (&format!("--listen {used_address}"), None, "port", "stop the program that uses it"),
        (
            "",
            Some(("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "collector")),
            "OTLP traces",
            "write it as",
        ),
        ("", Some(("OTEL_METRIC_EXPORT_INTERVAL", "1m")), "OTLP metrics", "milliseconds"),
    ] {
        let mut agent = node.agent(flags);
        diagnose(agent.envs(variable)).has(name, "failed", words);
        assert_eq!(agent.output().unwrap().status.code(), Some(1), "{flags}");
    }
}

#[test]
fn each_input_gets_a_separate_check() {
    let node = Node::new();
    fs::create_dir(node.path("empty")).unwrap();
    symlink(node.path("logs/train.log"), node.path("empty/link.log")).unwrap();
    let mut agent =
        node.agent("--logs @logs @missing @empty @none/*.out @empty/*.log @[ --journal a --slurm");
    diagnose(agent.env("PATH", node.path("empty")))
        .has("logs", "ok", "read 1 log")
        .has("logs", "failed", "missing\": No such file")
        .has("logs", "warning", "empty\" yet")
        .has("logs", "warning", "*.out\" yet")
        .has("logs", "failed", "give --logs the link's target")
        .has("logs", "failed", "is not a valid glob")
        .has("journal", "failed", "install it")
        .has("Slurm", "failed", "cannot run scontrol");
}

#[test]
#[ignore = "needs root"]
fn missing_permissions_a_full_disk_and_a_public_address_are_reported() {
    let node = Node::new();
    let set_mode = |name, mode| fs::set_permissions(node.path(name), Permissions::from_mode(mode));
    append(&node.path("shut/a/train.log"), "");
    copy_binary(&node.path("goodput"));
    for (name, mode) in [("", 0o755), ("logs/train.log", 0o600), ("shut", 0o700)] {
        set_mode(name, mode).unwrap();
    }
    let mut as_nobody = Command::new("setpriv");
    as_nobody.args(["--reuid=65534", "--regid=65534", "--clear-groups"]).arg(node.path("goodput"));
    as_nobody.args(
        node.agent("--listen 127.0.0.1:0 --logs @logs @shut/*/*.log --state-dir @s").get_args(),
    );
    diagnose(as_nobody.env("PATH", std::env::var_os("PATH").unwrap()))
        .has("configuration", "ok", "as nobody")
        .has("logs", "failed", "train.log\": Permission denied")
        .has("logs", "failed", "shut\": permission denied")
        .has("state", "failed", "Permission denied");

    let disk = node.path("shut").display().to_string();
    let agent = node.agent("--logs @logs --listen 0.0.0.0:9477 --state-dir @shut");
    for (options, fill_disk, outcome, words) in [
        ("size=1m", format!("fallocate -l 1M {disk}/full"), "failed", "make room"),
        ("size=1m", "true".to_owned(), "warning", "MiB free"),
        ("size=1g", "true".to_owned(), "warning", "is in memory"),
        ("ro", "true".to_owned(), "failed", "Read-only"),
    ] {
        let setup = format!("mount -t tmpfs -o {options} none {disk}; {fill_disk}");
        diagnose(&with_shell_setup(&["--mount", "--net"], &setup, &agent))
            .has("state", outcome, words)
            .has("access", "failed", "name its file with --token-file");
    }
    write_token_file(node.directory.path());
    let agent = node.agent("--logs @logs --listen 0.0.0.0:9477 --token-file @token");
    diagnose(&with_shell_setup(&["--net"], "true", &agent))
        .passes()
        .has("access", "warning", "in the clear")
        .has("access", "warning", "chmod o-r");
}

#[test]
fn a_damaged_state_and_weak_access_are_warnings() {
    let node = Node::new();
    append(&node.path("state/state.sqlite"), "no database at all");
    append(&node.path("short"), "sesame");
    diagnose(&node.agent("--state-dir @state --token-file @short"))
        .passes()
        .has("state", "warning", "set it aside")
        .has("access", "warning", "short enough to guess");
    diagnose(&node.agent("--insecure-no-token")).passes().has("access", "warning", "anyone");
}

#[test]
fn a_certificates_validity_dates_are_checked() {
    let node = Node::new();
    let day = |from_now: i64| {
        let seconds = jiff::Timestamp::now().as_second() + from_now * 86_400;
        rcgen::date_time_ymd(1970, 1, 1) + Duration::from_secs(seconds as u64)
    };
    for (from, until, outcome, words) in [
        (-90, -1, "failed", "expired on"),
        (2, 90, "failed", "not valid before"),
        (-87, 3, "warning", "expires on"),
        (-1, 3, "ok", "valid until"),
    ] {
        let mut params = rcgen::CertificateParams::default();
        let key = rcgen::KeyPair::generate().unwrap();
        (params.not_before, params.not_after) = (day(from), day(until));
        // `openssl req -x509` also marks its certificates as authorities.
        params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        fs::write(
            node.path("both"),
            params.self_signed(&key).unwrap().pem() + &key.serialize_pem(),
        )
        .unwrap();
        diagnose(&node.agent("--tls-cert @both --tls-key @both")).has(
            "certificate",
            outcome,
            words,
        );
    }
}

#[test]
fn driver_faults_and_faults_of_one_gpu_are_reported_separately() {
    let mut node = Node::new();
    node.nvml.set(1, "all", "lost");
    diagnose(&node.agent("")).has("NVML", "ok", "read 1 GPU").has("NVML", "failed", "GPU 1");
    node.nvml.set(1, "all", "hang");
    diagnose(&node.agent("")).has("NVML", "failed", "GPU 1: the GPU does not answer");
    node.nvml.set("driver", "init", "unloaded");
    diagnose(&node.agent("")).has("NVML", "failed", "load NVIDIA's driver");
    node.nvml.set("driver", "init", "hang");
    diagnose(&node.agent("")).has("NVML", "failed", "hangs");
    fs::remove_file(node.nvml.library()).unwrap();
    diagnose(&node.agent("")).has("NVML", "failed", "--nvml-lib");
    append(&node.nvml.release_file(), "");
    diagnose(&node.agent("")).passes().has("NVML", "warning", "closes the driver");
}

#[test]
fn in_a_pod_doctor_names_the_missing_access_to_find_gpu_holders() {
    let node = Node::new();
    let mut agent = node.agent("--proc-root @proc --cgroup-root @cgroup");
    agent.env("KUBERNETES_SERVICE_HOST", "127.0.0.1");
    diagnose(&agent).has("GPU holders", "warning", "hostPID").has("kubelet", "warning", "mount");
    append(&node.path("proc/2/comm"), "kthreadd\n");
    diagnose(&agent).has("GPU holders", "warning", "--cgroup-root");
    append(&node.path("cgroup/cgroup.controllers"), "");
    Kubelet::serve(&node.nvml.kubelet_socket(), &[kubelet::pod("llm/a", "nvidia.com/gpu", "0")]);
    diagnose(&agent).has("GPU holders", "ok", "host's").has("kubelet", "ok", "1 pod");
}

/// Starts a server that answers every request with 200 and these headers, and returns its address.
fn serve(headers: &str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let answer = format!("HTTP/1.1 200 OK\r\n{headers}Content-Length: 0\r\n\r\n");
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            _ = stream.write_all(answer.as_bytes());
        }
    });
    address
}

#[test]
fn the_clock_is_compared_with_the_collector_the_logs_and_the_kernel() {
    let node = Node::new();
    let hour = Duration::from_secs(3600);
    for (date, words) in
        [(SystemTime::now() + hour, "s behind"), (SystemTime::now() - hour, "s ahead of")]
    {
        let address = serve(&format!("Date: {}\r\n", httpdate::fmt_http_date(date)));
        diagnose(node.agent("").env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{address}")))
            .has("OTLP metrics", "ok", "accepted")
            .has("clock", "failed", &format!("{words} that of the collector"));
    }

    let log = node.path("logs/train.log");
    File::open(&log).unwrap().set_modified(SystemTime::now() + hour).unwrap();
    diagnose(&node.agent("")).passes().has("clock", "warning", "train.log\" is dated 3");
    append(&log, format!("{} stdout F step 2\n", jiff::Timestamp::now() + 2 * hour));
    diagnose(&node.agent("")).passes().has("clock", "warning", "train.log\" is dated 7");

    for (answer, outcome) in [("yes", "ok"), ("no", "warning"), ("", "skipped")] {
        // A shell writes the script. If this process did, a child of another test could inherit the
        // open file, and running the script would fail with ETXTBSY.
        let setup = format!("printf '#!/bin/sh\\necho {answer}' >$0; chmod +x $0");
        assert!(
            Command::new("sh")
                .args(["-c", &setup])
                .arg(node.path("timedatectl"))
                .status()
                .unwrap()
                .success()
        );
        diagnose(node.agent("").env("PATH", node.path(""))).has("clock", outcome, "synchronised");
    }
}

#[test]
fn the_table_gives_each_fix_and_a_closed_pipe_keeps_the_exit_code() {
    let node = Node::new();
    let mut doctor = doctor_command(&node.agent("--logs @missing"));
    let output = doctor.output().unwrap();
    let table = String::from_utf8(output.stdout).unwrap();
    let mut rest = table.lines().skip_while(|line| !line.starts_with("failed   logs"));
    assert!(rest.nth(1).unwrap().trim_start().starts_with("Fix: give --logs"), "{table}");
    assert!(String::from_utf8(output.stderr).unwrap().starts_with("goodput: 1 of "));
    let closed = std::io::pipe().unwrap().1;
    assert_eq!(doctor.stdout(closed).output().unwrap().status.code(), Some(1));
}
