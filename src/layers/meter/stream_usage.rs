//! Which models refuse the `stream_options` that asks a chat stream for its usage.
//!
//! A refusal counts only once the same call has succeeded without the option. It holds for a minute, and for twice as
//! long each time that it is met again. Any success with the option ends it.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::StatusCode;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::call::{Call, Failure};
use crate::dialect::fault::{self, Fault};
use crate::dialect::stream_options;
use crate::telemetry::Step;

const FIRST_HOLD: Duration = Duration::from_secs(60);
const LONGEST_HOLD: Duration = Duration::from_secs(3_600);
pub const MAX_REMEMBERED: usize = 10_000;

/// With the default number of retries, the attempt after these is the last.
const SERVER_ERRORS_BEFORE_NOT_ASKING: usize = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum Refusal {
    /// The error speaks of the option.
    Named,
    /// The error may be about anything.
    Possible,
}

impl Refusal {
    pub fn read(failure: &Failure) -> Option<Self> {
        match failure.fault {
            _ if failure.own.is_some() || failure.status == StatusCode::TOO_MANY_REQUESTS => None,
            _ if stream_options::is_named(&failure.body) => Some(Self::Named),
            _ if fault::is_missing_route(failure.status, &failure.body, "") => None,
            Fault::Rejected if !stream_options::blames_another_parameter(&failure.body) => Some(Self::Possible),
            _ => None,
        }
    }
}

/// Some relays answer whatever they dislike with a 500. Since an outage looks the same, nothing is learned from that.
pub fn keeps_failing(call: &Call) -> bool {
    let is_server_error = |(_, step): &&(u64, Step)| match step {
        Step::Attempt { model, status: Some(500..), .. } => *model == call.payload.model,
        _ => false,
    };
    call.trace().record().steps.iter().filter(is_server_error).count() >= SERVER_ERRORS_BEFORE_NOT_ASKING
}

#[derive(Default)]
pub struct Refusals {
    /// Avoids taking the lock if nothing was ever refused.
    has_any: AtomicBool,
    hasher: std::hash::RandomState,
    holds: Mutex<HashMap<u64, Hold>>,
}

struct Hold {
    length: Duration,
    until: Instant,
}

impl Refusals {
    pub fn holds_for(&self, call: &Call) -> bool {
        self.has_any.load(Ordering::Relaxed)
            && self.holds.lock().get(&self.scope(call)).is_some_and(|hold| Instant::now() < hold.until)
    }

    pub fn forget(&self, call: &Call) {
        if self.has_any.load(Ordering::Relaxed) {
            self.holds.lock().remove(&self.scope(call));
        }
    }

    pub fn learn(&self, call: &Call, refusal: Refusal) {
        let (scope, now) = (self.scope(call), Instant::now());
        let mut holds = self.holds.lock();
        let length = match holds.get(&scope) {
            Some(hold) if now < hold.until => return,
            Some(hold) => (hold.length * 2).clamp(FIRST_HOLD, LONGEST_HOLD),
            None if refusal == Refusal::Named => FIRST_HOLD,
            // A single refusal that does not name the option may be chance.
            None => Duration::ZERO,
        };
        if holds.len() >= MAX_REMEMBERED {
            holds.clear();
        }
        holds.insert(scope, Hold { length, until: now + length });
        drop(holds);
        self.has_any.store(true, Ordering::Relaxed);
        if length == FIRST_HOLD {
            tracing::warn!(
                upstream = &*call.target.upstream.name,
                model = call.payload.model(),
                "the model refuses `stream_options`, so the usage of its streams is estimated"
            );
        }
    }

    fn scope(&self, call: &Call) -> u64 {
        let pooled = call.target.key.and_then(|index| call.target.upstream.key_ids.get(index).copied());
        let credential = pooled.or_else(|| call.forwards_credentials().then(|| call.request.caller.key_id()));
        self.hasher.hash_one((call.target.upstream.state.id, call.payload.model(), credential))
    }
}
