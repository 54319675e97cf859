// The "Timeline" card: a job's step against wall time. This file lays out the chart, and handles
// zooming, the pointer and the keyboard. timeline-marks.js draws the layers.
//
// The agent sends the timeline as consecutive spans, each in one time category. A position in time
// is an offset: the number of seconds since the job's first log line.

/** The shortest range that the user can zoom in to. */
const MIN_ZOOM_SECS = 5;

/** @param {DetailedJob} job */
function timelineLength(job) {
  const lastSpan = job.detail.timeline.at(-1);
  return lastSpan ? lastSpan.offset + lastSpan.duration : 0;
}

/**
 * Returns the offsets at the left and right edges of the chart.
 * @type {(job: DetailedJob) => {from: number, to: number}}
 */
function visibleRange(job) {
  const { zoom } = state.viewState;
  const total = timelineLength(job);
  const to = Math.min(zoom?.end ?? total, total);
  return { from: zoom ? Math.max(0, to - zoom.length) : 0, to };
}

/**
 * Returns the zoom that shows a range, or null if the range is as long as the whole job. A range
 * that reaches the end of the job gives a zoom that follows the end.
 * @type {(job: DetailedJob, from: number, to: number) => Maybe<Zoom>}
 */
function zoomForRange(job, from, to) {
  const total = timelineLength(job);
  const length = Math.max(to - from, MIN_ZOOM_SECS);
  const end = Math.max((from + to + length) / 2, length);
  return length >= total ? null : { length, end: end < total - 0.001 ? end : null };
}

/**
 * Multiplies the visible length by `factor`. The point that stays in place is the cursor, or else
 * the end of the job if it is visible, or else the middle of the chart.
 * @type {(job: DetailedJob, factor: number) => void}
 */
function zoomBy(job, factor) {
  const { from, to } = visibleRange(job);
  const pivot =
    state.viewState.timelineCursor ?? (to === timelineLength(job) ? to : (from + to) / 2);
  updateViewState({
    zoom: zoomForRange(job, pivot + (from - pivot) * factor, pivot + (to - pivot) * factor),
  });
}

/** @type {(spans: Span[], offset: number) => number} */
function spanIndexAt(spans, offset) {
  const index = spans.findLastIndex((span) => span.offset <= offset);
  return Math.max(index, 0);
}

/** @param {{offset: number, duration: number}} span */
function spanMiddle(span) {
  return span.offset + span.duration / 2;
}

/**
 * Moves the cursor to a span, and scrolls the chart if that span is out of view.
 * @type {(job: DetailedJob, index: number) => void}
 */
function selectSpan(job, index) {
  const spans = job.detail.timeline;
  const cursor = spanMiddle(spans[clamp(index, 0, spans.length - 1)]);
  const { from, to } = visibleRange(job);
  const isOutOfView = cursor < from || cursor > to;
  const centred = zoomForRange(job, cursor - (to - from) / 2, cursor + (to - from) / 2);
  updateViewState({ timelineCursor: cursor, zoom: isOutOfView ? centred : state.viewState.zoom });
}

/**
 * Focuses the timeline, and zooms in on the time that an interruption cost: the lost work and
 * the stall before it, and the rescheduling and resuming after it.
 * @type {(job: DetailedJob, attempt: Attempt, interruption: Interruption) => void}
 */
function showInterruptionOnTimeline(job, attempt, interruption) {
  const { tCh: lostWork, tStall: stall, tRe: reschedule, tRm: resume } = interruption;
  const stoppedAt = attemptEndOffset(attempt);
  const from = stoppedAt - (stall ?? 0) - (lostWork ?? 0);
  const to = stoppedAt + (reschedule ?? 0) + (resume ?? 0);
  const margin = 0.6 * (to - from);
  const chart = document.getElementById("timeline");
  chart?.focus({ preventScroll: true });
  chart?.scrollIntoView({ block: "center" });
  updateViewState({
    zoom: zoomForRange(job, from - margin, to + margin),
    timelineCursor: stoppedAt - JUST_BEFORE_SECS,
  });
}

/**
 * Describes a span for the tooltip and for screen readers.
 * @type {(job: DetailedJob, index: number) => {title: string, lines: string[]}}
 */
