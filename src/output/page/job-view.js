// The view of one job (`#/jobs/ID`). This file arranges the cards, and builds the headline figures
// and the small cards. The timeline and the other large cards each have a separate file.

/** @param {Job} job */
function goodputFigure(job) {
  const totalTime = job.trainingTime !== null && formatDuration(job.trainingTime);
  if (job.goodput !== null) {
    return headlineFigure(
      "Goodput",
      formatGoodput(job.goodput, job.confidence),
      joinWithDots(
        job.confidence === "estimated" && "Estimate",
        totalTime && `of ${totalTime} was productive`,
      ),
    );
  }
  if (job.status === "Queued")
    return headlineFigure("Goodput", "Unknown", "The job has not started");
  const note = joinWithDots(
    job.productiveTime !== null
      ? "No step has been logged"
      : job.caveats.length > 0 && "See Caveats for why",
    totalTime && `ran for ${totalTime}`,
  );
  return headlineFigure("Goodput", "Unknown", note);
}

/** @param {Job} job */
function stepFigure(job) {
  const { currentStep, totalSteps } = job;
  const note = joinWithDots(
    currentStep === null && job.status !== "Queued" && "No step number found in the log",
    job.usualStepTime !== null && `${formatDuration(job.usualStepTime)} per step`,
    job.timeLeft !== null && `${formatDuration(job.timeLeft)} left`,
    job.loss !== null && `loss ${formatMetric(job.loss)}`,
  );
  if (currentStep === null) return headlineFigure("Step", "Unknown", note);
  const outOfTotal = totalSteps !== null && h("small", {}, ` of\u00a0${formatNumber(totalSteps)}`);
  return headlineFigure("Step", [formatNumber(currentStep), outOfTotal], note);
}

/** @param {Job} job */
function jobFigures(job) {
  const checkpointNote = joinWithDots(
    job.lastCheckpointStep !== null && `last at step ${formatNumber(job.lastCheckpointStep)}`,
    job.avgCheckpointDuration !== null && `${formatDuration(job.avgCheckpointDuration)} each`,
  );
  return h(
    "dl.figures",
    {},
    goodputFigure(job),
    speedFigure(job),
    stepFigure(job),
    job.lostGpuHours !== null &&
      headlineFigure(
        "GPU-hours lost",
        formatAmount(job.lostGpuHours),
        formatSummedCost(job.lostGpuCost, job) ?? `of ${formatAmount(job.gpuHours)} used`,
        goodputRemark(job) && " · outside productive time",
      ),
    headlineFigure(
      "Interruptions",
      formatNumber(job.interruptionCount),
      `in ${pluralize(job.attemptCount, "attempt")}`,
    ),
    headlineFigure("Checkpoints", formatNumber(job.checkpointCount), checkpointNote),
  );
}

/** @type {(job: Job) => Child} */
function breakdownCard(job) {
  const total = job.trainingTime;
  if (job.goodput === null || !total) return null;
  const times = categoryTimes(job);
  const rows = ALL_CATEGORIES.map((category) => {
    const { label, meaning } = CATEGORIES[category];
    const seconds = times[category] ?? 0;
    // These are the limits below which a duration is shown as "0s", and a share as "0.0%".
    const isZero = seconds < 0.005;
    const isTiny = !isZero && seconds / total < 0.0005;
    return h(
      "tr",
      { class: isZero ? "zero" : null, title: meaning },
      h("th", { scope: "row" }, swatch(category), label),
      h("td.number", {}, formatDuration(seconds)),
      h("td.number", {}, isTiny ? "<0.1%" : formatPercent(seconds / total)),
    );
  });
  rows.splice(ALL_CATEGORIES.indexOf("productive") + 1, 0, ...slowPartRows(job));
  return card(
    "breakdown",
    "Where the time went",
    null,
    stackedBar(times),
    h("table", {}, h("tbody", {}, rows)),
  );
}

/**
 * Lists what the log does not show, and what goodput assumed in its place.
 * @type {(job: Job) => Child}
 */
function caveatsCard(job) {
  if (job.caveats.length === 0) return null;
  const items = job.caveats.map((text) => h("li", {}, text));
  return card("caveats", "Caveats", null, h("ul", {}, items));
}

/**
 * Where a job's times came from, by the job's `timeBasis`.
 * @type {Record<string, string>}
 */
const TIME_BASIS_LABELS = {
  runtime: "container runtime's timestamps",
  framework: "timestamps that the job printed",
  reading: "when the agent read each line",
  elapsed: "durations that the job printed",
};

