// The playground's turns. A call under way goes on while another page is shown.

import { Refusal, admin } from "../api.js";
import { sleep } from "../poll.js";
import { t } from "../text/index.js";
import { APIS, pieces, send } from "./chat.js";
import { settings } from "./settings.js";

/** @import { Call, Message } from "./chat.js" */

/**
 * @typedef {object} Turn
 * @property {string} question
 * @property {Call} call
 * @property {string} answer
 * @property {string} reasoning
 * @property {"running" | "done" | "hitLimit" | "stopped" | "failed"} state
 * @property {string} [error]
 * @property {import("../api.js").Finished} [record]
 */

/** @type {Turn[]} */
export const turns = [];
/** Fires `text` as an answer grows, and `change` for anything else. */
export const changes = new EventTarget();

let running = new AbortController();

/** @param {"text" | "change"} kind */
const announce = (kind) => changes.dispatchEvent(new Event(kind));

export const isBusy = () => turns.at(-1)?.state === "running";
export const stop = () => running.abort();

export function clear() {
  stop();
  turns.length = 0;
  announce("change");
}

/** @param {string} question @param {Call} [earlier] A call whose idempotency key is kept, if this one is the same. */
export function ask(question, earlier) {
  const answered = turns.filter((turn) => turn.answer && turn.state !== "failed");
  /** @type {Message[]} */
  const messages = answered.flatMap((turn) => [
    { role: "user", content: turn.question },
    { role: "assistant", content: turn.answer },
  ]);
  messages.push({ role: "user", content: question });
  const { api, system } = settings;
  const [model, agent, key] = [settings.model, settings.agent, settings.key].map((text) => text.trim());
  const body = APIS[api].body({ api, model, system, messages, maxTokens: Number(settings.maxTokens) || undefined });
  /** @type {Call["headers"]} */
  const headers = {};
  if (agent) headers["X-Outrigger-Agent"] = agent;
  if (settings.isIdempotent) {
    const isRepeat = earlier?.api === api && JSON.stringify(earlier.body) === JSON.stringify(body);
    headers["Idempotency-Key"] = (isRepeat && earlier.headers["Idempotency-Key"]) || randomKey();
  }
  const call = { api, headers, body, needsKey: key !== "" };
  run({ question, call, answer: "", reasoning: "", state: "running" }, key);
}

export function askAgain() {
  const last = turns.pop();
  if (last) ask(last.question, last.call);
}

function randomKey() {
  return `playground-${Array.from(crypto.getRandomValues(new Uint32Array(3)), (part) => part.toString(36)).join("")}`;
}

/** @param {Turn} turn @param {string} key */
async function run(turn, key) {
  const { signal } = (running = new AbortController());
  turns.push(turn);
  announce("change");
  let id;
  try {
    const response = await send(turn.call, key, signal);
    id = response.headers.get("x-outrigger-request-id");
    let hitLimit = false;
    for await (const piece of pieces(turn.call.api, response)) {
      if (typeof piece.text === "string") turn.answer += piece.text;
      if (typeof piece.reasoning === "string") turn.reasoning += piece.reasoning;
      hitLimit ||= Boolean(piece.hitLimit);
      announce("text");
    }
    turn.state = hitLimit ? "hitLimit" : "done";
  } catch (error) {
    turn.state = signal.aborted ? "stopped" : "failed";
    turn.error = error instanceof Refusal ? error.message : id ? t.playground.cut : t.offline.title;
  }
  announce("change");
  if (!id) return;
  turn.record = await recordOf(id);
  announce("change");
}

/** It is listed just after its reply ends, and never if it was refused before it was read. @param {string} id */
async function recordOf(id) {
  for (const pause of [0, 100, 400, 1500]) {
    await sleep(pause);
    const [record] = await admin.requests({ id }).catch(() => []);
    if (record) return record;
  }
  return undefined;
}
