//! The part `peers`: compares `goodput report` with tools that could read the same logs: mtail, the
//! OpenTelemetry Collector's filelog receiver, and ripgrep.

use std::fs;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::common::Process;
use crate::logs::{INPUT_MIB, Input, Kind, MIB};
use crate::patterns::{MEGATRON, MINIMAL, Patterns, TRAINER};
use crate::targets::Targets;
use crate::usage::Usage;

const ROUNDS: usize = 3;

/// Runs one tool, and returns its usage and the number of step lines that it found.
type Reader<'a> = &'a dyn Fn() -> Result<(Usage, u64)>;

pub fn run(targets: &mut Targets) -> Result<()> {
    let otelcol = crate::run_program("tests/collector/build", &["benches/cost/collector.yaml"])?;
    println!("{INPUT_MIB} MiB of  reader            CPU s   MiB/s  peak MiB  CPU / goodput's");
    let mut speedups = Vec::new();
    for kind in Kind::ALL {
        let input = &Input::generate(kind, INPUT_MIB * MIB)?;
        let patterns = if kind == Kind::Bars { &TRAINER } else { &MEGATRON };
        let peers: [(&str, Reader); 5] = [
            ("mtail", &|| mtail(input, patterns)),
            ("filelog", &|| filelog(&otelcol, input, patterns)),
            ("ripgrep", &|| ripgrep(input, patterns)),
            ("mtail, few", &|| mtail(input, &MINIMAL)),
            ("filelog, few", &|| filelog(&otelcol, input, &MINIMAL)),
        ];
        let has_target = matches!(kind, Kind::Noisy | Kind::Dense);
        let ratios = compare(input, &peers[..if has_target { 5 } else { 3 }])?;
        // The smaller of the ratios of mtail and filelog.
        speedups.push(ratios[1].min(ratios[2]));
    }
    for (kind, target) in [(Kind::Noisy, 40.0), (Kind::Dense, 15.0)] {
        let what = format!("{}: CPU of the better of mtail and filelog / goodput's", kind.name());
        targets.at_least(&what, speedups[kind as usize], target);
    }
    Ok(())
}

/// Prints a row for goodput and for each peer. Returns their CPU times, in that order, as multiples
/// of goodput's.
fn compare(input: &Input, peers: &[(&str, Reader)]) -> Result<Vec<f64>> {
    let mut runs = vec![Vec::new(); 1 + peers.len()];
    // The tools take turns, so that changes in the machine's load affect them all alike.
    for _ in 0..ROUNDS {
        for (index, (name, peer)) in peers.iter().enumerate() {
            runs[0].push(crate::report(input.directory.path(), input.steps)?);
            let (used, found) = peer()?;
            let wanted = input.step_lines();
            ensure!(found == wanted, "{name} found {found} of {wanted} step lines");
            runs[1 + index].push(used);
        }
    }
    let medians: Vec<Usage> = runs.iter().map(|rounds| Usage::median(rounds)).collect();
    let ratios: Vec<f64> =
        medians.iter().map(|usage| usage.cpu_seconds / medians[0].cpu_seconds).collect();
    let names = ["goodput"].into_iter().chain(peers.iter().map(|(name, _)| *name));
    for ((name, Usage { cpu_seconds, peak_mib }), ratio) in names.zip(medians).zip(&ratios) {
        let log = input.kind.name();
        let speed = INPUT_MIB as f64 / cpu_seconds;
        println!("{log:12}{name:15}{cpu_seconds:8.3}{speed:8.0}{peak_mib:10.1}{ratio:17.1}");
    }
    Ok(ratios)
}

/// Returns the names of the capture groups in a regular expression.
fn group_names(pattern: &str) -> impl Iterator<Item = &str> {
    pattern.split("(?P<").skip(1).filter_map(|rest| rest.split('>').next())
}

