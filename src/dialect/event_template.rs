//! Most events of a stream differ from the one before only in their text. Comparing bytes finds those without parsing.

use std::ops::Range;

use super::sse::Event;
use super::{Dialect, Progress};
use crate::json::{Node, string_end};

/// Longer events come too seldom to be worth a copy.
const MAX_EVENT: usize = 1024;
/// Members that change with every event and that no dialect reads.
const NOISE: [&str; 2] = ["obfuscation", "sequence_number"];

/// An event with placeholders for the parts that vary. A matching event adds nothing but its text.
pub struct EventTemplate {
    event: Box<[u8]>,
    /// The byte ranges of `event` that vary, in order.
    holes: Vec<(Range<usize>, Hole)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Hole {
    Text,
    Noise,
}

impl EventTemplate {
    /// `before` and `after` are the stream's progress around `event`. `None` if it did more than add some text.
    pub fn of(dialect: &dyn Dialect, event: &Event, before: Progress, after: Progress) -> Option<Self> {
        if event.raw.len() > MAX_EVENT || (Progress { output_bytes: before.output_bytes, ..after }) != before {
            return None;
        }
        let data = Node::new(&event.data);
        let text = Some(dialect.delta_text(data)).filter(|text| text.is_string() && text.has_content())?;
        if after.output_bytes - before.output_bytes != text.raw().len() as u64 - 2 {
            return None;
        }
        let noise = data.pick(NOISE).into_iter().filter(|node| node.is_set()).map(|node| (node, Hole::Noise));
        let holes = noise.chain([(text, Hole::Text)]).map(|(node, hole)| Some((node.place_in(event.raw)?, hole)));
        let mut holes: Vec<_> = holes.collect::<Option<_>>()?;
        holes.sort_unstable_by_key(|(place, _)| place.start);
        // After a lone CR, what follows decides where the event ends.
        let is_closed = event.raw.ends_with(b"\n\n") || event.raw.ends_with(b"\r\n\r\n");
        is_closed.then(|| Self { event: event.raw.into(), holes })
    }

    /// Reads the events at the start of `bytes` that match, and gives their length.
    pub fn skip(&self, bytes: &[u8], progress: &mut Progress) -> usize {
        let mut rest = bytes;
        while let Some((after, text_bytes)) = self.strip(rest) {
            progress.output_bytes += text_bytes as u64;
            rest = after;
        }
        bytes.len() - rest.len()
    }

    fn strip<'a>(&self, mut rest: &'a [u8]) -> Option<(&'a [u8], usize)> {
        let (mut matched, mut text_bytes) = (0, 0);
        for (place, hole) in &self.holes {
            rest = rest.strip_prefix(&self.event[matched..place.start])?;
            let length = scalar_length(rest)?;
            if *hole == Hole::Text {
                text_bytes = length.checked_sub(2).filter(|bytes| *bytes > 0 && rest[0] == b'"')?;
            }
            (rest, matched) = (&rest[length..], place.end);
        }
        Some((rest.strip_prefix(&self.event[matched..])?, text_bytes))
    }
}

/// The length of the integer or single-line string that `bytes` starts with.
fn scalar_length(bytes: &[u8]) -> Option<usize> {
    if *bytes.first()? != b'"' {
        return bytes.iter().position(|byte| !byte.is_ascii_digit()).filter(|digits| *digits > 0);
    }
    string_end(bytes, 1).filter(|end| !bytes[..*end].iter().any(|byte| matches!(byte, b'\n' | b'\r')))
}

#[cfg(test)]
mod tests {
    use super::super::{ANTHROPIC, CHAT, RESPONSES, sse};
    use super::*;

    /// How many of `later`'s bytes the template of `first` takes, and the text that it counts in them.
    fn skipped(dialect: &dyn Dialect, first: &str, later: &str) -> Option<(usize, u64)> {
        let (event, mut progress) = (sse::events(first.as_bytes()).next().unwrap(), Progress::default());
        dialect.read_event(Node::new(&event.data), &mut progress);
        let before = progress;
        dialect.read_event(Node::new(&event.data), &mut progress);
        let (template, mut counted) = (EventTemplate::of(dialect, &event, before, progress)?, Progress::default());
        Some((template.skip(later.as_bytes(), &mut counted), counted.output_bytes))
    }

    #[test]
    fn only_the_text_and_the_noise_may_differ() {
        let shapes = [
            (CHAT, r#"{"choices":[{"delta":{"content":TEXT},"finish_reason":null}],"obfuscation":"NOISE"}"#),
            (RESPONSES, r#"{"type":"response.output_text.delta","sequence_number":NOISE,"delta":TEXT}"#),
            (ANTHROPIC, r#"{"type":"content_block_delta","delta":{"type":"text_delta","text":TEXT}}"#),
        ];
        for (dialect, shape) in shapes {
            let event = |text, noise| format!("data: {}\n\n", shape.replace("TEXT", text).replace("NOISE", noise));
            let (first, alike) = (event(r#""a""#, "1"), event(r#""好\"\\""#, "22").repeat(2));
            for other in [r#""""#, "null", "12345", "\"a\nb\"", r#""a","error":"b""#] {
                let later = alike.clone() + &event(other, "3");
                assert_eq!(skipped(dialect, &first, &later), Some((alike.len(), 14)), "{later}");
            }
        }
    }

    #[test]
    fn an_event_with_two_texts_is_no_pattern() {
        let event = "data: {\"choices\":[{\"delta\":{\"content\":\"a\",\"reasoning\":\"a\"}}]}\n\n";
        assert_eq!(skipped(CHAT, event, event), None);
    }
}
