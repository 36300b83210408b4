// Why a call failed and what to do about it, with the words of whoever refused it.

import { html } from "../dom.js";
import { t, word } from "../text/index.js";
import { facts, gatewaysWords, notice } from "./widgets.js";

/** @import { Finished } from "../api.js" */

/** @param {Finished} request */
export const attemptsOf = ({ steps }) => steps.filter((step) => step.step === "attempt");

/** The last attempt at the caller's own request. @param {Finished} request */
export const lastAttempt = (request) => attemptsOf(request).findLast((step) => !step.subrequest);

/** @param {Finished} request @param {string} error */
export function failureNotice(request, error) {
  const attempts = attemptsOf(request).filter((step) => step.upstream_error);
  // If the fallbacks fail too, the caller gets the first model's error.
  const blamed = attempts.findLast((step) => step.error === error && step.status === request.status) ?? attempts.at(-1);
  const { code, param, message } = blamed?.upstream_error ?? {};
  const words = t.provider;
  return notice("bad", word(t.faults, error), [
    word(t.advice, error, ""),
    request.cause && gatewaysWords(request.cause),
    blamed &&
      facts([
        [t.fields.upstream, blamed.upstream],
        [words.status, blamed.status !== null && String(blamed.status)],
        [words.code, code],
        [words.param, param],
        [words.message, message ?? html("span", { class: "idle" }, words.notKept)],
      ]),
  ]);
}
