//! One module for each layer of the stack. `stack.rs` gives their order.

pub mod access;
pub mod adapt;
pub mod budget;
pub mod context;
pub mod documents;
pub mod forward;
pub mod idempotency;
pub mod keep_alive;
pub mod limit;
pub mod meter;
pub mod observe;
pub mod retry;
pub mod route;
pub mod support;
#[cfg(test)]
mod testing;
pub mod tool_guard;
pub mod translate;
