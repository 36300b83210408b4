//! When a retry that waits for an earlier call makes a second call beside it.
//!
//! The earlier call may be slow or may hang, and only time tells. So the first retry gives it most of its own timeout,
//! and the next retry gives it none.

use tokio::time::{Instant, sleep};

use crate::call::Call;

/// How much of its timeout the first retry spends on the earlier call alone.
const WAITING_SHARE: f64 = 0.8;

/// Completes when `call` should be sent, if ever. `timeouts` counts the attempts that timed out on the earlier call.
pub async fn due(call: &Call, timeouts: u32) {
    match (timeouts, call.request.gives_up_at) {
        (2.., _) => {}
        (_, Some(limit)) => sleep(limit.saturating_duration_since(Instant::now()).mul_f64(WAITING_SHARE)).await,
        (_, None) => std::future::pending().await,
    }
    if !call.request.is_awaited() || !call.may_resend() {
        std::future::pending().await
    }
}
