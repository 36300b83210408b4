import { KEPT_REQUESTS, admin } from "../api.js";
import { html } from "../dom.js";
import { NONE, clock, cost, count, duration, moment, tokens } from "../format.js";
import { journalPage } from "../parts/journal.js";
import { requestTimeline } from "../parts/timeline.js";
import { welcome } from "../parts/welcome.js";
import { badge, clipped, copyable, facts, notice } from "../parts/widgets.js";
import { t, word } from "../text/index.js";

/** @import { Finished, Step } from "../api.js" */
/** @typedef {keyof typeof t.requests.marks} Mark */

/** A shorter wait is not worth a mark. */
const NOTABLE_WAIT_MS = 50;

/** @param {Step["step"]} kind @returns {(request: Finished) => boolean} */
const has = (kind) => (request) => request.steps.some(({ step }) => step === kind);

/** @param {Finished} request */
function wasRetried({ steps }) {
  const attempts = steps.filter((step) => step.step === "attempt");
  return attempts.slice(0, -1).some((attempt) => attempt.error);
}

/** @param {Finished} request */
function wasRepaired({ steps }) {
  return steps.some((step) => step.step === "tool_guard" && ["repaired", "reasked"].includes(step.result));
}

/** @type {[Mark, import("../parts/widgets.js").Tone, (request: Finished) => boolean][]} */
const MARKS = [
  ["queued", "plain", (request) => request.queue_ms >= NOTABLE_WAIT_MS],
  ["retried", "warn", wasRetried],
  ["fallback", "warn", has("fallback")],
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
    load,
    filters,
    columns: [
      { title: fields.time, cell: (request) => clock(request.ended_ms) },
      { title: fields.status, cell: outcome },
      { title: fields.agent, cell: (request) => clipped(request.agent) },
      { title: fields.model, cell: (request) => clipped(request.model ?? request.route) },
      { title: words.events, style: "minor", cell: (request) => [reason(request), ...marks(request)] },
      { title: fields.duration, style: "number minor", cell: (request) => duration(request.duration_ms) },
      { title: fields.tokens, style: "number minor", cell: (request) => tokens(request.usage) },
      { title: fields.cost, style: "number minor", cell: cost },
    ],
    searched: ({ id, upstream_request_id, agent, client, model, route, status, error }) => {
      return [id, upstream_request_id, agent, client, model, route, status, error, error && word(t.faults, error)];
    },
    detail,
    whenEmpty: welcome,
  });
}

/** Asks for the whole list only if the newest few do not reach back to what is known. @param {Finished[]} known */
async function load(known) {
  const newest = known.length ? await admin.requests({ limit: "100" }) : [];
  const overlap = newest.findIndex((request) => request.id === known[0].id);
  return overlap < 0 ? admin.requests() : [...newest.slice(0, overlap), ...known].slice(0, KEPT_REQUESTS);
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

/** @param {Finished} request */
function detail(request) {
  const [{ fields }, { error, usage, upstream_request_id: upstreamId }] = [t, request];
  return [
    html("div", { class: "row" }, outcome(request), html("code", {}, request.route), marks(request)),
    error && notice("bad", word(t.faults, error), request.cause ?? `(${error})`),
    html("h3", {}, t.timeline.title),
    requestTimeline(request),
    facts([
      [fields.upstreamId, upstreamId ? copyable(fields.upstreamId, upstreamId) : NONE],
      [fields.id, copyable(fields.id, request.id)],
      [fields.time, moment(request.ended_ms)],
      [fields.agent, request.agent],
      [fields.client, request.client],
      [fields.model, request.model],
      [fields.duration, duration(request.duration_ms)],
      [fields.firstToken, request.first_token_ms !== null && duration(request.first_token_ms)],
      [fields.attempts, count(request.attempts)],
      [fields.tokens, usage && tokens(usage)],
      [fields.cached, usage && usage.cached_input > 0 && count(usage.cached_input)],
      [fields.cost, cost(request)],
    ]),
    usage?.estimated && html("small", {}, t.cost.estimatedNote),
  ];
}
