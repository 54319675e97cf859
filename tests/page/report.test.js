// Tests the file that `goodput report --html` writes, opened from disk.

import assert from "node:assert/strict";
import { join } from "node:path";
import { after, test } from "node:test";
import { tempDir, writeReport, launchBrowser, openPage, openJob, textsOf } from "./harness.js";
import {
  OOM,
  fiveHundredRestarts,
  markupAndUntimedJobs,
  unexplainedRestart,
  unrecognisedLog,
  workedExample,
} from "./logs.js";

const browser = await launchBrowser();
after(() => browser.close());
const exampleReport = writeReport("report", tempDir(workedExample), "--gpu-price", "2");

/** @param {import("playwright-core").Page} page */
function timeline(page) {
  return page.getByRole("slider", { name: "timeline" });
}

/**
 * Presses the keys, and returns what a screen reader would then say about the focused chart.
 * @type {(page: import("playwright-core").Page, ...keys: string[]) => Promise<string>}
 */
async function pressAndRead(page, ...keys) {
  for (const key of keys) await page.keyboard.press(key);
  const description = await page.locator(":focus").getAttribute("aria-valuetext");
  return `${description}`.replaceAll("\u00a0", " ").replace(/ 2026,/, ",");
}

test("the worked example shows the manual's figures, with no network", async () => {
  const { page, errors } = await openPage(browser, exampleReport, { offline: true });
  assert.deepEqual(await textsOf(page, ".figures .value"), [
    "52.6%",
    "100 of 100",
    "1.73",
    "1",
    "1",
  ]);
  assert.deepEqual((await textsOf(page, ".breakdown tr")).slice(0, 6), [
    "Productive 16m 40s 52.6%",
    "Lost work 5m 05s 16.1%",
    "Stall 5m 00s 15.8%",
    "Reschedule 2m 00s 6.3%",
    "Resume 1m 30s 4.7%",
    "Checkpoint 20.0s 1.1%",
  ]);
  const [interruption] = await textsOf(page, ".interruptions li");
  for (const part of ["Out of memory", "after step 80 · rolled back to step 50", "8m 35s", OOM]) {
    assert.ok(interruption.includes(part), `${part} is not in ${interruption}`);
  }
  assert.deepEqual(errors, []);
});

test("lost work is drawn at the right times and steps", async () => {
  const { page } = await openPage(browser, exampleReport);
  const [kept, lost, cell] = await Promise.all(
    [".timeline .kept-area", ".lost-area", ".strip-cell.lost_work"].map((mark) =>
      page.locator(mark).evaluate((/** @type {SVGPathElement} */ path) => {
        const { x, y, width, height } = path.getBBox();
        return { x, y, width, height };
      }),
    ),
  );
  // The kept area covers the unzoomedTicks job: 1,900 seconds and 100 steps.
  const seconds = (/** @type {number} */ x) => (1900 * (x - kept.x)) / kept.width;
  const step = (/** @type {number} */ y) => (100 * (kept.y + kept.height - y)) / kept.height;
  const edges = [lost, cell].flatMap(({ x, width }) => [seconds(x), seconds(x + width)]);
  assert.deepEqual(edges.map(Math.round), [580, 885, 580, 885]);
  assert.deepEqual([step(lost.y + lost.height), step(lost.y)].map(Math.round), [50, 80]);
});

test("the keyboard reaches the timeline, the metric chart and the tables", async () => {
  const { page, errors } = await openPage(browser, exampleReport);
  for (let left = 20; (await page.locator("#timeline:focus").count()) === 0; left--) {
    assert.ok(left > 0, "Tab never reaches the timeline");
    await page.keyboard.press("Tab");
  }
  assert.match(await pressAndRead(page, "Home"), /^Start-up, 1m 00s. 1 Mar, 10:00:00/);
  assert.match(await pressAndRead(page, "ArrowRight"), /^Productive, 8m 20s.*Step 0 to 50/);
  assert.match(
    await pressAndRead(page, "ArrowUp"),
    /^Lost work.*50 to 80.*Interrupted: Out of memory/,
  );
  const unzoomedTicks = await textsOf(page, ".timeline .axis text");
  await pressAndRead(page, "+", "+");
  assert.notDeepEqual(await textsOf(page, ".timeline .axis text"), unzoomedTicks);
  assert.match(await pressAndRead(page, "End"), /^Shutdown/);
  assert.ok(await page.locator(".timeline .highlight").isVisible(), "the view follows the cursor");
  await pressAndRead(page, "Escape");
  assert.deepEqual(await textsOf(page, ".timeline .axis text"), unzoomedTicks);

  await page.getByRole("button", { name: "Show on timeline" }).press("Enter");
  assert.match(await pressAndRead(page), /^Lost work/);

  await page.getByRole("combobox").selectOption("learning_rate");
  await page.getByRole("slider", { name: "learning_rate" }).focus();
  assert.match(await pressAndRead(page, "End", "ArrowLeft"), /^learning_rate 9.9e-5. Step 99/);

  await page.getByRole("tab", { name: "Attempts" }).press("ArrowRight");
  assert.match((await textsOf(page, ".job-tables tbody tr"))[0], /^50 .* 20.0s \/checkpoints\/50$/);
  assert.deepEqual(errors, []);
});

