// Helpers that run the real goodput binary and open its page in headless Chromium. The environment
// variables GOODPUT and CHROMIUM override where the two programs are looked for.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath, pathToFileURL } from "node:url";
import { chromium } from "playwright-core";

/** @typedef {import("playwright-core").Page} Page */

/** The limit on every wait. It is long because a debug build on a busy machine is slow. */
const TIMEOUT_MS = 180_000;
export const repositoryRoot = fileURLToPath(new URL("../..", import.meta.url));
const targetDir = process.env.CARGO_TARGET_DIR ?? join(repositoryRoot, "target");
const goodput = process.env.GOODPUT ?? join(targetDir, "debug/goodput");

const scratchDir = mkdtempSync(join(tmpdir(), "goodput-page-"));
/** @type {import("node:child_process").ChildProcess[]} */
const servers = [];
export function stopServers() {
  for (const server of servers) server.kill("SIGKILL");
}
process.on("exit", () => {
  stopServers();
  rmSync(scratchDir, { recursive: true, force: true, maxRetries: 5 });
});

/**
 * Creates a temporary directory, and lets each of the scenarios from logs.js write its logs there.
 * @param {((root: string) => void)[]} scenarios
 */
export function tempDir(...scenarios) {
  const root = mkdtempSync(join(scratchDir, "logs-"));
  for (const writeLogs of scenarios) writeLogs(root);
  return root;
}

/**
 * Calls `probe` until it returns a truthy value, and returns that value.
 * @template T
 * @param {string} description What is awaited, for the error on a timeout.
 * @param {() => T | Promise<T>} probe
 */
export async function waitFor(description, probe) {
  const deadline = Date.now() + TIMEOUT_MS;
  while (Date.now() < deadline) {
    const result = await probe();
    if (result) return result;
    await sleep(100);
  }
  throw new Error(`timed out waiting for ${description}`);
}

/**
 * Runs goodput with `--html`, and returns the URL of the file that it wrote.
 * @param {string[]} args
 */
export function writeReport(...args) {
  const file = join(tempDir(), "report.html");
  execFileSync(goodput, [...args, "--html", file], { stdio: "pipe", cwd: repositoryRoot });
  return pathToFileURL(file).href;
}

/**
 * Starts an agent or the demo, on a free port by default, and waits until it has read its logs.
 * @type {(args: string[], address?: string) => Promise<{url: string, stop: () => Promise<unknown>}>}
 */
export async function startServer(args, address = "127.0.0.1:0") {
  const server = spawn(goodput, [...args, "--listen", address], {
    stdio: ["ignore", "ignore", "pipe"],
    env: { TMPDIR: scratchDir },
  });
  servers.push(server);
  let stderr = "";
  server.stderr.on("data", (text) => (stderr += text));
  const boundAddress = await waitFor("the server to print its address", () => {
    if (server.exitCode !== null) throw new Error(stderr);
    return stderr.match(/(?:address=|http:\/\/)(127\.0\.0\.1:\d+)\D/)?.[1];
  });
  const url = `http://${boundAddress}/`;
  await waitFor("the server to read its logs", async () => (await fetch(`${url}readyz`)).ok);
  const stop = () => {
    server.kill();
    return once(server, "exit");
  };
  return { url, stop };
}

export function launchBrowser() {
  const candidates = (process.env.PATH ?? "")
    .split(delimiter)
    .map((directory) => join(directory, "chromium"));
  const executablePath = process.env.CHROMIUM ?? candidates.find((path) => existsSync(path));
  if (!executablePath) throw new Error("install chromium, or set CHROMIUM to its path");
  return chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
}

/**
 * Opens a URL in a new tab, and waits for the page's heading. The returned `errors` goes on
 * collecting exceptions, console errors and warnings, and requests to anywhere but the page's
 * agent.
 * @param {import("playwright-core").Browser} browser
 * @param {string} url
 * @param {import("playwright-core").BrowserContextOptions} options
 */
export async function openPage(browser, url, options = {}) {
  const viewport = { width: 1360, height: 900 };
  const page = await browser.newPage({ viewport, timezoneId: "UTC", ...options });
  page.setDefaultTimeout(TIMEOUT_MS);
  /** @type {string[]} */
  const errors = [];
  const baseUrl = url.split("#")[0];
  page.on("pageerror", (error) => errors.push(`${error.stack}`));
  page.on("console", (message) => {
    if (["error", "warning"].includes(message.type())) errors.push(message.text());
  });
  page.on("request", (request) => {
    if (!request.url().startsWith(baseUrl)) errors.push(`requested ${request.url()}`);
  });
  await page.goto(url);
  await page.locator("h1").waitFor();
  return { page, errors };
}

/**
 * Follows the link to a job, and then moves the pointer away so that no tooltip shows.
 * @type {(page: Page, name: string) => Promise<void>}
 */
export async function openJob(page, name) {
  await page.getByRole("link", { name, exact: true }).first().click();
  await page.getByRole("region", { name: "Timeline" }).waitFor();
  await page.mouse.move(0, 0);
}

/**
 * Returns the text of each matching element, with every run of white space as one space.
 * @type {(page: Page, selector: string) => Promise<string[]>}
 */
export function textsOf(page, selector) {
  return page.locator(selector).evaluateAll((elements) =>
    elements.map((element) => {
      const text = element instanceof HTMLElement ? element.innerText : `${element.textContent}`;
      return text.replace(/\s+/g, " ").trim();
    }),
  );
}
