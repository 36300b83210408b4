//! The MCP gateway: offers the configured servers at `/mcp/NAME` and `/mcp`, and guards each tool call.
//!
//! Towards clients, `hub` takes the HTTP request, `front` speaks the protocol and `route` picks the server. Towards
//! servers, `server` keeps one `link` alive, to a `child` or a `remote`, which all clients share. A tool call runs
//! through `call`.

mod call;
mod catalog;
mod child;
mod client;
mod fault;
mod front;
mod hub;
mod idempotency;
mod journal;
mod link;
mod notices;
mod questions;
mod remote;
mod route;
mod server;
mod sessions;
mod settings;
mod shrink;
mod switchboard;
#[cfg(test)]
mod tests;

pub use client::Caller;
pub use hub::Hub;
pub use journal::Execution;
pub use settings::{Settings, Transport};
