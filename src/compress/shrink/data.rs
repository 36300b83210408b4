//! Shrinks JSON and printed literals. The structure stays, long strings shrink by kind, and long arrays lose rows.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::ops::Range;

use super::excerpt::Excerpt;
use super::indexes::Focus;
use super::rows;
use super::table::Records;
use crate::compress::omission::{mark_with, omitted};
use crate::compress::{budget, literal};

/// A value nested deeper is kept or omitted whole.
const MAX_DEPTH: usize = 24;
/// A value this short is no longer than its marker would be.
const SMALL: usize = 48;
/// An object with more members may be a table keyed by id.
const MAX_FIELDS: usize = 40;
const GAP_BYTES: usize = 22;
const MIN_ROW_BYTES: usize = 400;

/// A value that is parsed lazily, only as deep as shrinking needs.
pub struct Value<'a> {
    raw: &'a str,
    depth: usize,
    focus: Focus<'a>,
    shape: OnceCell<Box<Shape<'a>>>,
}

enum Shape<'a> {
    Container(Container<'a>),
    /// The content of a string.
    Text(String, Excerpt),
    /// A string that holds a literal of its own.
    Encoded(String),
    Opaque,
}

struct Container<'a> {
    children: Vec<(&'a str, &'a str)>,
    /// The children larger than [`SMALL`], with their indices.
    large: Vec<(usize, Value<'a>)>,
    ranking: OnceCell<(rows::Ranking<'a>, Option<Records>)>,
}

impl<'a> Value<'a> {
    /// `None` if the brackets hold something other than data.
    pub fn root(raw: &'a str, focus: Focus<'a>) -> Option<Self> {
        Self::new(raw, 0, focus).if_readable()
    }

    fn new(raw: &'a str, depth: usize, focus: Focus<'a>) -> Self {
        Self { raw, depth, focus, shape: OnceCell::new() }
    }

    fn if_readable(self) -> Option<Self> {
        (!matches!(self.shape(), Shape::Opaque)).then_some(self)
    }

    fn shape(&self) -> &Shape<'a> {
        self.shape.get_or_init(|| Box::new(self.read().unwrap_or(Shape::Opaque)))
    }

    fn read(&self) -> Option<Shape<'a>> {
        if self.depth >= MAX_DEPTH {
            return None;
        }
        if literal::is_string(self.raw) {
            let text = literal::unquote(self.raw);
            // Each level of encoding is parsed again for every size tried, so only two are followed.
            if self.depth < MAX_DEPTH * 2 / 3 && literal::is_literal(&text) && literal::children(text.trim()).is_some()
            {
                return Some(Shape::Encoded(text));
            }
            let excerpt = Excerpt::new(&text, self.focus);
            return Some(Shape::Text(text, excerpt));
        }
        let children = literal::children(self.raw)?;
        let large = children.iter().enumerate().filter(|(_, (_, raw))| raw.len() > SMALL);
        let large = large.map(|(at, (_, raw))| (at, Self::new(raw, self.depth + 1, self.focus))).collect();
        Some(Shape::Container(Container { children, large, ranking: OnceCell::new() }))
    }

    pub fn write(&self, bytes: usize) -> String {
        if self.raw.len() <= bytes.max(SMALL) {
            return self.raw.to_owned();
        }
        match self.shape() {
            Shape::Opaque => quote(&omitted(self.raw)),
            Shape::Text(text, excerpt) => quote(&excerpt.write(text, self.unescaped(bytes, text))),
            Shape::Encoded(text) => {
                let inner = Value::new(text.trim(), self.depth + MAX_DEPTH / 3, self.focus);
                quote(&inner.write(self.unescaped(bytes, text)))
            }
            Shape::Container(container) if self.raw.starts_with('{') => {
                let members = container.every_field(bytes);
                format!("{{{}}}", members.unwrap_or_else(|| container.best_rows(bytes, self.focus)).join(","))
            }
            Shape::Container(container) => format!("[{}]", container.best_rows(bytes, self.focus).join(",")),
        }
    }

    /// How many bytes of a string's content fit in `bytes` once escaped and quoted.
    fn unescaped(&self, bytes: usize, text: &str) -> usize {
        (bytes as f64 * text.len() as f64 / self.raw.len() as f64) as usize
    }
}

