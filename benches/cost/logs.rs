//! The logs that are read. They are seeded, so every run reads the same bytes.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;

pub const MIB: u64 = 1 << 20;
/// Of an input whose time is measured, in MiB.
pub const SIZE: u64 = 256;
pub const PODS: usize = 200;
pub const JOBS: usize = 8;
/// Other lines for each step line, in a noisy log.
pub const NOISE: u32 = 49;
pub const FRAMES_IN_A_RECORD: u64 = 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Noisy,
    Dense,
    Bars,
    Docker,
    Gzip,
    Node,
}

impl Kind {
    pub const ALL: [Self; 6] =
        [Self::Noisy, Self::Dense, Self::Bars, Self::Docker, Self::Gzip, Self::Node];

    pub fn name(self) -> &'static str {
        ["noisy", "dense", "bars", "docker", "gzip", "node"][self as usize]
    }
}

/// A folder of pods' logs.
pub struct Input {
    pub kind: Kind,
    pub folder: tempfile::TempDir,
    pub files: Vec<PathBuf>,
    pub steps: u64,
}

impl Input {
    /// `bytes` is its size before any compression.
    pub fn make(kind: Kind, bytes: u64) -> Result<Self> {
        let (folder, mut files, mut steps) = (tempfile::tempdir()?, Vec::new(), 0);
        let pods = if kind == Kind::Node { PODS } else { 1 };
        for number in 0..pods {
            let mut path = log_of(folder.path(), &pod_name(number));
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
                    _ if number < JOBS => pod.train(NOISE),
                    _ => pod.serve(),
                }
                written += pod.flush(&mut file)?;
            }
            steps += pod.step;
            files.push(path);
        }
        Ok(Self { kind, folder, files, steps })
    }

    /// The lines that hold steps.
    pub fn step_lines(&self) -> u64 {
        self.steps / if self.kind == Kind::Bars { FRAMES_IN_A_RECORD } else { 1 }
    }
}

pub fn keep_all() -> Result<()> {
    for kind in Kind::ALL {
        println!("{:8}{}", kind.name(), Input::make(kind, SIZE * MIB)?.folder.keep().display());
    }
    Ok(())
}

pub fn pod_name(number: usize) -> String {
    format!("{}{number}", if number < JOBS { "train" } else { "web" })
}

pub fn log_of(pods: &Path, name: &str) -> PathBuf {
    pods.join(format!("bench_{name}_uid-{name}/main/0.log"))
}

pub fn create(path: &Path) -> Result<File> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    Ok(File::options().create(true).append(true).open(path)?)
}

/// What a container prints, as its runtime writes it.
pub struct Pod {
    pub clock: Timestamp,
    pub step: u64,
    pub step_time: Duration,
    pub steps_between_saves: u64,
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
            steps_between_saves: 1000,
            is_docker: false,
            rng: fastrand::Rng::with_seed(seed as u64 + 1),
            unwritten: Vec::new(),
        }
    }

    /// Returns how many bytes there were.
    pub fn flush(&mut self, to: &mut impl Write) -> Result<u64> {
        to.write_all(&self.unwritten)?;
        Ok(self.unwritten.drain(..).len() as u64)
    }

    pub fn say(&mut self, text: &str) {
        let record = match self.is_docker {
            true => {
                let text = serde_json::Value::from(format!("{text}\n")).to_string();
                let text = text.replace('>', r"\u003e");
                format!(r#"{{"log":{text},"stream":"stdout","time":"{}"}}"#, self.clock)
            }
            false => format!("{} stdout F {text}", self.clock),
        };
        self.unwritten.extend(record.as_bytes().iter().chain(b"\n"));
    }

    /// One step of Megatron-LM, with a jitter of 3%.
    pub fn train(&mut self, noise: u32) {
        let took = self.step_time.mul_f64(0.97 + 0.06 * self.rng.f64());
        for _ in 0..noise {
            self.clock += took / (noise + 1);
            self.chatter();
        }
        self.clock += took / (noise + 1);
        self.end_step(took);
    }

    pub fn end_step(&mut self, took: Duration) {
        self.step += 1;
        let (stamp, step, rng) = (self.clock.strftime("%F %T%.6f"), self.step, &mut self.rng);
        let line = format!(
            " [{stamp}] iteration {step:8}/90000000 | consumed samples: {:12} | \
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
        self.say(&line);
        if step.is_multiple_of(self.steps_between_saves) {
            self.say(&format!("saving checkpoint at iteration {step:7} to /ckpt in torch format"));
            self.clock += self.step_time / 2;
            self.say(&format!("  successfully saved checkpoint from iteration {step:7} to /ckpt"));
        }
    }

    /// It dies, and goes on from its last save a minute later.
    pub fn restart(&mut self) {
        self.say("[rank3]: torch.OutOfMemoryError: CUDA out of memory.");
        self.clock += Duration::from_secs(60);
        self.step -= self.step % self.steps_between_saves;
        self.say("using world size: 8, data-parallel size: 8");
        self.say(&format!(
            "  successfully loaded checkpoint from /ckpt at iteration {}",
            self.step
        ));
        self.say("[before the start of training step]");
    }

    pub fn evaluate(&mut self) {
        self.say("Evaluating on 2560 samples");
        self.clock += self.step_time / 2;
        let (step, loss) = (self.step, 2.0 + self.rng.f64());
        self.say(&format!(
            " validation loss at iteration {step} | lm loss value: {loss:.6}E+00 | lm loss PPL: {:.6}E+00 |",
            loss.exp()
        ));
    }

    /// It finishes, and another training starts from scratch in the same log.
    pub fn start_next_training(&mut self) {
        self.say("[after training is done]");
        (self.clock, self.step) = (self.clock + Duration::from_secs(10), 0);
        self.say("using world size: 8, data-parallel size: 8");
        self.say("[before the start of training step]");
    }

    /// NCCL's debugging, timers and memory reports.
    pub fn chatter(&mut self) {
        let rng = &mut self.rng;
        let (gpu, channel, peer, address) =
            (rng.u8(..8), rng.u8(..32), rng.u16(..512), rng.u64(..1 << 44));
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
        self.say(&line);
    }

    /// The Hugging Face Trainer: the frames that the runtime held back, then the line that ended them.
    fn draw_bars(&mut self) {
        const TOTAL: u64 = 9_000_000;
        if self.step == 0 {
            self.say("***** Running training *****");
        }
        let mut frames = String::new();
        for _ in 0..FRAMES_IN_A_RECORD {
            (self.step, self.clock) = (self.step + 1, self.clock + self.step_time);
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
        let (loss, norm) = (2.0 + self.rng.f64(), self.rng.f64());
        self.say(&format!(
            "{{'loss': {loss:.4}, 'grad_norm': {norm}, 'learning_rate': 0.0003, 'epoch': {:.2}}}",
            self.step as f64 / TOTAL as f64
        ));
    }

    /// A line of a pod that does not train.
    pub fn serve(&mut self) {
        self.clock += Duration::from_micros(self.rng.u64(..200_000));
        let (at, id, took) = (self.clock, self.rng.u64(..), self.rng.u16(..900));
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
        self.say(&line);
    }
}
