// Draws the layers of a job's timeline. From top to bottom they are: the interruptions, the step
// line with its checkpoints, a strip in the colour of each moment's category, and the attempts.
// timeline.js lays the layers out and handles input.
//
// Each kind of mark is a single SVG path, so a job with 500 restarts still makes few elements.

/**
 * The area that the step line is drawn in. `from` and `to` are the visible offsets, in seconds from
 * the job's first log line. `x` maps an offset to a pixel, and `y` maps a step. The edges are in
 * pixels.
 * @typedef {{from: number, to: number, x: Scale, y: Scale, left: number, right: number, top: number, bottom: number}} PlotArea
 */

/**
 * The visible part of a span.
 * @typedef {object} Segment
 * @property {Span} span
 * @property {number} start The offset where the visible part begins.
 * @property {number} end The offset where the visible part ends.
 * @property {number} startStep The height of the step line at `start`.
 * @property {number} endStep The height of the step line at `end`.
 * @property {Maybe<number>} lostAboveStep The step above which the work was later rolled back, if
 *   any was.
 */

/**
 * With less width than this per span, the timeline is dense: it shows shares of time, not spans.
 */
const MIN_SPAN_WIDTH_PX = 2.5;
/** The width of each column of the category strip when the timeline is dense. */
const BIN_WIDTH_PX = 8;
/**
 * An offset this far before a boundary between spans falls in the earlier span despite rounding.
 */
const JUST_BEFORE_SECS = 0.002;
/**
 * How far past the visible range a mark is still drawn, so that rounding cannot hide the last one.
 */
const END_TOLERANCE_SECS = 0.01;

/** @type {(job: DetailedJob, from: number, to: number) => Segment[]} */
function visibleSegments(job, from, to) {
  const spans = job.detail.timeline;
  // Without step numbers the vertical axis counts step lines, and a checkpoint's step has no place
  // on it.
  const pendingRestoreStep =
    job.currentStep === null ? null : job.pendingInterruption?.checkpointStep;
  /** @type {Segment[]} */
  const segments = [];
  /** @type {Maybe<number>} */
  let lostAboveStep = null;
  spans.forEach((span, index) => {
    // The line drops to the restored step as soon as the job stops, and stays there while it waits.
    const restoredStep =
      span.category === "reschedule" ? (spans[index + 1]?.fromStep ?? pendingRestoreStep) : null;
    // A stall or an evaluation in the middle of lost work stays inside the lost area.
    if (span.category === "lost_work")
      lostAboveStep = Math.min(lostAboveStep ?? Infinity, span.fromStep);
    else if (span.category === "productive" || span.category === "reschedule") lostAboveStep = null;
    else if (span.attempt !== spans[index - 1]?.attempt) lostAboveStep = null;

    const spanEnd = span.offset + span.duration;
    const start = Math.max(span.offset, from);
    const end = Math.min(spanEnd, to);
    const stepAt = linearScale(
      span.offset,
      spanEnd,
      restoredStep ?? span.fromStep,
      restoredStep ?? span.toStep,
    );
    if (end > start)
      segments.push({
        span,
        start,
        end,
        startStep: stepAt(start),
        endStep: stepAt(end),
        lostAboveStep,
      });
  });
  return segments;
}

/** @type {(segments: Segment[], plot: PlotArea) => boolean} */
function isDense(segments, { left, right }) {
  return segments.length * MIN_SPAN_WIDTH_PX > right - left;
}

/**
 * Draws the step line, the areas of kept and lost work under it, and its drop at each rollback.
 * @type {(segments: Segment[], plot: PlotArea) => VNode}
 */
