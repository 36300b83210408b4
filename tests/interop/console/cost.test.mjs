import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { after, test } from "node:test";
import { button, card, counts, openConsole, shows, startGateway } from "./harness.mjs";
import { startProvider } from "./provider.mjs";

// A zone where it is about noon, so that the day does not change under the tests.
const offset = new Date().getUTCHours() - 12;
const config = `${(await startProvider({ after })).config}
  [cost]
  time_zone = "Etc/GMT${offset < 0 ? "" : "+"}${offset}"
  currency = "CNY"
  exchange_rate = 7
  [agents.writer]
  daily_budget_usd = 0.4
  monthly_budget_usd = 10`;
const gateway = await startGateway({ after }, { config });
const calls = [["writer", "priced"], ["writer", "priced"], ["=1+1", "mystery"], ["审稿人", "silent"]];
for (const [agent, model] of calls) await gateway.chat(model, { "x-outrigger-agent": agent });
const { today } = await (await fetch(`${gateway.url}/admin/status`)).json();

test("cost is shown by agent, model and day, with what is unknown or estimated marked", async (t) => {
  const page = await openConsole(t, gateway, "cost");
  const rows = page.locator("tbody tr");
  await shows(rows.nth(0), /^writer 9\d(\.\d)?% 2 2,000 1,000 – \$0\.40 CN¥2\.80$/);
  await shows(rows.nth(1), /^审稿人 .* ≈\$0\.00\d+ ≈CN¥0\.0\d+$/);
  await shows(rows.nth(2), "=1+1 – 1 1,000 500 – unknown unknown");
  await shows(page.locator(".figures"), /Spent ≈\$0\.4\d\+ ≈CN¥2\.\d\d\+ Upstream calls 4 1 with no known price/);
  await shows(card(page, "Breakdown"), /≈ marks an estimate.* no known price/);
  await shows(card(page, "Budgets"), "writer Agent · today Used up $0.40 / $0.40");
  await shows(card(page, "Budgets"), "writer Agent · this month $0.40 / $10.00");
  await page.getByLabel("Model").check();
  await shows(rows, /^priced .* silent .* mystery /);
  await page.getByLabel("Day", { exact: true }).check();
  await shows(rows, `${today} 100% 4`);
});

test("a budget for the whole gateway is named so", async (t) => {
  const budgeted = await startGateway(t, { config: config.replace("[cost]", "[cost]\nmonthly_budget_usd = 100") });
  const page = await openConsole(t, budgeted, "cost");
  await shows(card(page, "Budgets"), /Whole gateway · this month \$0(\.00)? \/ \$100\.00/);
});

test("the dates choose what is counted", async (t) => {
  const page = await openConsole(t, gateway, "cost", { timezoneId: "Pacific/Kiritimati" });
  await counts(page.locator("tbody tr"), 3);
  await page.getByLabel("Last day").fill("2020-01-31");
  await shows(card(page, "Breakdown"), "The first day is after the last day.");
  await page.getByLabel("First day").fill("2020-01-01");
  await shows(card(page, "Breakdown"), "No cost is recorded for these dates.");
  await shows(card(page, "Cost per day"), /2020-01-01 .* 2020-01-31/);
  await page.getByLabel("Today").check();
  await counts(page.locator("tbody tr"), 3);
  assert.equal(await page.getByLabel("First day").inputValue(), today);
});

test("cost is grouped by two things, and the choices survive a reload", async (t) => {
  const page = await openConsole(t, gateway, "cost");
  await page.getByLabel("Today").check();
  await page.getByLabel("Second grouping").selectOption("model");
  await page.reload();
  await shows(page.locator("tbody tr"), /^writer priced .* 审稿人 silent .* =1\+1 mystery /);
  assert(await page.getByLabel("Today").isChecked());
  await page.getByLabel("First day").fill("2020-01-01");
  await page.reload();
  await counts(page.locator("tbody tr"), 3);
  assert.equal(await page.getByLabel("First day").inputValue(), "2020-01-01");
  await shows(page.locator(".toolbar"), /Time zone: Etc\/GMT/);
});

test("names and amounts are whole on a phone", async (t) => {
  const own = await startGateway(t, { config });
  const agents = ["support-agent-for-billing", "support-agent-for-returns"];
  for (const agent of agents) await own.chat("priced", { "x-outrigger-agent": agent });
  const page = await openConsole(t, own, "cost?by=agent&then=model", { viewport: { width: 390, height: 800 } });
  await shows(page.locator("tbody"), agents.map((agent) => `${agent} priced $0.20 CN¥1.40`).join(" "));
  const isCut = (elements) => elements.some((element) => element.scrollWidth > element.clientWidth);
  assert(!(await page.locator(".scroller, .scroller *, .budgets *, dd").evaluateAll(isCut)));
});

test("without the gateway, the figures are marked stale and the export says why it fails", async (t) => {
  const own = await startGateway(t, { config });
  await own.chat("priced");
  const viewport = { width: 390, height: 500 };
  const page = await openConsole(t, own, "cost?range=today", { failures: /net::ERR_/, viewport });
  await shows(page.locator(".figures"), "Spent $0.20");
  await own.stop();
  await page.getByLabel("All time").check();
  await shows(page.locator("main"), new RegExp(`These figures are stale.* still those for ${today} – ${today}`));
  await button(page, "Export CSV").click();
  await shows(page.getByRole("alert"), "Could not export. The gateway is not answering.");
  await shows(page.locator(".banners"), "The gateway is not answering.");
  await page.locator("table").scrollIntoViewIfNeeded();
  assert((await page.evaluate(() => scrollY)) > 200);
  assert((await page.locator(".banners").boundingBox()).y >= 0);
});

test("the export is the API's CSV for what is shown", async (t) => {
  const page = await openConsole(t, gateway, "cost");
  await counts(page.locator("tbody tr"), 3);
  await page.getByLabel("Today").check();
  const [download] = await Promise.all([page.waitForEvent("download"), button(page, "Export CSV").click()]);
  assert.equal(download.suggestedFilename(), `outrigger-usage_agent_${today}_${today}.csv`);
  const csv = readFileSync(await download.path(), "utf8");
  assert.equal(csv, `\ufeff${await (await fetch(`${gateway.url}/admin/usage?by=agent&format=csv`)).text()}`);
  assert.match(csv, /^审稿人,1,/m);
  assert.match(csv, /^"?'=1\+1"?,1,/m);
});
