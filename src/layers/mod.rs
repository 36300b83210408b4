//! One module for each layer of the stack. `stack.rs` gives their order.

pub mod budget;
pub mod context;
pub mod guard;
pub mod idempotency;
pub mod keep_alive;
pub mod limit;
pub mod meter;
pub mod observe;
pub mod retry;
pub mod route;
#[cfg(test)]
mod testing;
pub mod tool_guard;
pub mod upstream;

use http::{HeaderMap, HeaderName, header};

/// Removes the headers that concern one connection only.
fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let is_hop_by_hop = |name: &HeaderName| {
        matches!(
            name.as_str(),
            "keep-alive"
                | "transfer-encoding"
                | "te"
                | "trailer"
                | "upgrade"
                | "alt-svc"
                | "proxy-connection"
                | "proxy-authorization"
                | "proxy-authenticate"
        )
    };
    if let Some(listed) = headers.remove(header::CONNECTION).filter(|listed| listed != "keep-alive") {
        listed.to_str().unwrap_or_default().split(',').for_each(|name| drop(headers.remove(name.trim())));
    }
    while let Some(name) = headers.keys().find(|name| is_hop_by_hop(name)).cloned() {
        headers.remove(name);
    }
}
