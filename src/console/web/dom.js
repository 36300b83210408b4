// Builds elements. A string is always a text node, never markup.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => unknown)>} Attributes */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes A function listens to the event of that name; `--name` sets a CSS variable.
 * @param {...(Child | Child[])} children
 */
export function html(tag, attributes = {}, ...children) {
  return fill(assign(document.createElement(tag), attributes), ...children);
}

/** @param {keyof SVGElementTagNameMap} tag @param {Attributes} attributes @param {...(Child | Child[])} children */
export function svg(tag, attributes, ...children) {
  return fill(assign(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes), ...children);
}

/** @template {Element} Parent @param {Parent} parent @param {...(Child | Child[])} children */
export function fill(parent, ...children) {
  parent.replaceChildren(...children.flat().flatMap((child) => child || []));
  return parent;
}

/**
 * Like `fill`, but keeps what is there if nothing changed, and with it the focus and the selection.
 * @param {Element} parent @param {...(Child | Child[])} children
 */
export function refresh(parent, ...children) {
  const next = fill(/** @type {Element} */ (parent.cloneNode()), ...children);
  // What the user has unfolded stays so.
  const folds = parent.querySelectorAll("details");
  next.querySelectorAll("details").forEach((fold, index) => (fold.open = folds[index]?.open ?? false));
  if (!next.isEqualNode(parent)) fill(parent, [...next.childNodes]);
}

/** @template {HTMLElement | SVGElement} Target @param {Target} element @param {Attributes} attributes */
function assign(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value === false || value === null || value === undefined) continue;
    if (typeof value === "function") element.addEventListener(name, value);
    else if (name.startsWith("--")) element.style.setProperty(name, String(value));
    else element.setAttribute(name, value === true ? "" : String(value));
  }
  return element;
}
