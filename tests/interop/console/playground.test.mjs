import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { test } from "node:test";
import { promisify } from "node:util";
import { button, card, copied, counts, openConsole, shows, startGateway, visit } from "./harness.mjs";
import { startProvider } from "./provider.mjs";

const KEY = "the-callers-own-key";

async function start(t, options) {
  const provider = await startProvider(t);
  const page = await openConsole(t, await startGateway(t, provider), "playground", options);
  return { provider, page };
}

async function say(page, text) {
  await page.getByLabel("Message", { exact: true }).fill(text);
  await button(page, "Send").click();
}

async function enterKey(page) {
  await page.getByLabel("API key").fill(KEY);
  await page.keyboard.press("Tab");
  await page.getByRole("combobox", { name: "Model" }).waitFor();
}

function run(language, snippet, variables) {
  const program = { curl: "sh", Python: process.env.PYTHON }[language];
  const env = { PATH: process.env.PATH, PYTHONUTF8: "1", ...variables };
  return promisify(execFile)(program, ["-c", snippet], { env });
}

test("an answer streams in, and the next call carries the conversation", async (t) => {
  const { provider, page } = await start(t);
  await enterKey(page);
  await page.getByRole("combobox", { name: "Model" }).selectOption("held");
  await say(page, "First");
  await shows(page.locator(".answer"), /^Hello, 世界$/);
  await visit(page, "tools");
  await visit(page, "playground");
  provider.release();
  await shows(page.locator(".turn"), /Hello, 世界! .* 1,000 → 500 tokens · unknown/);
  await page.getByRole("combobox", { name: "Model" }).selectOption("priced");
  await say(page, "Second");
  await shows(page.locator(".turn").last(), "1,000 → 500 tokens · $0.20");
  const { headers, body } = provider.calls.at(-1);
  assert.equal(headers.authorization, `Bearer ${KEY}`);
  assert.deepEqual(body.messages.map(({ content }) => content), ["First", "Hello, 世界!", "Second"]);
  await page.getByRole("link", { name: "Find it in Requests" }).click();
  await shows(page.locator("tbody"), /^[\d:]+ 200 playground priced [^:]+$/);
});

test("it tells what each layer did", async (t) => {
  const { provider, page } = await start(t);
  await page.getByLabel("Model name").fill("flaky");
  await page.getByText("More settings").click();
  await page.getByLabel("idempotency key").check();
  await say(page, "Hello");
  await shows(card(page, "What each layer did"), /Not a repeat Route scripted · flaky .* Retry 2 attempts/);
  await button(page, "Send again").click();
  await shows(card(page, "What each layer did"), /Idempotency (Answered from|Joined).* Not sent upstream/);
  await shows(page.locator(".answer"), /^Hello, 世界!$/);
  assert.equal(provider.calls.length, 2);
});

test("a refusal, a cut stream and a stop are each told, and failures stay out of the history", async (t) => {
  const { provider, page } = await start(t, { failures: /400|net::ERR_/ });
  const last = page.locator(".turn").last();
  await say(page, "With no model");
  await counts(page.locator("input:invalid:focus"), 1);
  await page.getByLabel("Model name").fill("refused");
  await say(page, "One");
  await shows(last, "The call failed. HTTP 400");
  await page.getByLabel("Model name").fill("cut");
  await say(page, "Two");
  await shows(last, "Hello, 世界");
  provider.release();
  await shows(last, "Hello, 世界 The call failed.");
  await shows(page.locator(".timeline"), "Stream cut");
  await page.getByLabel("Model name").fill("held");
  await say(page, "Three");
  await shows(last, "Three Hello, 世界");
  await button(page, "Stop").click();
  await shows(last, "Hello, 世界 Stopped");
  await shows(page.locator(".timeline"), "Caller left");
  assert.deepEqual(provider.calls.at(-1).body.messages, [{ role: "user", content: "Three" }]);
  await button(page, "New chat").click();
  await counts(page.locator(".turn"), 0);
  await visit(page, "overview");
  await shows(page.locator(".figures"), "Success rate 33.3% 2 failed");
  await shows(card(page, "Traffic"), "Answered 1 Failed 2");
});

test("Enter does not send while an input method is composing", async (t) => {
  const { page } = await start(t);
  await page.getByLabel("Model name").fill("priced");
  const message = page.getByLabel("Message", { exact: true });
  await message.fill("你好");
  await message.dispatchEvent("keydown", { key: "Enter", isComposing: true });
  assert.equal(await message.inputValue(), "你好");
  await message.press("Enter");
  await shows(page.locator(".question"), "你好");
});

test("one provider's key is not carried over to the other", async (t) => {
  const { page } = await start(t);
  await enterKey(page);
  await page.getByRole("combobox", { name: "API" }).selectOption("OpenAI Responses");
  assert.equal(await page.getByLabel("API key").inputValue(), KEY);
  await page.getByRole("combobox", { name: "API" }).selectOption("Anthropic Messages");
  assert.equal(await page.getByLabel("API key").inputValue(), "");
});

test("the copied curl and Python make the same call, without holding the key", async (t) => {
  const { provider, page } = await start(t);
  const awkward = "It's \"quoted\", $HOME `pwd` \\n \\ '''\n!! 你好 😀 {true} %s";
  await enterKey(page);
  await page.getByText("More settings").click();
  await page.getByLabel("System prompt").fill(awkward);
  await page.getByLabel("Agent").fill("审稿人's $agent");
  await page.getByLabel("Output token limit").fill("64");
  await say(page, awkward);
  await shows(page.locator(".measures"), "tokens");
  const [original] = provider.calls;
  assert.deepEqual(original.body.messages.map(({ content }) => content), [awkward, awkward]);
  assert.equal(original.body.max_tokens, 64);
  for (const language of ["curl", "Python"]) {
    const snippet = await copied(page, button(page, `Copy as ${language}`));
    assert(!snippet.includes(KEY));
    assert.match((await run(language, snippet, { OPENAI_API_KEY: language })).stdout, /Hello, 世界/);
    assert.deepEqual(provider.calls.at(-1).body, original.body);
    assert.equal(provider.calls.at(-1).headers.authorization, `Bearer ${language}`);
  }
  await visit(page, "requests");
  await counts(page.locator("tbody tr", { hasText: "审稿人's $agent" }), 3);
});

test("the Responses and Messages APIs stream, and their copies run", async (t) => {
  const page = await openConsole(t, await startGateway(t, { args: ["demo"] }), "playground");
  for (const api of ["OpenAI Responses", "Anthropic Messages"]) {
    await button(page, "New chat").click();
    await page.getByRole("combobox", { name: "API" }).selectOption(api);
    await page.getByRole("combobox", { name: "Model" }).selectOption("deepseek-v3.2");
    await say(page, `Hello from ${api}`);
    await shows(page.locator(".turn[data-state=done]"), new RegExp(`You wrote: "Hello from ${api}".* tokens`));
    const answer = await page.locator(".answer").textContent();
    assert.equal((await run("Python", await copied(page, button(page, "Copy as Python")))).stdout, answer);
    assert.match((await run("curl", await copied(page, button(page, "Copy as curl")))).stdout, /^event: /m);
  }
});
