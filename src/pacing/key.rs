//! One credential: its configured limits, its health and its lanes.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::announced::Charge;
use super::bucket::Bucket;
use super::controller::Sent;
use super::lane::Lane;
use super::quota::Rate;
use super::{Estimate, KeyId, Limits, NEVER, Seconds};

/// The most lanes that one key has in use at once. Further models share the lane [`OTHER_MODELS`].
pub const MAX_MODELS: usize = 256;
pub const OTHER_MODELS: &str = "(other)";
const FIRST_COOLDOWN: Seconds = 30.0;
const LONGEST_COOLDOWN: Seconds = 600.0;

/// Permission to send one call, and what was reserved for it.
#[derive(Debug)]
pub struct Grant {
    pub key: KeyId,
    pub model: Arc<str>,
    pub sent: Sent,
    pub charge: Charge,
    /// The tokens still reserved for this call in the key's configured token bucket.
    pub reserved: f64,
}

/// Why a call cannot go now.
#[derive(Clone, Copy, Debug)]
pub struct Blocked {
    /// When to look again, if nothing happens sooner.
    pub retry_at: Seconds,
    /// No call on this key and model will go before this.
    pub held_until: Seconds,
    /// This call will not go before this.
    pub not_before: Seconds,
    /// The configured request rate, or infinity if there is none.
    pub per_second: f64,
    /// Whether the call is waiting for tokens, in which case smaller calls could starve it.
    pub needs_tokens: bool,
}

impl Blocked {
    pub const NO_KEY: Self =
        Self { retry_at: NEVER, held_until: NEVER, not_before: NEVER, per_second: 0.0, needs_tokens: false };

    /// Combines the waits on two keys, for a call that can use whichever is ready first.
    pub fn or(self, other: Self) -> Self {
        Self {
            retry_at: self.retry_at.min(other.retry_at),
            held_until: self.held_until.min(other.held_until),
            not_before: self.not_before.min(other.not_before),
            per_second: self.per_second + other.per_second,
            needs_tokens: self.needs_tokens || other.needs_tokens,
        }
    }
}

/// The cooldown of a pool key that the upstream reported as revoked or out of credit.
#[derive(Clone, Copy, Debug)]
pub struct Cooldown {
    pub reason: &'static str,
    since: Seconds,
    length: Seconds,
    /// When one call may try the key again.
    pub trial_at: Seconds,
}

pub struct Key {
    rate: Option<Box<Rate>>,
    tokens: Option<Bucket>,
    /// Tokens reserved by calls in flight, which may still be refunded.
    reserved: f64,
    concurrency: u32,
    pub in_flight: u32,
    pub cooldown: Option<Cooldown>,
    pub lanes: FxHashMap<Arc<str>, Box<Lane>>,
}

impl Key {
    pub fn new(limits: &Limits, now: Seconds) -> Self {
        let lanes = FxHashMap::default();
        let mut key =
            Self { rate: None, tokens: None, reserved: 0.0, concurrency: 0, in_flight: 0, cooldown: None, lanes };
        key.configure(limits, now);
        key
    }

    /// Keeps current usage, so that a reload does not grant a new burst.
    pub fn configure(&mut self, limits: &Limits, now: Seconds) {
        self.concurrency = limits.concurrency.map_or(u32::MAX, |concurrency| concurrency.max(1));
        self.tokens = limits.tpm.map(|tpm| {
            let tpm = tpm.max(1) as f64;
            let spent = self.tokens.as_ref().map_or(0.0, |old| old.capacity - old.level(now));
            let mut bucket = Bucket::full(tpm / 60.0, tpm, now);
            bucket.add(-spent, now);
            bucket
        });
        self.rate = Rate::configure(self.rate.take(), limits, now);
    }

    /// How long a call counts against the configured limits.
    pub fn memory(&self) -> Seconds {
        self.rate.as_ref().map_or(0.0, |rate| rate.memory())
    }

