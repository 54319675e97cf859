// The list of jobs (`#/`), with search, filters and sorting. By default, jobs that need attention
// come first.

/** The selector for the link in each row of the list. */
const JOB_LINKS = ".jobs tbody a";

/**
 * Whether a job has ended for good. A job that is catching up may have restarted later in its log.
 * @param {Job} job
 */
function isFinished(job) {
  return !job.catchingUp && (job.status === "Succeeded" || job.status === "Failed");
}

/** @param {Job} job */
function needsAttention(job) {
  const awaitsRestart = job.status === "PendingRestart" && !job.catchingUp;
  return !isFinished(job) && (job.alertDetails.length > 0 || awaitsRestart);
}

/**
 * The filter buttons, by label.
 * @type {Record<string, (job: Job) => boolean>}
 */
const JOB_FILTERS = {
  All: () => true,
  "Need attention": needsAttention,
  Active: (job) => !isFinished(job),
  Finished: isFinished,
};

/** @param {Job} job */
function fractionComplete({ currentStep, totalSteps }) {
  return currentStep !== null && totalSteps ? currentStep / totalSteps : null;
}

/**
 * Orders jobs for the "Status" column: in need of attention, active, failed, succeeded.
 * @param {Job} job
 */
function statusRank(job) {
  if (needsAttention(job)) return 0;
  if (!isFinished(job)) return 1;
  return job.status === "Failed" ? 2 : 3;
}

/** @type {(job: Job) => Children} */
function goodputCell(job) {
  if (job.goodput === null) return h("span.note", {}, "Unknown");
  const remark = goodputRemark(job);
  return [
    h(
      "div",
      {},
      h("strong", {}, formatGoodput(job.goodput, job.confidence)),
      stackedBar(categoryTimes(job)),
    ),
    job.confidence === "estimated" && h("p.note", { title: estimateReason(job) }, "Estimate"),
    remark && h("p.warning", {}, `Includes ${remark.text}`),
  ];
}

/**
 * A column that the list can be sorted by. The first click sorts in ascending order of `sortKey`,
 * unless `startsDescending` is set.
 * @typedef {Column<Job> & {sortKey: (job: Job) => Maybe<number | string>, startsDescending?: boolean}} JobColumn
 */

/** @type {JobColumn[]} */
const JOB_COLUMNS = [
  {
    title: "Job",
    class: "name",
    sortKey: qualifiedName,
    cell: (job) => [
      h("a", { href: jobHref(job) }, job.name),
      h("p.note", {}, joinWithDots(job.namespace, job.group, job.profile)),
    ],
  },
  {
    title: "Status",
    class: "status",
    sortKey: statusRank,
    cell: (job) => {
      // "Stalled" is both a status and an alert, and is shown only once.
      const alerts = job.alertDetails
        .map(({ alert }) => codeLabel(alert))
        .filter((label) => label !== job.status);
      if (job.diverged) alerts.unshift("Diverged");
      return [
        badge(displayedStatus(job)),
        alerts.length > 0 && h("p.warning", {}, alerts.join(", ")),
      ];
    },
  },
  {
    title: "Goodput",
    class: "goodput",
    sortKey: (job) => job.goodput,
    cell: goodputCell,
  },
  {
    title: "Step",
    class: "step number",
    sortKey: fractionComplete,
    startsDescending: true,
    cell: (job) => {
      const step = formatNumber(job.currentStep);
      const fraction = fractionComplete(job);
      if (fraction === null) return step;
      return [
        step,
        h("span.note", {}, ` of ${formatNumber(job.totalSteps)}`),
        progressBar(fraction),
      ];
    },
  },
  {
    title: "Total time",
    class: "time number",
    sortKey: (job) => job.trainingTime,
    startsDescending: true,
    cell: (job) => formatDuration(job.trainingTime),
  },
  {
    title: "Interruptions",
    class: "interruption-count number",
    sortKey: (job) => job.interruptionCount,
    startsDescending: true,
    cell: (job) => formatNumber(job.interruptionCount),
  },
  {
    title: "GPUs",
    class: "gpu-count number",
    sortKey: (job) => job.gpus,
    startsDescending: true,
    cell: ({ gpus }) => formatNumber(gpus, Number.isInteger(gpus) ? 0 : 2),
  },
  {
    title: "GPU-hours lost",
    class: "lost-gpu-hours number",
    sortKey: (job) => job.lostGpuHours,
    startsDescending: true,
    cell: (job) => [
      formatAmount(job.lostGpuHours),
      h("p.note", {}, formatSummedCost(job.lostGpuCost, job)),
    ],
  },
];

