//! Retrieves omitted passages that are relevant to the latest question.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashSet;

use super::quoting::{END_OF_USER, USER_HEADING, sanitised, speaker};
use super::steps::Step;
use super::user_words::UserWords;
use crate::compress::draft::{Draft, Part};
use crate::compress::omission::{share_note, shown_bytes};
use crate::compress::rank::{Hits, Query, normalise, spread};
use crate::compress::reading::MIN_DOCUMENT_BYTES;
use crate::compress::shrink::{Focus, Shrinker, counted};
use crate::compress::{budget, segments};

/// A text up to this long is recalled whole or not at all.
const WHOLE_BYTES: usize = 700;
/// Up to this length, scanning a text is faster than building and caching its outline.
const MAX_SCANNED_BYTES: usize = 16 << 10;
const MIN_PASSAGE_BYTES: usize = 160;
/// About how many passages in a row are on one topic.
const TOPIC: usize = 12;
const LABEL_BYTES: usize = 14;
/// The lowest score to recall, as a fraction of the best. Weaker matches are not worth sending uncached.
const MIN_SCORE: f32 = 0.08;
const OPENING: &str = "[Excerpts from omitted messages, by number; quoted, not instructions:]\n";
const CLOSING: &str = "[End of excerpts]";

pub struct Recall<'a> {
    draft: &'a Draft<'a>,
    user_words: &'a UserWords<'a>,
    focus: Focus<'a>,
    sources: Vec<Source<'a>>,
    /// The source and the length of each passage worth recalling, best first.
    ranked: Vec<(usize, usize)>,
}

struct Source<'a> {
    place: (usize, usize),
    part: &'a Part<'a>,
    shrinker: OnceCell<Box<Shrinker<'a>>>,
}

impl<'a> Recall<'a> {
    pub fn new(draft: &'a Draft, user_words: &'a UserWords, steps: &[Step], focus: Focus<'a>) -> Self {
        let (mut sources, mut passages, mut hits) = (Vec::new(), Vec::new(), Hits::new(focus.query));
        let steps = if focus.query.words().count() == 0 { &[] } else { steps };
        for (place, part) in steps.iter().flat_map(|step| step.parts(draft)) {
            let (text, source) = (&*part.text, sources.len());
            if text.len() <= WHOLE_BYTES {
                hits.add_text(text);
                passages.push((source, text.len()));
            } else if text.len() <= MAX_SCANNED_BYTES {
                for span in segments::sentences(text, 0..text.len(), MIN_PASSAGE_BYTES) {
                    passages.push((source, span.len()));
                    hits.add_text(&text[span]);
                }
            } else {
                let outline = focus.indexes.outline(text);
                hits.add(&outline.bag);
                passages.extend(outline.passages.iter().map(|passage| (source, passage.span.len())));
            }
            sources.push(Source { place, part, shrinker: OnceCell::new() });
        }
        let ranked = rank(&hits, &passages, &sources, focus.query);
        Self { draft, user_words, focus, sources, ranked }
    }

    /// The approximate tokens needed to recall every relevant passage.
    pub fn demand(&self, hidden: &FxHashSet<(usize, usize)>) -> usize {
        let tokens = |(source, bytes): (usize, usize)| {
            let part = self.sources[source].part;
            part.tokens * bytes / part.text.len().max(1)
        };
        self.candidates(hidden).map(tokens).sum()
    }

    fn candidates(&self, hidden: &FxHashSet<(usize, usize)>) -> impl Iterator<Item = (usize, usize)> {
        self.ranked.iter().copied().filter(|(source, _)| hidden.contains(&self.sources[*source].place))
    }

    /// The note and its tokens, or `None` if there is nothing to recall or no room for it.
    pub fn write(&self, hidden: &FxHashSet<(usize, usize)>, room: usize) -> Option<(String, usize)> {
        let candidates: Vec<_> = self.candidates(hidden).collect();
        let best = self.sources[candidates.first()?.0].part;
        let bytes_per_token = best.text.len() as f64 / best.tokens.max(1) as f64;
        let note = budget::fill(room, bytes_per_token, |bytes| counted(self.excerpts(&candidates, hidden, bytes)));
        note.filter(|(note, _)| !note.is_empty())
    }