function describeSpan(job, index) {
  const { timeline, attempts } = job.detail;
  const { category, times, offset, duration, attempt, fromStep, toStep } = timeline[index];
  const stepsText =
    toStep > fromStep
      ? `Step ${formatNumber(fromStep)} to ${formatNumber(toStep)}`
      : `At step ${formatNumber(toStep)}`;
  const attemptText =
    attempt !== null &&
    `${category === "reschedule" ? "Before attempt" : "attempt"} ${formatNumber(attempt)}`;
  const categoryLines = ALL_CATEGORIES.filter((part) => times?.[part]).map(
    (part) => `${CATEGORIES[part].label} ${formatDuration(times?.[part] ?? 0)}`,
  );

  // A recovery span names the interruption of the previous attempt. An attempt's last span names
  // the interruption that ended that attempt.
  const isRecovery = category === "reschedule" || category === "resume";
  const endsAttempt = timeline[index + 1]?.attempt !== attempt;
  const interruptedNumber = (attempt ?? 0) - (isRecovery ? 1 : 0);
  const interrupted = attempts.find(({ number }) => number === interruptedNumber);
  const interruption =
    isRecovery || endsAttempt ? job.interruptions[interrupted?.interruption ?? -1] : undefined;

  const lines = [
    formatOffset(job, offset),
    joinWithDots(job.currentStep !== null && category !== "reschedule" && stepsText, attemptText),
    category === null ? "Only totals are kept for this period:" : "",
    ...categoryLines,
    interruption
      ? `${isRecovery ? "Recovering from" : "Interrupted"}: ${causeLabel(interruption)}`
      : "",
  ];
  const label = category === null ? "Older history" : CATEGORIES[category].label;
  return { title: `${label}, ${formatDuration(duration)}`, lines: lines.filter(Boolean) };
}

/** @type {(job: DetailedJob, selectedIndex: number) => Attributes} */
function timelineKeyboardHandlers(job, selectedIndex) {
  const spans = job.detail.timeline;
  const interruptedSpans = job.detail.attempts
    .filter((attempt) => attempt.reason)
    .map((attempt) => spanIndexAt(spans, attemptEndOffset(attempt) - JUST_BEFORE_SECS));
  // Without a cursor, `selectedIndex` is the last visible span. The first arrow key selects that
  // span.
  const hasCursor = state.viewState.timelineCursor !== null;
  const stride = hasCursor ? 1 : 0;
  const nextInterruption = interruptedSpans.find((index) => index > selectedIndex);
  const previousInterruption = interruptedSpans.findLast(
    (index) => index < selectedIndex || !hasCursor,
  );
  const zoomIn = () => zoomBy(job, 0.5);
  const onkeydown = keyHandler({
    ArrowLeft: () => selectSpan(job, selectedIndex - stride),
    ArrowRight: () => selectSpan(job, selectedIndex + stride),
    ArrowUp: () => selectSpan(job, nextInterruption ?? selectedIndex),
    ArrowDown: () => selectSpan(job, previousInterruption ?? selectedIndex),
    Home: () => selectSpan(job, 0),
    End: () => selectSpan(job, spans.length - 1),
    "+": zoomIn,
    "=": zoomIn,
    "-": () => zoomBy(job, 2),
    Escape: () => updateViewState({ zoom: null, timelineCursor: null, drag: null }),
  });
  // `blur` can fire while `patch` removes the chart, so the next render has to wait for that one.
  return {
    onkeydown,
    onblur: () => queueMicrotask(() => updateViewState({ timelineCursor: null })),
  };
}

/** @type {(job: DetailedJob, plot: PlotArea) => Attributes} */
function timelinePointerHandlers(job, { from, to, left, right }) {
  const secondsPerPixel = (to - from) / (right - left);
  const pointerOffset = (/** @type {PointerEvent} */ event) =>
    clamp(from + (pointerX(event) - left) * secondsPerPixel, from, to);
  // A checkpoint's span can be too narrow to point at, so the cursor snaps to a narrow span nearby.
  const snapToNarrowSpan = (/** @type {number} */ offset) => {
    const reach = 4 * secondsPerPixel;
    const nearby = job.detail.timeline
      .filter((span) => span.duration < reach)
      .map(spanMiddle)
      .filter((middle) => Math.abs(middle - offset) < reach);
    return nearby.sort((a, b) => Math.abs(a - offset) - Math.abs(b - offset))[0] ?? offset;
  };
  return {
    onpointerdown: (/** @type {PointerEvent} */ event) => {
      if (event.button !== 0) return;
      const offset = pointerOffset(event);
      /** @type {Element} */ (event.currentTarget).setPointerCapture(event.pointerId);
      updateViewState({
        drag: { anchor: offset, pointer: offset },
        timelineCursor: snapToNarrowSpan(offset),
      });
    },
    onpointermove: (/** @type {PointerEvent} */ event) => {
      const offset = pointerOffset(event);
      const { drag } = state.viewState;
      if (drag) updateViewState({ drag: { ...drag, pointer: offset }, timelineCursor: null });
      else updateViewState({ timelineCursor: snapToNarrowSpan(offset) });
    },
    onpointerup: (/** @type {PointerEvent} */ event) => {
      const { anchor, pointer } = state.viewState.drag ?? { anchor: 0, pointer: 0 };
      const start = Math.min(anchor, pointer);
      const end = Math.max(anchor, pointer);
      const isClick = end - start <= 8 * secondsPerPixel;
      if (isClick)
        updateViewState({ drag: null, timelineCursor: snapToNarrowSpan(pointerOffset(event)) });
      else updateViewState({ drag: null, zoom: zoomForRange(job, start, end) });
    },
    onpointercancel: () => updateViewState({ drag: null, timelineCursor: null }),
    onpointerleave: (/** @type {PointerEvent} */ event) => {
      // A finger leaves as soon as it lifts, and the tooltip has to stay long enough to be read.
      if (event.pointerType !== "touch") updateViewState({ timelineCursor: null });
    },
    ondblclick: () => updateViewState({ zoom: null }),
  };
}

