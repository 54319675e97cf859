// The frame around the views, the address, and asking the agent.

const POLL_MS = 3000;
/** The agent keeps a point for each ten seconds. */
const HISTORY_MS = 10000;
const PATIENCE_MS = 30000;

const prefersDark = matchMedia("(prefers-color-scheme: dark)");

function isDark() {
  return state.theme === null ? prefersDark.matches : state.theme === "dark";
}

function topBar() {
  const { view } = state.route;
  /** @type {(label: string, href: string, isCurrent: boolean) => View} */
  const link = (label, href, isCurrent) =>
    h("a", { href, "aria-current": isCurrent || null }, label);
  const jobs = [state.job ?? [], state.snapshot?.jobs ?? []].flat();
  const isSimulated =
    jobs.some((job) => job.gpuSource === "simulated") ||
    state.inventory?.gpus.some((gpu) => gpu.model?.startsWith("Simulated"));
  const jobsInView = { jobs: state.snapshot?.jobs, job: [state.job], gpus: [] }[view];
  const freshness = jobsInView?.some((job) => job?.catchingUp)
    ? badge("catching_up")
    : badge("running", "Live");
  const connection = state.trouble
    ? badge("failed", "Offline")
    : state.heardAt !== null && freshness;
  const switchZone = () => {
    state.isUtc = remembered("zone", state.isUtc ? "local" : "utc") === "utc";
    render();
  };
  const switchTheme = () => {
    state.theme = remembered("theme", isDark() ? "light" : "dark");
    render();
  };
  const theme = `Switch to the ${isDark() ? "light" : "dark"} theme`;
  const logo = h(
    "svg",
    { viewBox: "0 0 16 16", width: 22, height: 22, "aria-hidden": true },
    h("rect", { width: 16, height: 16, rx: 4 }),
    h("path", { d: "M3 12l4.5-5v3L13 4" }),
  );
  return h(
    "header.bar",
    {},
    h("a.brand", { href: "#/", "aria-label": "goodput" }, logo, h("span", {}, "goodput")),
    h(
      "nav",
      {},
      embedded?.jobs.length !== 1 && link("Jobs", "#/", view !== "gpus"),
      !embedded && link("GPUs", "#/gpus", view === "gpus"),
    ),
    h(
      "div.tools",
      {},
      isSimulated && h("span.chip.simulated", {}, embedded ? "Simulated GPUs" : "Simulated"),
      h(
        "span.connection",
        { role: "status" },
        embedded ? h("span.note", {}, "Report") : connection,
      ),
      button(state.isUtc ? "UTC" : ["Local", h("span.spare", {}, " time")], switchZone, {
        title: `Times are ${state.isUtc ? "in UTC" : "local"}. Press to switch.`,
      }),
      button("", switchTheme, { class: "theme", title: theme, "aria-label": theme }),
    ),
  );
}

function draw() {
  const { route, job, trouble, heardAt } = state;
  const since = heardAt !== null && ` What you see is from ${moment(heardAt / 1000)}.`;
  const view = { jobs: jobsView, job: jobView, gpus: gpusView }[route.view]();
  const main = h(
    "main",
    { key: `${route.view} ${jobAddress(route)}` },
    trouble && notice("Offline", trouble, since, " Trying again."),
    view ?? (!trouble && h("p.blank.loading", {}, "Loading…")),
  );
  document.documentElement.dataset.theme = isDark() ? "dark" : "light";
  const subject = route.view === "job" ? job && fullName(job) : route.view === "gpus" && "GPUs";
  document.title = dotted(subject, "goodput");
  patch(/** @type {Element} */ (document.getElementById("page")), [topBar(), main]);
}

/** A chart is drawn to the pixel, so once more if the layout has given it another width. */
function render() {
  const focused = document.activeElement;
  draw();
  let hasChanged = false;
  for (const chart of document.querySelectorAll("[data-measure]")) {
    const name = chart.getAttribute("data-measure") ?? "";
    hasChanged ||= state.widths[name] !== chart.clientWidth;
    state.widths[name] = chart.clientWidth;
  }
  if (hasChanged) draw();
  // A row loses the focus when it moves.
  if (focused instanceof HTMLElement && document.activeElement === document.body) {
    focused.focus({ preventScroll: true });
  }
}

