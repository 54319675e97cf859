// Writes the logs that the page's tests show. `PodLog` simulates a training job, and each scenario
// function fills a directory with one or more jobs.

import { appendFileSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { gzipSync } from "node:zlib";

/** Text that would break the page if it were ever parsed as HTML. */
export const MARKUP = `</script><img src=x onerror="window.broken=true"><!-- =1+1 &amp;`;

/**
 * The log of a simulated job, laid out as the kubelet does it, with one `goodput_event` line for
 * each event. The methods advance a simulated clock, in seconds, and can be chained. Lines stay in
 * a buffer until `write` or `crash` is called.
 */
export class PodLog {
  step = 0;
  checkpointStep = 0;
  restarts = 0;
  buffer = "";

  /**
   * @param {string} root
   * @param {string} name The namespace and the pod's name, joined by `_`.
   * @param {number} start In Unix seconds.
   */
  constructor(root, name, start) {
    this.directory = join(root, `${name}_uid`, "main");
    mkdirSync(this.directory, { recursive: true });
    this.clock = start;
  }

  /** @type {(delay: number, line: string) => this} */
  print = (delay, line) => {
    this.clock += delay;
    this.buffer += `${new Date(1000 * this.clock).toISOString()} stdout F ${line}\n`;
    return this;
  };

  /** @type {(delay: number, event: string, fields?: object) => this} */
  event = (delay, event, fields = {}) =>
    this.print(delay, JSON.stringify({ goodput_event: event, ...fields }));

  /**
   * Starts an attempt, which restores the last checkpoint if there is one.
   * @param {object} fields Added to the `start` event.
   */
  start(fields = {}, startupSecs = 60) {
    this.step = this.checkpointStep;
    this.event(0, "start", fields);
    if (this.checkpointStep > 0) this.event(0, "restore", { step: this.checkpointStep });
    return this.event(startupSecs, "train_start");
  }

  /** @param {number} steps */
  train(steps, stepSecs = 10) {
    for (let left = steps; left > 0; left--) {
      this.step += 1;
      const loss = 2 + 8 / Math.sqrt(1 + this.step / 10) + 0.05 * Math.sin(7 * this.step);
      this.event(stepSecs, "step", { step: this.step, loss, learning_rate: 1e-6 * this.step });
    }
    return this;
  }

  checkpoint(saveSecs = 20, path = `/checkpoints/${this.step}`) {
    this.checkpointStep = this.step;
    this.event(0, "save_start", { step: this.step });
    return this.event(saveSecs, "save_done", { step: this.step, path });
  }

  /**
   * Ends the attempt. The next one gets a new log file, as a restarted container does.
   * @param {string} lastLine
   */
  crash(lastLine, rescheduleSecs = 120) {
    this.print(5, lastLine).write();
    this.clock += rescheduleSecs;
    this.restarts += 1;
    return this;
  }

  /**
   * Writes the buffer to a rotated file, followed by a gigabyte of copies of its last line, and
   * returns the file's path. The agent stays behind with this log until the test empties that file.
   */
  writeLongBacklog() {
    const path = join(this.directory, `${this.restarts}.log.20260301-100000.gz`);
    const line = `${this.buffer.trimEnd().split("\n").at(-1)}\n`;
    const megabyte = gzipSync(line.repeat(2 ** 20 / line.length));
    writeFileSync(path, Buffer.concat([gzipSync(this.buffer), ...Array(1024).fill(megabyte)]));
    this.buffer = "";
    return path;
  }

  write() {
    if (this.buffer) appendFileSync(join(this.directory, `${this.restarts}.log`), this.buffer);
    this.buffer = "";
    return this;
  }
}

export const OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.";
const FAILURE_LINES = [
  OOM,
  "node-4: RuntimeError: CUDA error: uncorrectable ECC error encountered",
  "[rank: 0] Received SIGTERM: 15",
  "OSError: [Errno 28] No space left on device",
];
const MARCH_FIRST = Date.parse("2026-03-01T10:00:00Z") / 1000;

/**
 * Returns a generator of numbers from 0 to 1. The same seed always gives the same sequence.
 * @param {number} state The seed.
 */
function seededRandom(state) {
  return () => (state = (state * 48271) % 2147483647) / 2147483647;
}

/**
 * The manual's worked example of accounting: one out-of-memory restart, one stall, goodput 52.6%.
 * @param {string} root
 */
export function workedExample(root) {
  const log = new PodLog(root, "lab_example", MARCH_FIRST).start({ gpus: 8, total_steps: 100 });
  log.train(50).checkpoint().train(30).crash(OOM);
  log.start({}, 90).train(19).train(1, 310).train(30).event(0, "end").print(5, "bye").write();
}

/**
 * One job with enough restarts that the agent compacts its older history.
 * @param {string} root
 */
export function fiveHundredRestarts(root) {
  const log = new PodLog(root, "lab_unlucky", MARCH_FIRST);
  const random = seededRandom(7);
  for (let restart = 0; restart < 500; restart++) {
    // These restarts write no checkpoint, so the timeline has a flat stretch.
    const checkpoints = restart > 200 && restart < 290 ? 0 : Math.floor(3 * random());
    log.start({ gpus: 128 });
    for (let written = 0; written < checkpoints; written++) log.train(20, 30).checkpoint();
    log.train(3 + Math.floor(15 * random()), 30);
    log.crash(FAILURE_LINES[Math.floor(4 * random() ** 2)], 60 + 300 * random());
  }
  log.start().train(20, 30).event(0, "end").write();
}

/**
 * 200 jobs in five namespaces. Some have finished, some have crashed, and the rest have stopped
 * logging.
 * @param {string} root
 */
export function twoHundredJobs(root) {
  const random = seededRandom(11);
  const teams = ["llm", "vision", "speech", "robotics", "protein-folding-research"];
  const names = ["sft", "pretrain", "ablation-rope-theta-500k-context-131072-warm-restart", "dpo"];
  for (let number = 0; number < 200; number++) {
    const name = `${teams[number % 5]}_${names[number % 4]}-${number}`;
    const log = new PodLog(root, name, Date.now() / 1000 - 9000 - 3600 * number);
    const total = number % 3 === 0 ? 5000 : 60;
    log.start({ gpus: 2 ** Math.floor(10 * random()), total_steps: total }, 600 * random());
    log.train(20, 60).checkpoint(200 * random());
    if (random() < 0.4)
      log
        .train(10, 60)
        .crash(FAILURE_LINES[number % 4], 900 * random())
        .start();
    log.train(40, 60);
    if (total === 60) log.event(0, "end");
    else if (number % 2 === 0) log.print(5, OOM);
    log.write();
  }
}

/**
 * A job with markup in every text that a log or its name can supply, and a log with no timestamps.
 * @param {string} root
 */
export function markupAndUntimedJobs(root) {
  const log = new PodLog(root, "<i>_<img src=x onerror=broken=true>", MARCH_FIRST);
  log
    .start({ model: "<b>model</b>" })
    .train(20)
    .checkpoint(20, "</script><svg/onload=broken=true>");
  const trial = { phase: "trial", key: "<u>", parameters: { "<s>": "<img src=x>" } };
  log.event(0, "phase_start", trial).event(1, "phase_end", trial);
  log.train(5).crash(`RuntimeError: \x1b]0;title\x07${MARKUP}`).start().train(5);
  log.print(10, `{"goodput_event": "step", "step": 26, "loss": NaN}`).write();
  writeFileSync(
    join(root, "untimed.log"),
    [1, 2, 3, 4].map((step) => `step ${step} loss 0.${step}\n`).join(""),
  );
}

/**
 * A job that restarts with no error in its log, so that the cause of its interruption is unknown.
 * @param {string} root
 */
export function unexplainedRestart(root) {
  const log = new PodLog(root, "lab_unexplained", MARCH_FIRST).start().train(20).checkpoint();
  log.train(10).crash("loading the next batch").start().train(20).event(0, "end").write();
}

/**
 * A job of 300 steps that wait 4 s for data. They take 10 s, apart from steps 101 to 200, which take
 * 15 s.
 * @param {string} root
 */
export function slowJob(root) {
  const log = new PodLog(root, "lab_slow", MARCH_FIRST).start({ gpus: 8, total_steps: 300 });
  for (let step = 1; step <= 300; step++) {
    const stepSecs = step > 100 && step <= 200 ? 15 : 10;
    const speed = { tokens_per_step: 700_000, tflops: 3500 / stepSecs, data_time: 4 };
    log.event(stepSecs, "step", { step, loss: 9 / step, ...speed });
  }
  log.event(0, "end").write();
}

/**
 * A log, `unrecognised.log`, with a failure but no training output, so that its goodput is unknown.
 * A report includes such a log only when it is given the file itself.
 * @param {string} root
 */
export function unrecognisedLog(root) {
  const lines = ["2026-03-01T10:00:00Z loading", `2026-03-01T10:01:31Z ${OOM}`];
  writeFileSync(join(root, "unrecognised.log"), `${lines.join("\n")}\n`);
}