/**
 * Lays out and draws the parts of the chart that do not depend on the cursor, so that they can be
 * memoized while the pointer moves.
 * @type {(job: DetailedJob, from: number, to: number, width: number) => {segments: Segment[], plot: PlotArea, axisTop: number, layers: VNode}}
 */
function drawTimelineLayers(job, from, to, width) {
  const segments = visibleSegments(job, from, to);
  const steps = segments.flatMap((segment) => [segment.startStep, segment.endStep]);
  const minStep = Math.min(...steps);
  const maxStep = Math.max(...steps);
  const margin = Math.max(0.05 * (maxStep - minStep), 1);
  const axisMin = Math.max(0, minStep - margin);
  const axisMax = maxStep + margin;
  const stepTicks = roundTickValues(axisMin, axisMax, 6, 1).map((value) => ({
    value,
    label: formatNumber(value),
  }));

  const left = Math.max(tickLabelWidth(stepTicks), 52);
  const right = width - 6;
  const top = 26;
  const bottom = width < 560 ? 190 : 270;
  const stripTop = bottom + 8;
  const laneTop = bottom + 42;
  const axisTop = bottom + 62;
  const x = linearScale(from, to, left, right);
  const y = linearScale(axisMin, axisMax, bottom, top);
  const plot = { from, to, x, y, left, right, top, bottom };

  const hatchPattern = h(
    "pattern",
    {
      id: "hatch",
      width: 5,
      height: 5,
      patternUnits: "userSpaceOnUse",
      patternTransform: "rotate(45)",
    },
    h("path", { d: "M2.5 0v5" }),
  );
  const layers = h(
    "g",
    {},
    h("defs", {}, hatchPattern),
    h("text.end", { x: left - 8, y: top - 10 }, job.currentStep === null ? "Lines" : "Step"),
    gridLines(stepTicks, y, left, right),
    interruptionMarks(job, plot),
    progressMarks(segments, plot),
    checkpointMarks(job.detail.checkpoints, segments, plot),
    categoryStrip(segments, plot, stripTop, 30),
    attemptLane(job, plot, laneTop, 18),
    bottomAxis(timeTicks(from, to, job.trainingStartTime, (right - left) / 80), x, axisTop, width),
  );
  return { segments, plot, axisTop, layers };
}

/**
 * The chart with its cursor and tooltip. To a screen reader it is a slider that moves over the
 * spans.
 * @param {DetailedJob} job
 */
