//! Generates the container logs that the benchmarks read. The generator is seeded, so every run
//! reads the same bytes.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;

pub const MIB: u64 = 1 << 20;
/// The size of each input whose CPU time is measured.
pub const INPUT_MIB: u64 = 256;
/// Pods on the simulated node.
pub const PODS: usize = 200;
/// How many of the pods train. They have the lowest numbers.
pub const JOBS: usize = 8;
/// Other lines for each step line, in a noisy log.
pub const NOISE_LINES: u32 = 49;
/// Frames of a progress bar in each log record.
pub const FRAMES_PER_RECORD: u64 = 10;

/// A kind of generated input.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// A Megatron-LM log in which most lines are not step lines.
    Noisy,
    /// A Megatron-LM log in which nearly every line is a step line.
    Dense,
    /// The Hugging Face Trainer's progress bars.
    Bars,
    /// A noisy log in Docker's JSON format.
    Docker,
    /// A noisy log, compressed.
    Gzip,
    /// The logs of all the pods on a node, of which a few train.
    Node,
}

impl Kind {
    pub const ALL: [Self; 6] =
        [Self::Noisy, Self::Dense, Self::Bars, Self::Docker, Self::Gzip, Self::Node];

    /// Returns the name under which `instructions.json` records this case.
    pub fn name(self) -> &'static str {
        match self {
            Self::Noisy => "noisy",
            Self::Dense => "dense",
            Self::Bars => "bars",
            Self::Docker => "docker",
            Self::Gzip => "gzip",
            Self::Node => "node",
        }
    }
}

/// A temporary directory of generated logs, laid out like `/var/log/pods`.
pub struct Input {
    pub kind: Kind,
    pub directory: tempfile::TempDir,
    pub files: Vec<PathBuf>,
    pub steps: u64,
}

impl Input {
    /// Writes about `bytes` of logs, counted before any compression.
    pub fn generate(kind: Kind, bytes: u64) -> Result<Self> {
        let directory = tempfile::tempdir()?;
        let mut files = Vec::new();
        let mut steps = 0;
        let pods = if kind == Kind::Node { PODS } else { 1 };
        for number in 0..pods {
            let mut path = log_path(directory.path(), &pod_name(number));
            let mut pod = Pod::new(number, Timestamp::constant(1_772_359_200, 0));
            pod.is_docker = kind == Kind::Docker;
            if kind == Kind::Gzip {
                path.set_extension("log.gz");
            }
            let file = BufWriter::new(create(&path)?);
            let mut file: Box<dyn Write> = match kind {
                Kind::Gzip => Box::new(flate2::write::GzEncoder::new(file, Default::default())),
                _ => Box::new(file),
            };
            let mut written = 0;
            while written < bytes / pods as u64 {
                match kind {
                    Kind::Bars => pod.draw_bars(),
                    Kind::Dense => pod.train(0),
                    _ if number < JOBS => pod.train(NOISE_LINES),
                    _ => pod.serve(),
                }
                written += pod.flush(&mut file)?;
            }
            steps += pod.step;
            files.push(path);
        }
        Ok(Self { kind, directory, files, steps })
    }

    /// Returns the number of lines that report a step. A line of progress bars reports several.
    pub fn step_lines(&self) -> u64 {
        self.steps / if self.kind == Kind::Bars { FRAMES_PER_RECORD } else { 1 }
    }
}

/// Writes an input of every kind, prints the paths, and leaves the files in place.
pub fn keep_all() -> Result<()> {
    for kind in Kind::ALL {
        println!(
            "{:8}{}",
            kind.name(),
            Input::generate(kind, INPUT_MIB * MIB)?.directory.keep().display()
        );
    }
    Ok(())
}

pub fn pod_name(number: usize) -> String {
    format!("{}{number}", if number < JOBS { "train" } else { "web" })
}

/// Returns the path of the log of the pod `name`.
pub fn log_path(pods: &Path, name: &str) -> PathBuf {
    pods.join(format!("bench_{name}_uid-{name}/main/0.log"))
}

/// Opens a log for appending, and creates it and its directories if needed.
pub fn create(path: &Path) -> Result<File> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    Ok(File::options().create(true).append(true).open(path)?)
}

