// An MCP server with the tools, prompts and resources that the conformance suite asks for by name.

import { setTimeout as sleep } from "node:timers/promises";

import { Server } from "@modelcontextprotocol/sdk/server/index.js";
import * as mcp from "@modelcontextprotocol/sdk/types.js";

const BYTES = btoa("not decoded by anyone");
const IMAGE = { type: "image", data: BYTES, mimeType: "image/png" };
const STRING = { type: "string" };
const TEMPLATE = "test://template/{id}/data";

const text = (text) => ({ type: "text", text });
const embedded = (uri) => ({ type: "resource", resource: { uri, mimeType: "text/plain", text: "Embedded." } });
const saying = (...content) => ({ content });
const titled = (...values) => values.map((value) => ({ const: value, title: value.toUpperCase() }));

async function elicit({ sendRequest }, properties) {
  const params = { message: "Fill this in.", requestedSchema: { type: "object", properties } };
  const answer = await sendRequest({ method: "elicitation/create", params }, mcp.ElicitResultSchema);
  return saying(text(JSON.stringify(answer)));
}

async function notifyThrice({ sendNotification }, method, params) {
  for (const progress of [0, 50, 100]) {
    await sendNotification({ method, params: params(progress) });
    await sleep(50);
  }
  return saying(text("Done."));
}

const TOOLS = {
  test_simple_text: () => saying(text("Plain text.")),
  test_image_content: () => saying(IMAGE),
  test_audio_content: () => saying({ type: "audio", data: BYTES, mimeType: "audio/wav" }),
  test_embedded_resource: () => saying(embedded("test://embedded-resource")),
  test_multiple_content_types: () => saying(text("Three kinds."), IMAGE, embedded("test://mixed-content-resource")),
  test_error_handling: () => ({ ...saying(text("Failed on purpose.")), isError: true }),
  test_tool_with_logging: (call) => notifyThrice(call, "notifications/message", (data) => ({ level: "info", data })),
  test_tool_with_progress: (call) =>
    notifyThrice(call, "notifications/progress", (progress) => ({ ...call._meta, progress, total: 100 })),
  test_sampling: async ({ sendRequest }, { prompt }) => {
    const params = { messages: [{ role: "user", content: text(prompt) }], maxTokens: 100 };
    const reply = await sendRequest({ method: "sampling/createMessage", params }, mcp.CreateMessageResultSchema);
    return saying(reply.content);
  },
  test_elicitation: (call) => elicit(call, { username: STRING, email: STRING }),
  test_elicitation_sep1034_defaults: (call) =>
    elicit(call, {
      name: { ...STRING, default: "John Doe" },
      age: { type: "integer", default: 30 },
      score: { type: "number", default: 95.5 },
      status: { ...STRING, enum: ["active", "inactive", "pending"], default: "active" },
      verified: { type: "boolean", default: true },
    }),
  test_elicitation_sep1330_enums: (call) =>
    elicit(call, {
      untitledSingle: { ...STRING, enum: ["option1", "option2"] },
      titledSingle: { ...STRING, oneOf: titled("value1", "value2") },
      legacyEnum: { ...STRING, enum: ["opt1", "opt2"], enumNames: ["First", "Second"] },
      untitledMulti: { type: "array", items: { ...STRING, enum: ["option1", "option2"] } },
      titledMulti: { type: "array", items: { anyOf: titled("value1", "value2") } },
    }),
  test_reconnection: () => saying(text("Still here.")),
  json_schema_2020_12_tool: () => saying(text("Accepted.")),
};

const SCHEMAS = {
  json_schema_2020_12_tool: {
    $schema: "https://json-schema.org/draft/2020-12/schema",
    type: "object",
    $defs: { address: { type: "object", properties: { city: STRING } } },
    properties: { name: STRING, address: { $ref: "#/$defs/address" } },
    additionalProperties: false,
  },
};

const PROMPTS = {
  test_simple_prompt: () => text("A prompt."),
  test_prompt_with_arguments: ({ arg1, arg2 }) => text(`Given ${arg1} and ${arg2}.`),
  test_prompt_with_embedded_resource: ({ resourceUri }) => embedded(resourceUri),
  test_prompt_with_image: () => IMAGE,
};

const RESOURCES = {
  "test://static-text": { mimeType: "text/plain", text: "A resource." },
  "test://static-binary": { mimeType: "image/png", blob: BYTES },
  "test://watched-resource": { mimeType: "text/plain", text: "Never changes." },
};

const described = (table, more) => Object.keys(table).map((name) => ({ name, description: name, ...more?.(name) }));

const HANDLERS = {
  ListTools: () => ({ tools: described(TOOLS, (name) => ({ inputSchema: SCHEMAS[name] ?? { type: "object" } })) }),
  CallTool: (params, call) => TOOLS[params.name](call, params.arguments),
  ListPrompts: () => ({ prompts: described(PROMPTS) }),
  GetPrompt: (params) => ({ messages: [{ role: "user", content: PROMPTS[params.name](params.arguments) }] }),
  ListResources: () => ({ resources: described(RESOURCES, (uri) => ({ uri })) }),
  ListResourceTemplates: () => ({ resourceTemplates: [{ name: "data", uriTemplate: TEMPLATE }] }),
  ReadResource: ({ uri }) => ({ contents: [{ uri, ...(RESOURCES[uri] ?? { text: `Made for ${uri}.` }) }] }),
  Subscribe: () => ({}),
  Unsubscribe: () => ({}),
  Complete: () => ({ completion: { values: ["first", "second"] } }),
};

export function createServer() {
  const capabilities = { tools: {}, prompts: {}, resources: { subscribe: true }, logging: {}, completions: {} };
  const server = new Server({ name: "conformance", version: "1.0.0" }, { capabilities });
  for (const [name, handle] of Object.entries(HANDLERS)) {
    server.setRequestHandler(mcp[`${name}RequestSchema`], ({ params }, call) => handle(params, call));
  }
  return { server };
}