    /// Returns the name of the lane for `model`. If it has to create the lane, it increments `created`.
    pub fn open_lane<'a>(&mut self, model: &'a str, created: &mut usize, now: Seconds) -> &'a str {
        if self.lanes.contains_key(model) {
            return model;
        }
        let mut model = model;
        if self.lanes.len() >= MAX_MODELS {
            match self.longest_idle(now) {
                Some(oldest) => drop(self.lanes.remove(&oldest)),
                None => model = OTHER_MODELS,
            }
        }
        self.lanes.entry(model.into()).or_insert_with_key(|name| {
            *created += 1;
            Box::new(Lane::new(Arc::clone(name), now))
        });
        model
    }

    fn longest_idle(&self, now: Seconds) -> Option<Arc<str>> {
        let lanes = self.lanes.values().filter_map(|lane| Some((lane.idle_since()?, &lane.model)));
        // A lane that is held counts as idle only from the end of its hold.
        let (_, model) = lanes.filter(|(since, _)| *since <= now).min_by(|a, b| a.0.total_cmp(&b.0))?;
        Some(Arc::clone(model))
    }

    /// Acquires from all limits or none. `claimed` means that an earlier call is waiting for this key's tokens. It is
    /// set if this call must wait for them.
    pub fn acquire(
        &mut self,
        id: KeyId,
        model: &str,
        tokens: Estimate,
        claimed: &mut bool,
        now: Seconds,
    ) -> Result<Grant, Blocked> {
        let lane = self.lanes.get_mut(model).ok_or(Blocked::NO_KEY)?;
        lane.used_at = now;
        let (requests_at, lane_tokens_at) = lane.announced.ready_at(tokens, now);
        let lane_at = lane.controller.ready_at(now).max(requests_at).max(lane_tokens_at);
        let cost = self
            .tokens
            .as_ref()
            .map_or(0.0, |bucket| (tokens.input as f64 + tokens.output as f64).min(bucket.capacity));
        let tokens_at = self.tokens.as_ref().map_or(now, |bucket| bucket.ready_at(cost, now));
        let slot_at = if *claimed || self.in_flight >= self.concurrency { NEVER } else { now };
        let others_at = lane_at.max(tokens_at).max(slot_at);

        // Check governor last, because it cannot refund.
        let rate_at =
            self.rate.as_mut().map_or(now, |rate| if others_at > now { rate.not_until() } else { rate.take(now) });
        if others_at.max(rate_at) > now {
            *claimed |= tokens_at > now && lane_at <= now;
            // A reply or a refund may shorten the wait, so count only delays that neither can change.
            let quiet = lane.controller.in_flight() == 0;
            let held_until = lane.controller.held_until().max(rate_at).max(if quiet { requests_at } else { now });
            let refunded_at = self.tokens.as_ref().map_or(now, |bucket| bucket.ready_at(cost - self.reserved, now));
            return Err(Blocked {
                retry_at: others_at.max(rate_at),
                held_until,
                not_before: held_until.max(refunded_at).max(if quiet { lane_tokens_at } else { now }),
                per_second: self.rate.as_ref().map_or(NEVER, |rate| rate.per_second()),
                needs_tokens: tokens_at.max(lane_tokens_at) > now,
            });
        }

        if let Some(bucket) = &mut self.tokens {
            bucket.add(-cost, now);
        }
        if let Some(cooldown) = self.cooldown.as_mut().filter(|cooldown| cooldown.trial_at <= now) {
            cooldown.length = (2.0 * cooldown.length).min(LONGEST_COOLDOWN);
            cooldown.trial_at = now + cooldown.length;
        }
        self.reserved += cost;
        self.in_flight += 1;
        lane.permits += 1;
        let (sent, charge) = (lane.controller.send(now), lane.announced.charge(tokens, now));
        Ok(Grant { key: id, model: Arc::clone(&lane.model), sent, charge, reserved: cost })
    }

    /// Replaces a call's reservation with what it used.
    pub fn settle(&mut self, grant: &mut Grant, used: f64, now: Seconds) {
        let reserved = std::mem::take(&mut grant.reserved);
        self.reserved = (self.reserved - reserved).max(0.0);
        if let Some(bucket) = &mut self.tokens {
            // One absurd usage figure from the upstream must not block the key for hours.
            bucket.add(reserved - used.min(2.0 * bucket.capacity), now);
        }
    }

    pub fn start_cooldown(&mut self, reason: &'static str, now: Seconds) {
        let first = Cooldown { reason, since: now, length: FIRST_COOLDOWN, trial_at: now + FIRST_COOLDOWN };
        self.cooldown = Some(Cooldown { reason, since: now, ..self.cooldown.unwrap_or(first) });
    }

    /// A late reply to a call sent before the cooldown does not show that the key works.
    pub fn worked(&mut self, sent_at: Seconds) {
        self.cooldown.take_if(|cooldown| sent_at >= cooldown.since);
    }
}
