// The Node half of ../sdks.py: each line of input is a call to make, and each line of output its outcome.

import { createInterface } from "node:readline";

import Anthropic from "@anthropic-ai/sdk";
import OpenAI from "openai";

async function chat({ url, key, retries, mode, request, headers }, outcome) {
  const { completions } = new OpenAI({ baseURL: `${url}/v1`, apiKey: key, maxRetries: retries }).chat;
  if (mode === "stream") {
    for await (const chunk of await completions.create({ ...request, stream: true }, { headers })) {
      outcome.text += chunk.choices[0].delta.content ?? "";
    }
    return;
  }
  const { choices, usage } = await (mode === "whole"
    ? completions.create(request, { headers })
    : completions.stream({ ...request, stream_options: { include_usage: true } }, { headers }).finalChatCompletion());
  const { content, tool_calls } = choices[0].message;
  outcome.text = content ?? "";
  outcome.calls = (tool_calls ?? []).map(({ function: call }) => [call.name, JSON.parse(call.arguments)]);
  outcome.tokens = [usage.prompt_tokens, usage.completion_tokens];
}

async function responses({ url, key, retries, mode, request, headers }, outcome) {
  const client = new OpenAI({ baseURL: `${url}/v1`, apiKey: key, maxRetries: retries }).responses;
  if (mode === "stream") {
    for await (const event of await client.create({ ...request, stream: true }, { headers })) {
      if (event.type === "response.output_text.delta") outcome.text += event.delta;
    }
    return;
  }
  const { output, usage } = await (mode === "whole"
    ? client.create(request, { headers })
    : client.stream(request, { headers }).finalResponse());
  for (const item of output) {
    if (item.type === "message") outcome.text += item.content[0].text;
    else outcome.calls.push([item.name, JSON.parse(item.arguments)]);
  }
  outcome.tokens = [usage.input_tokens, usage.output_tokens];
}

async function messages({ url, key, retries, mode, request, headers }, outcome) {
  const client = new Anthropic({ baseURL: url, apiKey: key, maxRetries: retries }).messages;
  if (mode === "stream") {
    for await (const event of await client.create({ ...request, stream: true }, { headers })) {
      if (event.delta?.type === "text_delta") outcome.text += event.delta.text;
    }
    return;
  }
  const { content, usage } = await (mode === "whole"
    ? client.create(request, { headers })
    : client.stream(request, { headers }).finalMessage());
  for (const block of content) {
    if (block.type === "text") outcome.text += block.text;
    else outcome.calls.push([block.name, block.input]);
  }
  outcome.tokens = [usage.input_tokens, usage.output_tokens];
}

for await (const line of createInterface({ input: process.stdin })) {
  const call = JSON.parse(line);
  const outcome = { text: "", calls: [] };
  try {
    await { chat, responses, messages }[call.dialect](call, outcome);
  } catch (error) {
    Object.assign(outcome, { error: error.message, status: error.status });
  }
  console.log(JSON.stringify(outcome));
}
