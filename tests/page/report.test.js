// The file that `report --html` writes, opened from disk.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { folder, html, launch, open, openJob, textsOf } from "./harness.js";
import { OOM, fiveHundredRestarts, oddJobs, workedExample } from "./logs.js";

const browser = await launch();
after(() => browser.close());
const example = html("report", folder(workedExample), "--gpu-price", "2");

/** @param {import("playwright-core").Page} page */
function timeline(page) {
  return page.getByRole("slider", { name: "timeline" });
}

/** @type {(page: import("playwright-core").Page, ...keys: string[]) => Promise<string>} */
async function readAfter(page, ...keys) {
  for (const key of keys) await page.keyboard.press(key);
  const told = await page.locator(":focus").getAttribute("aria-valuetext");
  return `${told}`.replaceAll("\u00a0", " ").replace(/ 2026,/, ",");
}

test("the worked example reads as the manual has it, with no network", async () => {
  const { page, faults } = await open(browser, example, { offline: true });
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
  for (const part of ["Out of memory", "after step 80 · back to step 50", "8m 35s", OOM]) {
    assert.ok(interruption.includes(part), `${part} is not in ${interruption}`);
  }
  assert.deepEqual(faults, []);
});

test("the rollback is drawn where and as large as it was", async () => {
  const { page } = await open(browser, example);
  const [all, lost, cell] = await Promise.all(
    [".timeline .standing", ".discarded", ".cell.lost_work"].map((mark) =>
      page.locator(mark).evaluate((/** @type {SVGPathElement} */ path) => {
        const { x, y, width, height } = path.getBBox();
        return { x, y, width, height };
      }),
    ),
  );
  const seconds = (/** @type {number} */ x) => (1900 * (x - all.x)) / all.width;
  const step = (/** @type {number} */ y) => (100 * (all.y + all.height - y)) / all.height;
  const got = [lost, cell].flatMap(({ x, width }) => [seconds(x), seconds(x + width)]);
  assert.deepEqual(got.map(Math.round), [580, 885, 580, 885]);
  assert.deepEqual([step(lost.y + lost.height), step(lost.y)].map(Math.round), [50, 80]);
});

test("the keyboard reaches the timeline, the curve and the tables", async () => {
  const { page, faults } = await open(browser, example);
  for (let left = 20; (await page.locator("#timeline:focus").count()) === 0; left--) {
    assert.ok(left > 0, "Tab never reaches the timeline");
    await page.keyboard.press("Tab");
  }
  assert.match(await readAfter(page, "Home"), /^Start-up, 1m 00s. 1 Mar, 10:00:00/);
  assert.match(await readAfter(page, "ArrowRight"), /^Productive, 8m 20s.*Step 0 to 50/);
  assert.match(await readAfter(page, "ArrowUp"), /^Lost work.*50 to 80.*Ended by: Out of memory/);
  const whole = await textsOf(page, ".timeline .axis text");
  await readAfter(page, "+", "+");
  assert.notDeepEqual(await textsOf(page, ".timeline .axis text"), whole);
  assert.match(await readAfter(page, "End"), /^Shutdown/);
  assert.ok(await page.locator(".timeline .band").isVisible(), "the view follows the cursor");
  await readAfter(page, "Escape");
  assert.deepEqual(await textsOf(page, ".timeline .axis text"), whole);

  await page.getByRole("button", { name: "Show on timeline" }).press("Enter");
  assert.match(await readAfter(page), /^Lost work/);

  await page.getByRole("combobox").selectOption("learning_rate");
  await page.getByRole("slider", { name: "learning_rate" }).focus();
  assert.match(await readAfter(page, "End", "ArrowLeft"), /^learning_rate 9.9e-5. Step 99/);

  await page.getByRole("tab", { name: "Attempts" }).press("ArrowRight");
  assert.match((await textsOf(page, ".records tbody tr"))[0], /^50 .* 20.0s \/checkpoints\/50$/);
  assert.deepEqual(faults, []);
});