test("hovering describes a span, and dragging zooms", async () => {
  const { page, errors } = await openPage(browser, exampleReport);
  const checkpoint = await page.locator(".strip-cell.checkpoint").boundingBox();
  assert.ok(checkpoint);
  await page.mouse.move(checkpoint.x + checkpoint.width / 2, checkpoint.y);
  assert.deepEqual(await textsOf(page, ".tooltip strong"), ["Checkpoint, 20.0s"]);
  await page.mouse.move(checkpoint.x - 2 * checkpoint.width, checkpoint.y);
  await page.mouse.down();
  await page.mouse.move(checkpoint.x + 3 * checkpoint.width, checkpoint.y);
  await page.mouse.up();
  const zoomed = await page.locator(".strip-cell.checkpoint").boundingBox();
  const strip = await page.locator(".timeline .kept-area").boundingBox();
  assert.equal(((zoomed?.width ?? 0) / (strip?.width ?? 0)).toFixed(1), "0.2");
  await page.getByRole("button", { name: "Later" }).click();
  assert.ok(
    ((await page.locator(".strip-cell.checkpoint").boundingBox())?.x ?? Infinity) <
      (zoomed?.x ?? 0),
  );
  assert.deepEqual(errors, []);
});

test("the theme and the time zone follow the system until the user chooses", async () => {
  const { page } = await openPage(browser, exampleReport, {
    colorScheme: "dark",
    timezoneId: "Asia/Kolkata",
  });
  const themeAndTime = async () => {
    await timeline(page).focus();
    const time = (await pressAndRead(page, "Home")).match(/\d\d:\d\d/)?.[0];
    return [await page.locator("html").getAttribute("data-theme"), time];
  };
  assert.deepEqual(await themeAndTime(), ["dark", "15:30"]);
  await page.getByRole("button", { name: "light theme" }).click();
  await page.getByRole("button", { name: "Local" }).click();
  await page.reload();
  assert.deepEqual(await themeAndTime(), ["light", "10:00"]);
});

