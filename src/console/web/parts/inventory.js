// The overview's cards for relays, documents and what has been learned. Each is hidden while it has nothing to list.

import { html, refresh } from "../dom.js";
import { NONE, bytes, count, moment } from "../format.js";
import { notes, t, word } from "../text/index.js";
import { table } from "./table.js";
import { badge, card, share } from "./widgets.js";

/** @import { Document, Documents, LearnedEntry, Relay } from "../api.js" */
/** @import { Child } from "../dom.js" */

const MAX_ROWS = 50;

/** @template Item @param {string} title @param {Child} aside @param {import("./table.js").Column<Item>[]} columns */
function listCard(title, aside, columns) {
  const list = html("div");
  const element = card(title, aside, list);
  /** @param {Item[]} items */
  const update = (items) => {
    element.hidden = !items.length;
    const rest = items.length > MAX_ROWS && t.inventory.more(count(items.length - MAX_ROWS));
    refresh(list, table(columns, items.slice(0, MAX_ROWS)), rest && html("p", { class: "hint" }, rest));
  };
  update([]);
  return { element, update };
}

export function relaysCard() {
  const { fields, inventory: words } = t;
  /** @param {Relay} relay */
  const mark = (relay) => relay.passed_over && badge("warn", words.passedOver);
  /** @type {import("./table.js").Column<Relay & {ofModel: number}>[]} */
  const columns = [
    { title: fields.model, style: "name", cell: (relay) => relay.model },
    { title: fields.upstream, style: "name", cell: (relay) => [relay.upstream, " ", mark(relay)] },
    { title: words.weight, style: "number minor", cell: (relay) => count(relay.weight) },
    { title: t.overview.series.answered, style: "number", cell: (relay) => count(relay.answered) },
    { title: t.cost.share, cell: ({ answered, ofModel }) => (ofModel ? share(answered / ofModel) : NONE) },
  ];
  const { element, update } = listCard(words.relays, t.overview.sinceStart, columns);
  /** @param {Relay[]} relays */
  const show = (relays) => {
    /** @param {string} model */
    const total = (model) => relays.reduce((sum, relay) => sum + (relay.model === model ? relay.answered : 0), 0);
    update(relays.map((relay) => ({ ...relay, ofModel: total(relay.model) })));
  };
  return { element, update: show };
}

export function documentsCard() {
  const words = t.inventory;
  /** @type {import("./table.js").Column<Document & {source: string}>[]} */
  const columns = [
    { title: words.name, style: "name", cell: (document) => document.name },
    { title: words.source, style: "name", cell: ({ source, client }) => (client ? `${source} · ${client}` : source) },
    { title: words.size, style: "number", cell: (document) => bytes(document.bytes) },
    { title: words.perCall, style: "number minor", cell: (document) => count(document.max_tokens) },
    { title: words.updated, style: "number minor", cell: ({ updated_ms }) => (updated_ms ? moment(updated_ms) : NONE) },
  ];
  const { element, update } = listCard(words.documents, null, columns);
  /** @param {Documents} documents */
  const show = (documents) => {
    const sources = /** @type {const} */ (["configured", "uploaded"]);
    update(sources.flatMap((source) => documents[source].map((document) => ({ ...document, source: words[source] }))));
  };
  return { element, update: show };
}

/** @param {() => void} forget */
export function learnedCard(forget) {
  const { fields, inventory: words } = t;
  /** @type {import("./table.js").Column<LearnedEntry>[]} */
  const columns = [
    { title: fields.upstream, style: "name minor", cell: (entry) => entry.upstream },
    { title: fields.model, style: "name", cell: (entry) => entry.model },
    { title: words.about, style: "name", cell: (entry) => word(words.kinds, entry.kind) },
    { title: words.value, style: "name", cell: ({ value }) => (Number(value) ? count(Number(value)) : notes(value)) },
  ];
  const button = html("button", { type: "button", class: "button small", click: forget }, words.forget);
  const list = listCard(words.learned, button, columns);
  list.element.append(html("small", {}, words.forgetNote));
  return list;
}
