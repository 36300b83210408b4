//! The in-memory record of recent tool calls. It keeps no results, only the start of each error message.

use std::collections::VecDeque;

use parking_lot::Mutex;

const KEPT: usize = 1000;

#[derive(Clone, serde::Serialize)]
pub struct Execution {
    /// When the call arrived, in Unix time.
    pub at_ms: u64,
    pub server: String,
    pub tool: String,
    pub agent: String,
    /// Includes `queue_ms`.
    pub duration_ms: u64,
    pub queue_ms: u64,
    pub attempts: u32,
    pub outcome: &'static str,
    pub trace_id: String,
    pub shrunk: bool,
    pub reason: Option<String>,
}

pub type Observer = Box<dyn Fn(&Execution) + Send + Sync>;

pub struct Journal {
    recent: Mutex<VecDeque<Execution>>,
    observe: Observer,
}

impl Journal {
    pub fn new(observe: Observer) -> Self {
        Self { recent: Mutex::default(), observe }
    }

    pub fn record(&self, execution: Execution) {
        (self.observe)(&execution);
        let mut recent = self.recent.lock();
        recent.truncate(KEPT - 1);
        recent.push_front(execution);
    }

    pub fn newest_first(&self) -> Vec<Execution> {
        self.recent.lock().iter().cloned().collect()
    }
}
