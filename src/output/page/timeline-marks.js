// What the timeline draws. Each kind of mark is one path, however many spans there are.

/** @typedef {{from: number, to: number, x: Scale, y: Scale, left: number, right: number, top: number, floor: number}} Frame */

/**
 * A span as it is drawn: where it is in view, and from which step up its work was thrown away.
 * @typedef {{span: Span, start: number, end: number, from: number, to: number, kept: Maybe<number>}} Piece
 */

/** With less room than this for each span, the strip shows shares and not spans. */
const PIXELS_PER_SPAN = 2.5;
const BIN_WIDTH = 8;

/** @type {(job: DetailedJob, from: number, to: number) => Piece[]} */
function piecesInView(job, from, to) {
  const spans = job.detail.timeline;
  // With no step numbers, the timeline counts reports.
  const pending = job.currentStep === null ? null : job.pendingInterruption?.checkpointStep;
  /** @type {Piece[]} */
  const pieces = [];
  /** @type {Maybe<number>} */
  let kept = null;
  spans.forEach((span, index) => {
    // The job is back at its checkpoint from the moment that it dies.
    const level = span.category === "reschedule" ? (spans[index + 1]?.fromStep ?? pending) : null;
    const steps = [level ?? span.fromStep, level ?? span.toStep];
    if (span.category === "lost_work") kept = Math.min(kept ?? Infinity, span.fromStep);
    else if (span.category === "productive" || span.category === "reschedule") kept = null;
    else if (span.attempt !== spans[index - 1]?.attempt) kept = null;
    const [start, end] = [Math.max(span.offset, from), Math.min(span.offset + span.duration, to)];
    const step = scale(span.offset, span.offset + span.duration, steps[0], steps[1]);
    if (end > start) pieces.push({ span, start, end, from: step(start), to: step(end), kept });
  });
  return pieces;
}

/** @type {(pieces: Piece[], frame: Frame) => boolean} */
function areDense(pieces, { left, right }) {
  return pieces.length * PIXELS_PER_SPAN > right - left;
}

/** @type {(pieces: Piece[], frame: Frame) => View} */
function progressMarks(pieces, frame) {
  const { x, y, floor, left } = frame;
  /** @type {Record<string, string>} */
  const lines = {};
  let [standing, lost, drops] = ["", "", ""];
  pieces.forEach(({ span, start, end, from, to, kept }, index) => {
    const [first, last] = [point(x(start), y(from)), point(x(end), y(to))];
    const category = span.category ?? "productive";
    lines[category] = `${lines[category] ?? ""}M${first}L${last}`;
    const base = kept === null ? null : Math.min(y(kept), floor);
    const under = base === null ? [first, last] : [point(x(start), base), point(x(end), base)];
    standing += `L${under[0]}L${under[1]}`;
    if (base !== null) lost += `M${first}L${last}L${under[1]}L${under[0]}Z`;
    const before = pieces[index - 1];
    if (before && before.to !== from) drops += `M${point(x(start), y(before.to))}L${first}`;
  });
  const isDense = areDense(pieces, frame);
  const line = (/** @type {Category} */ own) => h(`path.line.${own}`, { d: lines[own] ?? "" });
  return h(
    "g",
    { key: "progress", class: isDense ? "dense" : null },
    h("path.standing", { d: `M${left} ${floor}${standing}V${floor}Z` }),
    h("path.discarded", { d: lost }),
    h("path.drop", { d: drops }),
    // Colours that change within a pixel would only be mud, so there one line is the work that stands.
    isDense
      ? [line("lost_work"), h("path.line.productive", { d: `M${standing.slice(1)}` })]
      : [...ALL_CATEGORIES.slice(2).map(line), line("productive"), line("lost_work")],
  );
}

/**
 * Groups of neighbours that are too close to be drawn apart.
 * @template T
 * @param {T[]} all
 * @param {(earlier: T, later: T) => boolean} areClose
 */
function huddles(all, areClose) {
  /** @type {T[][]} */
  const groups = [];
  all.forEach((own, index) => {
    if (index > 0 && areClose(all[index - 1], own)) groups[groups.length - 1].push(own);
    else groups.push([own]);
  });
  return groups;
}

