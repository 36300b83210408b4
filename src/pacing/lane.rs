//! A lane: the rate-limit state of one model on one key.

use std::sync::Arc;

use super::announced::{Announced, Unit};
use super::controller::Controller;
use super::{LaneState, Seconds};

#[derive(Debug)]
pub struct Lane {
    pub model: Arc<str>,
    pub controller: Controller,
    pub announced: Announced,
    /// Outstanding permits. A lane is never evicted while it has one.
    pub permits: u32,
    pub used_at: Seconds,
    /// Until this time, calls that can use another key avoid this one: it was refused for a model where another worked.
    pub avoided_until: Seconds,
    /// The average size of accepted calls.
    usual_size: u64,
}

impl Lane {
    pub fn new(model: Arc<str>, now: Seconds) -> Self {
        Self {
            model,
            controller: Controller::default(),
            announced: Announced::default(),
            permits: 0,
            used_at: now,
            avoided_until: 0.0,
            usual_size: 0,
        }
    }

    pub fn note_size(&mut self, size: u64) {
        self.usual_size = if self.usual_size == 0 { size } else { self.usual_size - self.usual_size / 8 + size / 8 };
    }

    pub fn has_worked(&self) -> bool {
        self.usual_size > 0
    }

    pub fn is_outsized(&self, size: u64) -> bool {
        size > self.usual_size.saturating_add(self.usual_size / 4)
    }

    /// When the lane became idle, which is in the future while it is paused. `None` while it is in use.
    pub fn idle_since(&self) -> Option<Seconds> {
        (self.permits == 0).then(|| self.used_at.max(self.controller.held_until()))
    }

    pub fn state(&mut self, key: Option<usize>, now: Seconds) -> Option<LaneState> {
        let (paced, learned_concurrency) = self.controller.learned(now);
        let learned_per_second = paced.into_iter().chain(self.announced.per_second(Unit::Requests)).reduce(f64::min);
        let tokens =
            [Unit::Tokens, Unit::Input, Unit::Output].into_iter().find_map(|unit| self.announced.per_second(unit));
        let learned_tpm = tokens.map(|per_second| (per_second * 60.0).round() as u64);
        let paused_ms = ((self.controller.held_until() - now) * 1000.0).ceil() as u64;
        (learned_per_second.is_some() || learned_concurrency.is_some() || learned_tpm.is_some() || paused_ms > 0).then(
            || LaneState {
                key,
                model: self.model.to_string(),
                learned_per_second,
                learned_concurrency,
                learned_tpm,
                paused_ms,
            },
        )
    }
}