/// A simulated container. Its methods advance `clock` and buffer log records in the container
/// runtime's format, and [`Pod::flush`] writes them.
pub struct Pod {
    pub clock: Timestamp,
    pub step: u64,
    pub step_time: Duration,
    pub steps_between_checkpoints: u64,
    is_docker: bool,
    rng: fastrand::Rng,
    unwritten: Vec<u8>,
}

impl Pod {
    pub fn new(seed: usize, clock: Timestamp) -> Self {
        Self {
            clock,
            step: 0,
            step_time: Duration::from_millis(1500),
            steps_between_checkpoints: 1000,
            is_docker: false,
            rng: fastrand::Rng::with_seed(seed as u64 + 1),
            unwritten: Vec::new(),
        }
    }

    /// Writes the buffered records, and returns their size in bytes.
    pub fn flush(&mut self, log: &mut impl Write) -> Result<u64> {
        log.write_all(&self.unwritten)?;
        Ok(self.unwritten.drain(..).len() as u64)
    }

    pub fn print(&mut self, text: &str) {
        let record = if self.is_docker {
            let text = serde_json::Value::from(format!("{text}\n")).to_string();
            let text = text.replace('>', r"\u003e");
            format!(r#"{{"log":{text},"stream":"stdout","time":"{}"}}"#, self.clock)
        } else {
            format!("{} stdout F {text}", self.clock)
        };
        self.unwritten.extend(record.as_bytes().iter().chain(b"\n"));
    }

    /// Logs `noise` other lines and then a Megatron-LM step line. The step time varies by 3%.
    pub fn train(&mut self, noise: u32) {
        let took = self.step_time.mul_f64(0.97 + 0.06 * self.rng.f64());
        for _ in 0..noise {
            self.clock += took / (noise + 1);
            self.print_noise();
        }
        self.clock += took / (noise + 1);
        self.end_step(took);
    }

    /// Logs a step line, and a checkpoint if one is due.
    pub fn end_step(&mut self, took: Duration) {
        self.step += 1;
        let timestamp = self.clock.strftime("%F %T%.6f");
        let step = self.step;
        let rng = &mut self.rng;
        let line = format!(
            " [{timestamp}] iteration {step:8}/90000000 | consumed samples: {:12} | \
             elapsed time per iteration (ms): {:.1} | throughput per GPU (TFLOP/s/GPU): {:.1} | \
             learning rate: 3.000000E-04 | global batch size:   256 | lm loss: {:.6}E+00 | \
             loss scale: 1.0 | grad norm: {:.3} | number of skipped iterations:   0 | \
             number of nan iterations:   0 |",
            256 * step,
            took.as_secs_f64() * 1e3,
            400.0 + 20.0 * rng.f64(),
            2.0 + rng.f64(),
            rng.f64(),
        );
        self.print(&line);
        if step.is_multiple_of(self.steps_between_checkpoints) {
            self.print(&format!(
                "saving checkpoint at iteration {step:7} to /ckpt in torch format"
            ));
            self.clock += self.step_time / 2;
            self.print(&format!(
                "  successfully saved checkpoint from iteration {step:7} to /ckpt"
            ));
        }
    }

    /// Logs a crash, and a restore of the last checkpoint a minute later.
    pub fn restart(&mut self) {
        self.print("[rank3]: torch.OutOfMemoryError: CUDA out of memory.");
        self.clock += Duration::from_secs(60);
        self.step -= self.step % self.steps_between_checkpoints;
        self.print("using world size: 8, data-parallel size: 8");
        self.print(&format!(
            "  successfully loaded checkpoint from /ckpt at iteration {}",
            self.step
        ));
        self.print("[before the start of training step]");
    }

    pub fn evaluate(&mut self) {
        self.print("Evaluating on 2560 samples");
        self.clock += self.step_time / 2;
        let step = self.step;
        let loss = 2.0 + self.rng.f64();
        self.print(&format!(
            " validation loss at iteration {step} | lm loss value: {loss:.6}E+00 | lm loss PPL: {:.6}E+00 |",
            loss.exp()
        ));
    }

    /// Logs the end of training, and the start of another run from step 0.
    pub fn start_next_training(&mut self) {
        self.print("[after training is done]");
        self.clock += Duration::from_secs(10);
        self.step = 0;
        self.print("using world size: 8, data-parallel size: 8");
        self.print("[before the start of training step]");
    }

    /// Logs a line that no rule matches: NCCL's debug output, a timer or a memory report.
    pub fn print_noise(&mut self) {
        let rng = &mut self.rng;
        let gpu = rng.u8(..8);
        let channel = rng.u8(..32);
        let peer = rng.u16(..512);
        let address = rng.u64(..1 << 44);
        let nccl = format!("gpu-node-17:4242:{} [{gpu}] NCCL INFO", rng.u16(4300..));
        let line = match rng.u8(..5) {
            0 => format!(
                "{nccl} Channel {channel:02}/0 : {peer}[{gpu}] -> {}[{gpu}] [send] via NET/IB/{gpu}/GDRDMA",
                peer + 8
            ),
            1 => format!(
                "{nccl} AllReduce: opCount {peer:x} sendbuff {address:#x} recvbuff {address:#x} \
                 count 4194304 datatype 9 op 0 root 0"
            ),
            2 => format!(
                "{nccl} comm {address:#x} rank {peer} nranks 512 cudaDev {gpu} busId {channel:x}000 - Init COMPLETE"
            ),
            3 => format!(
                "    forward-compute ................................: ({peer}.69, {peer}.94)"
            ),
            _ => format!(
                "[Rank {peer}] (after {address} iterations) memory (MB) | allocated: 5959.80 | \
                 max allocated: 54456.25 | reserved: 63158.00"
            ),
        };
        self.print(&line);
    }

    /// Logs as the Hugging Face Trainer does. A progress bar redraws itself without a newline, so
    /// the runtime writes several frames as one record. A line of metrics follows.
    fn draw_bars(&mut self) {
        const TOTAL: u64 = 9_000_000;
        if self.step == 0 {
            self.print("***** Running training *****");
        }
        let mut frames = String::new();
        for _ in 0..FRAMES_PER_RECORD {
            self.step += 1;
            self.clock += self.step_time;
            let hms = |steps: u64| {
                let seconds = (self.step_time * steps as u32).as_secs();
                format!("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
            };
            let percent = 100 * self.step / TOTAL;
            frames += &format!(
                "\r{percent:3}%|{:10}| {}/{TOTAL} [{}<{}, {:5.2}s/it]",
                "█".repeat(percent as usize / 10),
                self.step,
                hms(self.step),
                hms(TOTAL - self.step),
                1.47 + 0.06 * self.rng.f64(),
            );
        }
        self.unwritten.extend(format!("{} stderr F {frames}\n", self.clock).as_bytes());
        let loss = 2.0 + self.rng.f64();
        let norm = self.rng.f64();
        self.print(&format!(
            "{{'loss': {loss:.4}, 'grad_norm': {norm}, 'learning_rate': 0.0003, 'epoch': {:.2}}}",
            self.step as f64 / TOTAL as f64
        ));
    }

    /// Logs a line of a service that does not train.
    pub fn serve(&mut self) {
        self.clock += Duration::from_micros(self.rng.u64(..200_000));
        let at = self.clock;
        let id = self.rng.u64(..);
        let took = self.rng.u16(..900);
        let line = match self.rng.u8(..3) {
            0 => format!(
                r#"10.4.{}.7 - - [{}] "GET /v1/items/{id:x} HTTP/1.1" 200 {took} "-" "python-requests/2.32""#,
                id % 250,
                at.strftime("%d/%b/%Y:%T +0000")
            ),
            1 => format!(
                r#"{{"level":"info","ts":"{at}","msg":"request done","trace_id":"{id:032x}","duration_ms":{took}}}"#
            ),
            _ => format!(
                r#"I{}       1 controller.go:214] "Reconciled" object="default/item-{id:x}" took="{took}ms""#,
                at.strftime("%m%d %T%.6f")
            ),
        };
        self.print(&line);
    }
}
