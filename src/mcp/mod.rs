//! The MCP gateway: offers the configured servers at `/mcp/NAME` and `/mcp`, and guards each tool call.
//!
//! `inbound` handles the clients and `outbound` the servers. A tool call passes between them through `tool_call`.

mod client;
mod fault;
mod hub;
mod inbound;
mod notices;
mod numbers;
mod outbound;
mod secrets;
#[cfg(test)]
mod tests;
mod tool_call;
mod tool_schema;

pub use client::Caller;
pub use hub::Hub;
pub use tool_call::journal::Execution;
