// Hosts an MCP server over stdio or, given a port, over Streamable HTTP on loopback.
// Usage: node mcp-host.mjs everything|conformance [PORT]. The reference server's own host listens on every interface.

import { randomUUID } from "node:crypto";
import http from "node:http";

import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";

const MODULES = {
  everything: "@modelcontextprotocol/server-everything/dist/server/index.js",
  conformance: "./mcp-conformance.mjs",
};
const [name, port] = process.argv.slice(2);
const { createServer } = await import(MODULES[name]);
const sessions = new Map();

async function serve(request, response) {
  const id = request.headers["mcp-session-id"];
  if (id && !sessions.has(id)) return response.writeHead(404).end();
  let transport = sessions.get(id);
  if (!transport) {
    transport = new StreamableHTTPServerTransport({
      sessionIdGenerator: randomUUID,
      onsessioninitialized: (id) => sessions.set(id, transport),
      enableDnsRebindingProtection: true,
      allowedHosts: [`127.0.0.1:${port}`],
    });
    await createServer().server.connect(transport);
  }
  await transport.handleRequest(request, response);
}

if (port) http.createServer(serve).listen(port, "127.0.0.1");
else await createServer().server.connect(new StdioServerTransport());
