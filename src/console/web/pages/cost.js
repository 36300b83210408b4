import { keepInAddress } from "../address.js";
import { admin } from "../api.js";
import { html, refresh } from "../dom.js";
import { NONE, compact, count, money, saving, spending } from "../format.js";
import { chart } from "../parts/chart.js";
import { icon } from "../parts/icons.js";
import { table } from "../parts/table.js";
import { badge, card, figure, heading, meter, notice, segments, share, trouble } from "../parts/widgets.js";
import { poll } from "../poll.js";
import { t } from "../text/index.js";

/** @import { Budget, Grouping, Report, Row, Spending, UsageQuery } from "../api.js" */
/** @typedef {import("../parts/table.js").Column<Row>} Column */
/** @typedef {keyof typeof t.cost.ranges} Range */

const DAY_MS = 86_400_000;
const MAX_ROWS = 200;
const MAX_CHARTED_DAYS = 366;
const NEARLY_SPENT = 0.8;
/** @type {Grouping[]} */
const GROUPINGS = ["agent", "model", "day", "client"];

/**
 * Without a range, the dates are the user's own.
 * @type {{by: Grouping, then: Grouping | "", range: Range | "", from: string, to: string}}
 */
const chosen = { by: "agent", then: "", range: "week", from: "", to: "" };

/** An address without choices keeps those of the last visit. @param {URLSearchParams} query */
function readChoices(query) {
  if (!query.size) return;
  const [by, then] = ["by", "then"].map((name) => GROUPINGS.find((grouping) => grouping === query.get(name)));
  const [from, to] = ["from", "to"].map((name) => query.get(name) ?? "").map((day) => (isDay(day) ? day : ""));
  const range = Object.keys(t.cost.ranges).find((name) => name === query.get("range")) ?? (from || to ? "" : "all");
  Object.assign(chosen, { by: by ?? "agent", then: then ?? "", range, from, to });
}

/** @param {string} text */
const isDay = (text) => /^\d{4}-\d\d-\d\d$/.test(text) && Date.parse(text) >= 0;

/** @returns {Grouping[]} */
const groupings = () => (chosen.then && chosen.then !== chosen.by ? [chosen.by, chosen.then] : [chosen.by]);

/** @param {string} day @param {number} days */
const shift = (day, days) => new Date(Date.parse(day) + days * DAY_MS).toISOString().slice(0, 10);

/** @param {string} today In the gateway's time zone. @returns {UsageQuery} */
function queryFor(today) {
  const [by, { range, from, to }] = [groupings().join(), chosen];
  if (!range) return { by, from, to };
  const starts = { today, week: shift(today, -6), month: `${today.slice(0, 8)}01`, all: "" };
  return { by, from: starts[range], to: today };
}

