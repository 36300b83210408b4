//! The user's short messages. They are quoted verbatim after their turns are dropped, with any later corrections.

use rustc_hash::{FxHashMap, FxHashSet};

use super::quoting::{END_OF_USER, USER_HEADING, sanitised};
use crate::compress::draft::Draft;
use crate::compress::question::{MAX_PLAIN_BYTES, QUESTION_MARKS};
use crate::compress::rank::Query;
use crate::compress::{lookup, segments};
use crate::conversation::Role;
use crate::conversation::tokens::count;

/// The tokens that a quoted line adds to the message's own.
const LINE_TOKENS: usize = 4;
/// A word in more messages than this is too common to link a correction to what it corrects.
const MAX_SHARING: usize = 4;
/// A correction that names no subject comes within this many messages.
const CORRECTION_REACH: usize = 2;
/// A question this short, such as "Can we do five?", may be a correction.
const MAX_BRIEF_BYTES: usize = 60;
/// A long message is searched for a correction this far from either end.
const END_BYTES: usize = 400;
const MAX_CORRECTIONS: usize = 16;

type Place = (usize, usize);

/// A message's priority for being kept, highest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Importance {
    /// A rule, a correction, or the request that began the conversation.
    Binding,
    Statement,
    Question,
}

pub struct UserMessage<'a> {
    pub place: Place,
    pub importance: Importance,
    pub tokens: usize,
    /// `text` is only the correcting sentence of a long message.
    is_part: bool,
    corrects: bool,
    text: &'a str,
    words: Vec<u32>,
}

pub struct UserWords<'a> {
    messages: Vec<UserMessage<'a>>,
    /// For each word, the messages that have it.
    sharing: FxHashMap<u32, Vec<usize>>,
}

impl<'a> UserWords<'a> {
    pub fn new(draft: &'a Draft) -> Self {
        let (mut messages, mut sharing) = (Vec::<UserMessage>::new(), FxHashMap::<_, Vec<_>>::default());
        for (turn, entry) in draft.entries.iter().enumerate() {
            let is_users = !entry.is_instruction && draft.turns[turn].role != Role::Assistant;
            for (index, part) in entry.parts.iter().enumerate().filter(|(_, part)| is_users && !part.from_tool) {
                let is_part = part.text.trim().len() > MAX_PLAIN_BYTES;
                let text = if is_part { correction_in(&part.text) } else { part.text.trim() };
                if text.is_empty() {
                    continue;
                }
                let (rules, corrects) = lookup::rules_and_corrects(text);
                let importance = match () {
                    () if messages.is_empty() || rules || corrects => Importance::Binding,
                    () if text.ends_with(QUESTION_MARKS) => Importance::Question,
                    () => Importance::Statement,
                };
                let words: Vec<_> = Query::new(text).words().collect();
                words.iter().for_each(|word| sharing.entry(*word).or_default().push(messages.len()));
                let tokens = LINE_TOKENS + if is_part { count(text) + 2 } else { part.tokens };
                messages.push(UserMessage { place: (turn, index), importance, tokens, is_part, corrects, text, words });
            }
        }
        Self { messages, sharing }
    }

    pub fn at(&self, place: Place) -> Option<&UserMessage<'a>> {
        self.position(place).map(|at| &self.messages[at]).filter(|message| !message.is_part)
    }

    fn position(&self, place: Place) -> Option<usize> {
        self.messages.binary_search_by_key(&place, |message| message.place).ok()
    }

    /// The later corrections that may bear on a message.
    pub fn corrections(&self, place: Place) -> Vec<Place> {
        let found =
            self.position(place).map(|at| self.with_corrections(at, self.messages.len(), |message| message.corrects));
        found.into_iter().flatten().skip(1).map(|at| self.messages[at].place).collect()
    }

    /// A message, and the later ones before `end` that are near it or on its subject, and may correct it.
    fn with_corrections(&self, first: usize, end: usize, may_correct: fn(&UserMessage) -> bool) -> Vec<usize> {
        let (mut found, mut next) = (vec![first], 0);
        while let Some(at) = found.get(next).copied().filter(|_| found.len() < MAX_CORRECTIONS) {
            let holders = self.messages[at].words.iter().map(|word| &self.sharing[word]);
            // Only messages before `end` count, so that the answer stays the same as the conversation grows.
            let rare = holders.filter(|holders| holders.get(MAX_SHARING).is_none_or(|later| *later >= end));
            let near = (at + 1..=at + CORRECTION_REACH).filter(|later| {
                (at == first && *later == at + 1) || self.messages.get(*later).is_some_and(|message| message.corrects)
            });
            for later in near.chain(rare.flat_map(|holders| holders.iter().copied().take(MAX_SHARING))) {
                if at < later && later < end && may_correct(&self.messages[later]) && !found.contains(&later) {
                    found.push(later);
                }
            }
            next += 1;
        }
        found
    }

    /// The note for the messages of the `dropped` turns, and the places that it quotes. Messages are taken by
    /// importance, then newest first, up to the first that does not fit.
    pub fn write(&self, dropped: &FxHashSet<usize>, room: usize) -> Option<(String, FxHashSet<Place>)> {
        let is_dropped = |at: &usize| dropped.contains(&self.messages[*at].place.0);
        let mut order: Vec<_> = (0..self.messages.len()).rev().filter(is_dropped).collect();
        let end = order.first()? + 1;
        order.sort_by_key(|at| self.messages[*at].importance);
        let mut left = room.checked_sub(count(USER_HEADING) + count(END_OF_USER) + 2)?;
        let (mut kept, mut texts) = (FxHashSet::default(), FxHashSet::default());
        for at in order {
            // Keep only the latest of identical messages, and skip a message that would take most of the room. The first
            // message ranks apart from its repeats, since one of those may undo a correction.
            if !texts.insert((self.messages[at].text, self.messages[at].importance as u8))
                || self.messages[at].tokens > room * 3 / 4
            {
                continue;
            }
            let mut added = self.with_corrections(at, end, |message| {
                message.importance != Importance::Question || message.text.len() <= MAX_BRIEF_BYTES
            });
            added.retain(|at| is_dropped(at) && !kept.contains(at));
            let Some(rest) = left.checked_sub(added.iter().map(|at| self.messages[*at].tokens).sum()) else { break };
            left = rest;
            kept.extend(added);
        }
        let mut kept = Vec::from_iter(kept.into_iter().map(|at| &self.messages[at]));
        kept.sort_unstable_by_key(|message| message.place);
        let lines: String = kept
            .iter()
            .map(|message| {
                format!(
                    "{}: {}{}\n",
                    message.place.0 + 1,
                    sanitised(message.text),
                    if message.is_part { " …" } else { "" }
                )
            })
            .collect();
        let quoted = kept.iter().filter(|message| !message.is_part).map(|message| message.place).collect();
        (!kept.is_empty()).then(|| ([USER_HEADING, &lines, END_OF_USER].concat(), quoted))
    }
}

/// The sentence at either end of a long message that corrects something, if there is one.
fn correction_in(text: &str) -> &str {
    let ends = [0..text.floor_char_boundary(END_BYTES), text.ceil_char_boundary(text.len() - END_BYTES)..text.len()];
    let sentences =
        ends.into_iter().flat_map(|end| segments::sentences(text, end, 0)).flat_map(|span| text[span].lines());
    sentences.map(str::trim).find(|sentence| lookup::rules_and_corrects(sentence).1).unwrap_or_default()
}
