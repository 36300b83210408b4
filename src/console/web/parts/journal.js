// A live list of calls, with filters and a drawer for the one that is opened.

import { keepInAddress } from "../address.js";
import { fill, html, refresh } from "../dom.js";
import { count } from "../format.js";
import { poll } from "../poll.js";
import { t } from "../text/index.js";
import { icon } from "./icons.js";
import { table } from "./table.js";
import { empty, field, heading, notice, trouble } from "./widgets.js";

/** @import { Child } from "../dom.js" */

/** @typedef {Record<string, string>} Criteria By their names in the address: `q`, `show`, and those of the fields. */

const PAGE_SIZE = 50;
const TYPING_MS = 250;

/**
 * @template Item
 * @typedef {object} Journal
 * @property {{title: string, summary: string, search: string, detail: string, noMatch: string}} words
 * @property {(criteria: Criteria) => Promise<{items: Item[], warning?: Child[]}>} load
 * @property {[string, string, string][]} [fields] Criteria that only `load` applies: name, label and type of input.
 * @property {import("./table.js").Column<Item>[]} columns
 * @property {[string, string, (item: Item) => boolean][]} filters Each with its name in the address, and its label.
 * @property {(item: Item, term: string) => boolean} matches The term is in lower case.
 * @property {(item: Item) => Child[]} detail
 * @property {() => Node} whenEmpty
 */

/** @param {(string | null)[]} texts @param {string} term */
export const mentions = (texts, term) => texts.some((text) => text?.toLowerCase().includes(term));

/** @template Item @param {import("../main.js").Visit} visit @param {Journal<Item>} journal */
export function journalPage({ signal, query }, journal) {
  const { words, load, fields = [], columns, filters, matches, detail, whenEmpty } = journal;
  /** @type {Item[] | undefined} */
  let items;
  let [shown, isPaused, isFailing, latest, typing] = [PAGE_SIZE, false, false, 0, 0];

  const search = html("input", { type: "search", placeholder: words.search, "aria-label": words.search });
  search.value = query.get("q") ?? "";
  const filter = html("select", { "aria-label": t.journal.show }, [
    html("option", { value: "" }, t.journal.all),
    ...filters.map(([value, label]) => html("option", { value, selected: value === query.get("show") }, label)),
  ]);
  const inputs = fields.map(([name, , type]) => html("input", { name, type, value: query.get(name) }));
  const advanced = html("details", { open: inputs.some((input) => input.value), input: narrow }, [
    html("summary", {}, t.journal.advanced),
    html("div", { class: "criteria" }, fields.map(([, label], index) => field(label, inputs[index]))),
  ]);
  const warning = html("div", { role: "status" });
  const [tally, state] = [html("span", { class: "tally" }), html("span", { class: "live" })];
  const pause = html("button", { type: "button", class: "button", click: togglePause }, t.journal.pause);
  const more = html("button", { type: "button", class: "button more", hidden: true, click: showMore }, t.journal.more);
  const list = html("div", { class: "card flush" });
  const drawer = html("dialog", { "aria-label": words.detail });
  drawer.addEventListener("click", (event) => event.target === drawer && drawer.close());
  const { element: problem, attempt } = trouble();

  /** @returns {Criteria} */
  function criteria() {
    const given = Object.fromEntries(inputs.map(({ name, value }) => [name, value.trim()]));
    return { q: search.value.trim(), show: filter.value, ...given };
  }

  function render() {
    if (!items) return;
    const terms = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    const passes = filters.find(([name]) => name === filter.value)?.[2] ?? (() => true);
    const matching = items.filter((item) => passes(item) && terms.every((term) => matches(item, term)));
    const isNarrowed = Object.values(criteria()).some(Boolean);
    tally.textContent = t.journal.tally(count(matching.length), count(items.length));
    more.hidden = matching.length <= shown;
    const left = list.firstElementChild?.scrollLeft;
    if (matching.length) fill(list, table(columns, matching.slice(0, shown), open));
    else fill(list, isNarrowed ? empty(t.journal.noMatch, words.noMatch) : whenEmpty());
    if (left) list.firstElementChild?.scrollTo({ left });
  }

  function narrow() {
    keepInAddress(criteria());
    shown = PAGE_SIZE;
    render();
    clearTimeout(typing);
    typing = setTimeout(() => update(true), TYPING_MS);
  }

  /** @param {boolean} isAsked A new search is answered even while the list is held. */
  async function update(isAsked) {
    const turn = isAsked ? ++latest : latest;
    isFailing = !(await attempt(async () => {
      const loaded = await load(criteria());
      if (turn !== latest) return;
      refresh(warning, loaded.warning && notice("warn", t.journal.partial, loaded.warning));
      if (!isAsked && (isHeld() || JSON.stringify(loaded.items) === JSON.stringify(items))) return;
      items = loaded.items;
      render();
    }));
    isHeld();
  }

  function showMore() {
    const firstNew = shown;
    shown += PAGE_SIZE * 3;
    render();
    list.querySelectorAll("button")[firstNew]?.focus();
  }

  function togglePause() {
    isPaused = !isPaused;
    pause.textContent = isPaused ? t.journal.resume : t.journal.pause;
    isHeld();
  }

  /** Rows keep still while someone is about to open one. */
  function isHeld() {
    const held = isPaused || drawer.open || list.querySelector("tbody:hover, :focus-visible") !== null;
    state.textContent = held ? t.journal.paused : isFailing ? t.journal.stale : t.journal.live;
    state.className = held ? "live" : isFailing ? "live bad" : "live good";
    return held;
  }

  /** @param {Item} item */
  function open(item) {
    const close = { type: "button", class: "button small", "aria-label": t.close, click: () => drawer.close() };
    const top = html("div", { class: "card-top" }, html("h2", {}, words.detail), html("button", close, icon("close")));
    fill(drawer, html("div", {}, top, detail(item))).showModal();
  }

  poll(1500, signal, async () => isHeld() || update(false));
  const toolbar = html("div", { class: "row toolbar", input: narrow }, search, filter, tally);
  const top = heading(words.title, words.summary, state, pause);
  return [top, problem, warning, toolbar, fields.length > 0 && advanced, list, more, drawer];
}
