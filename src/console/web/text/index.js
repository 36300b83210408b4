import { recall, remember } from "../preferences.js";
import { en } from "./en.js";
import { zh } from "./zh.js";

/** The console's words, in the chosen language. */
export let t = (recall("language") ?? navigator.language).startsWith("zh") ? zh : en;

export function switchLanguage() {
  t = t === en ? zh : en;
  remember("language", t.locale);
}

/** A code from the gateway in words, or as it is if it has none. */
export function word(/** @type {Record<string, string>} */ words, /** @type {string} */ code) {
  return Object.hasOwn(words, code) ? words[code] : code;
}