/**
 * Whether every word of the search occurs somewhere in the job's names, status, labels or nodes.
 * @type {(job: Job, search: string) => boolean}
 */
function matchesSearch(job, search) {
  const labels = Object.entries(job.labels).map((pair) => pair.join("="));
  const names = [
    qualifiedName(job),
    job.id,
    codeLabel(displayedStatus(job)),
    job.profile,
    job.model,
    job.group,
    job.kind,
  ];
  const text = [...names, ...labels, ...job.nodes, ...job.schedulerIds].join(" ").toLowerCase();
  const words = search.toLowerCase().split(/\s+/);
  return words.every((word) => text.includes(word));
}

/** @param {JobColumn} column */
function sortsAscending(column) {
  return Boolean(column.startsDescending) === state.jobList.isReversed;
}

/**
 * Sorts jobs by the selected column. Unknown values come last in either direction. Ties go to the
 * job with more GPUs, and then by name.
 * @param {Job[]} jobs
 */
function sortJobs(jobs) {
  const column =
    JOB_COLUMNS.find(({ title }) => title === state.jobList.sortColumn) ?? JOB_COLUMNS[0];
  const direction = sortsAscending(column) ? 1 : -1;
  const collator = new Intl.Collator("en", { numeric: true });
  return jobs.toSorted((a, b) => {
    const keyA = column.sortKey(a);
    const keyB = column.sortKey(b);
    const keyOrder =
      typeof keyA === "string" ? collator.compare(keyA, `${keyB}`) : Number(keyA) - Number(keyB);
    return (
      Number(keyA === null) - Number(keyB === null) ||
      direction * keyOrder ||
      (b.gpus ?? 0) - (a.gpus ?? 0) ||
      collator.compare(qualifiedName(a), qualifiedName(b))
    );
  });
}

/** @param {Job[]} jobs */
function jobsTable(jobs) {
  const { sortColumn, isReversed } = state.jobList;
  const headers = JOB_COLUMNS.map((column) => {
    const isSorted = column.title === sortColumn;
    const direction = sortsAscending(column) ? "ascending" : "descending";
    const sort = () =>
      updateJobList({ sortColumn: column.title, isReversed: isSorted && !isReversed });
    const attributes = {
      scope: "col",
      class: column.class,
      "aria-sort": isSorted ? direction : null,
    };
    return h("th", attributes, button(column.title, sort));
  });
  const rows = jobs.map((job) => {
    const cells = JOB_COLUMNS.map((column) => h("td", { class: column.class }, column.cell(job)));
    return h("tr", { key: jobHref(job) }, cells);
  });
  const moveFocus = (/** @type {1 | -1} */ direction) => {
    const links = [...document.querySelectorAll(JOB_LINKS)];
    const next = links[links.findIndex((link) => link === document.activeElement) + direction];
    if (next instanceof HTMLElement) next.focus();
  };
  return h(
    "table.jobs",
    { onkeydown: keyHandler({ ArrowDown: () => moveFocus(1), ArrowUp: () => moveFocus(-1) }) },
    h("thead", {}, h("tr", {}, headers)),
    h("tbody", {}, rows),
  );
}

