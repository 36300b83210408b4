//! Server-sent events, framed on bytes. Lines may end in LF, CRLF or CR.

use std::borrow::Cow;

use bytes::{Bytes, BytesMut};

/// Finds where events end in bytes that arrive in arbitrary pieces.
#[derive(Default)]
pub struct Framer {
    partial: BytesMut,
    scanner: Scanner,
}

impl Framer {
    /// Returns the events that `chunk` completes, whole and in their original bytes.
    pub fn push(&mut self, mut chunk: Bytes) -> Bytes {
        if self.partial.is_empty() {
            if chunk.ends_with(b"\n\n") {
                return chunk;
            }
            let whole = chunk.split_to(self.scanner.last_end(&chunk));
            self.partial.extend_from_slice(&chunk);
            return whole;
        }
        self.partial.extend_from_slice(&chunk);
        let end = self.scanner.last_end(&self.partial);
        if end == self.partial.len() { self.take_partial() } else { self.partial.split_to(end).freeze() }
    }

    pub fn partial_len(&self) -> usize {
        self.partial.len()
    }

    /// Takes the unfinished event if it is only whole comment lines, which some servers send as keep-alives.
    pub fn take_comments(&mut self) -> Bytes {
        let is_comments = self.partial.ends_with(b"\n")
            && self.partial.split_inclusive(|byte| *byte == b'\n').all(|line| line.starts_with(b":"));
        if is_comments { self.take_partial() } else { Bytes::new() }
    }

    pub fn take_partial(&mut self) -> Bytes {
        std::mem::take(self).partial.freeze()
    }
}

/// Remembers how far it has looked, so that an event in many pieces is still read once.
#[derive(Default)]
struct Scanner {
    at: usize,
    line_start: usize,
}

impl Scanner {
    fn next_end(&mut self, bytes: &[u8]) -> Option<usize> {
        while let Some(found) = memchr::memchr2(b'\n', b'\r', &bytes[self.at..]) {
            let at = self.at + found;
            let blank = at == self.line_start;
            if !blank && &bytes[at..] == b"\r" {
                // An LF may follow, and must not be taken for a blank line.
                self.at = at;
                return None;
            }
            self.at = at + if bytes[at..].starts_with(b"\r\n") { 2 } else { 1 };
            self.line_start = self.at;
            if blank {
                return Some(self.at);
            }
        }
        self.at = bytes.len();
        None
    }

    /// The end of the last whole event. Afterwards, positions count from there.
    fn last_end(&mut self, bytes: &[u8]) -> usize {
        let end = std::iter::from_fn(|| self.next_end(bytes)).last().unwrap_or(0);
        self.at -= end;
        self.line_start -= end;
        end
    }
}

/// One event's bytes, its blank line included, and its data.
pub struct Event<'a> {
    pub raw: &'a [u8],
    /// Owned only where it spans several lines.
    pub data: Cow<'a, [u8]>,
}

/// The events in `bytes`. The last need not end in a blank line.
pub fn events(mut bytes: &[u8]) -> impl Iterator<Item = Event<'_>> {
    std::iter::from_fn(move || {
        let (mut rest, mut data) = (bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes), Cow::default());
        loop {
            let length = match rest {
                [b'\n', ..] => 0,
                _ => memchr::memchr2(b'\n', b'\r', rest).unwrap_or(rest.len()),
            };
            let (line, after) = rest.split_at(length);
            rest = after.strip_prefix(b"\r\n").or(after.get(1..)).unwrap_or_default();
            match line.strip_prefix(b"data:") {
                Some(value) if <[u8]>::is_empty(&data) => data = Cow::Borrowed(value),
                Some(value) => data.to_mut().extend([b'\n'].iter().chain(value)),
                None if line.is_empty() => break,
                None => {}
            }
        }
        let raw = bytes.split_off(..bytes.len() - rest.len())?;
        (!raw.is_empty()).then_some(Event { raw, data })
    })
}

/// Whether a body that starts with these bytes is an event stream, whatever its content type says.
pub fn starts_a_stream(bytes: &[u8]) -> bool {
    let bytes = bytes.trim_ascii_start();
    let agrees = |field: &&[u8]| field.iter().zip(bytes).all(|(expected, byte)| expected == byte);
    !bytes.is_empty() && [&b"data:"[..], b"event:", b"id:", b":"].iter().any(agrees)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_split_gives_the_same_events_and_bytes() {
        let mut random = fastrand::Rng::with_seed(2);
        for newline in ["\n", "\r\n", "\r"] {
            let stream = "data: 你好\n\n: ping\n\nevent: a\ndata:1\ndata:2\n\ndata:[DONE]\n\n".replace('\n', newline);
            for _ in 0..300 {
                let (mut framer, mut rest) = (Framer::default(), Bytes::from(stream.clone()));
                let (mut bytes, mut data) = (Vec::new(), Vec::new());
                while !rest.is_empty() {
                    let whole = framer.push(rest.split_to(random.usize(1..=rest.len().min(12))));
                    for event in events(&whole) {
                        bytes.extend_from_slice(event.raw);
                        data.push(String::from_utf8(event.data.to_vec()).unwrap());
                    }
                }
                data.retain(|text| !text.is_empty());
                assert_eq!(data, [" 你好", "1\n2", "[DONE]"]);
                assert_eq!((bytes.as_slice(), framer.partial_len()), (stream.as_bytes(), 0));
            }
        }
    }

    #[test]
    fn half_an_event_is_held_back() {
        let mut framer = Framer::default();
        assert_eq!(framer.push(Bytes::from("data: 1\n\ndata: {\"a")), "data: 1\n\n");
        assert_eq!(framer.take_partial(), "data: {\"a");
    }
}
