// All that the page remembers. Views are functions of it.

/** @typedef {{length: number, end: Maybe<number>}} Zoom With no end, it follows the job's. */

/** What the reader has chosen for the job in view. */
function freshChoices() {
  return {
    /** @type {Maybe<Zoom>} */
    zoom: null,
    /** @type {Maybe<number>} An offset on the timeline. */
    cursor: null,
    /** @type {Maybe<[number, number]>} The offsets between which the pointer is dragged. */
    drag: null,
    /** @type {Maybe<string>} */
    curve: null,
    /** @type {Maybe<number>} */
    curveCursor: null,
    isLogScale: false,
    byCost: false,
    /** @type {Maybe<string>} */
    tab: null,
    /** @type {Record<string, number>} How many entries of each long list are shown. */
    lengths: {},
  };
}

/** @type {Maybe<Snapshot>} A report carries its jobs, and asks nobody. */
const embedded = JSON.parse(document.getElementById("snapshot")?.textContent ?? "null");

const state = {
  /** @type {{view: "jobs" | "gpus" | "job", id?: string, namespace?: string}} */
  route: { view: "jobs" },
  snapshot: embedded,
  /** @type {Maybe<DetailedJob> | undefined} Undefined until it is known whether there is one. */
  job: undefined,
  /** @type {Maybe<Inventory>} */
  inventory: null,
  /** @type {Maybe<GpuHistory>} */
  history: null,
  /** @type {Maybe<string>} Why the last request failed. */
  trouble: null,
  /** @type {Maybe<number>} */
  heardAt: null,
  /** @type {Record<string, number>} Of each chart, as the layout has it. */
  widths: {},
  theme: remembered("theme"),
  isUtc: remembered("zone") === "utc",
  list: { search: "", filter: "All", period: "", column: "Status", isReversed: false },
  choices: freshChoices(),
};

/**
 * A browser may deny a file, or a frame, its storage.
 * @type {(name: string, value?: string) => Maybe<string>}
 */
function remembered(name, value) {
  try {
    if (value !== undefined) localStorage.setItem(`goodput.${name}`, value);
    return localStorage.getItem(`goodput.${name}`);
  } catch {
    return value ?? null;
  }
}

/** @param {Partial<ReturnType<typeof freshChoices>>} choices */
function choose(choices) {
  Object.assign(state.choices, choices);
  render();
}
