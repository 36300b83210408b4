//! The gateway as an MCP client. A `pool` has a `server` for each client, which keeps one `link` alive, to a `child`
//! process or a `remote` server.

pub mod catalog;
mod child;
pub mod dispatch;
pub mod link;
pub mod pool;
mod post;
pub mod remote;
pub mod server;
mod stderr;
pub mod subscriptions;
mod task_tools;
mod wire;