/** @param {Job} job */
function aboutCard(job) {
  const labels = Object.entries(job.labels).map(([name, value]) =>
    h("span.chip", {}, `${name}=${value}`),
  );
  const hasCaveat = (/** @type {string} */ wanted) =>
    job.caveatDetails.some(({ code }) => code === wanted);
  const isDateGuessed = hasCaveat("year_guessed") || hasCaveat("date_guessed");
  return card(
    "about",
    "About",
    null,
    job.description && h("p", {}, job.description),
    factList([
      [
        isDateGuessed ? "Started (date guessed)" : "Started",
        formatTimestamp(job.trainingStartTime),
      ],
      ["Last log line", formatTimestamp(job.lastUpdated)],
      ["Exit code", formatNumber(job.exitCode)],
      ["Queued for", formatDuration(job.queueTime)],
      ["Priority", formatNumber(job.priority)],
      ["Group", job.group],
      ["Account", job.account],
      ["Nodes", formatNameList(job.nodes)],
      [
        "Runtime goodput",
        formatPercent(job.runtimeGoodput),
        "Of the time that the job was running, the share not spent on start-up, resuming, checkpoints or lost work",
      ],
      [
        "Scheduling goodput",
        formatPercent(job.schedulingGoodput),
        "The share of the total time not spent waiting to be started again",
      ],
      ["Time source", TIME_BASIS_LABELS[job.timeBasis]],
      ["Scheduler IDs", formatNameList(job.schedulerIds)],
      ["Job ID", h("code", {}, job.id)],
    ]),
    labels.length > 0 && h("p.chips", {}, labels),
  );
}

/** @param {Job} job */
function jobHeading(job) {
  const summary = joinWithDots(
    job.kind,
    job.profile && `${job.profile} profile`,
    job.model,
    job.gpus !== null && pluralize(job.gpus, "GPU"),
    embeddedReport && !isFinished(job) && "status as of the last log line",
  );
  return h(
    "div.heading",
    {},
    h("h1", { tabindex: -1 }, job.namespace && h("span.note", {}, `${job.namespace}/`), job.name),
    badge(displayedStatus(job)),
    h("p.note", {}, summary),
  );
}

/** @param {Job} job */
function jobNotices(job) {
  const catchingUp =
    job.catchingUp &&
    notice(
      "Catching up",
      "The agent is still reading this job's logs, so its totals may be far too low.",
      job.lastUpdated && h("span.note", {}, ` Read up to ${formatTimestamp(job.lastUpdated)}.`),
    );
  const alerts = job.alertDetails.map(({ alert, since, evidence }) =>
    notice(
      codeLabel(alert),
      evidence,
      since && h("span.note", {}, ` Since ${formatTimestamp(since)}.`),
    ),
  );
  const divergence =
    job.diverged &&
    notice(
      "Training diverged",
      "The loss became NaN or infinite",
      job.divergedStep !== null && ` by step ${formatNumber(job.divergedStep)}`,
      ", and stayed so. The steps since then are lost work, and their checkpoints are unusable. Resume from an earlier one.",
    );
  const reason = estimateReason(job);
  const estimate = reason && notice("Goodput is an estimate", reason);
  return h(
    "div.notices",
    { key: "alerts" },
    divergence,
    catchingUp,
    alerts,
    estimate,
    slowStepsNotice(job),
  );
}

function jobNotFound() {
  const explanation = embeddedReport
    ? "This report has no job with that ID."
    : "This agent has no job with that ID. The job may have finished long ago, or run on another node.";
  return [
    h("div.heading", {}, h("h1", { tabindex: -1 }, "Job not found")),
    emptyState(
      "This job is not listed",
      h("p", {}, explanation),
      h("p", {}, h("a", { href: "#/" }, "See all jobs")),
    ),
  ];
}

/** @returns {Children} Null while loading. */
function jobView() {
  const { job } = state;
  if (job === undefined) return null;
  if (job === null) return jobNotFound();
  const { metric, metricCursor, isLogScale } = state.viewState;
  const metricInputs = [
    job,
    metric,
    metricCursor,
    isLogScale,
    state.chartWidths.metric,
    state.isUtc,
  ];
  const stepTimeInputs = [
    job,
    state.viewState.stepTimeCursor,
    state.viewState.listLengths,
    state.chartWidths["step-time"],
    state.isUtc,
  ];
  // The caveats explain a missing timeline, so in that case they move up beside it.
  const hasTimeline = job.detail.timeline.length > 0;
  return [
    jobHeading(job),
    jobNotices(job),
    jobFigures(job),
    h(
      "div.columns",
      { key: "top" },
      timelineCard(job),
      hasTimeline ? breakdownCard(job) : caveatsCard(job),
    ),
    h(
      "div.columns.card-stacks",
      { key: "rest" },
      h(
        "div",
        {},
        adviceCard(job),
        memoize("step-time", stepTimeInputs, () => stepTimeCard(job)),
        interruptionsCard(job),
        jobTablesCard(job),
      ),
      h(
        "div",
        {},
        memoize("metric", metricInputs, () => metricCard(job)),
        speedCard(job),
        jobGpusCard(job),
        hasTimeline && caveatsCard(job),
        aboutCard(job),
      ),
    ),
  ];
}
