// The card that plots one metric from the job's log against the step. It shows the loss until the
// user picks another metric.

/**
 * One point of the chart.
 * @typedef {object} MetricPoint
 * @property {number} position The step, or the sample's ordinal if the log has no step numbers.
 * @property {Maybe<number>} value Null if the value was NaN or infinite.
 * @property {Sample} sample
 * @property {boolean} isEvaluation Evaluations are drawn as dots, and training samples as a line.
 */

/**
 * Returns the names of the metrics that can be plotted. The first is the default.
 * @param {JobDetail} detail
 */
function metricNames({ samples, evaluations }) {
  const names = new Set(
    [...samples, ...evaluations].flatMap((sample) => Object.keys(sample.values)),
  );
  const preferred = ["loss", "hyperopt_trial_best_loss"].filter((name) => names.has(name));
  return [...new Set([...preferred, ...[...names].sort()])];
}

/**
 * Returns a point for each sample that has the metric, positioned by its ordinal. After a rollback
 * the ordinals go on from the last sample that was kept, as step numbers would.
 * @type {(allSamples: Sample[], metric: string, isEvaluation: boolean) => MetricPoint[]}
 */
function pointsByOrdinal(allSamples, metric, isEvaluation) {
  const samples = allSamples.filter((sample) => Object.hasOwn(sample.values, metric));
  let lastKeptPosition = 0;
  let position = 0;
  return samples.map((sample, index) => {
    const isLostInSameAttempt = sample.lost && sample.attempt === samples[index - 1]?.attempt;
    position = (isLostInSameAttempt ? position : lastKeptPosition) + 1;
    if (!sample.lost) lastKeptPosition = position;
    return { position, value: sample.values[metric], sample, isEvaluation };
  });
}

/**
 * Returns the points to plot, and what the horizontal axis counts. That is the step if at least
 * half of the points have one.
 * @type {(detail: JobDetail, metric: string) => {points: MetricPoint[], axisName: string}}
 */
function metricPoints({ samples, evaluations }, metric) {
  const training = pointsByOrdinal(samples, metric, false);
  const points = [...training];
  // The validation loss is plotted with the training loss. Any other metric comes from the
  // evaluations only if no training sample has it.
  if (metric === "loss") points.push(...pointsByOrdinal(evaluations, "validation_loss", true));
  else if (training.length === 0) points.push(...pointsByOrdinal(evaluations, metric, true));

  const withStep = points.filter((point) => point.sample.step !== null);
  if (2 * withStep.length >= points.length) {
    const byStep = withStep.map((point) => ({ ...point, position: point.sample.step ?? 0 }));
    return { points: byStep, axisName: "Step" };
  }
  // Training samples and evaluations are counted separately, so their ordinals cannot share an
  // axis.
  return { points: training.length > 0 ? training : points, axisName: "Sample" };
}

/** @type {(points: MetricPoint[], x: Scale, y: Scale) => VNode} */
function metricMarks(points, x, y) {
  const paths = { keptLine: "", lostLine: "", keptDots: "", lostDots: "", notFinite: "" };
  const training = points.filter((point) => !point.isEvaluation);
  // Kept work is one line across all attempts. Each attempt's lost work is a separate line.
  for (const isLost of [false, true]) {
    /** @type {MetricPoint | undefined} */
    let previous;
    for (const point of training.filter(({ sample }) => sample.lost === isLost)) {
      if (point.value === null) {
        paths.notFinite += `M${pathPoint(x(point.position), 6)}v8`;
      } else {
        const coordinates = pathPoint(x(point.position), y(point.value));
        const continuesLine =
          previous &&
          previous.value !== null &&
          previous.position < point.position &&
          (!isLost || previous.sample.attempt === point.sample.attempt);
        // `h0.01` is a stroke of almost no length, whose round caps draw a dot.
        paths[isLost ? "lostLine" : "keptLine"] += continuesLine
          ? `L${coordinates}`
          : `M${coordinates}h0.01`;
      }
      previous = point;
    }
  }
  const evaluations = points.filter((point) => point.isEvaluation);
  for (const { position, value, sample } of evaluations) {
    if (value === null) continue;
    paths[sample.lost ? "lostDots" : "keptDots"] += `M${pathPoint(x(position), y(value))}h0.01`;
  }
  return h(
    "g",
    { key: "metric", class: evaluations.length > 60 ? "dense" : null },
    h("path.lost-trace", { d: paths.lostLine }),
    h("path.trace", { d: paths.keptLine, class: training.length === 1 ? "dot" : null }),
    h("path.cross", { d: paths.notFinite }),
    h("path.dot.rolled-back", { d: paths.lostDots }),
    h("path.dot", { d: paths.keptDots }),
  );
}

