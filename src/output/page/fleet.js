// All the listed jobs together, over the period that the reader chooses.

/** @param {string} period As the agent's `since` takes it. */
function choosePeriod(period) {
  chooseList({ period });
  poll();
}

function periodChoice() {
  const periods = { "All time": "", "7 days": "7d", "24 hours": "24h" };
  const buttons = Object.entries(periods).map(([label, period]) =>
    button(label, () => choosePeriod(period), { "aria-pressed": period === state.list.period }),
  );
  return h("div.tools", {}, h("div.group", { role: "group", "aria-label": "Period" }, buttons));
}

/** @type {(rollup: Rollup) => View} */
function groupsTable({ by, groups, caveats }) {
  const [listed, more] = firstOf("groups", groups, 20);
  const title = by === "namespace" ? "Namespace" : by;
  /** @type {Column<Group>[]} */
  const columns = [
    {
      title,
      cell: (own) => [
        own.key ?? h("span.note", {}, "none"),
        own.catchingUpJobCount > 0 && h("span.note", {}, " (catching up)"),
      ],
    },
    { title: "Jobs", class: "number spare", cell: (own) => count(own.jobCount) },
    {
      title: "Goodput",
      class: "goodput",
      cell: (own) =>
        h(
          "div",
          {},
          h("strong", {}, percent(own.goodput)),
          own.gpuSeconds && stackedBar(own.gpuSeconds),
        ),
    },
    { title: "Interruptions", class: "number spare", cell: (own) => count(own.interruptionCount) },
    { title: "GPU-hours", class: "number spare", cell: (own) => amount(own.gpuHours) },
    { title: "GPU-hours lost", class: "number", cell: (own) => amount(own.lostGpuHours) },
    {
      title: "Money lost",
      class: "number spare",
      cell: (own) => money(own.lostGpuCost, own.currency),
    },
  ];
  return h(
    "details",
    {},
    h("summary", {}, `By ${by}`),
    table(`Table by ${by}`, columns, listed),
    more,
    caveats.map((text) => h("p.note", {}, text)),
  );
}

/** @type {(rollup: Rollup) => Child} */
function fleetSummary(rollup) {
  const { total } = rollup;
  if (total.jobCount < 2 || total.gpuHours === null) return null;
  const left = total.jobCount - total.sizedJobCount;
  const figures = h(
    "dl.figures",
    {},
    figure(
      "Goodput",
      percent(total.goodput),
      "weighted by GPU time",
      left > 0 && `, without ${plural(left, "job")}`,
    ),
    figure("GPU-hours used", amount(total.gpuHours), money(total.gpuCost, total.currency)),
    figure("GPU-hours lost", amount(total.lostGpuHours), money(total.lostGpuCost, total.currency)),
    figure("Interruptions", count(total.interruptionCount), `in ${plural(total.jobCount, "job")}`),
  );
  const groups = rollup.groups.length > 1 && groupsTable(rollup);
  return h(
    "section.card.flush.fleet",
    { key: "fleet", "aria-label": "All jobs together" },
    figures,
    groups,
  );
}
