import { svg } from "../dom.js";

const RING = "M3 12a9 9 0 1 0 18 0a9 9 0 1 0-18 0";
const PATHS = {
  overview: "M3 13h4l3-8 4 14 3-6h4",
  requests: "M4 6h9M8 12h12M6 18h8",
  tools: "M9 3v5M15 3v5M6 8h12v4a6 6 0 0 1-12 0zM12 18v3",
  cost: "M3 7h18v12H3zM3 7l13-3v3M16 13h1",
  playground: "M4 5h16v11h-9l-4 4v-4H4z",
  language: `${RING}M3 12h18M12 3c-5 5-5 13 0 18c5-5 5-13 0-18`,
  theme: `${RING}M12 3v18M12 8h8M12 12h9M12 16h8`,
  lock: "M5 11h14v9H5zM8 11V8a4 4 0 0 1 8 0v3",
  copy: "M9 9h11v11H9zM5 15H4V4h11v1",
  close: "M6 6l12 12M18 6L6 18",
  download: "M12 4v11M7 11l5 5 5-5M5 20h14",
};

/** @param {keyof typeof PATHS} name */
export function icon(name) {
  return svg("svg", { class: "icon", viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d: PATHS[name] }));
}
