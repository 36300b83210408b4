import { recall, remember } from "../preferences.js";
import { en } from "./en.js";
import { zh } from "./zh.js";

/** The console's words, in the chosen language. */
export let t = (recall("language") ?? navigator.language).startsWith("zh") ? zh : en;

export function switchLanguage() {
  t = t === en ? zh : en;
  remember("language", t.locale);
}

/**
 * A code from the gateway in words, or `otherwise` if it has none.
 * @param {Record<string, string>} words @param {string} code
 */
export function word(words, code, otherwise = code) {
  return Object.hasOwn(words, code) ? words[code] : otherwise;
}

/** The English notes are the gateway's own wording, so they serve as patterns. */
const NOTES = Object.entries(en.notes).map(([name, wording]) => ({
  name: /** @type {keyof typeof en.notes} */ (name),
  pattern: new RegExp(`^${wording("(.+)", "(.+)")}$`),
}));

/** The gateway's list of changes to a request. A note that is not known stays as it is. @param {string} list */
export function notes(list) {
  const translated = list.split(", ").map((note) => {
    const known = NOTES.find(({ pattern }) => pattern.test(note));
    return known ? t.notes[known.name](...(known.pattern.exec(note) ?? []).slice(1)) : note;
  });
  return translated.join(t.comma);
}
