//! The in-memory store. Its data is lost when the process exits.

mod documents;
mod history;
mod ledger;
mod replies;

use std::future::ready;

use parking_lot::Mutex;

use self::ledger::Ledger;
use self::replies::Keys;
use super::Clock;
use super::backend::StoreFuture;

pub struct Memory {
    clock: Clock,
    keys: Mutex<Keys>,
    ledger: Mutex<Ledger>,
    documents: Mutex<documents::Documents>,
    history: Mutex<history::Logs>,
}

impl Memory {
    pub fn new(clock: Clock) -> Self {
        Self {
            clock,
            keys: Mutex::default(),
            ledger: Mutex::default(),
            documents: Mutex::default(),
            history: Mutex::default(),
        }
    }
}

fn done<'a, T: Send + 'a>(value: T) -> StoreFuture<'a, T> {
    Box::pin(ready(Ok(value)))
}
