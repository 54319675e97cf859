// Pieces that several views share.

/** @type {Record<string, string>} Each has a shape as well as a colour. */
const TONES = {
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

/** @type {(code: string, label?: string) => View} */
function badge(code, label = word(code)) {
  return h("span.badge", { class: Object.hasOwn(TONES, code) ? TONES[code] : "idle" }, label);
}

/** @param {Job} job One that is catching up shows that, as its status may be long out of date. */
function statusBadge(job) {
  return badge(job.catchingUp ? "catching_up" : job.status);
}

/** @type {(name: string, title: string, tools: Children, ...content: Children[]) => View} */
function card(name, title, tools, ...content) {
  return h(
    `section.card.${name}`,
    { key: name, "aria-label": title },
    h("header", {}, h("h2", {}, title), h("div.tools", {}, tools)),
    ...content,
  );
}

/** @type {(label: Children, onclick: () => void, more?: Attributes) => View} */
function button(label, onclick, more = {}) {
  return h("button", { type: "button", onclick, ...more }, label);
}

/** @param {Category} category */
function swatch(category) {
  return h(`span.swatch.${category}`);
}

/** @param {Times} times One bar, divided among them. */
function stackedBar(times) {
  const present = ALL_CATEGORIES.filter((category) => times[category]);
  const told = present.map((own) => `${CATEGORIES[own].label} ${duration(times[own] ?? 0)}`);
  return h(
    "span.stack",
    { title: told.join("\n"), "aria-hidden": true },
    present.map((own) => h(`span.${own}`, { "--weight": Math.ceil(1000 * (times[own] ?? 0)) })),
  );
}

/** @param {number} share */
function meter(share) {
  return h("span.meter", { "--share": percent(Math.min(share, 1)), "aria-hidden": true });
}

/** @type {(job: Job) => Times} */
function timesOf(job) {
  return Object.fromEntries(ALL_CATEGORIES.map((own) => [own, job[CATEGORIES[own].field] ?? 0]));
}

/** @param {{id?: string, namespace?: Maybe<string>}} job An id is unique only in its namespace. */
function jobAddress({ id = "", namespace }) {
  return `#/jobs/${[namespace || [], id].flat().map(encodeURIComponent).join("/")}`;
}

/** @type {(title: string, ...content: Children[]) => View} */
function emptyState(title, ...content) {
  return h("section.card.empty", { key: "empty" }, h("h2", {}, title), ...content);
}

/** @type {(title: string, ...text: Children[]) => View} */
function notice(title, ...text) {
  return h("p.notice", {}, h("strong", {}, title), " ", ...text);
}

/** @param {[string, Children][]} rows Those with nothing to say are left out. */
function facts(rows) {
  const known = rows.filter(([, value]) => shown([value]).length > 0 && value !== UNKNOWN);
  const row = (/** @type {[string, Children]} */ [name, value]) =>
    h("div", {}, h("dt", {}, name), h("dd", {}, value));
  return h("dl.facts", {}, known.map(row));
}

/**
 * The first entries of a list, and a button for more of them.
 * @template T
 * @param {string} name
 * @param {T[]} all
 * @param {number} first
 * @returns {[T[], Child]}
 */
function firstOf(name, all, first) {
  const { lengths } = state.choices;
  // A button would take the room of one more entry.
  const length = lengths[name] ?? (all.length === first + 1 ? all.length : first);
  const next = Math.min(all.length, length + Math.max(4 * first, length));
  const more = () => choose({ lengths: { ...lengths, [name]: next } });
  const footer = h(
    "footer.more",
    {},
    `${count(length)} of ${count(all.length)}`,
    button(`Show ${count(next - length)} more`, more),
  );
  return [all.slice(0, length), length < all.length && footer];
}

/**
 * @template T
 * @typedef {{title: string, cell: (row: T) => Children, class?: string}} Column
 */

/**
 * A column that no row has anything for is left out.
 * @template T
 * @param {string} label
 * @param {Column<T>[]} columns
 * @param {T[]} rows
 */
function table(label, columns, rows) {
  const filled = columns
    .map((column) => ({ ...column, cells: rows.map(column.cell) }))
    .filter(({ cells }) => cells.some((cell) => cell !== UNKNOWN && shown([cell]).length > 0));
  const head = filled.map((own) => h("th", { scope: "col", class: own.class }, own.title));
  const body = rows.map((_, at) =>
    h("tr", {}, ...filled.map((own) => h("td", { class: own.class }, own.cells[at]))),
  );
  return h(
    "div.scroller",
    { tabindex: 0, role: "group", "aria-label": label },
    h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body)),
  );
}
