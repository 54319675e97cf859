// The list of jobs, with those that need someone first.

/** @param {Job} job */
function isOver(job) {
  return !job.catchingUp && (job.status === "Succeeded" || job.status === "Failed");
}

/** @param {Job} job */
function needsAttention(job) {
  const awaitsRestart = job.status === "PendingRestart" && !job.catchingUp;
  return !isOver(job) && (job.alertDetails.length > 0 || awaitsRestart);
}

/** @type {Record<string, (job: Job) => boolean>} */
const FILTERS = {
  All: () => true,
  "Need attention": needsAttention,
  Active: (job) => !isOver(job),
  Finished: isOver,
};

/** @param {Job} job */
function progressOf({ currentStep: step, totalSteps: total }) {
  return step !== null && total ? step / total : null;
}

/** @type {(Column<Job> & {order: (job: Job) => Maybe<number | string>, isFalling?: boolean})[]} */
const JOB_COLUMNS = [
  {
    title: "Job",
    class: "name",
    order: fullName,
    cell: (job) => [
      h("a", { href: jobAddress(job) }, job.name),
      h("p.note", {}, dotted(job.namespace, job.group, job.profile)),
    ],
  },
  {
    title: "Status",
    class: "status",
    order: (job) => (needsAttention(job) ? 0 : !isOver(job) ? 1 : job.status === "Failed" ? 2 : 3),
    cell: (job) => {
      const alerts = job.alertDetails.map((own) => word(own.alert));
      const others = alerts.filter((own) => own !== job.status);
      return [statusBadge(job), others.length > 0 && h("p.trouble", {}, others.join(", "))];
    },
  },
  {
    title: "Goodput",
    class: "goodput",
    order: (job) => job.goodput,
    cell: (job) =>
      h(
        "div",
        {},
        h("strong", {}, percent(job.goodput)),
        job.goodput !== null && stackedBar(timesOf(job)),
      ),
  },
  {
    title: "Step",
    class: "step number",
    order: progressOf,
    isFalling: true,
    cell: (job) => {
      const share = progressOf(job);
      const of = share !== null && h("span.note", {}, ` of ${count(job.totalSteps)}`);
      return [count(job.currentStep), of, share !== null && meter(share)];
    },
  },
  {
    title: "Time",
    class: "time number",
    order: (job) => job.trainingTime,
    isFalling: true,
    cell: (job) => duration(job.trainingTime),
  },
  {
    title: "Interruptions",
    class: "restarts number",
    order: (job) => job.interruptionCount,
    isFalling: true,
    cell: (job) => count(job.interruptionCount),
  },
  {
    title: "GPUs",
    class: "size number",
    order: (job) => job.gpus,
    isFalling: true,
    cell: ({ gpus }) => count(gpus, Number.isInteger(gpus) ? 0 : 2),
  },
  {
    title: "GPU-hours lost",
    class: "lost number",
    order: (job) => job.lostGpuHours,
    isFalling: true,
    cell: (job) => [
      amount(job.lostGpuHours),
      h("p.note", {}, money(job.lostGpuCost, job.currency)),
    ],
  },
];

/** @type {(job: Job, search: string) => boolean} */
function matches(job, search) {
  const labels = Object.entries(job.labels).map((pair) => pair.join("="));
  const names = [
    fullName(job),
    job.id,
    word(job.catchingUp ? "catching_up" : job.status),
    job.profile,
    job.model,
    job.group,
    job.kind,
  ];
  const text = [...names, ...labels, ...job.nodes, ...job.schedulerIds].join(" ").toLowerCase();
  return search
    .toLowerCase()
    .split(/\s+/)
    .every((part) => text.includes(part));
}

/** @param {Job[]} jobs What is unknown comes last, and of equals the largest comes first. */
function sorted(jobs) {
  const { column, isReversed } = state.list;
  const { order, isFalling } = JOB_COLUMNS.find((own) => own.title === column) ?? JOB_COLUMNS[0];
  const sign = Boolean(isFalling) === isReversed ? 1 : -1;
  const names = new Intl.Collator("en", { numeric: true });
  return jobs.toSorted((one, other) => {
    const [a, b] = [order(one), order(other)];
    const own = typeof a === "string" ? names.compare(a, `${b}`) : Number(a) - Number(b);
    return (
      Number(a === null) - Number(b === null) ||
      sign * own ||
      (other.gpus ?? 0) - (one.gpus ?? 0) ||
      names.compare(fullName(one), fullName(other))
    );
  });
}

/** @param {Partial<typeof state.list>} choices */
function chooseList(choices) {
  Object.assign(state.list, choices);
  render();
}

