// The "Interruptions" card: why the job stopped each time, and what that cost.

/** How many of the most frequent causes are summarised above the list. */
const MAX_CAUSE_CHIPS = 8;

/**
 * Describes the point that training goes back to after an interruption.
 * @param {Interruption} interruption
 */
function rollbackTarget({ checkpointStep }) {
  if (checkpointStep === null) return "the last checkpoint";
  return checkpointStep === 0 ? "the start" : `step ${formatNumber(checkpointStep)}`;
}

/** Says where else to look when the log does not explain an interruption. */
function unknownCauseHelp() {
  return h(
    "p.note",
    {},
    "The log does not say why the job stopped. The scheduler may know: try ",
    h("code", {}, "kubectl describe pod POD"),
    " or ",
    h("code", {}, "sacct -j JOB_ID"),
    ".",
  );
}

/**
 * Says why the missing ranks are named, and on which nodes they are if no single one is to blame.
 * @param {Interruption} interruption
 */
function missingRanksNote({ missingRanks, missingRanksEvidence, node }) {
  if (!missingRanksEvidence) return null;
  const nodes = [...new Set(missingRanks.flatMap((missing) => missing.node ?? []))];
  const where = node === null && nodes.length > 0 ? ` See ${nodes.join(", ")}.` : "";
  return h("p", {}, missingRanksEvidence + where);
}

/** @type {(job: DetailedJob, index: number) => VNode} */
function interruptionEntry(job, index) {
  const interruption = job.interruptions[index];
  const { tInterrupt, lastStep, rank, gpu, cost, gpuSeconds, gpuCost, reason, evidence } =
    interruption;
  // The list may have lost its oldest entries, so number from the end.
  const number = job.interruptionCount - job.interruptions.length + index + 1;
  const isPending = job.pendingInterruption !== null && index === job.interruptions.length - 1;
  const circumstances = joinWithDots(
    tInterrupt && formatTimestamp(tInterrupt),
    lastStep !== null && `after step ${formatNumber(lastStep)}`,
    // With no profile, neither steps nor checkpoints were recognised, so the rollback is unknown.
    job.profile &&
      `${isPending ? "will roll back" : "rolled back"} to ${rollbackTarget(interruption)}`,
    rank !== null && `rank ${rank}`,
    gpu,
  );
  const gpuCostText = joinWithDots(
    gpuSeconds !== null && `${formatAmount(gpuSeconds / 3600)} GPU-hours`,
    formatMoney(gpuCost, job.currency),
  );
  /** @type {(category: Category, seconds: Maybe<number>) => Child} */
  const costPart = (category, seconds) =>
    seconds !== null &&
    h(
      "span",
      { title: CATEGORIES[category].meaning },
      swatch(category),
      `${formatDuration(seconds)} ${CATEGORIES[category].label.toLowerCase()}`,
    );
  const attempt = job.detail.attempts.find((candidate) => candidate.interruption === index);
  const timelineLink =
    attempt &&
    attempt.offset !== null &&
    button("Show on timeline", () => showInterruptionOnTimeline(job, attempt, interruption), {
      class: "link hint",
      "aria-label": `Show on timeline: interruption ${number}`,
    });
  return h(
    "li",
    { key: number },
    h(
      "div.entry",
      {},
      h(
        "div",
        {},
        h(
          "h3",
          {},
          h("span.ordinal", {}, `#${formatNumber(number)}`),
          " ",
          causeLabel(interruption),
        ),
        h("p.note", {}, circumstances),
      ),
      cost !== null &&
        h(
          "p.entry-total",
          {},
          h("strong", {}, `${formatDuration(cost)} lost`),
          h("span.note", {}, gpuCostText),
        ),
    ),
    missingRanksNote(interruption),
    evidence !== null ? codeBlock(evidence) : reason === "unknown" && unknownCauseHelp(),
    h(
      "div.legend",
      {},
      costPart("lost_work", interruption.tCh),
      costPart("stall", interruption.tStall || null),
      costPart("reschedule", interruption.tRe),
      costPart("resume", interruption.tRm),
      timelineLink,
    ),
  );
}

/**
 * Summarises the most frequent causes, as in "12× Out of memory".
 * @param {Job} job
 */
function causeChips(job) {
  const causes = job.causes.toSorted((a, b) => b.count - a.count);
  const chips = causes
    .slice(0, MAX_CAUSE_CHIPS)
    .map((cause) =>
      h("span.chip", {}, h("strong", {}, `${formatNumber(cause.count)}×`), ` ${causeLabel(cause)}`),
    );
  const hiddenCount = causes.length - MAX_CAUSE_CHIPS;
  return h("p.chips", {}, chips, hiddenCount > 0 && h("span.note", {}, `and ${hiddenCount} more`));
}

/** @type {(job: DetailedJob) => Child} */
function interruptionsCard(job) {
  if (job.interruptionCount === 0) return null;
  const byCost = state.viewState.sortInterruptionsByCost;
  const costAt = (/** @type {number} */ index) => job.interruptions[index].cost ?? 0;
  const indexes = [...job.interruptions.keys()].reverse();
  if (byCost) indexes.sort((a, b) => costAt(b) - costAt(a));
  const { visible, showMore } = paginate("interruptions", indexes, 5);
  const entries = visible.map((index) => interruptionEntry(job, index));
  const sortButtons = h(
    "div.button-group",
    {},
    button("Newest", () => updateViewState({ sortInterruptionsByCost: false }), {
      "aria-pressed": !byCost,
    }),
    button("Costliest", () => updateViewState({ sortInterruptionsByCost: true }), {
      "aria-pressed": byCost,
    }),
  );
  const unlistedCount = job.interruptionCount - indexes.length;
  return card(
    "interruptions",
    "Interruptions",
    indexes.length > 1 && sortButtons,
    job.interruptionCount > 2 && causeChips(job),
    h("ol.entries", {}, entries),
    showMore,
    !showMore &&
      unlistedCount > 0 &&
      h(
        "p.note",
        {},
        `The totals include ${pluralize(unlistedCount, "older interruption")} whose details are no longer kept.`,
      ),
  );
}
