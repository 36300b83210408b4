// An MCP server on standard input and output, with one tool that works and one that fails.

import { createInterface } from "node:readline";

const results = {
  initialize: () => ({
    protocolVersion: "2025-06-18",
    capabilities: { tools: {} },
    serverInfo: { name: "notes", version: "1" },
  }),
  "tools/list": () => ({ tools: ["read", "fail"].map((name) => ({ name, inputSchema: { type: "object" } })) }),
  "tools/call": ({ name }) => ({ content: [{ type: "text", text: name }], isError: name === "fail" }),
};

for await (const line of createInterface({ input: process.stdin })) {
  const { id, method, params } = JSON.parse(line);
  if (id === undefined) continue;
  const result = results[method]?.(params);
  const error = result ? undefined : { code: -32601, message: "Method not found" };
  console.log(JSON.stringify({ jsonrpc: "2.0", id, result, error }));
}
