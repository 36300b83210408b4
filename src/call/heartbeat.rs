//! Signs that an upstream is still working on a whole reply: blank lines before it, or parts of it.

use std::sync::atomic::{AtomicBool, Ordering};

use http::HeaderMap;
use parking_lot::Mutex;

/// Needs no waker: the reader itself polls the future that beats, and checks for a beat after each poll.
#[derive(Default)]
pub struct Heartbeat {
    is_new: AtomicBool,
    headers: Mutex<Option<Box<HeaderMap>>>,
}

impl Heartbeat {
    /// `headers` are those of the reply that is under way.
    pub fn beat(&self, headers: &HeaderMap) {
        self.headers.lock().get_or_insert_with(|| Box::new(headers.clone()));
        self.is_new.store(true, Ordering::Relaxed);
    }

    /// Whether there was a beat since the last look.
    pub fn take(&self) -> bool {
        self.is_new.load(Ordering::Relaxed) && self.is_new.swap(false, Ordering::Relaxed)
    }

    pub fn take_headers(&self) -> HeaderMap {
        self.headers.lock().take().map(|headers| *headers).unwrap_or_default()
    }
}