/**
 * Returns the range and the ticks of the vertical axis. On a logarithmic scale, the range and the
 * ticks' values are base-10 logarithms.
 * @type {(values: number[], isLogScale: boolean) => {min: number, max: number, ticks: Tick[]}}
 */
function valueAxis(values, isLogScale) {
  const scaled = values.length === 0 ? [0] : isLogScale ? values.map(Math.log10) : values;
  const lowest = Math.min(...scaled);
  const highest = Math.max(...scaled);
  const margin = 0.06 * (highest - lowest) || 0.1 * Math.abs(highest) || 1;
  const min = lowest - margin;
  const max = highest + margin;
  const ticks = (isLogScale ? logTickValues(min, max) : roundTickValues(min, max, 5))
    .map((value) => ({ value: isLogScale ? Math.log10(value) : value, label: formatMetric(value) }))
    .filter(({ value }) => value >= min && value <= max);
  return { min, max, ticks };
}

/**
 * Returns the values for the ticks of a logarithmic axis. A wide range gets powers of ten, a
 * narrower one also gets 2 and 5 times each power, and the narrowest gets evenly spaced values.
 * @type {(minExponent: number, maxExponent: number) => number[]}
 */
function logTickValues(minExponent, maxExponent) {
  const decades = maxExponent - minExponent;
  if (decades <= 0.7) return roundTickValues(10 ** minExponent, 10 ** maxExponent, 5);
  const powers = roundTickValues(Math.floor(minExponent), maxExponent, 6, 1).map(
    (exponent) => 10 ** exponent,
  );
  return decades > 2.5 ? powers : powers.flatMap((power) => [power, 2 * power, 5 * power]);
}

/**
 * Describes a point for the tooltip and for screen readers.
 * @type {(point: MetricPoint, metric: string, axisName: string) => {title: string, lines: string[]}}
 */
function describePoint({ position, value, sample, isEvaluation }, metric, axisName) {
  const name = isEvaluation && metric === "loss" ? "validation_loss" : metric;
  const lines = [
    joinWithDots(
      `${axisName} ${formatNumber(position)}`,
      sample.attempt ? `attempt ${sample.attempt}` : "",
    ),
    joinWithDots(
      sample.timestamp && formatTimestamp(sample.timestamp),
      sample.lost && "rolled back",
    ),
  ];
  return { title: `${name} ${formatMetric(value)}`, lines: lines.filter(Boolean) };
}

/**
 * The chart with its cursor and tooltip.
 * @type {(metric: string, points: MetricPoint[], axisName: string, isLogScale: boolean) => VNode}
 */
