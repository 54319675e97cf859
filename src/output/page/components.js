// Building blocks that several views share: badges, cards, bars, lists and tables.

/**
 * The CSS class of the badge for each status or outcome. Any other code gets `idle`. Each class has
 * a shape as well as a colour, so that badges differ without colour vision.
 * @type {Record<string, string>}
 */
const BADGE_CLASSES = {
  Training: "live",
  running: "live",
  Succeeded: "good",
  finished: "good",
  complete: "good",
  Stalled: "warn",
  PendingRestart: "warn",
  catching_up: "warn",
  Failed: "bad",
  failed: "bad",
  interrupted: "bad",
};

/** @type {(code: string, label?: string) => VNode} */
function badge(code, label = codeLabel(code)) {
  const style = Object.hasOwn(BADGE_CLASSES, code) ? BADGE_CLASSES[code] : "idle";
  return h("span.badge", { class: style }, label);
}

/**
 * Returns the main reason why a job's goodput is an estimate, if it is one.
 * @param {Job} job
 */
function estimateReason(job) {
  if (job.confidence !== "estimated") return undefined;
  return job.caveatDetails.find(({ code }) => code !== "catching_up")?.text;
}

/**
 * Formats a goodput as in "53.3%", or as in "~53.3%" if it is an estimate.
 * @param {number | null} ratio
 * @param {Confidence} confidence
 */
function formatGoodput(ratio, confidence) {
  return confidence === "estimated" ? `~${formatPercent(ratio)}` : formatPercent(ratio);
}

/**
 * Returns the status to show for a job. While the agent is still reading a backlog of the job's
 * log, `job.status` may be long out of date, so the page shows "Catching up" instead.
 * @param {Job} job
 */
function displayedStatus(job) {
  return job.catchingUp ? "catching_up" : job.status;
}

/**
 * A titled panel. `name` becomes its CSS class, and `tools` go at the right of the title.
 * @type {(name: string, title: string, tools: Children, ...content: Children[]) => VNode}
 */
function card(name, title, tools, ...content) {
  return h(
    `section.card.${name}`,
    { key: name, "aria-label": title },
    h("header", {}, h("h2", {}, title), h("div.tools", {}, tools)),
    ...content,
  );
}

/** @type {(label: Children, onclick: () => void, attributes?: Attributes) => VNode} */
function button(label, onclick, attributes = {}) {
  return h("button", { type: "button", onclick, ...attributes }, label);
}

/** The tooltips of the headline figures whose names do not explain them. */
const FIGURE_MEANINGS = new Map([
  ["Goodput", "The share of the total time that went into training steps whose results were kept"],
  ["MFU", "Model FLOPs utilisation: the share of the GPUs' peak that the training steps used"],
  ["Throughput", "For the whole job, during its training steps"],
  ["GPU-hours lost", "GPU time that went into anything other than productive steps"],
  ["Interruptions", "How many times a job stopped before it had finished"],
]);

/**
 * One large figure in a `dl.figures` row, with its label above and a note below.
 * @type {(label: string, value: Children, ...note: Children[]) => VNode}
 */
function headlineFigure(label, value, ...note) {
  return h(
    "div",
    { title: FIGURE_MEANINGS.get(label) },
    h("dt", {}, label),
    h("dd.value", {}, value),
    h("dd.note", {}, ...note),
  );
}

/**
 * A small square in the colour of a category.
 * @param {Category} category
 */
function swatch(category) {
  return h(`span.swatch.${category}`);
}

/**
 * One horizontal bar, divided among the categories in proportion to their times.
 * @param {CategoryTimes} times
 */
function stackedBar(times) {
  const categories = ALL_CATEGORIES.filter((category) => times[category]);
  const tooltipLines = categories.map(
    (category) => `${CATEGORIES[category].label} ${formatDuration(times[category] ?? 0)}`,
  );
  const segments = categories.map((category) =>
    h(`span.${category}`, { "--weight": Math.ceil(1000 * (times[category] ?? 0)) }),
  );
  return h("span.stacked-bar", { title: tooltipLines.join("\n"), "aria-hidden": true }, segments);
}

/** @param {number} fraction */
function progressBar(fraction) {
  return h("span.progress-bar", {
    "--filled": formatPercent(Math.min(fraction, 1)),
    "aria-hidden": true,
  });
}

