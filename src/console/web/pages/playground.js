import { fill, html, refresh } from "../dom.js";
import { cost, duration, tokens } from "../format.js";
import { lastAttempt } from "../parts/failure.js";
import { icon } from "../parts/icons.js";
import { badge, card, copyButton, empty, explain, heading, notice } from "../parts/widgets.js";
import { ask, askAgain, changes, clear, isBusy, isCarried, stop, turns } from "../playground/conversation.js";
import { layerReport } from "../playground/report.js";
import { forgetSettings, settingsForm } from "../playground/settings.js";
import { curl, python } from "../playground/snippets.js";
import { t, word } from "../text/index.js";

/** @import { Status } from "../api.js" */
/** @import { Turn } from "../playground/conversation.js" */

/** The log follows a growing answer unless it was scrolled further up than this. */
const FOLLOW_PIXELS = 80;

let draft = "";

export function forgetPlayground() {
  clear();
  forgetSettings();
  draft = "";
}

/** @param {import("../main.js").Visit} visit */
export function playgroundPage({ signal, status }) {
  const words = t.playground;
  const form = settingsForm(status());
  const log = html("div", { class: "log", role: "log", tabindex: 0, "aria-label": words.conversation });
  const report = html("div", { class: "stack" });
  const input = html("textarea", { rows: 2, placeholder: words.placeholder, "aria-label": words.message }, draft);
  const action = html("button", { class: "button primary" });
  const again = html("button", { type: "button", class: "button" }, words.again);
  const composer = html("form", { class: "composer" }, input, again, action);

  /** @param {string} question */
  function submit(question) {
    if (isBusy() || !question.trim() || !form.isValid()) return;
    input.value = draft = "";
    ask(question);
    log.scrollTop = log.scrollHeight;
    input.focus();
  }

  input.addEventListener("input", () => (draft = input.value));
  input.addEventListener("keydown", (event) => {
    // With an input method, Enter picks a candidate. Safari tells of that only by the key code.
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.keyCode === 229) return;
    event.preventDefault();
    submit(input.value);
  });
  again.addEventListener("click", () => {
    if (!form.isValid()) return;
    askAgain();
    input.focus();
  });
  // By the second click of a double click, Send has become Stop.
  action.addEventListener("click", (event) => event.detail > 1 && event.preventDefault());
  composer.addEventListener("submit", (event) => {
    event.preventDefault();
    if (isBusy()) stop();
    else submit(input.value);
  });

  /** @param {() => void} change */
  function follow(change) {
    const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < FOLLOW_PIXELS;
    change();
    if (isAtEnd) log.scrollTop = log.scrollHeight;
  }

  /** @type {WeakMap<Turn, ReturnType<typeof turnView>>} */
  const views = new WeakMap();
  function render() {
    const shown = turns.map((turn) => {
      const view = views.get(turn) ?? turnView(turn, status);
      views.set(turn, view);
      view.update();
      return view.element;
    });
    if (!shown.length) fill(log, opening(submit));
    // Turns that stay are not moved, which keeps their focus and spares a screen reader.
    else for (const child of [...log.children]) if (!shown.some((element) => element === child)) child.remove();
    log.append(...shown.filter((element) => element.parentNode !== log));
    log.ariaBusy = String(isBusy());
    action.textContent = isBusy() ? words.stop : words.send;
    again.hidden = isBusy() || !turns.length;
    const { record, runsOn } = turns.at(-1) ?? {};
    fill(report, record ? layerReport(record, runsOn) : html("p", { class: "hint" }, words.noReport));
  }

  changes.addEventListener("change", () => follow(render), { signal });
  changes.addEventListener("text", () => follow(() => views.get(turns[turns.length - 1])?.update()), { signal });
  render();
  requestAnimationFrame(() => (log.scrollTop = turns.length ? log.scrollHeight : 0));
  const fresh = html("button", { type: "button", class: "button", click: clear }, words.clear);
  return [
    heading(t.pages.playground, words.summary, fresh),
    html("div", { class: "playground" }, [
      form.element,
      html("div", { class: "card flush chat" }, log, composer),
      card(words.report, null, report),
    ]),
  ];
}

/** @param {(question: string) => void} submit */
function opening(submit) {
  const { title, text, examples } = t.playground.opening;
  const buttons = examples.map((example) =>
    html("button", { type: "button", class: "button", click: () => submit(example) }, example),
  );
  const element = empty(title, text, html("div", { class: "row" }, buttons));
  element.prepend(icon("playground"));
  return element;
}

/** The fix for a failed call, in terms of this page where it can be. @param {Turn} turn @param {Status} status */
function adviceFor({ record }, { upstreams }) {
  const words = t.playground.advice;
  if (record?.error === "model_not_found") return words.model;
  if (record?.error !== "bad_key") return word(t.advice, record?.error ?? "", "");
  const upstream = upstreams.find(({ name }) => name === lastAttempt(record)?.upstream);
  return upstream?.has_own_keys ? words.ownKey(upstream.name) : words.typedKey;
}

/** How a turn that is over ended. @param {Turn} turn @param {Status} status */
function outcome(turn, status) {
  const [words, { state }] = [t.playground, turn];
  const marks = [
    state !== "done" && state !== "failed" && state !== "running" && badge("warn", words.endings[state]),
    state === "done" && !turn.answer && badge("warn", words.endings.blank),
    turn.isReplay && badge("info", words.replayed),
    !isCarried(turn) && badge("plain", words.leftOut),
  ];
  return [
    state === "failed" && notice("bad", words.failed, explain(turn.error, adviceFor(turn, status))),
    marks.some(Boolean) && html("div", { class: "row" }, marks),
    turn.runsOn && html("small", {}, turn.record?.usage ? words.ranOn : words.runsOn),
  ];
}

/** @param {Turn} turn @param {() => Status} status */
function turnView(turn, status) {
  const words = t.playground;
  const [reasoning, answer] = [new Text(), new Text()];
  const [ending, measures] = [html("div", { class: "ending" }), html("span", { class: "measures" })];
  const copies = [copyButton(words.curl, () => curl(turn.call)), copyButton(words.python, () => python(turn.call))];
  const thoughts = html("details", {}, html("summary", {}, words.reasoning), html("p", {}, reasoning));
  const element = html("div", { class: "turn" }, [
    html("p", { class: "question" }, turn.question),
    thoughts,
    html("p", { class: "answer" }, answer),
    ending,
    html("div", { class: "row" }, copies, measures),
  ]);

  function update() {
    const { state, record } = turn;
    reasoning.appendData(turn.reasoning.slice(reasoning.length));
    answer.appendData(turn.answer.slice(answer.length));
    thoughts.hidden = !turn.reasoning;
    element.dataset.state = state;
    if (state !== "running") refresh(ending, outcome(turn, status()));
    if (record) {
      const spent = record.usage ? [words.tokens(tokens(record.usage)), cost(record)] : [];
      refresh(measures, [...spent, duration(record.duration_ms)].join(" · "));
    }
  }

  return { element, update };
}
