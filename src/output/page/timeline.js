// The job's progress against wall time, and how the pointer and the keyboard move through it.

const SHORTEST_VIEW = 5;

/** @param {DetailedJob} job */
function lengthOf(job) {
  const last = job.detail.timeline.at(-1);
  return last ? last.offset + last.duration : 0;
}

/** @type {(job: DetailedJob) => [number, number]} */
function inView(job) {
  const [total, zoom] = [lengthOf(job), state.choices.zoom];
  const to = Math.min(zoom?.end ?? total, total);
  return [zoom ? Math.max(0, to - zoom.length) : 0, to];
}

/** @type {(job: DetailedJob, from: number, to: number) => Maybe<Zoom>} */
function zoomOn(job, from, to) {
  const [total, length] = [lengthOf(job), Math.max(to - from, SHORTEST_VIEW)];
  const end = Math.max((from + to + length) / 2, length);
  return length >= total ? null : { length, end: end < total - 0.001 ? end : null };
}

/** @type {(job: DetailedJob, factor: number) => void} */
function zoomBy(job, factor) {
  const [from, to] = inView(job);
  const fixed = state.choices.cursor ?? (to === lengthOf(job) ? to : (from + to) / 2);
  const [start, end] = [from, to].map((edge) => fixed + (edge - fixed) * factor);
  choose({ zoom: zoomOn(job, start, end) });
}

/** @type {(spans: Span[], offset: number) => number} */
function spanAt(spans, offset) {
  return Math.max(
    spans.findLastIndex((span) => span.offset <= offset),
    0,
  );
}

/** @type {(job: DetailedJob, index: number) => void} */
function visitSpan(job, index) {
  const spans = job.detail.timeline;
  const span = spans[clamp(index, 0, spans.length - 1)];
  const [cursor, [from, to]] = [span.offset + span.duration / 2, inView(job)];
  const centred = zoomOn(job, cursor - (to - from) / 2, cursor + (to - from) / 2);
  choose({ cursor, zoom: cursor < from || cursor > to ? centred : state.choices.zoom });
}

/**
 * Shows all that the attempt's end cost, and moves the reader there.
 * @type {(job: DetailedJob, attempt: Attempt, interruption: Interruption) => void}
 */
function showInterruption(job, attempt, { tCh, tRe, tRm }) {
  const [from, to] = [endOf(attempt) - (tCh ?? 0), endOf(attempt) + (tRe ?? 0) + (tRm ?? 0)];
  const margin = 0.6 * (to - from);
  const chart = document.getElementById("timeline");
  chart?.focus({ preventScroll: true });
  chart?.scrollIntoView({ block: "center" });
  choose({ zoom: zoomOn(job, from - margin, to + margin), cursor: endOf(attempt) - 0.002 });
}

/** @type {(job: DetailedJob, index: number) => {title: string, lines: string[]}} */
function describeSpan(job, index) {
  const { timeline, attempts } = job.detail;
  const { category, times, offset, duration: length, attempt, fromStep, toStep } = timeline[index];
  const start = job.trainingStartTime;
  const when = start === null ? `After ${duration(offset)}` : moment(unixSeconds(start) + offset);
  const steps =
    toStep > fromStep ? `Step ${count(fromStep)} to ${count(toStep)}` : `At step ${count(toStep)}`;
  const isAftermath = category === "reschedule" || category === "resume";
  const isLast = timeline[index + 1]?.attempt !== attempt;
  const ended = attempts.find((own) => own.number === (attempt ?? 0) - Number(isAftermath));
  const cause = isAftermath || isLast ? job.interruptions[ended?.interruption ?? -1] : undefined;
  const parts = ALL_CATEGORIES.filter((own) => times?.[own]);
  const lines = [
    when,
    dotted(
      job.currentStep !== null && category !== "reschedule" && steps,
      attempt !== null &&
        `${category === "reschedule" ? "Before attempt" : "attempt"} ${count(attempt)}`,
    ),
    ...parts.map((own) => `${CATEGORIES[own].label} ${duration(times?.[own] ?? 0)}`),
    cause ? `${isAftermath ? "After" : "Ended by"}: ${causeOf(cause)}` : "",
  ];
  const label = category === null ? "Older history" : CATEGORIES[category].label;
  return { title: `${label}, ${duration(length)}`, lines: lines.filter(Boolean) };
}

