// Stacked bars or lines. The legend gives the values under the pointer, or at the point chosen with the arrow keys.

import { fill, html, refresh, svg } from "../dom.js";
import { NONE } from "../format.js";
import { t } from "../text/index.js";
import { clipped } from "./widgets.js";

/** @import { Tone } from "./widgets.js" */
/** @typedef {{name: string, tone: Tone, values: (number | null)[]}} Series A null is a gap. */

const HEIGHT = 100;
/** In columns, so that a chart of one day is not one slab. */
const WIDEST_BAR = 1 / 14;

/**
 * @param {{title: string, kind: "bars" | "lines", format: (value: number) => string, least: number,
 *   whenEmpty?: string}} options `least` is the lowest top of the scale.
 */
export function chart({ title, kind, format, least, whenEmpty }) {
  /** @type {{labels: string[], series: Series[]}} */
  let data = { labels: [], series: [] };
  /** @type {number | undefined} */
  let cursor;

  const drawing = svg("svg", { preserveAspectRatio: "none", "aria-hidden": "true" });
  const [legend, scale, times, mark, blank] = ["legend", "scale", "times", "mark", "blank"].map((name) =>
    html("div", { class: name }),
  );
  const plot = html("div", {
    class: "plot",
    role: "img",
    tabindex: 0,
    "aria-label": `${title}. ${t.chartHint}`,
    pointermove: (/** @type {PointerEvent} */ event) => {
      const { left, width } = plot.getBoundingClientRect();
      point(Math.floor(((event.clientX - left) / width) * data.labels.length));
    },
    pointerleave: () => point(undefined),
    blur: () => point(undefined),
    keydown: (/** @type {KeyboardEvent} */ event) => {
      const from = cursor ?? data.labels.length;
      const next = { ArrowLeft: from - 1, ArrowRight: from + 1, Home: 0, End: Infinity }[event.key];
      if (next === undefined) return;
      event.preventDefault();
      point(next);
    },
  });
  fill(plot, mark, drawing, blank);

  /** @param {number | undefined} index */
  function point(index) {
    const at = (cursor = index === undefined ? index : Math.max(0, Math.min(data.labels.length - 1, index)));
    mark.hidden = at === undefined;
    mark.style.setProperty("--at", String(at));
    legend.ariaLive = at !== undefined && document.activeElement === plot ? "polite" : "off";
    const entries = data.series.map(({ name, tone, values }) => {
      const known = values.filter((value) => value !== null);
      const whole = kind === "bars" ? known.reduce((sum, value) => sum + value, 0) : known.at(-1);
      const value = (at === undefined ? whole : values[at]) ?? null;
      return html("span", { class: tone }, clipped(name), html("b", {}, value === null ? NONE : format(value)));
    });
    refresh(legend, entries, at !== undefined && html("time", {}, data.labels[at]));
  }

  /** @param {string[]} labels @param {Series[]} series */
  function update(labels, series) {
    data = { labels, series };
    const heights = labels.map((_, index) => {
      const values = series.map(({ values }) => values[index] ?? 0);
      return kind === "bars" ? values.reduce((sum, value) => sum + value, 0) : Math.max(0, ...values);
    });
    const top = roundUp(Math.max(least, ...heights));
    drawing.setAttribute("viewBox", `0 0 ${labels.length} ${HEIGHT}`);
    plot.style.setProperty("--columns", String(labels.length));
    fill(drawing, (kind === "bars" ? bars : lines)(series, HEIGHT / top));
    refresh(scale, [top, top / 2, 0].map((value) => html("span", {}, format(value))));
    const ends = new Set([0, labels.length > 9 ? labels.length >> 1 : 0, labels.length - 1]);
    refresh(times, [...ends].map((index) => html("span", {}, labels[index])));
    refresh(blank, heights.every((height) => height === 0) && whenEmpty && html("span", {}, whenEmpty));
    point(cursor);
  }

  return { element: html("div", { class: "chart" }, legend, scale, plot, times), update };
}

/** To a number whose half is round too. @param {number} value */
function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * ([1, 2, 3, 4, 6, 8].find((step) => step * unit >= value) ?? 10);
}

/** @param {Series[]} series @param {number} scale */
function bars(series, scale) {
  /** @type {number[]} */
  const floors = [];
  return series.map(({ tone, values }) => {
    const width = Math.min(0.72, values.length * WIDEST_BAR);
    const shapes = values.map((value, index) => {
      if (!value) return "";
      const floor = floors[index] ?? HEIGHT;
      floors[index] = floor - value * scale;
      return `M${index + (1 - width) / 2} ${floor}V${floors[index]}h${width}V${floor}z`;
    });
    return svg("path", { class: `bar ${tone}`, d: shapes.join("") });
  });
}

/** @param {Series[]} series @param {number} scale */
function lines(series, scale) {
  return series.flatMap(({ tone, values }) => {
    let [line, area] = ["", ""];
    values.forEach((value, index) => {
      if (value === null) return;
      const point = `${index + 0.5} ${HEIGHT - value * scale}`;
      const [starts, ends] = [values[index - 1], values[index + 1]].map((beside) => typeof beside !== "number");
      line += starts ? `M${point}h0` : `L${point}`;
      area += `${starts ? `M${index + 0.5} ${HEIGHT}` : ""}L${point}${ends ? `V${HEIGHT}z` : ""}`;
    });
    return [svg("path", { class: `area ${tone}`, d: area }), svg("path", { class: `line ${tone}`, d: line })];
  });
}
