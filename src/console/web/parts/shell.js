// What surrounds every page: navigation, language and theme.

import { hasAdminKey } from "../api.js";
import { html } from "../dom.js";
import { recall, remember } from "../preferences.js";
import { switchLanguage, t } from "../text/index.js";
import { icon } from "./icons.js";

/** @typedef {keyof typeof t.pages} Page */

const root = document.documentElement;
root.dataset.theme = recall("theme") ?? "";

function isDark() {
  return root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
}

function switchTheme() {
  root.dataset.theme = isDark() ? "light" : "dark";
  remember("theme", root.dataset.theme);
}

/**
 * @param {{pages: Page[], current: Page, version: string | undefined, render: () => void, lock: () => void}} frame
 * @param {...Node} content
 */
export function shell({ pages, current, version, render, lock }, ...content) {
  root.lang = t.locale;
  const main = html("main", { tabindex: -1 }, content);
  /** @param {Page} page */
  const link = (page) =>
    html("a", { href: `#/${page}`, "aria-current": page === current && "page" }, icon(page), t.pages[page]);
  /** @param {"language" | "theme" | "lock"} id @param {string} label @param {() => void} act */
  const control = (id, label, act) => {
    const click = () => {
      act();
      render();
      document.getElementById(id)?.focus();
    };
    return html("button", { id, type: "button", title: label, click }, icon(id), html("span", {}, label));
  };
  const logo = html("img", { src: "/console/icon.svg", alt: "", width: 28, height: 28 });
  return [
    html("header", { class: "sidebar" }, [
      html("button", { class: "skip", type: "button", click: () => main.focus() }, t.skip),
      html("div", { class: "brand" }, logo, "Outrigger", version && html("small", {}, version)),
      html("nav", {}, pages.map(link)),
      html("div", { class: "preferences" }, [
        control("language", t.otherLanguage, switchLanguage),
        control("theme", isDark() ? t.lightTheme : t.darkTheme, switchTheme),
        hasAdminKey() && control("lock", t.locked.lock, lock),
      ]),
    ]),
    main,
  ];
}
