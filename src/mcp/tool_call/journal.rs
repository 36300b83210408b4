//! The in-memory record of recent tool calls. It keeps no results, only the start of each error message.

use std::collections::VecDeque;

use parking_lot::Mutex;

const KEPT: usize = 1000;
/// Successes do not push out this many of the latest failures.
const KEPT_FAILURES: usize = 500;

#[derive(Clone, Default, serde::Serialize)]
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
        if execution.reason.is_some() {
            // The reason is left out, since it may quote the arguments.
            let Execution { server, tool, agent, outcome, attempts, duration_ms, trace_id, .. } = &execution;
            tracing::warn!(server, tool, agent, outcome, attempts, duration_ms, trace_id, "tool call failed");
        }
        let mut recent = self.recent.lock();
        if recent.len() == KEPT {
            let has_failed = |execution: &Execution| execution.reason.is_some();
            let drops_failure = recent.iter().filter(|execution| has_failed(execution)).count() > KEPT_FAILURES;
            let oldest = recent.iter().rposition(|execution| drops_failure || !has_failed(execution));
            recent.remove(oldest.unwrap_or_default());
        }
        recent.push_front(execution);
    }

    pub fn newest_first(&self) -> Vec<Execution> {
        self.recent.lock().iter().cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn successes_do_not_push_out_a_failure() {
        let journal = Journal::new(Box::new(|_| {}));
        journal.record(Execution { reason: Some("no such file".into()), ..Execution::default() });
        (0..2 * KEPT).for_each(|_| journal.record(Execution::default()));
        let kept = journal.newest_first();
        assert_eq!((kept.len(), kept[KEPT - 1].reason.as_deref()), (KEPT, Some("no such file")));
    }
}