test("500 restarts make few elements, and a listed one can be shown on the timeline", async () => {
  const { page, errors } = await openPage(
    browser,
    writeReport("report", tempDir(fiveHundredRestarts)),
  );
  assert.deepEqual(await textsOf(page, ".timeline .reason"), ["500 interruptions"]);
  assert.ok((await page.locator("*").count()) < 1000);
  await page.getByRole("button", { name: "Costliest" }).click();
  await page.getByRole("button", { name: "Show on timeline" }).first().click();
  const [heading] = await textsOf(page, ".interruptions h3");
  const [, number, reason] = heading.match(/^#(\d+) (.+)$/) ?? assert.fail(heading);
  assert.match(await pressAndRead(page), new RegExp(`attempt ${number}. Interrupted: ${reason}`));
  assert.deepEqual(errors, []);
});

test("markup in a log stays text, and what is unknown is not drawn", async () => {
  const { page, errors } = await openPage(
    browser,
    writeReport("report", tempDir(markupAndUntimedJobs)),
  );
  await openJob(page, "<img src=x onerror=broken=true>");
  assert.deepEqual(await textsOf(page, "h1"), ["<i>/<img src=x onerror=broken=true>"]);
  // Evidence has its assigned values masked, and keeps the markup around them.
  const masked = `</script><img src=*** onerror="***"><!-- =*** &amp;`;
  assert.ok((await textsOf(page, ".code-block"))[0].endsWith(masked));
  assert.match((await textsOf(page, ".job-tables table"))[0], /<s>.*<u>.*<img src=x>/);
  assert.match((await textsOf(page, ".metric .legend"))[0], /NaN or infinite/);
  await page.getByRole("tab", { name: "Checkpoints" }).click();
  assert.match((await textsOf(page, ".job-tables table"))[0], /<\/script><svg/);
  assert.equal(await page.locator("img, i, b, u, s, [onload]").count(), 0);

  await page.goBack();
  await openJob(page, "untimed");
  assert.equal((await textsOf(page, ".figures .value"))[0], "Unknown");
  assert.equal(await timeline(page).count(), 0);
  assert.match((await textsOf(page, ".caveats"))[0], /have no times/);
  assert.deepEqual(errors, []);
});

test("a job whose goodput is unknown points to the caveats that explain why", async () => {
  const log = join(tempDir(unrecognisedLog), "unrecognised.log");
  const { page, errors } = await openPage(browser, writeReport("report", log));
  assert.deepEqual((await textsOf(page, ".figures > div")).slice(0, 2), [
    "Goodput Unknown See Caveats for why · ran for 1m 31s",
    "Step Unknown No step number found in the log",
  ]);
  assert.match((await textsOf(page, ".timeline"))[0], /There is no timeline.*See Caveats/);
  assert.ok((await page.locator(".caveats li").count()) > 0);
  assert.deepEqual(errors, []);
});

test("a divergence comes first, and an estimate is marked and explained", async () => {
  const report = writeReport("report", "tests/cases/trainer-nan.log", tempDir(workedExample));
  const { page, errors } = await openPage(browser, report);
  const marked = (await textsOf(page, ".jobs td.goodput")).filter((text) => text.startsWith("~"));
  assert.equal(marked.length, 1);
  assert.match(marked[0], /Estimate/);
  await openJob(page, "trainer-nan");
  const notices = await textsOf(page, ".notice");
  assert.match(notices[0], /^Training diverged .* by step 120/);
  assert.match(notices[1], /^Goodput is an estimate The log has no timestamps/);
  assert.match((await textsOf(page, ".figures .value"))[0], /^~/);
  assert.deepEqual(errors, []);
});

test("only an interruption with an unknown cause says where else to look", async () => {
  const { page, errors } = await openPage(
    browser,
    writeReport("report", tempDir(unexplainedRestart)),
  );
  assert.match(
    (await textsOf(page, ".interruptions li"))[0],
    /^#1 Cause unknown.*does not say why the job stopped.*kubectl describe pod/,
  );
  assert.deepEqual(errors, []);

  const { page: explained } = await openPage(browser, exampleReport);
  assert.doesNotMatch((await textsOf(explained, ".interruptions li"))[0], /does not say why/);
});

test("every recording and every framework's sample renders without NaN, undefined or null", async () => {
  const { page, errors } = await openPage(
    browser,
    writeReport("report", "tests/recorded", "tests/samples"),
  );
  const links = await page
    .locator(".jobs tbody a")
    .evaluateAll((anchors) => anchors.map((anchor) => anchor.getAttribute("href")));
  assert.ok(links.length > 40);
  for (const link of links) {
    const drawn = await page.evaluate(async (hash) => {
      location.hash = `${hash}`;
      await new Promise((done) => addEventListener("hashchange", done, { once: true }));
      for (const chart of document.querySelectorAll(".chart")) {
        chart.dispatchEvent(new KeyboardEvent("keydown", { key: "Home" }));
      }
      return document.querySelector("main")?.innerHTML ?? "";
    }, link);
    assert.match(drawn, /Timeline/);
    // A diverged job's page says "NaN or infinite" on purpose.
    const mistake = /.{40}(NaN(?! or infinite)|undefined|null|Infinity|\[object)/;
    assert.equal(drawn.match(mistake)?.[0], undefined);
  }
  assert.deepEqual(errors, []);
});

test("the Content-Security-Policy blocks requests and innerHTML", async () => {
  const { page, errors } = await openPage(browser, exampleReport);
  const outcome = await page.evaluate(async () => {
    const refusal = new Promise((done) =>
      addEventListener("securitypolicyviolation", (event) => done(event.effectiveDirective)),
    );
    await fetch("data:,text").catch(() => {});
    try {
      document.body.innerHTML = "<b>markup</b>";
      return "markup was accepted";
    } catch {
      return refusal;
    }
  });
  assert.equal(outcome, "connect-src");
  assert.match(errors.join(), /Content Security Policy/);
});
