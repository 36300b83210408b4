//! BM25 over passages, and over any grouping of them, from one pass over their terms.

use super::query::Query;
use super::terms::{self, Term};

const SATURATION: f32 = 0.9;
const LENGTH_PENALTY: f32 = 0.4;
const FILTER_BITS: usize = 1 << 14;

/// The terms of a row of passages.
#[derive(Default)]
pub struct Bag {
    terms: Vec<Term>,
    ends: Vec<usize>,
}

impl Bag {
    pub fn new<T: AsRef<str>>(passages: impl IntoIterator<Item = T>) -> Self {
        let mut bag = Self::default();
        for passage in passages {
            terms::scan(passage.as_ref(), &mut bag.terms);
            bag.ends.push(bag.terms.len());
        }
        bag.terms.shrink_to_fit();
        bag
    }

    fn terms(&self, passage: usize) -> &[Term] {
        &self.terms[passage.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[passage]]
    }

    pub fn bytes(&self) -> usize {
        self.terms.capacity() * size_of::<Term>() + self.ends.capacity() * size_of::<usize>()
    }
}

/// Where the terms of a query occur, in the passages of one bag or of several in a row.
pub struct Hits<'q> {
    query: &'q Query,
    /// Rules out nearly every term without a look at the query's map.
    filter: Vec<u64>,
    /// A passage, and the place of a term in the query.
    found: Vec<(u32, u16)>,
    lengths: Vec<u32>,
}

impl<'q> Hits<'q> {
    pub fn new(query: &'q Query) -> Self {
        let mut filter = vec![0; FILTER_BITS / 64];
        for (term, _) in &query.terms {
            filter[*term as usize % FILTER_BITS / 64] |= 1 << (term % 64);
        }
        Self { query, filter, found: Vec::new(), lengths: Vec::new() }
    }

    pub fn of(query: &'q Query, bag: &Bag) -> Self {
        let mut hits = Self::new(query);
        hits.add(bag);
        hits
    }

    pub fn add(&mut self, bag: &Bag) {
        (0..bag.ends.len()).for_each(|passage| self.add_terms(bag.terms(passage)));
    }

    pub fn add_text(&mut self, passage: &str) {
        let mut found = Vec::with_capacity(passage.len());
        terms::scan(passage, &mut found);
        self.add_terms(&found);
    }

    fn add_terms(&mut self, terms: &[Term]) {
        let passage = self.lengths.len() as u32;
        for term in terms {
            if self.filter[*term as usize % FILTER_BITS / 64] >> (term % 64) & 1 == 1
                && let Some(place) = self.query.places.get(term)
            {
                self.found.push((passage, *place as u16));
            }
        }
        self.lengths.push(terms.len() as u32);
    }

    /// For each passage, the score of its group. Groups are numbered from 0, in the order of their passages.
    pub fn scores(&self, group_of: impl Fn(usize) -> usize) -> Vec<f32> {
        let groups = self.lengths.len().checked_sub(1).map_or(0, |last| group_of(last) + 1);
        let mut lengths = vec![0.0; groups];
        self.lengths.iter().enumerate().for_each(|(passage, length)| lengths[group_of(passage)] += *length as f32);

        let mean_length = (lengths.iter().sum::<f32>() / groups as f32).max(1.0);
        let rarity = |holders: usize| (1.0 + ((groups - holders) as f32 + 0.5) / (holders as f32 + 0.5)).ln();
        let weights: Vec<_> =
            self.holders(&group_of).into_iter().zip(&self.query.terms).map(|(n, term)| rarity(n) * term.1).collect();

        let (mut scores, mut counts) = (vec![0.0; groups], vec![0.0f32; weights.len()]);
        for run in self.found.chunk_by(|left, right| group_of(left.0 as usize) == group_of(right.0 as usize)) {
            let group = group_of(run[0].0 as usize);
            let damping = SATURATION * (1.0 - LENGTH_PENALTY + LENGTH_PENALTY * lengths[group] / mean_length);
            run.iter().for_each(|(_, place)| counts[usize::from(*place)] += 1.0);
            for place in run.iter().map(|(_, place)| usize::from(*place)) {
                let count = std::mem::take(&mut counts[place]);
                scores[group] += weights[place] * count * (SATURATION + 1.0) / (count + damping);
            }
        }
        (0..self.lengths.len()).map(|passage| scores[group_of(passage)]).collect()
    }

    /// For each passage, whether it has a whole word of the query that at most `most` groups have.
    pub fn telling(&self, group_of: impl Fn(usize) -> usize, most: usize) -> Vec<bool> {
        let (holders, mut telling) = (self.holders(group_of), vec![false; self.lengths.len()]);
        for (passage, place) in self.found.iter().map(|(passage, place)| (*passage as usize, usize::from(*place))) {
            telling[passage] |= holders[place] <= most && !terms::is_weak(self.query.terms[place].0);
        }
        telling
    }

    /// For each term of the query, how many groups have it.
    fn holders(&self, group_of: impl Fn(usize) -> usize) -> Vec<usize> {
        let mut holders = vec![(0, usize::MAX); self.query.terms.len()];
        for (passage, place) in &self.found {
            let (group, (count, last)) = (group_of(*passage as usize), &mut holders[usize::from(*place)]);
            *count += usize::from(*last != group);
            *last = group;
        }
        holders.into_iter().map(|(count, _)| count).collect()
    }
}

/// Scales scores so that the best is 1.
pub fn normalise(mut scores: Vec<f32>) -> Vec<f32> {
    let best = scores.iter().copied().fold(f32::MIN_POSITIVE, f32::max);
    scores.iter_mut().for_each(|score| *score /= best);
    scores
}

/// For each passage, the best score among the others, faded by `onward` or `backward` for each step away.
pub fn spread(scores: &[f32], onward: f32, backward: f32) -> Vec<f32> {
    const NEGLIGIBLE: f32 = 1e-4;
    let fade = |score: f32, by: f32| if score < NEGLIGIBLE { 0.0 } else { score * by };
    let mut near = vec![0.0f32; scores.len()];
    for at in 1..scores.len() {
        near[at] = fade(near[at - 1].max(scores[at - 1]), onward);
    }
    let mut carried = 0.0f32;
    for at in (0..scores.len()).rev() {
        near[at] = near[at].max(carried);
        carried = fade(carried.max(scores[at]), backward);
    }
    near
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rare_word_outweighs_a_common_one_and_function_words_count_for_nothing() {
        let bag = Bag::new(["the red door", "the red kettle", "a blue kettle", "red paint", "what is the time"]);
        let query = Query::new("What is the red kettle?");
        let scores = Hits::of(&query, &bag).scores(|passage| passage);
        assert!(scores[1] > scores[2] && scores[2] > scores[0] && scores[4] == 0.0, "{scores:?}");
    }

    #[test]
    fn passages_share_the_score_of_their_group() {
        let (bag, query) = (Bag::new(["kettle", "door", "paint", "lamp"]), Query::new("kettle"));
        assert_eq!(normalise(Hits::of(&query, &bag).scores(|passage| passage / 2)), [1.0, 1.0, 0.0, 0.0]);
    }
}
