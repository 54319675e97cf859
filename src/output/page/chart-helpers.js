// What the SVG charts share: scales, axis ticks, pieces of path data, the cursor and the tooltip.

/** @typedef {(value: number) => number} Scale */
/** @typedef {{value: number, label: string}} Tick */

/**
 * Returns the linear function that maps `inputStart` to `outputStart` and `inputEnd` to
 * `outputEnd`.
 * @type {(inputStart: number, inputEnd: number, outputStart: number, outputEnd: number) => Scale}
 */
function linearScale(inputStart, inputEnd, outputStart, outputEnd) {
  const slope = inputEnd === inputStart ? 0 : (outputEnd - outputStart) / (inputEnd - inputStart);
  return (value) => outputStart + (value - inputStart) * slope;
}

/** @type {(value: number, min: number, max: number) => number} */
function clamp(value, min, max) {
  return Math.min(Math.max(value, min), max);
}

/**
 * Formats a point for the `d` attribute of an SVG path.
 * @type {(x: number, y: number) => string}
 */
function pathPoint(x, y) {
  return `${x.toFixed(1)} ${y.toFixed(1)}`;
}

/**
 * Formats a rectangle for the `d` attribute of an SVG path.
 * @type {(left: number, right: number, top: number, bottom: number) => string}
 */
function pathRect(left, right, top, bottom) {
  return `M${pathPoint(left, top)}H${right.toFixed(1)}V${bottom.toFixed(1)}H${left.toFixed(1)}Z`;
}

/**
 * Returns the multiples of `interval` from `min` to `max`, and at most 100 of them.
 * @type {(min: number, max: number, interval: number) => number[]}
 */
function multiplesBetween(min, max, interval) {
  const first = Math.ceil(min / interval);
  // `|| 0` handles the NaN that an interval of zero gives.
  const length = clamp(Math.floor(max / interval) - first + 1, 0, 100) || 0;
  return Array.from({ length }, (_, index) => (first + index) * interval);
}

/**
 * Returns the values for axis ticks, spaced by 1, 2 or 5 times a power of ten.
 * @type {(min: number, max: number, maxIntervals: number, minInterval?: number) => number[]}
 */
function roundTickValues(min, max, maxIntervals, minInterval = 0) {
  const needed = Math.max((max - min) / maxIntervals, minInterval);
  const powerOfTen = 10 ** Math.floor(Math.log10(needed));
  const factor = [1, 2, 5].find((candidate) => candidate * powerOfTen >= needed) ?? 10;
  return multiplesBetween(min, max, powerOfTen * factor);
}

/** The spacings that a time axis can have, from one second to four weeks. */
const TIME_TICK_INTERVALS_SECS = [
  ...[1, 2, 5, 10, 15, 30].flatMap((count) => [count, 60 * count]),
  ...[1, 2, 3, 6, 12, 24, 48, 168, 336, 672].map((hours) => 3600 * hours),
].sort((a, b) => a - b);

/**
 * Returns the ticks of a time axis between two offsets from the job's start. They fall on round
 * times of day. If the log has no dates, `startTime` is null and they fall on round offsets.
 * @type {(from: number, to: number, startTime: Maybe<string>, maxIntervals: number) => Tick[]}
 */
function timeTicks(from, to, startTime, maxIntervals) {
  const needed = (to - from) / maxIntervals;
  const interval =
    TIME_TICK_INTERVALS_SECS.find((seconds) => seconds >= needed) ??
    86400 * Math.ceil(needed / 86400);
  if (startTime === null) {
    // Shorten "5.0s" to "5s", and "2m 00s" to "2m".
    const label = (/** @type {number} */ offset) =>
      formatDuration(offset).replace(/\.0(?=s)|\u00a000.$/, "");
    return multiplesBetween(from, to, interval).map((offset) => ({
      value: offset,
      label: label(offset),
    }));
  }
  const start = toUnixSeconds(startTime);
  const localStart = start + zoneOffsetSecs(start + to);
  return multiplesBetween(from + localStart, to + localStart, interval).map((localTime) => {
    const offset = localTime - localStart;
    // The extra millisecond keeps a rounding error from labelling 10:00:00 as 09:59:59.
    const { day, time } = dateParts(offset + start + 0.001);
    const showsDay = interval >= 86400 || time === "00:00:00";
    return { value: offset, label: showsDay ? day : time.slice(0, interval < 60 ? 8 : 5) };
  });
}

/**
 * Estimates the width in pixels that the labels of a vertical axis need.
 * @param {Tick[]} ticks
 */
function tickLabelWidth(ticks) {
  return 12 + 7 * Math.max(3, ...ticks.map((tick) => tick.label.length));
}

