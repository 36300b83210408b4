// A browser for each test file, and gateways and pages that end with their test.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { chromium } from "playwright-core";

const PATIENCE_MS = 30_000;

const browser = await chromium.launch({
  executablePath: process.env.CHROMIUM,
  args: ["--disable-gpu", "--disable-quic"],
});
after(() => browser.close());

const cleanUps = new WeakMap();

/** Runs in reverse order, so that a page closes before its gateway. `owner` is a test, or `{ after }` for a file. */
export function cleanUp(owner, action) {
  if (!cleanUps.has(owner)) {
    cleanUps.set(owner, []);
    owner.after(async () => {
      const errors = [];
      for (const each of cleanUps.get(owner)) await each().catch((error) => errors.push(error));
      if (errors.length) throw errors[0];
    });
  }
  cleanUps.get(owner).unshift(action);
}

/** A folder that lasts as long as `owner`. */
export function temporaryFolder(owner) {
  const folder = mkdtempSync(join(tmpdir(), "outrigger-console-"));
  cleanUp(owner, async () => rmSync(folder, { recursive: true }));
  return folder;
}

export async function startGateway(owner, { config, args = [], listen = "127.0.0.1:0", store = "memory" }) {
  const folder = temporaryFolder(owner);
  if (config) writeFileSync(join(folder, "outrigger.toml"), `[store]\nurl = "${store}"\n${config}`);
  const child = spawn(process.env.OUTRIGGER_BIN, [...args, "--listen", listen], {
    cwd: folder,
    env: { HOME: folder, NO_COLOR: "1" },
    stdio: ["ignore", "ignore", "pipe"],
  });
  const exited = once(child, "exit");
  const stop = async () => {
    child.kill("SIGKILL");
    await exited;
  };
  cleanUp(owner, stop);
  let log = "";
  child.stderr.on("data", (chunk) => (log += chunk));
  const port = await eventually(() => {
    const found = log.match(/:(\d+)\/console/);
    assert(found, `the gateway did not start:\n${log}`);
    return found[1];
  });
  const url = `http://127.0.0.1:${port}`;
  const chat = async (model, headers = {}, more = {}) => {
    const bytes = Object.entries(headers).map(([name, value]) => [name, Buffer.from(value).toString("latin1")]);
    const response = await fetch(`${url}/v1/chat/completions`, {
      method: "POST",
      headers: [["content-type", "application/json"], ...bytes],
      body: JSON.stringify({ model, messages: [{ role: "user", content: "Hello" }], ...more }),
    });
    await response.text();
    return response;
  };
  return { url, stop, chat };
}

/**
 * The test fails on any script error, console message, breach of the policy or request to another origin.
 * Chromium logs every failed request; `failures` matches those that the test brings about.
 */
export async function openConsole(test, gateway, route, { failures, ...options } = {}) {
  const permissions = ["clipboard-read", "clipboard-write"];
  const context = await browser.newContext({ locale: "en-US", reducedMotion: "reduce", permissions, ...options });
  context.setDefaultTimeout(PATIENCE_MS);
  const problems = [];
  context.on("weberror", (error) => problems.push(error.error().stack));
  context.on("console", (message) => {
    const isExpected = message.text().startsWith("Failed to load resource") && failures?.test(message.text());
    if (["error", "warning"].includes(message.type()) && !isExpected) problems.push(message.text());
  });
  context.on("request", (request) => {
    if (new URL(request.url()).origin !== gateway.url) problems.push(`a request to ${request.url()}`);
  });
  await context.addInitScript(() => {
    addEventListener("securitypolicyviolation", (event) => console.error(`breach of ${event.violatedDirective}`));
  });
  cleanUp(test, async () => {
    await context.close();
    assert.deepEqual(problems, []);
  });
  const page = await context.newPage();
  await page.goto(`${gateway.url}/console#/${route}`);
  return page;
}

/** Repeats `check` until it stops throwing. */
export async function eventually(check) {
  const deadline = Date.now() + PATIENCE_MS;
  for (;;) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() > deadline) throw error;
      await sleep(50);
    }
  }
}

/** Waits until the text has `expected` in it, with each run of white space as one space. */
export function shows(locator, expected) {
  return eventually(async () => {
    const text = (await locator.allInnerTexts()).join(" ").replace(/\s+/g, " ");
    if (expected instanceof RegExp) assert.match(text, expected);
    else assert(text.includes(expected), `${JSON.stringify(expected)} is not in ${JSON.stringify(text)}`);
  });
}

export const counts = (locator, expected) => eventually(async () => assert.equal(await locator.count(), expected));
export const button = (scope, name) => scope.getByRole("button", { name, exact: true });
export const card = (page, name) => page.locator("section", { has: page.getByRole("heading", { name, exact: true }) });

export async function visit(page, route) {
  await page.locator(`nav a[href="#/${route}"]`).click();
  await page.locator(`nav a[href="#/${route}"][aria-current]`).waitFor();
}

export async function copied(page, control) {
  await page.evaluate(() => navigator.clipboard.writeText(""));
  await control.click();
  return eventually(async () => {
    const text = await page.evaluate(() => navigator.clipboard.readText());
    assert.notEqual(text, "");
    return text;
  });
}
