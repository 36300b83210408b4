// A playground call as a command or a program. Where it needs a key, it reads one from the environment.

import { ANTHROPIC_VERSION, APIS } from "./chat.js";

/** @import { Api, Call } from "./chat.js" */

const OPENAI = { module: "openai", client: "OpenAI", base: "/v1", variable: "OPENAI_API_KEY" };
/** @type {Record<Api, typeof OPENAI & {method: string, test: string, text: string}>} */
const SDKS = {
  chat: { ...OPENAI, method: "chat.completions", test: "event.choices", text: 'event.choices[0].delta.content or ""' },
  responses: {
    ...OPENAI,
    method: "responses",
    test: 'event.type == "response.output_text.delta"',
    text: "event.delta",
  },
  messages: {
    module: "anthropic",
    client: "Anthropic",
    base: "",
    variable: "ANTHROPIC_API_KEY",
    method: "messages",
    test: 'event.type == "content_block_delta" and event.delta.type == "text_delta"',
    text: "event.delta.text",
  },
};

/** @param {string} text */
const shellWord = (text) => `'${text.replaceAll("'", "'\\''")}'`;

/** @param {Call} call */
export function curl({ api, headers, body, needsKey }) {
  const isAnthropic = api === "messages";
  const version = isAnthropic && { "anthropic-version": ANTHROPIC_VERSION };
  const all = Object.entries({ "Content-Type": "application/json", ...version, ...headers });
  return [
    `curl --no-buffer ${shellWord(location.origin + APIS[api].path)}`,
    ...(needsKey ? [`-H "${isAnthropic ? "x-api-key:" : "Authorization: Bearer"} $${SDKS[api].variable}"`] : []),
    ...all.map(([name, value]) => `-H ${shellWord(`${name}: ${value}`)}`),
    `--data-raw ${shellWord(JSON.stringify({ ...body, stream: true }, null, 2))}`,
  ].join(" \\\n  ");
}

/** JSON's strings, numbers, arrays and objects are Python's too. @param {unknown} value */
const literal = (value) => JSON.stringify(value, null, 4).replaceAll("\n", "\n    ");

/** @param {Call} call */
export function python({ api, headers, body, needsKey }) {
  const { module, client, base, variable, method, test, text } = SDKS[api];
  const given = Object.entries(body).filter(([, value]) => value !== undefined);
  // The SDKs refuse a header that is not ASCII; the gateway decodes an agent's name.
  const extra = Object.entries(headers).map(
    ([name, value]) => `${literal(name)}: ${literal(value.replace(/[^ -~]+/g, encodeURIComponent))}`,
  );
  const baseUrl = `base_url=${literal(location.origin + base)}`;
  return [
    `from ${module} import ${client}`,
    "",
    `client = ${client}(${baseUrl}${needsKey ? `)  # reads ${variable}` : ', api_key="unused")'}`,
    `stream = client.${method}.create(`,
    ...given.map(([name, value]) => `    ${name}=${literal(value)},`),
    ...(extra.length ? [`    extra_headers={${extra.join(", ")}},`] : []),
    "    stream=True,",
    ")",
    "for event in stream:",
    `    if ${test}:`,
    `        print(${text}, end="", flush=True)`,
    "",
  ].join("\n");
}
