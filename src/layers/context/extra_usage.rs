//! Adds the usage of the calls that read a document to what the final reply reports.

use bytes::Bytes;

use crate::call::{Body, Chunk, Flow, Reply, Stage};
use crate::dialect::{self, Dialect, Progress, sse};
use crate::json::{Node, Splice};
use crate::units::Usage;

pub fn add(mut reply: Reply, dialect: &'static dyn Dialect, extra: Option<Usage>) -> Reply {
    let Some(extra) = extra else { return reply };
    reply.body = match reply.body {
        Body::Whole { bytes, usage } => {
            let mut total = extra;
            total += usage.unwrap_or_default();
            Body::Whole { bytes: restated(dialect, &bytes, &[Node::new(&bytes)], total), usage: Some(total) }
        }
        Body::Flow(flow) if flow.is_events => Body::Flow(Flow::staged(AddUsage { flow, dialect, extra }, true)),
        opaque => opaque,
    };
    reply
}

fn restated(dialect: &dyn Dialect, bytes: &[u8], documents: &[Node], total: Usage) -> Bytes {
    let mut splice = Splice::new(bytes);
    dialect::restate_usage(dialect, &mut splice, documents, total);
    splice.finish().into()
}

struct AddUsage {
    flow: Flow,
    dialect: &'static dyn Dialect,
    extra: Usage,
}

impl Stage for AddUsage {
    async fn next(&mut self) -> Chunk {
        match (self.flow.next().await, self.progress().usage) {
            (Chunk::Data(chunk), Some(total)) => {
                let events: Vec<_> = sse::events(&chunk).collect();
                let documents: Vec<_> = events.iter().map(|event| Node::new(&event.data)).collect();
                Chunk::Data(restated(self.dialect, &chunk, &documents, total))
            }
            (next, _) => next,
        }
    }

    fn progress(&self) -> Progress {
        let mut progress = self.flow.progress();
        if let Some(usage) = &mut progress.usage {
            *usage += self.extra;
        }
        progress
    }
}
