//! Simulated agents for the demo. Each exercises one of the gateway's layers.

use std::time::Duration;

use futures_util::future::join_all;
use reqwest::{Client, RequestBuilder};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::provider::FLAKY_MODEL;
use super::wire::{Dialect, items};

pub const USER_AGENT: &str = "outrigger-demo";
const BATCH: u64 = 24;
const QUESTIONS: [&str; 4] = [
    "How do I reset my password?",
    "Where is my order?",
    "Can I change the delivery address?",
    "Which plan includes single sign-on?",
];
const CHINESE_QUESTIONS: [&str; 3] = ["如何申请退款？", "发票什么时候寄出？", "保修期有多长？"];

/// Never returns.
pub async fn send_traffic(gateway_url: String) {
    let client = Client::builder().no_proxy().user_agent(USER_AGENT).timeout(Duration::from_secs(120));
    match client.tls_certs_only([]).build() {
        Ok(client) => {
            let agents = Agents { client, url: gateway_url.trim_end_matches('/').to_owned(), run: fastrand::u32(..) };
            tokio::join!(
                every(900, |round| agents.support(round)),
                every(2000, |round| agents.support_in_chinese(round)),
                every(1500, |round| agents.review_code(round)),
                every(3000, |round| agents.translate(round)),
                every(5000, |round| agents.research(round)),
                every(15_000, |round| agents.label_batch(round)),
            );
        }
        Err(error) => tracing::warn!(%error, "the demo cannot send its own traffic"),
    }
    std::future::pending().await
}

async fn every<F: Future>(milliseconds: u64, act: impl Fn(u64) -> F) {
    for round in 0.. {
        act(round).await;
        sleep(Duration::from_millis(fastrand::u64(milliseconds / 2..milliseconds * 3 / 2))).await;
    }
}

struct Agents {
    client: Client,
    url: String,
    /// Keeps idempotency keys apart from those of an earlier demo.
    run: u32,
}

impl Agents {
    /// Interactive traffic: it streams, at a higher priority than the batch job that shares its model.
    async fn support(&self, round: u64) {
        let question = QUESTIONS[round as usize % QUESTIONS.len()];
        let body = json!({"model": "gpt-4.1-mini", "stream": true, "messages": [user(question)]});
        send(self.post("support-bot", Dialect::Chat, &body).header("x-outrigger-priority", "high")).await;
    }

    /// Sends each request twice at once, as a double click does, and then once more.
    async fn support_in_chinese(&self, round: u64) {
        let question = CHINESE_QUESTIONS[round as usize % CHINESE_QUESTIONS.len()];
        let body = json!({"model": "deepseek-v3.2", "messages": [user(question)]});
        let key = format!("ticket-{}-{round}", self.run);
        let ask = || send(self.post("客服助手", Dialect::Chat, &body).header("idempotency-key", &key));
        if round.is_multiple_of(2) {
            tokio::join!(ask(), ask());
        }
        ask().await;
    }

    /// Runs the tools that the model calls, until it answers.
    async fn review_code(&self, round: u64) {
        let tool = |name: &str, argument: &str, kind: &str| {
            let schema = json!({"type": "object", "properties": {argument: {"type": kind}}, "required": [argument]});
            json!({"name": name, "input_schema": schema})
        };
        let tools = [
            tool("fetch_diff", "pull_request", "integer"),
            tool("analyse_diff", "diff", "string"),
            tool("write_review", "findings", "string"),
        ];
        let mut messages = vec![user(&format!("Review pull request {}.", 100 + round))];
        for result in ["-retries = 3\n+retries = 30", "Thirty retries could hide an outage.", "Review posted.", ""] {
            let body = json!({"model": "claude-sonnet-4-5", "max_tokens": 1024, "tools": tools, "messages": messages});
            let reply = send(self.post("code-reviewer", Dialect::Anthropic, &body)).await;
            let Some(call) = items(&reply["content"]).find(|block| block["type"] == "tool_use") else { return };
            let result = json!({"type": "tool_result", "tool_use_id": call["id"], "content": result});
            messages.push(json!({"role": "assistant", "content": reply["content"]}));
            messages.push(json!({"role": "user", "content": [result]}));
        }
    }

    /// Calls the model that has outages, during which a fallback answers.
    async fn translate(&self, round: u64) {
        let question = format!("Translate into French: {}", QUESTIONS[round as usize % QUESTIONS.len()]);
        let body = json!({"model": FLAKY_MODEL, "messages": [user(&question)]});
        send(self.post("translator", Dialect::Chat, &body)).await;
    }

    /// Sends a tool result that is larger than the context window.
    async fn research(&self, round: u64) {
        let line = |at: u64| match at {
            1200 => format!("ERROR payment {round} failed: the card issuer timed out\n"),
            _ => {
                format!("INFO request {} from worker {} served in {} ms with status 200\n", at + round, at % 8, at % 90)
            }
        };
        let log: String = (0..2400).map(line).collect();
        let call = json!({"id": "call_1", "type": "function", "function": {"name": "read_log", "arguments": "{}"}});
        let messages = [
            user(&format!("Why has payment {round} failed?")),
            json!({"role": "assistant", "content": null, "tool_calls": [call]}),
            json!({"role": "tool", "tool_call_id": "call_1", "content": log}),
        ];
        send(self.post("log-analyst", Dialect::Chat, &json!({"model": "gpt-4.1", "messages": messages}))).await;
    }

    /// Sends more at once than the provider allows.
    async fn label_batch(&self, round: u64) {
        let label = |at| {
            let input = format!("Label review {} as positive or negative.", round * BATCH + at);
            let body = json!({"model": "gpt-4.1-mini", "input": input, "stream": at % 4 == 0});
            send(self.post("nightly-batch", Dialect::Responses, &body).header("x-outrigger-priority", "low"))
        };
        join_all((0..BATCH).map(label)).await;
    }

    fn post(&self, agent: &str, dialect: Dialect, body: &Value) -> RequestBuilder {
        let request = self.client.post(format!("{}{}", self.url, dialect.path())).body(body.to_string());
        let request = request.header("content-type", "application/json").header("x-outrigger-agent", agent.as_bytes());
        match dialect {
            Dialect::Anthropic => request.header("x-api-key", "demo").header("anthropic-version", "2023-06-01"),
            _ => request.bearer_auth("demo"),
        }
    }
}

/// The response, if it is JSON. Errors are ignored, since the gateway reports them.
async fn send(request: RequestBuilder) -> Value {
    let body = async { request.send().await?.bytes().await }.await;
    serde_json::from_slice(&body.unwrap_or_default()).unwrap_or_default()
}

fn user(text: &str) -> Value {
    json!({"role": "user", "content": text})
}