/** @type {(saves: Save[], pieces: Piece[], frame: Frame) => View} */
function saveMarks(saves, pieces, frame) {
  const { from, to, x, y } = frame;
  const within = saves.flatMap(({ offset, lost }) =>
    offset === null || offset < from || offset > to + 0.01 ? [] : [{ offset, lost }],
  );
  const apart = huddles(within, (a, b) => x(b.offset) - x(a.offset) < 14).filter(
    (own) => own.length <= 2,
  );
  const paths = ["", ""];
  for (const { offset, lost } of areDense(pieces, frame) ? [] : apart.flat()) {
    const piece = pieces.findLast((own) => own.start < offset - 0.002) ?? pieces[0];
    const step = scale(piece.start, piece.end, piece.from, piece.to)(Math.min(offset, piece.end));
    if (piece.span.category !== null)
      paths[Number(lost)] += `M${point(x(offset), y(step) - 5)}l5 5l-5 5l-5 -5Z`;
  }
  return h(
    "g",
    { key: "saves" },
    h("path.save", { d: paths[0] }),
    h("path.save.abandoned", { d: paths[1] }),
  );
}

/** @param {Attempt} attempt */
function endOf(attempt) {
  return (attempt.offset ?? 0) + (attempt.duration ?? 0);
}

/**
 * Where the attempts that are listed begin, if there were others before them.
 * @type {(job: DetailedJob, frame: Frame) => Maybe<number>}
 */
function endOfOlder({ detail }, { from, to, x }) {
  const first = detail.attempts.at(0);
  const offset = first && first.number > 1 ? (first.offset ?? 0) : 0;
  return offset > from ? x(Math.min(offset, to)) : null;
}

/**
 * A cross above each interruption, with its reason where there is room. A crowd gets its count.
 * @type {(job: DetailedJob, frame: Frame) => View}
 */
function interruptionMarks(job, frame) {
  const { from, to, x, left, right, top, floor } = frame;
  const all = job.detail.attempts.filter((own) => own.reason);
  const ended = all
    .filter((own) => endOf(own) >= from && endOf(own) <= to + 0.01)
    .map((own) => ({ start: x(endOf(own)), end: x(endOf(own)), text: word(own.reason ?? "") }));
  const isCrowded = ended.length * 12 > right - left;
  const marks = huddles(ended, (a, b) => isCrowded || b.start - a.start < 7).flatMap((group) => {
    const [{ start }, { end }] = [group[0], group[group.length - 1]];
    return group.length <= 2 || end - start < 20
      ? group
      : [{ start, end: end + 0.1, text: plural(group.length, "interruption") }];
  });
  const [older, unlisted] = [endOfOlder(job, frame), job.interruptionCount - all.length];
  if (older !== null && unlisted > 0) {
    marks.unshift({
      start: left,
      end: older - 4,
      text: `${plural(unlisted, "interruption")} in older history`,
    });
  }
  const y = top - 14;
  let [taken, crosses, guides] = [left - 8, "", ""];
  const drawn = marks.flatMap(({ start, end, text }, index) => {
    const room = 6.4 * text.length + 16;
    const [fitsInside, fitsBefore] = [end - start > room, start - room > taken];
    const fitsAfter = !fitsInside && end + room < (marks[index + 1]?.start ?? right + 10);
    taken = fitsAfter ? end + room : end;
    if (start === end) {
      crosses += `M${point(start - 3.5, y - 3.5)}l7 7m0 -7l-7 7`;
      guides += `M${point(start, top - 5)}V${floor}`;
    }
    /** @type {(anchor: string, x: number, words?: string) => View} */
    const label = (anchor, x, words = text) => h(`text.reason.${anchor}`, { x, y: y + 4 }, words);
    const bare = end - start >= 20 && label("middle", (start + end) / 2, text.split(" ")[0]);
    return [
      end > start && h("rect.crowd", { x: start, y: y - 8, width: end - start, height: 16, rx: 3 }),
      fitsInside
        ? label("middle", (start + end) / 2)
        : fitsAfter
          ? label("start", end + 9)
          : fitsBefore
            ? label("end", start - 9)
            : bare,
    ];
  });
  return h(
    "g",
    { key: "interruptions" },
    h("path.guide", { d: guides }),
    h("path.cross", { d: crosses }),
    drawn,
  );
}

