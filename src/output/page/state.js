// The page's state: the data from the agent, and what the user has selected. Views only read it.
// Event handlers and polling change it, and then call `render`.

/**
 * The visible part of the timeline, in seconds. `end` is an offset from the job's first log line.
 * With `end` null, the view follows the end of the job as the job goes on.
 * @typedef {{length: number, end: Maybe<number>}} Zoom
 */

/** @typedef {{view: "jobs" | "gpus" | "job", id?: string, namespace?: string}} Route */

/** Returns the user's selections as they are when a view opens. Navigating resets them to this. */
function initialViewState() {
  return {
    /** @type {Maybe<Zoom>} Null shows the whole timeline. */
    zoom: null,
    /** @type {Maybe<number>} The selected moment on the timeline, as an offset in seconds. */
    timelineCursor: null,
    /** @type {Maybe<{anchor: number, pointer: number}>} The offsets where a drag began and is now. */
    drag: null,
    /** @type {Maybe<string>} The name of the plotted metric. Null plots the default one. */
    metric: null,
    /** @type {Maybe<number>} The index of the selected point of the metric chart. */
    metricCursor: null,
    /** @type {Maybe<number>} The index of the selected run of steps in the chart of step time. */
    stepTimeCursor: null,
    isLogScale: false,
    sortInterruptionsByCost: false,
    /** @type {Maybe<string>} The name of the open tab in the job's tables. Null opens the first. */
    tab: null,
    /** @type {Record<string, number>} How many entries "Show more" has revealed, by list name. */
    listLengths: {},
  };
}

/**
 * The jobs that a report file (`--html`) carries. Null when an agent serves the page.
 * @type {Maybe<Snapshot>}
 */
const embeddedReport = JSON.parse(document.getElementById("snapshot")?.textContent ?? "null");

const state = {
  /** @type {Route} */
  route: { view: "jobs" },
  /** The list of jobs. Null until it has loaded. */
  snapshot: embeddedReport,
  /** @type {Maybe<DetailedJob> | undefined} The open job: undefined while loading, null if not found. */
  job: undefined,
  /** @type {Maybe<GpuInventory>} */
  gpuInventory: null,
  /** @type {Maybe<GpuHistory>} */
  gpuHistory: null,
  /** @type {Maybe<string>} Why the last poll failed. Null if it succeeded. */
  pollError: null,
  /** @type {Maybe<number>} When a poll last succeeded, in Unix milliseconds. */
  lastPollSuccessMs: null,
  /** @type {Record<string, number>} The width in pixels that the layout gives each chart, by name. */
  chartWidths: {},
  /** "light" or "dark". Null follows the system. */
  theme: loadPreference("theme"),
  isUtc: loadPreference("zone") === "utc",
  /** The controls of the job list. They keep their values while the user visits a job. */
  jobList: { search: "", filter: "All", period: "", sortColumn: "Status", isReversed: false },
  viewState: initialViewState(),
};

/**
 * Reads a preference from local storage, which a browser may deny to a file or a frame.
 * @type {(name: string) => Maybe<string>}
 */
function loadPreference(name) {
  try {
    return localStorage.getItem(`goodput.${name}`);
  } catch {
    return null;
  }
}

/** @type {(name: string, value: string) => void} */
function storePreference(name, value) {
  try {
    localStorage.setItem(`goodput.${name}`, value);
  } catch {
    // Without storage, the preference lasts until the page is reloaded.
  }
}

/** @param {Partial<ReturnType<typeof initialViewState>>} changes */
function updateViewState(changes) {
  Object.assign(state.viewState, changes);
  render();
}

/** @param {Partial<typeof state.jobList>} changes */
function updateJobList(changes) {
  Object.assign(state.jobList, changes);
  render();
}
