// Names for what the JSON spells in code, and numbers as people read them.

const UNKNOWN = "–";

/** @type {Record<Category, {label: string, field: TimeField, meaning: string}>} */
const CATEGORIES = {
  productive: { label: "Productive", field: "productiveTime", meaning: "Steps that survived" },
  lost_work: { label: "Lost work", field: "lostWorkTime", meaning: "Steps that were thrown away" },
  stall: { label: "Stall", field: "stallTime", meaning: "Alive, but not stepping" },
  reschedule: { label: "Reschedule", field: "rescheduleTime", meaning: "Waiting to start again" },
  resume: { label: "Resume", field: "resumeTime", meaning: "Starting again, up to the first step" },
  checkpoint: { label: "Checkpoint", field: "checkpointSaveTime", meaning: "Blocked by a save" },
  evaluation: { label: "Evaluation", field: "evaluationTime", meaning: "Evaluating" },
  startup: { label: "Start-up", field: "startupTime", meaning: "Before the very first step" },
  shutdown: { label: "Shutdown", field: "shutdownTime", meaning: "After the last step" },
};
const ALL_CATEGORIES = /** @type {Category[]} */ (Object.keys(CATEGORIES));

const SPECIAL_WORDS = new Map([
  ["oom", "Out of memory"],
  ["nan", "Loss not finite"],
  ["idle_gpu", "Idle GPU"],
  ["unknown", "Cause unknown"],
  ["PendingRestart", "Pending restart"],
]);

/** @param {string} code A status, a reason, an alert or an outcome. */
function word(code) {
  const plain = code.charAt(0).toUpperCase() + code.slice(1).replaceAll("_", " ");
  return SPECIAL_WORDS.get(code) ?? plain;
}

/** @type {Intl.NumberFormat[]} Making one is slow. */
const numberFormats = [];

/** @type {(value: Maybe<number>, digits?: number) => string} */
function count(value, digits = 0) {
  numberFormats[digits] ??= new Intl.NumberFormat("en-US", {
    minimumFractionDigits: digits,
    maximumFractionDigits: digits,
  });
  return value === null ? UNKNOWN : numberFormats[digits].format(value);
}

/** @type {(value: number, one: string) => string} */
function plural(value, one) {
  return `${count(value, Number.isInteger(value) ? 0 : 2)} ${one}${value === 1 ? "" : "s"}`;
}

/** @param {Maybe<number>} value With three digits, or all of its whole ones. */
function amount(value) {
  return count(value, !value || value >= 100 ? 0 : value >= 10 ? 1 : 2);
}

/** @type {(value: Maybe<number>, currency: Maybe<string>) => Maybe<string>} */
function money(value, currency) {
  return value === null ? null : `${count(value, value < 100 ? 2 : 0)}\u00a0${currency ?? ""}`;
}

/** @param {Maybe<number> | undefined} value A captured one, of any size. */
function reading(value) {
  if (value === undefined) return UNKNOWN;
  if (value === null) return "not finite";
  const size = Math.abs(value);
  if (size >= 1e12 || (size < 1e-3 && size > 0)) {
    return value.toExponential(2).replace(/\.?0+e/, "e");
  }
  return size >= 1000 ? count(value) : `${Number(value.toPrecision(4))}`;
}

/** @type {(share: Maybe<number>, digits?: number) => string} */
function percent(share, digits = 1) {
  return share === null ? UNKNOWN : `${(100 * share).toFixed(digits)}%`;
}

/** @param {number} value */
function twoDigits(value) {
  return `${Math.floor(value)}`.padStart(2, "0");
}

/** @param {Maybe<number>} seconds As `goodput report` writes it. */
function duration(seconds) {
  if (seconds === null) return UNKNOWN;
  if (seconds < 0.005) return "0s";
  if (seconds < 59.95) return `${seconds.toFixed(seconds < 0.995 ? 2 : 1)}s`;
  const whole = Math.round(seconds);
  if (whole < 3600) return `${Math.floor(whole / 60)}m\u00a0${twoDigits(whole % 60)}s`;
  if (whole < 86400) return `${Math.floor(whole / 3600)}h\u00a0${twoDigits((whole / 60) % 60)}m`;
  return `${Math.floor(whole / 86400)}d\u00a0${twoDigits((whole / 3600) % 24)}h`;
}

/** @param {number} at In Unix seconds. Gives how far the chosen zone is then ahead of UTC. */
function zoneOffset(at) {
  return state.isUtc ? 0 : -60 * new Date(1000 * at).getTimezoneOffset();
}

/** @param {number} at In Unix seconds. */
function calendar(at) {
  const date = new Date(1000 * (at + zoneOffset(at)));
  const [, day, month, year, time] = date.toUTCString().split(" ");
  return { day: `${Number(day)}\u00a0${month}`, year: Number(year), time };
}

/** @param {string} instant In RFC 3339. */
function unixSeconds(instant) {
  return Date.parse(instant) / 1000;
}

/** @param {Maybe<string | number>} instant */
function moment(instant) {
  if (instant === null) return UNKNOWN;
  const at = typeof instant === "string" ? unixSeconds(instant) : instant;
  const { day, year, time } = calendar(at);
  return `${day}${year === new Date().getFullYear() ? "" : `\u00a0${year}`}, ${time}`;
}

/** @param {(string | false | null | undefined)[]} parts */
function dotted(...parts) {
  return parts.filter(Boolean).join(" · ");
}

/** @param {Job} job */
function fullName(job) {
  return job.namespace === null ? job.name : `${job.namespace}/${job.name}`;
}
