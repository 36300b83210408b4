//! A simulated provider with realistic problems: an unadvertised rate limit, a small context window, and failures.

use std::collections::{HashMap, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, header};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::prompt::Prompt;
use super::server::{self, Reply, Step};
use super::wire::Dialect;
use super::{model, traffic};

const WINDOW: usize = 32_000;
/// For each key and model: five calls a second, and ten at once.
const CALL_INTERVAL: Duration = Duration::from_millis(200);
const BURST: u32 = 10;
// Failures are injected by count rather than at random, so that each shows in the first seconds of a demo.
const FAILS_EVERY: u64 = 17;
const CUTS_EVERY: u64 = 23;
const BOTCHES_EVERY: u64 = 3;
/// The one model with outages: it is down for the first third of each minute, counted from its first call.
pub const FLAKY_MODEL: &str = "unsteady-preview";
const OUTAGE_SECONDS: u64 = 20;
const REMEMBERED_FAILURES: usize = 1000;
const MODELS: [&str; 4] = ["gpt-4.1-mini", "gpt-4.1", "claude-sonnet-4-5", "deepseek-v3.2"];

/// Serves on the calling runtime until the process ends.
pub async fn start() -> std::io::Result<SocketAddr> {
    let state = Arc::new(Mutex::new(State::default()));
    server::serve(move |request| {
        let state = state.clone();
        async move {
            // Reading a long document takes a while.
            let reply = tokio::task::spawn_blocking(move || respond(&state, &request)).await;
            let reply = reply.unwrap_or_else(|_| refusal(Dialect::Chat, 500, "server_error", "it could not answer"));
            sleep(Duration::from_millis(if reply.status.is_success() { fastrand::u64(60..300) } else { 20 })).await;
            reply.header("x-request-id", &format!("sim_{:016x}", fastrand::u64(..)))
        }
    })
    .await
}

#[derive(Default)]
struct State {
    /// By key and model: when the rate limit's bucket will be full again.
    busy_until: HashMap<u64, Instant>,
    /// Requests that have failed once. Their retries are not failed again.
    failed: VecDeque<u64>,
    first_outage: Option<Instant>,
    admitted: u64,
    own_streams: u64,
    tool_calls: u64,
}

impl State {
    /// The call's serial number, if the rate limit lets it in.
    fn admit(&mut self, account: u64, now: Instant) -> Option<u64> {
        self.busy_until.retain(|_, until| *until > now);
        let until = self.busy_until.entry(account).or_insert(now);
        (*until + CALL_INTERVAL <= now + CALL_INTERVAL * BURST).then(|| {
            *until += CALL_INTERVAL;
            advance(&mut self.admitted)
        })
    }

    fn is_down(&mut self, model: &str, now: Instant) -> bool {
        model == FLAKY_MODEL && (now - *self.first_outage.get_or_insert(now)).as_secs() % 60 < OUTAGE_SECONDS
    }

    fn fails(&mut self, serial: u64, request: u64) -> bool {
        let fails = serial % FAILS_EVERY == 3 && !self.failed.contains(&request);
        if fails {
            self.failed.truncate(REMEMBERED_FAILURES);
            self.failed.push_front(request);
        }
        fails
    }
}

fn respond(state: &Mutex<State>, request: &Request<Bytes>) -> Reply {
    let path = request.uri().path();
    let body = serde_json::from_slice(request.body()).ok().filter(Value::is_object);
    let errors = if request.headers().contains_key("anthropic-version") { Dialect::Anthropic } else { Dialect::Chat };
    match (request.method(), path, Dialect::of(path), body) {
        (&Method::GET, "/v1/models", ..) => {
            Reply::json(200, &json!({"object": "list", "data": MODELS.map(listed), "has_more": false}))
        }
        (&Method::GET, ..) if let Some(name) = path.strip_prefix("/v1/models/") => Reply::json(200, &listed(name)),
        (&Method::POST, "/v1/messages/count_tokens" | "/v1/responses/input_tokens", _, Some(body)) => {
            Reply::json(200, &json!({"input_tokens": Prompt::read(&body).tokens}))
        }
        (&Method::POST, _, Some(dialect), Some(body)) => generate(state, request, dialect, &body),
        (&Method::POST, _, Some(dialect), None) => refusal(dialect, 400, "invalid_json", "send a JSON object"),
        _ => refusal(errors, 404, "unknown_url", "it serves Chat Completions, Responses, Messages and the model list"),
    }
}

