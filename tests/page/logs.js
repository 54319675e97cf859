// Logs for the page to show, in the kubelet's layout and with one JSON line for each event.

import { appendFileSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { gzipSync } from "node:zlib";

export const MARKUP = `</script><img src=x onerror="window.broken=true"><!-- =1+1 &amp;`;

export class Log {
  step = 0;
  saved = 0;
  restarts = 0;
  text = "";

  /**
   * @param {string} root
   * @param {string} name As in `namespace_name`.
   * @param {number} start In Unix seconds.
   */
  constructor(root, name, start) {
    this.folder = join(root, `${name}_uid`, "main");
    mkdirSync(this.folder, { recursive: true });
    this.clock = start;
  }

  /** @type {(after: number, line: string) => this} */
  say = (after, line) => {
    this.clock += after;
    this.text += `${new Date(1000 * this.clock).toISOString()} stdout F ${line}\n`;
    return this;
  };

  /** @type {(after: number, event: string, fields?: object) => this} */
  event = (after, event, fields = {}) =>
    this.say(after, JSON.stringify({ goodput_event: event, ...fields }));

  /** @param {object} fields */
  start(fields = {}, took = 60) {
    this.step = this.saved;
    this.event(0, "start", fields);
    if (this.saved > 0) this.event(0, "restore", { step: this.saved });
    return this.event(took, "train_start");
  }

  /** @param {number} steps */
  train(steps, each = 10) {
    for (let left = steps; left > 0; left--) {
      this.step += 1;
      const loss = 2 + 8 / Math.sqrt(1 + this.step / 10) + 0.05 * Math.sin(7 * this.step);
      this.event(each, "step", { step: this.step, loss, learning_rate: 1e-6 * this.step });
    }
    return this;
  }

  save(took = 20, path = `/checkpoints/${this.step}`) {
    this.saved = this.step;
    this.event(0, "save_start", { step: this.step });
    return this.event(took, "save_done", { step: this.step, path });
  }

  /** @param {string} words */
  die(words, wait = 120) {
    this.say(5, words).write();
    [this.clock, this.restarts] = [this.clock + wait, this.restarts + 1];
    return this;
  }

  /**
   * Writes what has been said into a rotated file, followed by a gigabyte of repeats of its last
   * line. The agent cannot finish that within a test, until the returned file is emptied.
   */
  writeLongBacklog() {
    const path = join(this.folder, `${this.restarts}.log.20260301-100000.gz`);
    const line = `${this.text.trimEnd().split("\n").at(-1)}\n`;
    const megabyte = gzipSync(line.repeat(2 ** 20 / line.length));
    writeFileSync(path, Buffer.concat([gzipSync(this.text), ...Array(1024).fill(megabyte)]));
    this.text = "";
    return path;
  }

  write() {
    if (this.text) appendFileSync(join(this.folder, `${this.restarts}.log`), this.text);
    this.text = "";
    return this;
  }
}

export const OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.";
const DEATHS = [
  OOM,
  "node-4: RuntimeError: CUDA error: uncorrectable ECC error encountered",
  "[rank: 0] Received SIGTERM: 15",
  "OSError: [Errno 28] No space left on device",
];
const MARCH = Date.parse("2026-03-01T10:00:00Z") / 1000;

/** @param {number} state Gives the same numbers from 0 to 1 each time. */
function seeded(state) {
  return () => (state = (state * 48271) % 2147483647) / 2147483647;
}

/** @param {string} root The worked example of docs/accounting.md. */
export function workedExample(root) {
  const log = new Log(root, "lab_example", MARCH).start({ gpus: 8, total_steps: 100 });
  log.train(50).save().train(30).die(OOM);
  log.start({}, 90).train(19).train(1, 310).train(30).event(0, "end").say(5, "bye").write();
}

/** @param {string} root */
export function fiveHundredRestarts(root) {
  const [log, luck] = [new Log(root, "lab_unlucky", MARCH), seeded(7)];
  for (let restart = 0; restart < 500; restart++) {
    // For a while it gets nowhere.
    const saves = restart > 200 && restart < 290 ? 0 : Math.floor(3 * luck());
    log.start({ gpus: 128 });
    for (let save = 0; save < saves; save++) log.train(20, 30).save();
    log.train(3 + Math.floor(15 * luck()), 30);
    log.die(DEATHS[Math.floor(4 * luck() ** 2)], 60 + 300 * luck());
  }
  log.start().train(20, 30).event(0, "end").write();
}

/** @param {string} root Some have finished, some have died, and the others have fallen silent. */
export function twoHundredJobs(root) {
  const luck = seeded(11);
  const teams = ["llm", "vision", "speech", "robotics", "protein-folding-research"];
  const names = ["sft", "pretrain", "ablation-rope-theta-500k-context-131072-warm-restart", "dpo"];
  for (let number = 0; number < 200; number++) {
    const name = `${teams[number % 5]}_${names[number % 4]}-${number}`;
    const log = new Log(root, name, Date.now() / 1000 - 9000 - 3600 * number);
    const total = number % 3 === 0 ? 5000 : 60;
    log.start({ gpus: 2 ** Math.floor(10 * luck()), total_steps: total }, 600 * luck());
    log.train(20, 60).save(200 * luck());
    if (luck() < 0.4)
      log
        .train(10, 60)
        .die(DEATHS[number % 4], 900 * luck())
        .start();
    log.train(40, 60);
    if (total === 60) log.event(0, "end");
    else if (number % 2 === 0) log.say(5, OOM);
    log.write();
  }
}

/** @param {string} root Markup wherever a log or its name can put text, and a log with no times. */
export function oddJobs(root) {
  const log = new Log(root, "<i>_<img src=x onerror=broken=true>", MARCH);
  log.start({ model: "<b>model</b>" }).train(20).save(20, "</script><svg/onload=broken=true>");
  const trial = { phase: "trial", key: "<u>", parameters: { "<s>": "<img src=x>" } };
  log.event(0, "phase_start", trial).event(1, "phase_end", trial);
  log.train(5).die(`RuntimeError: \x1b]0;title\x07${MARKUP}`).start().train(5);
  log.say(10, `{"goodput_event": "step", "step": 26, "loss": NaN}`).write();
  writeFileSync(
    join(root, "untimed.log"),
    [1, 2, 3, 4].map((n) => `step ${n} loss 0.${n}\n`).join(""),
  );
}
