//! `goodput run`. The wrapped command must behave as it would alone: the same output, input,
//! signals, terminal and exit status.
//!
//! The commands are shell scripts, on pipes or on a pseudo-terminal.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use nix::sys::signal::Signal::{self, *};
use nix::sys::signal::{kill, killpg};
use nix::unistd::Pid;
use rustix::fs::{Mode, OFlags};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{Winsize, tcsetwinsize};
use serde_json::Value;
use tempfile::TempDir;

use crate::common::wait_for;

const GOODPUT: &str = env!("CARGO_BIN_EXE_goodput");
const REPORT_HEADING: &str = "Goodput ";
/// Defines the shell function `step`, which prints a step line.
const STEP_FUNCTION: &str = r#"step() { echo "{\"goodput_event\": \"step\", \"step\": $1}"; }"#;
/// A script that prints `ready`, and exits with 7 after SIGUSR2. It first lets the traps of any
/// other pending signals run.
const WAIT_FOR_USR2: &str =
    "trap done=1 USR2; echo ready; until [ $done ]; do sleep 0.02; done; sleep 0.02; exit 7";

/// The working directory of a test's commands.
struct Directory(TempDir);

impl Directory {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn command(&self, program: &str, arguments: &[&str]) -> Command {
        // Whatever starts the tests may ignore some signals, as `nohup` does.
        let mut command = Command::new("/usr/bin/env");
        command.args(["--default-signal", program]);
        command.env_clear().env("PATH", "/usr/bin:/bin").env("GOODPUT", GOODPUT);
        command.current_dir(&self.0).args(arguments);
        command
    }