function progressMarks(segments, plot) {
  const { x, y, bottom, left } = plot;
  /** @type {Record<string, string>} */
  const linePaths = {};
  let keptOutline = "";
  let lostArea = "";
  let rollbacks = "";
  segments.forEach(({ span, start, end, startStep, endStep, lostAboveStep }, index) => {
    const lineStart = pathPoint(x(start), y(startStep));
    const lineEnd = pathPoint(x(end), y(endStep));
    const category = span.category ?? "productive";
    linePaths[category] = `${linePaths[category] ?? ""}M${lineStart}L${lineEnd}`;
    if (lostAboveStep === null) {
      keptOutline += `L${lineStart}L${lineEnd}`;
    } else {
      const keptY = Math.min(y(lostAboveStep), bottom);
      const keptStart = pathPoint(x(start), keptY);
      const keptEnd = pathPoint(x(end), keptY);
      keptOutline += `L${keptStart}L${keptEnd}`;
      lostArea += `M${lineStart}L${lineEnd}L${keptEnd}L${keptStart}Z`;
    }
    const previous = segments[index - 1];
    if (previous && previous.endStep !== startStep) {
      rollbacks += `M${pathPoint(x(start), y(previous.endStep))}L${lineStart}`;
    }
  });
  const dense = isDense(segments, plot);
  const line = (/** @type {Category} */ category) =>
    h(`path.line.${category}`, { d: linePaths[category] ?? "" });
  const pauses = ALL_CATEGORIES.filter(
    (category) => category !== "productive" && category !== "lost_work",
  );
  return h(
    "g",
    { key: "progress", class: dense ? "dense" : null },
    h("path.kept-area", { d: `M${left} ${bottom}${keptOutline}V${bottom}Z` }),
    h("path.lost-area", { d: lostArea }),
    h("path.rollback", { d: rollbacks }),
    // Colours that change within a pixel blur together, so a dense timeline has one line for all
    // kept work.
    dense
      ? [line("lost_work"), h("path.line.productive", { d: `M${keptOutline.slice(1)}` })]
      : [...pauses.map(line), line("productive"), line("lost_work")],
  );
}

/**
 * Splits a list into runs of neighbours that are too close together to be drawn separately.
 * @template T
 * @param {T[]} items
 * @param {(earlier: T, later: T) => boolean} areClose
 */
function groupNeighbours(items, areClose) {
  /** @type {T[][]} */
  const groups = [];
  items.forEach((item, index) => {
    if (index > 0 && areClose(items[index - 1], item)) groups[groups.length - 1].push(item);
    else groups.push([item]);
  });
  return groups;
}

/**
 * Draws a diamond on the step line for each checkpoint, hollow if the checkpoint was rolled back.
 * Runs of three or more close checkpoints would hide the line, so they appear only after zooming
 * in.
 * @type {(checkpoints: Checkpoint[], segments: Segment[], plot: PlotArea) => VNode}
 */
function checkpointMarks(checkpoints, segments, plot) {
  const { from, to, x, y } = plot;
  const visible = checkpoints.flatMap(({ offset, lost }) =>
    offset === null || offset < from || offset > to + END_TOLERANCE_SECS ? [] : [{ offset, lost }],
  );
  const uncrowded = groupNeighbours(
    visible,
    (earlier, later) => x(later.offset) - x(earlier.offset) < 14,
  )
    .filter((group) => group.length <= 2)
    .flat();
  const paths = { kept: "", lost: "" };
  for (const { offset, lost } of isDense(segments, plot) ? [] : uncrowded) {
    const segment =
      segments.findLast(({ start }) => start < offset - JUST_BEFORE_SECS) ?? segments[0];
    // Compacted history has no category, and its step line is only approximate.
    if (segment.span.category === null) continue;
    const stepAt = linearScale(segment.start, segment.end, segment.startStep, segment.endStep);
    const step = stepAt(Math.min(offset, segment.end));
    paths[lost ? "lost" : "kept"] += `M${pathPoint(x(offset), y(step) - 5)}l5 5l-5 5l-5 -5Z`;
  }
  return h(
    "g",
    { key: "checkpoints" },
    h("path.checkpoint-marker", { d: paths.kept }),
    h("path.checkpoint-marker.rolled-back", { d: paths.lost }),
  );
}

/** @param {Attempt} attempt */
function attemptEndOffset(attempt) {
  return (attempt.offset ?? 0) + (attempt.duration ?? 0);
}

/**
 * Returns the x coordinate where compacted history ends and the listed attempts begin, or null if
 * no compacted history is visible. The agent keeps only totals for a long job's oldest attempts.
 * @type {(job: DetailedJob, plot: PlotArea) => Maybe<number>}
 */