/** @type {(job: DetailedJob, index: number) => Attributes} */
function timelineKeys(job, index) {
  const spans = job.detail.timeline;
  const ends = job.detail.attempts
    .filter((own) => own.reason)
    .map((own) => spanAt(spans, endOf(own) - 0.002));
  const isPlaced = state.choices.cursor !== null;
  const zoomIn = () => zoomBy(job, 0.5);
  const onkeydown = onKeys({
    ArrowLeft: () => visitSpan(job, index - Number(isPlaced)),
    ArrowRight: () => visitSpan(job, index + Number(isPlaced)),
    ArrowUp: () => visitSpan(job, ends.find((own) => own > index) ?? index),
    ArrowDown: () => visitSpan(job, ends.findLast((own) => own < index || !isPlaced) ?? index),
    Home: () => visitSpan(job, 0),
    End: () => visitSpan(job, spans.length - 1),
    "+": zoomIn,
    "=": zoomIn,
    "-": () => zoomBy(job, 2),
    Escape: () => choose({ zoom: null, cursor: null, drag: null }),
  });
  return { onkeydown, onblur: () => queueMicrotask(() => choose({ cursor: null })) };
}

/** @type {(job: DetailedJob, frame: Frame) => Attributes} */
function timelinePointer(job, { from, to, left, right }) {
  const pixel = (to - from) / (right - left);
  const offsetOf = (/** @type {PointerEvent} */ event) =>
    clamp(from + (pointerX(event) - left) * pixel, from, to);
  // A save may be narrower than anyone can aim.
  const snapped = (/** @type {number} */ at) => {
    const middle = (/** @type {Span} */ span) => span.offset + span.duration / 2;
    const near = job.detail.timeline
      .filter((span) => span.duration < 4 * pixel)
      .map(middle)
      .filter((own) => Math.abs(own - at) < 4 * pixel);
    return near.sort((a, b) => Math.abs(a - at) - Math.abs(b - at))[0] ?? at;
  };
  return {
    onpointerdown: (/** @type {PointerEvent} */ event) => {
      if (event.button !== 0) return;
      const at = offsetOf(event);
      /** @type {Element} */ (event.currentTarget).setPointerCapture(event.pointerId);
      choose({ drag: [at, at], cursor: snapped(at) });
    },
    onpointermove: (/** @type {PointerEvent} */ event) => {
      const [at, drag] = [offsetOf(event), state.choices.drag];
      choose(drag ? { drag: [drag[0], at], cursor: null } : { cursor: snapped(at) });
    },
    onpointerup: (/** @type {PointerEvent} */ event) => {
      const [start, end] = (state.choices.drag ?? [0, 0]).toSorted((a, b) => a - b);
      if (end - start > 8 * pixel) choose({ drag: null, zoom: zoomOn(job, start, end) });
      else choose({ drag: null, cursor: snapped(offsetOf(event)) });
    },
    onpointercancel: () => choose({ drag: null, cursor: null }),
    onpointerleave: (/** @type {PointerEvent} */ event) => {
      if (event.pointerType !== "touch") choose({ cursor: null });
    },
    ondblclick: () => choose({ zoom: null }),
  };
}

/**
 * All that the cursor does not change.
 * @type {(job: DetailedJob, from: number, to: number, width: number) => {pieces: Piece[], frame: Frame, bottom: number, marks: View}}
 */
