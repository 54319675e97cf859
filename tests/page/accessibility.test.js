// Tests that the page works with a screen reader, at every screen width, and with colour blindness.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import axe from "axe-core";
import {
  tempDir,
  writeReport,
  launchBrowser,
  openPage,
  openJob,
  startServer,
  stopServers,
} from "./harness.js";
import { fiveHundredRestarts, markupAndUntimedJobs } from "./logs.js";

const browser = await launchBrowser();
after(() => Promise.all([browser.close(), stopServers()]));
const THEMES = /** @type {const} */ (["light", "dark"]);

test("every view passes axe's rules in both themes, and never scrolls sideways", async () => {
  const demo = await startServer(["demo", "--serve"]);
  const empty = await startServer(["agent", "--logs", tempDir()]);
  const views = [
    [demo.url],
    [demo.url, "pretrain-70b"],
    [demo.url, "reward-model"],
    [demo.url, "vit-large"],
    [demo.url, "lr-sweep"],
    [`${demo.url}#/gpus`],
    [empty.url],
    [writeReport("report", tempDir(fiveHundredRestarts))],
    [writeReport("report", tempDir(markupAndUntimedJobs)), "<img src=x onerror=broken=true>"],
  ];
  for (const [url, job] of views) {
    const { page } = await openPage(browser, url, { bypassCSP: true });
    if (job) await openJob(page, job);
    await page.evaluate(axe.source);
    for (const [index, width] of [1360, 320, 1010, 770].entries()) {
      const colorScheme = THEMES[index % 2];
      await page.setViewportSize({ width, height: 900 });
      await page.emulateMedia({ colorScheme });
      await page.locator(`html[data-theme=${colorScheme}]`).waitFor();
      const where = `${job ?? url} at ${width} px`;
      assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), width, where);
      // axe is slow, so it runs only at the widest and the narrowest width, one in each theme.
      if (index >= 2) continue;
      /** @type {axe.AxeResults} */
      const { violations } = await page.evaluate("axe.run({resultTypes: ['violations']})");
      const descriptions = violations.map(
        ({ id, nodes }) => `${id}: ${nodes[0].html} ${nodes[0].failureSummary}`,
      );
      assert.deepEqual(descriptions, [], where);
    }
    await page.close();
  }
});

/** The smallest distance in CIELAB that is accepted between the colours of two categories. */
const MIN_COLOUR_DISTANCE = 12;

/**
 * Converts an sRGB colour to CIELAB, where distance approximates the perceived difference.
 * @param {number[]} rgb
 */
function toCielab(rgb) {
  const [r, g, b] = rgb.map((channel) =>
    channel < 11 ? channel / 3294.6 : ((channel / 255 + 0.055) / 1.055) ** 2.4,
  );
  const [x, y, z] = [
    (0.4124 * r + 0.3576 * g + 0.1805 * b) / 0.9505,
    0.2126 * r + 0.7152 * g + 0.0722 * b,
    (0.0193 * r + 0.1192 * g + 0.9505 * b) / 1.089,
  ].map((ratio) => (ratio > 0.008856 ? Math.cbrt(ratio) : 7.787 * ratio + 16 / 116));
  return [116 * y - 16, 500 * (x - y), 200 * (y - z)];
}

test("the nine category colours stay distinct under simulated colour blindness", async (context) => {
  const report = writeReport("demo");
  // The report's page is under simulation, so a separate blank page decodes its screenshots.
  const decoderPage = await browser.newPage();
  /** @type {{distance: number, pair: string}[]} */
  const pairs = [];
  for (const colorScheme of THEMES) {
    const { page } = await openPage(browser, report, { colorScheme });
    const session = await page.context().newCDPSession(page);
    const swatches = await page.locator(".breakdown .swatch").evaluateAll((elements) =>
      elements.map((swatch) => {
        /** @type {HTMLElement} */ (swatch).style.backgroundImage = "none";
        const { x, y } = swatch.getBoundingClientRect();
        return { x: x + 5, y: y + 5, name: swatch.classList[1] };
      }),
    );
    assert.equal(swatches.length, 9);
    const palettes = new Set();
    for (const type of /** @type {const} */ ([
      "none",
      "protanopia",
      "deuteranopia",
      "tritanopia",
    ])) {
      await session.send("Emulation.setEmulatedVisionDeficiency", { type });
      const png = (await page.screenshot()).toString("base64");
      const colours = await decoderPage.evaluate(
        async ({ png, swatches }) => {
          const image = Object.assign(new Image(), { src: `data:image/png;base64,${png}` });
          await image.decode();
          const drawing = new OffscreenCanvas(image.width, image.height).getContext("2d");
          drawing?.drawImage(image, 0, 0);
          return swatches.map(({ x, y }) => [...(drawing?.getImageData(x, y, 1, 1).data ?? [])]);
        },
        { png, swatches },
      );
      palettes.add(colours.join());
      const labColours = colours.map(toCielab);
      labColours.forEach((colour, index) =>
        labColours.slice(0, index).forEach((other, otherIndex) => {
          const distance = Math.hypot(...colour.map((part, axis) => part - other[axis]));
          const pair = `${swatches[otherIndex].name} and ${swatches[index].name}, ${colorScheme}, ${type}`;
          pairs.push({ distance, pair });
        }),
      );
    }
    assert.equal(palettes.size, 4, "each kind of vision changes the picture");
  }
  pairs.sort((a, b) => a.distance - b.distance);
  context.diagnostic(`closest: ${pairs[0].pair}, ${pairs[0].distance.toFixed(1)} apart`);
  assert.deepEqual(
    pairs.filter(({ distance }) => distance < MIN_COLOUR_DISTANCE),
    [],
  );
});
