import { html } from "../dom.js";

/** @import { Child } from "../dom.js" */

/**
 * @template Item
 * @typedef {object} Column
 * @property {string} title
 * @property {(item: Item) => Child | Child[]} cell
 * @property {string} [style] `number` aligns to the right; `name` wraps; `minor` hides it in a narrow window.
 */

/**
 * @template Item
 * @param {Column<Item>[]} columns @param {Item[]} items
 * @param {(item: Item) => void} [open] Makes each row open, by a click or from a button in its first cell.
 */
export function table(columns, items, open) {
  /** @param {Item} item */
  const row = (item) => {
    const cells = columns.map(({ cell, style }, index) => {
      const content = open && index === 0 ? html("button", { type: "button" }, cell(item)) : cell(item);
      return html("td", { class: style }, content);
    });
    return html("tr", { click: open && (() => open(item)) }, cells);
  };
  const titles = columns.map(({ title, style }) => html("th", { scope: "col", class: style }, title));
  const parts = [html("thead", {}, html("tr", {}, titles)), html("tbody", {}, items.map(row))];
  return html("div", { class: "scroller" }, html("table", { class: open && "openable" }, parts));
}
