use std::sync::Arc;

use super::{Redis, hex, name};
use crate::store::StoreError;
use crate::store::backend::{ClaimAttempt, ClaimOutcome, LEASE_MILLIS, Replies, StoreFuture};
use crate::store::record::Record;

/// Kept small, since a running script blocks all other Redis clients.
const RENEWALS_PER_SCRIPT: usize = 500;

fn lease_name(ticket: &ClaimAttempt) -> String {
    name(format_args!("lease:{}", hex(&ticket.key)))
}

fn lease_value(ticket: &ClaimAttempt) -> Vec<u8> {
    [&ticket.fingerprint[..], &ticket.token].concat()
}

fn weight_names() -> [String; 2] {
    [name("replies:expiry"), name("replies:weight")]
}

fn names(ticket: &ClaimAttempt) -> [String; 4] {
    let [expiry, weight] = weight_names();
    [expiry, weight, name(format_args!("reply:{}", hex(&ticket.key))), lease_name(ticket)]
}

impl Redis {
    pub async fn has_reply(&self, ticket: &ClaimAttempt) -> Result<bool, StoreError> {
        let [_, _, reply, _] = names(ticket);
        self.bulk.run(script!("exists").key(reply)).await
    }
}

impl Replies for Redis {
    fn claim(&self, ticket: ClaimAttempt, limit: u64) -> StoreFuture<'_, ClaimOutcome> {
        Box::pin(async move {
            let mut script = script!("claim");
            script.key(&names(&ticket)).key(name("recovering")).arg(lease_value(&ticket)).arg(LEASE_MILLIS).arg(limit);
            let (found, record, millis_left): (String, Vec<u8>, i64) = self.bulk.run(&script).await?;
            Ok(match found.as_str() {
                "won" => ClaimOutcome::Won,
                "held" => ClaimOutcome::Held,
                "recovering" => ClaimOutcome::Recovering,
                "stored" => ClaimOutcome::Stored { record: Record(record.into()), millis_left },
                "full" => ClaimOutcome::Full,
                _ => ClaimOutcome::Conflict,
            })
        })
    }

    fn renew(&self, tickets: Arc<[ClaimAttempt]>) -> StoreFuture<'_, ()> {
        Box::pin(async move {
            for tickets in tickets.chunks(RENEWALS_PER_SCRIPT) {
                let mut script = script!("renew");
                for ticket in tickets {
                    script.key(lease_name(ticket)).arg(lease_value(ticket));
                }
                self.control.run::<()>(script.arg(LEASE_MILLIS)).await?;
            }
            Ok(())
        })
    }

    fn commit(&self, ticket: ClaimAttempt, record: Record, ttl_millis: i64) -> StoreFuture<'_, bool> {
        Box::pin(async move {
            let mut script = script!("commit");
            script
                .key(&names(&ticket))
                .arg(lease_value(&ticket))
                .arg(&record.0[..])
                .arg(ttl_millis)
                .arg(record.weight());
            self.bulk.run(&script).await
        })
    }

    fn release(&self, ticket: ClaimAttempt) -> StoreFuture<'_, ()> {
        // Uses the same connection as `claim`, so that it cannot arrive before a cancelled claim.
        Box::pin(
            async move { self.bulk.run(script!("release").key(lease_name(&ticket)).arg(lease_value(&ticket))).await },
        )
    }

    fn purge(&self) -> StoreFuture<'_, bool> {
        Box::pin(async { self.bulk.run(script!("purge").key(&weight_names())).await })
    }
}
