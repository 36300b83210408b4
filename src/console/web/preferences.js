// The only things that the console stores. A browser may forbid storage; a choice then lasts until the next load.

/** @typedef {"language" | "theme"} Preference */

/** @param {Preference} name */
export function recall(name) {
  try {
    return localStorage.getItem(`outrigger.${name}`);
  } catch {
    return null;
  }
}

/** @param {Preference} name @param {string} value */
export function remember(name, value) {
  try {
    localStorage.setItem(`outrigger.${name}`, value);
  } catch {
    // See above.
  }
}