/** @param {import("../main.js").Visit} visit */
export function costPage({ signal, query, status }) {
  readChoices(query);
  const words = t.cost;
  const [totals, breakdown, budgets] = [html("dl", { class: "figures" }), html("div"), html("div")];
  const daily = chart({ title: words.daily, kind: "bars", format: money, least: 0.0002, whenEmpty: words.none });
  const { element: problem, attempt } = trouble();
  const [from, to] = [words.from, words.to].map((label) =>
    html("input", { type: "date", min: "1970-01-01", max: "9999-12-31", "aria-label": label, change: chooseDates }),
  );
  const presets = /** @type {[Range, string][]} */ (Object.entries(words.ranges));
  const ranges = segments(words.range, presets, chosen.range, (range) => choose({ range, from: "", to: "" }));
  /** @type {[Grouping, string][]} */
  const options = GROUPINGS.map((by) => [by, t.fields[by]]);
  const first = segments(words.groupBy, options, chosen.by, (by) => choose({ by }));
  const second = html("select", { "aria-label": words.thenBy });
  second.addEventListener("change", () => choose({ then: GROUPINGS.find((by) => by === second.value) ?? "" }));
  const [staleness, zone] = [html("div", { role: "status" }), html("small")];
  const results = html("div", { class: "stack" }, [
    totals,
    html("div", { class: "charts" }, card(words.daily, null, daily.element), card(words.budgets, null, budgets)),
    card(words.breakdown, html("div", { class: "row" }, first, second), breakdown),
  ]);

  function chooseDates() {
    for (const radio of ranges.querySelectorAll("input")) radio.checked = false;
    choose({ range: "", from: from.value, to: to.value });
  }

  /** @param {Partial<typeof chosen>} change */
  function choose(change) {
    keepInAddress(Object.assign(chosen, change));
    showSecond();
    load();
  }

  function showSecond() {
    const others = GROUPINGS.filter((by) => by !== chosen.by);
    const option = (/** @type {Grouping} */ value) => html("option", { value }, words.and(t.fields[value]));
    refresh(second, html("option", { value: "" }, words.nothingElse), others.map(option));
    second.value = groupings()[1] ?? "";
  }

  let latest = 0;
  /** What the figures on the page are for. @type {UsageQuery | undefined} */
  let shown;
  async function load() {
    const [turn, query, by] = [++latest, queryFor(status().today), groupings()];
    if (chosen.range || turn === 1) [from.value, to.value] = [query.from, query.to];
    refresh(zone, words.zone(status().time_zone ?? words.gatewaysZone));
    const isLoaded = await attempt(async () => {
      const byDay = admin.usage({ ...query, by: "day" });
      const grouped = query.by === "day" ? byDay : admin.usage(query);
      const [days, report, limits] = await Promise.all([byDay, grouped, admin.budgets()]);
      if (turn !== latest) return;
      shown = query;
      const total = sum(days.rows);
      refresh(totals, totalFigures(total, days));
      const isBackwards = query.to && query.from > query.to;
      const nothing = html("p", { class: "hint" }, isBackwards ? words.backwards : words.none);
      refresh(breakdown, report.rows.length ? breakdownTable(report, by, total) : nothing);
      refresh(budgets, budgetList(limits));
      const labels = daysOf(query, days.rows, status().today);
      const costs = new Map(days.rows.map((row) => [row.day, row.cost_usd]));
      const values = labels.map((day) => costs.get(day) ?? null);
      daily.update(labels, [{ name: t.fields.cost, tone: "good", values }]);
    });
    if (turn !== latest) return;
    const dates = shown && `${shown.from || "…"} ${NONE} ${shown.to || "…"}`;
    results.classList.toggle("stale", !isLoaded);
    refresh(staleness, !isLoaded && dates && notice("warn", words.stale, words.staleText(dates)));
  }

  const exported = trouble(words.exportFailed);
  const click = () => exported.attempt(() => download(queryFor(status().today)));
  const csv = html("button", { type: "button", class: "button", click }, icon("download"), words.export);
  showSecond();
  keepInAddress(chosen);
  // Typing a date while the fields are rewritten would lose it.
  poll(5000, signal, async () => {
    if (![from, to].some((input) => input.matches(":focus"))) await load();
  });
  return [
    heading(t.pages.cost, words.summary, csv),
    problem,
    exported.element,
    html("div", { class: "row toolbar" }, ranges, html("div", { class: "row" }, from, NONE, to), zone),
    staleness,
    results,
  ];
}