function metricChart(metric, points, axisName, isLogScale) {
  const width = state.chartWidths.metric ?? 400;
  const finiteValues = points.flatMap((point) => point.value ?? []);
  const { min, max, ticks } = valueAxis(finiteValues, isLogScale);
  const left = tickLabelWidth(ticks);
  const right = width - 6;
  const top = 8;
  const bottom = 190;
  const sorted = points.toSorted((a, b) => a.position - b.position);
  const lastIndex = sorted.length - 1;
  const from = sorted[0].position;
  const to = sorted[lastIndex].position;
  const x = linearScale(from, to, left + 4, right);
  const axisToY = linearScale(min, max, bottom, top);
  const y = (/** @type {number} */ value) => axisToY(isLogScale ? Math.log10(value) : value);
  const positionTicks = roundTickValues(from, to, (right - left) / 70, 1).map((value) => ({
    value,
    label: formatNumber(value),
  }));

  const { metricCursor } = state.viewState;
  const selected = metricCursor === null ? null : sorted[clamp(metricCursor, 0, lastIndex)];
  const description = selected && describePoint(selected, metric, axisName);
  const slider = sliderAttributes({
    label: `Sample of ${metric}`,
    count: sorted.length,
    cursor: metricCursor,
    description,
    // Evaluations count as two pixels closer, so that they can be picked from among training
    // samples.
    distanceTo: (index, pointer) =>
      Math.abs(x(sorted[index].position) - pointer) - (sorted[index].isEvaluation ? 2 : 0),
    select: (index) => updateViewState({ metricCursor: index }),
  });
  return h(
    "div.chart",
    { "data-chart": "metric", ...slider },
    h(
      "svg",
      { width, height: bottom + 24, "aria-hidden": true },
      gridLines(ticks, axisToY, left, right),
      bottomAxis(positionTicks, x, bottom, width),
      metricMarks(points, x, y),
      selected && h("path.cursor", { d: `M${pathPoint(x(selected.position), top)}V${bottom}` }),
      selected &&
        selected.value !== null &&
        h("circle.cursor-point", { cx: x(selected.position), cy: y(selected.value), r: 4 }),
    ),
    description && chartTooltip(x(selected.position), width, description.title, description.lines),
  );
}

/**
 * The legend's entries. Each is shown only if it applies to some point.
 * @type {{symbol: string, label: string, appliesTo: (point: MetricPoint) => boolean}[]}
 */
const METRIC_LEGEND = [
  { symbol: "stroke.productive", label: "Training", appliesTo: (point) => !point.isEvaluation },
  { symbol: "disc", label: "Validation", appliesTo: (point) => point.isEvaluation },
  { symbol: "stroke.lost_work", label: "Lost work", appliesTo: (point) => point.sample.lost },
  { symbol: "tick", label: "NaN or infinite", appliesTo: (point) => point.value === null },
];

/** @type {(job: DetailedJob) => Child} */
function metricCard({ detail }) {
  const names = metricNames(detail);
  const metric = names.find((name) => name === state.viewState.metric) ?? names.at(0);
  if (metric === undefined) return null;
  const { points, axisName } = metricPoints(detail, metric);
  const allowsLogScale = points.every(({ value }) => value === null || value > 0);
  const isLogScale = allowsLogScale && state.viewState.isLogScale;
  const onchange = (/** @type {{target: HTMLSelectElement}} */ { target }) =>
    updateViewState({ metric: target.value, metricCursor: null });
  const options = names.map((name) => h("option", { value: name }, name));
  const tools = [
    names.length > 1 &&
      h("select", { "aria-label": "Metric to plot", value: metric, onchange }, options),
    allowsLogScale &&
      button("Log scale", () => updateViewState({ isLogScale: !isLogScale }), {
        "aria-pressed": isLogScale,
      }),
  ];
  const legend = METRIC_LEGEND.filter(({ appliesTo }) => points.some(appliesTo)).map(
    ({ symbol, label }) => h("span", {}, h(`span.symbol.${symbol}`), label),
  );
  return card(
    "metric",
    metric === "loss" ? "Loss" : "Metric",
    tools,
    metricChart(metric, points, axisName, isLogScale),
    h("footer.legend", {}, legend, h("span.hint", {}, `By ${axisName.toLowerCase()}`)),
  );
}
