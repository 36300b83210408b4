// Small pieces that several pages use.

import { Refusal } from "../api.js";
import { fill, html, refresh } from "../dom.js";
import { percent } from "../format.js";
import { t, word } from "../text/index.js";
import { icon } from "./icons.js";

/** @import { Child } from "../dom.js" */
/** @typedef {"good" | "warn" | "bad" | "info" | "violet" | "plain"} Tone */

/** @param {string} title @param {string} summary @param {...Child} actions */
export function heading(title, summary, ...actions) {
  const words = html("div", {}, html("h1", { tabindex: -1 }, title), html("p", {}, summary));
  return html("div", { class: "heading" }, words, html("div", { class: "row" }, actions));
}

/** @param {string} title @param {Child} aside @param {...(Child | Child[])} content */
export function card(title, aside, ...content) {
  const top = html("div", { class: "card-top" }, html("h2", {}, title), aside && html("div", {}, aside));
  return html("section", { class: "card" }, top, ...content);
}

/** @param {string} label @param {string} value @param {Child} [note] */
export function figure(label, value, note) {
  const parts = [html("dt", {}, label), html("dd", {}, value), note && html("dd", { class: "note" }, note)];
  return html("div", { class: "figure" }, parts);
}

/** Pairs without a value are left out. @param {[string, Child][]} pairs */
export function facts(pairs) {
  const rows = pairs.flatMap(([name, value]) => (value ? [html("dt", {}, name), html("dd", {}, value)] : []));
  return html("dl", { class: "facts" }, rows);
}

/** @param {Tone} tone @param {string} label */
export const badge = (tone, label) => html("span", { class: `badge ${tone}` }, label);

/** A name that someone else chose, of any length. @param {string} name */
export const clipped = (name) => html("span", { class: "clipped", title: name }, name);

/** @param {Tone} tone @param {number} share */
export const meter = (tone, share) => html("span", { class: `meter ${tone}`, "--share": Math.min(1, share) });

/** @param {number} part */
export const share = (part) => html("span", { class: "share" }, meter("good", part), percent(part));

/** @param {Tone} tone @param {string} title @param {Child | Child[]} text */
export function notice(tone, title, text) {
  return html("div", { class: `notice ${tone}` }, html("strong", {}, title), " ", text);
}

/** @param {string} title @param {string} text @param {...Child} more */
export function empty(title, text, ...more) {
  return html("div", { class: "empty" }, html("h2", {}, title), html("p", {}, text), more);
}

/** @param {string} label @param {HTMLElement} control @param {string} [hint] */
export function field(label, control, hint) {
  const labelled = html("label", {}, html("span", {}, label), control);
  return html("div", { class: "field" }, labelled, hint && html("small", {}, hint));
}

/**
 * @template {string} Value
 * @param {string} label @param {[Value, string][]} options @param {string} chosen
 * @param {(value: Value) => void} choose
 */
export function segments(label, options, chosen, choose) {
  const radios = options.map(([value, text]) => {
    const input = html("input", { type: "radio", name: label, checked: value === chosen, change: () => choose(value) });
    return html("label", {}, input, text);
  });
  return html("div", { class: "segments", role: "radiogroup", "aria-label": label }, radios);
}

/** The gateway writes English, so in another language its message is folded away. @param {string} message */
export function gatewaysWords(message) {
  const quoted = html("code", { class: "quoted", lang: "en" }, message);
  return t.locale === "en" ? quoted : html("details", {}, html("summary", {}, t.original), quoted);
}

/**
 * The cause and the fix, where they are known, and then what was said.
 * @param {unknown} error @param {string} [advice] For an error that is not the gateway's own.
 * @returns {Child[]}
 */
export function explain(error, advice) {
  if (!(error instanceof Refusal)) return [t.offline.title];
  const own = error.code && word(t.advice, error.code, "");
  if (own) return [own, gatewaysWords(error.message)];
  return advice ? [advice, html("code", { class: "quoted" }, error.message)] : [error.message];
}

/**
 * Shows why the latest `attempt` failed, until one succeeds.
 * @param {string} [title] For something that the user asked for, whose failure is always told.
 */
export function trouble(title) {
  const element = html("div", { role: "alert" });
  /** @param {() => Promise<void>} task @returns {Promise<boolean>} Whether it succeeded. */
  const attempt = async (task) => {
    try {
      await task();
      fill(element);
      return true;
    } catch (error) {
      // Anything else means that the gateway is out of reach, as the banner already says.
      refresh(element, (title || error instanceof Refusal) && notice("bad", title ?? t.loadFailed, explain(error)));
      return false;
    }
  };
  return { element, attempt };
}

/** @param {string} label @param {() => string} text @param {string} [description] */
export function copyButton(label, text, description) {
  const caption = html("span", { "aria-live": "polite" }, label);
  const click = async () => {
    caption.textContent = (await copy(text(), button)) ? t.copied : t.copyFailed;
    setTimeout(() => (caption.textContent = label), 1500);
  };
  const attributes = { type: "button", class: "button small", "aria-label": description, click };
  /** @type {HTMLButtonElement} */
  const button = html("button", attributes, icon("copy"), caption);
  return button;
}

/** @param {string} name @param {string} text */
export function copyable(name, text) {
  const button = copyButton(t.copy, () => text, `${t.copy} ${name}`);
  return html("div", { class: "copyable" }, html("code", {}, text), button);
}

/** @param {string} text @param {HTMLElement} button */
async function copy(text, button) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    // Plain HTTP has no clipboard API, except on loopback.
    const area = html("textarea", { class: "unseen" }, text);
    button.after(area);
    area.select();
    const isCopied = document.execCommand("copy");
    area.remove();
    button.focus();
    return isCopied;
  }
}
