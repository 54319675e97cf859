// One captured value against the step: the loss, unless the reader picks another.

/** @typedef {{at: number, value: Maybe<number>, sample: Sample, isEvaluation: boolean}} Dot */

/** @param {Detail} detail Gives the names that have a curve, the most telling first. */
function curveNames({ samples, evaluations }) {
  const names = new Set([...samples, ...evaluations].flatMap((own) => Object.keys(own.values)));
  const first = ["loss", "hyperopt_trial_best_loss"].filter((name) => names.has(name));
  return [...new Set([...first, ...[...names].sort()])];
}

/** @type {(detail: Detail, name: string) => {dots: Dot[], unit: string}} */
function dotsOf({ samples, evaluations }, name) {
  /** @type {(all: Sample[], name: string, isEvaluation: boolean) => Dot[]} */
  const having = (all, name, isEvaluation) => {
    // Without steps, each is counted on from the last that stands.
    let [kept, at] = [0, 0];
    const own = all.filter((sample) => Object.hasOwn(sample.values, name));
    return own.map((sample, index) => {
      const goesOn = sample.lost && sample.attempt === own[index - 1]?.attempt;
      at = (goesOn ? at : kept) + 1;
      if (!sample.lost) kept = at;
      return { at, value: sample.values[name], sample, isEvaluation };
    });
  };
  const trained = having(samples, name, false);
  const heldOut = name === "loss" ? "validation_loss" : trained.length === 0 && name;
  const dots = [...trained, ...(heldOut ? having(evaluations, heldOut, true) : [])];
  const numbered = dots.filter((dot) => dot.sample.step !== null);
  return 2 * numbered.length >= dots.length
    ? { dots: numbered.map((dot) => ({ ...dot, at: dot.sample.step ?? 0 })), unit: "Step" }
    : { dots: trained.length > 0 ? trained : dots, unit: "Sample" };
}

/** @type {(dots: Dot[], x: Scale, y: Scale) => View} */
function curveMarks(dots, x, y) {
  const paths = { kept: "", lost: "", keptDots: "", lostDots: "", gaps: "" };
  const line = dots.filter((dot) => !dot.isEvaluation);
  // Work that stands is one line across attempts. Each rollback's is a line of its own.
  for (const isLost of [false, true]) {
    /** @type {Dot | undefined} */
    let before;
    for (const dot of line.filter((own) => own.sample.lost === isLost)) {
      const isJoined = !isLost || before?.sample.attempt === dot.sample.attempt;
      if (dot.value === null) paths.gaps += `M${point(x(dot.at), 6)}v8`;
      else {
        const spot = point(x(dot.at), y(dot.value));
        const goesOn = before && before.value !== null && before.at < dot.at && isJoined;
        paths[isLost ? "lost" : "kept"] += goesOn ? `L${spot}` : `M${spot}h0.01`;
      }
      before = dot;
    }
  }
  const evaluations = dots.filter((dot) => dot.isEvaluation);
  for (const { at, value, sample } of evaluations) {
    if (value === null) continue;
    paths[sample.lost ? "lostDots" : "keptDots"] += `M${point(x(at), y(value))}h0.01`;
  }
  return h(
    "g",
    { key: "curve", class: evaluations.length > 60 ? "dense" : null },
    h("path.thrown", { d: paths.lost }),
    h("path.trace", { d: paths.kept, class: line.length === 1 ? "dot" : null }),
    h("path.cross", { d: paths.gaps }),
    h("path.dot.abandoned", { d: paths.lostDots }),
    h("path.dot", { d: paths.keptDots }),
  );
}

/** @type {(values: number[], isLog: boolean) => {low: number, high: number, ticks: Tick[]}} */
function valueAxis(values, isLog) {
  const placed = values.length === 0 ? [0] : isLog ? values.map(Math.log10) : values;
  const [least, most] = [Math.min(...placed), Math.max(...placed)];
  const margin = 0.06 * (most - least) || 0.1 * Math.abs(most) || 1;
  const [low, high] = [least - margin, most + margin];
  let marks = isLog ? roundNumbers(10 ** low, 10 ** high, 5) : roundNumbers(low, high, 5);
  if (isLog && high - low > 0.7) {
    const powers = roundNumbers(Math.floor(low), high, 6, 1).map((power) => 10 ** power);
    marks = powers.flatMap((own) => (high - low > 2.5 ? [own] : [own, 2 * own, 5 * own]));
  }
  const ticks = marks.map((own) => ({ at: isLog ? Math.log10(own) : own, label: reading(own) }));
  return { low, high, ticks: ticks.filter(({ at }) => at >= low && at <= high) };
}

