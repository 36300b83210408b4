//! Edits to a buffer, addressed by the nodes that were read from it.

use std::ops::Range;

use super::{Node, quote};

pub struct Splice<'a> {
    source: &'a [u8],
    edits: Vec<(Range<usize>, Vec<u8>)>,
}

impl<'a> Splice<'a> {
    pub fn new(source: &'a [u8]) -> Self {
        Self { source, edits: Vec::new() }
    }

    /// Does nothing for a node that is missing.
    pub fn replace(&mut self, node: Node, value: impl Into<Vec<u8>>) {
        if let Some(span) = node.place_in(self.source) {
            self.edits.push((span, value.into()));
        }
    }

    /// Gives a member this value, adding it at the end of `object` if need be.
    pub fn set(&mut self, object: Node, name: &str, value: impl Into<Vec<u8>>) {
        match object.pick([name]) {
            [old] if old.is_missing() && object.is_object() => {
                self.push(object, &[&quote(name)[..], b":", &value.into()].concat());
            }
            [old] => self.replace(old, value),
        }
    }

    /// Removes every member of `object` that has this name. It must be the only edit among that object's members.
    pub fn remove(&mut self, object: Node, name: &str) {
        let Some(span) = object.place_in(self.source).filter(|_| object.is_object()) else { return };
        let (mut start, mut has_kept) = (span.start + 1, false);
        for (key, value) in object.members() {
            let Some(end) = value.place_in(self.source).map(|place| place.end) else { return };
            // A member is removed with the comma before it. If the first goes, the first kept member loses its comma.
            if *key == *name.as_bytes() {
                self.edits.push((start..end, Vec::new()));
            } else if !std::mem::replace(&mut has_kept, true) && start > span.start + 1 {
                let comma = start + self.source[start..end].iter().position(|byte| *byte == b',').unwrap_or(0);
                self.edits.push((comma..comma + 1, Vec::new()));
            }
            start = end;
        }
    }

    /// Adds an item to an array, or an encoded member to an object.
    pub fn push(&mut self, container: Node, item: &[u8]) {
        let Some(span) = container.place_in(self.source) else { return };
        let end = span.end - 1..span.end - 1;
        let follows = container.has_content() || self.edits.iter().any(|(other, _)| *other == end);
        self.edits.push((end, [if follows { &b","[..] } else { b"" }, item].concat()));
    }

    /// The edited bytes. Of edits that overlap, the one that starts first wins.
    pub fn finish(mut self) -> Vec<u8> {
        self.edits.sort_by_key(|(span, _)| span.start);
        let removed: usize = self.edits.iter().map(|(span, _)| span.len()).sum();
        let added: usize = self.edits.iter().map(|(_, value)| value.len()).sum();
        let mut out = Vec::with_capacity(self.source.len().saturating_sub(removed) + added);
        let mut copied = 0;
        for (span, value) in &self.edits {
            if let Some(between) = self.source.get(copied..span.start) {
                out.extend_from_slice(between);
                out.extend_from_slice(value);
                copied = span.end;
            }
        }
        out.extend_from_slice(&self.source[copied..]);
        out
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn leaves_every_other_byte_alone() {
        let source = br#"{ "z":1.10, "a" : "x", "o":{ }, "l":[1], "seed":18446744073709551616 }"#;
        let (root, mut splice) = (Node::new(source), Splice::new(source));
        splice.set(root, "a", "2");
        splice.set(root.get("o"), "p", "3");
        splice.set(root.get("o"), "q", "4");
        splice.push(root.get("l"), b"5");
        splice.replace(root.get("absent"), "6");
        let expected = r#"{ "z":1.10, "a" : 2, "o":{ "p":3,"q":4}, "l":[1,5], "seed":18446744073709551616 }"#;
        assert_eq!(String::from_utf8(splice.finish()).unwrap(), expected);
    }

    #[test]
    fn a_member_is_removed_from_any_place() {
        for (source, expected) in [
            (r#"{"a":1}"#, "{}"),
            (r#"{ "a":1 , "b":2 }"#, r#"{  "b":2 }"#),
            (r#"{"b":2,"a":{"a":1},"c":3}"#, r#"{"b":2,"c":3}"#),
            (r#"{"a":1,"a":2,"b":3,"a":4}"#, r#"{"b":3}"#),
        ] {
            let mut splice = Splice::new(source.as_bytes());
            splice.remove(Node::new(source.as_bytes()), "a");
            assert_eq!(String::from_utf8(splice.finish()).unwrap(), expected);
        }
    }
}
