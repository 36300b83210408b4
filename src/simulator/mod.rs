//! The simulated provider behind `outrigger demo`, and the traffic sent to it.
//!
//! It shares no code with the gateway, so that the two cannot share a bug in an API format. The end-to-end tests build
//! their scripted provider from `server.rs` and `wire.rs`, which therefore import nothing from the crate.

mod arguments;
mod model;
mod prompt;
mod provider;
mod quote;
pub mod server;
mod traffic;
pub mod wire;

pub use provider::start;
pub use traffic::send_traffic;