/**
 * Each moment's category. A cell that holds several is divided from the bottom up.
 * @type {(pieces: Piece[], frame: Frame, top: number, height: number) => View}
 */
function stripMarks(pieces, frame, top, height) {
  const { x, left, right } = frame;
  let cells = pieces.map(({ span, start, end }) => ({
    left: x(start),
    right: x(end),
    times: span.category === null ? (span.times ?? {}) : { [span.category]: span.duration },
  }));
  if (areDense(pieces, frame)) cells = binned(cells, left, right);
  /** @type {Partial<Record<Category, string>>} */
  const paths = {};
  for (const cell of cells) {
    const y = scale(0, totalOf(cell.times), top + height, top);
    let below = 0;
    for (const own of ALL_CATEGORIES) {
      const time = cell.times[own];
      if (!time) continue;
      const end = Math.max(cell.right, cell.left + 0.7);
      paths[own] = (paths[own] ?? "") + box(cell.left, end, y(below + time), y(below));
      below += time;
    }
  }
  return h(
    "g",
    { key: "strip" },
    ALL_CATEGORIES.map((own) => h(`path.cell.${own}`, { d: paths[own] ?? "" })),
    h("path.hatched", { d: paths.lost_work ?? "" }),
  );
}

/** @param {Times} times */
function totalOf(times) {
  return Object.values(times).reduce((sum, time) => sum + time, 0);
}

/** @typedef {{left: number, right: number, times: Times}} Cell */

/** @type {(cells: Cell[], left: number, right: number) => Cell[]} */
function binned(cells, left, right) {
  const length = Math.ceil((right - left) / BIN_WIDTH);
  const edge = scale(0, length, left, right);
  const place = scale(left, right, 0, length);
  /** @type {Cell[]} */
  const bins = Array.from({ length }, (_, at) => ({
    left: edge(at),
    right: edge(at + 1),
    times: {},
  }));
  for (const cell of cells) {
    for (const bin of bins.slice(Math.floor(place(cell.left)), Math.ceil(place(cell.right)))) {
      const overlap = Math.min(cell.right, bin.right) - Math.max(cell.left, bin.left);
      for (const own of ALL_CATEGORIES) {
        const time = cell.times[own];
        if (time) bin.times[own] = (bin.times[own] ?? 0) + (overlap * time) / totalOf(cell.times);
      }
    }
  }
  return bins;
}

/** @type {(job: DetailedJob, frame: Frame, top: number, height: number) => View} */
function attemptMarks(job, frame, top, height) {
  const [{ from, to, x, left, right }, { attempts }] = [frame, job.detail];
  const each = attempts
    .filter((own) => own.offset !== null && own.offset < to && endOf(own) > from)
    .map((own) => ({
      start: Math.max(x(own.offset ?? 0), left),
      end: Math.min(x(endOf(own)), right),
      label: count(own.number),
    }));
  const isCrowded = each.length * 8 > right - left;
  const bars = huddles(each, (a, b) => isCrowded || b.end - a.start < 12).map((group) => {
    const [first, last] = [group[0], group[group.length - 1]];
    return first === last
      ? first
      : { ...first, end: last.end, label: `${first.label}–${last.label}` };
  });
  const older = endOfOlder(job, frame);
  if (older !== null)
    bars.unshift({ start: left, end: older, label: `1–${count(attempts[0].number - 1)}` });
  const marks = bars.flatMap(({ start, end, label }) => {
    const width = Math.max(end - start - 1, 1);
    return [
      h("rect", { x: start, y: top, width, height, rx: 3 }),
      6.5 * label.length + 4 < width &&
        h("text.middle", { x: start + width / 2, y: top + height - 5 }, label),
    ];
  });
  return h(
    "g.lane",
    { key: "attempts" },
    h("text.end", { x: left - 8, y: top + height - 5 }, "Attempt"),
    marks,
  );
}
