//! Outrigger, an LLM gateway sidecar. `docs/architecture.md` follows a request through these modules.

// The stack is one deeply nested future.
#![recursion_limit = "256"]

mod call;
mod cli;
mod config;
mod console;
mod context;
mod cost;
mod cpu;
mod dialect;
mod encoding;
mod json;
mod layers;
mod mcp;
mod pacing;
mod schema;
mod server;
mod simulator;
mod spans;
mod stack;
mod store;
mod telemetry;
mod upstream;
mod usage;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    drop(upstream::tls_provider().install_default());
    cli::main()
}
