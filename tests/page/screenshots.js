// Takes screenshots of the page for a person to review. Run tests/page/run first, to build goodput.
//
//   node tests/page/screenshots.js DIRECTORY   every view, wide and narrow, in both themes
//   node tests/page/screenshots.js             docs/page.webp, the picture in the README

import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import {
  repositoryRoot,
  tempDir,
  writeReport,
  launchBrowser,
  openPage,
  openJob,
  startServer,
} from "./harness.js";
import {
  fiveHundredRestarts,
  markupAndUntimedJobs,
  twoHundredJobs,
  unexplainedRestart,
  unrecognisedLog,
} from "./logs.js";

const [outputDir] = process.argv.slice(2);
const browser = await launchBrowser();
const demo = await startServer(["demo", "--serve"]);

async function captureReadmePicture() {
  const viewport = { width: 1200, height: 1020 };
  const { page } = await openPage(browser, demo.url, { viewport, deviceScaleFactor: 1.5 });
  await openJob(page, "pretrain-70b");
  const { y, height } = (await page.locator(".timeline").boundingBox()) ?? { y: 0, height: 0 };
  const clip = {
    x: 0,
    y: 0,
    width: viewport.width,
    height: Math.round(y + height + 15),
    scale: 1.5,
  };
  // WebP is a third of the size of PNG, but Playwright cannot write it, so ask Chromium directly.
  const session = await page.context().newCDPSession(page);
  const shot = await session.send("Page.captureScreenshot", {
    format: "webp",
    quality: 88,
    clip,
    captureBeyondViewport: true,
  });
  writeFileSync(join(repositoryRoot, "docs/page.webp"), Buffer.from(shot.data, "base64"));
}

async function captureEveryView() {
  mkdirSync(outputDir, { recursive: true });
  const empty = await startServer(["agent", "--logs", tempDir()]);
  const crowded = await startServer(["agent", "--logs", tempDir(twoHundredJobs)]);
  const untimedReport = writeReport("report", tempDir(markupAndUntimedJobs));
  /** @type {Record<string, [url: string, jobToOpen?: string]>} */
  const views = {
    jobs: [demo.url],
    job: [demo.url, "pretrain-70b"],
    stalled: [demo.url, "reward-model"],
    "data-bound": [demo.url, "vit-large"],
    sweep: [demo.url, "lr-sweep"],
    gpus: [`${demo.url}#/gpus`],
    "no-jobs": [empty.url],
    "no-gpus": [`${empty.url}#/gpus`],
    "200-jobs": [crowded.url],
    "500-restarts": [writeReport("report", tempDir(fiveHundredRestarts))],
    recording: [writeReport("demo")],
    untimed: [untimedReport, "untimed"],
    "unknown-cause": [writeReport("report", tempDir(unexplainedRestart))],
    "unknown-goodput": [writeReport("report", join(tempDir(unrecognisedLog), "unrecognised.log"))],
  };
  for (const [name, [url, job]] of Object.entries(views)) {
    const { page } = await openPage(browser, url);
    if (job) await openJob(page, job);
    for (const [size, width] of Object.entries({ wide: 1360, narrow: 390 })) {
      for (const colorScheme of /** @type {const} */ (["light", "dark"])) {
        await page.setViewportSize({ width, height: 900 });
        await page.emulateMedia({ colorScheme });
        await page.locator(`html[data-theme=${colorScheme}]`).waitFor();
        const clip = { x: 0, y: 0, width, height: 2400 };
        await page.screenshot({
          path: join(outputDir, `${name}-${size}-${colorScheme}.png`),
          fullPage: true,
          clip,
        });
      }
    }
    await page.close();
  }
}

await (outputDir ? captureEveryView() : captureReadmePicture());
await browser.close();
process.exit();
