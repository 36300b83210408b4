import { KEPT_REQUESTS, Refusal, admin } from "../api.js";
import { fill, html } from "../dom.js";
import { NONE, cost, count, duration, listedTime, moment, tokens } from "../format.js";
import { attemptsOf, failureNotice } from "../parts/failure.js";
import { journalPage, mentions } from "../parts/journal.js";
import { isTranslation, requestTimeline } from "../parts/timeline.js";
import { welcome } from "../parts/welcome.js";
import { badge, clipped, copyButton, copyable, explain, facts, gatewaysWords } from "../parts/widgets.js";
import { t, word } from "../text/index.js";

/** @import { Finished, Status, Step } from "../api.js" */
/** @import { Criteria } from "../parts/journal.js" */
/** @typedef {keyof typeof t.requests.marks} Mark */

/** A shorter wait is not worth a mark. */
const NOTABLE_WAIT_MS = 50;
/** Another replica stores a request a little after it ends. */
const STORING_MS = 3000;
const STATUS = /^[1-5]\d\d$/;

/** @param {Step["step"]} kind @returns {(request: Finished) => boolean} */
const has = (kind) => (request) => request.steps.some(({ step }) => step === kind);

/** @param {Finished} request */
const wasRetried = (request) => attemptsOf(request).slice(0, -1).some((attempt) => attempt.error);

/** @param {Finished} request */
function wasRepaired({ steps }) {
  return steps.some((step) => step.step === "tool_guard" && ["repaired", "reasked"].includes(step.result));
}

/** @type {[Mark, import("../parts/widgets.js").Tone, (request: Finished) => boolean][]} */
const MARKS = [
  ["queued", "plain", (request) => request.queue_ms >= NOTABLE_WAIT_MS],
  ["retried", "warn", wasRetried],
  ["fallback", "warn", has("fallback")],
  ["translated", "violet", ({ steps }) => steps.some(isTranslation)],
  ["adapted", "violet", ({ steps }) => steps.some((step) => step.step === "adapted" && !isTranslation(step))],
  ["documents", "violet", has("documents")],
  ["compressed", "violet", has("compressed")],
  ["repaired", "violet", wasRepaired],
  ["replayed", "info", has("replayed")],
];

/** @param {import("../main.js").Visit} visit */
export function requestsPage(visit) {
  const { fields, requests: words } = t;
  /** @type {import("../parts/journal.js").Journal<Finished>["filters"]} */
  const filters = [["failed", t.journal.failed, (request) => request.error !== null || request.status >= 400]];
  for (const [name, , applies] of MARKS) filters.push([name, words.marks[name], applies]);
  return journalPage(visit, {
    words: { ...words, title: t.pages.requests },
    load: searcher(visit.status),
    fields: [
      ["agent", fields.agent, "text"],
      ["model", fields.model, "text"],
      ["upstream", fields.upstream, "text"],
      ["since", words.since, "datetime-local"],
      ["until", words.until, "datetime-local"],
    ],
    filters,
    columns: [
      { title: fields.time, cell: (request) => listedTime(request.ended_ms) },
      { title: fields.status, cell: outcome },
      { title: fields.agent, cell: (request) => clipped(request.agent || NONE) },
      { title: fields.model, cell: (request) => clipped(request.model ?? request.route) },
      { title: words.events, style: "minor", cell: (request) => [reason(request), ...marks(request)] },
      { title: fields.duration, style: "number minor", cell: (request) => duration(request.duration_ms) },
      { title: fields.tokens, style: "number minor", cell: (request) => tokens(request.usage) },
      { title: fields.cost, style: "number minor", cell: cost },
    ],
    matches,
    detail: (request) => detail(request, visit.status()),
    whenEmpty: welcome,
  });
}

/** Three digits are a status, and an id matches only from its start. @param {Finished} request @param {string} term */
function matches(request, term) {
  const { id, agent, client, model, upstream, route, status, error } = request;
  if (STATUS.test(term)) return String(status) === term;
  const attempts = attemptsOf(request);
  const ids = [id, ...attempts.map((attempt) => attempt.upstream_request_id)];
  const codes = attempts.map((attempt) => attempt.upstream_error?.code ?? null);
  const texts = [agent, client, model, upstream, route, error, error && word(t.faults, error), ...codes];
  return mentions(texts, term) || ids.some((each) => each?.toLowerCase().startsWith(term));
}

