// Finding a request, and learning from it what went wrong.

import assert from "node:assert/strict";
import { test } from "node:test";
import { button, counts, openConsole, shows, startGateway, temporaryFolder } from "./harness.mjs";
import { startProvider } from "./provider.mjs";

const start = async (t, more = "") => startGateway(t, { config: (await startProvider(t)).config + more });

test("a status, an id and the fields find requests beyond the last 1,000", async (t) => {
  const gateway = await start(t, 'max_wait = "1s"');
  const old = await gateway.chat("silent", { "x-outrigger-agent": "early" });
  assert.equal((await gateway.chat("limited")).status, 429);
  // The provider numbers its ids, so one of them is `upstream-429`.
  for (let round = 0; round < 51; round++) await Promise.all(Array.from({ length: 20 }, () => gateway.chat("priced")));
  const page = await openConsole(t, gateway, "requests");
  const [rows, search] = [page.locator("tbody tr"), page.getByRole("searchbox")];
  const [early, limited] = [/^[\d:]+ 200 early silent [^:]+$/, /^[\d:]+ 429 default limited [^:]+$/];
  const id = old.headers.get("x-outrigger-request-id");
  for (const [text, row] of [[id, early], ["429", limited], ["upstream-1", early]]) {
    await search.fill(text);
    await shows(rows, row);
  }
  await search.fill("");
  await page.getByText("Search the stored history", { exact: true }).click();
  await page.getByLabel("Model", { exact: true }).fill("limited");
  await shows(rows, limited);
  await page.getByLabel("Model", { exact: true }).fill("");
  await page.getByLabel("Agent", { exact: true }).fill("early");
  await page.getByLabel("Upstream", { exact: true }).fill("scripted");
  await page.getByLabel("From", { exact: true }).fill("2020-01-01T00:00");
  await page.reload();
  await shows(rows, early);
  for (const [label, value] of [["Until", "2020-01-02T00:00"], ["Upstream", "another"]]) {
    await page.getByLabel(label).fill(value);
    await shows(page.locator("main"), "Nothing matches");
    await page.getByLabel(label).fill("");
    await shows(rows, early);
  }
});

test("a refusal has the provider's own terms, which outlive a restart but for the message", async (t) => {
  const options = { ...(await startProvider(t)), store: "sqlite", args: ["--data-dir", temporaryFolder(t)] };
  const first = await startGateway(t, options);
  const id = (await first.chat("picky")).headers.get("x-outrigger-request-id");
  const terms = "Upstream scripted Its status 400 Its code invalid_value Parameter tools[0].name Its message";
  const check = async (gateway, message) => {
    const page = await openConsole(t, gateway, `requests?q=${id}`, { failures: /net::ERR_/ });
    await page.locator("tbody tr").click();
    await shows(page.locator("dialog .notice"), `${terms} ${message}`);
    await counts(page.getByText("Captured bodies"), 0);
  };
  await check(first, "A name has no spaces");
  // Asking for bodies stores what is waiting.
  await fetch(`${first.url}/admin/requests/${id}/bodies`);
  await first.stop();
  await check(await startGateway(t, options), "None is kept.");
});

test("the timeline has translation and adaptations, and the bodies that were captured", async (t) => {
  const gateway = await start(t, 'api = "chat"\n[history]\ncapture = "all"');
  await gateway.chat("modern", {}, { max_tokens: 10 });
  const body = JSON.stringify({ model: "priced", input: "Hello" });
  await fetch(`${gateway.url}/v1/responses`, { method: "POST", headers: { "content-type": "application/json" }, body });
  const page = await openConsole(t, gateway, "requests?show=translated");
  await page.locator("tbody tr").click();
  await shows(page.locator(".timeline"), /Translated translated \S+ to /);
  await button(page, "Close").click();
  await page.getByLabel("Show").selectOption("Adapted");
  await page.locator("tbody tr", { hasText: "modern" }).click();
  await shows(page.locator(".timeline"), /400 · Rejected · unsupported_parameter .* Adapted renamed max_tokens to/);
  await page.getByText("Captured bodies").click();
  await shows(page.locator(".bodies"), /As received .*"max_tokens".* As sent .*"max_completion_tokens"/);
});

test("in Chinese, the gateway's explanations are Chinese", async (t) => {
  const gateway = await start(t, "[agents.playground]\ndaily_budget_usd = 1");
  await gateway.chat("modern", {}, { max_tokens: 10 });
  const page = await openConsole(t, gateway, "playground", { locale: "zh-CN", failures: /402/ });
  const explanation = "受预算限制的调用必须有价格。请在 [models] 中为该模型设置 price。 网关的原始消息（英文）";
  await page.getByLabel("模型名称").fill("mystery");
  await page.locator(".log button").first().click();
  await shows(page.locator(".turn .notice"), `调用失败。 ${explanation}`);
  await page.getByRole("link", { name: "在请求列表中查看" }).click();
  await page.locator("tbody tr").click();
  await shows(page.locator("dialog .notice"), `价格未知 ${explanation}`);
  assert.doesNotMatch(await page.locator("dialog .notice").innerText(), /mystery/);
  await page.locator("dialog summary").click();
  await shows(page.locator("dialog .notice"), "mystery");
  await page.keyboard.press("Escape");
  await page.getByRole("searchbox").fill("modern");
  await page.locator("tbody tr", { hasText: "modern" }).click();
  await shows(page.locator(".timeline"), "把 max_tokens 改为 max_completion_tokens");
});
