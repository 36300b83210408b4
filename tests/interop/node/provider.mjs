// A scripted provider on loopback, over plain HTTP and over TLS with HTTP/1.1 and HTTP/2, and a CONNECT proxy to it.
// Usage: node provider.mjs KEY_AND_CERTIFICATE.pem. It prints its ports as one line of JSON.
//
// PUT /script takes a list of steps, one for each request, the last of which repeats. GET /seen lists those requests.
// A step is {status} for a refusal, or {text, call, delay_ms, cut}.
// `cut` ends a stream halfway, "abruptly" or "politely". The proxy leads to the provider and nowhere else.

import { once } from "node:events";
import { readFileSync } from "node:fs";
import http from "node:http";
import http2 from "node:http2";
import https from "node:https";
import net from "node:net";
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

import { ROUTES } from "./replies.mjs";

let [script, seen] = [[], []];
/** The local ports of the proxy's own connections to the provider. */
const tunnels = new Set();

function send(response, status, body, headers) {
  response.writeHead(status, { "content-type": "application/json", ...headers });
  response.end(JSON.stringify(body));
}

async function stream(response, events, cut) {
  response.writeHead(200, { "content-type": "text/event-stream" });
  for (const event of cut ? events.slice(0, events.length / 2) : events) {
    response.write(event);
    await sleep(1);
  }
  if (cut !== "abruptly") return response.end();
  await sleep(100);
  response.destroy(new Error("cut by the script"));
}

async function serve(request, response) {
  const path = request.url.split("?")[0];
  if (path === "/seen") return send(response, 200, seen);
  if (path === "/script") {
    [script, seen] = [await json(request), []];
    return send(response, 200, {});
  }
  if (!ROUTES[path]) return send(response, 404, { error: { type: "not_found_error", message: `no route ${path}` } });
  const body = await json(request);
  const step = script.length > 1 ? script.shift() : script[0];
  const { headers, httpVersion: version, socket } = request;
  const port = socket.remotePort;
  seen.push({ path, headers, body, version, port, tls: !!socket.encrypted, proxied: tunnels.has(port) });
  if (step.status) {
    const type = step.status === 429 ? "rate_limit_error" : "api_error";
    const error = { type: "error", error: { type, message: "refused by the script" } };
    return send(response, step.status, error, { "retry-after-ms": "100" });
  }
  await sleep(step.delay_ms ?? 0);
  const { whole, events } = ROUTES[path](step, body);
  return body.stream ? stream(response, events, step.cut) : send(response, 200, whole);
}

function tunnel(request, client) {
  client.on("error", () => client.destroy());
  if (request.headers["proxy-authorization"] !== `Basic ${btoa("user:proxy-secret")}`) {
    return client.end("HTTP/1.1 407 Proxy Authentication Required\r\n\r\n");
  }
  const port = [ports.http1, ports.http2].find((own) => request.url === `localhost:${own}`);
  if (!port) return client.end("HTTP/1.1 403 Forbidden\r\n\r\n");
  const provider = net.connect(port, "127.0.0.1", () => {
    const { localPort } = provider;
    tunnels.add(localPort);
    provider.on("close", () => tunnels.delete(localPort));
    client.write("HTTP/1.1 200 Connection established\r\n\r\n");
    client.pipe(provider).pipe(client);
  });
  provider.on("error", () => client.destroy());
}

const pem = readFileSync(process.argv[2]);
const servers = {
  plain: http.createServer(serve),
  http1: https.createServer({ key: pem, cert: pem }, serve),
  http2: http2.createSecureServer({ key: pem, cert: pem }, serve),
  proxy: http.createServer().on("connect", tunnel),
};
const ports = {};
for (const [name, server] of Object.entries(servers)) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  ports[name] = server.address().port;
}
console.log(JSON.stringify(ports));
