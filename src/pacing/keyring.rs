//! Every key of one upstream: which one a call gets, and when an idle one is forgotten.

use rustc_hash::FxHashMap;

use super::key::{Blocked, Grant, Key};
use super::lane::Lane;
use super::{Estimate, KeyId, KeyState, LaneState, Limits, NEVER, Seconds};

/// The limit on lanes across all keys. Past it, idle lanes are evicted down to half this number, oldest first.
pub const MAX_LANES: usize = 20_000;
const IDLE_LIFETIME: Seconds = 600.0;
/// A placeholder for an upstream with no key pool.
const NO_POOL: [KeyId; 1] = [[0; 16]];

/// The keys that a call may use. With an empty pool, `Any` and `Pinned` share the key of all zeros.
#[derive(Clone, Copy, Debug)]
pub enum Choice {
    /// The caller's own key.
    Own(KeyId),
    /// Any pool key, preferring the one that this conversation hashes to.
    Any { conversation: u64 },
    /// Always the same pool key for this number, across restarts and replicas, since state is stored under it. During
    /// that key's cooldown, always the same substitute.
    Pinned(u64),
    /// This key of the pool.
    Pooled(KeyId),
}

pub struct Keyring {
    pub limits: Limits,
    pool: Vec<KeyId>,
    keys: FxHashMap<KeyId, Key>,
    /// An upper bound on the number of lanes.
    lanes: usize,
    crowded_at: usize,
    /// Which key is tried first while all are in cooldown.
    rotation: usize,
    #[cfg(test)]
    pub tries: usize,
}

impl Keyring {
    pub fn new(limits: Limits, pool: Vec<KeyId>) -> Self {
        Self {
            limits,
            pool,
            keys: FxHashMap::default(),
            lanes: 0,
            crowded_at: MAX_LANES,
            rotation: 0,
            #[cfg(test)]
            tries: 0,
        }
    }

    pub fn reconfigure(&mut self, limits: Limits, pool: Vec<KeyId>, now: Seconds) {
        self.keys.values_mut().for_each(|key| key.configure(&limits, now));
        (self.limits, self.pool) = (limits, pool);
    }

    fn pool(&self) -> &[KeyId] {
        if self.pool.is_empty() { &NO_POOL } else { &self.pool }
    }

    pub fn in_pool(&self, id: KeyId) -> bool {
        self.pool().contains(&id)
    }

    pub fn has_healthy_key(&self) -> bool {
        self.pool.iter().any(|id| self.keys.get(id).is_none_or(|key| key.cooldown.is_none()))
    }

    /// Whether a key of the pool other than `id` could take a call for `model` now.
    pub fn has_other_open_key(&self, id: KeyId, model: &str, now: Seconds) -> bool {
        let is_open = |key: &Key| {
            key.cooldown.is_none() && key.lanes.get(model).is_none_or(|lane| lane.controller.held_until() <= now)
        };
        self.pool.iter().any(|other| *other != id && self.keys.get(other).is_none_or(is_open))
    }

    /// Whether a key is neither in cooldown nor avoided for `model`.
    fn is_trusted(&self, id: &KeyId, model: &str, now: Seconds) -> bool {
        let is_avoided = |key: &Key| key.lanes.get(model).is_some_and(|lane| lane.avoided_until > now);
        self.keys.get(id).is_none_or(|key| key.cooldown.is_none() && !is_avoided(key))
    }

    /// A pool key on which to retry a refused call. Prefers trusted keys, then those that have worked for `model`.
    pub fn untried_key(&self, tried: &[KeyId], model: &str, now: Seconds) -> Option<KeyId> {
        let has_worked =
            |id: &KeyId| self.keys.get(id).and_then(|key| key.lanes.get(model)).is_some_and(|lane| lane.has_worked());
        let untried = self
            .pool
            .iter()
            .filter(|id| !tried.contains(id) && self.keys.get(*id).is_none_or(|key| key.cooldown.is_none()));
        untried
            .max_by_key(|id| (self.is_trusted(id, model, now), has_worked(id), mix(now.to_bits() ^ affinity(**id, 0))))
            .copied()
    }

    pub fn key(&mut self, id: KeyId) -> Option<&mut Key> {
        self.keys.get_mut(&id)
    }

    pub fn lane(&mut self, id: KeyId, model: &str, now: Seconds) -> Option<&mut Lane> {
        let key = self.keys.entry(id).or_insert_with(|| Key::new(&self.limits, now));
        let model = key.open_lane(model, &mut self.lanes, now);
        key.lanes.get_mut(model).map(Box::as_mut)
    }

    /// The one key that a call is bound to, if it has no choice.
    pub fn only_key(&self, choice: Choice, now: Seconds) -> Option<KeyId> {
        match (choice, self.pool()) {
            (Choice::Own(id) | Choice::Pooled(id), _) | (_, &[id]) => Some(id),
            (Choice::Pinned(number), pool) => {
                let is_usable = |id| {
                    self.keys.get(&id).and_then(|key| key.cooldown).is_none_or(|cooldown| cooldown.trial_at <= now)
                };
                pool.iter().max_by_key(|id| (is_usable(**id), affinity(**id, number))).copied()
            }
            (Choice::Any { .. }, _) => None,
        }
    }