/** @type {(job: Job) => CategoryTimes} */
function categoryTimes(job) {
  return Object.fromEntries(
    ALL_CATEGORIES.map((category) => [category, job[CATEGORIES[category].field] ?? 0]),
  );
}

/**
 * Returns the link to a job's view. It includes the namespace, because an id is unique only within
 * one.
 * @param {{id?: string, namespace?: Maybe<string>}} job
 */
function jobHref({ id = "", namespace }) {
  const segments = namespace ? [namespace, id] : [id];
  return `#/jobs/${segments.map(encodeURIComponent).join("/")}`;
}

/** @type {(title: string, ...content: Children[]) => VNode} */
function emptyState(title, ...content) {
  return h("section.card.empty", { key: "empty" }, h("h2", {}, title), ...content);
}

/**
 * A command, a log line or an error message, in a fixed-width font.
 * @param {string} text
 */
function codeBlock(text) {
  return h("pre.code-block", {}, text);
}

/**
 * A warning across the top of a view.
 * @type {(title: string, ...text: Children[]) => VNode}
 */
function notice(title, ...text) {
  return h("p.notice", {}, h("strong", {}, title), " ", ...text);
}

/**
 * A list of names and values. A fact whose value is empty or unknown is left out.
 * @param {[name: string, value: Children, tooltip?: string][]} facts
 */
function factList(facts) {
  const rows = facts
    .filter(([, value]) => hasContent(value))
    .map(([name, value, title]) => h("div", { title }, h("dt", {}, name), h("dd", {}, value)));
  return h("dl.facts", {}, rows);
}

/** @param {Children} value */
function hasContent(value) {
  return value !== UNKNOWN && flattenChildren([value]).length > 0;
}

/**
 * Shortens a long list. Returns the entries to show, and a "Show more" footer if any are hidden.
 * @template T
 * @param {string} listName Identifies the list in `viewState.listLengths`.
 * @param {T[]} entries
 * @param {number} initialLength
 * @returns {{visible: T[], showMore: Child}}
 */
function paginate(listName, entries, initialLength) {
  const { listLengths } = state.viewState;
  // Never hide a single entry: the footer would take as much room as that entry.
  const defaultLength = entries.length === initialLength + 1 ? entries.length : initialLength;
  const length = listLengths[listName] ?? defaultLength;
  const nextLength = Math.min(entries.length, length + Math.max(4 * initialLength, length));
  const expand = () => updateViewState({ listLengths: { ...listLengths, [listName]: nextLength } });
  const footer = h(
    "footer.show-more",
    {},
    `Showing ${formatNumber(length)} of ${formatNumber(entries.length)}`,
    button(`Show ${formatNumber(nextLength - length)} more`, expand),
  );
  return { visible: entries.slice(0, length), showMore: length < entries.length && footer };
}

/**
 * @template T
 * @typedef {{title: string, cell: (row: T) => Children, class?: string}} Column
 */

/**
 * A table that scrolls sideways. A column whose cells are all empty or unknown is left out.
 * @template T
 * @param {string} label The table's name for screen readers.
 * @param {Column<T>[]} allColumns
 * @param {T[]} rows
 */
function table(label, allColumns, rows) {
  const columns = allColumns
    .map((column) => ({ ...column, cells: rows.map(column.cell) }))
    .filter(({ cells }) => cells.some(hasContent));
  const head = columns.map((column) =>
    h("th", { scope: "col", class: column.class }, column.title),
  );
  const body = rows.map((_, index) =>
    h("tr", {}, ...columns.map((column) => h("td", { class: column.class }, column.cells[index]))),
  );
  return h(
    "div.table-scroller",
    { tabindex: 0, role: "group", "aria-label": label },
    h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body)),
  );
}

/**
 * Returns a `keydown` handler that runs the action for the pressed key. It ignores presses with
 * Ctrl, Alt or Meta, so that the browser's shortcuts keep working.
 * @param {Record<string, () => void>} actions By `KeyboardEvent.key`.
 */
function keyHandler(actions) {
  return (/** @type {KeyboardEvent} */ event) => {
    const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
    if (hasModifier || !Object.hasOwn(actions, event.key)) return;
    event.preventDefault();
    actions[event.key]();
  };
}
