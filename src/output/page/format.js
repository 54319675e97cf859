// Formats numbers, durations, times and lists for display. `\u00a0` is a non-breaking space.

/** Shown in place of an unknown value. `table` and `factList` leave out what has only this. */
const UNKNOWN = "–";

/**
 * Formatters by their number of decimals. They are cached because creating one is slow.
 * @type {Intl.NumberFormat[]}
 */
const numberFormats = [];

/** @type {(value: Maybe<number>, decimals?: number) => string} */
function formatNumber(value, decimals = 0) {
  numberFormats[decimals] ??= new Intl.NumberFormat("en-US", {
    minimumFractionDigits: decimals,
    maximumFractionDigits: decimals,
  });
  return value === null ? UNKNOWN : numberFormats[decimals].format(value);
}

/**
 * Formats a count with its noun: "1 job", "3 jobs", or "0.50 GPUs" for a share of a GPU.
 * @type {(count: number, singular: string) => string}
 */
function pluralize(count, singular) {
  return `${formatNumber(count, Number.isInteger(count) ? 0 : 2)} ${singular}${count === 1 ? "" : "s"}`;
}

/**
 * Formats a quantity such as GPU-hours with fewer decimals as it grows: 1.73, 17.3, 173, 1,730.
 * @param {Maybe<number>} value
 */
function formatAmount(value) {
  return formatNumber(value, !value || value >= 100 ? 0 : value >= 10 ? 1 : 2);
}

/** @type {(value: Maybe<number>, unit: string) => string} */
function formatWithUnit(value, unit) {
  return value === null ? UNKNOWN : `${formatNumber(value)}\u00a0${unit}`;
}

/**
 * Formats a cost. Returns null, which renders nothing, when no GPU price is set.
 * @type {(value: Maybe<number>, currency: Maybe<string>) => Maybe<string>}
 */
function formatMoney(value, currency) {
  return value === null
    ? null
    : `${formatNumber(value, value < 100 ? 2 : 0)}\u00a0${currency ?? ""}`;
}

/**
 * Formats a cost that derives from the total of a job or a group, and marks it if that is partial.
 * @type {(value: Maybe<number>, owner: Job | JobGroup) => Maybe<string>}
 */
function formatSummedCost(value, { currency, isCostPartial }) {
  const money = formatMoney(value, currency);
  return money && isCostPartial ? `${money} (partial)` : money;
}

/**
 * Says what the cost of a job or a group leaves out. Returns an empty string if it is not partial.
 * @type {(owner: Job | JobGroup) => string}
 */
function describeRestOfCost({ isCostPartial, unpricedGpuHours, otherCosts = [] }) {
  if (!isCostPartial) return "";
  const rest = otherCosts.map(({ gpuCost, currency }) => `plus ${formatMoney(gpuCost, currency)}`);
  if (unpricedGpuHours) rest.push(`${formatAmount(unpricedGpuHours)} GPU-hours unpriced`);
  return joinWithDots(...rest);
}

/**
 * Formats a metric from a log, which may be as small as a learning rate or as large as a token
 * count.
 * @param {Maybe<number> | undefined} value Undefined if the metric was not logged. Null if it was
 *   NaN or infinite, which JSON cannot represent.
 */
function formatMetric(value) {
  if (value === undefined) return UNKNOWN;
  if (value === null) return "not finite";
  const magnitude = Math.abs(value);
  if (magnitude >= 1e12 || (magnitude < 1e-3 && magnitude > 0)) {
    return value.toExponential(2).replace(/\.?0+e/, "e");
  }
  return magnitude >= 1000 ? formatNumber(value) : `${Number(value.toPrecision(4))}`;
}

const significantFormat = new Intl.NumberFormat("en-US", {
  notation: "compact",
  minimumSignificantDigits: 3,
  maximumSignificantDigits: 3,
});

/**
 * Formats an amount to three significant digits, as in "0.0123", "412" or "1.21M".
 * @param {Maybe<number>} value
 */
