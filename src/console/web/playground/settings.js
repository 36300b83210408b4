// The playground's settings. They live in memory, and so outlast a change of page but not a reload.

import { Refusal } from "../api.js";
import { fill, html } from "../dom.js";
import { card, explain, field } from "../parts/widgets.js";
import { t } from "../text/index.js";
import { APIS, listModels } from "./chat.js";

/** @import { Api } from "./chat.js" */

const defaults = () => ({
  api: /** @type {Api} */ ("chat"),
  key: "",
  model: "",
  models: /** @type {string[]} */ ([]),
  system: "",
  agent: "playground",
  maxTokens: "",
  isIdempotent: false,
});

export const settings = defaults();
export const forgetSettings = () => Object.assign(settings, defaults());

/** @param {import("../api.js").Status} status */
export function settingsForm({ needs_client_key: needsClientKey, upstreams }) {
  const words = t.playground;
  const holdsKeys = upstreams.some((upstream) => upstream.has_own_keys);
  const ignoresKey = !needsClientKey && upstreams.every((upstream) => upstream.has_own_keys);
  /**
   * @template {HTMLInputElement | HTMLTextAreaElement} Control
   * @param {"key" | "model" | "system" | "agent" | "maxTokens"} name @param {Control} control
   */
  const bind = (name, control) => {
    control.value = settings[name];
    control.addEventListener("input", () => (settings[name] = control.value));
    return control;
  };

  const typed = bind("model", html("input", { required: true, spellcheck: "false", autocomplete: "off" }));
  const listed = html("select", { change: chooseModel });
  const [listedField, typedField] = [field(t.fields.model, listed), field(words.modelName, typed)];
  const listProblem = html("div", { class: "hint problem", role: "status" });
  typed.addEventListener("input", () => (listed.value = settings.models.includes(typed.value) ? typed.value : ""));

  function chooseModel() {
    settings.model = typed.value = listed.value;
    typedField.hidden = listed.value !== "";
  }

  function showModels() {
    const { models, model } = settings;
    const options = [...models, ""].map((name) => html("option", { value: name }, name || words.other));
    fill(listed, options);
    const isSuggestion = typed.value !== model;
    typed.value = model;
    // Someone who is about to type a name replaces the suggestion, and does not add to it.
    if (isSuggestion && document.activeElement === typed) typed.select();
    listed.value = models.includes(model) ? model : "";
    listedField.hidden = !models.length;
    typedField.hidden = listed.value !== "" && document.activeElement !== typed;
  }

  let latest = 0;
  async function loadModels() {
    const turn = ++latest;
    // Without a key it would only be refused.
    if (!settings.key.trim() && (needsClientKey || !holdsKeys)) return;
    try {
      const models = await listModels(settings.api, settings.key.trim());
      if (turn !== latest) return;
      Object.assign(settings, { models, model: settings.model || (models[0] ?? "") });
      fill(listProblem);
      showModels();
    } catch (error) {
      const isKeyRefused = error instanceof Refusal && error.status === 401;
      const advice = isKeyRefused ? (holdsKeys ? t.advice.bad_key : words.advice.typedKey) : undefined;
      if (turn === latest) fill(listProblem, words.noModels, " ", explain(error, advice));
    }
  }

  const api = html("select", {}, Object.entries(APIS).map(([value, { name }]) => html("option", { value }, name)));
  api.value = settings.api;
  api.addEventListener("change", () => {
    // The other provider must not be sent this one's key.
    if (!needsClientKey && [settings.api, api.value].includes("messages")) {
      Object.assign(settings, { key: "", model: "", models: [] });
      key.value = "";
      fill(listProblem);
      showModels();
    }
    settings.api = /** @type {Api} */ (api.value);
    loadModels();
  });
  // As `new-password`, so that a password manager does not fill in the admin key.
  const key = html("input", { type: "password", autocomplete: "new-password", required: needsClientKey });
  key.addEventListener("change", loadModels);
  key.disabled = ignoresKey;
  const keyUse = needsClientKey ? words.clientKey : holdsKeys ? words.optionalKey : words.providerKey;
  const keyHint = ignoresKey ? words.unusedKey : `${keyUse} ${t.keyHint}`;
  const idempotent = html("input", { type: "checkbox", checked: settings.isIdempotent });
  idempotent.addEventListener("change", () => (settings.isIdempotent = idempotent.checked));
  const more = html("details", {}, html("summary", {}, words.moreSettings), [
    field(words.system, bind("system", html("textarea", { rows: 3 }))),
    field(t.fields.agent, bind("agent", html("input", { maxlength: 64, spellcheck: "false" }))),
    field(words.maxTokens, bind("maxTokens", html("input", { type: "number", min: 1, max: 1e7 }))),
    html("label", { class: "check" }, idempotent, words.idempotent),
  ]);
  const fields = [field("API", api), field(words.key, bind("key", key), keyHint)];
  const form = html("form", { class: "settings" }, fields, listedField, typedField, listProblem, more);
  form.addEventListener("submit", (event) => event.preventDefault());
  // The browser cannot point at a field that is folded away.
  more.addEventListener("invalid", () => (more.open = true), { capture: true });

  showModels();
  if (!settings.models.length) loadModels();
  return { element: card(words.settings, null, form), isValid: () => form.reportValidity() };
}
