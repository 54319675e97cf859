// Why the job died each time, what that cost, and what it should change.

/** @param {Interruption} interruption */
function causeOf({ reason, node }) {
  return node === null ? word(reason) : `${word(reason)} on ${node}`;
}

/** @type {(job: DetailedJob, index: number) => View} */
function interruptionEntry(job, index) {
  const own = job.interruptions[index];
  const attempt = job.detail.attempts.find((each) => each.interruption === index);
  const isPending = job.pendingInterruption !== null && index === job.interruptions.length - 1;
  const target =
    own.checkpointStep === null
      ? "the last save"
      : own.checkpointStep === 0
        ? "the start"
        : `step ${count(own.checkpointStep)}`;
  const where = dotted(
    own.tInterrupt && moment(own.tInterrupt),
    own.lastStep !== null && `after step ${count(own.lastStep)}`,
    job.profile && `${isPending ? "will go back" : "back"} to ${target}`,
    own.rank !== null && `rank ${own.rank}`,
    own.gpu,
  );
  /** @type {[Category, Maybe<number>][]} */
  const parts = [
    ["lost_work", own.tCh],
    ["reschedule", own.tRe],
    ["resume", own.tRm],
  ];
  const part = (/** @type {[Category, Maybe<number>]} */ [category, seconds]) =>
    seconds !== null &&
    h(
      "span",
      {},
      swatch(category),
      `${duration(seconds)} ${CATEGORIES[category].label.toLowerCase()}`,
    );
  const spent = dotted(
    own.gpuSeconds !== null && `${amount(own.gpuSeconds / 3600)} GPU-hours`,
    money(own.gpuCost, job.currency),
  );
  const number = job.interruptionCount - job.interruptions.length + index + 1;
  const show = attempt && attempt.offset !== null && (() => showInterruption(job, attempt, own));
  return h(
    "li",
    { key: number },
    h(
      "div.entry",
      {},
      h(
        "div",
        {},
        h("h3", {}, h("span.ordinal", {}, count(number)), " ", causeOf(own)),
        h("p.note", {}, where),
      ),
      own.cost !== null &&
        h("p.sum", {}, h("strong", {}, duration(own.cost)), h("span.note", {}, spent)),
    ),
    own.evidence !== null && h("pre.evidence", {}, own.evidence),
    h(
      "div.legend",
      {},
      parts.map(part),
      show &&
        button("Show on timeline", show, {
          class: "link hint",
          "aria-label": `Show on timeline: interruption ${number}`,
        }),
    ),
  );
}

/** @type {(job: DetailedJob) => Child} */
function interruptionsCard(job) {
  if (job.interruptionCount === 0) return null;
  const { byCost } = state.choices;
  const cost = (/** @type {number} */ index) => job.interruptions[index].cost ?? 0;
  const order = [...job.interruptions.keys()].reverse();
  if (byCost) order.sort((a, b) => cost(b) - cost(a));
  const [listed, more] = firstOf("interruptions", order, 5);
  const tools = h(
    "div.group",
    {},
    button("Newest", () => choose({ byCost: false }), { "aria-pressed": !byCost }),
    button("Costliest", () => choose({ byCost: true }), { "aria-pressed": byCost }),
  );
  const causes = job.causes.toSorted((a, b) => b.count - a.count);
  const chips = causes.slice(0, 8).map((own) => {
    const label = own.node === null ? word(own.reason) : `${word(own.reason)} on ${own.node}`;
    return h("span.chip", {}, h("strong", {}, `${count(own.count)}×`), ` ${label}`);
  });
  const unlisted = job.interruptionCount - order.length;
  return card(
    "interruptions",
    "Interruptions",
    order.length > 1 && tools,
    job.interruptionCount > 2 &&
      h(
        "p.chips",
        {},
        chips,
        causes.length > 8 && h("span.note", {}, `and ${causes.length - 8} more`),
      ),
    h(
      "ol.entries",
      {},
      listed.map((index) => interruptionEntry(job, index)),
    ),
    more,
    !more &&
      unlisted > 0 &&
      h("p.note", {}, `The oldest ${count(unlisted)} are kept only as counts.`),
  );
}

/** @type {(job: Job) => Child} */
function adviceCard(job) {
  const entry = (/** @type {Advice} */ own) => {
    const saved = [
      own.savedGpuHours && `${amount(own.savedGpuHours)} GPU-hours`,
      own.savedSeconds && duration(own.savedSeconds),
      own.savedCost && money(own.savedCost, job.currency),
    ].flatMap((text) => text || []);
    const reached = own.goodput !== null && `Goodput would have been ${percent(own.goodput)}`;
    const summary = h(
      "summary.entry",
      {},
      h("span.what", {}, h("strong", {}, own.title), h("span.note", {}, reached)),
      h("span.sum", {}, h("strong", {}, saved[0]), h("span.note", {}, dotted(...saved.slice(1)))),
    );
    const key = dotted(own.kind, own.node);
    return h("li", { key }, h("details", {}, summary, h("p", {}, own.arithmetic)));
  };
  const [listed, more] = firstOf("advice", job.advice, 3);
  const overlap = job.advice.some((own) => own.overlaps.length > 0);
  return (
    job.advice.length > 0 &&
    card(
      "advice",
      "What to fix first",
      h("span.note", {}, "Would have saved"),
      h("ol.entries", {}, listed.map(entry)),
      more,
      overlap &&
        !more &&
        h("p.note", {}, "Some of these save the same time, so they do not add up."),
    )
  );
}
