import { html } from "../dom.js";
import { t } from "../text/index.js";
import { copyable, empty } from "./widgets.js";

/** How to send the first request. */
export function welcome() {
  const lines = [
    ["OpenAI SDK", `client = OpenAI(base_url="${location.origin}/v1")`],
    ["Anthropic SDK", `client = Anthropic(base_url="${location.origin}")`],
    [t.welcome.environment, `export OPENAI_BASE_URL=${location.origin}/v1`],
  ];
  const ways = lines.flatMap(([name, line]) => [html("small", {}, name), copyable(name, line)]);
  const link = html("a", { class: "button primary", href: "#/playground" }, t.welcome.playground);
  return empty(t.welcome.title, t.welcome.text, html("div", { class: "ways" }, ways), link);
}
