//! Passes one reply from the upstream's reader to the caller's writer.

use super::holdback::Holdback;
use super::ids::CallIds;
use super::toolbox::Toolbox;
use super::{
    Event, Finish, Origin, Reasoning, ReplyCall, ReplyHead, ReplyReader, ReplyWriter, Seal, SealKind, Stop, Summary,
    ToolKind,
};
use crate::dialect::Api;
use crate::json::{Escaped, Node, Writer};
use crate::units::Usage;

/// The longest reply to translate. Calls are buffered until complete, and Responses repeats everything at its end.
const MAX_REPLY_BYTES: usize = 256 << 20;

/// What the translation of a request says about its reply.
#[derive(Clone)]
pub struct ReplyPlan {
    pub(super) origin: Origin,
    pub(super) toolbox: Toolbox,
    pub(super) call_ids: CallIds,
    /// Stop strings that could not be sent upstream, and so are applied to the reply.
    pub(super) stop_strings: Vec<String>,
    pub(super) is_compaction: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum ReplyError {
    /// The upstream reported an error, in this document.
    Upstream(Vec<u8>),
    /// Why the reply is unusable, worded to follow the upstream's name in a sentence.
    Unusable(&'static str),
}

impl ReplyError {
    pub const CUT: Self = Self::Unusable("ended its reply in the middle of the answer");
}

pub struct ReplyTranslator {
    reader: Box<dyn ReplyReader>,
    summary: Summary,
    read_bytes: usize,
    sink: Sink,
}

struct Sink {
    caller: Api,
    head: ReplyHead,
    plan: ReplyPlan,
    writer: Box<dyn ReplyWriter>,
    out: Writer,
    calls: Vec<ReplyCall>,
    /// Collected only for a Chat caller, whose dialect cannot carry reasoning state.
    reasoning: Vec<Reasoning<'static>>,
    open_reasoning: Escaped<'static>,
    before_stop: Holdback,
    has_stopped: bool,
    is_reasoning: bool,
    compaction: Escaped<'static>,
    output_bytes: u64,
}

impl ReplyTranslator {
    pub fn new(upstream: Api, caller: Api, request: Node, head: ReplyHead, plan: ReplyPlan) -> Self {
        let (mut writer, mut out) = (caller.codec().reply_writer(head.clone(), request), Writer::default());
        writer.start(&mut out);
        let reader = upstream.codec().reply_reader();
        let sink = Sink {
            caller,
            head,
            plan,
            writer,
            out,
            calls: Vec::new(),
            reasoning: Vec::new(),
            open_reasoning: Escaped::default(),
            before_stop: Holdback::default(),
            has_stopped: false,
            is_reasoning: false,
            compaction: Escaped::default(),
            output_bytes: 0,
        };
        Self { reader, summary: Summary::default(), read_bytes: 0, sink }
    }

    /// Reads a whole reply, or the data of one event.
    pub fn read(&mut self, document: Node) -> Result<(), ReplyError> {
        self.read_bytes += document.raw().len();
        if self.read_bytes > MAX_REPLY_BYTES {
            return Err(ReplyError::Unusable("sent a reply of over 256 MiB, which is too long to translate"));
        }
        self.reader.read(document, &mut self.summary, &mut |event| self.sink.take(event));
        self.summary.error.take().map_or(Ok(()), |error| Err(ReplyError::Upstream(error)))
    }

    /// Ends the reply. `usage` stands in if the documents had none.
    pub fn finish(&mut self, usage: Option<Usage>) -> Result<(), ReplyError> {
        let stop = self.summary.stop.ok_or(ReplyError::CUT)?;
        self.reader.finish(&mut |event| self.sink.take(event));
        let sink = &mut self.sink;
        let held = Escaped::from_text(&sink.before_stop.take());
        sink.write_text(&held);
        sink.end_reasoning();
        let is_unfinished = |call: &ReplyCall| !(call.arguments.is_empty() || call.has_object());
        if self.summary.lacks_reason && sink.calls.last().is_some_and(is_unfinished) {
            return Err(ReplyError::CUT);
        }
        let stop = match (sink.plan.is_compaction, sink.has_stopped) {
            (true, _) => sink.write_compaction(stop)?,
            (false, true) => Stop::Done,
            (false, false) => sink.write_calls(stop)?,
        };
        // An agent decides from the usage when to compact, so an estimate serves it better than zero.
        let estimate =
            Usage { input: sink.head.estimated_input, output: sink.output_bytes.div_ceil(4), ..Usage::default() };
        let usage =
            self.summary.usage.or(usage).filter(|usage| usage.all_input().max(usage.output) > 0).unwrap_or(estimate);
        sink.writer.finish(Finish { stop, usage, reasoning_tokens: self.summary.reasoning_tokens }, &mut sink.out);
        Ok(())
    }

    pub fn fail(&mut self, status: http::StatusCode, code: &str, message: &str) {
        self.sink.writer.fail(status, code, message, &mut self.sink.out);
    }

    pub fn keep_alive(&mut self, wants_event: bool) {
        self.sink.writer.keep_alive(wants_event, &mut self.sink.out);
    }

    /// What has been written since the last call.
    pub fn take_output(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.sink.out).finish()
    }

    /// For a Chat caller, the calls and the reasoning that led to them.
    pub fn reasoning(&self) -> (&[ReplyCall], &[Reasoning<'static>]) {
        (&self.sink.calls, &self.sink.reasoning)
    }

    /// For a Responses caller, the reply's id and its items.
    pub fn items(&self) -> Option<(String, Vec<u8>)> {
        Some((self.sink.head.id("resp_", 0), self.sink.writer.items()?))
    }
}

impl Sink {
    fn take(&mut self, event: Event) {
        match event {
            _ if self.has_stopped => {}
            Event::Text(text) if self.plan.stop_strings.is_empty() => self.write_text(&text),
            Event::Text(text) => {
                let (before, rest) = self.before_stop.push(&text.text(), &self.plan.stop_strings);
                self.write_text(&Escaped::from_text(&before));
                if let Some(stop) =
                    rest.and_then(|rest| self.plan.stop_strings.iter().find(|stop| rest.starts_with(*stop)))
                {
                    self.writer.stopped_at(stop);
                    self.has_stopped = true;
                }
            }
            _ if self.plan.is_compaction => {}
            Event::Reasoning(text) | Event::Refusal(text) if text.is_empty() => {}
            Event::Refusal(text) => {
                self.end_reasoning();
                self.writer.refusal(&text, &mut self.out);
            }
            Event::Reasoning(text) => {
                self.is_reasoning = true;
                self.output_bytes += text.bytes().len() as u64;
                if self.caller == Api::Chat {
                    self.open_reasoning.push(&text);
                }
                self.writer.reasoning(&text, &mut self.out);
            }
            Event::Seal(seal) => {
                self.is_reasoning = false;
                self.writer.seal(&seal.wrap(self.plan.origin), &mut self.out);
                if self.caller == Api::Chat {
                    let (text, seal) =
                        (std::mem::take(&mut self.open_reasoning), Seal::new(seal.kind, seal.data.into_owned()));
                    self.reasoning.push(Reasoning { text, origin: self.plan.origin, seal });
                }
            }
            Event::Call { id, name, arguments } => {
                let id = if id.is_empty() { self.head.id("call_", self.calls.len()) } else { id };
                let (tool, kind) = self.plan.toolbox.resolve(&name);
                self.output_bytes += arguments.len() as u64;
                self.calls.push(ReplyCall { id: self.plan.call_ids.issue(&id, self.caller), tool, kind, arguments });
            }
        }
    }

    /// Seals open reasoning. Unsealed, it would pass for a vendor's own, and be sent to that vendor.
    fn end_reasoning(&mut self) {
        if self.is_reasoning {
            self.take(Event::Seal(Seal::new(SealKind::Unneeded, Escaped::default())));
        }
    }

    fn write_text(&mut self, text: &Escaped) {
        self.output_bytes += text.bytes().len() as u64;
        match () {
            () if text.is_empty() => {}
            () if self.plan.is_compaction => self.compaction.push(text),
            () => {
                self.end_reasoning();
                self.writer.text(text, &mut self.out);
            }
        }
    }

    /// Calls come last, since only the end of the reply tells whether the last one was cut.
    fn write_calls(&mut self, stop: Stop) -> Result<Stop, ReplyError> {
        if matches!(stop, Stop::Length | Stop::Blocked) {
            self.calls.pop_if(|call| !call.has_object());
        }
        for call in &mut self.calls {
            if matches!(call.arguments.trim(), "" | "null") {
                call.arguments = "{}".into();
            }
            if call.tool.name.is_empty() {
                return Err(ReplyError::Unusable("made a tool call with no name"));
            }
            if (self.caller == Api::Messages || call.kind == ToolKind::Search) && !call.has_object() {
                return Err(ReplyError::Unusable("made a tool call whose arguments are not a JSON object"));
            }
        }
        self.calls.iter().for_each(|call| self.writer.call(call, &mut self.out));
        Ok(match stop {
            Stop::Done | Stop::Calls if self.calls.is_empty() => Stop::Done,
            Stop::Done | Stop::Calls => Stop::Calls,
            stop => stop,
        })
    }

    fn write_compaction(&mut self, stop: Stop) -> Result<Stop, ReplyError> {
        if matches!(stop, Stop::Length | Stop::Blocked) || self.compaction.is_blank() {
            return Err(ReplyError::Unusable("did not write a whole summary of the conversation"));
        }
        let summary = Seal::new(SealKind::Summary, std::mem::take(&mut self.compaction));
        self.writer.compaction(&summary.wrap(Origin::default()), &mut self.out);
        Ok(Stop::Done)
    }
}