function timelineDrawing(job, from, to, width) {
  const pieces = piecesInView(job, from, to);
  const steps = pieces.flatMap((piece) => [piece.from, piece.to]);
  const [least, most] = [Math.min(...steps), Math.max(...steps)];
  const margin = Math.max(0.05 * (most - least), 1);
  const [low, high] = [Math.max(0, least - margin), most + margin];
  const ticks = roundNumbers(low, high, 6, 1).map((at) => ({ at, label: count(at) }));
  const [left, right] = [Math.max(labelWidth(ticks), 52), width - 6];
  const [top, floor] = [26, width < 560 ? 190 : 270];
  const [x, y] = [scale(from, to, left, right), scale(low, high, floor, top)];
  const frame = { from, to, x, y, left, right, top, floor };
  const [stripTop, laneTop, bottom] = [floor + 8, floor + 42, floor + 62];
  const hatch = h(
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
  const hasSteps = job.currentStep !== null;
  const marks = h(
    "g",
    {},
    h("defs", {}, hatch),
    h("text.end", { x: left - 8, y: top - 10 }, hasSteps ? "Step" : "Report"),
    gridLines(ticks, y, left, right),
    interruptionMarks(job, frame),
    progressMarks(pieces, frame),
    saveMarks(job.detail.checkpoints, pieces, frame),
    stripMarks(pieces, frame, stripTop, 30),
    attemptMarks(job, frame, laneTop, 18),
    bottomAxis(timeTicks(from, to, job.trainingStartTime, (right - left) / 80), x, bottom, width),
  );
  return { pieces, frame, bottom, marks };
}

/** @param {DetailedJob} job */
function timelineChart(job) {
  const [width, [from, to]] = [state.widths.timeline ?? 800, inView(job)];
  const { pieces, frame, bottom, marks } = memo(
    "timeline",
    [job, from, to, width, state.isUtc],
    () => timelineDrawing(job, from, to, width),
  );
  const [{ x, top }, { cursor, drag }] = [frame, state.choices];
  const index = spanAt(job.detail.timeline, cursor ?? to);
  const { title, lines } = describeSpan(job, index);
  const piece = pieces.find((own) => own.span === job.detail.timeline[index]);
  const band = drag ?? (cursor !== null && piece && [piece.start, piece.end]);
  // A view that follows the job may have left the cursor behind.
  const at = cursor === null || cursor < from || cursor > to ? null : x(cursor);
  const drawing = h(
    "svg",
    { width, height: bottom + 24, "aria-hidden": true },
    band && h("path.band", { key: "band", d: box(x(band[0]), x(band[1]), top, bottom) }),
    marks,
    at !== null && h("path.cursor", { key: "cursor", d: `M${point(at, top)}V${bottom}` }),
  );
  const category = piece?.span.category;
  return h(
    "div.chart",
    {
      id: "timeline",
      "data-measure": "timeline",
      tabindex: 0,
      role: "slider",
      "aria-label": "Moment on the timeline",
      "aria-describedby": "timeline-keys",
      "aria-valuemin": 0,
      "aria-valuemax": job.detail.timeline.length - 1,
      "aria-valuenow": index,
      // The newest span grows, and would be read out again at each update.
      "aria-valuetext": cursor === null ? "No moment chosen" : [title, ...lines].join(". "),
      ...timelineKeys(job, index),
      ...timelinePointer(job, frame),
    },
    drawing,
    at !== null && tooltip(at, width, [category && swatch(category), title], lines),
  );
}

/** @param {DetailedJob} job */
function timelineCard(job) {
  const [total, zoom] = [lengthOf(job), state.choices.zoom];
  if (total === 0) {
    const why =
      job.status === "Queued"
        ? "The job has not started."
        : "Its log does not show where its time went.";
    return card(
      "timeline",
      "Timeline",
      null,
      h("p.blank", {}, why, job.caveats.length > 0 && " The caveats say why."),
    );
  }
  /** @type {[string, number][]} */
  const spans = [
    ["1d", 86400],
    ["1h", 3600],
    ["10m", 600],
  ];
  const latest = spans.filter(([, length]) => length < total / 1.5);
  const range = (/** @type {[string, number]} */ [label, length]) =>
    button(label, () => choose({ zoom: { length, end: null } }), {
      title: `The last ${label}`,
      "aria-pressed": zoom?.length === length && zoom.end === null,
    });
  const pan = (/** @type {number} */ by) => () => {
    const [from, to] = inView(job);
    choose({ zoom: zoomOn(job, from + by * (to - from), to + by * (to - from)) });
  };
  const tools = [
    zoom &&
      h(
        "div.group",
        { key: "pan" },
        button("‹", pan(-0.5), { "aria-label": "Earlier" }),
        button("›", pan(0.5), { "aria-label": "Later" }),
      ),
    h(
      "div.group",
      {},
      button("All", () => choose({ zoom: null }), { "aria-pressed": zoom === null }),
      latest.map(range),
    ),
    h(
      "div.group",
      {},
      button("−", () => zoomBy(job, 2), { "aria-label": "Zoom out" }),
      button("+", () => zoomBy(job, 0.5), { "aria-label": "Zoom in" }),
    ),
  ];
  const key = (/** @type {string} */ name) => h("kbd", {}, name);
  const legend = h(
    "footer.legend",
    {},
    job.checkpointCount > 0 && h("span", {}, h("span.symbol.diamond"), "Checkpoint"),
    job.interruptionCount > 0 &&
      h("span", {}, h("span.symbol.times", { "aria-hidden": true }, "✕"), "Interruption"),
    Boolean(job.lostWorkTime) && h("span", {}, h("span.symbol.wedge"), "Work thrown away"),
    h("span.hint.for-pointer", {}, "Drag to zoom"),
    h(
      "span.hint.for-keys",
      { id: "timeline-keys" },
      [key("←"), key("→"), "spans", key("↓"), key("↑"), "interruptions"],
      [key("+"), key("−"), "zoom", key("Esc"), "all"],
    ),
  );
  return card("timeline", "Timeline", tools, timelineChart(job), legend);
}
