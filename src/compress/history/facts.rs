//! Extracts candidate facts for the digest from one text, and formats the chosen ones.

use std::ops::Range;

use crate::compress::literal::{self, Leaf};
use crate::compress::segments;

/// Only the start of a longer text is read.
const MAX_READ_BYTES: usize = 64 << 10;
const MAX_LEAVES: usize = 600;
const MAX_VALUE_BYTES: usize = 100;
const MAX_MENTIONS: usize = 24;
/// How much text to keep before an id, since it explains what the id is.
const LEAD_BYTES: usize = 22;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FactKind {
    /// A code, a date, a path or an address: what a later call may need exactly.
    Id,
    /// Any other short value in data.
    Value,
    /// The start or the end of a text.
    Gist,
}

pub struct Fact<'a> {
    pub sort: FactKind,
    pub value: &'a str,
    place: Place<'a>,
}

enum Place<'a> {
    Data(Leaf<'a>),
    Text(Range<usize>),
}

impl Fact<'_> {
    pub fn bytes(&self) -> usize {
        match &self.place {
            Place::Data(leaf) => leaf.value.len() + leaf.key.len() / 2 + 2,
            Place::Text(span) => span.len() + 2,
        }
    }
}

/// The facts in `text`, in order. `gist` is how many bytes of its start are worth quoting.
pub fn find(text: &str, gist: usize) -> Vec<Fact<'_>> {
    let read = &text[..text.floor_char_boundary(MAX_READ_BYTES)];
    if literal::is_literal(text) && !text.trim_start().starts_with('"') {
        let leaves = literal::leaves(read).filter(|leaf| !leaf.value.is_empty()).take(MAX_LEAVES);
        let fact = |leaf| {
            let Leaf { value, .. } = leaf;
            Fact { sort: if is_id(value) { FactKind::Id } else { FactKind::Value }, value, place: Place::Data(leaf) }
        };
        return leaves.map(fact).collect();
    }
    let in_text = |sort, value, span| Fact { sort, value, place: Place::Text(span) };
    let head = segments::head(text, gist);
    let mut facts = vec![in_text(FactKind::Gist, head, 0..head.len())];
    let is_inner = |character: char| character.is_ascii_alphanumeric() || "_-./@:#$".contains(character);
    let mut start = 0usize;
    for word in read.split_inclusive(|character| !is_inner(character)) {
        let value = word.trim_end_matches(|character: char| !character.is_ascii_alphanumeric());
        if is_id(value) && facts.len() <= MAX_MENTIONS {
            let lead = &read[read.ceil_char_boundary(start.saturating_sub(LEAD_BYTES))..start];
            let lead = match lead.rsplit_once('\n') {
                Some((_, line)) => line,
                None if lead.len() == start => lead,
                None => lead.split_once(' ').map_or(lead, |(_, words)| words),
            };
            facts.push(in_text(FactKind::Id, value, start - lead.len()..start + value.len()));
        }
        start += word.len();
    }
    facts.retain(|fact| !fact.value.trim().is_empty());
    facts
}

fn is_id(value: &str) -> bool {
    if !(4..=MAX_VALUE_BYTES).contains(&value.len()) || value.contains(' ') {
        return false;
    }
    let is_code = (5..=12).contains(&value.len()) && value.bytes().all(|byte| byte.is_ascii_uppercase());
    let is_address = value.contains(['/', '@']) && value.contains('.');
    let is_amount = value.len() < 6 && value.bytes().all(|byte| byte.is_ascii_digit() || b".$".contains(&byte));
    is_code || is_address || (value.bytes().any(|byte| byte.is_ascii_digit()) && !is_amount)
}

/// The chosen facts of `text` on one line, with `…` where something is left out of a quotation.
pub fn write(text: &str, facts: &[&Fact]) -> String {
    let leaves: Vec<_> =
        facts.iter().filter_map(|fact| if let Place::Data(leaf) = fact.place { Some(leaf) } else { None }).collect();
    if !leaves.is_empty() {
        return write_rows(&leaves);
    }
    let (mut line, mut written) = (String::new(), 0);
    for fact in facts {
        if let Place::Text(span) = &fact.place
            && span.end > written
        {
            let is_near = span.start <= written + 4;
            line += if is_near { "" } else { "…" };
            line += &text[if is_near { written } else { span.start }..span.end];
            written = span.end;
        }
    }
    let rest = if text[written..].trim_start().len() > 1 { "…" } else { &text[written..] };
    (line + rest).split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Formats rows like a table: keys are left out when they repeat the previous row's.
fn write_rows(leaves: &[Leaf]) -> String {
    let (mut rows, mut above, mut named): (_, &[Leaf], Vec<&str>) = (Vec::new(), &[], Vec::new());
    let mut group = "";
    for row in leaves.chunk_by(|left, right| left.row == right.row) {
        let is_alike = row.iter().map(|leaf| leaf.key).eq(above.iter().map(|leaf| leaf.key));
        let cells = row.iter().enumerate().map(|(at, leaf)| {
            let head = segments::head(leaf.value, MAX_VALUE_BYTES);
            let value = if head.len() < leaf.value.len() { format!("{head}…") } else { head.to_owned() };
            // An id needs no key once another id has been shown with that key.
            let is_known = is_id(leaf.value) && named.contains(&leaf.key);
            if is_alike || is_known || leaf.key.is_empty() || (at > 0 && row[at - 1].key == leaf.key) {
                return value;
            }
            named.push(leaf.key);
            let is_new_group = ![leaf.key, "", std::mem::replace(&mut group, leaf.group)].contains(&leaf.group);
            let key = segments::head(leaf.key, MAX_VALUE_BYTES);
            if is_new_group && !is_id(group) && group.len() <= MAX_VALUE_BYTES {
                format!("{group}: {key} {value}")
            } else {
                format!("{key} {value}")
            }
        });
        let cells: Vec<_> = cells.collect();
        rows.push(cells.join(if row.iter().all(|leaf| is_id(leaf.value)) { " " } else { ", " }));
        above = row;
    }
    rows.join("; ")
}