function compactedHistoryEndX({ detail }, { from, to, x }) {
  const firstListed = detail.attempts.at(0);
  const offset = firstListed && firstListed.number > 1 ? (firstListed.offset ?? 0) : 0;
  return offset > from ? x(Math.min(offset, to)) : null;
}

/**
 * Draws a cross above each interruption, with its reason where there is room. Interruptions that
 * are too close together become one band with their count.
 * @type {(job: DetailedJob, plot: PlotArea) => VNode}
 */
function interruptionMarks(job, plot) {
  const { from, to, x, left, right, top, bottom } = plot;
  const interrupted = job.detail.attempts.filter((attempt) => attempt.reason);
  // A mark spans `start` to `end` in pixels. It is a cross if the two are equal, and otherwise a
  // band.
  const singles = interrupted.flatMap((attempt) => {
    const offset = attemptEndOffset(attempt);
    if (offset < from || offset > to + END_TOLERANCE_SECS) return [];
    return [{ start: x(offset), end: x(offset), text: codeLabel(attempt.reason ?? "") }];
  });
  const isCrowded = singles.length * 12 > right - left;
  const groups = groupNeighbours(
    singles,
    (earlier, later) => isCrowded || later.start - earlier.start < 7,
  );
  const marks = groups.flatMap((group) => {
    const start = group[0].start;
    const end = group[group.length - 1].end;
    if (group.length <= 2 || end - start < 20) return group;
    return [{ start, end: end + 0.1, text: pluralize(group.length, "interruption") }];
  });
  const compactedEnd = compactedHistoryEndX(job, plot);
  const compactedCount = job.interruptionCount - interrupted.length;
  if (compactedEnd !== null && compactedCount > 0) {
    const text = `${pluralize(compactedCount, "interruption")} in older history`;
    marks.unshift({ start: left, end: compactedEnd - 4, text });
  }

  const y = top - 14;
  /** @type {(anchor: "start" | "middle" | "end", x: number, text: string) => VNode} */
  const label = (anchor, x, text) => h(`text.reason.${anchor}`, { x, y: y + 4 }, text);
  let occupiedUntil = left - 8;
  let crosses = "";
  let guides = "";
  /** @type {VNode[]} */
  const bandsAndLabels = [];
  marks.forEach(({ start, end, text }, index) => {
    if (start === end) {
      crosses += `M${pathPoint(start - 3.5, y - 3.5)}l7 7m0 -7l-7 7`;
      guides += `M${pathPoint(start, top - 5)}V${bottom}`;
    } else if (end > start) {
      bandsAndLabels.push(
        h("rect.interruption-band", { x: start, y: y - 8, width: end - start, height: 16, rx: 3 }),
      );
    }
    // Put the label inside the mark, after it or before it. Failing that, a band shows only its
    // count.
    const labelWidth = 6.4 * text.length + 16;
    const middle = (start + end) / 2;
    const fitsInside = end - start > labelWidth;
    const fitsAfter = !fitsInside && end + labelWidth < (marks[index + 1]?.start ?? right + 10);
    const fitsBefore = start - labelWidth > occupiedUntil;
    if (fitsInside) bandsAndLabels.push(label("middle", middle, text));
    else if (fitsAfter) bandsAndLabels.push(label("start", end + 9, text));
    else if (fitsBefore) bandsAndLabels.push(label("end", start - 9, text));
    else if (end - start >= 20) bandsAndLabels.push(label("middle", middle, text.split(" ")[0]));
    occupiedUntil = fitsAfter ? end + labelWidth : end;
  });
  return h(
    "g",
    { key: "interruptions" },
    h("path.interruption-guide", { d: guides }),
    h("path.cross", { d: crosses }),
    bandsAndLabels,
  );
}

/**
 * One column of the category strip, with its edges in pixels. Only the ratios of `times` matter.
 * @typedef {{left: number, right: number, times: CategoryTimes}} StripCell
 */

/**
 * Draws the strip that shows each moment's category. A cell that covers several categories stacks
 * them from the bottom up.
 * @type {(segments: Segment[], plot: PlotArea, top: number, height: number) => VNode}
 */
