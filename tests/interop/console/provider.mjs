// A Chat Completions provider whose behaviour is chosen by the model's name.

import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { cleanUp } from "./harness.mjs";

export const MARKUP = "<img src=x onerror=alert(1)><b>bold</b>";
export const REVOKED_KEY = "revoked-provider-key";

const usage = { prompt_tokens: 1000, completion_tokens: 500 };
/** Of the models whose streams have no answer in them. */
const OPENINGS = { filtered: {}, blank: {}, unwilling: { content: "", refusal: "I cannot." } };
const chunk = (delta, finish_reason = null) => ({ choices: [{ index: 0, delta, finish_reason }] });

/** Its `config` makes it a gateway's upstream; keys for that table may follow. */
export async function startProvider(owner) {
  const provider = { calls: [], config: "", release: () => {} };
  const server = createServer(async (request, response) => {
    const reply = (status, body, headers) => {
      response.writeHead(status, { "content-type": "application/json", ...headers }).end(JSON.stringify(body));
    };
    if (request.method === "GET") return reply(200, { data: ["priced", "held", MARKUP].map((id) => ({ id })) });
    const body = await json(request);
    const { model } = body;
    provider.calls.push({ headers: request.headers, body });
    const isFirst = provider.calls.filter((call) => call.body.model === model).length === 1;
    response.setHeader("x-request-id", `upstream-${provider.calls.length}`);
    if (request.headers.authorization === `Bearer ${REVOKED_KEY}`) {
      return reply(401, { error: { code: "invalid_api_key", message: "Incorrect API key provided" } });
    }
    if (model === "refused") return reply(400, { error: { message: MARKUP } });
    if (model === "picky") {
      return reply(400, { error: { code: "invalid_value", param: "tools[0].name", message: "A name has no spaces" } });
    }
    if (model === "modern" && "max_tokens" in body) {
      const message = "Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead.";
      return reply(400, { error: { code: "unsupported_parameter", param: "max_tokens", message } });
    }
    if (model === "missing") {
      return reply(404, { error: { code: "model_not_found", message: "The model `missing` does not exist" } });
    }
    if (model === "down") return reply(502, { error: { message: "Bad gateway" } });
    if (model === "flaky" && isFirst) return reply(500, { error: { message: "Try again" } });
    if (model === "limited" || (model === "throttled" && isFirst)) {
      return reply(429, { error: { message: "Rate limit reached" } }, { "retry-after-ms": "100" });
    }
    const hold = () => new Promise((resolve) => (provider.release = resolve));
    if (model === "late") await hold();
    const content = model === MARKUP ? MARKUP : "Hello, 世界";
    if (!body.stream) {
      const choices = [{ index: 0, message: { role: "assistant", content }, finish_reason: "stop" }];
      return reply(200, { object: "chat.completion", model, choices, usage: model === "silent" ? undefined : usage });
    }
    const send = (event) => response.write(`data: ${JSON.stringify(event)}\n\n`);
    response.writeHead(200, { "content-type": "text/event-stream" });
    send(chunk({ role: "assistant", ...(OPENINGS[model] ?? { content }) }));
    if (["held", "cut"].includes(model)) await hold();
    if (model === "cut") return response.destroy();
    send(chunk(model in OPENINGS ? {} : { content: "!" }, model === "filtered" ? "content_filter" : "stop"));
    send({ choices: [], usage });
    response.end("data: [DONE]\n\n");
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  cleanUp(owner, async () => server.close().closeAllConnections());
  provider.config = `
    [retry]
    base_delay = "20ms"
    [models.priced]
    price = { input = 100, output = 200 }
    [models.silent]
    price = { input = 100, output = 200 }
    [upstreams.scripted]
    url = "http://127.0.0.1:${server.address().port}/v1"
  `;
  return provider;
}
