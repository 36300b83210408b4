import { admin } from "../api.js";
import { html } from "../dom.js";
import { count, duration, listedTime, moment } from "../format.js";
import { journalPage, mentions } from "../parts/journal.js";
import { timeline } from "../parts/timeline.js";
import { badge, clipped, copyable, empty, facts, notice } from "../parts/widgets.js";
import { t, word } from "../text/index.js";

/** @import { Execution } from "../api.js" */
/** @import { Tone } from "../parts/widgets.js" */

/** Any other outcome is a failure. @type {Map<string, Tone>} */
const TONES = new Map([
  ["ok", "good"],
  ["replayed", "info"],
  ["input_required", "info"],
  ["cancelled", "plain"],
]);

/** @param {Execution} call */
const toneOf = (call) => TONES.get(call.outcome) ?? "bad";
/** @param {Execution} call */
const outcome = (call) => badge(toneOf(call), word(t.tools.outcomes, call.outcome));

/** @param {import("../main.js").Visit} visit */
export function toolsPage(visit) {
  const { fields, tools: words } = t;
  return journalPage(visit, {
    words: { ...words, title: t.pages.tools },
    load: async () => ({ items: await admin.executions() }),
    filters: [
      ["failed", t.journal.failed, (call) => toneOf(call) === "bad"],
      ["retried", t.requests.marks.retried, (call) => call.attempts > 1],
      ["replayed", t.requests.marks.replayed, (call) => call.outcome === "replayed"],
      ["shrunk", words.shrunk, (call) => call.shrunk],
    ],
    columns: [
      { title: fields.time, cell: (call) => listedTime(call.at_ms) },
      { title: fields.status, cell: (call) => [outcome(call), call.shrunk && badge("violet", words.shrunk)] },
      { title: fields.tool, cell: (call) => clipped(call.tool) },
      { title: fields.server, style: "minor", cell: (call) => clipped(call.server) },
      { title: fields.agent, style: "minor", cell: (call) => clipped(call.agent) },
      { title: fields.attempts, style: "number minor", cell: (call) => count(call.attempts) },
      { title: fields.duration, style: "number minor", cell: (call) => duration(call.duration_ms) },
    ],
    matches: ({ tool, server, agent, trace_id, outcome, reason }, term) =>
      mentions([tool, server, agent, trace_id, outcome, word(words.outcomes, outcome), reason], term),
    detail,
    whenEmpty,
  });
}

function whenEmpty() {
  const { empty: words } = t.tools;
  const ways = html("div", { class: "ways" }, [
    html("small", {}, "outrigger.toml"),
    copyable("outrigger.toml", '[mcp.files]\ncommand = ["npx", "-y", "@modelcontextprotocol/server-filesystem", "."]'),
    html("small", {}, words.address),
    copyable(words.address, `${location.origin}/mcp`),
  ]);
  return empty(words.title, words.text, ways);
}

/** @param {Execution} call */
function detail(call) {
  const [{ fields, tools: words }, { queue_ms: queued, duration_ms: end }] = [t, call];
  /** @type {import("../parts/timeline.js").Entry[]} */
  const entries = [];
  if (queued) entries.push({ tone: "warn", title: t.timeline.queued, end: queued, length: queued });
  if (call.attempts) entries.push({ tone: "info", title: words.ran(call.attempts), end, length: end - queued });
  if (call.shrunk) entries.push({ tone: "violet", title: words.shrunk, end });
  entries.push({ tone: toneOf(call), title: word(words.outcomes, call.outcome), end });
  return [
    html("div", { class: "row" }, outcome(call), html("code", {}, call.tool)),
    call.reason && notice(toneOf(call), words.reason, html("code", { class: "quoted" }, call.reason)),
    html("h3", {}, t.timeline.title),
    timeline(entries, end),
    facts([
      [fields.traceId, call.trace_id && copyable(fields.traceId, call.trace_id)],
      [fields.time, moment(call.at_ms)],
      [fields.server, call.server],
      [fields.agent, call.agent],
      [fields.duration, duration(end)],
      [fields.attempts, count(call.attempts)],
    ]),
  ];
}
