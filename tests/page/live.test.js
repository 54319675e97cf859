// Tests the page as a running agent serves it: polling, losing the connection, and large inputs.

import assert from "node:assert/strict";
import { renameSync, writeFileSync } from "node:fs";
import { join, relative } from "node:path";
import { after, test } from "node:test";
import {
  tempDir,
  launchBrowser,
  openPage,
  openJob,
  startServer,
  stopServers,
  textsOf,
  waitFor,
} from "./harness.js";
import { PodLog, MARKUP, OOM, fiveHundredRestarts, twoHundredJobs, workedExample } from "./logs.js";

const browser = await launchBrowser();
after(() => Promise.all([browser.close(), stopServers()]));

test("a job appears and rolls back live, and updates keep the user's focus and zoom", async () => {
  const root = tempDir();
  const { page, errors } = await openPage(
    browser,
    (await startServer(["agent", "--logs", root])).url,
  );
  await page.getByText("No training jobs yet").waitFor();

  const log = new PodLog(root, "lab_live", Date.now() / 1000 - 2000);
  log.start().train(50).checkpoint().train(30).write();
  await openJob(page, "live");
  await page.getByRole("button", { name: "10m" }).click();
  await page.getByRole("slider", { name: "timeline" }).focus();
  assert.equal(await page.locator(".interruptions").count(), 0);

  log.crash(OOM).start().train(10).write();
  await page.getByText("after step 80 · rolled back to step 50").waitFor();
  assert.equal(await page.locator(":focus").getAttribute("id"), "timeline");
  assert.deepEqual(await textsOf(page, ".timeline [aria-pressed=true]"), ["10m"]);

  await page.goBack();
  await page.locator(".jobs a:focus").waitFor();
  assert.deepEqual(errors, []);
});

test("the page keeps its figures while the agent is down, and reconnects", async () => {
  const args = ["agent", "--logs", tempDir(workedExample)];
  const agent = await startServer(args);
  const { page, errors } = await openPage(browser, agent.url);
  await openJob(page, "example");
  await agent.stop();
  await page.getByText(/Cannot reach the agent.*Showing data from/).waitFor();
  assert.equal((await textsOf(page, ".figures .value"))[0], "52.6%");
  await startServer(args, new URL(agent.url).host);
  await page.getByRole("status").getByText("Live").waitFor();

  await page.goto(`${agent.url}#/jobs/%zz`);
  await page.getByText("This job is not listed").waitFor();
  assert.deepEqual(
    errors.filter((text) => !text.startsWith("Failed to load resource")),
    [],
  );
});

test("totals say that they lack unpriced time, or jobs from before the agent's state", async () => {
  const root = tempDir();
  for (const name of ["lab_one", "lab_two"]) {
    new PodLog(root, name, Date.now() / 1000 - 900).start({ gpus: 8 }).train(84).write();
  }
  const args = ["agent", "--logs", root, "--state-dir", tempDir()];
  await (await startServer(args)).stop();
  const agent = await startServer([...args, "--gpu-price", "2"]);
  const { page, errors } = await openPage(browser, agent.url);
  const totals = page.getByRole("region", { name: "Totals for all jobs" });
  await totals.getByText(/USD \(partial\) · 4\.\d+ GPU-hours unpriced/).waitFor();
  assert.deepEqual(await textsOf(page, ".notice"), []);

  await page.getByRole("button", { name: "7 days" }).click();
  await page.getByText(/may be partial: the records begin at .*goodput usage/).waitFor();
  assert.deepEqual(errors, []);
});

test("a job whose log is partly read is marked in every view, and the page is not live", async () => {
  const root = tempDir(workedExample);
  const { page, errors } = await openPage(
    browser,
    (await startServer(["agent", "--logs", root])).url,
  );
  await page.getByRole("status").getByText("Live").waitFor();

  const staging = tempDir();
  const log = new PodLog(staging, "ml_large", Date.now() / 1000 - 1000)
    .start({ gpus: 8 })
    .train(10);
  const backlog = log.writeLongBacklog();
  log.train(80).write();
  renameSync(join(staging, "ml_large_uid"), join(root, "ml_large_uid"));
  await page.getByText("The agent is still reading the logs of 1 job.").waitFor();
  assert.deepEqual(await textsOf(page, ".connection"), ["Catching up"]);
  assert.deepEqual(await textsOf(page, "td.status"), ["Catching up", "Succeeded"]);
  await page.getByText("By namespace").click();
  await page.getByRole("cell", { name: "ml (catching up)" }).waitFor();

  await openJob(page, "large");
  await page.getByText("still reading this job's logs").waitFor();
  const badges = ".connection .badge, .heading .badge";
  assert.deepEqual(await textsOf(page, badges), ["Catching up", "Catching up"]);

  writeFileSync(join(root, relative(staging, backlog)), "");
  await page.getByRole("status").getByText("Live").waitFor();
  assert.equal((await textsOf(page, ".figures .value"))[1], "90");
  assert.equal(await page.getByText("catching up").count(), 0);
  assert.deepEqual(errors, []);
});

test("a browser can log in with the token as its password", async () => {
  const token = join(tempDir(), "token");
  writeFileSync(token, "0123456789abcdef0123456789abcdef", { mode: 0o600 });
  const { url } = await startServer([
    "agent",
    "--logs",
    tempDir(workedExample),
    "--token-file",
    token,
  ]);
  assert.equal((await fetch(url)).status, 401);
  const httpCredentials = { username: "any", password: "0123456789abcdef0123456789abcdef" };
  const { page, errors } = await openPage(browser, url, { httpCredentials });
  await openJob(page, "example");
  assert.deepEqual(errors, []);
});

