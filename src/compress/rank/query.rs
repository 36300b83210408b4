//! The terms of a question, with their weights.

use std::sync::LazyLock;

use rustc_hash::{FxHashMap, FxHashSet};

use super::terms::{self, Term};

const MAX_TERMS: usize = 1024;
const MAX_TEXT_BYTES: usize = 1000;
const MIN_TEXT_WEIGHT: f32 = 0.4;
const WEAK: f32 = 0.35;
/// A Thai word yields several terms, so each weighs less, or the word would outweigh a name or a number.
const UNSPACED: f32 = 0.3;
/// Stop words. They are common in questions and rare in logs, so rarity alone would overrate them.
const FUNCTION_WORDS: &str = "a an the and or but if of to in on at by for from with about as into than then so \
    is are was were be been am do does did done has have had can could would should will may might \
    what which who whom whose when where why how any some there here it its this that these those s t \
    i me my we us our you your he him his she her they them their please tell kind many much \
    什么 什麼 甚麼 哪里 哪裡 哪些 哪个 哪個 怎么 怎麼 多少 为何 為何 如何 谁 誰 吗 嗎 呢";

static IGNORED: LazyLock<FxHashSet<Term>> = LazyLock::new(|| {
    let mut ignored = Vec::new();
    for word in FUNCTION_WORDS.split(' ') {
        let mut found = Vec::new();
        terms::scan(word, &mut found);
        ignored.extend(found.iter().filter(|term| !terms::is_weak(**term) || found.len() == 1));
    }
    ignored.into_iter().collect()
});

#[derive(Clone, Default)]
pub struct Query {
    pub(super) places: FxHashMap<Term, usize>,
    pub(super) terms: Vec<(Term, f32)>,
    /// The texts that were added with a weight of at least `MIN_TEXT_WEIGHT`.
    text: String,
}

impl Query {
    pub fn new(text: &str) -> Self {
        Self::default().with(text, 1.0)
    }

    pub fn with(mut self, text: &str, weight: f32) -> Self {
        let (mut rest, mut found) = (&text[..text.floor_char_boundary(8 * MAX_TERMS)], Vec::new());
        if weight >= MIN_TEXT_WEIGHT && self.text.len() < MAX_TEXT_BYTES {
            self.text.extend([&rest[..rest.floor_char_boundary(MAX_TEXT_BYTES)], "\n"]);
        }
        while let Some(is_unspaced) = rest.chars().next().map(terms::is_unspaced) {
            let end = rest
                .char_indices()
                .skip(1)
                .find(|(_, character)| *character == ' ' || terms::is_unspaced(*character) != is_unspaced);
            let word;
            (word, rest) = rest.split_at(end.map_or(rest.len(), |(at, _)| at));
            terms::scan(word, &mut found);
            // Drop the prefix term of a stop word such as "there" too, although "therapy" shares it.
            if found.iter().all(|term| terms::is_weak(*term) || IGNORED.contains(term)) && word.is_ascii() {
                found.clear();
            }
            for term in found.drain(..).filter(|term| !IGNORED.contains(term)) {
                let share = if terms::is_weak(term) { WEAK } else { 1.0 };
                self.add(term, weight * share * if is_unspaced { UNSPACED } else { 1.0 });
            }
        }
        self
    }

    fn add(&mut self, term: Term, weight: f32) {
        if let Some(place) = self.places.get(&term) {
            self.terms[*place].1 = self.terms[*place].1.max(weight);
        } else if self.terms.len() < MAX_TERMS {
            self.places.insert(term, self.terms.len());
            self.terms.push((term, weight));
        }
    }

    pub fn has(&self, word: &str) -> bool {
        let mut found = Vec::new();
        terms::scan(word, &mut found);
        !found.is_empty() && found.iter().all(|term| self.places.contains_key(term))
    }

    pub fn text(&self) -> &str {
        self.text.trim_end()
    }

    /// The query's terms other than weak ones: whole words, or the longer n-grams.
    pub fn words(&self) -> impl Iterator<Item = Term> {
        self.terms.iter().map(|(term, _)| *term).filter(|term| !terms::is_weak(*term))
    }
}
