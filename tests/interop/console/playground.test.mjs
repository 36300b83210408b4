import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { test } from "node:test";
import { promisify } from "node:util";
import { button, card, copied, counts, eventually, openConsole, shows, startGateway, visit } from "./harness.mjs";
import { REVOKED_KEY, startProvider } from "./provider.mjs";

const KEY = "the-callers-own-key";

async function start(t, options, more = "") {
  const provider = await startProvider(t);
  const page = await openConsole(t, await startGateway(t, { config: provider.config + more }), "playground", options);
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

async function sayTo(page, model, text) {
  await page.getByLabel("Model name").fill(model);
  await say(page, text);
}

async function stopKeyedAnswer(t) {
  const price = "[models.held]\nprice = { input = 100, output = 200 }";
  const { provider, page } = await start(t, { failures: /net::ERR_/ }, price);
  await page.getByText("More settings").click();
  await page.getByLabel("idempotency key").check();
  await sayTo(page, "held", "Hello");
  await shows(page.locator(".answer"), "Hello, 世界");
  await button(page, "Stop").click();
  await shows(page.locator(".turn"), /Stopped .* the call runs on to its end and is billed/);
  return { provider, page };
}

const contents = (call) => call.body.messages.map(({ content }) => content);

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
  await shows(page.locator(".turn"), "Replayed, at no cost");
  assert.equal(provider.calls.length, 2);
});

test("a refusal, a cut stream and a stop are each told, and failures stay out of the history", async (t) => {
  const { provider, page } = await start(t, { failures: /400|net::ERR_/ });
  const last = page.locator(".turn").last();
  await say(page, "With no model");
  await counts(page.locator("input:invalid:focus"), 1);
  await page.getByLabel("Model name").fill("refused");
  await say(page, "One");
  await shows(last, /The call failed. .*HTTP 400.* Left out of later calls/);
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

test("a wrong model or key is told with its fix", async (t) => {
  const { page } = await start(t, { failures: /401|404/ });
  await sayTo(page, "missing", "One");
  await shows(page.locator(".turn"), /no such model .* Choose one from the list.* HTTP 404: The model `missing`/);
  await page.getByLabel("API key").fill(REVOKED_KEY);
  await page.keyboard.press("Tab");
  await page.getByRole("combobox", { name: "Model" }).selectOption("priced");
  await say(page, "Two");
  await shows(page.locator(".turn").last(), /Enter a valid one under “API key”. HTTP 401: Incorrect API key/);
});

test("a wrong key in api_keys is blamed on the configuration, and no other key is asked for", async (t) => {
  const { page } = await start(t, { failures: /401|50\d/ }, `api_keys = ["${REVOKED_KEY}"]`);
  await shows(card(page, "Settings"), "Not used: the gateway sends the keys in its api_keys.");
  assert(await page.getByLabel("API key").isDisabled());
  await page.getByRole("combobox", { name: "Model" }).selectOption("priced");
  for (const text of ["One", "Two"]) {
    await say(page, text);
    await shows(page.locator(".turn", { hasText: text }), "Replace it in api_keys under [upstreams.scripted].");
  }
});

test("a keyed answer that is stopped runs on, and is never called free", async (t) => {
  const { provider, page } = await stopKeyedAnswer(t);
  provider.release();
  await shows(card(page, "What each layer did"), /Meter (Runs on|1,000 → 500)/);
  await button(page, "Send again").click();
  await shows(page.locator(".turn"), /^Hello Hello, 世界! Replayed/);
  assert.equal(provider.calls.length, 1);
});

test("a keyed answer that was stopped shows its cost once it is over", async (t) => {
  const { provider, page } = await stopKeyedAnswer(t);
  provider.release();
  await shows(page.locator(".turn"), /ran on to its end and was billed.* 1,000 → 500 tokens · \$0\.20/);
});

test("a question that is stopped before the first word stays in the conversation", async (t) => {
  const { provider, page } = await start(t, { failures: /net::ERR_/ });
  await sayTo(page, "late", "One");
  await eventually(() => assert.equal(provider.calls.length, 1));
  await button(page, "Stop").click();
  await shows(page.locator(".timeline"), "Caller left");
  await sayTo(page, "priced", "Two");
  await shows(page.locator(".turn").last(), "Hello, 世界!");
  assert.deepEqual(contents(provider.calls.at(-1)), ["One", "Two"]);
});

test("a model typed straight after the key is the model", async (t) => {
  const { provider, page } = await start(t);
  await enterKey(page);
  await page.keyboard.type("claude-sonnet-4-5");
  await say(page, "Hello");
  await shows(page.locator(".answer"), "Hello, 世界!");
  assert.equal(provider.calls[0].body.model, "claude-sonnet-4-5");
});

test("a good answer outlasts a repeat that fails", async (t) => {
  const { provider, page } = await start(t, { failures: /400/ });
  await sayTo(page, "priced", "One");
  await page.getByLabel("Model name").fill("refused");
  for (let times = 0; times < 2; times++) {
    await Promise.all([page.waitForResponse("**/chat/completions"), button(page, "Send again").click()]);
    await shows(page.locator(".log"), /^One Hello, 世界! .* One The call failed/);
    await counts(page.locator(".turn"), 2);
    assert.deepEqual(contents(provider.calls.at(-1)), ["One"]);
  }
  await sayTo(page, "priced", "Two");
  await counts(page.locator(".turn[data-state=done]"), 2);
  assert.deepEqual(contents(provider.calls.at(-1)), ["One", "Hello, 世界!", "Two"]);
});

test("a double click on Send makes one call, and does not stop it", async (t) => {
  const { provider, page } = await start(t);
  await page.getByLabel("Model name").fill("held");
  await page.getByLabel("Message", { exact: true }).fill("Hello");
  await button(page, "Send").dblclick();
  await shows(page.locator(".answer"), "Hello, 世界");
  provider.release();
  await shows(page.locator(".turn[data-state=done]"), "Hello, 世界!");
  assert.equal(provider.calls.length, 1);
});

test("a filtered, refused or empty answer says so, in each API", async (t) => {
  const { page } = await start(t, {}, 'api = "chat"');
  const [filtered, refused] = ["Ended by the provider's content filter", "The model refused to answer"];
  const cases = [
    ["OpenAI Chat Completions", "filtered", filtered],
    ["OpenAI Chat Completions", "unwilling", `I cannot. ${refused}`],
    ["OpenAI Chat Completions", "blank", "The model sent no text"],
    ["OpenAI Responses", "filtered", filtered],
    ["Anthropic Messages", "filtered", refused],
  ];
  for (const [api, model, reason] of cases) {
    await button(page, "New chat").click();
    await page.getByRole("combobox", { name: "API" }).selectOption(api);
    await sayTo(page, model, "Hello");
    await shows(page.locator(".turn"), reason);
  }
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