    /// `claimed` lists the keys whose tokens a call ahead of this one is waiting for.
    pub fn acquire(
        &mut self,
        choice: Choice,
        model: &str,
        tokens: Estimate,
        claimed: &mut Vec<KeyId>,
        now: Seconds,
    ) -> Result<Grant, Blocked> {
        let conversation = match (self.only_key(choice, now), choice) {
            (Some(id), _) => return self.acquire_key(id, model, tokens, claimed, now),
            (None, Choice::Any { conversation }) => conversation,
            (None, _) => return Err(Blocked::NO_KEY),
        };
        // If all keys are in cooldown, try them in turn to find the first that recovers.
        let all_in_cooldown = !self.has_healthy_key();
        self.rotation = self.rotation.wrapping_add(usize::from(all_in_cooldown));
        let count = self.pool.len();
        let first = if all_in_cooldown { self.rotation % count } else { favourite(&self.pool, conversation) };
        // A second hash spreads the conversations of an unavailable key evenly over the others.
        let others = (mix(conversation) % (count as u64 - 1)) as usize;
        let mut blocked = Blocked::NO_KEY;
        for offset in std::iter::once(0).chain((0..count - 1).map(|n| 1 + (others + n) % (count - 1))) {
            let id = self.pool[(first + offset) % count];
            let key = self.keys.get(&id);
            let avoided_until = key.and_then(|key| key.lanes.get(model)).map_or(0.0, |lane| lane.avoided_until);
            match key.and_then(|key| key.cooldown) {
                _ if avoided_until > now && self.pool.iter().any(|other| self.is_trusted(other, model, now)) => {
                    blocked.retry_at = blocked.retry_at.min(avoided_until)
                }
                Some(cooldown) if !all_in_cooldown && cooldown.trial_at > now => {
                    blocked.retry_at = blocked.retry_at.min(cooldown.trial_at)
                }
                _ => match self.acquire_key(id, model, tokens, claimed, now) {
                    Ok(grant) => return Ok(grant),
                    Err(here) => blocked = blocked.or(here),
                },
            }
        }
        Err(blocked)
    }

    fn acquire_key(
        &mut self,
        id: KeyId,
        model: &str,
        tokens: Estimate,
        claimed: &mut Vec<KeyId>,
        now: Seconds,
    ) -> Result<Grant, Blocked> {
        #[cfg(test)]
        {
            self.tries += 1;
        }
        let key = self.keys.entry(id).or_insert_with(|| Key::new(&self.limits, now));
        let model = key.open_lane(model, &mut self.lanes, now);
        let was_claimed = claimed.contains(&id);
        let mut is_claimed = was_claimed;
        let outcome = key.acquire(id, model, tokens, &mut is_claimed, now);
        if is_claimed && !was_claimed {
            claimed.push(id);
        }
        outcome
    }

    /// Drops a long pause on a key that this call could use, so that the call can test it. Returns whether it did.
    pub fn recheck(&mut self, choice: Choice, model: &str, now: Seconds) -> bool {
        let only = self.only_key(choice, now);
        let ids = if only.is_some() { only.as_slice() } else { &self.pool };
        ids.iter().any(|id| {
            let lane = self.keys.get_mut(id).and_then(|key| key.lanes.get_mut(model));
            lane.is_some_and(|lane| lane.controller.recheck(now))
        })
    }

    #[cfg(test)]
    pub fn sizes(&self) -> (usize, usize) {
        (self.keys.len(), self.keys.values().map(|key| key.lanes.len()).sum())
    }

    pub fn is_crowded(&self) -> bool {
        self.lanes >= self.crowded_at
    }

    pub fn sweep(&mut self, now: Seconds) {
        let mut idle: Vec<Seconds> =
            self.keys.values().flat_map(|key| key.lanes.values()).filter_map(|lane| lane.idle_since()).collect();
        let mut excess = if self.is_crowded() { idle.len().saturating_sub(MAX_LANES / 2) } else { 0 };
        // Evict lanes idle since before this time, then ties until the excess is gone.
        let crowded_out = if excess > 0 { *idle.select_nth_unstable_by(excess - 1, f64::total_cmp).1 } else { -NEVER };
        self.keys.retain(|id, key| {
            let expired = now - IDLE_LIFETIME.max(key.memory());
            key.lanes.retain(|_, lane| match lane.idle_since() {
                Some(since) if since < crowded_out || (since == crowded_out && excess > 0) => {
                    excess = excess.saturating_sub(1);
                    false
                }
                since => since.is_none_or(|since| since > expired),
            });
            !key.lanes.is_empty() || self.pool.contains(id)
        });
        self.lanes = self.keys.values().map(|key| key.lanes.len()).sum();
        // Lanes in use cannot be evicted. Leaving headroom above them keeps sweeps rare.
        self.crowded_at = MAX_LANES.max(self.lanes + MAX_LANES / 2);
    }

    pub fn lane_states(&mut self, now: Seconds) -> Vec<LaneState> {
        let mut states = Vec::new();
        for (id, key) in &mut self.keys {
            let index = self.pool.iter().position(|member| member == id);
            states.extend(key.lanes.values_mut().filter_map(|lane| lane.state(index, now)));
        }
        states
    }

    pub fn key_states(&self) -> Vec<KeyState> {
        let state = |id| self.keys.get(id).and_then(|key| key.cooldown).map_or("ok", |cooldown| cooldown.reason);
        self.pool.iter().enumerate().map(|(index, id)| KeyState { index, state: state(id) }).collect()
    }
}

fn favourite(pool: &[KeyId], number: u64) -> usize {
    (0..pool.len()).max_by_key(|index| affinity(pool[*index], number)).unwrap_or(0)
}

/// Rendezvous hashing: the choice does not depend on the pool's order, and adding or removing a key moves only that
/// key's share. Upstream state is stored under the result, so neither this nor `mix` may ever change.
fn affinity(id: KeyId, number: u64) -> u64 {
    let id = u128::from_le_bytes(id);
    mix(mix(number ^ id as u64) ^ (id >> 64) as u64)
}

/// SplitMix64's finaliser. The available hashers do not guarantee stable output across releases.
fn mix(value: u64) -> u64 {
    let value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}
