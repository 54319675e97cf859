// The "What to fix first" card: the changes that would have saved the job the most, as the agent
// ranks them.

/**
 * One piece of advice with its savings. Opening it shows how they were calculated.
 * @type {(advice: Advice, job: Job) => VNode}
 */
function adviceEntry(advice, job) {
  const [mainSaving, ...otherSavings] = [
    advice.savedGpuHours && `${formatAmount(advice.savedGpuHours)} GPU-hours`,
    advice.savedSeconds && formatDuration(advice.savedSeconds),
    advice.savedCost && formatSummedCost(advice.savedCost, job),
  ].flatMap((text) => text || []);
  // Faster steps shorten the job, but they lower the productive share of what is left.
  const improvedGoodput =
    advice.goodput !== null &&
    (advice.goodput > (job.goodput ?? 0)
      ? `Goodput would have been ${formatPercent(advice.goodput)}`
      : "The job would have been shorter, with no gain in goodput");
  const summary = h(
    "summary.entry",
    {},
    h("span.advice-title", {}, h("strong", {}, advice.title), h("span.note", {}, improvedGoodput)),
    h(
      "span.entry-total",
      {},
      h("strong", {}, mainSaving),
      h("span.note", {}, joinWithDots(...otherSavings)),
    ),
  );
  const key = joinWithDots(advice.kind, advice.node);
  return h("li", { key }, h("details", {}, summary, h("p", {}, advice.arithmetic)));
}

/** @type {(job: Job) => Child} */
function adviceCard(job) {
  if (job.advice.length === 0) return null;
  const { visible, showMore } = paginate("advice", job.advice, 3);
  const entries = visible.map((advice) => adviceEntry(advice, job));
  const savingsOverlap = job.advice.some((advice) => advice.overlaps.length > 0);
  return card(
    "advice",
    "What to fix first",
    h("span.note", {}, "Would have saved"),
    h("ol.entries", {}, entries),
    showMore,
    savingsOverlap &&
      !showMore &&
      h(
        "p.note",
        {},
        "Some of these changes recover the same lost time, so their savings do not add up.",
      ),
  );
}
