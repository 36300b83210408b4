// The admin API. Its key stays in memory, so that it never reaches a disk.

/**
 * @typedef {object} Status
 * @property {string} version
 * @property {number} uptime_seconds
 * @property {number} now_ms
 * @property {number} started_ms
 * @property {string} today
 * @property {string | null} time_zone
 * @property {boolean} history_capture
 * @property {boolean} simulated
 * @property {boolean} needs_client_key
 * @property {Record<Total, number>} totals
 * @property {Upstream[]} upstreams
 * @property {Relay[]} relays
 *
 * @typedef {{model: string, upstream: string, weight: number, answered: number, passed_over: boolean}} Relay
 * @typedef {"requests" | "errors" | "retries" | "throttled" | "fallbacks" | "replays" | "tokens_saved"
 *   | "tool_calls_fixed" | "streams_cut"} Total
 */

/**
 * @typedef {object} Upstream
 * @property {string} name
 * @property {string} url
 * @property {boolean} has_own_keys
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
 * @property {string | null} upstream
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
 *      duration_ms: number, subrequest: boolean, upstream_request_id: string | null,
 *      upstream_error?: Record<"code" | "param" | "message", string | null>}
 *   | {step: "backoff", reason: string, duration_ms: number}
 *   | {step: "fallback", model: string, reason: string}
 *   | {step: "adapted", notes: string}
 *   | {step: "documents", names: string, bytes: number}
 *   | {step: "compressed", tokens_before: number, tokens_after: number}
 *   | {step: "tool_guard", result: string}
 *   | {step: "replayed", how: string}
 * )} Step
 */

/**
 * @typedef {Record<"server" | "tool" | "agent" | "outcome" | "trace_id", string>
 *   & Record<"at_ms" | "duration_ms" | "queue_ms" | "attempts", number>
 *   & {shrunk: boolean, reason: string | null}} Execution
 * @typedef {"agent" | "model" | "day" | "client"} Grouping
 * @typedef {Record<"requests" | "input_tokens" | "output_tokens" | "cached_input_tokens" | "estimated_requests"
 *   | "unpriced_requests", number> & Record<"cost_usd" | "saved_usd", number | null>} Spending
 * @typedef {Spending & Partial<Record<Grouping, string | null>>} Row
 * @typedef {{code: string, per_usd: number}} Currency
 * @typedef {{rows: Row[], currency: Currency | null}} Report
 * @typedef {{by: string, from: string, to: string}} UsageQuery
 * @typedef {{kind: "agent" | "client" | "gateway", name: string, period: "daily" | "monthly", limit_usd: number,
 *   spent_usd: number}} Budget
 * @typedef {{name: string, client: string | null, bytes: number, max_tokens: number, updated_ms: number}} Document
 * @typedef {{agent: string, model: string, bytes: number, tokens: number, tokens_if_named: number}} RepeatedText
 * @typedef {{configured: Document[], uploaded: Document[], repeated_texts: RepeatedText[]}} Documents
 * @typedef {Record<"upstream" | "model" | "kind" | "value", string>} LearnedEntry
 */

export const KEPT_REQUESTS = 1000;
const TIMEOUT_MS = 15_000;

let adminKey = "";

/** A reply with an error status, or an error in a stream. */
export class Refusal extends Error {
  /** @param {number} status @param {string} message @param {string} [code] Only if the error is the gateway's own. */
  constructor(status, message, code) {
    super(message);
    this.status = status;
    this.code = code;
  }

  /** @param {number} status @param {any} error As any of the APIs writes it. @param {string} otherwise */
  static of(status, error, otherwise) {
    const shown = String(error?.message ?? otherwise).slice(0, 2000);
    const message = status < 400 ? shown : `HTTP ${status}${shown && ": "}${shown}`;
    return new Refusal(status, message, shown.startsWith("Outrigger: ") ? String(error?.code) : undefined);
  }

  /** @param {Response} response */
  static async from(response) {
    const body = await response.text();
    let error;
    try {
      error = JSON.parse(body).error;
    } catch {
      // Relays and proxies also answer in plain text or HTML.
    }
    return Refusal.of(response.status, error, body);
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
async function call(route, query = {}, method = "GET") {
  const search = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value)));
  const response = await fetch(`/admin/${route}${search && "?"}${search}`, {
    method,
    headers: adminKey ? { authorization: headerValue(`Bearer ${adminKey}`) } : {},
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  if (!response.ok) throw await Refusal.from(response);
  return response;
}

/** @param {string} route @param {Record<string, string>} [query] */
const get = async (route, query) => (await call(route, query)).json();

export const admin = {
  /** @returns {Promise<Status>} */
  status: () => get("status"),
  /**
   * Newest first.
   * @param {Record<string, string>} query @returns {Promise<{requests: Finished[], store_error: string | null}>}
   */
  requests: (query) => get("requests", query),
  /** @param {string} id @returns {Promise<Record<"received" | "sent", string | null>>} */
  bodies: (id) => get(`requests/${encodeURIComponent(id)}/bodies`),
  /** @returns {Promise<Execution[]>} */
  executions: async () => (await get("tools")).executions,
  /** @param {UsageQuery} query @returns {Promise<Report>} */
  usage: (query) => get("usage", query),
  /** @param {UsageQuery} query */
  usageCsv: async (query) => (await call("usage", { ...query, format: "csv" })).text(),
  /** @returns {Promise<Budget[]>} */
  budgets: async () => (await get("budgets")).budgets,
  /** @returns {Promise<Documents>} */
  documents: () => get("documents"),
  /** @returns {Promise<LearnedEntry[]>} */
  learned: async () => (await get("learned")).learned,
  forget: () => call("learned", {}, "DELETE"),
};