function timelineChart(job) {
  const width = state.chartWidths.timeline ?? 800;
  const { from, to } = visibleRange(job);
  const { segments, plot, axisTop, layers } = memoize(
    "timeline",
    [job, from, to, width, state.isUtc],
    () => drawTimelineLayers(job, from, to, width),
  );
  const { x, top } = plot;
  const { timelineCursor: cursor, drag } = state.viewState;
  const selectedIndex = spanIndexAt(job.detail.timeline, cursor ?? to);
  const { title, lines } = describeSpan(job, selectedIndex);
  const selected = segments.find((segment) => segment.span === job.detail.timeline[selectedIndex]);

  /** @type {(start: number, end: number) => VNode} */
  const highlight = (start, end) =>
    h("path.highlight", { key: "highlight", d: pathRect(x(start), x(end), top, axisTop) });
  // A view that follows the end of the job can scroll past the cursor.
  const cursorX = cursor === null || cursor < from || cursor > to ? null : x(cursor);
  const svg = h(
    "svg",
    { width, height: axisTop + 24, "aria-hidden": true },
    drag
      ? highlight(drag.anchor, drag.pointer)
      : cursor !== null && selected && highlight(selected.start, selected.end),
    layers,
    cursorX !== null &&
      h("path.cursor", { key: "cursor", d: `M${pathPoint(cursorX, top)}V${axisTop}` }),
  );
  const category = selected?.span.category;
  return h(
    "div.chart",
    {
      id: "timeline",
      "data-chart": "timeline",
      tabindex: 0,
      role: "slider",
      "aria-label": "Position on the timeline",
      "aria-describedby": "timeline-keys",
      "aria-valuemin": 0,
      "aria-valuemax": job.detail.timeline.length - 1,
      "aria-valuenow": selectedIndex,
      // Describing the last span by default would make a screen reader repeat it at every update.
      "aria-valuetext": cursor === null ? "Nothing selected" : [title, ...lines].join(". "),
      ...timelineKeyboardHandlers(job, selectedIndex),
      ...timelinePointerHandlers(job, plot),
    },
    svg,
    cursorX !== null && chartTooltip(cursorX, width, [category && swatch(category), title], lines),
  );
}

/** The buttons that zoom in on the most recent part of the job. */
const ZOOM_PRESETS = [
  { label: "1d", title: "Show the last day", seconds: 86400 },
  { label: "1h", title: "Show the last hour", seconds: 3600 },
  { label: "10m", title: "Show the last 10 minutes", seconds: 600 },
];

/** @type {(job: DetailedJob) => Child[]} */
function zoomButtons(job) {
  const { zoom } = state.viewState;
  // Leave out a preset that would show nearly the same as "All".
  const presets = ZOOM_PRESETS.filter(({ seconds }) => seconds < timelineLength(job) / 1.5);
  const presetButtons = presets.map(({ label, title, seconds }) =>
    button(label, () => updateViewState({ zoom: { length: seconds, end: null } }), {
      title,
      "aria-pressed": zoom?.length === seconds && zoom.end === null,
    }),
  );
  const pan = (/** @type {number} */ fractionOfView) => {
    const { from, to } = visibleRange(job);
    const shift = fractionOfView * (to - from);
    updateViewState({ zoom: zoomForRange(job, from + shift, to + shift) });
  };
  return [
    zoom &&
      h(
        "div.button-group",
        { key: "pan" },
        button("‹", () => pan(-0.5), { "aria-label": "Earlier" }),
        button("›", () => pan(0.5), { "aria-label": "Later" }),
      ),
    h(
      "div.button-group",
      {},
      button("All", () => updateViewState({ zoom: null }), { "aria-pressed": zoom === null }),
      presetButtons,
    ),
    h(
      "div.button-group",
      {},
      button("−", () => zoomBy(job, 2), { "aria-label": "Zoom out" }),
      button("+", () => zoomBy(job, 0.5), { "aria-label": "Zoom in" }),
    ),
  ];
}

/** @param {DetailedJob} job */
function timelineLegend(job) {
  const key = (/** @type {string} */ name) => h("kbd", {}, name);
  return h(
    "footer.legend",
    {},
    job.checkpointCount > 0 && h("span", {}, h("span.symbol.diamond"), "Checkpoint"),
    job.interruptionCount > 0 &&
      h("span", {}, h("span.symbol.x-mark", { "aria-hidden": true }, "✕"), "Interruption"),
    Boolean(job.lostWorkTime) && h("span", {}, h("span.symbol.wedge"), "Lost work"),
    job.currentStep === null &&
      h("span", {}, "The log has no step numbers, so the chart counts its progress lines."),
    h("span.hint.for-pointer", {}, "Drag to zoom"),
    h(
      "span.hint.for-keys",
      { id: "timeline-keys" },
      [key("←"), key("→"), "move", key("↓"), key("↑"), "interruptions"],
      [key("+"), key("−"), "zoom", key("Esc"), "reset"],
    ),
  );
}

/** @param {DetailedJob} job */
function timelineCard(job) {
  if (timelineLength(job) > 0) {
    return card("timeline", "Timeline", zoomButtons(job), timelineChart(job), timelineLegend(job));
  }
  const reason =
    job.status === "Queued"
      ? "The job has not started yet."
      : "There is no timeline, because the log does not show how the job spent its time.";
  const remedy = job.caveats.length > 0 && " See Caveats for what is missing.";
  return card("timeline", "Timeline", null, h("p.placeholder", {}, reason, remedy));
}