/** @type {(name: string, dots: Dot[], unit: string, isLog: boolean) => View} */
function curveChart(name, dots, unit, isLog) {
  const width = state.widths.curve ?? 400;
  const { low, high, ticks } = valueAxis(
    dots.flatMap((dot) => dot.value ?? []),
    isLog,
  );
  const [left, right, top, floor] = [labelWidth(ticks), width - 6, 8, 190];
  const sorted = dots.toSorted((a, b) => a.at - b.at);
  const [from, to] = [sorted[0].at, sorted[sorted.length - 1].at];
  const [x, level] = [scale(from, to, left + 4, right), scale(low, high, floor, top)];
  const y = (/** @type {number} */ value) => level(isLog ? Math.log10(value) : value);
  const steps = roundNumbers(from, to, (right - left) / 70, 1);

  const index = clamp(state.choices.curveCursor ?? sorted.length, 0, sorted.length - 1);
  const dot = state.choices.curveCursor === null ? null : sorted[index];
  const label = dot?.isEvaluation && name === "loss" ? "validation_loss" : name;
  const title = `${label} ${reading(dot?.value)}`;
  const lines = [
    dotted(
      `${unit} ${count(dot?.at ?? 0)}`,
      dot?.sample.attempt ? `attempt ${dot.sample.attempt}` : "",
    ),
    dotted(
      dot?.sample.timestamp && moment(dot.sample.timestamp),
      dot?.sample.lost && "thrown away",
    ),
  ].filter(Boolean);
  const visit = (/** @type {number} */ curveCursor) => () => choose({ curveCursor });
  const nearest = (/** @type {PointerEvent} */ event) => {
    const at = pointerX(event);
    const distances = sorted.map((own) => Math.abs(x(own.at) - at) - 2 * Number(own.isEvaluation));
    choose({ curveCursor: distances.indexOf(Math.min(...distances)) });
  };
  const stride = Math.ceil(sorted.length / 20);
  return h(
    "div.chart",
    {
      "data-measure": "curve",
      tabindex: 0,
      role: "slider",
      "aria-label": `Sample of ${name}`,
      "aria-valuemin": 0,
      "aria-valuemax": sorted.length - 1,
      "aria-valuenow": index,
      "aria-valuetext": dot ? [title, ...lines].join(". ") : "No sample chosen",
      onpointermove: nearest,
      onpointerdown: nearest,
      onpointerleave: (/** @type {PointerEvent} */ event) => {
        if (event.pointerType !== "touch") choose({ curveCursor: null });
      },
      onblur: () => queueMicrotask(() => choose({ curveCursor: null })),
      onkeydown: onKeys({
        ArrowLeft: visit(dot ? index - 1 : index),
        ArrowRight: visit(index + 1),
        ArrowDown: visit(index - stride),
        ArrowUp: visit(index + stride),
        Home: visit(0),
        End: visit(sorted.length - 1),
      }),
    },
    h(
      "svg",
      { width, height: floor + 24, "aria-hidden": true },
      gridLines(ticks, level, left, right),
      bottomAxis(
        steps.map((at) => ({ at, label: count(at) })),
        x,
        floor,
        width,
      ),
      curveMarks(dots, x, y),
      dot && h("path.cursor", { d: `M${point(x(dot.at), top)}V${floor}` }),
      dot && dot.value !== null && h("circle.ring", { cx: x(dot.at), cy: y(dot.value), r: 4 }),
    ),
    dot && tooltip(x(dot.at), width, title, lines),
  );
}

/** @type {(job: DetailedJob) => Child} */
function curveCard({ detail }) {
  const names = curveNames(detail);
  const name = names.find((own) => own === state.choices.curve) ?? names.at(0);
  if (name === undefined) return null;
  const { dots, unit } = dotsOf(detail, name);
  const isPositive = dots.every(({ value }) => value === null || value > 0);
  const isLog = isPositive && state.choices.isLogScale;
  const onchange = (/** @type {{target: HTMLSelectElement}} */ { target }) =>
    choose({ curve: target.value, curveCursor: null });
  const options = names.map((own) => h("option", { value: own }, own));
  const tools = [
    names.length > 1 &&
      h("select", { "aria-label": "Value to draw", value: name, onchange }, options),
    isPositive &&
      button("Log", () => choose({ isLogScale: !isLog }), {
        "aria-pressed": isLog,
        title: "Logarithmic scale",
      }),
  ];
  /** @type {[string, string, (dot: Dot) => boolean][]} */
  const kinds = [
    ["stroke.productive", "Training", (dot) => !dot.isEvaluation],
    ["disc", "Validation", (dot) => dot.isEvaluation],
    ["stroke.lost_work", "Thrown away", (dot) => dot.sample.lost],
    ["tick", "Not finite", (dot) => dot.value === null],
  ];
  const legend = kinds
    .filter(([, , fits]) => dots.some(fits))
    .map(([symbol, label]) => h("span", {}, h(`span.symbol.${symbol}`), label));
  return card(
    "curve",
    name === "loss" ? "Loss" : "Curve",
    tools,
    curveChart(name, dots, unit, isLog),
    h("footer.legend", {}, legend, h("span.hint", {}, `By ${unit.toLowerCase()}`)),
  );
}