/** @param {UsageQuery} query */
async function download(query) {
  // Without the byte order mark, Excel garbles names that are not ASCII.
  const href = URL.createObjectURL(new Blob(["\ufeff", await admin.usageCsv(query)], { type: "text/csv" }));
  const name = ["outrigger-usage", query.by.replace(",", "-"), query.from, query.to].filter(Boolean).join("_");
  html("a", { href, download: `${name}.csv` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** @param {UsageQuery} query @param {Row[]} rows @param {string} today */
function daysOf({ from, to }, rows, today) {
  const last = to && to < today ? to : today;
  const days = (Date.parse(last) - Date.parse(from || rows[0]?.day || last)) / DAY_MS + 1;
  const length = Math.max(1, Math.min(MAX_CHARTED_DAYS, days || 1));
  return Array.from({ length }, (_, index) => shift(last, index + 1 - length));
}

/** @param {Row[]} rows @returns {Spending} */
function sum(rows) {
  /** @param {keyof Spending} name */
  const add = (name) => rows.reduce((total, row) => total + (row[name] ?? 0), 0);
  /** @param {"cost_usd" | "saved_usd"} name */
  const addKnown = (name) => add(name) || (rows.some((row) => row[name] === null) ? null : 0);
  return {
    requests: add("requests"),
    input_tokens: add("input_tokens"),
    output_tokens: add("output_tokens"),
    cached_input_tokens: add("cached_input_tokens"),
    estimated_requests: add("estimated_requests"),
    unpriced_requests: add("unpriced_requests"),
    cost_usd: addKnown("cost_usd"),
    saved_usd: addKnown("saved_usd"),
  };
}

/** @param {Spending} total @param {Report} report */
function totalFigures(total, { currency }) {
  const [words, { input_tokens: input, output_tokens: output, unpriced_requests: unpriced }] = [t.cost, total];
  return [
    figure(words.spent, spending(total), currency && total.cost_usd !== null && spending(total, currency)),
    figure(words.calls, compact(total.requests), unpriced > 0 && words.unpriced(count(unpriced))),
    figure(words.tokens, compact(input + output), words.inAndOut(compact(input), compact(output))),
    figure(words.saved, saving(total), words.savedNote),
  ];
}

/** @param {Report} report @param {Grouping[]} by @param {Spending} total */
function breakdownTable({ rows, currency }, by, total) {
  const words = t.cost;
  /** @param {Row} row */
  const part = ({ cost_usd: cost }) => (cost === null || !total.cost_usd ? NONE : share(cost / total.cost_usd));
  /** @param {Grouping} name @returns {Column} */
  const named = (name) => ({ title: t.fields[name], style: "name", cell: (row) => row[name] || words.unnamed });
  /** @type {Column[]} */
  const columns = [
    ...by.map(named),
    { title: words.share, style: "minor", cell: part },
    { title: words.calls, style: "number minor", cell: (row) => count(row.requests) },
    { title: words.input, style: "number minor", cell: (row) => count(row.input_tokens) },
    { title: words.output, style: "number minor", cell: (row) => count(row.output_tokens) },
    { title: words.saved, style: "number minor", cell: (row) => (row.saved_usd === 0 ? NONE : saving(row)) },
    { title: t.fields.cost, style: "number strong", cell: (row) => spending(row) },
  ];
  if (currency) columns.push({ title: currency.code, style: "number", cell: (row) => spending(row, currency) });
  const notes = [
    rows.length > MAX_ROWS && words.moreRows(count(rows.length - MAX_ROWS)),
    total.estimated_requests > 0 && words.estimatedNote,
    total.unpriced_requests > 0 && words.unpricedNote,
  ];
  const shown = (by.includes("day") ? rows.toReversed() : rows).slice(0, MAX_ROWS);
  return [table(columns, shown), ...notes.map((note) => note && html("p", { class: "hint" }, note))];
}

/** The most nearly spent come first. @param {Budget[]} budgets */
function budgetList(budgets) {
  const words = t.cost;
  if (!budgets.length) {
    const example = html("pre", {}, "[agents.reviewer]\ndaily_budget_usd = 5.0");
    return html("div", { class: "stack" }, html("p", { class: "hint" }, words.noBudgets), example);
  }
  /** @param {Budget} budget */
  const used = ({ spent_usd, limit_usd }) => (limit_usd ? spent_usd / limit_usd : 1);
  const items = budgets.toSorted((one, other) => used(other) - used(one)).map((budget) => {
    const tone = used(budget) >= 1 ? "bad" : used(budget) >= NEARLY_SPENT ? "warn" : "good";
    const line = html("div", { class: "row" }, [
      budget.name && html("span", { class: "name" }, budget.name),
      html("small", {}, `${words.owners[budget.kind]} · ${words.periods[budget.period]}`),
      tone === "bad" && badge(tone, words.exhausted),
      html("span", { class: "tally" }, `${money(budget.spent_usd)} / ${money(budget.limit_usd)}`),
    ]);
    return html("li", {}, line, meter(tone, used(budget)));
  });
  return html("ul", { class: "budgets" }, items);
}
