//! A call that succeeded.

use bytes::Bytes;
use http::{HeaderMap, StatusCode};

use super::flow::{End, Ending, Flow};
use crate::units::Usage;

/// The most that the gateway holds of one reply.
pub const MAX_HELD_REPLY: usize = 256 << 20;

/// A reply with a success status.
pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Body,
}

pub enum Body {
    Whole { bytes: Bytes, usage: Option<Usage> },
    Flow(Flow),
}

impl Reply {
    pub fn whole(status: StatusCode, headers: HeaderMap, bytes: Bytes) -> Self {
        Self { status, headers, body: Body::Whole { bytes, usage: None } }
    }

    /// Runs `hook` once the reply is over: now if it is whole, else when its stream ends or is dropped.
    /// Hooks run in the order in which they were added, and later ones see the usage that earlier ones set.
    pub fn on_end(&mut self, hook: impl FnOnce(&mut Ending) + Send + 'static) {
        match &mut self.body {
            Body::Flow(flow) => flow.on_end(Box::new(hook)),
            Body::Whole { bytes, usage } => {
                let usage_report = usage.is_some_and(|usage| usage.is_itemised).then(|| bytes.clone());
                let mut ending =
                    Ending { end: End::Complete, usage: *usage, output_bytes: bytes.len() as u64, usage_report };
                hook(&mut ending);
                *usage = ending.usage;
            }
        }
    }
}
