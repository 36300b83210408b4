//! Outrigger, an LLM gateway sidecar. `docs/architecture.md` follows a request through these modules.
//!
//! What is public here serves the binary, the tests and the fuzzer. It is no API, and may change in any release.

mod call;
mod cli;
mod compress;
mod config;
mod console;
mod conversation;
mod cost;
mod dialect;
mod documents;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod headers;
mod json;
mod layers;
mod mcp;
mod pacing;
mod providers;
mod runtime;
mod schema;
mod server;
mod simulator;
mod stack;
mod store;
mod telemetry;
mod units;
mod upstream;

/// The parts of a mock provider, for the end-to-end tests.
pub mod mock {
    pub use crate::simulator::{server, wire};
}

pub fn main() -> std::process::ExitCode {
    drop(upstream::tls_provider().install_default());
    cli::main()
}