function categoryStrip(segments, plot, top, height) {
  const { x, left, right } = plot;
  let cells = segments.map(({ span, start, end }) => ({
    left: x(start),
    right: x(end),
    times: span.category === null ? (span.times ?? {}) : { [span.category]: span.duration },
  }));
  if (isDense(segments, plot)) cells = mergeIntoBins(cells, left, right);
  /** @type {Partial<Record<Category, string>>} */
  const paths = {};
  for (const cell of cells) {
    const y = linearScale(0, totalTime(cell.times), top + height, top);
    // A minimum width keeps a very short span visible.
    const cellRight = Math.max(cell.right, cell.left + 0.7);
    let timeBelow = 0;
    for (const category of ALL_CATEGORIES) {
      const time = cell.times[category];
      if (!time) continue;
      paths[category] =
        (paths[category] ?? "") + pathRect(cell.left, cellRight, y(timeBelow + time), y(timeBelow));
      timeBelow += time;
    }
  }
  return h(
    "g",
    { key: "strip" },
    ALL_CATEGORIES.map((category) =>
      h(`path.strip-cell.${category}`, { d: paths[category] ?? "" }),
    ),
    h("path.hatched", { d: paths.lost_work ?? "" }),
  );
}

/** @param {CategoryTimes} times */
function totalTime(times) {
  return Object.values(times).reduce((sum, time) => sum + time, 0);
}

/**
 * Merges cells into columns of equal width. Each cell counts in proportion to its overlap with a
 * column.
 * @type {(cells: StripCell[], left: number, right: number) => StripCell[]}
 */
function mergeIntoBins(cells, left, right) {
  const binCount = Math.ceil((right - left) / BIN_WIDTH_PX);
  const binToX = linearScale(0, binCount, left, right);
  const xToBin = linearScale(left, right, 0, binCount);
  /** @type {StripCell[]} */
  const bins = Array.from({ length: binCount }, (_, index) => ({
    left: binToX(index),
    right: binToX(index + 1),
    times: {},
  }));
  for (const cell of cells) {
    for (const bin of bins.slice(Math.floor(xToBin(cell.left)), Math.ceil(xToBin(cell.right)))) {
      const overlap = Math.min(cell.right, bin.right) - Math.max(cell.left, bin.left);
      for (const category of ALL_CATEGORIES) {
        const time = cell.times[category];
        if (time)
          bin.times[category] =
            (bin.times[category] ?? 0) + (overlap * time) / totalTime(cell.times);
      }
    }
  }
  return bins;
}

/**
 * Draws a numbered bar for each attempt. Attempts that are too narrow share a bar, such as "3–17".
 * @type {(job: DetailedJob, plot: PlotArea, top: number, height: number) => VNode}
 */
function attemptLane(job, plot, top, height) {
  const { from, to, x, left, right } = plot;
  const { attempts } = job.detail;
  const singles = attempts
    .filter(
      (attempt) =>
        attempt.offset !== null && attempt.offset < to && attemptEndOffset(attempt) > from,
    )
    .map((attempt) => ({
      start: Math.max(x(attempt.offset ?? 0), left),
      end: Math.min(x(attemptEndOffset(attempt)), right),
      label: formatNumber(attempt.number),
    }));
  const isCrowded = singles.length * 8 > right - left;
  const groups = groupNeighbours(
    singles,
    (earlier, later) => isCrowded || later.end - earlier.start < 12,
  );
  const bars = groups.map((group) => {
    const first = group[0];
    const last = group[group.length - 1];
    if (first === last) return first;
    return { start: first.start, end: last.end, label: `${first.label}–${last.label}` };
  });
  const compactedEnd = compactedHistoryEndX(job, plot);
  if (compactedEnd !== null) {
    bars.unshift({
      start: left,
      end: compactedEnd,
      label: `1–${formatNumber(attempts[0].number - 1)}`,
    });
  }
  const marks = bars.flatMap(({ start, end, label }) => {
    const width = Math.max(end - start - 1, 1);
    const labelFits = 6.5 * label.length + 4 < width;
    return [
      h("rect", { x: start, y: top, width, height, rx: 3 }),
      labelFits && h("text.middle", { x: start + width / 2, y: top + height - 5 }, label),
    ];
  });
  return h(
    "g.attempt-lane",
    { key: "attempts" },
    h("text.end", { x: left - 8, y: top + height - 5 }, "Attempt"),
    marks,
  );
}
