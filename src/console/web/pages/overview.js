import { admin } from "../api.js";
import { html, refresh } from "../dom.js";
import { NONE, clock, compact, count, duration, money, percent, saving, spending } from "../format.js";
import { isInUse, spans } from "../history.js";
import { alerts } from "../parts/alerts.js";
import { chart } from "../parts/chart.js";
import { documentsCard, learnedCard, relaysCard } from "../parts/inventory.js";
import { table } from "../parts/table.js";
import { welcome } from "../parts/welcome.js";
import { badge, card, clipped, figure, heading, segments, trouble } from "../parts/widgets.js";
import { poll } from "../poll.js";
import { t, word } from "../text/index.js";

/** @import { Budget, Lane, RepeatedText, Report, Status, Upstream } from "../api.js" */
/** @import { Sample } from "../history.js" */
/** @import { Tone } from "../parts/widgets.js" */

const COLUMNS = 60;
const MAX_LANES = 12;
/** @type {Tone[]} */
const LIMIT_TONES = ["violet", "info", "good", "warn"];

let minutes = 2;

/** @param {import("../main.js").Visit} visit */
export function overviewPage({ signal, status, onStatus }) {
  const words = t.overview;
  /** @type {Report | undefined} */
  let today;
  let [budgets, repeats] = [/** @type {Budget[]} */ ([]), /** @type {RepeatedText[]} */ ([])];
  const attention = html("div", { class: "alerts stack", role: "status" });
  const [relays, documents, learned] = [relaysCard(), documentsCard(), learnedCard(forget)];
  const start = html("div", { class: "card" }, welcome());
  const [headline, saved] = [html("dl", { class: "figures" }), html("dl", { class: "savings" })];
  const upstreams = html("div", { class: "upstreams" });
  const charts = liveCharts();
  const savedCard = card(words.saved, words.sinceStart, saved);
  const activity = html("div", { class: "stack" }, headline, savedCard, charts.element);
  /** @type {[string, string][]} */
  const windows = ["2", "10", "60"].map((length) => [length, `${length} ${t.minutes}`]);
  const range = segments(words.window, windows, String(minutes), (length) => {
    minutes = Number(length);
    render(status());
  });

  /** @param {Status} now */
  function render(now) {
    const isIdle = !isInUse() && now.upstreams.every(({ queued, in_flight }) => !queued && !in_flight);
    start.hidden = !isIdle;
    activity.hidden = range.hidden = isIdle;
    refresh(attention, alerts(now.upstreams, budgets, repeats));
    relays.update(now.relays);
    refresh(headline, headlineFigures(now, today));
    refresh(saved, savings(now.totals));
    refresh(upstreams, now.upstreams.map(upstreamState));
    charts.update(now.now_ms);
  }

  async function load() {
    const day = status().today;
    // One that fails, as those from the store may, does not hold back the others.
    await Promise.all([
      admin.usage({ by: "day", from: day, to: day }).then((report) => (today = report)),
      admin.budgets().then((all) => (budgets = all)),
      admin.learned().then(learned.update),
      admin.documents().then((all) => {
        repeats = all.repeated_texts;
        documents.update(all);
      }),
    ]);
    render(status());
  }

  function forget() {
    forgetting.attempt(async () => {
      await admin.forget();
      learned.update(await admin.learned());
    });
  }

  const [loading, forgetting] = [trouble(), trouble(t.inventory.forgetFailed)];
  onStatus(render);
  poll(3000, signal, () => loading.attempt(load));
  const top = heading(t.pages.overview, words.summary, range);
  const lists = [relays, documents, learned, forgetting].map(({ element }) => element);
  return [top, attention, loading.element, start, activity, card(words.upstreams, null, upstreams), ...lists];
}

/** @param {Status} status @param {Report | undefined} today */
function headlineFigures({ totals, uptime_seconds }, today) {
  const [words, row] = [t.overview, today?.rows[0]];
  const nothing = today ? money(0) : NONE;
  const failures = totals.errors + totals.streams_cut;
  const success = totals.requests ? percent(1 - failures / totals.requests) : NONE;
  const local = row && row.cost_usd !== null && today?.currency && spending(row, today.currency);
  const tokens = row && words.tokens(compact(row.input_tokens + row.output_tokens));
  return [
    figure(t.pages.requests, compact(totals.requests), words.uptime(duration(uptime_seconds * 1000))),
    figure(words.success, success, words.failed(count(failures))),
    figure(words.spentToday, row ? spending(row) : nothing, [local, tokens].filter(Boolean).join(" · ")),
    figure(words.savedToday, row ? saving(row) : nothing, t.cost.savedNote),
  ];
}