    /// Returns the command `goodput run FLAGS -- sh -c SCRIPT`.
    fn run(&self, flags: &[&str], script: &str) -> Command {
        self.command(GOODPUT, &[&["run"], flags, &["--", "sh", "-c", script]].concat())
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>, mode: u32) {
        fs::write(self.0.path().join(name), bytes).unwrap();
        fs::set_permissions(self.0.path().join(name), fs::Permissions::from_mode(mode)).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    /// Returns the job that `--json report.json` wrote.
    fn job(&self) -> Value {
        serde_json::from_str::<Value>(&self.read("report.json")).unwrap()["jobs"][0].clone()
    }

    /// Creates a FIFO. A process that reads it blocks until something writes to it.
    fn make_fifo(&self, name: &str) {
        assert!(self.command("mkfifo", &[name]).status().unwrap().success());
    }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// A running command in a new process group, as a user sees it: `keyboard` writes to its stdin, and
/// `screen` collects its stdout and stderr.
struct Session {
    child: Child,
    keyboard: File,
    screen: Arc<Mutex<Vec<u8>>>,
    watcher: JoinHandle<()>,
}

impl Session {
    fn on_pipes(mut command: Command) -> Self {
        let (stdin, keyboard) = io::pipe().unwrap();
        let (screen, stdout) = io::pipe().unwrap();
        command.process_group(0).stdin(stdin).stderr(stdout.try_clone().unwrap()).stdout(stdout);
        Self::start(command, keyboard.into(), screen.into())
    }

    /// Runs `line` in a shell with job control, on a terminal of 24 rows and 80 columns.
    fn on_terminal(directory: &Directory, line: &str) -> Self {
        let master =
            pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
        pty::unlockpt(&master).unwrap();
        tcsetwinsize(&master, size(24, 80)).unwrap();
        let name = pty::ptsname(&master, Vec::new()).unwrap();
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let slave = || rustix::fs::open(&name, flags, Mode::empty()).unwrap();
        let mut command = directory.command("setsid", &["--ctty", "sh", "-mc", line]);
        command.stdin(slave()).stdout(slave()).stderr(slave());
        Self::start(command, master.try_clone().unwrap(), master)
    }

    fn start(mut command: Command, keyboard: OwnedFd, output: OwnedFd) -> Self {
        let screen = Arc::<Mutex<Vec<u8>>>::default();
        let shown = screen.clone();
        let mut output = File::from(output);
        let mut buffer = [0; 4096];
        let watcher = thread::spawn(move || {
            while let Ok(length @ 1..) = output.read(&mut buffer) {
                shown.lock().unwrap().extend(&buffer[..length]);
            }
        });
        Self { child: command.spawn().unwrap(), keyboard: keyboard.into(), screen, watcher }
    }

    fn id(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    fn screen(&self) -> String {
        text(&self.screen.lock().unwrap())
    }

    #[track_caller]
    fn wait_for_output(&self, wanted: &str) {
        wait_for(wanted, || self.screen().contains(wanted).then_some(()));
    }

    fn send_keys(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    fn exit(&mut self) -> ExitStatus {
        wait_for("the exit", || self.child.try_wait().unwrap())
    }

    /// Waits until the command has exited and no process is left that could write. Returns the exit
    /// status and all output.
    fn finish(&mut self) -> (ExitStatus, String) {
        wait_for("the end of the output", || self.watcher.is_finished().then_some(()));
        (self.exit(), self.screen())
    }

    /// Waits for goodput's child process with this name, and returns its ID.
    fn helper_process(&self, name: &str) -> Pid {
        wait_for(name, || {
            let children = glob::glob("/proc/[0-9]*/stat").unwrap().flatten();
            children.filter_map(|path| fs::read_to_string(path).ok()).find_map(|stat| {
                let (id, rest) = stat.split_once(&format!(" ({name}) "))?;
                (rest.split(' ').nth(1)? == self.id().to_string())
                    .then(|| Pid::from_raw(id.parse().unwrap()))
            })
        })
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("{:.2000}", self.screen());
            _ = killpg(self.id(), SIGKILL);
        }
    }
}

fn size(rows: u16, columns: u16) -> Winsize {
    Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 }
}

#[test]
fn each_stream_is_passed_on_byte_for_byte_and_the_report_follows_on_stderr() {
    let directory = Directory::new();
    let mut random = fastrand::Rng::with_seed(1);
    let binary: Vec<u8> = (0..300_000).map(|_| random.u8(..)).collect();
    let endless_line = vec![b'x'; 2 << 20];
    directory.write("binary", &binary, 0o600);
    directory.write("line", &endless_line, 0o600);
    let output = directory.run(&[], "cat binary & cat line >&2; wait").output().unwrap();
    assert!(output.stdout == binary);
    assert!(text(output.stderr.strip_prefix(&endless_line[..]).unwrap()).contains(REPORT_HEADING));
}

#[test]
fn a_prompt_without_a_newline_shows_at_once_and_stdin_reaches_the_command() {
    let directory = Directory::new();
    let mut session = Session::on_pipes(directory.run(&[], "printf 'name? '; head -n 1"));
    session.wait_for_output("name? ");
    session.send_keys("Ada\n");
    assert!(session.finish().1.starts_with("name? Ada\n"));
}

#[test]
fn streams_that_share_a_file_keep_their_order() {
    let directory = Directory::new();
    let script = "for n in $(seq 500); do echo out $n; echo err $n >&2; done";
    let want: String = (1..=500).map(|n| format!("out {n}\nerr {n}\n")).collect();
    assert!(Session::on_pipes(directory.run(&[], script)).finish().1.starts_with(&want));
}

#[test]
fn the_command_gets_sigpipe_when_the_reader_closes_the_pipe() {
    let line = r#"{ "$GOODPUT" run -- yes; echo "status $?" >&2; } | head -n 1"#;
    let directory = Directory::new();
    let (_, screen) = Session::on_pipes(directory.command("sh", &["-c", line])).finish();
    assert!(screen.contains(REPORT_HEADING) && screen.ends_with("status 141\n"), "{screen}");
}

#[test]
fn a_reader_that_never_reads_does_not_keep_a_terminated_job_alive() {
    let directory = Directory::new();
    // This is more than the reader's pipe holds, but fits into that pipe and the relay's together.
    let mut command = directory.run(&[], "head -c 70000 /dev/zero; kill $$");
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let status = wait_for("the exit", || child.try_wait().unwrap());
    assert_eq!(status.signal(), Some(SIGTERM as i32));
    assert_eq!(child.wait_with_output().unwrap().stdout.len(), 70_000);
}

#[test]
fn a_full_disk_is_reported_and_does_not_end_the_command() {
    let directory = Directory::new();
    let mut command = directory.run(&[], "seq 100000 && exit 7");
    let output = command.stdout(File::create("/dev/full").unwrap()).output().unwrap();
    assert_eq!(output.status.code(), Some(7));
    assert_eq!(text(&output.stderr).matches("No space left").count(), 1);
}

#[test]
fn a_command_whose_output_was_lost_does_not_exit_0() {
    let directory = Directory::new();
    let full = || File::create("/dev/full").unwrap();
    let read_only = File::open("/dev/null").unwrap();
    for (stdout, cause) in [(full(), "No space left"), (read_only, "Bad file descriptor")] {
        let output = directory.run(&[], "echo result").stdout(stdout).output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        assert!(text(&output.stderr).contains(&format!("output was lost: {cause}")));
    }
    let code = |script| directory.run(&[], script).stderr(full()).output().unwrap().status.code();
    assert_eq!(code("echo warning >&2"), Some(1));
    // Only goodput's own report is lost here.
    assert_eq!(code("echo result"), Some(0));
}

#[test]
fn a_single_write_to_a_closed_pipe_ends_in_sigpipe_as_it_does_alone() {
    let directory = Directory::new();
    let status = |script| {
        let (reader, writer) = io::pipe().unwrap();
        drop(reader);
        // A child of another test may hold a copy of the reader until its exec.
        wait_for("the pipe to close", || (&writer).write(b"x").err());
        directory.run(&[], script).stdout(writer).output().unwrap().status
    };
    // The write may come before or after the relay has noticed, so try often.
    for _ in 0..20 {
        assert_eq!(status("echo result").signal(), Some(SIGPIPE as i32));
    }
    assert_eq!(status("true").code(), Some(0));
}

#[test]
fn the_report_is_timed_from_the_commands_start_to_its_exit() {
    let directory = Directory::new();
    let steps = "for n in 1 2 3 4 5; do sleep 0.05; step $n; printf noise >&2; done";
    directory.write("train.sh", format!("{STEP_FUNCTION}; sleep 0.5; {steps}; sleep 0.5"), 0o600);
    let arguments = ["run", "--json", "report.json", "--", "sh", "./train.sh"];
    let began = std::time::Instant::now();
    let output = directory.command(GOODPUT, &arguments).output();
    let job = directory.job();
    let table = text(&output.unwrap().stderr);
    assert_eq!((&job["name"], &job["stepReports"]), (&"train.sh".into(), &5.into()));
    let time = job["trainingTime"].as_f64().unwrap();
    assert!((1.25..began.elapsed().as_secs_f64()).contains(&time), "{job}");
    assert_eq!(job["exitCode"], 0);
    assert!(table.contains("\ntrain.sh  ") && table.contains("step 5"), "{table}");
}

#[test]
fn python_is_unbuffered_unless_the_user_has_set_the_variable() {
    for (set, expected) in [(None, "[1]"), (Some(""), "[]"), (Some("x"), "[x]")] {
        let directory = Directory::new();
        let mut command = directory.run(&[], r#"printf "[${PYTHONUNBUFFERED-unset}]""#);
        let output = command.envs(set.map(|value| ("PYTHONUNBUFFERED", value))).output().unwrap();
        assert_eq!(text(&output.stdout), expected);
    }
}

#[test]
fn the_cost_flags_and_html_work_as_in_report() {
    let directory = Directory::new();
    let script = format!("{STEP_FUNCTION}; for n in 1 2 3; do sleep 0.1; step $n; done");
    let run = |flags: &str| {
        let flags: Vec<&str> = flags.split(' ').collect();
        assert!(directory.run(&flags, &script).output().unwrap().status.success());
        directory.job()
    };
    let job = run("--json report.json --html page.html --gpus 8 --gpu-price 2.5 --currency EUR");
    assert_eq!((&job["gpus"], &job["currency"]), (&8.into(), &"EUR".into()), "{job}");
    assert!(job["gpuCost"].is_number() && job["detail"].is_null(), "{job}");
    let page = directory.read("page.html");
    assert!(page.starts_with("<!doctype html>") && page.contains(r#""detail":{"#));

    let job = run("--json report.json --gpu-price 2.5");
    assert!(job.to_string().contains("Pass --gpus"), "{job}");
}

#[test]
fn the_exit_code_is_the_commands_even_if_the_report_cannot_be_saved() {
    for code in [0, 3, 130] {
        let directory = Directory::new();
        let output =
            directory.run(&["--json", "no/such"], &format!("exit {code}")).output().unwrap();
        assert_eq!(output.status.code(), Some(code));
        assert!(text(&output.stderr).contains("cannot write no/such"));
    }
}

#[test]
fn goodput_dies_of_the_commands_signal_after_the_report_and_dumps_no_core() {
    const REAL_TIME: i32 = 40;
    let named = [SIGTERM, SIGINT, SIGKILL, SIGSEGV, SIGABRT, SIGPIPE].map(|signal| signal as i32);
    for number in named.into_iter().chain([REAL_TIME]) {
        let line = format!(
            r#"ulimit -c $(ulimit -Hc); exec "$GOODPUT" run -- sh -c 'ulimit -c 0; kill -{number} $$'"#
        );
        let output = Directory::new().command("sh", &["-c", &line]).output().unwrap();
        assert_eq!((output.status.signal(), output.status.core_dumped()), (Some(number), false));
        assert!(text(&output.stderr).contains(REPORT_HEADING));
    }
}

#[test]
fn programs_start_or_fail_to_as_in_a_shell() {
    let directory = Directory::new();
    directory.write("data", "exit 0", 0o644);
    // A shell writes the script. If this process did, a child of another test could inherit the
    // open file, and running the script would fail with ETXTBSY.
    directory.command("sh", &["-c", "echo exit 9 >bare; chmod +x bare"]).status().unwrap();
    for (program, code) in [("no-such-program", 127), ("./data", 126), ("./bare", 9)] {
        let output = directory.command(GOODPUT, &["run", "--", program]).output().unwrap();
        assert_eq!(output.status.code(), Some(code), "{program}");
        assert_eq!(text(&output.stderr).contains(REPORT_HEADING), code == 9, "{program}");
    }
}

/// Sends `signal` once, and returns how often the wrapped command received it.
fn count_deliveries(signal: Signal, send: impl Fn(Pid, Signal) -> nix::Result<()>) -> usize {
    let directory = Directory::new();
    let script = format!("trap 'echo got' {}; {WAIT_FOR_USR2}", signal as i32);
    let mut session = Session::on_pipes(directory.run(&[], &script));
    session.wait_for_output("ready");
    send(session.id(), signal).unwrap();
    session.wait_for_output("got");
    kill(session.id(), SIGUSR2).unwrap();
    let (status, screen) = session.finish();
    assert_eq!(status.code(), Some(7));
    screen.matches("got\n").count()
}

#[test]
fn a_signal_to_goodput_reaches_the_command_once() {
    for signal in [SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGUSR1, SIGALRM, SIGWINCH] {
        assert_eq!(count_deliveries(signal, kill), 1, "{signal}");
    }
}

#[test]
fn a_signal_to_the_whole_group_is_not_doubled() {
    for signal in [SIGTERM, SIGHUP, SIGUSR1] {
        assert_eq!(count_deliveries(signal, killpg), 1, "{signal}");
    }
}

#[test]
fn the_command_inherits_exactly_the_callers_signal_mask_ignored_signals_and_files() {
    let directory = Directory::new();
    // Leave out signals 32 and 33, which the C library uses internally.
    let masks = r"s/^(Sig(Blk|Ign):\s).{9}/\1/p";
    let probes = [&["sed", "-En", masks, "/proc/self/status"][..], &["ls", "/proc/self/fd"]];
    for probe in probes {
        let [alone, wrapped] = [&[][..], &[GOODPUT, "run", "--"]].map(|wrapper| {
            let arguments =
                [&["--ignore-signal=HUP", "--block-signal=USR1"], wrapper, probe].concat();
            text(&directory.command("env", &arguments).output().unwrap().stdout)
        });
        assert!(!alone.is_empty());
        assert_eq!(wrapped, alone);
    }
}

#[test]
fn an_ignored_sigchld_does_not_lose_the_exit_code() {
    let arguments = ["--ignore-signal=CHLD", GOODPUT, "run", "--", "sh", "-c", "exit 7"];
    assert_eq!(
        Session::on_pipes(Directory::new().command("env", &arguments)).exit().code(),
        Some(7)
    );
}

#[test]
fn a_grandchild_neither_delays_the_exit_nor_loses_its_output() {
    let directory = Directory::new();
    let mut session = Session::on_pipes(directory.run(&[], "exec 3<&0; head -n 1 <&3 & exit 7"));
    assert_eq!(session.exit().code(), Some(7));
    session.wait_for_output(REPORT_HEADING);
    session.send_keys("afterwards\n");
    assert!(session.finish().1.ends_with("afterwards\n"));
}

#[test]
fn a_grandchild_that_never_stops_writing_does_not_delay_the_exit() {
    let directory = Directory::new();
    let mut command = directory.run(&[], "yes $(printf %01000d 0) & exit 7");
    let mut child =
        command.process_group(0).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let status = wait_for("the exit", || child.try_wait().unwrap());
    killpg(Pid::from_raw(child.id() as i32), SIGKILL).unwrap();
    assert_eq!(status.code(), Some(7));
}

#[test]
fn a_bad_profile_is_reported_and_the_built_in_profiles_are_used() {
    let directory = Directory::new();
    directory.write("bad.yaml", "rules: [", 0o600);
    let flags = ["--profile", "bad.yaml", "--job", "mine", "--json", "report.json"];
    let output = directory
        .run(&flags, &format!("{STEP_FUNCTION}; step 1; step 2; exit 7"))
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(7));
    assert!(text(&output.stderr).contains("bad.yaml"));
    assert_eq!(
        (&directory.job()["name"], &directory.job()["currentStep"]),
        (&"mine".into(), &2.into())
    );
}

#[test]
fn the_command_runs_alone_if_goodput_cannot_set_up() {
    let line = r#"ulimit -n 6; exec "$GOODPUT" run -- sh -c 'echo ran; exit 7'"#;
    let output = Directory::new().command("sh", &["-c", line]).output().unwrap();
    assert_eq!((output.status.code(), &*text(&output.stdout)), (Some(7), "ran\n"));
    assert!(text(&output.stderr).contains("without a report"));
}

#[test]
fn if_the_accounting_hangs_only_the_report_is_lost() {
    let directory = Directory::new();
    directory.make_fifo("hangs.yaml");
    let script = "head -c 80000000 /dev/zero; exit 7";
    let output = directory.run(&["--profile", "hangs.yaml"], script).output().unwrap();
    assert_eq!((output.status.code(), output.stdout.len()), (Some(7), 80_000_000));
    assert!(text(&output.stderr).contains("no report"));
}

#[test]
fn if_the_accounting_falls_behind_it_skips_output_and_warns() {
    let directory = Directory::new();
    directory.make_fifo("late.yaml");
    let script = format!(
        "{STEP_FUNCTION}; step 1; head -c 80000000 /dev/zero; echo; step 2; step 3; echo [ >late.yaml"
    );
    let mut command = directory.run(&["--profile", "late.yaml", "--json", "report.json"], &script);
    let output = command.stdout(Stdio::null()).output().unwrap();
    assert!(text(&output.stderr).contains("skipped"), "{}", text(&output.stderr));
    assert_eq!(
        (&directory.job()["firstStep"], &directory.job()["currentStep"]),
        (&2.into(), &3.into())
    );
}

#[test]
fn output_keeps_flowing_when_goodput_is_stopped_or_killed() {
    let want: String = (1..=200_000).map(|n| format!("{n}\n")).collect();
    let directory = Directory::new();
    let script = "echo ready; read _; seq 200000; read _; seq 200000 >&2";
    let mut session = Session::on_pipes(directory.run(&[], script));
    session.wait_for_output("ready");
    kill(session.id(), SIGSTOP).unwrap();
    session.send_keys("\n");
    session.wait_for_output("\n200000\n");
    kill(session.id(), SIGKILL).unwrap();
    session.exit();
    session.send_keys("\n");
    assert!(session.finish().1 == format!("ready\n{want}{want}"));
}

#[test]
fn the_command_survives_the_death_of_goodputs_helper_processes() {
    let directory = Directory::new();
    let mut session =
        Session::on_pipes(directory.run(&[], &format!("trap 'echo got' TERM; {WAIT_FOR_USR2}")));
    session.wait_for_output("ready");
    kill(session.helper_process("output-relay"), SIGKILL).unwrap();
    kill(session.helper_process("signal-probe"), SIGKILL).unwrap();
    session.wait_for_output("replaced");
    kill(session.id(), SIGTERM).unwrap();
    session.wait_for_output("got");
    kill(session.id(), SIGUSR2).unwrap();
    assert_eq!(session.finish().0.code(), Some(7));
}

#[test]
fn the_command_has_a_terminal_on_exactly_the_streams_where_the_caller_has_one() {
    let directory = Directory::new();
    let probe =
        r#"for n in 0 1 2; do test -t $n && echo "tty $n" >>seen; done; printf 'a\nb\n' >&2"#;
    directory.write("probe.sh", probe, 0o600);
    let (_, screen) = Session::on_terminal(&directory, "$GOODPUT run -- sh probe.sh >out").finish();
    assert_eq!(directory.read("seen"), "tty 0\ntty 2\n");
    assert!(screen.starts_with("a\r\nb\r\n") && screen.contains(REPORT_HEADING), "{screen:?}");
}

#[test]
fn the_commands_terminal_has_the_callers_size_and_follows_a_resize() {
    let directory = Directory::new();
    directory.write(
        "size.sh",
        format!("trap 'stty size <&1' WINCH; stty size <&1; {WAIT_FOR_USR2}"),
        0o600,
    );
    let mut session = Session::on_terminal(&directory, "$GOODPUT run -- sh size.sh");
    session.wait_for_output("24 80\r\nready");
    tcsetwinsize(&session.keyboard, size(50, 132)).unwrap();
    session.wait_for_output("50 132");
    session.send_keys("\x03");
    session.finish();
}

#[test]
fn ctrl_c_arrives_once() {
    let directory = Directory::new();
    directory.write(
        "wait.sh",
        format!("echo $PPID >id; trap 'echo got' INT; {WAIT_FOR_USR2}"),
        0o600,
    );
    let mut session = Session::on_terminal(&directory, "$GOODPUT run -- sh wait.sh");
    session.wait_for_output("ready");
    session.send_keys("\x03");
    session.wait_for_output("got");
    kill(Pid::from_raw(directory.read("id").trim().parse().unwrap()), SIGUSR2).unwrap();
    let (status, screen) = session.finish();
    assert_eq!((status.code(), screen.matches("got\r\n").count()), (Some(7), 1));
}

#[test]
fn ctrl_z_stops_the_job_and_after_fg_it_reads_the_keyboard() {
    let directory = Directory::new();
    directory.write("ask.sh", r#"echo ready; read name; echo "hello $name"; exit 7"#, 0o600);
    let line = r#"$GOODPUT run -- sh ask.sh; echo "stopped $?"; fg"#;
    let mut session = Session::on_terminal(&directory, line);
    session.wait_for_output("ready");
    session.send_keys("\x1a");
    session.wait_for_output("stopped 148");
    session.send_keys("Ada\n");
    let (status, screen) = session.finish();
    assert_eq!(status.code(), Some(7));
    assert!(screen.split_once("hello Ada").unwrap().1.contains(REPORT_HEADING));
}

#[test]
fn the_exit_status_decides_the_jobs_status_and_failure_reason() {
    let steps = "for i in 1 2 3; do echo \"step $i/9 loss 0.5\"; sleep 0.1; done";
    for (end, status, reason) in [
        ("exit 0", "Succeeded", Value::Null),
        ("exit 3", "Failed", "unknown".into()),
        ("kill -KILL $$", "Failed", "killed".into()),
        ("echo 'ValueError: no' >&2; exit 1", "Failed", "exception".into()),
    ] {
        let directory = Directory::new();
        directory.run(&["--json", "report.json"], &format!("{steps}; {end}")).output().unwrap();
        let job = directory.job();
        assert_eq!((&job["status"], &job["interruptions"][0]["reason"]), (&status.into(), &reason));
    }
}
