//! The gate on a paused clock, and the controller in a `simulation`.

mod announced;
mod bounds;
mod order;
mod pools;
mod refusals;
mod simulation;
mod tokens;
mod waiting;

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use http::HeaderMap;
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use super::*;
use crate::units::Usage;

/// The defaults of an upstream with no limit configured.
fn unlimited() -> Limits {
    Limits {
        per_second: None,
        burst: None,
        tpm: None,
        concurrency: None,
        max_queue: 10_000,
        base_delay: Duration::from_secs(1),
        max_delay: Duration::from_secs(30),
    }
}

fn gate(limits: Limits) -> Arc<Gate> {
    Gate::new(limits, Vec::new())
}

fn one_at_a_time() -> Limits {
    Limits { concurrency: Some(1), ..unlimited() }
}

fn spaced(per_second: f64) -> Limits {
    Limits { per_second: Some(per_second), burst: Some(1), ..unlimited() }
}

fn key(number: u32) -> KeyId {
    u128::from(number).to_le_bytes()
}

fn secs(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

/// Lets every task that can run do so.
async fn settle() {
    sleep(Duration::from_millis(1)).await;
}

#[track_caller]
fn assert_near(actual: Seconds, expected: Seconds) {
    assert!((actual - expected).abs() < 0.02, "{actual} s instead of {expected} s");
}

fn throttled(retry_after: Seconds) -> Feedback {
    Feedback::Throttled { retry_after: Some(secs(retry_after)) }
}

fn answer(mut permit: Permit, answer: Feedback) -> KeyAdvice {
    permit.answered(answer, &HeaderMap::new())
}

#[derive(Clone, Copy)]
enum Via {
    Own(u32),
    Conversation(u64),
    Pinned(u64),
}

/// A request that owns its parts. A copy has the same ticket, and so is the same call.
#[derive(Clone)]
struct Ask {
    ticket: Ticket,
    model: String,
    agent: String,
    priority: Priority,
    via: Via,
    tokens: Estimate,
    max_wait: Seconds,
}

fn ask() -> Ask {
    Ask {
        ticket: Ticket::next(),
        model: "large".into(),
        agent: "default".into(),
        priority: Priority::Normal,
        via: Via::Conversation(0),
        tokens: Estimate::default(),
        max_wait: 600.0,
    }
}

impl Ask {
    fn model(self, model: &str) -> Self {
        Self { model: model.into(), ..self }
    }

    fn agent(self, agent: &str) -> Self {
        Self { agent: agent.into(), ..self }
    }

    fn priority(self, priority: Priority) -> Self {
        Self { priority, ..self }
    }

    fn via(self, via: Via) -> Self {
        Self { via, ..self }
    }

    fn tokens(self, input: u64, output: u64) -> Self {
        Self { tokens: Estimate { input, output }, ..self }
    }

    fn max_wait(self, max_wait: Seconds) -> Self {
        Self { max_wait, ..self }
    }

    async fn admit(&self, gate: &Arc<Gate>) -> Result<Permit, Refusal> {
        let request = Request {
            ticket: self.ticket,
            model: &self.model,
            agent: &self.agent,
            priority: self.priority,
            choice: match self.via {
                Via::Own(number) => Choice::Own(key(number)),
                Via::Conversation(conversation) => Choice::Any { conversation },
                Via::Pinned(number) => Choice::Pinned(number),
            },
            tokens: &|| self.tokens,
            size: self.tokens.input,
            deadline: Instant::now() + secs(self.max_wait),
        };
        gate.admit(&request).await
    }

    /// None if the call would have to wait, in which case it leaves.
    fn at_once(&self, gate: &Arc<Gate>) -> Option<Result<Permit, Refusal>> {
        self.admit(gate).now_or_never()
    }

    #[track_caller]
    fn go(&self, gate: &Arc<Gate>) -> Permit {
        self.at_once(gate).expect("the call should not wait").unwrap()
    }

    /// How long the call waits.
    async fn wait(&self, gate: &Arc<Gate>) -> Seconds {
        let began = Instant::now();
        self.admit(gate).await.unwrap();
        began.elapsed().as_secs_f64()
    }

    fn spawn(self, gate: &Arc<Gate>) -> JoinHandle<Result<Permit, Refusal>> {
        let gate = Arc::clone(gate);
        tokio::spawn(async move { self.admit(&gate).await })
    }
}

/// Calls that queue in the order they are added, and are accepted as soon as they are admitted.
struct Crowd {
    gate: Arc<Gate>,
    began: Instant,
    served: Arc<Mutex<Vec<(String, Seconds)>>>,
    tasks: Vec<JoinHandle<()>>,
}

impl Crowd {
    fn new(gate: &Arc<Gate>) -> Self {
        Self { gate: Arc::clone(gate), began: Instant::now(), served: Arc::default(), tasks: Vec::new() }
    }

    fn join(&mut self, name: impl ToString, ask: Ask) {
        let (gate, began, served, name) = (self.gate.clone(), self.began, self.served.clone(), name.to_string());
        self.tasks.push(tokio::spawn(async move {
            let permit = ask.admit(&gate).await.unwrap();
            served.lock().push((name, began.elapsed().as_secs_f64()));
            answer(permit, Feedback::Accepted);
        }));
    }

    /// Which calls were admitted, and when.
    async fn served(self) -> (Vec<String>, Vec<Seconds>) {
        for task in self.tasks {
            task.await.unwrap();
        }
        self.served.lock().drain(..).unzip()
    }

    /// Lets everyone queue behind `blocker`, then gives the order in which they go.
    async fn order_after(self, blocker: Permit) -> Vec<String> {
        settle().await;
        drop(blocker);
        self.served().await.0
    }
}
