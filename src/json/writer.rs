//! Writes JSON straight into a buffer, with no tree.

use super::{Escaped, Node};

#[derive(Default)]
pub struct Writer(Vec<u8>);

pub trait Value {
    fn write(&self, out: &mut Vec<u8>);
}

pub const NULL: Option<bool> = None;

impl Writer {
    pub fn with_capacity(bytes: usize) -> Self {
        Self(Vec::with_capacity(bytes))
    }

    /// One object, as bytes.
    pub fn document(members: impl FnOnce(&mut Self)) -> Vec<u8> {
        let mut writer = Self::default();
        writer.object(members);
        writer.0
    }

    pub fn finish(self) -> Vec<u8> {
        self.0
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// Appends raw bytes that are not a JSON value, such as event framing.
    pub fn verbatim(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend_from_slice(bytes);
        self
    }

    pub fn item(&mut self, value: impl Value) -> &mut Self {
        self.separate();
        value.write(&mut self.0);
        self
    }

    pub fn member(&mut self, name: &str, value: impl Value) -> &mut Self {
        self.name(name).item(value)
    }

    /// Leaves the member out, rather than write null.
    pub fn optional(&mut self, name: &str, value: Option<impl Value>) -> &mut Self {
        if value.is_some() { self.member(name, value) } else { self }
    }

    pub fn object(&mut self, members: impl FnOnce(&mut Self)) -> &mut Self {
        self.enclosed(b"{", members, b"}")
    }

    pub fn object_member(&mut self, name: &str, members: impl FnOnce(&mut Self)) -> &mut Self {
        self.name(name).object(members)
    }

    pub fn array_member(&mut self, name: &str, items: impl FnOnce(&mut Self)) -> &mut Self {
        self.name(name).enclosed(b"[", items, b"]")
    }

    fn enclosed(&mut self, opening: &[u8], content: impl FnOnce(&mut Self), closing: &[u8]) -> &mut Self {
        self.separate();
        content(self.verbatim(opening));
        self.verbatim(closing)
    }

    /// `name` must need no escapes.
    fn name(&mut self, name: &str) -> &mut Self {
        self.separate();
        self.verbatim(b"\"").verbatim(name.as_bytes()).verbatim(b"\":")
    }

    /// Adds a comma if a value precedes. No value ends in one of these bytes; the space is from `data: `.
    fn separate(&mut self) {
        if !matches!(self.0.last(), None | Some(b'{' | b'[' | b':' | b' ')) {
            self.0.push(b',');
        }
    }
}

/// Line breaks between a value's tokens are dropped, since they would end a line of an event.
impl Value for Node<'_> {
    fn write(&self, out: &mut Vec<u8>) {
        let raw = if self.is_missing() { b"null" } else { self.raw() };
        match memchr::memchr2(b'\n', b'\r', raw) {
            None => out.extend_from_slice(raw),
            Some(_) => out.extend(raw.iter().filter(|byte| !matches!(byte, b'\n' | b'\r'))),
        }
    }
}

impl Value for Escaped<'_> {
    fn write(&self, out: &mut Vec<u8>) {
        [self].write(out);
    }
}

/// Writes the pieces as one string.
impl<const N: usize> Value for [&Escaped<'_>; N] {
    fn write(&self, out: &mut Vec<u8>) {
        out.push(b'"');
        self.iter().for_each(|piece| out.extend_from_slice(piece.bytes()));
        out.push(b'"');
    }
}

impl<T: Value> Value for Option<T> {
    fn write(&self, out: &mut Vec<u8>) {
        match self {
            Some(value) => value.write(out),
            None => out.extend_from_slice(b"null"),
        }
    }
}

impl<T: Value + ?Sized> Value for &T {
    fn write(&self, out: &mut Vec<u8>) {
        T::write(self, out);
    }
}

macro_rules! write_with_serde {
    ($($kind:ty),*) => {$(
        impl Value for $kind {
            fn write(&self, out: &mut Vec<u8>) {
                drop(serde_json::to_writer(out, self));
            }
        }
    )*};
}

write_with_serde!(str, String, bool, u64, usize);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_puts_commas_where_they_belong_and_keeps_a_value_on_one_line() {
        let json = Writer::document(|json| {
            json.member("a", "x: ").optional("b", NULL).member("c", Node::new(b"[1,\r\n2]"));
            json.array_member("d", |json| _ = json.object(|_| {}).item(Escaped::from_text("\"\n")).item(NULL));
        });
        assert_eq!(json, br#"{"a":"x: ","c":[1,2],"d":[{},"\"\n",null]}"#);
    }
}