/**
 * Gives `null` for what does not exist. The address is relative, as a proxy may add to the path.
 * @param {string} path
 * @param {AbortSignal} signal
 */
async function ask(path, signal) {
  const address = new URL(`api/v1/${path}`, location.origin + location.pathname);
  const response = await fetch(address, { signal }).catch(() => {
    throw new Error("The agent does not answer.");
  });
  if (response.status === 404 && path.startsWith("jobs/")) return null;
  if (response.ok) return response.json();
  const isDenied = response.status === 401;
  throw new Error(`The agent ${isDenied ? "wants its token" : `answers ${response.status}`}.`);
}

const polling = { timer: 0, request: new AbortController(), historyAt: 0 };

/** Asks for what is in view and no more, and for nothing while the page is hidden. */
async function poll() {
  clearTimeout(polling.timer);
  polling.request.abort();
  if (embedded || document.hidden) return;
  const request = (polling.request = new AbortController());
  const signal = AbortSignal.any([request.signal, AbortSignal.timeout(PATIENCE_MS)]);
  const [{ view, id = "", namespace }, began] = [state.route, Date.now()];
  const within = namespace ? `?namespace=${encodeURIComponent(namespace)}` : "";
  const wantsHistory = view !== "jobs" && began - polling.historyAt >= HISTORY_MS;
  try {
    const [snapshot, job, inventory, history] = await Promise.all([
      view === "jobs"
        ? ask(`jobs?brief=true&by=namespace&since=${state.list.period}`, signal)
        : state.snapshot,
      view === "job" ? ask(`jobs/${encodeURIComponent(id)}${within}`, signal) : undefined,
      view === "jobs" ? state.inventory : ask("gpus", signal),
      wantsHistory && state.inventory?.gpus.length !== 0 ? ask("history", signal) : state.history,
    ]);
    if (request.signal.aborted) return;
    Object.assign(state, { snapshot, job, inventory, history, trouble: null, heardAt: Date.now() });
    if (wantsHistory) polling.historyAt = began;
  } catch (error) {
    if (request.signal.aborted) return;
    state.trouble = error instanceof Error ? error.message : `${error}`;
  }
  // An agent that is slow to answer is asked less often.
  polling.timer = setTimeout(poll, clamp(5 * (Date.now() - began), POLL_MS, PATIENCE_MS));
  render();
}

/** @type {() => typeof state.route} */
function routeOfAddress() {
  const [, view, ...names] = location.hash.split("/").map((part) => {
    try {
      return decodeURIComponent(part);
    } catch {
      return part;
    }
  });
  if (view === "jobs" && names.at(-1))
    return { view: "job", id: names.at(-1), namespace: names.at(-2) };
  if (embedded?.jobs.length === 1) return { view: "job", id: embedded.jobs[0].id };
  return { view: view === "gpus" && !embedded ? "gpus" : "jobs" };
}

/** @param {HashChangeEvent} [change] */
async function navigate(change) {
  const left = jobAddress(state.route);
  const route = (state.route = routeOfAddress());
  const own = embedded?.jobs.find(
    ({ id, namespace }) => id === route.id && namespace === (route.namespace ?? namespace),
  );
  state.job = embedded ? /** @type {Maybe<DetailedJob>} */ (own ?? null) : undefined;
  state.choices = freshChoices();
  render();
  // The reader goes on from the row that they came by, or else from the top.
  const focus = () => {
    const links = [...document.querySelectorAll(".jobs tbody a")];
    const row = links.find((link) => link.getAttribute("href") === left);
    const target = row || document.querySelector("h1");
    if (change && target instanceof HTMLElement && state.route === route) target.focus();
    return target !== null;
  };
  const isDrawn = focus();
  await poll();
  if (!isDrawn) focus();
}

addEventListener("hashchange", navigate);
addEventListener("resize", render);
prefersDark.addEventListener("change", render);
document.addEventListener("visibilitychange", poll);
document.addEventListener("keydown", (event) => {
  const search = document.getElementById("search");
  if (search && event.target !== search) onKeys({ "/": () => search.focus() })(event);
});
navigate();
