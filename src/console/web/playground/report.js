// What each layer did for one call.

import { html } from "../dom.js";
import { cost, duration, tokens } from "../format.js";
import { lastAttempt } from "../parts/failure.js";
import { describe, requestTimeline } from "../parts/timeline.js";
import { facts } from "../parts/widgets.js";
import { t } from "../text/index.js";

/** @import { Finished, Step } from "../api.js" */

/** @param {Finished} record @param {boolean} [runsOn] */
export function layerReport(record, runsOn) {
  const { layers, idle } = t.playground;
  /** @param {Step["step"]} kind */
  const latest = (kind) => {
    const step = record.steps.findLast(({ step }) => step === kind);
    return step && (describe(step).detail ?? describe(step).title);
  };
  /** @param {string | false | null | undefined} done @param {string} otherwise */
  const either = (done, otherwise) => done || html("span", { class: "idle" }, otherwise);
  const last = lastAttempt(record);
  const route = last && [last.upstream, last.model].filter(Boolean).join(" · ");
  const billed = record.usage && `${tokens(record.usage)} · ${cost(record)}`;
  return [
    facts([
      [layers.idempotency, either(latest("replayed"), idle.idempotency)],
      [layers.route, either(route, runsOn ? idle.runsOn : idle.route)],
      [layers.adapt, either(latest("adapted"), idle.adapt)],
      [layers.guard, either(latest("tool_guard"), idle.guard)],
      [layers.context, either(latest("compressed"), idle.context)],
      [layers.retry, either(record.attempts > 1 && t.playground.attempts(record.attempts), idle.retry)],
      [layers.limit, either(record.queue_ms > 0 && t.playground.waited(duration(record.queue_ms)), idle.limit)],
      [layers.meter, either(billed, runsOn ? idle.runsOn : idle.meter)],
    ]),
    html("h3", {}, t.timeline.title),
    requestTimeline(record),
    html("a", { href: `#/requests?q=${encodeURIComponent(record.id)}` }, t.playground.openRequest),
  ];
}
