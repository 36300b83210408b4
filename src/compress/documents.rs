//! Prevents excerpting a user's document when the task needs all of it.

use std::cell::Cell;

use rustc_hash::FxHashMap;

use super::fit::{Fit, fit};
use super::options::Options;
use super::question::{self, MAX_PLAIN_BYTES};
use super::reading::MIN_DOCUMENT_BYTES;
use super::shrink::Chunked;
use super::{lookup, shrink};
use crate::conversation::tokens::{estimate, within};
use crate::conversation::{Conversation, Item, Role, Text, Turn};

/// After this many more user messages, a medium-sized document counts as history.
const CURRENT_ASKS: usize = 4;
/// A longer final paragraph counts as part of the document, even if it asks a question.
const MAX_EMBEDDED_QUESTION: usize = 800;
/// Longer instructions describe an agent, and may mention translating among much else.
const MAX_JOB_BYTES: usize = 400;
/// If the user wrote this many times more than the model, the messages are treated as one document sent in pieces.
const PIECES_RATIO: usize = 8;

/// A turn index and a text index within that turn.
type Place = (usize, usize);

/// Like [`fit`], but returns `None` if it would excerpt a document for anything other than a lookup.
pub fn fit_safely(conversation: &Conversation, options: &Options) -> Option<Fit> {
    let ranks_by_meaning = Cell::new(false);
    let similarity = |document: &Chunked, question: &str| {
        options.similarity?(document, question).inspect(|_| ranks_by_meaning.set(true))
    };
    let fitted = fit(conversation, &Options { similarity: options.similarity.and(Some(&similarity)), ..*options });
    let Fit::Changed(changed) = &fitted else { return Some(fitted) };
    let ask = LatestRequest::of(conversation);
    let documents = documents(conversation, &ask, options.budget);
    if !cuts_any(&changed.items, &documents) || ask.looks_up(conversation, &documents, ranks_by_meaning.get()) {
        return Some(fitted);
    }
    // Try shrinking the rest of the conversation instead.
    let mut protected = conversation.clone();
    for (at, index) in documents {
        let turn = &mut protected.turns[at];
        turn.opaque_tokens += within(&std::mem::take(&mut turn.texts[index].text), options.budget)?;
        turn.pinned = true;
    }
    Some(fit(&protected, options)).filter(|fitted| !matches!(fitted, Fit::TooLarge { .. }))
}

fn cuts_any(items: &[Item], documents: &[Place]) -> bool {
    let kept = items.iter().filter_map(|item| match item {
        Item::Kept { turn, texts } => Some((*turn, texts)),
        Item::Note(_) => None,
    });
    let kept: FxHashMap<_, _> = kept.collect();
    documents.iter().any(|(at, index)| kept.get(at).is_none_or(|texts| texts.get(*index).is_some_and(Option::is_some)))
}

/// The texts that the latest question may be about as a whole.
fn documents(conversation: &Conversation, ask: &LatestRequest, budget: usize) -> Vec<Place> {
    let turns = &conversation.turns;
    let bytes = |turn: &Turn| turn.texts.iter().map(|part| part.text.len()).sum::<usize>();
    let written_by = |role: Role| turns.iter().filter(|turn| turn.role == role).map(bytes).sum::<usize>();
    let all_bytes: usize = turns.iter().map(bytes).sum();
    let is_whole_job = ask.parts().any(lookup::names_whole_job);
    let brings_its_own = ask.turn.is_some_and(|at| bytes(&turns[at]) > MAX_PLAIN_BYTES);
    let model_bytes = written_by(Role::Assistant) + written_by(Role::Tool);
    let is_in_pieces = is_whole_job && written_by(Role::User) > PIECES_RATIO * model_bytes;
    // An agent can request less from a tool, so results count only for an explicit task. Logs do not count, since
    // excerpts summarise them well.
    let is_fetched_text =
        |part: &Text| part.from_tool && part.text.len() > MAX_PLAIN_BYTES && !shrink::is_records(&part.text);
    let instructions = turns.iter().filter(|turn| turn.role == Role::System).flat_map(own_words);
    let is_system_job = instructions.filter(|text| text.len() <= MAX_JOB_BYTES).any(lookup::names_whole_job);
    let fetched_since = |start: usize| -> usize {
        let parts = turns[start..].iter().flat_map(|turn| &turn.texts);
        parts.filter(|part| is_fetched_text(part)).map(|part| estimate(&part.text)).sum()
    };
    // The job may follow the request that fetched the text: "Read a.md", then "Translate it".
    let asks = turns.iter().enumerate().rev().filter(|(_, turn)| turn.asks()).map(|(at, _)| at);
    let asks = asks.take(usize::from(is_whole_job || is_system_job) + usize::from(is_whole_job));
    let fetched = asks.map(|start| (start, fetched_since(start))).find(|(_, tokens)| *tokens > 0);
    let fetched_from = fetched.filter(|(_, tokens)| *tokens > budget / 2).map_or(turns.len(), |(start, _)| start);

    let (mut places, mut later_asks, mut is_answered) = (Vec::new(), 0, false);
    for (at, turn) in turns.iter().enumerate().rev() {
        let is_current = ask.turn.is_none_or(|asked| at >= asked);
        for (index, part) in turn.texts.iter().enumerate() {
            let length = part.text.len();
            let is_document = match turn.role {
                Role::System => true,
                Role::Assistant => false,
                Role::Tool if part.from_tool => at >= fetched_from && is_fetched_text(part),
                _ if is_current || turn.chunk || is_in_pieces => true,
                _ if length < MIN_DOCUMENT_BYTES && length <= all_bytes / 2 => false,
                _ if is_answered && brings_its_own => false,
                _ => later_asks <= CURRENT_ASKS || is_whole_job || length > all_bytes / 2,
            };
            places.extend(is_document.then_some((at, index)));
        }
        later_asks += usize::from(turn.asks());
        is_answered |= turn.role == Role::Assistant && !is_current;
    }
    places
}

