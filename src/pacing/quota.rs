//! A key's configured request rate, enforced with governor.

use std::num::NonZeroU32;
use std::time::Duration;

use governor::clock::Clock;
use governor::middleware::NoOpMiddleware;
use governor::state::{InMemoryState, NotKeyed};
use governor::{Quota, RateLimiter};
use tokio::time::Instant;

use super::{Limits, Seconds};

const YEAR: Seconds = 365.0 * 86_400.0;

/// Governor's own clock would ignore tokio's paused time in tests.
struct TokioClock(Instant);

impl Clock for TokioClock {
    type Instant = Duration;

    fn now(&self) -> Duration {
        self.0.elapsed()
    }
}

pub struct Rate {
    quota: Quota,
    limiter: RateLimiter<NotKeyed, InMemoryState, TokioClock, NoOpMiddleware<Duration>>,
    /// Governor cannot be checked without consuming quota, so its last "not until" is cached.
    not_until: Seconds,
}

impl Rate {
    /// A new limiter starts with its full burst, unless the one that it replaces had no quota left.
    pub fn configure(old: Option<Box<Self>>, limits: &Limits, now: Seconds) -> Option<Box<Self>> {
        let quota = quota(limits)?;
        if old.as_ref().is_some_and(|old| old.quota == quota) {
            return old;
        }
        let limiter = RateLimiter::direct_with_clock(quota, TokioClock(Instant::now()));
        if old.is_some_and(|old| old.limiter.check().is_err()) {
            let _emptied = limiter.check_n(quota.burst_size());
        }
        Some(Box::new(Self { quota, limiter, not_until: now }))
    }

    /// Takes quota for one call, or returns when it will be available.
    pub fn take(&mut self, now: Seconds) -> Seconds {
        if self.not_until <= now
            && let Err(refusal) = self.limiter.check()
        {
            self.not_until = now + refusal.wait_time_from(self.limiter.clock().now()).as_secs_f64().max(1e-6);
        }
        self.not_until
    }

    pub fn not_until(&self) -> Seconds {
        self.not_until
    }

    pub fn per_second(&self) -> f64 {
        self.quota.replenish_interval().as_secs_f64().recip()
    }

    /// How long a full burst takes to refill.
    pub fn memory(&self) -> Seconds {
        self.quota.burst_size_replenished_in().as_secs_f64()
    }
}

fn quota(limits: &Limits) -> Option<Quota> {
    let per_second = limits.per_second.filter(|rate| *rate > 0.0)?;
    let period = per_second.recip().clamp(1e-9, YEAR);
    // Governor counts nanoseconds in 64 bits.
    let burst = limits.burst.unwrap_or(per_second as u32).min((100.0 * YEAR / period) as u32);
    Some(
        Quota::with_period(Duration::from_secs_f64(period))?
            .allow_burst(NonZeroU32::new(burst).unwrap_or(NonZeroU32::MIN)),
    )
}