fn mtail(input: &Input, patterns: &Patterns) -> Result<(Usage, u64)> {
    let scratch = tempfile::tempdir()?;
    let mut gauges = String::new();
    let mut rule = |pattern: &str| {
        let mut rule = format!("/{}/ {{\n", pattern.replace('/', r"\/"));
        for group in group_names(pattern) {
            gauges += &format!("gauge last_{group}\n");
            rule += &format!("last_{group} = ${group}\n");
        }
        rule
    };
    let mut rules = rule(patterns.step) + "steps++\n";
    rules.extend(patterns.fields.iter().map(|field| rule(field) + "}\n"));
    rules += "stop\n}\n";
    rules.extend(
        patterns
            .events
            .iter()
            .map(|literal| rule(&regex_syntax::escape(literal)) + "events++\n}\n"),
    );
    let program = scratch.path().join("steps.mtail");
    fs::write(&program, format!("counter steps\ncounter events\n{gauges}{rules}"))?;

    let mut command = Command::new("mtail");
    let mut logs = input.directory.path().join("*/*/*.log");
    if input.kind == Kind::Gzip {
        // mtail cannot read a compressed file and hangs on a named pipe, so gzip writes a file
        // first.
        logs = scratch.path().join("inflated.log");
        command = Command::new("sh");
        command.args(["-ec", r#"gzip -dc "$0" >"$1"; shift; exec mtail "$@""#]);
        command.args([&input.files[0], &logs]);
    }
    command.args(["-one_shot", "-one_shot_format=prometheus", "-address=127.0.0.1", "-port=0"]);
    command.arg("-progs").arg(program).arg("-log_dir").arg(scratch.path()).arg("-logs").arg(logs);
    let (used, output) = Usage::measure(command.envs(GO_TUNING))?;
    let count = output.lines().find_map(|line| line.strip_prefix("steps{")?.split(' ').nth(1));
    Ok((used, count.context("mtail counted nothing")?.parse::<f64>()? as u64))
}

/// Lowers the CPU time of the Go tools, with one thread and less frequent garbage collection.
const GO_TUNING: [(&str, &str); 2] = [("GOMAXPROCS", "1"), ("GOGC", "800")];

/// Runs the filelog receiver in a cheap configuration. It drops lines that contain none of the
/// literals before it tries a pattern, does not parse the runtime's header, and exports only
/// counts.
fn filelog(otelcol: &str, input: &Input, patterns: &Patterns) -> Result<(Usage, u64)> {
    let scratch = tempfile::tempdir()?;
    let [config, counts] = ["config.yaml", "counts.jsonl"].map(|name| scratch.path().join(name));
    let literals = [&[patterns.step_literal], patterns.events].concat();
    let lacks: Vec<_> =
        literals.iter().map(|literal| format!("body not contains {literal:?}")).collect();
    let mut operators = vec![json!({"type": "filter", "expr": lacks.join(" and ")})];
    for pattern in [&[patterns.step], patterns.fields].concat() {
        let id = group_names(pattern).next();
        operators.push(
            json!({"type": "regex_parser", "id": id, "regex": pattern, "on_error": "send_quiet"}),
        );
    }
    let settings = json!({
        "receivers": {"filelog": {
            "include": [input.directory.path().join("*/*/*")],
            "start_at": "beginning",
            "include_file_name": false,
            "compression": if input.kind == Kind::Gzip { "gzip" } else { "" },
            "operators": operators,
        }},
        "connectors": {"count": {"logs": {"steps": {"conditions": [r#"attributes["step"] != nil"#]}}}},
        "exporters": {"file": {"path": counts, "flush_interval": "100ms"}},
        "service": {
            "pipelines": {
                "logs": {"receivers": ["filelog"], "exporters": ["count"]},
                "metrics": {"receivers": ["count"], "exporters": ["file"]},
            },
            "telemetry": {"metrics": {"level": "none"}},
        },
    });
    fs::write(&config, settings.to_string())?;
    let collector =
        Process::start(Command::new(otelcol).arg("--config").arg(config).envs(GO_TUNING));
    // The Collector never exits, so it is measured once it has gone idle.
    let mut before = 0.0;
    loop {
        std::thread::sleep(Duration::from_millis(500));
        let used = Usage::so_far(collector.id()).with_context(|| collector.stderr())?;
        if used.cpu_seconds - std::mem::replace(&mut before, used.cpu_seconds) < 0.05 {
            let count = |line: &str| {
                let batch: Value = serde_json::from_str(line).ok()?;
                let point = "/resourceMetrics/0/scopeMetrics/0/metrics/0/sum/dataPoints/0/asInt";
                batch.pointer(point)?.as_str()?.parse::<u64>().ok()
            };
            return Ok((used, fs::read_to_string(counts)?.lines().filter_map(count).sum()));
        }
    }
}

/// Runs ripgrep, which only counts the step lines and extracts nothing.
fn ripgrep(input: &Input, patterns: &Patterns) -> Result<(Usage, u64)> {
    let mut command = Command::new("rg");
    command.args(["--no-config", "--threads=1", "--search-zip", "--count", "--no-filename"]);
    let (used, output) =
        Usage::measure(command.arg("-F").arg(patterns.step_literal).args(&input.files))?;
    Ok((used, output.lines().map(str::parse::<u64>).sum::<Result<_, _>>()?))
}
