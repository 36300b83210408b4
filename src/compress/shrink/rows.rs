//! Ranks the rows of an array: those that the question names, the outliers, both ends, and then the rest in order.

use std::borrow::Cow;

use rustc_hash::FxHashMap;

use super::severity;
use crate::compress::literal::{self, Leaf};
use crate::compress::rank::{Hits, InvertedIndex, Query, best_first, normalise};

const MAX_COLUMNS: usize = 256;
/// A column with more distinct values is not categorical, so a rare value in it is not an outlier.
const MAX_CATEGORIES: usize = 32;
const MAX_LEAVES: usize = 256;
const OUTLIER_DEVIATIONS: f64 = 4.0;

pub struct Ranking<'a> {
    pub order: Vec<usize>,
    /// The name of the identifying column, and its value in each row.
    pub ids: Option<(&'a str, Vec<&'a str>)>,
}

#[derive(Default)]
struct Column<'a> {
    cells: usize,
    values: FxHashMap<&'a str, usize>,
    numbers: f64,
    sum: f64,
    squares: f64,
}

pub fn rank<'a>(rows: &[(&'a str, &'a str)], query: &Query) -> Ranking<'a> {
    let order = order(rows.iter().map(|(key, row)| readable(key, row)), |at| leaves(rows[at].1), query);
    Ranking { order, ids: ids(rows).filter(|_| rows.len() > 1) }
}

/// `texts` are the rows as they are searched, and `leaves` gives the cells of each.
pub fn order<'a, Leaves: Iterator<Item = Leaf<'a>>>(
    texts: impl ExactSizeIterator<Item = impl AsRef<str>>,
    leaves: impl Fn(usize) -> Leaves,
    query: &Query,
) -> Vec<usize> {
    let rows = 0..texts.len();
    if rows.len() < 2 {
        return rows.collect();
    }
    let bag = InvertedIndex::new(texts);
    let mut scores = normalise(Hits::of(query, &bag).scores(|row| row));
    let mut columns: FxHashMap<&str, Column> = FxHashMap::default();
    for leaf in rows.clone().flat_map(&leaves) {
        if columns.len() < MAX_COLUMNS || columns.contains_key(leaf.key) {
            columns.entry(leaf.key).or_default().add(leaf.value);
        }
    }
    // Each further outlier of the same kind scores less.
    let mut shown: FxHashMap<(&str, &str), f32> = FxHashMap::default();
    for at in rows.clone() {
        let oddities = leaves(at).filter_map(|leaf| {
            let (outlier_score, way) = columns.get(leaf.key)?.outlier_score(leaf.value, rows.len())?;
            let before = shown.entry((leaf.key, way)).and_modify(|before| *before += 1.0).or_default();
            let alarm = if *before < 64.0 { severity::of(leaf.key).max(severity::of(way)) } else { 0.0 };
            Some((outlier_score + alarm / 2.0) / (1.0 + *before / 4.0))
        });
        let edge = if at == 0 { 0.9 } else { f32::from(at + 1 == rows.len()) / 2.0 };
        scores[at] = 2.0 * scores[at].powi(2) + oddities.fold(edge, f32::max);
    }
    best_first(&scores).collect()
}

fn leaves(row: &str) -> impl Iterator<Item = Leaf<'_>> {
    literal::leaves(row).take(MAX_LEAVES)
}

fn readable<'a>(key: &str, row: &'a str) -> Cow<'a, str> {
    if key.is_empty() && !row.contains('\\') { row.into() } else { literal::unquote(&format!("'{key} {row}'")).into() }
}

fn ids<'a>(rows: &[(&'a str, &'a str)]) -> Option<(&'a str, Vec<&'a str>)> {
    let (key, first) = rows.first()?;
    if !key.is_empty() {
        return Some(("keys", rows.iter().map(|(key, _)| key.trim_matches(['"', '\''])).collect()));
    }
    let is_id = |key: &str| ["id", "Id", "ID", "number", "key", "name", "path"].iter().any(|end| key.ends_with(end));
    let name = leaves(first).find(|leaf| is_id(leaf.key))?.key;
    let ids = rows.iter().map(|(_, row)| leaves(row).find(|leaf| leaf.key == name).map(|leaf| leaf.value));
    Some((name, ids.collect::<Option<_>>()?))
}

impl<'a> Column<'a> {
    fn add(&mut self, value: &'a str) {
        self.cells += 1;
        if self.values.len() <= MAX_CATEGORIES {
            *self.values.entry(value).or_default() += 1;
        }
        if let Some(number) = number(value) {
            (self.numbers, self.sum, self.squares) =
                (self.numbers + 1.0, self.sum + number, self.squares + number * number);
        }
    }

    /// The value's outlier score and kind, if it is an outlier.
    fn outlier_score(&self, value: &'a str, rows: usize) -> Option<(f32, &'a str)> {
        if self.cells * 10 <= rows {
            return Some((0.8, ""));
        }
        if let Some(number) = number(value) {
            let mean = self.sum / self.numbers;
            let variance = (self.squares / self.numbers - mean * mean).max(mean * mean * 1e-12);
            if (number - mean).powi(2) > OUTLIER_DEVIATIONS.powi(2) * variance {
                return Some((0.9, ""));
            }
        }
        let is_category = self.values.len() <= MAX_CATEGORIES.min(self.cells / 4);
        let share = *self.values.get(value).filter(|_| is_category)? as f32 / self.cells as f32;
        // Rarity is relative: one of thirty equally common values is not rare.
        Some((1.0 - share * self.values.len() as f32 * 2.0, value)).filter(|(outlier_score, _)| *outlier_score > 0.0)
    }
}

fn number(value: &str) -> Option<f64> {
    value
        .starts_with(|character: char| character.is_ascii_digit() || character == '-')
        .then(|| value.parse().ok())?
        .filter(|n: &f64| n.is_finite())
}
