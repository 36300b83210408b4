// The last hour of the gateway's status, for the charts.

import { KEPT_REQUESTS, admin } from "./api.js";

/** @import { Finished, Status } from "./api.js" */

/**
 * Counts are since the sample before; the rest are as of `at`.
 * @typedef {Record<"at" | "answered" | "errors" | "throttled" | "retried" | "queued" | "inFlight", number>
 *   & {limits: Map<string, number>}} Sample
 */

const KEPT_MS = 3_600_000;
const LONGEST_GAP_MS = 4000;

/** @type {Sample[]} */
let samples = [];
/** @type {Status | undefined} */
let previous;
let hasSeenCalls = false;

/** Whether the gateway has been used, if only before it last started. */
export const isInUse = () => hasSeenCalls;

/** @param {Status} status */
export async function record(status) {
  const { now_ms: now, totals, upstreams } = status;
  const before = previous?.started_ms === status.started_ms ? previous : undefined;
  const follows = before && now - before.now_ms < LONGEST_GAP_MS;
  if (!follows) {
    const { requests } = await admin.requests({ local: "true", ...(before && { since: String(before.now_ms) }) });
    const from = Math.max(before?.now_ms ?? status.started_ms, now - KEPT_MS);
    samples = [...(before ? samples : []), ...reconstruct(requests, from, now)];
    hasSeenCalls ||= requests.some((request) => request.attempts > 0);
  }
  hasSeenCalls ||= totals.requests > 0;
  /** @param {keyof Status["totals"]} name */
  const gained = (name) => (follows ? Math.max(0, totals[name] - before.totals[name]) : 0);
  const errors = gained("errors") + gained("streams_cut");
  samples = samples.filter((sample) => sample.at > now - KEPT_MS);
  samples.push({
    at: now,
    answered: Math.max(0, gained("requests") - errors),
    errors,
    throttled: gained("throttled"),
    retried: gained("retries") - gained("throttled"),
    queued: upstreams.reduce((sum, upstream) => sum + upstream.queued, 0),
    inFlight: upstreams.reduce((sum, upstream) => sum + upstream.in_flight, 0),
    limits: lowestLimits(status),
  });
  previous = status;
}

/** The samples in each of `count` spans, of which the last holds `now`. */
export function spans(/** @type {number} */ now, /** @type {number} */ spanMs, /** @type {number} */ count) {
  const first = (Math.floor(now / spanMs) - count + 1) * spanMs;
  const all = Array.from({ length: count }, (_, index) => ({
    at: first + index * spanMs,
    samples: /** @type {Sample[]} */ ([]),
  }));
  for (const sample of samples) all[Math.floor((sample.at - first) / spanMs)]?.samples.push(sample);
  return all;
}

/** For each model, the lowest rate learned for any key. @param {Status} status */
function lowestLimits({ upstreams }) {
  const limits = new Map();
  for (const upstream of upstreams) {
    for (const { model, learned_per_second: rate } of upstream.limits) {
      const name = [upstreams.length > 1 && upstream.name, model].filter(Boolean).join(" · ") || upstream.name;
      if (rate !== null) limits.set(name, Math.min(rate, limits.get(name) ?? Infinity));
    }
  }
  return limits;
}

/**
 * A sample a second for a time that the console did not watch, as far back as the kept requests tell.
 * @param {Finished[]} requests @param {number} from @param {number} to
 */
function reconstruct(requests, from, to) {
  const start = Math.max(from, requests[KEPT_REQUESTS - 1]?.ended_ms ?? 0);
  /** @type {Sample[]} */
  const seconds = Array.from({ length: Math.max(0, Math.ceil((to - start) / 1000)) }, (_, index) => ({
    ...{ answered: 0, errors: 0, throttled: 0, retried: 0, queued: 0, inFlight: 0 },
    at: Math.min(to, start + (index + 1) * 1000),
    limits: new Map(),
  }));
  /** @param {number} time */
  const indexOf = (time) => Math.floor((time - start) / 1000);
  /** @param {"answered" | "errors" | "throttled" | "retried"} name @param {number} time */
  const count = (name, time) => {
    const sample = seconds[indexOf(time)];
    if (sample && time <= to) sample[name] += 1;
  };
  /** @param {"queued" | "inFlight"} name @param {number} begin @param {number} end */
  const occupy = (name, begin, end) => {
    for (const sample of seconds.slice(Math.max(0, indexOf(begin)), Math.max(0, indexOf(end)))) sample[name] += 1;
  };
  for (const request of requests.filter(({ error }) => error !== "tool_failed")) {
    const began = request.ended_ms - request.duration_ms;
    count(request.status >= 400 || request.error === "stream_cut" ? "errors" : "answered", request.ended_ms);
    const last = request.steps.findLast((step) => step.step === "attempt");
    for (const step of request.steps) {
      const end = began + step.at_ms;
      if (step.step === "queued") occupy("queued", end - step.duration_ms, end);
      if (step.step !== "attempt") continue;
      occupy("inFlight", end - step.duration_ms, step === last && !step.error ? request.ended_ms : end);
      // As the gateway's totals do, which count only the trouble that the caller was spared.
      const wasOvercome = !request.error && step.error && step.error !== "cancelled" && !step.subrequest;
      if (wasOvercome) count(step.error === "rate_limited" ? "throttled" : "retried", request.ended_ms);
    }
  }
  return seconds;
}
