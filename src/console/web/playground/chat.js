// The playground's calls, in each of the three APIs.

import { Refusal, headerValue } from "../api.js";
import { t } from "../text/index.js";

/**
 * @typedef {keyof typeof APIS} Api
 * @typedef {{role: "user" | "assistant", content: string}} Message
 * @typedef {{api: Api, model: string, system: string, maxTokens: number | undefined, messages: Message[]}} Prompt
 * @typedef {{api: Api, headers: Record<string, string>, body: object, needsKey: boolean}} Call It holds no key.
 * @typedef {{text?: unknown, reasoning?: unknown, isLast?: boolean, reason?: unknown}} Piece
 * @typedef {"hitLimit" | "filtered" | "refused"} Ending
 * @typedef {{name: string, path: string, body: (prompt: Prompt) => object, read: (event: any) => Piece}} Dialect
 */

export const ANTHROPIC_VERSION = "2023-06-01";
/** Anthropic's API has no default. */
const ANTHROPIC_MAX_TOKENS = 1024;

/** Why an answer ended early, by each API's word for it. @type {Map<unknown, Ending>} */
export const ENDINGS = new Map([
  ["length", "hitLimit"],
  ["max_tokens", "hitLimit"],
  ["max_output_tokens", "hitLimit"],
  ["model_context_window_exceeded", "hitLimit"],
  ["content_filter", "filtered"],
  ["sensitive", "filtered"],
  ["refusal", "refused"],
]);

/** @satisfies {Record<string, Dialect>} */
export const APIS = {
  chat: {
    name: "OpenAI Chat Completions",
    path: "/v1/chat/completions",
    body: ({ model, system, maxTokens, messages }) => ({
      model,
      messages: system ? [{ role: "system", content: system }, ...messages] : messages,
      // OpenAI's reasoning models refuse the older name, and many other providers know no other.
      [/^(gpt-|o\d)/i.test(model) ? "max_completion_tokens" : "max_tokens"]: maxTokens,
    }),
    read: ({ choices }) => ({
      text: choices?.[0]?.delta?.content || choices?.[0]?.delta?.refusal,
      reasoning: choices?.[0]?.delta?.reasoning_content,
      isLast: Boolean(choices?.[0]?.finish_reason),
      reason: choices?.[0]?.delta?.refusal ? "refusal" : choices?.[0]?.finish_reason,
    }),
  },
  responses: {
    name: "OpenAI Responses",
    path: "/v1/responses",
    body: ({ model, system, maxTokens, messages }) => {
      return { model, instructions: system || undefined, input: messages, max_output_tokens: maxTokens };
    },
    read: ({ type, delta, response }) => ({
      text: ["response.output_text.delta", "response.refusal.delta"].includes(type) && delta,
      reasoning: type === "response.reasoning_summary_text.delta" && delta,
      isLast: ["response.completed", "response.incomplete"].includes(type),
      reason: type === "response.refusal.delta" ? "refusal" : response?.incomplete_details?.reason,
    }),
  },
  messages: {
    name: "Anthropic Messages",
    path: "/v1/messages",
    body: ({ model, system, maxTokens, messages }) => {
      return { model, system: system || undefined, messages, max_tokens: maxTokens ?? ANTHROPIC_MAX_TOKENS };
    },
    read: ({ type, delta }) => ({
      text: delta?.text,
      reasoning: delta?.thinking,
      isLast: type === "message_stop",
      reason: delta?.stop_reason,
    }),
  },
};

/** @param {Api} api @param {string} key @param {Record<string, string>} more */
function headersFor(api, key, more = {}) {
  const headers = { ...more };
  if (api === "messages") {
    headers["anthropic-version"] = ANTHROPIC_VERSION;
    // Anthropic refuses a request with an `Origin` unless it has this.
    headers["anthropic-dangerous-direct-browser-access"] = "true";
    if (key) headers["x-api-key"] = key;
  } else if (key) {
    headers.authorization = `Bearer ${key}`;
  }
  return Object.fromEntries(Object.entries(headers).map(([name, value]) => [name, headerValue(value)]));
}

/** @param {Api} api @param {string} key @returns {Promise<string[]>} */
export async function listModels(api, key) {
  const response = await fetch("/v1/models", { headers: headersFor(api, key), signal: AbortSignal.timeout(20_000) });
  if (!response.ok) throw await Refusal.from(response);
  const { data } = await response.json();
  return Array.isArray(data) ? data.map((model) => model?.id).filter((id) => typeof id === "string") : [];
}

/** @param {Call} call @param {string} key @param {AbortSignal} signal */
export function send({ api, headers, body }, key, signal) {
  return fetch(APIS[api].path, {
    method: "POST",
    headers: headersFor(api, key, { ...headers, "content-type": "application/json" }),
    body: JSON.stringify({ ...body, stream: true }),
    signal,
  });
}

/** Throws unless the answer is whole. @param {Api} api @param {Response} response @returns {AsyncGenerator<Piece>} */
export async function* pieces(api, response) {
  if (!response.ok || !response.body) throw await Refusal.from(response);
  let isWhole = false;
  for await (const data of events(response.body)) {
    if (data === "[DONE]") return;
    const event = JSON.parse(data) ?? {};
    const error = event.error ?? event.response?.error ?? (event.type === "error" && event);
    if (error) throw Refusal.of(response.status, error, JSON.stringify(error));
    const piece = APIS[api].read(event);
    isWhole ||= piece.isLast;
    yield piece;
  }
  if (!isWhole) throw new Refusal(response.status, t.playground.cut);
}

/** The data of each server-sent event. @param {NonNullable<Response["body"]>} body */
async function* events(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let [partial, data] = ["", ""];
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const lines = chunk.value.split("\n");
    lines[0] = partial + lines[0];
    partial = lines.pop() ?? "";
    for (const line of lines) {
      if (line.startsWith("data:")) data += `${line.slice("data:".length)}\n`;
      if (line.trim()) continue;
      if (data.trim()) yield data.trim();
      data = "";
    }
  }
}
