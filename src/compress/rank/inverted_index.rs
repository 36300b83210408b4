//! An inverted index from terms to passages, using four bytes per occurrence.

use super::terms::{self, Term};

/// Caps the average bucket size even with few, long passages, since a search scans a whole bucket per term.
const MOST_PER_BUCKET: usize = 64;

/// A term's highest `bits` choose its bucket. An entry is the rest of the term, and a passage in the freed bits.
pub struct InvertedIndex {
    bits: u32,
    /// All buckets, concatenated, each sorted by passage.
    entries: Vec<u32>,
    /// Where each bucket starts, and where the last one ends.
    starts: Vec<u32>,
    /// How many terms each passage has.
    pub(super) lengths: Vec<u32>,
}

impl InvertedIndex {
    pub fn new<T: AsRef<str>>(passages: impl IntoIterator<Item = T>) -> Self {
        let (mut terms, mut lengths) = (Vec::new(), Vec::new());
        for passage in passages {
            let before = terms.len();
            terms::scan(passage.as_ref(), &mut terms);
            lengths.push((terms.len() - before) as u32);
        }
        let bits = lengths.len().max(terms.len() / MOST_PER_BUCKET).max(2).next_power_of_two().ilog2();

        // A counting sort. Each bucket is filled backwards, so its cursor ends at its start.
        let mut starts = vec![0u32; (1 << bits) + 1];
        terms.iter().for_each(|term| starts[bucket(*term, bits)] += 1);
        (1..starts.len()).for_each(|at| starts[at] += starts[at - 1]);
        let mut entries = vec![0; terms.len()];
        for (passage, length) in lengths.iter().enumerate().rev() {
            for term in terms.drain(terms.len() - *length as usize..) {
                let start = &mut starts[bucket(term, bits)];
                *start -= 1;
                entries[*start as usize] = term << bits | passage as u32;
            }
        }
        Self { bits, entries, starts, lengths }
    }

    /// The passage of each occurrence, in order.
    pub(super) fn passages_with(&self, term: Term) -> impl Iterator<Item = u32> {
        let at = bucket(term, self.bits);
        let entries = &self.entries[self.starts[at] as usize..self.starts[at + 1] as usize];
        entries.iter().map(move |entry| entry ^ term << self.bits).filter(|passage| passage >> self.bits == 0)
    }

    pub fn bytes(&self) -> usize {
        (self.entries.capacity() + self.starts.capacity() + self.lengths.capacity()) * size_of::<u32>()
    }
}

fn bucket(term: Term, bits: u32) -> usize {
    (term >> (Term::BITS - bits)) as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_few_long_passages_still_fill_many_buckets() {
        let passage: String = (0..10_000).map(|at| format!("k{at} ")).collect();
        let bag = InvertedIndex::new([&passage, &passage]);
        assert!(bag.entries.len() <= bag.starts.len() * MOST_PER_BUCKET);
        let mut terms = Vec::new();
        terms::scan("k9876", &mut terms);
        assert!(bag.passages_with(terms[0]).eq([0, 1]));
    }

    #[test]
    fn finds_each_occurrence_and_no_other_at_any_size() {
        for size in [0, 1, 2, 3, 64, 65, 1000] {
            let bag = InvertedIndex::new((0..size).map(|at| format!("k{} k{}", at % 7, at % 50)));
            for word in 0..60 {
                let mut terms = Vec::new();
                terms::scan(&format!("k{word}"), &mut terms);
                let occurrences = (0..size).flat_map(|at| [(at, at % 7), (at, at % 50)]);
                let expected = occurrences.filter(|(_, found)| *found == word).map(|(at, _)| at);
                assert!(bag.passages_with(terms[0]).eq(expected), "k{word} among {size}");
            }
        }
    }
}