/// The user's latest request.
struct LatestRequest<'a> {
    turn: Option<usize>,
    /// The short texts of the latest message.
    plain: Vec<&'a str>,
    /// The first and last paragraphs of its long texts, which may be the user's words or the document's.
    ends: Vec<&'a str>,
}

impl<'a> LatestRequest<'a> {
    fn of(conversation: &'a Conversation) -> Self {
        let mut ask = Self { turn: conversation.question(), plain: Vec::new(), ends: Vec::new() };
        let Some(asked) = ask.turn else { return ask };
        for text in own_words(&conversation.turns[asked]) {
            if text.len() <= MAX_PLAIN_BYTES { ask.plain.push(text) } else { ask.ends.extend(ends(text)) }
        }
        ask
    }

    fn parts(&self) -> impl Iterator<Item = &'a str> {
        self.plain.iter().chain(&self.ends).copied()
    }

    fn looks_up(&self, conversation: &Conversation, documents: &[Place], ranks_by_meaning: bool) -> bool {
        let (turns, Some(asked)) = (&conversation.turns, self.turn) else { return false };
        let plain = self.plain.join("\n");
        let instructions = || turns.iter().filter(|turn| turn.role == Role::System).flat_map(own_words);
        let has_job = || instructions().flat_map(ends).any(lookup::names_whole_job);
        let earlier = || turns[..asked].iter().rev().filter(|turn| turn.asks()).flat_map(own_words).flat_map(ends);
        // A chatbot's user asks loosely about the manual in its system prompt, and later may only name a topic.
        let consults_manual = || {
            let mut long = documents.iter().filter(|(at, index)| turns[*at].texts[*index].text.len() > MAX_PLAIN_BYTES);
            long.all(|(at, _)| turns[*at].role == Role::System)
                && plain.len() <= MAX_EMBEDDED_QUESTION
                && (lookup::is_question(&plain) || earlier().take(4 * CURRENT_ASKS).any(lookup::is_question))
                && lookup::leaves_manual_aside(&plain)
                && !has_job()
        };
        let question = if lookup::is_narrow_question(&plain) || consults_manual() {
            plain
        } else {
            // A document may itself end in a question, while the task is stated elsewhere.
            let is_short = |end: &&str| end.len() <= MAX_EMBEDDED_QUESTION;
            let is_job = |end: &str| if is_short(&end) { lookup::commands(end) } else { lookup::names_whole_job(end) };
            if self.parts().any(is_job) || has_job() {
                return false;
            }
            let ends = || self.ends.iter().copied().filter(is_short);
            let is_other_question =
                |part: &str| part.trim_end().ends_with(question::QUESTION_MARKS) && !lookup::is_narrow_question(part);
            if is_other_question(&plain) || ends().any(is_other_question) {
                return false;
            }
            ends().filter(|end| lookup::is_narrow_question(end)).collect::<Vec<_>>().join("\n")
        };
        let searched = documents.iter().filter_map(|(at, index)| {
            let part = &turns[*at].texts[*index];
            let is_ask = *at == asked && !part.from_tool;
            let text = &*part.text;
            if is_ask { (text.len() > MAX_PLAIN_BYTES).then(|| &text[question::body(text)]) } else { Some(text) }
        });
        let searched: Vec<_> = searched.collect();
        // A follow-up such as "And why?" is ranked by the words of the question before it.
        let before = || earlier().take(4).filter(|text| lookup::is_narrow_question(text));
        !question.is_empty()
            && (lookup::has_keyword_in(&question, &searched)
                || (ranks_by_meaning && !lookup::aggregates(&question))
                || before().any(|text| lookup::has_keyword_in(text, &searched)))
    }
}

fn own_words<'a>(turn: &'a Turn) -> impl Iterator<Item = &'a str> {
    turn.texts.iter().filter(|part| !part.from_tool).map(|part| &*part.text)
}

/// A short text whole, or the parts before and after the document in a long one.
fn ends(text: &str) -> [&str; 2] {
    if text.len() <= MAX_PLAIN_BYTES {
        return [text, ""];
    }
    let body = question::body(text);
    [text[..body.start].trim(), text[body.end..].trim()]
}
