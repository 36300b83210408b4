// The overview and the two lists, with traffic whose figures are known.

import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { button, card, copied, counts, openConsole, shows, startGateway, visit } from "./harness.mjs";
import { MARKUP, REVOKED_KEY, startProvider } from "./provider.mjs";

const start = async (t, more = "") => startGateway(t, { config: (await startProvider(t)).config + more });

test("the overview starts with the base URL, then counts what happens", async (t) => {
  const gateway = await start(t);
  const page = await openConsole(t, gateway, "overview");
  assert.equal(await copied(page, button(page, "Copy OpenAI SDK")), `client = OpenAI(base_url="${gateway.url}/v1")`);
  await counts(page.locator(".banners .notice"), 0);
  for (const model of ["flaky", "throttled", "refused"]) await gateway.chat(model);
  for (let times = 0; times < 2; times++) await gateway.chat("priced", { "idempotency-key": "once" });

  // The second time, the charts are rebuilt from the list of requests.
  for (const isReloaded of [false, true]) {
    if (isReloaded) await page.reload();
    await shows(page.locator(".figures"), /Requests 5 .* Success rate 80% 1 failed/);
    await shows(page.locator(".figures"), /Spent today \$0\.20\+ .* Saved today \$0\.20/);
    await shows(page.locator(".savings"), "429s waited out 1 Failures retried 1 Model fallbacks 0");
    await shows(page.locator(".savings"), "Duplicates replayed 1");
    await shows(card(page, "Traffic"), "Answered 4 Failed 1");
    await shows(card(page, "Errors"), "429, waited out 1 Retried 1 Failed 1");
  }
  await page.getByLabel("60 min").check();
  await shows(card(page, "Traffic"), "per 60 s Answered 4 Failed 1");
});

test("the overview shows a refused key and an open breaker", async (t) => {
  const gateway = await start(t, `api_keys = ["${REVOKED_KEY}", "good-provider-key"]`);
  const page = await openConsole(t, gateway, "overview");
  await shows(card(page, "Upstreams"), "Breaker closed Key 1 · healthy Key 2 · healthy");
  // A conversation keeps to one key, so it takes several to try both.
  for (let turn = 0; turn < 30; turn++) {
    await gateway.chat("priced", {}, { messages: [{ role: "user", content: `Question ${turn}` }] });
  }
  const ask = (turn) => gateway.chat("down", {}, { messages: [{ role: "user", content: `Question ${turn}` }] });
  for (let calls = 0; (await ask(calls)).status !== 503; calls++) assert(calls < 50, "it never opened");
  await shows(card(page, "Upstreams"), "Breaker open: down Key 1 · refused Key 2 · healthy");
  await shows(page.locator(".heading + .alerts"), /Key 1 · refused.* Breaker open: scripted · down/);
});

test("requests are filtered, and each has a timeline and ids to copy", async (t) => {
  const gateway = await start(t, '[models.down]\nfallbacks = ["priced"]');
  const flaky = await gateway.chat("flaky", { "x-outrigger-agent": "审稿人" });
  for (const model of ["refused", "silent", "down"]) await gateway.chat(model);
  const page = await openConsole(t, gateway, "requests");
  const rows = page.locator("tbody tr");
  await counts(rows, 4);
  await shows(rows.nth(1), /silent .* ≈\d+ → \d+ ≈\$0\.\d+/);
  await page.getByLabel("Show").selectOption("Failed");
  await shows(rows, /^[\d:]+ 400 default refused Rejected [^:]+$/);
  await page.getByLabel("Show").selectOption("Fell back");
  await rows.click();
  await shows(page.locator(".timeline"), /Fell back priced · Server error .* scripted · priced · 200/);
  await button(page, "Close").click();
  await page.getByLabel("Show").selectOption("All");
  await page.getByRole("searchbox").fill("no such thing");
  await shows(page.locator("main"), /0 of 4 .* Nothing matches/);
  await page.getByRole("searchbox").fill("审稿 FLAKY");
  await page.reload();
  await shows(rows, /^[\d:]+ 200 审稿人 flaky Retried .* 1,000 → 500 unknown$/);
  await rows.click();
  await shows(page.locator(".timeline"), /Attempt 1 .* 500 · Server error .* Backed off .* Attempt 2 .* Answered/);
  assert.equal(await copied(page, button(page, "Copy Upstream request id")), "upstream-2");

  // As on plain HTTP at any address but loopback.
  await page.evaluate(() => (navigator.clipboard.writeText = (text) => (text ? Promise.reject() : Promise.resolve())));
  await button(page, "Copy Request id").click();
  await shows(button(page, "Copy Request id"), "Copied");
  assert.equal(await page.evaluate(() => navigator.clipboard.readText()), flaky.headers.get("x-outrigger-request-id"));
});

