// What happened to one call, as bars on a shared time axis.

import { html } from "../dom.js";
import { bytes, count, duration } from "../format.js";
import { notes, t, word } from "../text/index.js";

/** @import { Finished, Step } from "../api.js" */
/** @import { Tone } from "./widgets.js" */
/** @typedef {{tone: Tone, title: string, detail?: string, end: number, length?: number}} Entry */

/** @param {Entry[]} entries @param {number} totalMs */
export function timeline(entries, totalMs) {
  const whole = Math.max(1, totalMs, ...entries.map((entry) => entry.end));
  const rows = entries.map(({ tone, title, detail, end, length }) => {
    const start = Math.max(0, end - (length ?? 0));
    return html("li", { class: tone }, [
      html("span", {}, html("b", {}, title), " ", detail && html("small", {}, detail)),
      html("time", {}, length === undefined ? t.timeline.at(duration(end)) : duration(length)),
      html("span", { class: "track", "--start": start / whole, "--length": (end - start) / whole }),
    ]);
  });
  return html("ol", { class: "timeline" }, rows);
}

/** @param {Finished} request */
export function requestTimeline(request) {
  let attempts = 0;
  const entries = request.steps.map((step) => ({
    ...describe(step, step.step === "attempt" ? ++attempts : 0),
    end: step.at_ms,
    length: "duration_ms" in step ? step.duration_ms : undefined,
  }));
  const end = request.duration_ms;
  /** @type {Entry[]} */
  const rest = [];
  if (request.first_token_ms !== null) {
    rest.push({ tone: "info", title: t.timeline.streamed, end, length: end - request.first_token_ms });
  }
  const detail = `HTTP ${request.status}`;
  if (request.error) rest.push({ tone: "bad", title: word(t.faults, request.error), detail, end });
  else rest.push({ tone: "good", title: t.timeline.done, detail, end });
  return timeline([...entries, ...rest], end);
}

/** @param {Step} step */
export const isTranslation = (step) => step.step === "adapted" && step.notes.startsWith("translated ");

/** @param {Step} step @param {number} attempt @returns {{tone: Tone, title: string, detail?: string}} */
export function describe(step, attempt = 0) {
  const words = t.timeline;
  switch (step.step) {
    case "queued":
      return { tone: "warn", title: words.queued };
    case "attempt": {
      const { code, param } = step.upstream_error ?? {};
      const parts = [step.upstream, step.model, step.status, step.error && word(t.faults, step.error), code, param];
      // The last attempt's id is among the request's facts; a provider's support asks for that of a failure.
      if (step.error) parts.push(step.upstream_request_id);
      const title = step.subrequest ? words.subrequest : words.attempt(attempt);
      return { tone: step.error ? "bad" : "good", title, detail: parts.filter(Boolean).join(" · ") };
    }
    case "backoff":
      return { tone: "plain", title: words.backoff, detail: word(t.faults, step.reason) };
    case "fallback":
      return { tone: "warn", title: words.fallback, detail: `${step.model} · ${word(t.faults, step.reason)}` };
    case "adapted": {
      const title = isTranslation(step) ? words.translated : words.adapted;
      return { tone: "violet", title, detail: notes(step.notes) };
    }
    case "documents":
      return { tone: "violet", title: words.documents, detail: `${step.names} · ${bytes(step.bytes)}` };
    case "compressed": {
      const detail = words.tokens(count(step.tokens_before), count(step.tokens_after));
      return { tone: "violet", title: words.compressed, detail };
    }
    case "tool_guard":
      return { tone: step.result === "failed" ? "bad" : "violet", title: word(words.guard, step.result) };
    case "replayed":
      return { tone: "info", title: words.replayed, detail: word(words.how, step.how) };
  }
}
