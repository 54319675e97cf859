// One job: its headline figures, and the cards around its timeline.

/** @type {(label: string, value: Children, ...notes: Children[]) => View} */
function figure(label, value, ...notes) {
  return h("div", {}, h("dt", {}, label), h("dd.value", {}, value), h("dd.note", {}, ...notes));
}

/** @param {Job} job */
function figures(job) {
  const { currentStep: step, totalSteps: total, lostGpuHours: lost } = job;
  const unit = (/** @type {string} */ text) => h("small", {}, ` ${text}`);
  const saves = dotted(
    job.lastCheckpointStep !== null && `last at step ${count(job.lastCheckpointStep)}`,
    job.avgCheckpointDuration !== null && `${duration(job.avgCheckpointDuration)} each`,
  );
  return h(
    "dl.figures",
    {},
    figure(
      "Goodput",
      job.goodput === null ? "Unknown" : percent(job.goodput),
      job.trainingTime !== null && `of ${duration(job.trainingTime)}`,
    ),
    figure(
      "Step",
      step === null ? "Unknown" : [count(step), total !== null && unit(`of\u00a0${count(total)}`)],
      dotted(
        job.usualStepTime !== null && `${duration(job.usualStepTime)} a step`,
        job.timeLeft !== null && `${duration(job.timeLeft)} left`,
        job.loss !== null && `loss ${reading(job.loss)}`,
      ),
    ),
    lost !== null &&
      figure(
        "GPU-hours lost",
        amount(lost),
        money(job.lostGpuCost, job.currency) ?? `of ${amount(job.gpuHours)}`,
      ),
    figure(
      "Interruptions",
      count(job.interruptionCount),
      `in ${plural(job.attemptCount, "attempt")}`,
    ),
    figure("Checkpoints", count(job.checkpointCount), saves),
  );
}

/** @type {(job: Job) => Child} */
function breakdownCard(job) {
  const [times, total] = [timesOf(job), job.trainingTime];
  if (job.goodput === null || !total) return null;
  const row = (/** @type {Category} */ category) => {
    const [{ label, meaning }, seconds] = [CATEGORIES[category], times[category] ?? 0];
    return h(
      "tr",
      { class: seconds < 0.005 ? "none" : null, title: meaning },
      h("th", { scope: "row" }, swatch(category), label),
      h("td.number", {}, duration(seconds)),
      h(
        "td.number",
        {},
        seconds >= 0.005 && seconds / total < 0.0005 ? "<0.1%" : percent(seconds / total),
      ),
    );
  };
  return card(
    "breakdown",
    "Where the time went",
    null,
    stackedBar(times),
    h("table", {}, h("tbody", {}, ALL_CATEGORIES.map(row))),
  );
}

/** @param {Job} job */
function aboutCard(job) {
  /** @type {Record<string, string>} */
  const clocks = {
    runtime: "the runtime's stamps",
    framework: "the job's own stamps",
    reading: "when each line was read",
    elapsed: "printed durations",
  };
  const labels = Object.entries(job.labels).map(([name, value]) =>
    h("span.chip", {}, `${name}=${value}`),
  );
  return card(
    "about",
    "About",
    null,
    job.description && h("p", {}, job.description),
    facts([
      ["Started", moment(job.trainingStartTime)],
      ["Last line", moment(job.lastUpdated)],
      ["Exit code", count(job.exitCode)],
      ["Queued for", duration(job.queueTime)],
      ["Priority", count(job.priority)],
      ["Group", job.group],
      ["Account", job.account],
      ["Nodes", some(job.nodes)],
      ["TFLOP/s per GPU", count(job.avgTflopsPerGpu)],
      ["Runtime goodput", percent(job.runtimeGoodput)],
      ["Scheduling goodput", percent(job.schedulingGoodput)],
      ["Timed by", clocks[job.timeBasis]],
      ["Scheduler's ids", some(job.schedulerIds)],
      ["Id", h("code", {}, job.id)],
    ]),
    labels.length > 0 && h("p.chips", {}, labels),
  );
}

/** @returns {Children} */
function jobView() {
  const { job } = state;
  if (job === undefined) return null;
  if (job === null) {
    return [
      h("div.heading", {}, h("h1", { tabindex: -1 }, "No such job")),
      emptyState(
        "This job is not listed",
        h("p", {}, "It may have finished long ago, or be known to another agent."),
        h("p", {}, h("a", { href: "#/" }, "See all jobs")),
      ),
    ];
  }
  const { curve, curveCursor, isLogScale } = state.choices;
  const size = job.gpus !== null && plural(job.gpus, "GPU");
  const alerts = job.alertDetails.map(({ alert, since, evidence }) =>
    notice(word(alert), evidence, since && h("span.note", {}, ` Since ${moment(since)}.`)),
  );
  const catchingUp =
    job.catchingUp &&
    notice(
      "Catching up",
      "The agent is still reading this job's logs, so its totals may be far too low.",
      job.lastUpdated && h("span.note", {}, ` Read up to ${moment(job.lastUpdated)}.`),
    );
  // With no timeline, they are what the reader needs first.
  const hasTimeline = job.detail.timeline.length > 0;
  const caveats =
    job.caveats.length > 0 &&
    card(
      "caveats",
      "Caveats",
      null,
      h(
        "ul",
        {},
        job.caveats.map((text) => h("li", {}, text)),
      ),
    );
  return [
    h(
      "div.heading",
      {},
      h("h1", { tabindex: -1 }, job.namespace && h("span.note", {}, `${job.namespace}/`), job.name),
      statusBadge(job),
      h(
        "p.note",
        {},
        dotted(
          job.kind,
          job.profile,
          job.model,
          size,
          embedded && !isOver(job) && "as of its last line",
        ),
      ),
    ),
    h("div.notices", { key: "alerts" }, catchingUp, alerts),
    figures(job),
    h("div.columns", { key: "top" }, timelineCard(job), hasTimeline ? breakdownCard(job) : caveats),
    h(
      "div.columns.stacks",
      { key: "rest" },
      h("div", {}, adviceCard(job), interruptionsCard(job), recordsCard(job)),
      h(
        "div",
        {},
        memo("curve", [job, curve, curveCursor, isLogScale, state.widths.curve, state.isUtc], () =>
          curveCard(job),
        ),
        gpusCard(job),
        hasTimeline && caveats,
        aboutCard(job),
      ),
    ),
  ];
}