test("the list follows new requests, keeps the last 1,000 and can be paused", async (t) => {
  const gateway = await start(t);
  const page = await openConsole(t, gateway, "requests");
  await shows(page.locator("main"), "Waiting for the first request");
  for (let round = 0; round < 51; round++) await Promise.all(Array.from({ length: 20 }, () => gateway.chat("priced")));
  await gateway.chat("next-to-last");
  await shows(page.locator("tbody tr").first(), "next-to-last");
  await button(page, "Pause").click();
  await gateway.chat("very-last");
  for (let polls = 0; polls < 3; polls++) await page.waitForResponse("**/admin/status");
  await shows(page.locator("tbody tr").first(), "next-to-last");
  await button(page, "Resume").click();
  await shows(page.locator("tbody tr").first(), "very-last");
  await shows(page.locator(".tally"), "1,000 of 1,000");
  await counts(page.locator("tbody tr"), 50);
  await button(page, "Show more").click();
  await counts(page.locator("tbody tr"), 200);
});

test("tool executions are listed, filtered and opened", async (t) => {
  const command = JSON.stringify([process.execPath, join(import.meta.dirname, "mcp-server.mjs")]);
  const gateway = await start(t, `[mcp.notes]\ncommand = ${command}`);
  const traceId = "0af7651916cd43dd8448eb211c80319c";
  const headers = {
    "content-type": "application/json",
    accept: "application/json, text/event-stream",
    "x-outrigger-agent": MARKUP,
    traceparent: `00-${traceId}-b7ad6b7169203331-01`,
  };
  const post = async (message) => {
    const body = JSON.stringify({ jsonrpc: "2.0", ...message });
    const response = await fetch(`${gateway.url}/mcp/notes`, { method: "POST", headers, body });
    assert(response.ok, await response.text());
    if (response.headers.has("mcp-session-id")) headers["mcp-session-id"] = response.headers.get("mcp-session-id");
  };
  const clientInfo = { name: "test", version: "1" };
  await post({ id: 0, method: "initialize", params: { protocolVersion: "2025-06-18", capabilities: {}, clientInfo } });
  await post({ method: "notifications/initialized" });
  for (const name of ["read", "fail", MARKUP]) await post({ id: name, method: "tools/call", params: { name } });

  const page = await openConsole(t, gateway, "tools");
  const rows = page.locator("tbody tr");
  await counts(rows, 3);
  await shows(rows.first(), `Unknown tool ${MARKUP} notes ${MARKUP} 0`);
  await page.getByLabel("Show").selectOption("Failed");
  await counts(rows, 2);
  await page.getByRole("searchbox").fill("tool error");
  await rows.last().click();
  await shows(page.locator(".timeline"), /Ran .* Tool error/);
  await shows(page.locator("dialog .notice"), "What the caller was told fail");
  assert.equal(await copied(page, button(page, "Copy Trace id")), traceId);
  await counts(page.locator("main img"), 0);
});

test("markup in names, answers and errors stays text", async (t) => {
  const gateway = await start(t, `[agents.'${MARKUP}']\ndaily_budget_usd = 1`);
  await gateway.chat(MARKUP, { "x-outrigger-agent": MARKUP });
  await gateway.chat(MARKUP);
  await gateway.chat("priced", { "x-outrigger-agent": MARKUP });
  const page = await openConsole(t, gateway, `requests?q=${encodeURIComponent(MARKUP)}`, { failures: /400/ });
  const staysText = async (locator) => {
    await shows(locator, MARKUP);
    await counts(page.locator("main img, main b:text-is('bold')"), 0);
  };
  await staysText(page.locator("tbody"));
  await page.locator("tbody tr", { hasText: "402" }).click();
  await staysText(page.locator("dialog .notice"));
  await button(page, "Close").click();
  await visit(page, "cost");
  await staysText(card(page, "Breakdown"));
  await staysText(card(page, "Budgets"));
  await visit(page, "playground");
  await page.getByLabel("Model name").fill(MARKUP);
  await page.getByLabel("Message", { exact: true }).fill(MARKUP);
  await button(page, "Send").click();
  for (const part of [".question", ".answer", ".timeline"]) await staysText(page.locator(part));
  await page.getByLabel("Model name").fill("refused");
  await button(page, "Send again").click();
  await staysText(page.locator(".turn .notice"));
});