impl<'a> Container<'a> {
    /// All members of an object, the long ones shrunk. `None` if there are too many for that.
    fn every_field(&self, bytes: usize) -> Option<Vec<String>> {
        let keys: usize = self.children.iter().map(|(key, _)| key.len() + 2).sum();
        let least = if self.children.len() > MAX_FIELDS { MIN_ROW_BYTES } else { SMALL };
        let claims: Vec<_> = self.children.iter().map(|(_, raw)| raw.len().min(least)..=raw.len()).collect();
        let room =
            bytes.checked_sub(keys).filter(|room| claims.iter().map(|claim| claim.start()).sum::<usize>() <= *room)?;
        Some(
            budget::fair_shares(&claims, room)
                .into_iter()
                .enumerate()
                .map(|(at, bytes)| self.child(at, bytes))
                .collect(),
        )
    }

    fn best_rows(&self, bytes: usize, focus: Focus) -> Vec<String> {
        let count = self.children.len();
        let (ranking, table) = self.ranking.get_or_init(|| {
            let (mut ranking, table) =
                (rows::rank(&self.children, focus.query), Records::read(&self.children, focus.query.text()));
            if let Some(table) = &table {
                ranking.order = table.ahead_of(ranking.order);
            }
            (ranking, table.filter(Records::has_facts))
        });
        let note =
            |is_shown: &dyn Fn(usize) -> bool| table.as_ref().map(|table| quote(&table.note(is_shown, bytes / 3)));
        let is_affordable = |ids: &[&str]| {
            ids.iter().map(|id| id.len() + 1).sum::<usize>() <= bytes / if table.is_some() { 8 } else { 2 }
        };
        let ids = ranking.ids.as_ref().filter(|(_, ids)| is_affordable(ids));
        let id_bytes = |at: usize| ids.map_or(0, |(_, ids)| ids[at].len() + 1);
        let mut left = bytes.saturating_sub(GAP_BYTES + (0..count).map(id_bytes).sum::<usize>());
        left = left.saturating_sub(note(&|_| true).map_or(0, |note| note.len()));

        let mut unplaced: usize = self.children.iter().map(|(key, raw)| key.len() + raw.len() + 2).sum();
        let mut kept = BTreeMap::new();
        for (place, at) in ranking.order.iter().copied().enumerate() {
            let (key, raw) = self.children[at];
            // A few long rows share the budget, and the best-ranked get the most.
            unplaced -= key.len() + raw.len() + 2;
            let narrowed = table.as_ref().and_then(|table| table.narrowed(raw));
            let raw = narrowed.as_deref().unwrap_or(raw);
            let most = (left / (count - place).min(3))
                .max(left.saturating_sub(unplaced))
                .max(MIN_ROW_BYTES)
                .min(left)
                .saturating_sub(key.len());
            if left <= GAP_BYTES || (raw.len() > most && most < MIN_ROW_BYTES / 2 && place > 0) {
                break;
            }
            let row = match &narrowed {
                Some(row) => Value::new(row, MAX_DEPTH / 2, focus).write(most),
                None => self.child(at, most),
            };
            let is_alone = at > 0 && !kept.contains_key(&(at - 1)) && at + 1 < count && !kept.contains_key(&(at + 1));
            if row.len() <= left + GAP_BYTES {
                left = (left + id_bytes(at)).saturating_sub(row.len() + 1 + usize::from(is_alone) * GAP_BYTES);
                kept.insert(at, row);
            }
        }

        let is_object = self.children.first().is_some_and(|(key, _)| !key.is_empty());
        let marker = |gap: Range<usize>| {
            let named = ids.map(|(key, ids)| format!("; {key}: {}", ids[gap.clone()].join(" "))).unwrap_or_default();
            let noun = if is_object { "member" } else { "item" };
            quote(&mark_with(gap.len(), noun, &named))
        };
        let (mut out, mut next) = (Vec::from_iter(note(&|at| kept.contains_key(&at))), 0);
        for (at, row) in kept.into_iter().chain([(count, String::new())]) {
            if at > next {
                // The index makes each gap's key unique.
                out.push(if is_object { format!("\"…{next}\":{}", marker(next..at)) } else { marker(next..at) });
            }
            out.extend((at < count).then_some(row));
            next = at + 1;
        }
        out
    }

    fn child(&self, at: usize, bytes: usize) -> String {
        let (key, raw) = self.children[at];
        let large = self.large.binary_search_by_key(&at, |(at, _)| *at);
        let value = large.map_or_else(|_| raw.to_owned(), |found| self.large[found].1.write(bytes));
        if key.is_empty() { value } else { format!("{key}:{value}") }
    }
}

fn quote(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
