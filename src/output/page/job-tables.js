// The tabbed card with a job's tables: its trials, attempts, checkpoints, evaluations, phases and
// latest metrics.

const MAX_METRIC_COLUMNS = 12;
const MAX_CHECKPOINT_METRIC_COLUMNS = 3;
const MAX_HYPERPARAMETER_COLUMNS = 16;

/**
 * Returns a column for each metric in the rows, with the validation loss first.
 * @type {(rows: Sample[], maxColumns: number) => Column<Sample>[]}
 */
function metricColumns(rows, maxColumns) {
  const names = [...new Set(rows.flatMap((row) => Object.keys(row.values)))].sort();
  const preferred = names.filter((name) => name === "validation_loss");
  return [...new Set([...preferred, ...names])].slice(0, maxColumns).map((name) => ({
    title: name,
    class: "number",
    cell: (row) => formatMetric(Object.hasOwn(row.values, name) ? row.values[name] : undefined),
  }));
}

/**
 * The columns that the tables of checkpoints and of evaluations begin with.
 * @type {Column<Sample>[]}
 */
const SAMPLE_COLUMNS = [
  { title: "Step", class: "number", cell: (row) => formatNumber(row.step) },
  { title: "Time", cell: (row) => formatTimestamp(row.timestamp) },
  { title: "Attempt", class: "number", cell: (row) => formatNumber(row.attempt) },
];

/** @type {Column<Attempt>[]} */
const ATTEMPT_COLUMNS = [
  { title: "Attempt", class: "number", cell: (row) => formatNumber(row.number) },
  { title: "Started", cell: (row) => formatTimestamp(row.start) },
  { title: "Duration", class: "number", cell: (row) => formatDuration(row.duration) },
  { title: "First step", class: "number", cell: (row) => formatNumber(row.firstStep) },
  { title: "Last step", class: "number", cell: (row) => formatNumber(row.lastStep) },
  { title: "Outcome", cell: (row) => badge(row.outcome, codeLabel(row.reason ?? row.outcome)) },
  { title: "Nodes", class: "wide", cell: (row) => formatNameList(row.nodes) },
];

/** @type {(trials: Trial[]) => Column<Trial>[]} */
function trialColumns(trials) {
  const names = [...new Set(trials.flatMap((trial) => Object.keys(trial.hyperparameters)))];
  /** @type {(name: string) => Column<Trial>} */
  const hyperparameterColumn = (name) => ({
    title: name,
    cell: ({ hyperparameters }) =>
      Object.hasOwn(hyperparameters, name) ? hyperparameters[name] : UNKNOWN,
  });
  return [
    { title: "Trial", class: "number", cell: (row) => row.id },
    { title: "State", cell: (row) => badge(row.state) },
    { title: "Objective", class: "number", cell: (row) => formatMetric(row.value ?? undefined) },
    ...names.slice(0, MAX_HYPERPARAMETER_COLUMNS).map(hyperparameterColumn),
    { title: "Started", cell: (row) => formatTimestamp(row.start) },
    { title: "Duration", class: "number", cell: (row) => formatDuration(row.duration) },
    { title: "Steps", class: "number", cell: (row) => formatNumber(row.steps) },
  ];
}

/** @type {Column<[string, Phase]>[]} */
const PHASE_COLUMNS = [
  { title: "Phase", cell: ([name]) => name },
  { title: "Count", class: "number", cell: ([, phase]) => formatNumber(phase.count) },
  { title: "Total time", class: "number", cell: ([, phase]) => formatDuration(phase.totalTime) },
  {
    title: "Latest duration",
    class: "number",
    cell: ([, phase]) => formatDuration(phase.lastTime),
  },
  {
    title: "Outcomes",
    class: "wide",
    cell: ([, phase]) =>
      joinWithDots(
        ...Object.entries(phase.outcomes ?? {}).map(([outcome, count]) => `${count} ${outcome}`),
      ),
  },
];

/**
 * Describes one tab. `content` is a function, so that only the open tab's table is built.
 * @template T
 * @param {string} name
 * @param {T[]} rows In display order.
 * @param {Column<T>[]} columns
 */
function tableTab(name, rows, columns) {
  const content = () => {
    const { visible, showMore } = paginate(name, rows, 10);
    return [table(`Table of ${name.toLowerCase()}`, columns, visible), showMore];
  };
  return { name, rowCount: rows.length, content };
}

/** @type {(job: DetailedJob) => Child} */
function jobTablesCard(job) {
  const { attempts, checkpoints, evaluations, trials } = job.detail;
  const rollbackNote = (/** @type {Sample} */ row) => row.lost && "rolled back";
  const tabs = [
    tableTab("Trials", trials.toReversed(), trialColumns(trials)),
    tableTab("Attempts", attempts.toReversed(), ATTEMPT_COLUMNS),
    tableTab("Checkpoints", checkpoints.toReversed(), [
      ...SAMPLE_COLUMNS,
      {
        title: "Training paused",
        class: "number",
        cell: (row) => formatDuration(row.saveDuration),
      },
      ...metricColumns(checkpoints, MAX_CHECKPOINT_METRIC_COLUMNS),
      {
        title: "Note",
        cell: (row) =>
          joinWithDots(
            row.diverged ? "diverged" : rollbackNote(row),
            row.inferred && "inferred, not logged",
          ),
      },
      { title: "Path", class: "wide", cell: (row) => row.path && h("code", {}, row.path) },
    ]),
    tableTab("Evaluations", evaluations.toReversed(), [
      ...SAMPLE_COLUMNS,
      ...metricColumns(evaluations, MAX_METRIC_COLUMNS),
      { title: "Note", cell: rollbackNote },
    ]),
    tableTab("Phases", Object.entries(job.phases), PHASE_COLUMNS),
    tableTab("Metrics", Object.entries(job.metrics), [
      { title: "Name", cell: ([name]) => name },
      { title: "Latest value", class: "number", cell: ([, value]) => formatMetric(value) },
    ]),
  ].filter((tab) => tab.rowCount > 0);
  if (tabs.length === 0) return null;

  const selectedIndex = tabs.findIndex((tab) => tab.name === state.viewState.tab);
  const openIndex = Math.max(selectedIndex, 0);
  // An index past either end wraps around.
  const openTab = (/** @type {number} */ index) => {
    const { name } = tabs[(index + tabs.length) % tabs.length];
    updateViewState({ tab: name });
    document.getElementById(`tab-${name}`)?.focus();
  };
  const buttons = tabs.map(({ name, rowCount }, index) =>
    h(
      "button",
      {
        key: name,
        id: `tab-${name}`,
        role: "tab",
        tabindex: index === openIndex ? 0 : -1,
        "aria-selected": index === openIndex,
        onclick: () => openTab(index),
      },
      `${name} `,
      h("span.note", {}, formatNumber(rowCount)),
    ),
  );
  const onkeydown = keyHandler({
    ArrowLeft: () => openTab(openIndex - 1),
    ArrowRight: () => openTab(openIndex + 1),
    Home: () => openTab(0),
    End: () => openTab(-1),
  });
  return h(
    "section.card.job-tables",
    { key: "job-tables", "aria-label": "Tables" },
    h("div.tabs", { role: "tablist", onkeydown }, buttons),
    h(
      "div",
      { role: "tabpanel", "aria-labelledby": `tab-${tabs[openIndex].name}` },
      tabs[openIndex].content(),
    ),
  );
}