/** @param {Job[]} jobs */
function jobsTable(jobs) {
  const { column, isReversed } = state.list;
  const heading = (/** @type {typeof JOB_COLUMNS[number]} */ own) => {
    const isChosen = own.title === column;
    const direction = Boolean(own.isFalling) === isReversed ? "ascending" : "descending";
    const sort = () => chooseList({ column: own.title, isReversed: isChosen && !isReversed });
    const attributes = { scope: "col", class: own.class, "aria-sort": isChosen ? direction : null };
    return h("th", attributes, button(own.title, sort));
  };
  const row = (/** @type {Job} */ job) =>
    h(
      "tr",
      { key: jobAddress(job) },
      JOB_COLUMNS.map((own) => h("td", { class: own.class }, own.cell(job))),
    );
  const move = (/** @type {1 | -1} */ by) => () => {
    const links = [...document.querySelectorAll(".jobs tbody a")];
    const next = links[links.findIndex((link) => link === document.activeElement) + by];
    if (next instanceof HTMLElement) next.focus();
  };
  return h(
    "table.jobs",
    { onkeydown: onKeys({ ArrowDown: move(1), ArrowUp: move(-1) }) },
    h("thead", {}, h("tr", {}, JOB_COLUMNS.map(heading))),
    h("tbody", {}, jobs.map(row)),
  );
}

function noJobs() {
  if (embedded) {
    return emptyState(
      "No training job in these logs",
      h("p", {}, "Name a file to see its failures."),
    );
  }
  return emptyState(
    "No training jobs yet",
    h("p", {}, "A job shows here once a log that the agent follows reports on training."),
    h("p", {}, "To see what is recognised in one of your logs:"),
    h("pre.evidence", {}, "goodput report train.log"),
    h("p", {}, "To try this page on simulated jobs:"),
    h("pre.evidence", {}, "goodput demo --serve --listen 127.0.0.1:9478"),
  );
}

/** @returns {Children} */
function jobsView() {
  if (state.snapshot === null) return null;
  const { jobs, suspectNodes } = state.snapshot;
  const title = h("h1", { tabindex: -1 }, "Jobs");
  const { search, filter, period } = state.list;
  if (jobs.length === 0 && period === "") return [h("div.heading", {}, title), noJobs()];

  const found = jobs.filter((job) => matches(job, search));
  const [listed, more] = firstOf("jobs", sorted(found.filter(FILTERS[filter])), 100);
  const filters = Object.entries(FILTERS).map(([name, fits]) =>
    h(
      "button",
      { "aria-pressed": name === filter, onclick: () => chooseList({ filter: name }) },
      `${name} `,
      h("span.note", {}, count(found.filter(fits).length)),
    ),
  );
  const field = h("input", {
    id: "search",
    type: "search",
    placeholder: "Search names, labels, nodes",
    "aria-label": "Search jobs",
    "aria-keyshortcuts": "/",
    value: search,
    oninput: (/** @type {{target: HTMLInputElement}} */ { target }) =>
      chooseList({ search: target.value }),
  });
  const suspects = suspectNodes
    .slice(0, 3)
    .map(({ node, failures, lostGpuHours, isPartial }) =>
      notice(
        "Suspect node",
        `${node} is blamed for ${plural(failures, "failure")}`,
        lostGpuHours !== null &&
          `, which cost ${isPartial ? "at least " : ""}${amount(lostGpuHours)} GPU-hours`,
        ".",
      ),
    );
  const { catchingUpJobCount } = state.snapshot.rollup.total;
  const catchingUp =
    catchingUpJobCount > 0 &&
    notice(
      "Catching up",
      `The agent is still reading the logs of ${plural(catchingUpJobCount, "job")}. `,
      "Those figures and the totals may be far too low.",
    );
  const legend = ALL_CATEGORIES.map((own) =>
    h("span", { title: CATEGORIES[own].meaning }, swatch(own), CATEGORIES[own].label),
  );
  const everything = button("Show all jobs", () => {
    chooseList({ search: "", filter: "All" });
    choosePeriod("");
  });
  return [
    h("div.heading", {}, title, !embedded && periodChoice()),
    h("div.notices", { key: "suspects" }, catchingUp, suspects),
    fleetSummary(state.snapshot.rollup),
    h("div.filters", { key: "filters" }, h("div.group", {}, filters), field),
    listed.length === 0
      ? emptyState("No job matches", everything)
      : h(
          "section.card.flush",
          { key: "jobs" },
          jobsTable(listed),
          more,
          h("footer.legend", {}, legend),
        ),
  ];
}
