//! `outrigger bench`.

mod report;

use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use http_body_util::BodyExt;
use report::{Report, Sample};
use serde_json::json;
use tokio::time::{Instant, timeout};

use super::direct::{self, Direct};
use super::terminal::{print, progress_bar, tell};
use super::{Exit, Stop};
use crate::config::Sources;
use crate::dialect::{self, CHAT, Progress, ReplyKind, Signal, models, sse};
use crate::json::Node;
use crate::upstream::ReplyBody;

const EXAMPLES: &str = "\
Examples:
  outrigger bench --url http://127.0.0.1:8484/v1 --model gpt-4.1-mini
  outrigger bench --url https://relay.example/v1 --key-env RELAY_KEY --requests 100 --concurrency 10 --format json";
const USUAL_KEY_VARIABLE: &str = "OPENAI_API_KEY";
const PROMPT: &str = "Count from 1 to 30, with a space between the numbers.";
const TIMEOUT: Duration = Duration::from_secs(120);
const MAX_EVENT: usize = 1 << 20;

/// Measure an OpenAI-compatible endpoint with short streamed calls, which may cost money
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// The endpoint's base URL
    #[arg(long)]
    url: String,
    /// The model to call [default: the first that the endpoint lists]
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// How many calls to make
    #[arg(long, default_value_t = 10, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    requests: u32,
    /// How many to have under way at once
    #[arg(long, default_value_t = 2, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=10_000))]
    concurrency: u32,
    /// The most tokens in each answer
    #[arg(long, default_value_t = 64, value_name = "N")]
    max_tokens: u32,
    /// The environment variable that holds the key
    #[arg(long, default_value = USUAL_KEY_VARIABLE, value_name = "NAME")]
    key_env: String,
    /// The form of the report
    #[arg(long, default_value = "table", ignore_case = true)]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Json,
}

pub async fn run(arguments: Arguments, sources: &Sources) -> Exit {
    let upstream = direct::upstream_at(&arguments.url)?;
    let direct = Direct { upstream: &upstream, key: sources.variable(&arguments.key_env), anthropic: false };
    // Do not print the name, since people often pass the key itself by mistake.
    if direct.key.is_none() && arguments.key_env != USUAL_KEY_VARIABLE {
        tell(
            "warning: `--key-env` names no variable that is set, so no key is sent; export the key, and give its name",
        );
    }
    let model = match arguments.model {
        Some(model) => model,
        None => first_model(direct).await.map_err(Stop::Failed)?,
    };
    let caller =
        Caller { direct, model: &model, max_tokens: arguments.max_tokens, uses_new_name: AtomicBool::new(false) };
    let (bar, began) = (progress_bar(arguments.requests as usize, "Calling"), Instant::now());
    let calls = stream::iter(0..arguments.requests).map(async |_| {
        let result = timeout(TIMEOUT, caller.call())
            .await
            .unwrap_or_else(|_| Err(format!("no whole answer within {TIMEOUT:?}")));
        bar.inc(1);
        result
    });
    let results: Vec<_> = calls.buffer_unordered(arguments.concurrency as usize).collect().await;
    drop(bar);
    let report = Report::new(upstream.settings.url.to_string(), model.clone(), results, began.elapsed());
    let text = match arguments.format {
        Format::Table => report.table(),
        Format::Json => serde_json::to_string_pretty(&report).map_err(Stop::failed)? + "\n",
    };
    print(text.as_bytes())?;
    Ok(if report.succeeded > 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn first_model(direct: Direct<'_>) -> Result<String, String> {
    let (status, list) = direct.model_list().await?;
    let first = models::names(&list).next().map(String::from);
    let hint = match status.as_u16() {
        401 | 403 => format!("put its key in `{USUAL_KEY_VARIABLE}`, or in the variable that `--key-env` names"),
        _ => "name a model with `--model`".into(),
    };
    first.ok_or_else(|| format!("the endpoint lists no model ({status}: {})\nhint: {hint}", direct.quote(&list)))
}

struct Caller<'a> {
    direct: Direct<'a>,
    model: &'a str,
    max_tokens: u32,
    /// The model wants `max_completion_tokens` in place of `max_tokens`.
    uses_new_name: AtomicBool,
}

impl Caller<'_> {
    async fn call(&self) -> Result<Sample, String> {
        loop {
            let uses_new_name = self.uses_new_name.load(Ordering::Relaxed);
            let body = json!({
                "model": self.model,
                "messages": [{"role": "user", "content": PROMPT}],
                if uses_new_name { "max_completion_tokens" } else { "max_tokens" }: self.max_tokens,
                "stream": true,
                "stream_options": {"include_usage": true},
            });
            let began = Instant::now();
            let response = self.direct.send("/chat/completions", None, Some(body.to_string())).await?;
            let status = response.status();
            if status.is_success() {
                return self.read(response.into_body(), began).await;
            }
            let said = self.direct.quote(&direct::whole(response).await?);
            if uses_new_name || !said.contains("max_completion_tokens") {
                return Err(format!("{status}: {said}"));
            }
            self.uses_new_name.store(true, Ordering::Relaxed);
        }
    }

    async fn read(&self, mut body: ReplyBody, began: Instant) -> Result<Sample, String> {
        let (mut framer, mut progress) = (sse::Framer::default(), Progress::default());
        let (mut first_token, mut pieces) = (None, 0);
        while let Some(Ok(frame)) = body.frame().await.filter(|_| framer.partial_len() < MAX_EVENT) {
            for event in sse::events(&framer.push(frame.into_data().unwrap_or_default())) {
                match CHAT.read_event(Node::new(&event.data), &mut progress) {
                    Signal::Error => return Err(format!("an error in the stream: {}", self.direct.quote(&event.data))),
                    Signal::Text => (first_token, pieces) = (first_token.or(Some(began.elapsed())), pieces + 1),
                    _ => {}
                }
            }
        }
        let usage = match dialect::read_whole(CHAT, dialect::Kind::Chat, &framer.take_partial()) {
            _ if progress.finished => progress.usage,
            // The endpoint does not stream.
            ReplyKind::Answer(Some(usage)) => Some(usage),
            _ => return Err("the reply stopped short, or was no answer".into()),
        };
        let latency = began.elapsed();
        Ok(Sample {
            latency,
            first_token: first_token.unwrap_or(latency),
            output_tokens: usage.map_or(pieces, |usage| usage.output),
        })
    }
}
