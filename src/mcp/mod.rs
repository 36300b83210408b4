//! The MCP gateway: offers the configured servers at `/mcp/NAME` and `/mcp`, and guards each tool call.
//!
//! Towards clients, `endpoint` takes the HTTP request, `front` speaks the protocol and `route` picks a server of the
//! `hub`. Towards servers, a `pool` has a `server` for each client, which keeps one `link` alive, to a `child` or a
//! `remote`. A tool call runs through `call`.

mod call;
mod catalog;
mod child;
mod client;
mod endpoint;
mod fault;
mod front;
mod hub;
mod idempotency;
mod journal;
mod link;
mod notices;
mod numbers;
mod pool;
mod post;
mod questions;
mod remote;
mod route;
mod secrets;
mod server;
mod sessions;
mod shrink;
mod stderr;
mod switchboard;
mod task_tools;
#[cfg(test)]
mod tests;
mod tool_schema;
mod watchlist;
mod wire;

pub use client::Caller;
pub use hub::Hub;
