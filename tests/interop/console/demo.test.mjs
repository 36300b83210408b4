// The console as a whole, in front of `outrigger demo`.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import axe from "axe-core";
import { button, card, counts, eventually, openConsole, shows, startGateway, visit } from "./harness.mjs";

const demo = await startGateway({ after }, { args: ["demo"] });

const TITLES = {
  "en-US": ["Overview", "Requests", "Tool executions", "Cost", "Playground"],
  "zh-CN": ["概览", "请求", "工具调用", "费用", "调试台"],
};
/** With what shows that each page has its data. */
const PAGES = { overview: ".bar.good[d*=M]", requests: "td", tools: ".empty", cost: "td", playground: ".log" };
const VIEWS = [["en-US", "light", 1280], ["zh-CN", "dark", 1280], ["en-US", "dark", 360]];

async function assertSound(page) {
  const found = await page.evaluate(async () => {
    const { violations } = await window.axe.run({ preload: false, resultTypes: ["violations"] });
    return violations.map(({ id, nodes }) => `${id}: ${nodes[0].html} ${nodes[0].failureSummary}`);
  });
  assert.deepEqual(found, []);
  assert.doesNotMatch(await page.locator("body").innerText(), /undefined|NaN|null|\[object/);
  assert(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), "it scrolls sideways");
}

for (const [locale, colorScheme, width] of VIEWS) {
  test(`every page is sound and accessible: ${locale}, ${colorScheme}, ${width} px`, async (t) => {
    const page = await openConsole(t, demo, "", { locale, colorScheme, viewport: { width, height: 720 } });
    await page.evaluate(axe.source);
    for (const [index, [route, data]] of Object.entries(PAGES).entries()) {
      await visit(page, route);
      await page.locator(data).first().waitFor();
      assert.equal(await page.locator("h1").innerText(), TITLES[locale][index]);
      await shows(page.locator(".banners"), locale === "zh-CN" ? "模拟服务商" : "Simulated provider");
      if (route === "playground") {
        await page.locator("option", { hasText: "gpt-4.1-mini" }).waitFor({ state: "attached" });
        await page.locator(".log button").first().click();
        await page.locator(".timeline").waitFor();
      }
      await assertSound(page);
      if (route !== "requests") continue;
      await page.locator("tbody button").first().click();
      await assertSound(page);
      await page.keyboard.press("Escape");
    }
  });
}

test("both languages have the same keys, and every text is translated", async (t) => {
  const page = await openConsole(t, demo, "tools");
  const [en, zh] = await page.evaluate(async () => {
    const flatten = (value, path) =>
      typeof value === "object"
        ? Object.entries(value).flatMap(([key, inner]) => flatten(inner, `${path}.${key}`))
        : [[path, typeof value === "function" ? value("{1}", "{2}") : value]];
    const load = async (name) => Object.fromEntries(flatten((await import(`/console/text/${name}.js`))[name], ""));
    return [await load("en"), await load("zh")];
  });
  assert.deepEqual(Object.keys(zh), Object.keys(en));
  assert(Object.keys(en).length > 200);
  for (const [key, text] of Object.entries(en)) {
    assert.notEqual(zh[key], text, key);
    assert.deepEqual(zh[key].match(/\{\d\}/g)?.sort(), text.match(/\{\d\}/g)?.sort(), key);
  }
});

test("the language and the theme are remembered", async (t) => {
  const page = await openConsole(t, demo, "tools", { colorScheme: "light" });
  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  await page.locator("h1").waitFor();
  const light = await background();
  await button(page, "Dark theme").click();
  await button(page, "中文").click();
  await page.reload();
  await shows(page.locator("h1"), "工具调用");
  assert.equal(await page.locator("html").getAttribute("lang"), "zh-CN");
  assert.notEqual(await background(), light);
  await button(page, "浅色模式").click();
  assert.equal(await background(), light);
});

test("the overview and the list show what the layers do", async (t) => {
  const page = await openConsole(t, demo, "overview");
  for (const saving of ["429s waited out", "Duplicates replayed", "Tool calls fixed", "Tokens trimmed"]) {
    await shows(card(page, "What Outrigger saved you"), new RegExp(`${saving} [1-9]`));
  }
  await shows(card(page, "Learned limits"), /gpt-4\.1-mini \d/);
  await visit(page, "requests");
  const steps = { Queued: /Queued \d/, Compressed: /Compressed [\d,]+ → \d/, Repaired: /Tool call (re|ask)/ };
  for (const [label, step] of Object.entries(steps)) {
    await page.getByLabel("Show").selectOption({ label });
    await page.locator("tbody tr").first().click();
    await shows(page.locator(".timeline"), step);
    await button(page, "Close").click();
  }
});

test("it works by keyboard alone", async (t) => {
  const page = await openConsole(t, demo, "overview");
  const hasFocus = (locator) => locator.evaluate((element) => element === document.activeElement);
  const tabTo = async (locator, key = "Tab") => {
    for (let presses = 0; !(await hasFocus(locator)); presses++) {
      assert(presses < 20, `${key} does not reach ${locator}`);
      await page.keyboard.press(key);
    }
  };
  await page.locator(PAGES.overview).waitFor();
  await tabTo(button(page, "Skip to content"));
  await page.keyboard.press("Enter");
  assert(await hasFocus(page.locator("main")));
  await tabTo(card(page, "Traffic").getByRole("img"));
  await page.keyboard.press("ArrowLeft");
  await shows(card(page, "Traffic").locator(".legend"), /Answered \d+ Failed \d+ \d\d:\d\d:\d\d/);

  await tabTo(page.getByRole("link", { name: "Requests" }), "Shift+Tab");
  await page.keyboard.press("Enter");
  await eventually(async () => assert(await hasFocus(page.getByRole("heading", { name: "Requests" }))));
  const row = page.locator("tbody button").first();
  await tabTo(row);
  await shows(page.locator(".live"), "Paused");
  await page.keyboard.press("Enter");
  await tabTo(button(page, "Copy Request id"));
  await page.keyboard.press("Escape");
  await counts(page.getByRole("dialog"), 0);
  assert(await hasFocus(row));

  await tabTo(page.getByRole("link", { name: "Playground" }), "Shift+Tab");
  await page.keyboard.press("Enter");
  await page.locator("option", { hasText: "gpt-4.1-mini" }).waitFor({ state: "attached" });
  await tabTo(page.getByLabel("Message", { exact: true }));
  await page.keyboard.type("one");
  await page.keyboard.press("Shift+Enter");
  await page.keyboard.type("two");
  await page.keyboard.press("Enter");
  await shows(page.locator(".answer"), "Simulated answer");
  assert.equal(await page.locator(".question").textContent(), "one\ntwo");
});