/** @param {Status["totals"]} totals */
function savings(totals) {
  const values = { ...totals, retries: totals.retries - totals.throttled };
  const names = /** @type {(keyof typeof t.overview.savings)[]} */ (Object.keys(t.overview.savings));
  return names.map((name) => figure(t.overview.savings[name], compact(values[name])));
}

function liveCharts() {
  const words = t.overview;
  const common = { format: count, least: 2 };
  const traffic = chart({ ...common, title: words.traffic, kind: "bars" });
  const queue = chart({ ...common, title: words.queue, kind: "lines" });
  const limits = chart({ ...common, title: words.limits, kind: "lines", whenEmpty: words.noLimits });
  const errors = chart({ ...common, title: words.errors, kind: "bars", whenEmpty: words.noErrors });
  const units = [html("span"), html("span")];

  /** @param {number} now */
  function update(now) {
    const spanMs = (minutes * 60_000) / COLUMNS;
    const all = spans(now, spanMs, COLUMNS);
    const labels = all.map((span) => clock(span.at));
    /** @param {(samples: Sample[]) => number | null} reduce */
    const over = (reduce) => all.map(({ samples }) => (samples.length ? reduce(samples) : null));
    /** @param {"answered" | "errors" | "throttled" | "retried"} name @param {Tone} tone */
    const total = (name, tone) => {
      const values = over((samples) => samples.reduce((sum, sample) => sum + sample[name], 0));
      return { name: words.series[name], tone, values };
    };
    /** @param {"queued" | "inFlight"} name @param {Tone} tone */
    const peak = (name, tone) => {
      const values = over((samples) => Math.max(...samples.map((sample) => sample[name])));
      return { name: words.series[name], tone, values: bridge(values) };
    };
    const models = new Set(all.flatMap(({ samples }) => [...(samples.at(-1)?.limits.keys() ?? [])]));
    const learned = [...models].sort().slice(0, LIMIT_TONES.length).map((name, index) => {
      const values = over((samples) => samples.at(-1)?.limits.get(name) ?? null);
      return { name, tone: LIMIT_TONES[index], values: bridge(values) };
    });
    traffic.update(labels, [total("answered", "good"), total("errors", "bad")]);
    queue.update(labels, [peak("queued", "warn"), peak("inFlight", "info")]);
    limits.update(labels, learned);
    errors.update(labels, [total("throttled", "warn"), total("retried", "violet"), total("errors", "bad")]);
    for (const unit of units) refresh(unit, words.per(spanMs / 1000));
  }

  const element = html("div", { class: "charts" }, [
    card(words.traffic, units[0], traffic.element),
    card(words.queue, words.queueUnit, queue.element),
    card(words.limits, words.limitsUnit, limits.element),
    card(words.errors, units[1], errors.element),
  ]);
  return { element, update };
}

/** A late poll leaves one span without a sample, which should not break a line. @param {(number | null)[]} values */
function bridge(values) {
  return values.map((value, index) => value ?? (values[index + 1] === null ? null : (values[index - 1] ?? null)));
}

/** @param {Upstream} upstream */
function upstreamState({ name, url, queued, in_flight, keys, limits, open_circuits }) {
  const words = t.overview;
  const circuits = open_circuits.map((model) => badge("bad", words.circuitOpen(model || name)));
  const keyStates = keys.map(({ index, state }) =>
    badge(state === "ok" ? "good" : "bad", `${words.key(index + 1)} · ${word(words.keyStates, state)}`),
  );
  /** @param {number | null} value */
  const known = (value) => (value === null ? NONE : count(value));
  /** @type {import("../parts/table.js").Column<Lane>[]} */
  const columns = [
    { title: t.fields.model, cell: (lane) => clipped(lane.model || NONE) },
    { title: words.lane.key, cell: (lane) => (lane.key === null ? words.callersKey : words.key(lane.key + 1)) },
    { title: words.lane.rate, style: "number", cell: (lane) => known(lane.learned_per_second) },
    { title: words.lane.concurrency, style: "number minor", cell: (lane) => known(lane.learned_concurrency) },
    { title: words.lane.tokens, style: "number minor", cell: (lane) => known(lane.learned_tpm) },
    { title: words.lane.paused, style: "number minor", cell: (lane) => duration(lane.paused_ms || null) },
  ];
  const load = html("span", { class: "tally" }, words.load(count(queued), count(in_flight)));
  return html("div", { class: "upstream" }, [
    html("div", { class: "row" }, html("h3", {}, name), html("code", {}, url), load),
    html("div", { class: "row" }, [
      ...(circuits.length ? circuits : [badge("good", words.circuitClosed)]),
      ...(keys.length ? keyStates : [badge("plain", words.noKeys)]),
    ]),
    limits.length > 0 && table(columns, limits.slice(0, MAX_LANES)),
    limits.length > MAX_LANES && html("small", {}, words.moreLanes(count(limits.length - MAX_LANES))),
  ]);
}
