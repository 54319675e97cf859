// The "Step time" card: how long a step took over the job's life, with its data wait, the job's
// best pace and its slowdowns.
//
// The agent sends runs of steps, each with its mean step time. The horizontal axis is wall time, as
// in the timeline, so a gap is time without steps, and steps that were done twice appear twice.

/** Runs that together last less than this share may go off the top, as a warm-up step does. */
const MAX_CLIPPED_SHARE = 0.05;
/** A run below this share of the best pace did less work in a step, so that pace is not its own. */
const MIN_COMPARABLE_PACE = 0.8;

/**
 * Returns the top of the vertical axis. It leaves out brief outliers, but never a slowdown.
 * @param {DetailedJob} job
 */
function stepTimeCeiling({ detail, efficiency }) {
  const slowestFirst = detail.stepTimes.toSorted((a, b) => b.stepTime - a.stepTime);
  let allowance = MAX_CLIPPED_SHARE * slowestFirst.reduce((sum, run) => sum + run.duration, 0);
  const slowestLasting = slowestFirst.find((run) => (allowance -= run.duration) <= 0);
  const needed = Math.max(
    slowestLasting?.stepTime ?? 0,
    efficiency.bestStepTime ?? 0,
    ...efficiency.slowdowns.map(({ stepTime }) => stepTime ?? 0),
  );
  return 1.15 * clamp(slowestFirst[0].stepTime, needed, 2 * needed) || 1;
}

/**
 * Returns the slowdowns that have a place in time, each with its start and end as offsets.
 * @param {Efficiency} efficiency
 */
function placedSlowdowns({ slowdowns }) {
  return slowdowns.flatMap((slowdown) => {
    const { offset, duration } = slowdown;
    if (offset === null || duration === null) return [];
    return [{ ...slowdown, from: offset, to: offset + duration }];
  });
}

/**
 * Returns the path of the best pace. Each slowdown has its own, and the job's best pace holds since
 * its steps last became larger.
 * @type {(job: DetailedJob, x: Scale, y: Scale) => string}
 */
function bestPacePath({ detail, efficiency }, x, y) {
  /** @type {(from: number, to: number, pace: Maybe<number>) => string} */
  const line = (from, to, pace) =>
    pace === null || from >= to ? "" : `M${pathPoint(x(from), y(pace))}H${x(to).toFixed(1)}`;
  const runs = detail.stepTimes;
  const best = efficiency.bestStepTime;
  const end = Math.max(...runs.map(spanEnd));
  const lastSmaller = runs.findLast(
    (run) => run.stepTime < MIN_COMPARABLE_PACE * (best ?? 0) && run.toStep - run.fromStep > 1,
  );
  const since = lastSmaller ? spanEnd(lastSmaller) : runs[0].offset;
  const earlier = placedSlowdowns(efficiency).filter(
    ({ from, bestStepTime }) => from < since || bestStepTime !== best,
  );
  const lines = earlier.map(({ from, to, bestStepTime }) => line(from, to, bestStepTime));
  return line(since, end, best) + lines.join("");
}

/** @param {{offset: number, duration: number}} span */
function spanEnd({ offset, duration }) {
  return offset + duration;
}

/** @type {(job: DetailedJob, x: Scale, y: Scale, top: number) => VNode} */
function stepTimeMarks(job, x, y, top) {
  const paths = { line: "", dataWait: "" };
  let previousRight = -Infinity;
  for (const run of job.detail.stepTimes) {
    const [left, right] = [x(run.offset), x(spanEnd(run))];
    // A pause that is too short to see does not break the line.
    const command = left - previousRight < 3 ? "L" : "M";
    paths.line += `${command}${pathPoint(left, y(run.stepTime))}H${right.toFixed(1)}`;
    if (run.dataWait) {
      paths.dataWait += pathRect(
        command === "L" ? previousRight : left,
        right,
        y(run.dataWait),
        y(0),
      );
    }
    previousRight = right;
  }
  const bands = placedSlowdowns(job.efficiency).map(({ from, to }) =>
    pathRect(x(from), Math.max(x(to), x(from) + 2), top, y(0)),
  );
  return h(
    "g",
    { key: "step-times" },
    h("path.slowdown-band", { d: bands.join("") }),
    h("path.data-wait-area", { d: paths.dataWait }),
    h("path.best-pace", { d: bestPacePath(job, x, y) }),
    h("path.trace", { d: paths.line }),
  );
}

/**
 * Describes a run of steps for the tooltip and for screen readers.
 * @type {(job: DetailedJob, run: StepTime) => {title: string, lines: string[]}}
 */
function describeStepTime(job, run) {
  const { fromStep, toStep, stepTime, dataWait } = run;
  const middle = spanMiddle(run);
  const slowdown = placedSlowdowns(job.efficiency).find(
    ({ from, to }) => from <= middle && middle <= to,
  );
  const steps =
    toStep > fromStep + 1
      ? `Steps ${formatNumber(fromStep + 1)} to ${formatNumber(toStep)}`
      : `Step ${formatNumber(toStep)}`;
  const lines = [
    job.currentStep === null ? "" : steps,
    formatOffset(job, run.offset),
    dataWait === null ? "" : `Waiting for data: ${formatStepTime(dataWait)} of each step`,
    slowdown ? `Slowdown: the best pace is ${formatStepTime(slowdown.bestStepTime)}` : "",
  ];
  return { title: `${formatStepTime(stepTime)} per step`, lines: lines.filter(Boolean) };
}

