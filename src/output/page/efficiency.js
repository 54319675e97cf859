// What the page shows of a job's `efficiency`, apart from the chart in step-time-chart.js: its
// throughput and MFU, and the parts of its productive time that were not at full speed.
//
// The thresholds match those of the text report, in terminal/efficiency.rs.

/** Data wait or slowdown below this share of the productive time gets no row of its own. */
const MIN_SHOWN_SHARE = 0.02;
/** From this share of the productive time, goodput alone would mislead, so it gets a remark. */
const MIN_REMARKED_SHARE = 0.1;

const DATA_WAIT_MEANING = "The part of the productive time that was spent waiting for input";
const SLOWDOWN_MEANING =
  "The part of the productive time by which steps exceeded the job's best pace, apart from data wait";

/** What an MFU rests on, by `mfuSource`. It needs no remark if it comes from printed TFLOP/s. */
const MFU_SOURCE_REMARKS = new Map([
  ["printed", "the log's own figure"],
  ["counters", "estimated from GPU counters"],
]);

/**
 * Returns the job's data wait and slowdown, each only if it is large enough to show. `share` is of
 * the job's whole time, so that it can be read against goodput.
 * @param {Job} job
 */
function slowParts({ efficiency, productiveTime, trainingTime }) {
  if (!productiveTime || !trainingTime) return [];
  return [
    { label: "data wait", meaning: DATA_WAIT_MEANING, seconds: efficiency.dataWaitTime ?? 0 },
    { label: "slowdown", meaning: SLOWDOWN_MEANING, seconds: efficiency.slowdownTime ?? 0 },
  ]
    .filter(({ seconds }) => seconds >= MIN_SHOWN_SHARE * productiveTime)
    .map((part) => ({ ...part, share: part.seconds / trainingTime }));
}

/**
 * Returns a remark for a goodput that would mislead without it, and otherwise null.
 * @type {(job: Job) => Maybe<{text: string, fullSpeedShare: number}>}
 */
function goodputRemark(job) {
  const parts = slowParts(job);
  const slowShare = parts.reduce((sum, { share }) => sum + share, 0);
  if (!job.goodput || slowShare < MIN_REMARKED_SHARE * job.goodput) return null;
  const list = parts.map(({ label, share }) => `${formatPercent(share)} ${label}`).join(" and ");
  return { text: list, fullSpeedShare: Math.max(job.goodput - slowShare, 0) };
}

/** @type {(job: Job) => Child} */
function slowStepsNotice(job) {
  const remark = goodputRemark(job);
  if (remark === null) return null;
  return notice(
    "Steps were not at full speed",
    `The goodput of ${formatGoodput(job.goodput, job.confidence)} includes ${remark.text}. `,
    `Only ${formatGoodput(remark.fullSpeedShare, job.confidence)} of the time went to steps at full speed.`,
  );
}

/**
 * The rows that go below "Productive" in the table of categories.
 * @param {Job} job
 */
function slowPartRows(job) {
  return slowParts(job).map(({ label, meaning, seconds, share }) =>
    h(
      "tr.part",
      { title: meaning },
      h("th", { scope: "row" }, `includes ${label}`),
      h("td.number", {}, formatDuration(seconds)),
      h("td.number", {}, formatPercent(share)),
    ),
  );
}

/**
 * Formats an MFU, or a figure that follows from it, as in "41.7%". An estimate reads "~42%".
 * @type {(ratio: Maybe<number>, efficiency: Efficiency) => string}
 */
function formatMfu(ratio, { mfuSource }) {
  const isEstimate = ratio !== null && mfuSource === "counters";
  return isEstimate ? `~${formatPercent(ratio, 0)}` : formatPercent(ratio);
}

/**
 * The headline figure of MFU, or else of throughput. It is left out if neither is known.
 * @type {(job: Job) => Child}
 */
function speedFigure({ efficiency }) {
  const { mfu, mfuSource, tokensPerSecond, samplesPerSecond } = efficiency;
  const rate = tokensPerSecond ?? samplesPerSecond;
  const unit = tokensPerSecond === null ? "samples/s" : "tokens/s";
  if (mfu === null)
    return rate !== null && headlineFigure("Throughput", formatSignificant(rate), unit);
  const note = joinWithDots(
    MFU_SOURCE_REMARKS.get(`${mfuSource}`) ?? "of the GPUs' peak",
    rate !== null && `${formatSignificant(rate)}\u00a0${unit}`,
  );
  return headlineFigure("MFU", formatMfu(mfu, efficiency), note);
}

/**
 * The "Speed" card: every figure that is known, and the stragglers.
 * @type {(job: Job) => Child}
 */
function speedCard(job) {
  const { efficiency } = job;
  const { mfu, tflopsPerGpu, peakTflopsPerGpu, costPerMillionTokens, stragglers } = efficiency;
  const sourceRemark = MFU_SOURCE_REMARKS.get(`${efficiency.mfuSource}`);
  const ofPeak = peakTflopsPerGpu === null ? "" : ` of ${formatNumber(peakTflopsPerGpu)}`;
  const facts = factList([
    ["Tokens per second", formatSignificant(efficiency.tokensPerSecond)],
    ["Samples per second", formatSignificant(efficiency.samplesPerSecond)],
    ["TFLOP/s per GPU", tflopsPerGpu !== null && `${formatSignificant(tflopsPerGpu)}${ofPeak}`],
    [
      "MFU",
      mfu !== null && [formatMfu(mfu, efficiency), sourceRemark && `, ${sourceRemark}`],
      FIGURE_MEANINGS.get("MFU"),
    ],
    [
      "Goodput × MFU",
      formatMfu(efficiency.overall, efficiency),
      "The share of the GPUs' peak that became progress, over the job's whole time",
    ],
    ["Best step time", formatStepTime(efficiency.bestStepTime), "The job's best sustained pace"],
    ["Data wait", formatDuration(efficiency.dataWaitTime), DATA_WAIT_MEANING],
    [
      efficiency.dataWaitTime ? "Slowdown, less data wait" : "Slowdown",
      formatDuration(efficiency.slowdownTime),
      SLOWDOWN_MEANING,
    ],
    ["Tokens trained on", formatSignificant(efficiency.tokens)],
    ["Samples trained on", formatSignificant(efficiency.samples)],
    [
      "Cost per million tokens",
      costPerMillionTokens !== null && [
        `${formatSignificant(costPerMillionTokens)}\u00a0${job.currency ?? ""}`,
        job.isCostPartial && " (partial)",
      ],
    ],
  ]);
  if (facts.children.length === 0 && stragglers.length === 0) return null;
  const { visible, showMore } = paginate("stragglers", stragglers, 3);
  const items = visible.map(({ node, evidence }) =>
    h("li", {}, node !== null && h("strong", {}, `${node}: `), evidence),
  );
  const lacksGpuName = tflopsPerGpu !== null && mfu === null && job.gpuModel === null;
  return card(
    "speed",
    "Speed",
    null,
    facts.children.length > 0 && facts,
    lacksGpuName &&
      h("p.note", {}, "For MFU, name the GPU with ", h("code", {}, "--gpu-model"), "."),
    items.length > 0 && [h("h3", {}, "Stragglers"), h("ul", {}, items), showMore],
  );
}
