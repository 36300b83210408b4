// What needs someone's attention, for the top of the overview.

import { html } from "../dom.js";
import { bytes, count, money } from "../format.js";
import { t, word } from "../text/index.js";
import { notice } from "./widgets.js";

/** @import { Budget, RepeatedText, Upstream } from "../api.js" */

/** Further ones of a kind are in their own card or page. */
const MAX_OF_A_KIND = 3;

/** @param {Upstream[]} upstreams @param {Budget[]} budgets @param {RepeatedText[]} repeats */
export function alerts(upstreams, budgets, repeats) {
  const spent = budgets.filter((budget) => budget.spent_usd >= budget.limit_usd).map(spentBudget);
  const kinds = [upstreams.flatMap(deadKeys), upstreams.flatMap(openBreakers), spent, repeats.map(hint)];
  return kinds.flatMap((notices) => notices.slice(0, MAX_OF_A_KIND));
}

/** @param {Upstream} upstream */
function deadKeys({ name, keys }) {
  const { key, keyStates } = t.overview;
  const dead = keys.filter(({ state }) => state !== "ok");
  const list = dead.map(({ index, state }) => `${key(index + 1)} · ${word(keyStates, state)}`).join(", ");
  const tone = dead.length === keys.length ? "bad" : "warn";
  return dead.length ? [notice(tone, t.alerts.keys(name, list), t.alerts.keysFix)] : [];
}

/** @param {Upstream} upstream */
function openBreakers({ name, open_circuits: models }) {
  const titles = models.map((model) => t.alerts.breaker(model ? `${name} · ${model}` : name));
  return titles.map((title) => notice("bad", title, t.advice.circuit_open));
}

/** @param {Budget} budget */
function spentBudget({ kind, name, period, limit_usd }) {
  const owner = [t.cost.owners[kind], name, t.cost.periods[period]].filter(Boolean).join(" · ");
  const link = html("a", { href: "#/cost" }, t.alerts.seeBudgets);
  return notice("bad", t.alerts.budget(owner, money(limit_usd)), [t.advice.budget_exceeded, " ", link]);
}

/** @param {RepeatedText} text */
function hint({ agent, model, bytes: size, tokens, tokens_if_named: fewer }) {
  const title = t.alerts.repeated(`${agent} · ${model}`, bytes(size));
  return notice("info", title, t.alerts.repeatedFix(count(tokens), count(fewer)));
}
