//! BM25 with each term's score in each text worked out ahead, for texts that are searched many times.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::Query;
use super::bm25::{rarity, saturated};
use super::terms::{self, Term};

pub struct Impacts {
    texts: usize,
    places: FxHashMap<Term, Range<u32>>,
    /// Grouped by term: a text, and the term's score in it.
    postings: Vec<(u32, f32)>,
}

impl Impacts {
    pub fn new(texts: impl Iterator<Item = String>) -> Self {
        let (mut counted, mut lengths, mut found) = (Vec::new(), Vec::new(), Vec::new());
        for (at, text) in (0u32..).zip(texts) {
            found.clear();
            terms::scan(&text, &mut found);
            found.sort_unstable();
            counted.extend(found.chunk_by(|left, right| left == right).map(|run| (run[0], at, run.len() as u32)));
            lengths.push(found.len() as f32);
        }
        counted.sort_unstable();
        let mean_length = (lengths.iter().sum::<f32>() / lengths.len() as f32).max(1.0);
        let (mut places, mut postings) = (FxHashMap::default(), Vec::with_capacity(counted.len()));
        for holders in counted.chunk_by(|left, right| left.0 == right.0) {
            let (start, rarity) = (postings.len() as u32, rarity(holders.len(), lengths.len()));
            let impact = |at: u32, count| rarity * saturated(count, lengths[at as usize] / mean_length);
            postings.extend(holders.iter().map(|(_, at, count)| (*at, impact(*at, *count))));
            places.insert(holders[0].0, start..postings.len() as u32);
        }
        Self { texts: lengths.len(), places, postings }
    }

    pub fn scores(&self, query: &Query) -> Vec<f32> {
        let mut scores = vec![0.0; self.texts];
        for (term, weight) in &query.terms {
            let place = self.places.get(term).cloned().unwrap_or_default();
            for (at, impact) in &self.postings[place.start as usize..place.end as usize] {
                scores[*at as usize] += weight * impact;
            }
        }
        scores
    }

    pub fn has_a_word_of(&self, query: &Query) -> bool {
        query.words().any(|term| self.places.contains_key(&term))
    }
}
