// Numbers, money and times, in the chosen language.

import { t } from "./text/index.js";

/** @import { Spending, Usage } from "./api.js" */

export const NONE = "–";

/** @type {Map<string, Intl.NumberFormat>} */
const formats = new Map();

/** @param {number} value @param {Intl.NumberFormatOptions} options */
function number(value, options) {
  const key = t.locale + JSON.stringify(options);
  const format = formats.get(key) ?? new Intl.NumberFormat(t.locale, options);
  formats.set(key, format);
  return format.format(value);
}

/** @param {number} value */
export const count = (value) => number(value, { maximumFractionDigits: value < 100 ? 2 : 0 });

/** @param {number} value */
export const compact = (value) =>
  value < 100_000 ? count(value) : number(value, { notation: "compact", maximumSignificantDigits: 3 });

/** Rounds down, so that 100% means all. @param {number} share */
export function percent(share) {
  return share > 0 && share < 0.001 ? "< 0.1%" : `${count(Math.floor(share * 1000 + 1e-9) / 10)}%`;
}

/** One call costs a fraction of a cent, so small amounts keep three digits. @param {number} amount */
export function money(amount, currency = "USD") {
  const digits = amount > 0 && amount < 0.1 ? { maximumSignificantDigits: 3 } : {};
  const currencyDisplay = currency === "USD" ? "narrowSymbol" : "symbol";
  return number(amount, { style: "currency", currency, currencyDisplay, ...digits });
}

/** Marked `+` if some calls had no price, and `≈` if some were estimated. @param {Spending} row */
export function spending(row, { code, per_usd } = { code: "USD", per_usd: 1 }) {
  if (row.cost_usd === null) return t.unknown;
  return (row.estimated_requests ? "≈" : "") + money(row.cost_usd * per_usd, code) + (row.unpriced_requests ? "+" : "");
}

/** @param {Spending} row */
export const saving = (row) => (row.saved_usd === null ? t.unknown : money(row.saved_usd));

/** @param {{usage: Usage | null, cost_usd: number | null}} request */
export function cost({ usage, cost_usd }) {
  if (cost_usd === null) return usage ? t.unknown : NONE;
  return (usage?.estimated ? "≈" : "") + money(cost_usd);
}

/** @param {Usage | null} usage */
export function tokens(usage) {
  if (!usage) return NONE;
  const input = usage.input + usage.cached_input + usage.cache_write + usage.cache_write_1h;
  return `${usage.estimated ? "≈" : ""}${count(input)} → ${count(usage.output)}`;
}

/** @param {number | null} milliseconds */
export function duration(milliseconds) {
  if (milliseconds === null) return NONE;
  if (milliseconds < 1000) return `${Math.round(milliseconds)} ms`;
  const seconds = milliseconds / 1000;
  if (seconds < 60) return `${number(seconds, { maximumSignificantDigits: 3 })} s`;
  const [size, unit] = seconds < 3600 ? [60, t.minutes] : seconds < 172_800 ? [3600, t.hours] : [86_400, t.days];
  return `${number(seconds / size, { maximumFractionDigits: 1 })} ${unit}`;
}

/** @param {number} size */
export function bytes(size) {
  const [scale, unit] = size < 1000 ? [1, "B"] : size < 999_500 ? [1000, "kB"] : [1e6, "MB"];
  return `${number(size / scale, { maximumSignificantDigits: 3 })} ${unit}`;
}

/** @param {number} unixMs */
export const clock = (unixMs) => new Date(unixMs).toTimeString().slice(0, 8);

/** @param {number} unixMs */
export const moment = (unixMs) => new Date(unixMs).toLocaleString(t.locale, { hourCycle: "h23" });

/** With its day, unless that is today. @param {number} unixMs */
export function listedTime(unixMs) {
  const date = new Date(unixMs);
  if (date.toDateString() === new Date().toDateString()) return clock(unixMs);
  return `${date.toLocaleDateString(t.locale, { month: "short", day: "numeric" })} ${clock(unixMs)}`;
}
