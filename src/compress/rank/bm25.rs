//! BM25 over passages, and over any grouping of them.

use super::{InvertedIndex, Query, terms};

const SATURATION: f32 = 0.9;
const LENGTH_PENALTY: f32 = 0.4;
const FILTER_BITS: usize = 1 << 14;

/// Where the terms of a query occur, in the passages of one inverted index or of several in a row.
pub struct Hits<'q> {
    query: &'q Query,
    /// A bit filter that rejects most terms without a lookup in the query's map.
    filter: Vec<u64>,
    /// For each term of the query, the passage of each occurrence, in order.
    found: Vec<Vec<u32>>,
    lengths: Vec<u32>,
}

impl<'q> Hits<'q> {
    pub fn new(query: &'q Query) -> Self {
        let mut filter = vec![0; FILTER_BITS / 64];
        for (term, _) in &query.terms {
            filter[*term as usize % FILTER_BITS / 64] |= 1 << (term % 64);
        }
        Self { query, filter, found: vec![Vec::new(); query.terms.len()], lengths: Vec::new() }
    }

    pub fn of(query: &'q Query, bag: &InvertedIndex) -> Self {
        let mut hits = Self::new(query);
        hits.add(bag);
        hits
    }

    pub fn add(&mut self, bag: &InvertedIndex) {
        let first = self.lengths.len() as u32;
        for ((term, _), found) in self.query.terms.iter().zip(&mut self.found) {
            found.extend(bag.passages_with(*term).map(|passage| first + passage));
        }
        self.lengths.extend_from_slice(&bag.lengths);
    }

    /// Adds a passage without indexing it, for text that is searched only once.
    pub fn add_text(&mut self, passage: &str) {
        let mut terms = Vec::with_capacity(passage.len());
        terms::scan(passage, &mut terms);
        for term in &terms {
            if self.filter[*term as usize % FILTER_BITS / 64] >> (term % 64) & 1 == 1
                && let Some(place) = self.query.places.get(term)
            {
                self.found[*place].push(self.lengths.len() as u32);
            }
        }
        self.lengths.push(terms.len() as u32);
    }

    /// For each passage, the score of its group. Groups are numbered from 0, in the order of their passages.
    pub fn scores(&self, group_of: impl Fn(usize) -> usize) -> Vec<f32> {
        let groups = self.lengths.len().checked_sub(1).map_or(0, |last| group_of(last) + 1);
        let mut lengths = vec![0u32; groups];
        self.lengths.iter().enumerate().for_each(|(passage, length)| lengths[group_of(passage)] += length);
        let mean_length = (lengths.iter().sum::<u32>() as f32 / groups as f32).max(1.0);

        let (mut scores, mut holders) = (vec![0.0; groups], Vec::new());
        for ((_, weight), found) in self.query.terms.iter().zip(&self.found) {
            tally(found, &group_of, &mut holders);
            let weight = weight * rarity(holders.len(), groups);
            for &(group, count) in &holders {
                scores[group] += weight * saturated(count, lengths[group] as f32 / mean_length);
            }
        }
        (0..self.lengths.len()).map(|passage| scores[group_of(passage)]).collect()
    }

    pub fn has_a_word(&self) -> bool {
        self.query.terms.iter().zip(&self.found).any(|((term, _), found)| !terms::is_weak(*term) && !found.is_empty())
    }

    /// For each passage, whether it has a whole query word that occurs in at most `most` groups.
    pub fn telling(&self, group_of: impl Fn(usize) -> usize, most: usize) -> Vec<bool> {
        let (mut telling, mut holders) = (vec![false; self.lengths.len()], Vec::new());
        for (_, found) in self.query.terms.iter().zip(&self.found).filter(|((term, _), _)| !terms::is_weak(*term)) {
            tally(found, &group_of, &mut holders);
            if holders.len() <= most {
                found.iter().for_each(|passage| telling[*passage as usize] = true);
            }
        }
        telling
    }
}

/// The inverse document frequency of a term that `holders` of all `texts` have.
pub(super) fn rarity(holders: usize, texts: usize) -> f32 {
    (1.0 + ((texts - holders) as f32 + 0.5) / (holders as f32 + 0.5)).ln()
}

/// What `count` occurrences are worth in a text of `relative_length`.
pub(super) fn saturated(count: u32, relative_length: f32) -> f32 {
    let damping = SATURATION * (1.0 - LENGTH_PENALTY + LENGTH_PENALTY * relative_length);
    (SATURATION + 1.0) * count as f32 / (count as f32 + damping)
}

/// Fills `holders` with the groups of `passages`, and how many of those each has.
fn tally(passages: &[u32], group_of: impl Fn(usize) -> usize, holders: &mut Vec<(usize, u32)>) {
    holders.resize(passages.len(), (0, 0));
    let (mut groups, mut last, mut count) = (0, usize::MAX, 0);
    // Branchless, because group boundaries are unpredictable.
    for group in passages.iter().map(|passage| group_of(*passage as usize)) {
        let is_same = std::mem::replace(&mut last, group) == group;
        (groups, count) = (groups + usize::from(!is_same), count * u32::from(is_same) + 1);
        holders[groups - 1] = (group, count);
    }
    holders.truncate(groups);
}

/// Scales scores so that the best is 1.
pub fn normalise(mut scores: Vec<f32>) -> Vec<f32> {
    let best = scores.iter().copied().fold(f32::MIN_POSITIVE, f32::max);
    scores.iter_mut().for_each(|score| *score /= best);
    scores
}

/// The indices of `scores`, highest score first. Ties keep their order.
pub fn best_first(scores: &[f32]) -> impl Iterator<Item = usize> + use<> {
    // Integers sort several times faster. A float's bits rise with its value if positive, and fall if negative.
    let falling = |score: f32| if score.is_sign_negative() { score.to_bits() } else { score.to_bits() ^ u32::MAX >> 1 };
    let mut keys: Vec<_> = scores.iter().zip(0..).map(|(score, at)| u64::from(falling(*score)) << 32 | at).collect();
    keys.sort_unstable();
    keys.into_iter().map(|key| key as u32 as usize)
}

/// For each passage, the best score among the others, decayed by `onward` or `backward` per step of distance.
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
        let bag =
            InvertedIndex::new(["the red door", "the red kettle", "a blue kettle", "red paint", "what is the time"]);
        let query = Query::new("What is the red kettle?");
        let scores = Hits::of(&query, &bag).scores(|passage| passage);
        assert!(scores[1] > scores[2] && scores[2] > scores[0] && scores[4] == 0.0, "{scores:?}");
    }

    #[test]
    fn orders_scores_of_either_sign() {
        assert!(best_first(&[0.5, -4.0, 0.0, 2.0, -0.25, 0.5]).eq([3, 0, 5, 2, 4, 1]));
    }

    #[test]
    fn passages_share_the_score_of_their_group() {
        let (bag, query) = (InvertedIndex::new(["kettle", "door", "paint", "lamp"]), Query::new("kettle"));
        assert_eq!(normalise(Hits::of(&query, &bag).scores(|passage| passage / 2)), [1.0, 1.0, 0.0, 0.0]);
    }
}
