// The page's entry point: routing, rendering and start-up.
//
// How the page fits together
//
// mod.rs joins the scripts in this directory into one, so they share a scope and have no imports.
// This file comes last and starts the page. There is no framework and no build step; `tsc` checks
// the JSDoc types, and types.d.ts describes the JSON.
//
// The page has two modes. When an agent serves it, it polls the agent's API. As a report file
// (`goodput report --html`), it reads the JSON embedded in the document and makes no requests.
//
// Data flows one way:
//
//   1. A poll, a change of URL or a user's action changes `state`, and calls `render`.
//   2. `render` calls the view for the current route, which describes the whole page from `state`.
//   3. `patch` updates the document where it differs from that description.
//
// The views:
//
//   #/                      job-list.js, with jobs-summary.js
//   #/jobs/[NAMESPACE/]ID   job-view.js, with cards from timeline.js (drawn by timeline-marks.js),
//                           advice.js, interruptions.js, job-tables.js, metric-chart.js, efficiency.js,
//                           step-time-chart.js and gpus.js
//   #/gpus                  gpus.js
//
// What they share:
//
//   state.js, polling.js              the state, and the requests that fill it
//   dom.js                            `h` and `patch`, the virtual DOM
//   labels.js, format.js              codes and numbers as text
//   top-bar.js, components.js         the bar above every view; cards, badges and tables
//   chart-helpers.js                  scales, axes and tooltips
//   base.css, views.css, charts.css   the styles

/** Describes the page from `state`, and patches the document to match. */
function draw() {
  const { route, job, pollError, lastPollSuccessMs } = state;
  const view = { jobs: jobListView, job: jobView, gpus: gpusView }[route.view]();
  const dataAge =
    lastPollSuccessMs !== null &&
    ` Showing data from ${formatTimestamp(lastPollSuccessMs / 1000)}.`;
  const main = h(
    "main",
    // A new key for each route keeps one view from reusing the elements of another.
    { key: `${route.view} ${jobHref(route)}` },
    pollError && notice("Offline", pollError, dataAge, " Retrying automatically."),
    view ?? (!pollError && h("p.placeholder.loading", {}, "Loading…")),
  );
  document.documentElement.dataset.theme = isDarkTheme() ? "dark" : "light";
  const subject =
    route.view === "job" ? job && qualifiedName(job) : route.view === "gpus" && "GPUs";
  document.title = joinWithDots(subject, "goodput");
  patch(/** @type {Element} */ (document.getElementById("page")), [topBar(), main]);
}

/**
 * Brings the document up to date with `state`. A chart is drawn for an exact width, which is known
 * only after layout, so this draws a second time if a chart's width has changed.
 */
function render() {
  const focused = document.activeElement;
  draw();
  let hasWidthChanged = false;
  for (const chart of document.querySelectorAll("[data-chart]")) {
    const name = chart.getAttribute("data-chart") ?? "";
    hasWidthChanged ||= state.chartWidths[name] !== chart.clientWidth;
    state.chartWidths[name] = chart.clientWidth;
  }
  if (hasWidthChanged) draw();
  // A row loses the focus when sorting moves it, so give the focus back.
  if (focused instanceof HTMLElement && document.activeElement === document.body) {
    focused.focus({ preventScroll: true });
  }
}

/**
 * Reads the route from the URL's fragment. A report with a single job opens on that job.
 * @returns {Route}
 */
function routeFromUrl() {
  const [, view, ...names] = location.hash.split("/").map((segment) => {
    try {
      return decodeURIComponent(segment);
    } catch {
      return segment;
    }
  });
  if (view === "jobs" && names.at(-1))
    return { view: "job", id: names.at(-1), namespace: names.at(-2) };
  if (embeddedReport?.jobs.length === 1) return { view: "job", id: embeddedReport.jobs[0].id };
  return { view: view === "gpus" && !embeddedReport ? "gpus" : "jobs" };
}

/**
 * Opens the view that the URL names.
 * @param {HashChangeEvent} [event] Absent on the first load, which leaves the focus alone.
 */
async function navigate(event) {
  const previousHref = jobHref(state.route);
  const route = routeFromUrl();
  state.route = route;
  const reportedJob = embeddedReport?.jobs.find(
    ({ id, namespace }) => id === route.id && namespace === (route.namespace ?? namespace),
  );
  state.job = embeddedReport ? /** @type {Maybe<DetailedJob>} */ (reportedJob ?? null) : undefined;
  state.viewState = initialViewState();
  render();

  // Focuses the row of the job that the user came from, or else the heading, so that a keyboard
  // user keeps their place. Returns false if the view is still loading and has neither.
  const moveFocus = () => {
    const links = [...document.querySelectorAll(JOB_LINKS)];
    const previousRow = links.find((link) => link.getAttribute("href") === previousHref);
    const target = previousRow || document.querySelector("h1");
    if (event && target instanceof HTMLElement && state.route === route) target.focus();
    return target !== null;
  };
  const wasLoaded = moveFocus();
  await poll();
  if (!wasLoaded) moveFocus();
}

addEventListener("hashchange", navigate);
addEventListener("resize", render);
systemPrefersDark.addEventListener("change", render);
document.addEventListener("visibilitychange", poll);
document.addEventListener("keydown", (event) => {
  const search = document.getElementById("search");
  if (search && event.target !== search) keyHandler({ "/": () => search.focus() })(event);
});
navigate();
