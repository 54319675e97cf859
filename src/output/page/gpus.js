// The agent's own GPUs: all of them, or one job's.

/** @param {Gpu} gpu Gives its utilisation over as much of the last hour as is known. */
function sparkline(gpu) {
  const all = state.history?.gpus ?? [];
  const series = all.find((own) => own.uuid === gpu.uuid);
  const [width, height] = [120, 24];
  const ends = all.flatMap((own) => [own.times.at(0) ?? [], own.times.at(-1) ?? []].flat());
  const last = Math.max(...ends.map(unixSeconds));
  const first = Math.min(...ends.map(unixSeconds), last - 60);
  const [x, y] = [scale(first, last, 1, width - 1), scale(0, 1, height - 2, 2)];
  let [line, area] = ["", ""];
  series?.utilization.forEach((share, at, shares) => {
    if (share === null) return;
    const place = x(unixSeconds(series.times[at]));
    const [spot, foot] = [point(place, y(share)), point(place, height)];
    const [isFirst, isLast] = [at - 1, at + 1].map((other) => (shares[other] ?? null) === null);
    line += isFirst ? `M${spot}h0.01` : `L${spot}`;
    area += `${isFirst ? `M${foot}` : ""}L${spot}${isLast ? `L${foot}Z` : ""}`;
  });
  return h(
    "svg.sparkline",
    { width, height, "aria-hidden": true },
    h("title", {}, series && `The last ${duration(last - first)}`),
    h("path.standing", { d: area }),
    h("path.trace", { d: line }),
  );
}

/** @param {Gpu} gpu */
function memoryOf({ memoryUsedBytes: used, memoryTotalBytes: total }) {
  if (used === null || total === null) return UNKNOWN;
  return `${count(used / 2 ** 30)} of ${count(total / 2 ** 30)} GiB`;
}

/** @type {(value: Maybe<number>, unit: string) => string} */
function measured(value, unit) {
  return value === null ? UNKNOWN : `${count(value)}\u00a0${unit}`;
}

/** @param {Gpu} gpu */
function troublesOf(gpu) {
  const troubles = [gpu.problem ?? [], ...gpu.alerts.map((own) => own.evidence)].flat();
  return troubles.map((text) => h("p.trouble", {}, text));
}

/** @param {Gpu} gpu */
function holdersOf(gpu) {
  if (gpu.state !== "ok") return badge(gpu.state === "released" ? "" : "failed", word(gpu.state));
  if (gpu.usage === "free") return h("span.note", {}, "Free");
  return gpu.holders.map(({ job, jobName, kind, name }) =>
    job === null
      ? h("p", {}, `${kind} ${name ?? ""}`)
      : h("p", {}, h("a", { href: jobAddress({ id: job }) }, jobName ?? job)),
  );
}

/** @type {(job: Job) => Child} */
function gpusCard(job) {
  const held = state.inventory?.gpus.filter((gpu) => gpu.jobs.includes(job.id)) ?? [];
  if (job.gpus === null && held.length === 0) return null;
  /** @type {Record<string, string>} */
  const sources = {
    flag: "from --gpus",
    scheduler: "by the scheduler",
    node: "seen held",
    log: "by the log",
    simulated: "simulated",
  };
  const entry = (/** @type {Gpu} */ gpu) =>
    h(
      "li",
      { key: gpu.index },
      h(
        "div",
        {},
        h("strong", {}, `GPU ${gpu.index}`),
        ` ${percent(gpu.utilization, 0)} busy`,
        h(
          "p.note",
          {},
          dotted(
            memoryOf(gpu),
            measured(gpu.powerWatts, "W"),
            measured(gpu.temperatureCelsius, "°C"),
          ),
        ),
        troublesOf(gpu),
      ),
      sparkline(gpu),
    );
  const size =
    job.gpus !== null && `${plural(job.gpus, "GPU")}, ${sources[job.gpuSource ?? "log"]}`;
  const hours = job.gpuHours !== null && `${amount(job.gpuHours)} GPU-hours`;
  return card(
    "gpus",
    "GPUs",
    null,
    facts([
      ["Size", size],
      ["Model", job.gpuModel],
      ["In all", dotted(hours, money(job.gpuCost, job.currency))],
      ["Energy", job.energyJoules !== null && `${amount(job.energyJoules / 3.6e6)} kWh`],
    ]),
    held.length > 0 && [h("h3.note", {}, "On this node"), h("ul.devices", {}, held.map(entry))],
  );
}

/** @returns {Children} */
function gpusView() {
  if (state.inventory === null) return null;
  const { gpus, driver } = state.inventory;
  const heading = h(
    "div.heading",
    {},
    h("h1", { tabindex: -1 }, "GPUs on this node"),
    driver.version && h("p.note", {}, `Driver ${driver.version}`),
  );
  if (gpus.length === 0) {
    const title = driver.state === "loading" ? "Looking for GPUs" : "No GPUs here";
    const why = driver.problem && h("pre.evidence", {}, driver.problem);
    return [heading, emptyState(title, h("p", {}, "Jobs are accounted for without them."), why)];
  }
  /** @type {Column<Gpu>[]} */
  const columns = [
    { title: "GPU", class: "number", cell: (gpu) => `${gpu.index}` },
    { title: "Held by", class: "wide", cell: (gpu) => [holdersOf(gpu), troublesOf(gpu)] },
    { title: "Busy", class: "number", cell: (gpu) => percent(gpu.utilization, 0) },
    { title: "Lately", class: "spare", cell: sparkline },
    { title: "Memory", class: "number", cell: memoryOf },
    { title: "Power", class: "number", cell: (gpu) => measured(gpu.powerWatts, "W") },
    {
      title: "Temperature",
      class: "number spare",
      cell: (gpu) => measured(gpu.temperatureCelsius, "°C"),
    },
    {
      title: "Model",
      class: "spare",
      cell: (gpu) => h("span", { title: gpu.uuid }, gpu.model ?? UNKNOWN),
    },
  ];
  return [
    heading,
    driver.problem && notice("Driver", driver.problem),
    h("section.card.flush", { key: "gpus" }, table("Table of GPUs", columns, gpus)),
  ];
}