test("200 jobs fit in a small response, and can be searched, sorted and filtered", async (context) => {
  const { url } = await startServer(["agent", "--logs", tempDir(twoHundredJobs)]);
  const { page, errors } = await openPage(browser, url);
  await page.getByRole("button", { name: "All 200" }).waitFor();
  const bytes = Number((await page.waitForResponse(/api/)).headers()["content-length"]);
  context.diagnostic(`one poll is ${bytes} bytes`);
  assert.ok(bytes < 100_000);
  assert.match((await textsOf(page, "td.status"))[0], /Stalled|Pending restart/);
  await page.getByRole("button", { name: "Show 100 more" }).click();
  assert.equal(await page.locator(".jobs tbody tr").count(), 200);

  await page.keyboard.press("/");
  await page.keyboard.type("ROBOTICS dpo-1");
  await page.getByRole("button", { name: "Job", exact: true }).click();
  const names = [103, 123, 143, 163, 183].map((number) => `dpo-${number}`);
  assert.deepEqual(await textsOf(page, ".jobs tbody a"), names);
  await page.getByRole("button", { name: "Job", exact: true }).click();
  await page.getByRole("button", { name: "Need attention" }).click();
  assert.deepEqual(await textsOf(page, ".jobs tbody a"), ["dpo-183", "dpo-123"]);
  await page.getByRole("link", { name: "dpo-183" }).press("ArrowDown");
  assert.deepEqual(await textsOf(page, ":focus"), ["dpo-123"]);

  await page.getByRole("button", { name: "24 hours" }).click();
  await waitFor(
    "the figures for the last 24 hours",
    async () => (await textsOf(page, "td.time")).join() === "1d 00h,1d 00h",
  );
  assert.deepEqual(errors, []);
});

test("history that the agent has compacted is still on the timeline", async () => {
  const { url } = await startServer(["agent", "--logs", tempDir(fiveHundredRestarts)]);
  const { page, errors } = await openPage(browser, url);
  await openJob(page, "unlucky");
  const timeline = page.getByRole("slider", { name: "timeline" });
  await waitFor("the agent to compact the history", async () => {
    await timeline.press("Home");
    return (await timeline.getAttribute("aria-valuetext"))?.startsWith("Older history");
  });
  const counts = (await textsOf(page, ".timeline .reason")).map((text) => parseInt(text));
  assert.equal(counts[0] + counts[1], 500);
  assert.deepEqual(errors, []);
});

test("in the demo, a GPU links to its job, whose step advances", async () => {
  const { url } = await startServer(["demo", "--serve"]);
  const { page, errors } = await openPage(browser, `${url}#/gpus`);
  await openJob(page, "pretrain-70b");
  await page.getByText("This job is simulated").waitFor();
  assert.equal(await page.locator(".gpu-list li").count(), 4);
  const step = async () => (await textsOf(page, ".figures .value:has(small)"))[0];
  const first = await step();
  await waitFor("the next step", async () => (await step()) !== first);
  assert.deepEqual(errors, []);
});

test("markup in any text that the agent sends stays text", async () => {
  const { url } = await startServer(["demo", "--serve"]);
  const { page, errors } = await openPage(browser, url);
  // The page uses these fields as ids or codes. Every other text gets markup appended.
  const codeFields = /^(id|job|jobs|namespace|category|state|usage|timeBasis|gpuSource)$/;
  /** @type {(key: string, value: any) => unknown} */
  const injectMarkup = (key, value) => {
    if (value?.schedulerIds) {
      // The demo's jobs lack the fields that come from Kubernetes, so add them.
      const scheduled = { labels: { [MARKUP]: MARKUP }, group: MARKUP, priority: 7, queueTime: 90 };
      return { ...value, ...scheduled, description: MARKUP };
    }
    const isText =
      typeof value === "string" &&
      !codeFields.test(key) &&
      !/^\d+$/.test(key) &&
      !/^20/.test(value);
    return isText ? value + MARKUP : value;
  };
  await page.route(/api/, async (route) => {
    const json = JSON.parse(await (await route.fetch()).text(), injectMarkup);
    await route.fulfill({ json });
  });
  for (const name of ["lr-sweep", "pretrain-70b"]) {
    await page.getByRole("link", { name: "Jobs" }).click();
    await openJob(page, name + MARKUP);
    for (const tab of await page.getByRole("tab").all()) {
      await tab.click();
      assert.equal(await page.locator("img").count(), 0);
    }
  }
  const [about] = await textsOf(page, ".about");
  assert.ok(about.startsWith(`About ${MARKUP}`), about);
  assert.ok(about.includes(`Queued for 1m 30s Priority 7 Group ${MARKUP}`), about);
  assert.deepEqual(await textsOf(page, ".about .chip"), [`${MARKUP}=${MARKUP}`]);
  await page.getByText("Exclude the node node-17").click();
  assert.ok((await textsOf(page, ".advice [open] > p"))[0].endsWith(MARKUP));
  await page.getByRole("link", { name: "GPUs" }).click();
  await page.getByText(`Simulated H100${MARKUP}`).first().waitFor();
  assert.deepEqual([await page.locator("img").count(), errors], [0, []]);
  await page.unrouteAll({ behavior: "ignoreErrors" });
});
