// Shown in place of any page while the admin API turns the console away.

import { Refusal } from "../api.js";
import { fill, html } from "../dom.js";
import { icon } from "../parts/icons.js";
import { explain, field } from "../parts/widgets.js";
import { t } from "../text/index.js";

/** @param {Refusal} refusal @param {(key: string) => Promise<void>} unlock */
export function lockedPage(refusal, unlock) {
  if (refusal.status !== 401) {
    const words = [html("h1", {}, t.locked.closed), html("p", {}, t.locked.closedText)];
    return html("div", { class: "card locked" }, icon("lock"), words, html("div", {}, explain(refusal)));
  }
  const key = html("input", { type: "password", required: true, autocomplete: "current-password" });
  const problem = html("div", { class: "problem", role: "alert" });
  /** @param {SubmitEvent} event */
  const submit = async (event) => {
    event.preventDefault();
    fill(problem);
    try {
      await unlock(key.value.trim());
    } catch (error) {
      fill(problem, error instanceof Refusal && error.status === 401 ? t.locked.wrong : explain(error));
      key.select();
    }
  };
  return html("form", { class: "card locked", submit }, [
    icon("lock"),
    html("h1", {}, t.locked.title),
    html("p", {}, t.locked.text),
    field(t.locked.key, key, t.keyHint),
    problem,
    html("button", { class: "button primary" }, t.locked.unlock),
  ]);
}
