// Tests what the page shows of a job's speed: its throughput, MFU, data wait and slowdowns.

import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, test } from "node:test";
import { pathToFileURL } from "node:url";
import { tempDir, writeReport, launchBrowser, openPage, openJob, textsOf } from "./harness.js";
import { MARKUP, slowJob, workedExample } from "./logs.js";

const browser = await launchBrowser();
after(() => browser.close());
const flags = ["--gpu-price", "2", "--peak-tflops", "1000"];
const slowReport = writeReport("report", tempDir(slowJob), ...flags);

/**
 * Returns the URL of a copy of the slow job's report, with some fields of `efficiency` replaced.
 * @param {object} fields
 */
function slowReportWith(fields) {
  const page = readFileSync(new URL(slowReport), "utf8");
  const file = join(tempDir(), "report.html");
  const withFields = (/** @type {string} */ json) => {
    const snapshot = JSON.parse(json);
    Object.assign(snapshot.jobs[0].efficiency, fields);
    return JSON.stringify(snapshot).replaceAll("<", "\\u003c");
  };
  writeFileSync(file, page.replace(/(?<=id="snapshot">)[^<]+/, withFields));
  return pathToFileURL(file).href;
}

test("a data-bound job does not look healthy, in the list or in its view", async () => {
  const report = writeReport("report", tempDir(slowJob, workedExample), ...flags);
  const { page, errors } = await openPage(browser, report);
  assert.deepEqual((await textsOf(page, ".jobs td.goodput")).sort(), [
    "52.6%",
    "98.3% Includes 33.7% data wait and 14.0% slowdown",
  ]);
  await openJob(page, "slow");
  assert.match((await textsOf(page, ".notice"))[0], /Only 50.6% of the time went to steps at full/);
  assert.deepEqual((await textsOf(page, ".breakdown tr")).slice(0, 3), [
    "Productive 58m 20s 98.3%",
    "includes data wait 20m 00s 33.7%",
    "includes slowdown 8m 20s 14.0%",
  ]);
  assert.equal(
    (await textsOf(page, ".figures > div"))[1],
    "MFU 30.0% of the GPUs' peak · 60.0k tokens/s",
  );
  assert.ok(
    (await textsOf(page, ".speed .facts div")).includes("Cost per million tokens 0.0753 USD"),
  );
  assert.match(
    (await textsOf(page, ".step-time li")).join("|"),
    /^Slower from step 101 to 200 15.0s per step instead of 10.0s .* 8m 20s lost$/,
  );

  await page.goBack();
  await openJob(page, "example");
  assert.equal(await page.locator(".notice, .breakdown .part, .step-time li").count(), 0);
  assert.deepEqual(errors, []);
});

test("step time, data wait, the best pace and a slowdown are drawn at their values", async () => {
  const { page } = await openPage(browser, slowReport);
  const [line, wait, best, band] = await Promise.all(
    [".trace", ".data-wait-area", ".best-pace", ".slowdown-band"].map((mark) =>
      page.locator(`.step-time ${mark}`).evaluate((/** @type {SVGPathElement} */ path) => {
        const { x, y, width, height } = path.getBBox();
        return { x, y, width, height };
      }),
    ),
  );
  // The data wait is 4 s high, and the line covers the 3,490 s of steps after the first.
  const stepTime = (/** @type {number} */ y) => (4 * (wait.y + wait.height - y)) / wait.height;
  const secondsBeforeEnd = (/** @type {number} */ x) =>
    (3490 * (line.x + line.width - x)) / line.width;
  assert.deepEqual(
    [line.y, line.y + line.height, best.y].map(stepTime).map(Math.round),
    [15, 10, 10],
  );
  assert.deepEqual(
    [band.x, band.x + band.width].map(secondsBeforeEnd).map(Math.round),
    [2500, 1000],
  );
});

test("the keyboard and the pointer describe a run of steps", async () => {
  const { page, errors } = await openPage(browser, slowReport);
  const chart = page.getByRole("slider", { name: "Step time" });
  await chart.press("End");
  assert.match(
    `${await chart.getAttribute("aria-valuetext")}`,
    /^10.0s per step. Steps? .*300\. .*Waiting for data: 4.00s of each step$/,
  );
  await page.locator(".slowdown-band").hover({ force: true });
  assert.match((await textsOf(page, ".tooltip"))[0], /^15.0s per step.*the best pace is 10.0s$/);
  assert.deepEqual(errors, []);
});

test("an MFU that is an estimate or the log's own says so, and a node's name stays text", async () => {
  for (const [mfuSource, wanted] of [
    ["counters", "MFU ~30% estimated from GPU counters · 60.0k tokens/s"],
    ["printed", "MFU 30.0% the log's own figure · 60.0k tokens/s"],
  ]) {
    const report = slowReportWith({
      mfuSource,
      stragglers: [{ node: MARKUP, evidence: "Rank 3 lags." }],
    });
    const { page, errors } = await openPage(browser, report);
    assert.equal((await textsOf(page, ".figures > div"))[1], wanted);
    assert.deepEqual(await textsOf(page, ".speed li"), [`${MARKUP}: Rank 3 lags.`]);
    assert.deepEqual(errors, []);
  }
});
