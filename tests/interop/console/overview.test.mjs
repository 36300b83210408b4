// What the overview says when things go wrong, and what it lists besides traffic.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { button, card, counts, openConsole, shows, startGateway, temporaryFolder, visit } from "./harness.mjs";
import { startProvider } from "./provider.mjs";

const start = async (t, more = "") => startGateway(t, { config: (await startProvider(t)).config + more });
const asking = (content) => ({ messages: [{ role: "user", content }] });

test("after a restart there is a notice, and the charts begin again", async (t) => {
  const { config } = await startProvider(t);
  const first = await startGateway(t, { config });
  for (let calls = 0; calls < 3; calls++) await first.chat("priced");
  const page = await openConsole(t, first, "overview", { failures: /net::ERR_/ });
  await shows(card(page, "Traffic"), "Answered 3");
  await first.stop();
  const second = await startGateway(t, { config, listen: new URL(first.url).host });
  await shows(page.locator(".banners"), "The gateway restarted");
  await shows(card(page, "Traffic"), "Answered 0");
  assert(await page.getByText("Waiting for the first request").isHidden());
  await second.chat("priced");
  await shows(page.locator(".figures"), "Requests 1 ");
  await shows(card(page, "Traffic"), "Answered 1 ");
});

test("a call that fails in the end saves nothing", async (t) => {
  const gateway = await start(t, 'max_wait = "1s"\n[models.down]\nfallbacks = ["refused"]');
  const page = await openConsole(t, gateway, "overview");
  for (const model of ["down", "limited"]) assert(!(await gateway.chat(model)).ok);
  for (const isReloaded of [false, true]) {
    if (isReloaded) await page.reload();
    await shows(card(page, "Errors"), "429, waited out 0 Retried 0 Failed 2");
    await shows(page.locator(".savings"), "429s waited out 0 Failures retried 0 Model fallbacks 0");
  }
});

test("with the breaker open, a reload counts the same errors, and the timeline names it", async (t) => {
  const gateway = await start(t);
  const page = await openConsole(t, gateway, "overview");
  await shows(card(page, "Upstreams"), "Breaker closed");
  let calls = 1;
  while ((await gateway.chat("down", {}, asking(`Question ${calls}`))).status !== 503) assert(++calls < 50);
  for (const isReloaded of [false, true]) {
    if (isReloaded) await page.reload();
    await shows(card(page, "Errors"), `429, waited out 0 Retried 0 Failed ${calls} `);
  }
  await visit(page, "requests");
  await page.locator("tbody tr").first().click();
  await shows(page.locator(".timeline"), /Backed off Breaker open/);
});

test("a spent budget is the first thing on the page", async (t) => {
  const gateway = await start(t, "[cost]\nmonthly_budget_usd = 0.2");
  await gateway.chat("priced", {}, { max_tokens: 10 });
  const page = await openConsole(t, gateway, "overview");
  await shows(page.locator(".heading + .alerts"), /\$0\.20 is used up: Whole gateway · this month.* raise it/);
});

test("each relay's share is shown", async (t) => {
  const { config } = await startProvider(t);
  const gateway = await startGateway(t, {
    config: `${config}
      api_keys = ["one"]
      [upstreams.spare]
      ${config.match(/url = .*/)}
      api_keys = ["two"]
      [models.shared]
      upstream = ["scripted", "spare"]`,
  });
  for (let turn = 0; turn < 20; turn++) await gateway.chat("shared", {}, asking(`Question ${turn}`));
  const { relays } = await (await fetch(`${gateway.url}/admin/status`)).json();
  const page = await openConsole(t, gateway, "overview");
  assert.equal(relays.length, 2);
  for (const { upstream, answered } of relays) {
    await shows(card(page, "Relays"), `shared ${upstream} 1 ${answered} ${answered * 5}%`);
  }
});

test("documents are listed and appear in the timeline, and a repeated text gets a hint", async (t) => {
  const manual = Array.from({ length: 3000 }, (_, at) => `Part ${at} is tightened to ${at % 90} Nm.`).join("\n\n");
  const path = join(temporaryFolder(t), "manual.txt");
  writeFileSync(path, manual);
  const gateway = await start(t, `[documents.manual]\npath = ${JSON.stringify(path)}`);
  assert((await fetch(`${gateway.url}/documents/notes`, { method: "PUT", body: "Oil the chain." })).ok);
  for (let turn = 0; turn < 5; turn++) await gateway.chat("priced", {}, asking(`${manual}\n\nAnd part ${turn}?`));
  await gateway.chat("priced", { "x-outrigger-documents": "manual" }, asking("How tight is part 17?"));
  const page = await openConsole(t, gateway, "overview");
  await shows(card(page, "Documents"), /manual Configuration 1\d\d kB .* notes Uploaded 14 B/);
  await shows(page.locator(".alerts"), /1\d\d kB text keeps arriving: default · priced.* PUT \/documents/);
  await visit(page, "requests");
  await page.locator("tbody tr").first().click();
  await shows(page.locator(".timeline"), /Passages added manual · \d/);
});

test("what has been learned is listed, and can be forgotten", async (t) => {
  const provider = await startProvider(t);
  const gateway = await startGateway(t, provider);
  const ask = () => gateway.chat("modern", {}, { max_tokens: 10 });
  await ask();
  const page = await openConsole(t, gateway, "overview");
  await shows(card(page, "What has been learned"), "scripted modern Request form max_tokens → max_completion_tokens");
  await button(page, "Forget all").click();
  await counts(card(page, "What has been learned"), 0);
  await ask();
  assert.equal(provider.calls.length, 4);
});