test("the pointer tells of a span, and a drag zooms", async () => {
  const { page, faults } = await open(browser, example);
  const save = await page.locator(".cell.checkpoint").boundingBox();
  assert.ok(save);
  await page.mouse.move(save.x + save.width / 2, save.y);
  assert.deepEqual(await textsOf(page, ".tooltip strong"), ["Checkpoint, 20.0s"]);
  await page.mouse.move(save.x - 2 * save.width, save.y);
  await page.mouse.down();
  await page.mouse.move(save.x + 3 * save.width, save.y);
  await page.mouse.up();
  const [zoomed, strip] = [
    await page.locator(".cell.checkpoint").boundingBox(),
    await page.locator(".timeline .standing").boundingBox(),
  ];
  assert.equal(((zoomed?.width ?? 0) / (strip?.width ?? 0)).toFixed(1), "0.2");
  await page.getByRole("button", { name: "Later" }).click();
  assert.ok(
    ((await page.locator(".cell.checkpoint").boundingBox())?.x ?? Infinity) < (zoomed?.x ?? 0),
  );
  assert.deepEqual(faults, []);
});

test("the theme and the zone follow the system until the reader chooses", async () => {
  const { page } = await open(browser, example, {
    colorScheme: "dark",
    timezoneId: "Asia/Kolkata",
  });
  const seen = async () => {
    await timeline(page).focus();
    const time = (await readAfter(page, "Home")).match(/\d\d:\d\d/)?.[0];
    return [await page.locator("html").getAttribute("data-theme"), time];
  };
  assert.deepEqual(await seen(), ["dark", "15:30"]);
  await page.getByRole("button", { name: "light theme" }).click();
  await page.getByRole("button", { name: "Local" }).click();
  await page.reload();
  assert.deepEqual(await seen(), ["light", "10:00"]);
});

test("500 restarts make a small document, and each can be found", async () => {
  const { page, faults } = await open(browser, html("report", folder(fiveHundredRestarts)));
  assert.deepEqual(await textsOf(page, ".timeline .reason"), ["500 interruptions"]);
  assert.ok((await page.locator("*").count()) < 1000);
  await page.getByRole("button", { name: "Costliest" }).click();
  await page.getByRole("button", { name: "Show on timeline" }).first().click();
  const [[number], [reason]] = [
    await textsOf(page, ".ordinal"),
    await textsOf(page, ".interruptions h3"),
  ];
  assert.match(
    await readAfter(page),
    new RegExp(`attempt ${number}. Ended by: ${reason.replace(/^\d+ /, "")}`),
  );
  assert.deepEqual(faults, []);
});

test("markup in a log stays text, and what is unknown is not drawn", async () => {
  const { page, faults } = await open(browser, html("report", folder(oddJobs)));
  await openJob(page, "<img src=x onerror=broken=true>");
  assert.deepEqual(await textsOf(page, "h1"), ["<i>/<img src=x onerror=broken=true>"]);
  // Evidence has its assigned values masked, and keeps the markup around them.
  const masked = `</script><img src=*** onerror="***"><!-- =*** &amp;`;
  assert.ok((await textsOf(page, ".evidence"))[0].endsWith(masked));
  assert.match((await textsOf(page, ".records table"))[0], /<s>.*<u>.*<img src=x>/);
  assert.match((await textsOf(page, ".curve .legend"))[0], /Not finite/);
  await page.getByRole("tab", { name: "Checkpoints" }).click();
  assert.match((await textsOf(page, ".records table"))[0], /<\/script><svg/);
  assert.equal(await page.locator("img, i, b, u, s, [onload]").count(), 0);

  await page.goBack();
  await openJob(page, "untimed");
  assert.equal((await textsOf(page, ".figures .value"))[0], "Unknown");
  assert.equal(await timeline(page).count(), 0);
  assert.match((await textsOf(page, ".caveats"))[0], /have no times/);
  assert.deepEqual(faults, []);
});

test("every recording and every framework's sample is drawn with numbers only", async () => {
  const { page, faults } = await open(browser, html("report", "tests/recorded", "tests/samples"));
  const links = await page
    .locator(".jobs tbody a")
    .evaluateAll((all) => all.map((own) => own.getAttribute("href")));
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
    assert.equal(drawn.match(/.{40}(NaN|undefined|null|Infinity|\[object)/)?.[0], undefined);
  }
  assert.deepEqual(faults, []);
});

test("the policy stops what the page might be made to do", async () => {
  const { page, faults } = await open(browser, example);
  const outcome = await page.evaluate(async () => {
    const refusal = new Promise((done) =>
      addEventListener("securitypolicyviolation", (event) => done(event.effectiveDirective)),
    );
    await fetch("data:,text").catch(() => {});
    try {
      document.body.innerHTML = "<b>markup</b>";
      return "markup was taken";
    } catch {
      return refusal;
    }
  });
  assert.equal(outcome, "connect-src");
  assert.match(faults.join(), /Content Security Policy/);
});
