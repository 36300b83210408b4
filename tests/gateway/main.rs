//! The binary from outside. Each test starts a gateway of its own in front of a scripted provider on loopback.

#![cfg(test)]

mod harness;

mod access;
mod commands;
mod context;
mod cost;
mod crash;
mod documents;
mod history;
mod idempotency;
mod lifecycle;
mod limits;
mod lost_calls;
mod mcp;
mod providers;
mod proxy;
mod retries;
mod routing;
mod streams;
mod telemetry;
mod tls;
mod tool_guard;
mod translate;
