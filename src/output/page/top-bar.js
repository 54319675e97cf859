// The bar at the top of every view: navigation, the state of the connection, and the buttons for
// the time zone and the theme.

const systemPrefersDark = matchMedia("(prefers-color-scheme: dark)");

function isDarkTheme() {
  return state.theme === null ? systemPrefersDark.matches : state.theme === "dark";
}

function toggleTheme() {
  state.theme = isDarkTheme() ? "light" : "dark";
  storePreference("theme", state.theme);
  render();
}

function toggleTimeZone() {
  state.isUtc = !state.isUtc;
  storePreference("zone", state.isUtc ? "utc" : "local");
  render();
}

/** Whether the data comes from `goodput demo`. */
function isSimulated() {
  const jobs = [state.job ?? [], state.snapshot?.jobs ?? []].flat();
  return (
    jobs.some((job) => job.gpuSource === "simulated") ||
    state.gpuInventory?.gpus.some((gpu) => gpu.model?.startsWith("Simulated"))
  );
}

/**
 * Says how current the figures in view are.
 * @returns {Child}
 */
function connectionStatus() {
  if (embeddedReport) {
    const title =
      "This is a saved report, so it does not update. For a live page, run goodput agent.";
    return h("span.note", { title }, "Report");
  }
  if (state.pollError) return badge("failed", "Offline");
  if (state.lastPollSuccessMs === null) return null;
  const jobsInView = { jobs: state.snapshot?.jobs, job: [state.job], gpus: [] }[state.route.view];
  return jobsInView?.some((job) => job?.catchingUp)
    ? badge("catching_up")
    : badge("running", "Live");
}

function topBar() {
  const { view } = state.route;
  /** @type {(label: string, href: string, isCurrent: boolean) => VNode} */
  const link = (label, href, isCurrent) =>
    h("a", { href, "aria-current": isCurrent || null }, label);
  const logo = h(
    "svg",
    { viewBox: "0 0 16 16", width: 22, height: 22, "aria-hidden": true },
    h("rect", { width: 16, height: 16, rx: 4 }),
    h("path", { d: "M3 12l4.5-5v3L13 4" }),
  );
  const zoneLabel = state.isUtc ? "UTC" : ["Local", h("span.hide-on-phone", {}, " time")];
  const zoneTitle = `Switch to ${state.isUtc ? "local time" : "UTC"}`;
  const themeTitle = `Switch to the ${isDarkTheme() ? "light" : "dark"} theme`;
  return h(
    "header.top-bar",
    {},
    h("a.brand", { href: "#/", "aria-label": "goodput" }, logo, h("span", {}, "goodput")),
    h(
      "nav",
      {},
      embeddedReport?.jobs.length !== 1 && link("Jobs", "#/", view !== "gpus"),
      !embeddedReport && link("GPUs", "#/gpus", view === "gpus"),
    ),
    h(
      "div.tools",
      {},
      isSimulated() &&
        h("span.chip.simulated", {}, embeddedReport ? "Simulated GPUs" : "Simulated"),
      h("span.connection", { role: "status" }, connectionStatus()),
      button(zoneLabel, toggleTimeZone, { title: zoneTitle }),
      button("", toggleTheme, {
        class: "theme-toggle",
        title: themeTitle,
        "aria-label": themeTitle,
      }),
    ),
  );
}
