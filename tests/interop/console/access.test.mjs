import assert from "node:assert/strict";
import { test } from "node:test";
import { button, counts, openConsole, shows, startGateway, visit } from "./harness.mjs";
import { startProvider } from "./provider.mjs";

test("it asks for the keys that are set, and keeps them out of addresses and storage", async (t) => {
  const provider = await startProvider(t);
  const config = `${provider.config}
    api_keys = ["provider-key"]
    [server]
    admin_key = "admin-secret-0123456789"
    [clients.team]
    key = "client-secret-0123456789"`;
  const page = await openConsole(t, await startGateway(t, { config }), "cost", { failures: /401/ });
  const addresses = [];
  page.on("request", (request) => addresses.push(request.url()));
  const enter = async (label, key) => {
    await page.getByLabel(label).fill(key);
    await page.keyboard.press("Enter");
  };
  await enter("Admin key", "错误的密钥");
  await shows(page.getByRole("alert"), "That is not the admin key.");
  await enter("Admin key", "admin-secret-0123456789");
  await shows(page.locator("h1"), "Cost");
  const [download] = await Promise.all([page.waitForEvent("download"), button(page, "Export CSV").click()]);
  assert.equal(await download.failure(), null);

  await visit(page, "playground");
  await page.getByLabel("Model name").fill("priced");
  await page.getByLabel("API key").fill("not-a-client-key");
  await enter(/^Message$/, "Hello");
  await shows(page.locator(".turn"), /HTTP 401: .*client keys/);
  await page.getByLabel("API key").fill("client-secret-0123456789");
  await button(page, "Send again").click();
  await shows(page.locator(".turn"), "Hello, 世界!");
  assert.doesNotMatch(JSON.stringify(provider.calls), /secret/);
  const stored = await page.evaluate(() => [{ ...localStorage }, { ...sessionStorage }, document.cookie]);
  assert.deepEqual(stored, [{}, {}, ""]);
  assert.doesNotMatch([...addresses, page.url(), await page.content()].join(), /secret/);

  await button(page, "Lock").click();
  await enter("Admin key", "admin-secret-0123456789");
  assert.equal(await page.getByLabel("API key").inputValue(), "");
  await counts(page.locator(".turn"), 0);
  await page.reload();
  await shows(page.locator("h1"), "Enter the admin key");
});

test("it passes on why the admin API is closed, or a report cannot be read", async (t) => {
  const page = await openConsole(t, await startGateway(t, await startProvider(t)), "cost", { failures: /403|503/ });
  const refuse = (route, status, message) =>
    page.route(route, (call) => call.fulfill({ status, json: { error: { message } } }));
  await shows(page.locator(".figures"), "Spent $0.00");
  await refuse(/admin\/usage/, 503, "the store is down");
  await page.getByLabel("Today").check();
  await shows(page.getByRole("alert"), "Could not load this. HTTP 503: the store is down");
  await refuse(/admin\/status/, 403, "set `server.admin_key`");
  await shows(page.locator("main"), /The console is closed .* set `server.admin_key`/);
});

test("it says when the gateway is gone, and carries on when it is back", async (t) => {
  const { config } = await startProvider(t);
  const first = await startGateway(t, { config });
  await first.chat("priced", { "x-outrigger-agent": "before" });
  const page = await openConsole(t, first, "requests", { failures: /net::ERR_/ });
  await shows(page.locator("tbody"), "before");
  await first.stop();
  await shows(page.locator(".banners"), "The gateway is not answering.");
  await shows(page.locator(".live"), "Not updating");
  const second = await startGateway(t, { config, listen: new URL(first.url).host });
  await second.chat("priced", { "x-outrigger-agent": "after" });
  await shows(page.locator("tbody"), /^[\d:]+ 200 after [^:]+$/);
  await shows(page.locator(".banners"), /^The gateway restarted/);
  await shows(page.locator(".live"), "Live");
  await button(page, "Dismiss").click();
  await counts(page.locator(".banners .notice"), 0);
});
