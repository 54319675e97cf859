// Scales, ticks and tooltips, for the charts.

/** @typedef {(value: number) => number} Scale */
/** @typedef {{at: number, label: string}} Tick */

/** @type {(from: number, to: number, start: number, end: number) => Scale} */
function scale(from, to, start, end) {
  const slope = to === from ? 0 : (end - start) / (to - from);
  return (value) => start + (value - from) * slope;
}

/** @type {(value: number, least: number, most: number) => number} */
function clamp(value, least, most) {
  return Math.min(Math.max(value, least), most);
}

/** @type {(x: number, y: number) => string} */
function point(x, y) {
  return `${x.toFixed(1)} ${y.toFixed(1)}`;
}

/** @type {(left: number, right: number, top: number, bottom: number) => string} */
function box(left, right, top, bottom) {
  return `M${point(left, top)}H${right.toFixed(1)}V${bottom.toFixed(1)}H${left.toFixed(1)}Z`;
}

/** @type {(from: number, to: number, gap: number) => number[]} */
function multiples(from, to, gap) {
  const first = Math.ceil(from / gap);
  const length = clamp(Math.floor(to / gap) - first + 1, 0, 100) || 0;
  return Array.from({ length }, (_, index) => (first + index) * gap);
}

/** @type {(from: number, to: number, most: number, finest?: number) => number[]} */
function roundNumbers(from, to, most, finest = 0) {
  const least = Math.max((to - from) / most, finest);
  const power = 10 ** Math.floor(Math.log10(least));
  return multiples(from, to, power * ([1, 2, 5].find((own) => own * power >= least) ?? 10));
}

const TIME_GAPS = [
  ...[1, 2, 5, 10, 15, 30].flatMap((own) => [own, 60 * own]),
  ...[1, 2, 3, 6, 12, 24, 48, 168, 336, 672].map((hours) => 3600 * hours),
].sort((a, b) => a - b);

/**
 * At round times of day, or with no date at round times since the first line.
 * @type {(from: number, to: number, start: Maybe<string>, most: number) => Tick[]}
 */
function timeTicks(from, to, start, most) {
  const least = (to - from) / most;
  const gap = TIME_GAPS.find((own) => own >= least) ?? 86400 * Math.ceil(least / 86400);
  if (start === null) {
    const label = (/** @type {number} */ at) => duration(at).replace(/\.0(?=s)|\u00a000.$/, "");
    return multiples(from, to, gap).map((at) => ({ at, label: label(at) }));
  }
  const origin = unixSeconds(start);
  const shift = origin + zoneOffset(origin + to);
  return multiples(from + shift, to + shift, gap).map((local) => {
    const { day, time } = calendar(local - shift + origin + 0.001);
    const isDay = gap >= 86400 || time === "00:00:00";
    return { at: local - shift, label: isDay ? day : time.slice(0, gap < 60 ? 8 : 5) };
  });
}

/** @param {Tick[]} ticks Gives the room that their labels need. */
function labelWidth(ticks) {
  return 12 + 7 * Math.max(3, ...ticks.map((tick) => tick.label.length));
}

/** @type {(ticks: Tick[], y: Scale, left: number, right: number) => View} */
function gridLines(ticks, y, left, right) {
  const line = (/** @type {Tick} */ { at, label }) => [
    h("path", { d: `M${left} ${Math.round(y(at)) + 0.5}H${right}` }),
    h("text.end", { x: left - 8, y: y(at) + 4 }, label),
  ];
  return h("g.axis", { key: "grid" }, ticks.flatMap(line));
}

/** @type {(ticks: Tick[], x: Scale, y: number, width: number) => View} */
function bottomAxis(ticks, x, y, width) {
  const fitting = ticks.filter(({ at, label }) => x(at) + 3.5 * label.length <= width);
  const mark = (/** @type {Tick} */ { at, label }) => [
    h("path", { d: `M${Math.round(x(at)) + 0.5} ${y}v5` }),
    h("text.middle", { x: x(at), y: y + 18 }, label),
  ];
  return h("g.axis", { key: "bottom" }, fitting.flatMap(mark));
}

/**
 * Beside the cursor, on whichever side has more room, and never outside the chart.
 * @type {(x: number, width: number, title: Children, lines: string[]) => View}
 */
function tooltip(x, width, title, lines) {
  const own = 230;
  const left = clamp(x > width / 2 ? x - own - 12 : x + 12, 0, Math.max(0, width - own));
  return h(
    "div.tooltip",
    {
      class: x > width / 2 ? "late" : null,
      "--left": `${left}px`,
      "--width": `${own}px`,
      "aria-hidden": true,
    },
    h("strong", {}, title),
    lines.map((line) => h("span", {}, line)),
  );
}

/** @param {PointerEvent} event Gives its distance from the left of the chart. */
function pointerX(event) {
  const chart = /** @type {Element} */ (event.currentTarget);
  return event.clientX - chart.getBoundingClientRect().left;
}

/** @param {Record<string, () => void>} actions By the name of their key. */
function onKeys(actions) {
  return (/** @type {KeyboardEvent} */ event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || !Object.hasOwn(actions, event.key))
      return;
    event.preventDefault();
    actions[event.key]();
  };
}