fn generate(state: &Mutex<State>, request: &Request<Bytes>, dialect: Dialect, body: &Value) -> Reply {
    let (headers, model) = (request.headers(), body["model"].as_str().unwrap_or(MODELS[0]));
    if state.lock().is_down(model, Instant::now()) {
        return refusal(dialect, 503, "model_unavailable", "this model is down for now");
    }
    let key = headers.get(header::AUTHORIZATION).or(headers.get("x-api-key"));
    let Some(serial) = state.lock().admit(hash((key, model)), Instant::now()) else {
        return refusal(dialect, 429, "rate_limit_exceeded", "too many requests").header("retry-after", "0");
    };
    let fingerprint = hash(request.body());
    if state.lock().fails(serial, fingerprint) {
        return failure(dialect, serial / FAILS_EVERY);
    }
    let prompt = Prompt::read(body);
    if prompt.tokens > WINDOW {
        return Reply::json(400, &dialect.overflow(prompt.tokens, WINDOW));
    }
    let mut answer = model::answer(&prompt);
    (answer.serial, answer.model) = (serial, model.to_owned());
    if let Some(call) = answer.calls.first_mut().filter(|_| !prompt.is_correction) {
        let count = advance(&mut state.lock().tool_calls);
        // With history stored upstream the gateway cannot ask for a correction, so the mistake must be repairable.
        let is_stored = !body["previous_response_id"].is_null() || !body["conversation"].is_null();
        if count.is_multiple_of(BOTCHES_EVERY) {
            model::corrupt_call(call, &prompt, is_stored || count.is_multiple_of(2));
        }
    }
    if body["stream"] != true {
        return Reply::json(200, &answer.document(dialect));
    }
    let pause = || Step::Wait(Box::pin(async { sleep(Duration::from_millis(15)).await }));
    let events = dialect.frame(&answer.events(dialect, body));
    let mut steps: Vec<_> = events.into_iter().flat_map(|event| [pause(), Step::Send(event.into())]).collect();
    // A broken stream cannot be retried, so only the demo's own traffic gets one.
    let is_own = headers.get(header::USER_AGENT).is_some_and(|agent| agent == traffic::USER_AGENT);
    if is_own && advance(&mut state.lock().own_streams).is_multiple_of(CUTS_EVERY) {
        steps.insert(steps.len() / 2, Step::Cut);
    }
    Reply::stream(steps)
}

fn failure(dialect: Dialect, turn: u64) -> Reply {
    match turn % 3 {
        0 => refusal(dialect, 500, "server_error", "something went wrong"),
        1 => refusal(dialect, if dialect == Dialect::Anthropic { 529 } else { 503 }, "overloaded", "overloaded"),
        _ => Reply::new(200, "text/html", vec![Step::Send("<html>The simulated relay is busy.</html>".into())]),
    }
}

fn refusal(dialect: Dialect, status: u16, code: &str, reason: &str) -> Reply {
    Reply::json(status, &dialect.error(status, code, &format!("Simulated provider: {reason}.")))
}

/// A model list entry, with the fields of both OpenAI's format and Anthropic's.
fn listed(name: &str) -> Value {
    json!({
        "id": name, "object": "model", "created": 0, "owned_by": "simulated",
        "type": "model", "display_name": format!("{name} (simulated)"), "created_at": "1970-01-01T00:00:00Z",
    })
}

fn advance(counter: &mut u64) -> u64 {
    *counter += 1;
    *counter
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_account_has_a_burst_and_then_a_rate() {
        let (mut state, start) = (State::default(), Instant::now());
        let mut admitted = |account, now| (0..100).filter_map(|_| state.admit(account, now)).count();
        assert_eq!([admitted(1, start), admitted(2, start), admitted(1, start + Duration::from_secs(1))], [10, 10, 5]);
    }

    #[test]
    fn one_model_has_outages_and_recovers_from_each() {
        let (mut state, start) = (State::default(), Instant::now());
        let mut is_down = |model, seconds| state.is_down(model, start + Duration::from_secs(seconds));
        assert_eq!([0, 19, 20, 59, 60].map(|at| is_down(FLAKY_MODEL, at)), [true, true, false, false, true]);
        assert!(!is_down(MODELS[0], 0));
    }

    #[test]
    fn an_overflow_is_refused_in_the_words_of_its_dialect() {
        let said = ["maximum context length is 32000", "exceeds the context window", "prompt is too long"];
        for (dialect, words) in Dialect::ALL.into_iter().zip(said) {
            let body = json!({"messages": [{"role": "user", "content": "word".repeat(WINDOW)}]}).to_string();
            let reply = respond(&Mutex::default(), &Request::post(dialect.path()).body(body.into()).unwrap());
            let [Step::Send(body)] = &reply.steps[..] else { panic!("an error is sent whole") };
            assert!(reply.status == 400 && str::from_utf8(body).unwrap().contains(words), "{body:?}");
        }
    }

    #[test]
    fn a_users_own_streams_are_never_cut() {
        let cuts = |agent: &str| {
            let state = Mutex::default();
            let replies = (0..100).map(|model| {
                let body = json!({"model": model.to_string(), "stream": true, "input": "Hello?"}).to_string();
                let request = Request::post(Dialect::Responses.path()).header(header::USER_AGENT, agent);
                respond(&state, &request.body(body.into()).unwrap())
            });
            replies.flat_map(|reply| reply.steps).filter(|step| matches!(step, Step::Cut)).count()
        };
        assert_eq!([cuts("OpenAI/Python"), cuts(traffic::USER_AGENT)], [0, 4]);
    }

    #[test]
    fn no_request_fails_twice() {
        let mut state = State::default();
        assert_eq!((1..1000).filter(|serial| state.fails(*serial, 7)).count(), 1);
    }
}