function formatSignificant(value) {
  if (value === null) return UNKNOWN;
  return value === 0 ? "0" : significantFormat.format(value).replace("K", "k");
}

/**
 * Formats a step time precisely enough to show a change of a few percent.
 * @param {Maybe<number>} seconds
 */
function formatStepTime(seconds) {
  const isShort = seconds !== null && seconds < 59.95;
  return isShort ? `${formatSignificant(seconds)}s` : formatDuration(seconds);
}

/** @type {(fraction: Maybe<number>, decimals?: number) => string} */
function formatPercent(fraction, decimals = 1) {
  return fraction === null ? UNKNOWN : `${(100 * fraction).toFixed(decimals)}%`;
}

/** @param {number} value */
function twoDigits(value) {
  return `${Math.floor(value)}`.padStart(2, "0");
}

/**
 * Formats a duration as `goodput report` does: "0.43s", "5m 05s", "2h 10m", "1d 04h".
 * @param {Maybe<number>} seconds
 */
function formatDuration(seconds) {
  if (seconds === null) return UNKNOWN;
  if (seconds < 0.005) return "0s";
  if (seconds < 59.95) return `${seconds.toFixed(seconds < 0.995 ? 2 : 1)}s`;
  const whole = Math.round(seconds);
  if (whole < 3600) return `${Math.floor(whole / 60)}m\u00a0${twoDigits(whole % 60)}s`;
  if (whole < 86400) return `${Math.floor(whole / 3600)}h\u00a0${twoDigits((whole / 60) % 60)}m`;
  return `${Math.floor(whole / 86400)}d\u00a0${twoDigits((whole / 3600) % 24)}h`;
}

/**
 * Returns how many seconds the selected time zone is ahead of UTC at the given time.
 * @param {number} unixSeconds
 */
function zoneOffsetSecs(unixSeconds) {
  return state.isUtc ? 0 : -60 * new Date(1000 * unixSeconds).getTimezoneOffset();
}

/**
 * Splits a time into its day ("1 Mar"), year and time of day ("10:00:00") in the selected zone.
 * @param {number} unixSeconds
 */
function dateParts(unixSeconds) {
  const date = new Date(1000 * (unixSeconds + zoneOffsetSecs(unixSeconds)));
  const [, day, month, year, time] = date.toUTCString().split(" ");
  return { day: `${Number(day)}\u00a0${month}`, year: Number(year), time };
}

/** @param {string} timestamp In RFC 3339. */
function toUnixSeconds(timestamp) {
  return Date.parse(timestamp) / 1000;
}

/**
 * Formats a time in the selected zone, as in "1 Mar, 10:00:00". The current year is left out.
 * @param {Maybe<string | number>} timestamp In RFC 3339, or in Unix seconds.
 */
function formatTimestamp(timestamp) {
  if (timestamp === null) return UNKNOWN;
  const unixSeconds = typeof timestamp === "string" ? toUnixSeconds(timestamp) : timestamp;
  const { day, year, time } = dateParts(unixSeconds);
  return `${day}${year === new Date().getFullYear() ? "" : `\u00a0${year}`}, ${time}`;
}

/**
 * Formats a moment in a job as a time, or as "5m 00s into the job" if its log has no dates.
 * @type {(job: Job, offset: number) => string}
 */
function formatOffset({ trainingStartTime }, offset) {
  if (trainingStartTime === null) return `${formatDuration(offset)} into the job`;
  return formatTimestamp(toUnixSeconds(trainingStartTime) + offset);
}

/**
 * Joins the parts that are present with " · ".
 * @param {(string | false | null | undefined)[]} parts
 */
function joinWithDots(...parts) {
  return parts.filter(Boolean).join(" · ");
}

/**
 * Lists names, and shortens a long list to "a, b, c, d and 12 more".
 * @param {string[]} names
 */
function formatNameList(names) {
  const hiddenCount = names.length - 4;
  if (hiddenCount <= 1) return names.join(", ");
  return `${names.slice(0, 4).join(", ")} and ${formatNumber(hiddenCount)} more`;
}