/**
 * The vertical axis: a horizontal line across the chart for each tick, labelled at the left.
 * @type {(ticks: Tick[], y: Scale, left: number, right: number) => VNode}
 */
function gridLines(ticks, y, left, right) {
  const marks = ticks.flatMap(({ value, label }) => [
    h("path", { d: `M${left} ${Math.round(y(value)) + 0.5}H${right}` }),
    h("text.end", { x: left - 8, y: y(value) + 4 }, label),
  ]);
  return h("g.axis", { key: "grid" }, marks);
}

/**
 * The horizontal axis. A tick whose label would run past the chart's right edge is left out.
 * @type {(ticks: Tick[], x: Scale, top: number, chartWidth: number) => VNode}
 */
function bottomAxis(ticks, x, top, chartWidth) {
  const marks = ticks
    .filter(({ value, label }) => x(value) + 3.5 * label.length <= chartWidth)
    .flatMap(({ value, label }) => [
      h("path", { d: `M${Math.round(x(value)) + 0.5} ${top}v5` }),
      h("text.middle", { x: x(value), y: top + 18 }, label),
    ]);
  return h("g.axis", { key: "bottom" }, marks);
}

const TOOLTIP_WIDTH_PX = 230;

/**
 * A tooltip beside the cursor, on whichever side has more room, and never outside the chart.
 * @type {(cursorX: number, chartWidth: number, title: Children, lines: string[]) => VNode}
 */
function chartTooltip(cursorX, chartWidth, title, lines) {
  const isRightHalf = cursorX > chartWidth / 2;
  const preferredLeft = isRightHalf ? cursorX - TOOLTIP_WIDTH_PX - 12 : cursorX + 12;
  const left = clamp(preferredLeft, 0, Math.max(0, chartWidth - TOOLTIP_WIDTH_PX));
  return h(
    "div.tooltip",
    {
      class: isRightHalf ? "right-half" : null,
      "--left": `${left}px`,
      "--width": `${TOOLTIP_WIDTH_PX}px`,
      "aria-hidden": true,
    },
    h("strong", {}, title),
    lines.map((line) => h("span", {}, line)),
  );
}

/**
 * Returns the pointer's distance in pixels from the left edge of the chart that handles the event.
 * @param {PointerEvent} event
 */
function pointerX(event) {
  const chart = /** @type {Element} */ (event.currentTarget);
  return event.clientX - chart.getBoundingClientRect().left;
}

/**
 * A chart whose cursor moves over a list of items.
 * @typedef {object} Slider
 * @property {string} label
 * @property {number} count The number of items.
 * @property {Maybe<number>} cursor The selected item's index, which may be out of range.
 * @property {Maybe<{title: string, lines: string[]}>} description Of the selected item.
 * @property {(index: number, pointerX: number) => number} distanceTo From the pointer, in pixels.
 * @property {(index: Maybe<number>) => void} select
 */

/**
 * Returns the attributes that let the pointer and the keyboard move a chart's cursor. To a screen
 * reader, the chart is then a slider.
 * @type {(slider: Slider) => Attributes}
 */
function sliderAttributes({ label, count, cursor, description, distanceTo, select }) {
  const lastIndex = count - 1;
  const selectedIndex = clamp(cursor ?? lastIndex, 0, lastIndex);
  const selectNearest = (/** @type {PointerEvent} */ event) => {
    const targetX = pointerX(event);
    const distances = Array.from({ length: count }, (_, index) => distanceTo(index, targetX));
    select(distances.indexOf(Math.min(...distances)));
  };
  const longStride = Math.ceil(count / 20);
  return {
    tabindex: 0,
    role: "slider",
    "aria-label": label,
    "aria-valuemin": 0,
    "aria-valuemax": lastIndex,
    "aria-valuenow": selectedIndex,
    "aria-valuetext": description
      ? [description.title, ...description.lines].join(". ")
      : "Nothing selected",
    onpointermove: selectNearest,
    onpointerdown: selectNearest,
    onpointerleave: (/** @type {PointerEvent} */ event) => {
      if (event.pointerType !== "touch") select(null);
    },
    onblur: () => queueMicrotask(() => select(null)),
    onkeydown: keyHandler({
      ArrowLeft: () => select(cursor === null ? selectedIndex : selectedIndex - 1),
      ArrowRight: () => select(selectedIndex + 1),
      ArrowDown: () => select(selectedIndex - longStride),
      ArrowUp: () => select(selectedIndex + longStride),
      Home: () => select(0),
      End: () => select(lastIndex),
    }),
  };
}
