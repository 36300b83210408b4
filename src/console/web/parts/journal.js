// A live list of recent calls, with filters and a drawer for the one that is opened.

import { fill, html } from "../dom.js";
import { count } from "../format.js";
import { poll } from "../poll.js";
import { t } from "../text/index.js";
import { icon } from "./icons.js";
import { table } from "./table.js";
import { empty, heading, trouble } from "./widgets.js";

/** @import { Child } from "../dom.js" */

const PAGE_SIZE = 50;

/**
 * @template Item
 * @typedef {object} Journal
 * @property {{title: string, summary: string, search: string, detail: string}} words
 * @property {(known: Item[]) => Promise<Item[]>} load
 * @property {import("./table.js").Column<Item>[]} columns
 * @property {[string, string, (item: Item) => boolean][]} filters Each with its name in the address, and its label.
 * @property {(item: Item) => (string | number | null)[]} searched
 * @property {(item: Item) => Child[]} detail
 * @property {() => Node} whenEmpty
 */

/** @template Item @param {import("../main.js").Visit} visit @param {Journal<Item>} journal */
export function journalPage({ signal, query }, { words, load, columns, filters, searched, detail, whenEmpty }) {
  /** @type {Item[] | undefined} */
  let items;
  let [shown, isPaused] = [PAGE_SIZE, false];

  const search = html("input", { type: "search", placeholder: words.search, "aria-label": words.search });
  search.value = query.get("q") ?? "";
  const filter = html("select", { "aria-label": t.journal.show }, [
    html("option", { value: "" }, t.journal.all),
    ...filters.map(([value, label]) => html("option", { value, selected: value === query.get("show") }, label)),
  ]);
  const [tally, state] = [html("span", { class: "tally" }), html("span", { class: "live" })];
  const pause = html("button", { type: "button", class: "button", click: togglePause }, t.journal.pause);
  const more = html("button", { type: "button", class: "button more", hidden: true, click: showMore }, t.journal.more);
  const list = html("div", { class: "card flush" });
  const drawer = html("dialog", { "aria-label": words.detail });
  drawer.addEventListener("click", (event) => event.target === drawer && drawer.close());
  const { element: problem, attempt } = trouble();

  function render() {
    if (!items) return;
    const terms = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    const passes = filters.find(([name]) => name === filter.value)?.[2] ?? (() => true);
    const matching = items.filter((item) => {
      const text = searched(item).join(" ").toLowerCase();
      return passes(item) && terms.every((term) => text.includes(term));
    });
    tally.textContent = t.journal.tally(count(matching.length), count(items.length));
    more.hidden = matching.length <= shown;
    const left = list.firstElementChild?.scrollLeft;
    if (matching.length) fill(list, table(columns, matching.slice(0, shown), open));
    else fill(list, items.length ? empty(t.journal.noMatch, t.journal.noMatchHint) : whenEmpty());
    if (left) list.firstElementChild?.scrollTo({ left });
  }

  function narrow() {
    const kept = Object.entries({ q: search.value, show: filter.value }).filter(([, value]) => value);
    const [page, parameters] = [location.hash.split("?")[0], String(new URLSearchParams(kept))];
    history.replaceState(null, "", parameters ? `${page}?${parameters}` : page);
    shown = PAGE_SIZE;
    render();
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
    state.textContent = held ? t.journal.paused : t.journal.live;
    state.classList.toggle("good", !held);
    return held;
  }

  /** @param {Item} item */
  function open(item) {
    const close = { type: "button", class: "button small", "aria-label": t.close, click: () => drawer.close() };
    const top = html("div", { class: "card-top" }, html("h2", {}, words.detail), html("button", close, icon("close")));
    fill(drawer, html("div", {}, top, detail(item))).showModal();
  }

  poll(1500, signal, () =>
    attempt(async () => {
      if (isHeld()) return;
      const loaded = await load(items ?? []);
      if (isHeld() || (items && JSON.stringify(loaded[0]) === JSON.stringify(items[0]))) return;
      items = loaded;
      render();
    }),
  );
  const toolbar = html("div", { class: "row toolbar", input: narrow }, search, filter, tally);
  return [heading(words.title, words.summary, state, pause), problem, toolbar, list, more, drawer];
}
