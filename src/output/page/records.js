// The job's lists as tables, one at a time.

/** @type {(names: string[]) => string} */
function some(names) {
  const rest = names.length - 4;
  return rest > 1 ? `${names.slice(0, 4).join(", ")} and ${count(rest)} more` : names.join(", ");
}

/** @type {(rows: Sample[]) => Column<Sample>[]} */
function valueColumns(rows) {
  const names = [...new Set(rows.flatMap((row) => Object.keys(row.values)))].sort();
  const first = names.filter((name) => name === "validation_loss");
  return [...new Set([...first, ...names])].slice(0, 12).map((name) => ({
    title: name,
    class: "number",
    cell: (row) => reading(Object.hasOwn(row.values, name) ? row.values[name] : undefined),
  }));
}

/** @type {Column<Sample>[]} */
const SAMPLE_COLUMNS = [
  { title: "Step", class: "number", cell: (row) => count(row.step) },
  { title: "Time", cell: (row) => moment(row.timestamp) },
  { title: "Attempt", class: "number", cell: (row) => count(row.attempt) },
];

/** @type {Column<Attempt>[]} */
const ATTEMPT_COLUMNS = [
  { title: "Attempt", class: "number", cell: (row) => count(row.number) },
  { title: "Started", cell: (row) => moment(row.start) },
  { title: "Lasted", class: "number", cell: (row) => duration(row.duration) },
  { title: "First step", class: "number", cell: (row) => count(row.firstStep) },
  { title: "Last step", class: "number", cell: (row) => count(row.lastStep) },
  { title: "Outcome", cell: (row) => badge(row.outcome, word(row.reason ?? row.outcome)) },
  { title: "Nodes", class: "wide", cell: (row) => some(row.nodes) },
];

/** @type {(trials: Trial[]) => Column<Trial>[]} */
function trialColumns(trials) {
  const names = [...new Set(trials.flatMap((row) => Object.keys(row.hyperparameters)))];
  /** @type {(name: string) => Column<Trial>} */
  const parameter = (name) => ({
    title: name,
    cell: ({ hyperparameters: own }) => (Object.hasOwn(own, name) ? own[name] : UNKNOWN),
  });
  return [
    { title: "Trial", class: "number", cell: (row) => row.id },
    { title: "State", cell: (row) => badge(row.state) },
    { title: "Objective", class: "number", cell: (row) => reading(row.value ?? undefined) },
    ...names.slice(0, 16).map(parameter),
    { title: "Started", cell: (row) => moment(row.start) },
    { title: "Lasted", class: "number", cell: (row) => duration(row.duration) },
    { title: "Steps", class: "number", cell: (row) => count(row.steps) },
  ];
}

/** @type {Column<[string, Phase]>[]} */
const PHASE_COLUMNS = [
  { title: "Phase", cell: ([name]) => name },
  { title: "Count", class: "number", cell: ([, own]) => count(own.count) },
  { title: "In all", class: "number", cell: ([, own]) => duration(own.totalTime) },
  { title: "The last", class: "number", cell: ([, own]) => duration(own.lastTime) },
  {
    title: "Outcomes",
    class: "wide",
    cell: ([, own]) =>
      dotted(...Object.entries(own.outcomes ?? {}).map(([name, n]) => `${n} ${name}`)),
  },
];

/**
 * @template T
 * @param {string} name
 * @param {T[]} rows In the order in which they are shown.
 * @param {Column<T>[]} columns
 */
function tab(name, rows, columns) {
  const content = () => {
    const [listed, more] = firstOf(name, rows, 10);
    return [table(`Table of ${name.toLowerCase()}`, columns, listed), more];
  };
  return { name, length: rows.length, content };
}

/** @type {(job: DetailedJob) => Child} */
function recordsCard(job) {
  const { attempts, checkpoints, evaluations, trials } = job.detail;
  const fate = (/** @type {Sample} */ row) => row.lost && "rolled back";
  const tabs = [
    tab("Trials", trials.toReversed(), trialColumns(trials)),
    tab("Attempts", attempts.toReversed(), ATTEMPT_COLUMNS),
    tab("Checkpoints", checkpoints.toReversed(), [
      ...SAMPLE_COLUMNS,
      { title: "Blocked for", class: "number", cell: (row) => duration(row.saveDuration) },
      ...valueColumns(checkpoints).slice(0, 3),
      { title: "Note", cell: (row) => dotted(fate(row), row.inferred && "inferred") },
      { title: "Path", class: "wide", cell: (row) => row.path && h("code", {}, row.path) },
    ]),
    tab("Evaluations", evaluations.toReversed(), [
      ...SAMPLE_COLUMNS,
      ...valueColumns(evaluations),
      { title: "Note", cell: fate },
    ]),
    tab("Phases", Object.entries(job.phases), PHASE_COLUMNS),
    tab("Values", Object.entries(job.metrics), [
      { title: "Name", cell: ([name]) => name },
      { title: "Latest", class: "number", cell: ([, value]) => reading(value) },
    ]),
  ].filter((own) => own.length > 0);
  if (tabs.length === 0) return null;
  const chosen = Math.max(
    tabs.findIndex((own) => own.name === state.choices.tab),
    0,
  );
  const visit = (/** @type {number} */ index) => () => {
    const { name } = tabs[(index + tabs.length) % tabs.length];
    choose({ tab: name });
    document.getElementById(`tab-${name}`)?.focus();
  };
  const buttons = tabs.map(({ name, length }, index) =>
    h(
      "button",
      {
        key: name,
        id: `tab-${name}`,
        role: "tab",
        tabindex: index === chosen ? 0 : -1,
        "aria-selected": index === chosen,
        onclick: visit(index),
      },
      `${name} `,
      h("span.note", {}, count(length)),
    ),
  );
  const onkeydown = onKeys({
    ArrowLeft: visit(chosen - 1),
    ArrowRight: visit(chosen + 1),
    Home: visit(0),
    End: visit(-1),
  });
  return h(
    "section.card.records",
    { key: "records", "aria-label": "Records" },
    h("div.tabs", { role: "tablist", onkeydown }, buttons),
    h(
      "div",
      { role: "tabpanel", "aria-labelledby": `tab-${tabs[chosen].name}` },
      tabs[chosen].content(),
    ),
  );
}
