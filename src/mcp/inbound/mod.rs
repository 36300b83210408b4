//! The gateway as an MCP server: `endpoint` takes the HTTP request, `handler` speaks the protocol, and `route` picks
//! one of the configured servers.

mod endpoint;
mod handler;
pub mod questions;
pub mod route;
pub mod sessions;