function noJobsMessage() {
  if (embeddedReport) {
    return emptyState(
      "No training job found in these logs",
      h("p", {}, "To see the failures in a log anyway, name the file instead of its directory:"),
      codeBlock("goodput report train.log"),
      h("p", {}, "To teach goodput your log format, write a profile:"),
      codeBlock("goodput profile --help"),
    );
  }
  return emptyState(
    "No training jobs yet",
    h(
      "p",
      {},
      "A job appears here when the agent finds training output in one of the logs that it follows.",
    ),
    h("p", {}, "To check that the agent can read your logs, run this with the agent's settings:"),
    codeBlock("goodput doctor"),
    h("p", {}, "To see what goodput recognises in one log:"),
    codeBlock("goodput report train.log"),
    h("p", {}, "To try this page with simulated jobs:"),
    codeBlock("goodput demo --serve --listen 127.0.0.1:9478"),
  );
}

/** @param {Snapshot} snapshot */
function jobListNotices({ suspectNodes, rollup, partial }) {
  const { catchingUpJobCount } = rollup.total;
  const catchingUp =
    catchingUpJobCount > 0 &&
    notice(
      "Catching up",
      `The agent is still reading the logs of ${pluralize(catchingUpJobCount, "job")}. `,
      "Until it finishes, the figures below may be far too low.",
    );
  const suspects = suspectNodes
    .slice(0, 3)
    .map(({ node, failures, lostGpuHours, isPartial }) =>
      notice(
        "Suspect node",
        `${node} is blamed for ${pluralize(failures, "failure")}`,
        lostGpuHours !== null &&
          `, which cost ${isPartial ? "at least " : ""}${formatAmount(lostGpuHours)} GPU-hours`,
        ". Keep jobs off this node until it has been checked.",
      ),
    );
  const missingJobs = partial && notice("Partial", partial.caveats.join(" "));
  return h("div.notices", { key: "notices" }, catchingUp, missingJobs, suspects);
}

/**
 * The filter buttons and the search field.
 * @param {Job[]} searchResults Each button shows how many of these jobs its filter keeps.
 */
function jobListControls(searchResults) {
  const { search, filter } = state.jobList;
  const filterButtons = Object.entries(JOB_FILTERS).map(([name, keeps]) =>
    h(
      "button",
      { "aria-pressed": name === filter, onclick: () => updateJobList({ filter: name }) },
      `${name} `,
      h("span.note", {}, formatNumber(searchResults.filter(keeps).length)),
    ),
  );
  const searchField = h("input", {
    id: "search",
    type: "search",
    placeholder: "Search names, labels, nodes",
    "aria-label": "Search jobs",
    "aria-keyshortcuts": "/",
    value: search,
    oninput: (/** @type {{target: HTMLInputElement}} */ { target }) =>
      updateJobList({ search: target.value }),
  });
  return h(
    "div.filters",
    { key: "filters" },
    h("div.button-group", {}, filterButtons),
    searchField,
  );
}

/** @returns {Children} Null while loading. */
function jobListView() {
  const { snapshot } = state;
  if (snapshot === null) return null;
  const title = h("h1", { tabindex: -1 }, "Jobs");
  const { search, filter, period } = state.jobList;
  if (snapshot.jobs.length === 0 && period === "")
    return [h("div.heading", {}, title), jobListNotices(snapshot), noJobsMessage()];

  const searchResults = snapshot.jobs.filter((job) => matchesSearch(job, search));
  const { visible, showMore } = paginate(
    "jobs",
    sortJobs(searchResults.filter(JOB_FILTERS[filter])),
    100,
  );
  const legend = ALL_CATEGORIES.map((category) =>
    h(
      "span",
      { title: CATEGORIES[category].meaning },
      swatch(category),
      CATEGORIES[category].label,
    ),
  );
  const resetButton = button("Show all jobs", () => {
    updateJobList({ search: "", filter: "All" });
    selectPeriod("");
  });
  return [
    h("div.heading", {}, title, !embeddedReport && periodButtons()),
    jobListNotices(snapshot),
    jobsSummary(snapshot.rollup),
    jobListControls(searchResults),
    visible.length === 0
      ? emptyState("No job matches these filters", resetButton)
      : h(
          "section.card.unpadded",
          { key: "jobs" },
          jobsTable(visible),
          showMore,
          h("footer.legend", {}, legend),
        ),
  ];
}
