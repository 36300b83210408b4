// One step of a script ({text, call}), in each dialect: as a whole reply, and as the events of a stream.

import { randomUUID } from "node:crypto";

const [INPUT, OUTPUT] = [11, 7];

const pieces = (text) => text.match(/.{1,5}/gsu) ?? [];
const id = (prefix) => prefix + randomUUID().replaceAll("-", "");
const named = (event) => `event: ${event.type}\ndata: ${JSON.stringify(event)}\n\n`;

function chat({ text, call }, request) {
  const head = { id: id("chatcmpl-"), created: 1, model: request.model };
  const usage = { prompt_tokens: INPUT, completion_tokens: OUTPUT, total_tokens: INPUT + OUTPUT };
  const finish_reason = call ? "tool_calls" : "stop";
  const toolCall = call && { id: id("call_"), type: "function", function: call };
  const message = { role: "assistant", content: text ?? null, tool_calls: call && [toolCall] };
  const deltas = [{ role: "assistant", content: "" }, ...pieces(text ?? "").map((content) => ({ content }))];
  if (call) {
    deltas.push({ tool_calls: [{ index: 0, ...toolCall, function: { name: call.name, arguments: "" } }] });
    for (const piece of pieces(call.arguments)) {
      deltas.push({ tool_calls: [{ index: 0, function: { arguments: piece } }] });
    }
  }
  const chunks = deltas.map((delta) => ({ choices: [{ index: 0, delta, finish_reason: null }] }));
  chunks.push({ choices: [{ index: 0, delta: {}, finish_reason }] });
  if (request.stream_options?.include_usage) chunks.push({ choices: [], usage });
  const data = chunks.map((chunk) => JSON.stringify({ ...head, object: "chat.completion.chunk", ...chunk }));
  return {
    whole: { ...head, object: "chat.completion", choices: [{ index: 0, message, finish_reason }], usage },
    events: [...data, "[DONE]"].map((line) => `data: ${line}\n\n`),
  };
}

function responses({ text, call }, request) {
  const [output, events] = [[], []];
  const addItem = (item, empty, inner) => {
    const output_index = output.push(item) - 1;
    events.push(
      { type: "response.output_item.added", output_index, item: { ...item, ...empty, status: "in_progress" } },
      ...inner.map((event) => ({ ...event, item_id: item.id, output_index })),
      { type: "response.output_item.done", output_index, item },
    );
  };
  if (text) {
    const part = { type: "output_text", text, annotations: [] };
    const inner = [
      { type: "response.content_part.added", part: { ...part, text: "" } },
      ...pieces(text).map((delta) => ({ type: "response.output_text.delta", delta, logprobs: [] })),
      { type: "response.output_text.done", text, logprobs: [] },
      { type: "response.content_part.done", part },
    ].map((event) => ({ ...event, content_index: 0 }));
    const item = { id: id("msg_"), type: "message", role: "assistant", status: "completed", content: [part] };
    addItem(item, { content: [] }, inner);
  }
  if (call) {
    const item = { id: id("fc_"), type: "function_call", call_id: id("call_"), status: "completed", ...call };
    addItem(item, { arguments: "" }, [
      ...pieces(call.arguments).map((delta) => ({ type: "response.function_call_arguments.delta", delta })),
      { type: "response.function_call_arguments.done", ...call },
    ]);
  }
  const head = { id: id("resp_"), object: "response", created_at: 1, model: request.model };
  const usage = { input_tokens: INPUT, output_tokens: OUTPUT, total_tokens: INPUT + OUTPUT };
  const whole = { ...head, status: "completed", output, usage };
  events.unshift({ type: "response.created", response: { ...head, status: "in_progress", output: [] } });
  events.push({ type: "response.completed", response: whole });
  return { whole, events: events.map((event, sequence_number) => named({ ...event, sequence_number })) };
}

function messages({ text, call }, request) {
  const [content, events] = [[], []];
  const addBlock = (block, empty, deltas) => {
    const index = content.push(block) - 1;
    events.push(
      { type: "content_block_start", index, content_block: { ...block, ...empty } },
      ...deltas.map((delta) => ({ type: "content_block_delta", index, delta })),
      { type: "content_block_stop", index },
    );
  };
  if (text) {
    const deltas = pieces(text).map((piece) => ({ type: "text_delta", text: piece }));
    addBlock({ type: "text", text }, { text: "" }, deltas);
  }
  if (call) {
    // Only a stream can carry input that is not JSON.
    const input = request.stream ? {} : JSON.parse(call.arguments);
    const deltas = pieces(call.arguments).map((partial_json) => ({ type: "input_json_delta", partial_json }));
    addBlock({ type: "tool_use", id: id("toolu_"), name: call.name, input }, {}, deltas);
  }
  const head = { id: id("msg_"), type: "message", role: "assistant", model: request.model };
  const stop = { stop_reason: call ? "tool_use" : "end_turn", stop_sequence: null };
  const opening = { ...head, content: [], stop_reason: null, usage: { input_tokens: INPUT, output_tokens: 1 } };
  events.unshift({ type: "message_start", message: opening }, { type: "ping" });
  events.push({ type: "message_delta", delta: stop, usage: { output_tokens: OUTPUT } }, { type: "message_stop" });
  return {
    whole: { ...head, content, ...stop, usage: { input_tokens: INPUT, output_tokens: OUTPUT } },
    events: events.map(named),
  };
}

export const ROUTES = {
  "/v1/chat/completions": chat,
  "/v1/responses": responses,
  "/v1/messages": messages,
  "/v1/messages/count_tokens": () => ({ whole: { input_tokens: INPUT } }),
};
