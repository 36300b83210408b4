// Watches the gateway's status, and shows the page that the address names.

import { Refusal, admin, setAdminKey } from "./api.js";
import { fill, html, refresh } from "./dom.js";
import { moment } from "./format.js";
import { record } from "./history.js";
import { costPage } from "./pages/cost.js";
import { lockedPage } from "./pages/locked.js";
import { overviewPage } from "./pages/overview.js";
import { forgetPlayground, playgroundPage } from "./pages/playground.js";
import { requestsPage } from "./pages/requests.js";
import { toolsPage } from "./pages/tools.js";
import { shell } from "./parts/shell.js";
import { notice } from "./parts/widgets.js";
import { poll } from "./poll.js";
import { t } from "./text/index.js";

/** @import { Status } from "./api.js" */

/**
 * @typedef {object} Visit What a page is given.
 * @property {AbortSignal} signal Aborts when the page is left.
 * @property {URLSearchParams} query
 * @property {() => Status} status
 * @property {(listener: (status: Status) => void) => void} onStatus Calls it now, and with each new status.
 */

const PAGES = {
  overview: overviewPage,
  requests: requestsPage,
  tools: toolsPage,
  cost: costPage,
  playground: playgroundPage,
};
const NAMES = /** @type {(keyof typeof PAGES)[]} */ (Object.keys(PAGES));

const updates = new EventTarget();
const [banners, content] = [html("div", { class: "banners", role: "status" }), html("div", { class: "page" })];
/** @type {Status | undefined} */
let status;
/** Why the admin API turned the console away. @type {Refusal | undefined} */
let refusal;
let isOffline = false;
/** Until its notice is dismissed. */
let hasRestarted = false;
let visit = new AbortController();
let watch = new AbortController();

function route() {
  const [path, query] = location.hash.split("?");
  return { name: NAMES.find((name) => path === `#/${name}`) ?? "overview", query: new URLSearchParams(query) };
}

function render() {
  visit.abort();
  const { signal } = (visit = new AbortController());
  const [{ name, query }, first] = [route(), status];
  document.title = `${t.pages[name]} · Outrigger`;
  const frame = { pages: refusal ? [] : NAMES, current: name, version: status?.version, render, lock };
  fill(document.body, shell(frame, banners, content));
  renderBanners();
  if (refusal || !first) {
    fill(content, refusal && lockedPage(refusal, unlock));
    content.querySelector("input")?.focus();
    return;
  }
  const latest = () => status ?? first;
  /** @type {Visit["onStatus"]} */
  const onStatus = (listener) => {
    updates.addEventListener("status", () => listener(latest()), { signal });
    listener(latest());
  };
  fill(content, PAGES[name]({ signal, query, status: latest, onStatus }));
}

function renderBanners() {
  const click = () => {
    hasRestarted = false;
    renderBanners();
  };
  const dismiss = html("button", { type: "button", class: "button small", click }, t.restarted.dismiss);
  content.classList.toggle("stale", isOffline);
  refresh(
    banners,
    isOffline && notice("bad", t.offline.title, t.offline.text),
    hasRestarted && status && notice("info", t.restarted.title(moment(status.started_ms)), [t.restarted.text, dismiss]),
    status?.simulated && notice("warn", t.simulated.title, t.simulated.text),
  );
}

function startWatching() {
  watch.abort();
  const { signal } = (watch = new AbortController());
  poll(1000, signal, async () => {
    const isFirst = !status;
    try {
      const next = await admin.status();
      await record(next);
      if (signal.aborted) return;
      hasRestarted ||= status !== undefined && status.started_ms !== next.started_ms;
      [status, refusal, isOffline] = [next, undefined, false];
    } catch (error) {
      if (signal.aborted) return;
      if (error instanceof Refusal && [401, 403].includes(error.status)) return turnAway(error);
      isOffline = true;
    }
    if (isFirst && status) render();
    renderBanners();
    updates.dispatchEvent(new Event("status"));
  });
}

/** @param {Refusal} reason */
function turnAway(reason) {
  watch.abort();
  setAdminKey("");
  [status, refusal, isOffline] = [undefined, reason, false];
  render();
}

function lock() {
  forgetPlayground();
  turnAway(new Refusal(401, ""));
}

/** Throws if the key is refused. @param {string} key */
async function unlock(key) {
  setAdminKey(key);
  try {
    await admin.status();
  } catch (error) {
    setAdminKey("");
    throw error;
  }
  startWatching();
}

addEventListener("hashchange", () => {
  render();
  scrollTo(0, 0);
  content.querySelector("h1")?.focus({ preventScroll: true });
});
render();
startWatching();
