//! The terms of a question, with their weights.

use std::sync::LazyLock;

use rustc_hash::{FxHashMap, FxHashSet};

use super::terms::{self, Term};

const MAX_TERMS: usize = 1024;
const WEAK: f32 = 0.35;
/// Questions are full of these and logs are not, so rarity alone would overrate them.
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
        // The start of "there" is that of "therapy" too.
        ignored.extend(found.iter().filter(|term| !terms::is_weak(**term) || found.len() == 1));
    }
    ignored.into_iter().collect()
});

#[derive(Clone, Default)]
pub struct Query {
    pub(super) places: FxHashMap<Term, usize>,
    pub(super) terms: Vec<(Term, f32)>,
}

impl Query {
    pub fn new(text: &str) -> Self {
        Self::default().with(text, 1.0)
    }

    pub fn with(mut self, text: &str, weight: f32) -> Self {
        let mut found = Vec::new();
        terms::scan(&text[..text.floor_char_boundary(8 * MAX_TERMS)], &mut found);
        let mut follows_ignored = false;
        for term in found {
            let is_ignored = IGNORED.contains(&term) || (follows_ignored && terms::is_weak(term) && text.is_ascii());
            follows_ignored = is_ignored;
            if is_ignored || self.terms.len() == MAX_TERMS {
                continue;
            }
            let place = *self.places.entry(term).or_insert(self.terms.len());
            if place == self.terms.len() {
                self.terms.push((term, 0.0));
            }
            let known = &mut self.terms[place].1;
            *known = known.max(if terms::is_weak(term) { weight * WEAK } else { weight });
        }
        self
    }

    /// How many words, or pairs of ideographs, it has to go by.
    pub fn words(&self) -> usize {
        self.terms.iter().filter(|(term, _)| !terms::is_weak(*term)).count()
    }
}