/** @param {DetailedJob} job */
function stepTimeChart(job) {
  const runs = job.detail.stepTimes;
  const width = state.chartWidths["step-time"] ?? 600;
  const ceiling = stepTimeCeiling(job);
  const ticks = roundTickValues(0, ceiling, 5).map((value) => ({
    value,
    label: `${formatMetric(value)}s`,
  }));
  const [left, right, top, bottom] = [tickLabelWidth(ticks), width - 6, 8, 170];
  const end = Math.max(timelineLength(job), ...runs.map(spanEnd));
  const x = linearScale(0, end, left, right);
  const secondsToY = linearScale(0, ceiling, bottom, top);
  const y = (/** @type {number} */ seconds) => secondsToY(Math.min(seconds, ceiling));
  const timeAxis = timeTicks(0, end, job.trainingStartTime, (right - left) / 80);

  const { stepTimeCursor } = state.viewState;
  const selected = stepTimeCursor === null ? null : runs[clamp(stepTimeCursor, 0, runs.length - 1)];
  const description = selected && describeStepTime(job, selected);
  const cursorX = selected ? x(spanMiddle(selected)) : 0;
  const slider = sliderAttributes({
    label: "Step time",
    count: runs.length,
    cursor: stepTimeCursor,
    description,
    distanceTo: (index, pointer) =>
      Math.max(x(runs[index].offset) - pointer, pointer - x(spanEnd(runs[index]))),
    select: (index) => updateViewState({ stepTimeCursor: index }),
  });
  return h(
    "div.chart",
    { "data-chart": "step-time", ...slider },
    h(
      "svg",
      { width, height: bottom + 24, "aria-hidden": true },
      gridLines(ticks, y, left, right),
      bottomAxis(timeAxis, x, bottom, width),
      stepTimeMarks(job, x, y, top),
      selected && [
        h("path.highlight", {
          d: pathRect(x(selected.offset), x(spanEnd(selected)), top, bottom),
        }),
        h("circle.cursor-point", { cx: cursorX, cy: y(selected.stepTime), r: 4 }),
      ],
    ),
    description && chartTooltip(cursorX, width, description.title, description.lines),
  );
}

/** @type {(job: Job, slowdown: Slowdown) => VNode} */
function slowdownEntry(job, slowdown) {
  const { fromStep, toStep, offset, duration, stepTime, bestStepTime, lostTime } = slowdown;
  const until = slowdown.isOngoing || toStep === null ? "on" : `to ${formatNumber(toStep)}`;
  const title =
    fromStep === null ? "Slowdown" : `Slower from step ${formatNumber(fromStep)} ${until}`;
  const circumstances = joinWithDots(
    stepTime !== null &&
      bestStepTime !== null &&
      `${formatStepTime(stepTime)} per step instead of ${formatStepTime(bestStepTime)}`,
    offset !== null && formatOffset(job, offset),
    duration !== null && `for ${formatDuration(duration)}`,
    slowdown.isOngoing && !isFinished(job) && "still going on",
  );
  // A slowdown that is all data wait has no lost time of its own.
  const extra = duration && stepTime && bestStepTime ? duration * (1 - bestStepTime / stepTime) : 0;
  const hasOwnCost = lostTime !== null && lostTime >= extra / 2;
  const coincidences = slowdown.coincidedWith.map(({ evidence }) => evidence).join(" ");
  return h(
    "li",
    {},
    h(
      "div.entry",
      {},
      h("div", {}, h("h3", {}, title), h("p.note", {}, circumstances)),
      hasOwnCost && h("p.entry-total", {}, h("strong", {}, `${formatDuration(lostTime)} lost`)),
    ),
    coincidences && h("p", {}, coincidences),
  );
}

/** @type {(job: DetailedJob) => Child} */
function stepTimeCard(job) {
  const { slowdowns, bestStepTime } = job.efficiency;
  const runs = job.detail.stepTimes;
  if (runs.length === 0 && slowdowns.length === 0) return null;
  /** @type {(symbol: string, label: string) => VNode} */
  const legendEntry = (symbol, label) => h("span", {}, h(`span.symbol.${symbol}`), label);
  const legend = h(
    "footer.legend",
    {},
    legendEntry("stroke.productive", "Step time"),
    bestStepTime !== null && legendEntry("dashes", "Best pace"),
    runs.some((run) => run.dataWait) && legendEntry("data-wait", "Data wait in each step"),
    slowdowns.length > 0 && legendEntry("band", "Slowdown"),
  );
  const { visible, showMore } = paginate("slowdowns", slowdowns.toReversed(), 3);
  const entries = visible.map((slowdown) => slowdownEntry(job, slowdown));
  return card(
    "step-time",
    "Step time",
    h("span.note", {}, "Without checkpoints, evaluations and stalls"),
    runs.length > 0 && [stepTimeChart(job), legend],
    entries.length > 0 && h("ol.entries", {}, entries),
    showMore,
  );
}
