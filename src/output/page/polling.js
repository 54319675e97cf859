// Keeps `state` up to date by polling the agent's JSON API. A report file makes no requests.

const MIN_POLL_INTERVAL_MS = 3000;
const MAX_POLL_INTERVAL_MS = 30000;
const REQUEST_TIMEOUT_MS = 30000;
/** The agent records GPU history every ten seconds, so fetching it more often gains nothing. */
const GPU_HISTORY_INTERVAL_MS = 10000;

/**
 * Fetches a path under `api/v1/`. Returns null for a job that does not exist. On any other failure
 * it throws an error whose message is for the user.
 * @param {string} path
 * @param {AbortSignal} signal
 */
async function fetchJson(path, signal) {
  // The URL is relative to the page, because a proxy may serve the agent under a path prefix.
  const url = new URL(`api/v1/${path}`, location.origin + location.pathname);
  const response = await fetch(url, { signal }).catch(() => {
    throw new Error(
      "Cannot reach the agent. Check that it is running, and that any port forward to it is still open.",
    );
  });
  if (response.ok) return response.json();
  if (response.status === 404 && path.startsWith("jobs/")) return null;
  if (response.status === 401) {
    throw new Error(
      "The agent requires its token. Reload the page and enter the token as the password, with any user name.",
    );
  }
  throw new Error(
    `The request failed with HTTP status ${response.status}. If this continues, check the agent's log.`,
  );
}

/** The timer of the next poll, the poll in flight, and when the GPU history was last fetched. */
const poller = { timer: 0, inFlight: new AbortController(), gpuHistoryFetchedMs: 0 };

/**
 * Fetches what the current view needs, renders it, and schedules the next poll. A call cancels any
 * earlier poll. Polling stops while the page is hidden.
 */
async function poll() {
  clearTimeout(poller.timer);
  poller.inFlight.abort();
  if (embeddedReport || document.hidden) return;
  const controller = new AbortController();
  poller.inFlight = controller;
  const signal = AbortSignal.any([controller.signal, AbortSignal.timeout(REQUEST_TIMEOUT_MS)]);
  const startedMs = Date.now();
  const { view, id = "", namespace } = state.route;
  const listPath = `jobs?brief=true&by=namespace&since=${state.jobList.period}`;
  const jobPath = `jobs/${encodeURIComponent(id)}${namespace ? `?namespace=${encodeURIComponent(namespace)}` : ""}`;
  const isHistoryDue =
    view !== "jobs" && startedMs - poller.gpuHistoryFetchedMs >= GPU_HISTORY_INTERVAL_MS;
  const mayHaveGpus = state.gpuInventory?.gpus.length !== 0;
  try {
    const [snapshot, job, gpuInventory, gpuHistory] = await Promise.all([
      view === "jobs" ? fetchJson(listPath, signal) : state.snapshot,
      view === "job" ? fetchJson(jobPath, signal) : undefined,
      view === "jobs" ? state.gpuInventory : fetchJson("gpus", signal),
      isHistoryDue && mayHaveGpus ? fetchJson("history", signal) : state.gpuHistory,
    ]);
    if (controller.signal.aborted) return;
    Object.assign(state, {
      snapshot,
      job,
      gpuInventory,
      gpuHistory,
      pollError: null,
      lastPollSuccessMs: Date.now(),
    });
    if (isHistoryDue) poller.gpuHistoryFetchedMs = startedMs;
  } catch (error) {
    if (controller.signal.aborted) return;
    state.pollError = error instanceof Error ? error.message : `${error}`;
  }
  // Wait five times as long as this poll took, so that a slow agent is polled less often.
  const delayMs = clamp(5 * (Date.now() - startedMs), MIN_POLL_INTERVAL_MS, MAX_POLL_INTERVAL_MS);
  poller.timer = setTimeout(poll, delayMs);
  render();
}
