// The playground's turns. A call under way goes on while another page is shown.

import { Refusal, admin } from "../api.js";
import { sleep } from "../poll.js";
import { t } from "../text/index.js";
import { APIS, ENDINGS, pieces, send } from "./chat.js";
import { settings } from "./settings.js";

/** @import { Call, Ending, Message } from "./chat.js" */

/**
 * @typedef {object} Turn
 * @property {string} question
 * @property {Call} call
 * @property {string} answer
 * @property {string} reasoning
 * @property {"running" | "done" | "stopped" | "failed" | Ending} state
 * @property {unknown} [error]
 * @property {Turn} [replaces] The answer that it was sent again for, which stays until this one is as good.
 * @property {boolean} [isReplay]
 * @property {boolean} [runsOn] It was stopped, but the gateway finishes a call that has an idempotency key.
 * @property {import("../api.js").Finished} [record]
 */

/** How long the cost of a call that runs on is waited for. */
const RUN_ON_MS = 600_000;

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

/** Whether later calls carry it. The screen marks any turn that they do not. @param {Turn} turn */
export const isCarried = ({ state, answer, replaces }) =>
  !replaces && state !== "failed" && (answer !== "" || state === "stopped");

/**
 * @param {string} question
 * @param {Call} [earlier] A call whose idempotency key is kept, if this one is the same.
 * @param {Turn} [replaces]
 */
export function ask(question, earlier, replaces) {
  /** @type {Message[]} */
  const messages = [];
  for (const turn of turns.filter((turn) => isCarried(turn) && turn !== replaces)) {
    messages.push({ role: "user", content: turn.question });
    if (turn.answer) messages.push({ role: "assistant", content: turn.answer });
  }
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
  run({ question, call, answer: "", reasoning: "", state: "running", replaces }, key, { agent, model });
}

export function askAgain() {
  const last = turns.at(-1);
  if (!last || isBusy()) return;
  const isWorthKeeping = isCarried(last) && last.answer !== "";
  if (!isWorthKeeping) turns.pop();
  ask(last.question, last.call, isWorthKeeping ? last : last.replaces);
}

function randomKey() {
  return `playground-${Array.from(crypto.getRandomValues(new Uint32Array(3)), (part) => part.toString(36)).join("")}`;
}

/** @param {Turn} turn @param {string} key @param {{agent: string, model: string}} names */
async function run(turn, key, names) {
  const [{ signal }, began] = [(running = new AbortController()), performance.now()];
  turns.push(turn);
  announce("change");
  let id;
  try {
    const response = await send(turn.call, key, signal);
    id = response.headers.get("x-outrigger-request-id");
    turn.isReplay = response.headers.has("idempotent-replayed");
    let ending;
    for await (const piece of pieces(turn.call.api, response)) {
      if (typeof piece.text === "string") turn.answer += piece.text;
      if (typeof piece.reasoning === "string") turn.reasoning += piece.reasoning;
      ending ??= ENDINGS.get(piece.reason);
      announce("text");
    }
    turn.state = ending ?? "done";
  } catch (error) {
    turn.state = signal.aborted ? "stopped" : "failed";
    turn.error = error instanceof Refusal || !id ? error : new Refusal(200, t.playground.cut);
    turn.runsOn = signal.aborted && !turn.isReplay && "Idempotency-Key" in turn.call.headers;
  }
  if (turn.replaces && turn.answer && ["done", "hitLimit"].includes(turn.state)) {
    turns.splice(turns.indexOf(turn.replaces), 1);
    turn.replaces = undefined;
  }
  announce("change");
  // A call that was stopped before its reply began has told no id.
  if (id || signal.aborted) await findRecord(turn, id ? { id } : { ...names, status: "499" }, began);
}

/**
 * It is listed just after its reply ends, but the cost of a call that runs on is known only when that is over.
 * @param {Turn} turn @param {Record<string, string>} query @param {number} began
 */
async function findRecord(turn, query, began) {
  const deadline = performance.now() + (turn.runsOn ? RUN_ON_MS : 2000);
  for (let pause = 50; performance.now() < deadline && turns.includes(turn); pause = Math.min(2 * pause, 2000)) {
    const since = `${Math.ceil(performance.now() - began) + 100}ms`;
    const found = await admin.requests({ ...query, since }).catch(() => undefined);
    const record = found?.requests.at(-1);
    if (record && JSON.stringify(record) !== JSON.stringify(turn.record)) {
      turn.record = record;
      announce("change");
    }
    if (record && (record.usage || !turn.runsOn)) return;
    await sleep(pause);
  }
}
