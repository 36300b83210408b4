//! The permit that a call holds from admission to the end of its reply.

use std::sync::Arc;

use http::HeaderMap;

use super::announced::{self, Unit};
use super::key::Grant;
use super::keyring::Choice;
use super::scheduler::Attempt;
use super::{Feedback, Gate, KeyAdvice, KeyId, Request, Ticket};
use crate::units::Usage;

/// A permit for one upstream call. It holds a slot until it is dropped, or the call gets any answer but acceptance.
pub struct Permit {
    gate: Arc<Gate>,
    grant: Grant,
    ticket: Ticket,
    choice: Choice,
    size: u64,
    answer: Option<Feedback>,
    used: Option<Usage>,
}

impl Permit {
    pub(super) fn new(gate: &Arc<Gate>, grant: Grant, request: &Request<'_>) -> Self {
        let &Request { ticket, choice, size, .. } = request;
        Self { gate: Arc::clone(gate), grant, ticket, choice, size, answer: None, used: None }
    }

    pub fn key(&self) -> KeyId {
        self.grant.key
    }

    /// Reports the upstream's answer, with the headers that may announce its limits. Only the first report counts.
    pub fn answered(&mut self, answer: Feedback, headers: &HeaderMap) -> KeyAdvice {
        if self.answer.is_some() {
            return KeyAdvice::Done;
        }
        self.answer = Some(answer);
        let readings = announced::read(headers);
        let (mut scheduler, now) = self.gate.lock();
        let counts_tokens = Unit::ALL.iter().any(|unit| *unit != Unit::Requests && readings[*unit as usize].is_some());
        if counts_tokens {
            self.gate.note_token_limit(&scheduler);
        }
        scheduler.answered(
            Attempt { grant: &mut self.grant, ticket: self.ticket, choice: self.choice, size: self.size },
            answer,
            &readings,
            now,
        )
    }

    /// Reports the tokens that the call used. They replace its reservation when the permit is dropped.
    pub fn settle(&mut self, used: Usage) {
        self.used = Some(used);
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let (mut scheduler, now) = self.gate.lock();
        let holds_slot = matches!(self.answer, None | Some(Feedback::Accepted));
        if let Some(used) = self.used.filter(|_| holds_slot) {
            scheduler.settle(&mut self.grant, used, now);
        }
        scheduler.release(&mut self.grant, holds_slot, now);
    }
}

impl std::fmt::Debug for Permit {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Permit").field("model", &self.grant.model).finish_non_exhaustive()
    }
}