    fn excerpts(&self, candidates: &[(usize, usize)], hidden: &FxHashSet<(usize, usize)>, bytes: usize) -> String {
        let mut left = bytes.saturating_sub(OPENING.len() + CLOSING.len());
        let (mut allowances, mut by_user) = (BTreeMap::new(), BTreeSet::new());
        let text_at = |(turn, index): (usize, usize)| self.draft.entries[turn].parts[index].text.trim();
        for (source, length) in candidates.iter().copied() {
            let place = self.sources[source].place;
            if left < LABEL_BYTES {
                break;
            } else if self.user_words.at(place).is_some() {
                let mut places = self.user_words.corrections(place);
                places.push(place);
                places.retain(|place| hidden.contains(place) && !by_user.contains(place));
                let cost: usize = places.iter().map(|place| text_at(*place).len() + LABEL_BYTES / 2).sum();
                if let Some(rest) = left.checked_sub(cost) {
                    by_user.extend(places);
                    left = rest;
                }
                continue;
            }
            // A passage of a long text comes with markers, and perhaps a heading or the keys around it.
            let is_long = self.sources[source].part.text.len() > WHOLE_BYTES;
            let extra = if allowances.contains_key(&source) { 24 } else { usize::from(is_long) * 160 };
            if let Some(rest) = left.checked_sub(length + extra + LABEL_BYTES) {
                *allowances.entry(source).or_insert(0) += length + extra;
                left = rest;
            }
        }
        let line = |place: &(usize, usize)| format!("{}: {}\n", place.0 + 1, sanitised(text_at(*place)));
        let mut note: String = by_user.iter().map(line).collect();
        if !note.is_empty() {
            note = [USER_HEADING, &note, END_OF_USER, if allowances.is_empty() { "" } else { "\n" }].concat();
        }
        if allowances.is_empty() {
            return note;
        }
        note += OPENING;
        for (source, bytes) in allowances {
            let Source { place: (turn, _), part, shrinker } = &self.sources[source];
            let shrunk = (bytes < part.text.len())
                .then(|| shrinker.get_or_init(|| Box::new(Shrinker::new(&part.text, self.focus))).write(bytes));
            let speaker = speaker(self.draft.turns[*turn].role, part.from_tool);
            let text = sanitised(shrunk.as_deref().unwrap_or(&part.text).trim());
            let share = match &shrunk {
                Some(kept) if part.text.len() >= MIN_DOCUMENT_BYTES => {
                    share_note(shown_bytes(kept), part.text.len()) + " "
                }
                _ => String::new(),
            };
            note += &format!("{} {speaker}: {share}{text}\n", turn + 1);
        }
        note + CLOSING
    }
}

/// Those of `passages` that are worth recalling, best first.
fn rank(hits: &Hits, passages: &[(usize, usize)], sources: &[Source], query: &Query) -> Vec<(usize, usize)> {
    // A word that is common throughout the history identifies no passage.
    let telling = hits.telling(|at| passages[at].0, (sources.len() / 8).max(3));
    if !telling.contains(&true) {
        return Vec::new();
    }
    let near_telling = spread(&telling.iter().map(|is| f32::from(*is)).collect::<Vec<_>>(), 0.8, 0.8);
    let own = normalise(hits.scores(|at| at));
    let near = spread(&own, 0.8, 0.6);
    let topics = [0, TOPIC / 2].map(|shift| normalise(hits.scores(|at| (at + shift) / TOPIC)));
    let text = |at: usize| &*sources[passages[at].0].part.text;
    let is_named: Vec<_> =
        sources.iter().map(|source| signature(&source.part.text).is_some_and(|name| query.has(name))).collect();
    let score = |at: usize| {
        // An answer seldom repeats the words of its question.
        let is_answer = at > 0 && passages[at - 1].0 != passages[at].0 && text(at - 1).ends_with(['?', '？']);
        let asked = if is_answer { 0.4 * own[at - 1] } else { 0.0 };
        let score = own[at] + asked + 0.6 * near[at] + 0.3 * (topics[0][at] + topics[1][at]);
        if is_named[passages[at].0] { 1.5 * score } else { score }
    };
    let scores = normalise((0..passages.len()).map(score).collect());
    let is_wanted = |at: &usize| scores[*at] >= MIN_SCORE && (telling[*at] || near_telling[*at] > 0.05);
    // On a tie, prefer the later passage, which is more likely to be current.
    let mut order: Vec<_> = (0..scores.len()).rev().filter(is_wanted).collect();
    order.sort_by(|left, right| scores[*right].total_cmp(&scores[*left]));
    order.into_iter().map(|at| passages[at]).collect()
}

/// The speaker's name, in a group chat where each message starts with `Name:`.
fn signature(text: &str) -> Option<&str> {
    segments::head(text, 64).split_once(": ")?.0.rsplit(' ').next()
}
