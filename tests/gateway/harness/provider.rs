//! A provider that follows a script, and remembers what it was sent.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, Request};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::server::{self, Reply, Step};
use super::wire::{Completion, Dialect, ToolCall, Usage};
use super::{eventually, patiently};

pub type Habit = fn(&Seen) -> Reply;

pub struct Provider {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
}

struct State {
    seen: Vec<Arc<Seen>>,
    script: VecDeque<Turn>,
    habit: Box<dyn Fn(&Seen) -> Reply + Send>,
}

pub enum Turn {
    Fixed(Reply),
    /// In the form that the request asks for.
    Completion(Completion),
}

impl From<Reply> for Turn {
    fn from(reply: Reply) -> Self {
        Self::Fixed(reply)
    }
}

impl From<Completion> for Turn {
    fn from(answer: Completion) -> Self {
        Self::Completion(answer)
    }
}

impl Provider {
    pub async fn start() -> Self {
        let state = State { seen: Vec::new(), script: VecDeque::new(), habit: Box::new(Seen::usual_reply) };
        let state = Arc::new(Mutex::new(state));
        let shared = state.clone();
        let serving = server::serve(move |request| {
            let mut reply = shared.lock().respond(request);
            async move {
                // A reply that begins with a wait holds back its headers too.
                if let Some(Step::Wait(event)) = reply.steps.first_mut() {
                    event.await;
                    reply.steps.remove(0);
                }
                reply
            }
        });
        Self { address: serving.await.unwrap(), state }
    }

    pub fn url(&self) -> String {
        format!("http://{}/v1", self.address)
    }

    /// Adds one reply to the script.
    pub fn then(&self, turn: impl Into<Turn>) -> &Self {
        self.state.lock().script.push_back(turn.into());
        self
    }

    /// What to do whenever the script is empty.
    pub fn always(&self, habit: impl Fn(&Seen) -> Reply + Send + 'static) {
        self.state.lock().habit = Box::new(habit);
    }

    pub fn seen(&self) -> Vec<Arc<Seen>> {
        self.state.lock().seen.clone()
    }

    pub fn count(&self) -> usize {
        self.state.lock().seen.len()
    }

    #[track_caller]
    pub fn last(&self) -> Arc<Seen> {
        self.seen().pop().expect("no request reached the provider")
    }

    pub async fn until_count(&self, count: usize) {
        eventually("a request to reach the provider", async || self.count() >= count).await;
    }
}

impl State {
    fn respond(&mut self, request: Request<Bytes>) -> Reply {
        let (head, body) = request.into_parts();
        let seen = Arc::new(Seen {
            number: self.seen.len() + 1,
            line: format!("{} {}", head.method, head.uri),
            dialect: Dialect::of(head.uri.path()).unwrap_or(Dialect::Chat),
            headers: head.headers,
            json: serde_json::from_slice(&body).unwrap_or_default(),
            body,
        });
        self.seen.push(seen.clone());
        match self.script.pop_front() {
            Some(Turn::Fixed(reply)) => reply,
            Some(Turn::Completion(answer)) => seen.reply(&answer),
            None => (self.habit)(&seen),
        }
    }
}

/// A request as it reached the provider.
pub struct Seen {
    /// From 1.
    pub number: usize,
    /// The method and the target.
    pub line: String,
    pub dialect: Dialect,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub json: Value,
}

impl Seen {
    /// Empty if it is absent.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    pub fn reply(&self, answer: &Completion) -> Reply {
        if self.json["stream"] == true {
            stream(self.dialect.frame(&answer.events(self.dialect, &self.json)))
        } else {
            Reply::json(200, &answer.document(self.dialect))
        }
    }

    /// An answer that no other request gets.
    pub fn usual_reply(&self) -> Reply {
        self.reply(&saying(&format!("Completion {}.", self.number)))
    }
}

/// It uses 100 tokens of input and 20 of output.
pub fn saying(text: &str) -> Completion {
    let usage = Usage { input: 100, cached: 0, output: 20 };
    Completion { model: "m".into(), text: text.into(), usage, ..Completion::default() }
}

/// Each call is a name and its arguments.
pub fn calling(calls: &[(&str, &str)]) -> Completion {
    let calls = calls.iter().map(|&(name, arguments)| ToolCall { name: name.into(), arguments: arguments.into() });
    Completion { calls: calls.collect(), ..saying("") }
}

/// With usage, also in Chat Completions.
pub fn events(dialect: Dialect, answer: &Completion) -> Vec<String> {
    dialect.frame(&answer.events(dialect, &json!({"stream_options": {"include_usage": true}})))
}

/// Each piece is an HTTP chunk, which the gateway reads by itself.
pub fn stream(pieces: impl IntoIterator<Item = impl Into<Bytes>>) -> Reply {
    Reply::stream(pieces.into_iter().map(|piece| Step::Send(piece.into())).collect())
}

pub fn plain(status: u16, content_type: &'static str, body: impl Into<Bytes>) -> Reply {
    Reply::new(status, content_type, vec![Step::Send(body.into())])
}

pub fn refusal(status: u16, code: &str) -> Reply {
    Reply::json(status, &Dialect::Chat.error(status, code, "The provider says no."))
}

pub trait Disrupt {
    /// Breaks the connection in place of ending the body.
    fn cut(self) -> Self;

    /// Stops before the piece with index `at`, until `latch` opens.
    fn held(self, at: usize, latch: &Latch) -> Self;
}

impl Disrupt for Reply {
    fn cut(mut self) -> Self {
        self.steps.push(Step::Cut);
        self
    }

    fn held(mut self, at: usize, latch: &Latch) -> Self {
        let (opened, left) = (latch.opened.clone(), latch.left.clone().drop_guard());
        let wait = async move {
            opened.cancelled().await;
            left.disarm();
        };
        self.steps.insert(at, Step::Wait(Box::pin(wait)));
        self
    }
}

/// Keeps replies waiting for as long as a test likes.
#[derive(Clone, Default)]
pub struct Latch {
    opened: CancellationToken,
    left: CancellationToken,
}

impl Latch {
    pub fn open(&self) {
        self.opened.cancel();
    }

    pub async fn until_abandoned(&self) {
        patiently("the gateway to hang up on the provider", self.left.cancelled()).await;
    }
}
