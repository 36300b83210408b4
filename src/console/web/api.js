// The admin API. Its key stays in memory, so that it never reaches a disk.

/**
 * @typedef {object} Status
 * @property {string} version
 * @property {number} uptime_seconds
 * @property {number} now_ms
 * @property {string} today
 * @property {boolean} simulated
 * @property {boolean} needs_client_key
 * @property {Record<Total, number>} totals
 * @property {Upstream[]} upstreams
 *
 * @typedef {"requests" | "errors" | "retries" | "throttled" | "fallbacks" | "replays" | "tokens_saved"
 *   | "tool_calls_fixed" | "streams_cut"} Total
 */

/**
 * @typedef {object} Upstream
 * @property {string} name
 * @property {string} url
 * @property {number} queued
 * @property {number} in_flight
 * @property {Lane[]} limits
 * @property {{index: number, state: string}[]} keys
 * @property {string[]} open_circuits
 */

/**
 * @typedef {object} Lane
 * @property {number | null} key
 * @property {string} model
 * @property {number | null} learned_per_second
 * @property {number | null} learned_concurrency
 * @property {number | null} learned_tpm
 * @property {number} paused_ms
 */

/**
 * @typedef {object} Finished
 * @property {string} id
 * @property {number} ended_ms
 * @property {string} route
 * @property {string | null} model
 * @property {string} agent
 * @property {string | null} client
 * @property {boolean} stream
 * @property {number} status
 * @property {string | null} error
 * @property {string | null} cause
 * @property {number} duration_ms
 * @property {number | null} first_token_ms
 * @property {number} queue_ms
 * @property {number} attempts
 * @property {Usage | null} usage
 * @property {number | null} cost_usd
 * @property {string | null} upstream_request_id
 * @property {Step[]} steps
 *
 * @typedef {Record<"input" | "cached_input" | "cache_write" | "cache_write_1h" | "output", number>
 *   & {estimated: boolean}} Usage
 */

/**
 * `at_ms` is when the step ended, from the request's start.
 * @typedef {{at_ms: number} & (
 *   | {step: "queued", duration_ms: number}
 *   | {step: "attempt", upstream: string, model: string | null, status: number | null, error: string | null,
 *      duration_ms: number, subrequest: boolean}
 *   | {step: "backoff", reason: string, duration_ms: number}
 *   | {step: "fallback", model: string, reason: string}
 *   | {step: "adapted", notes: string}
 *   | {step: "compressed", tokens_before: number, tokens_after: number}
 *   | {step: "tool_guard", result: string}
 *   | {step: "replayed", how: string}
 * )} Step
 */

/**
 * @typedef {Record<"server" | "tool" | "agent" | "outcome" | "trace_id", string>
 *   & Record<"at_ms" | "duration_ms" | "queue_ms" | "attempts", number> & {shrunk: boolean}} Execution
 * @typedef {"agent" | "model" | "day" | "client"} Grouping
 * @typedef {Record<"requests" | "input_tokens" | "output_tokens" | "cached_input_tokens" | "estimated_requests"
 *   | "unpriced_requests", number> & Record<"cost_usd" | "saved_usd", number | null>} Spending
 * @typedef {Spending & Partial<Record<Grouping, string | null>>} Row
 * @typedef {{code: string, per_usd: number}} Currency
 * @typedef {{rows: Row[], currency: Currency | null}} Report
 * @typedef {{by: Grouping, from: string, to: string}} UsageQuery
 * @typedef {{kind: "agent" | "client", name: string, period: "daily" | "monthly", limit_usd: number,
 *   spent_usd: number}} Budget
 */

export const KEPT_REQUESTS = 1000;
const TIMEOUT_MS = 15_000;

let adminKey = "";

/** A reply with an error status. */
export class Refusal extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }

  /** @param {Response} response */
  static async from(response) {
    const body = await response.text();
    let message;
    try {
      message = JSON.parse(body).error.message;
    } catch {
      // Relays and proxies also answer in plain text or HTML.
    }
    const shown = String(message ?? body).slice(0, 2000);
    return new Refusal(response.status, `HTTP ${response.status}${shown && ": "}${shown}`);
  }
}

/** @param {string} key */
export function setAdminKey(key) {
  adminKey = key;
}

export const hasAdminKey = () => adminKey !== "";

/** `fetch` takes a header as one character for each byte. @param {string} text */
export function headerValue(text) {
  return Array.from(new TextEncoder().encode(text), (byte) => String.fromCharCode(byte)).join("");
}

/** @param {string} route @param {Record<string, string>} query */
async function get(route, query = {}) {
  const search = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value)));
  const response = await fetch(`/admin/${route}${search && "?"}${search}`, {
    headers: adminKey ? { authorization: headerValue(`Bearer ${adminKey}`) } : {},
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  if (!response.ok) throw await Refusal.from(response);
  return response;
}

export const admin = {
  /** @returns {Promise<Status>} */
  status: async () => (await get("status")).json(),
  /** Newest first. @param {{id?: string, limit?: string}} query @returns {Promise<Finished[]>} */
  requests: async (query = {}) => (await (await get("requests", query)).json()).requests,
  /** @returns {Promise<Execution[]>} */
  executions: async () => (await (await get("tools")).json()).executions,
  /** @param {UsageQuery} query @returns {Promise<Report>} */
  usage: async (query) => (await get("usage", query)).json(),
  /** @param {UsageQuery} query */
  usageCsv: async (query) => (await get("usage", { ...query, format: "csv" })).text(),
  /** @returns {Promise<Budget[]>} */
  budgets: async () => (await (await get("budgets")).json()).budgets,
};