/** The part of a search that the gateway applies. @param {Criteria} criteria */
function queryFor({ q, show, since, until, ...names }) {
  /** @param {string} time */
  const unixMs = (time, offset = 0) => (Date.parse(time) > 0 ? String(Date.parse(time) + offset) : "");
  return {
    ...names,
    status: q.split(/\s+/).find((term) => STATUS.test(term)) ?? "",
    failed: show === "failed" ? "true" : "",
    since: unixMs(since),
    // To the end of that minute.
    until: unixMs(until, 59_999),
  };
}

/** The text, if it is the id of a stored request. @param {string} text */
async function asId(text) {
  const isWord = /^\S+$/.test(text) && !STATUS.test(text);
  return isWord && (await admin.requests({ id: text, limit: "1" })).requests.length ? text : "";
}

/** Reads the whole history once for each search, and then only what is new. @param {() => Status} status */
function searcher(status) {
  let last = { key: "", id: "", at: 0, items: /** @type {Finished[]} */ ([]) };
  return async (/** @type {Criteria} */ criteria) => {
    const [query, { started_ms, now_ms }] = [queryFor(criteria), status()];
    const key = JSON.stringify([criteria, started_ms]);
    const known = key === last.key ? last : { id: await asId(criteria.q), at: 0, items: [] };
    const since = String(Math.max(Number(query.since), known.at - STORING_MS));
    const { requests, store_error: problem } = await admin.requests({ ...query, id: known.id, since });
    const fresh = new Set(requests.map(({ id }) => id));
    const items = [...requests, ...known.items.filter(({ id }) => !fresh.has(id))].slice(0, KEPT_REQUESTS);
    if (!problem) last = { key, id: known.id, at: now_ms, items };
    return { items, warning: problem ? [t.advice.store_unavailable, gatewaysWords(problem)] : undefined };
  };
}

/** @param {Finished} request */
function outcome({ status, error }) {
  if (!error) return badge(status < 400 ? "good" : "bad", String(status));
  // A stream that fails has already sent its 200.
  return badge(error === "caller_left" ? "plain" : "bad", status < 400 ? word(t.faults, error) : String(status));
}

/** @param {Finished} request */
function reason({ status, error }) {
  return error && status >= 400 && badge("plain", word(t.faults, error));
}

/** @param {Finished} request */
function marks(request) {
  return MARKS.map(([name, tone, applies]) => applies(request) && badge(tone, t.requests.marks[name]));
}

/** They hold prompts, so they are fetched only when asked for. @param {string} id */
function bodies(id) {
  const [words, content] = [t.requests.bodies, html("div", { class: "stack" })];
  /** @param {string} name @param {string | null} text */
  const part = (name, text) => {
    if (!text) return null;
    const top = html("div", { class: "card-top" }, html("h3", {}, name), copyButton(t.copy, () => text));
    return html("div", {}, top, html("pre", { tabindex: 0 }, text));
  };
  const toggle = async () => {
    try {
      const { received, sent } = await admin.bodies(id);
      fill(content, received || sent ? [part(words.received, received), part(words.sent, sent)] : words.none);
    } catch (error) {
      fill(content, error instanceof Refusal && error.status === 404 ? words.none : explain(error));
    }
  };
  return html("details", { class: "bodies", toggle }, html("summary", {}, words.title), content);
}

/** @param {Finished} request @param {Status} status */
function detail(request, status) {
  const [{ fields }, { error, usage, upstream_request_id: upstreamId }] = [t, request];
  return [
    html("div", { class: "row" }, outcome(request), html("code", {}, request.route), marks(request)),
    error && failureNotice(request, error),
    html("h3", {}, t.timeline.title),
    requestTimeline(request),
    facts([
      [fields.upstreamId, upstreamId ? copyable(fields.upstreamId, upstreamId) : NONE],
      [fields.id, copyable(fields.id, request.id)],
      [fields.time, moment(request.ended_ms)],
      [fields.agent, request.agent],
      [fields.client, request.client],
      [fields.model, request.model],
      [fields.upstream, request.upstream],
      [fields.duration, duration(request.duration_ms)],
      [fields.firstToken, request.first_token_ms !== null && duration(request.first_token_ms)],
      [fields.attempts, count(request.attempts)],
      [fields.tokens, usage && tokens(usage)],
      [fields.cached, usage && usage.cached_input > 0 && count(usage.cached_input)],
      [fields.cost, cost(request)],
    ]),
    usage?.estimated && html("small", {}, t.cost.estimatedNote),
    status.history_capture && bodies(request.id),
  ];
}
