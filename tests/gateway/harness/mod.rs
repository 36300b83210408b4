//! A gateway process, the provider behind it and a caller in front of it.

mod caller;
mod gateway;
mod provider;
mod received;

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

pub use futures_util::future::join_all;
use outrigger::mock::{server, wire};
pub use serde_json::{Value, json};
use tokio::net::TcpSocket;

pub use caller::{CALLER_KEY, Caller, Outgoing, user};
pub use gateway::{Gateway, Home, Ran, signal};
pub use provider::{Disrupt, Habit, Latch, Provider, Seen, calling, events, plain, refusal, saying, stream};
pub use received::Received;
pub use server::{Reply, Step};
pub use wire::Dialect::{self, Anthropic, Chat, Responses};
pub use wire::{Completion, Usage, items, message_events, response_events, with};

/// Only a test that has already failed waits this long.
const PATIENCE: Duration = Duration::from_secs(90);

/// Every dialect, streamed and not.
pub const FORMS: [(Dialect, bool); 6] =
    [(Chat, false), (Chat, true), (Responses, false), (Responses, true), (Anthropic, false), (Anthropic, true)];

/// `settings` is TOML. Keys before its first table belong to the default upstream, `main`.
pub async fn start(settings: &str) -> (Gateway, Provider) {
    let provider = Provider::start().await;
    (Home::new(&provider.url(), settings).serve(&[]).await, provider)
}

pub async fn patiently<T>(what: &str, future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

pub async fn eventually(what: &str, mut has_happened: impl AsyncFnMut() -> bool) {
    let poll = async {
        while !has_happened().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    patiently(what, poll).await;
}

/// A port that refuses connections, and that no other test is given. A gateway may still listen on it.
pub fn reserved_port() -> (TcpSocket, SocketAddr) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is missing from: {text:.3000}");
    }
}

#[track_caller]
pub fn assert_lacks(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(!text.contains(part), "{part:?} is in: {text:.3000}");
    }
}
