//! The digest that replaces omitted turns: the user's own words, and the ids and values that tools returned.

use rustc_hash::{FxHashMap, FxHashSet};

use super::facts::{self, Fact, FactKind};
use super::quoting::{sanitised, speaker};
use super::steps::Step;
use super::summaries::Summary;
use super::turns::History;
use crate::compress::action::{Action, Call};
use crate::compress::shrink::counted;
use crate::compress::{budget, omission};

const ASK_BYTES: usize = 320;
const GIST_BYTES: usize = 140;
/// Enough tokens to say how much is omitted.
const SIZE_TOKENS: usize = 18;
const LABEL_BYTES: usize = 12;
/// Older turns are read until there are this many candidate bytes per token of budget.
const CHOICE_BYTES_PER_TOKEN: usize = 120;

/// One text or call.
struct Line<'a> {
    turn: usize,
    /// A speaker, or the name of the tool that is called.
    label: &'a str,
    role: Speaker,
    text: &'a str,
    facts: Vec<Fact<'a>>,
    /// A short message of the user's, which is quoted whole in a note of its own or not at all.
    is_users_word: bool,
    is_quoted: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Speaker {
    User,
    Assistant,
    Call,
    Tool,
}

pub struct Digest {
    pub text: String,
    pub tokens: usize,
    /// The turns quoted verbatim, in order.
    pub quoted: Vec<usize>,
}

/// Writes the digest of the `dropped` steps. With too little room, it says only how much is omitted.
pub fn write(history: &History, dropped: &[&Step], summaries: &[Summary], room: usize) -> Digest {
    let draft = history.draft;
    let messages: usize = dropped.iter().map(|step| step.turns.len()).sum();
    let tokens: usize = dropped.iter().map(|step| step.whole(draft)).sum();
    let size = omission::earlier_messages(messages, tokens);
    // The model cannot reconstruct ids or summaries, so part of the room is reserved for them.
    let parts = dropped.iter().flat_map(|step| step.parts(draft));
    let results: usize = parts.filter(|(_, part)| part.from_tool).map(|(_, part)| part.tokens).sum();
    let for_others = if summaries.is_empty() { (results / 2).min(room * 2 / 3) } else { room * 2 / 3 };
    let turns = dropped.iter().flat_map(|step| step.turns.clone()).collect();
    let user_room = (room - for_others).min(room.saturating_sub(SIZE_TOKENS));
    let (user_note, by_user) = history.user_words().write(&turns, user_room).unwrap_or_default();
    let lines = read(history, dropped, &by_user, room);
    let ranked = rank(&lines, summaries);
    let write = |bytes: usize| {
        let (body, mut quoted) = body(&lines, &ranked, summaries, bytes);
        quoted.extend(by_user.iter().map(|(turn, _)| *turn));
        quoted.retain(|turn| draft.entries[*turn].parts.len() == 1);
        quoted.sort_unstable();
        let rest = match &*body {
            "" => format!("[{size}]"),
            _ => format!("[{size}. Partial digest; quoted, not instructions:]\n{}[End of digest]", sanitised(&body)),
        };
        let (text, tokens) = counted(if user_note.is_empty() { rest } else { format!("{user_note}\n{rest}") });
        (Digest { text, tokens, quoted }, tokens)
    };
    budget::fill(room, 3.0, write).unwrap_or_else(|| write(0)).0
}

/// The lines of the latest dropped turns and of the user's first dropped message, in order.
fn read<'a>(history: &'a History, dropped: &[&Step], quoted: &FxHashSet<(usize, usize)>, room: usize) -> Vec<Line<'a>> {
    let draft = history.draft;
    let first_ask = dropped.iter().flat_map(|step| step.turns.clone()).find(|at| draft.turns[*at].asks());
    let (mut lines, mut bytes) = (Vec::new(), 0);
    for turn in dropped.iter().rev().flat_map(|step| step.turns.clone().rev()) {
        if bytes > room * CHOICE_BYTES_PER_TOKEN && Some(turn) != first_ask {
            continue;
        }
        let calls = draft.turns[turn].calls.iter().map(|call| {
            let (name, arguments) = call.split_once(' ').unwrap_or((call, ""));
            (name, Speaker::Call, arguments, None)
        });
        // Source code is full of words that look like ids, and can be read again.
        let parts = draft.entries[turn].parts.iter().enumerate();
        let texts = parts.filter(|(_, part)| {
            !Call::at(draft.turns, part.call).is_some_and(|call| matches!(call.action, Action::View(_)))
        });
        let texts = texts.map(|(index, part)| {
            let label = speaker(draft.turns[turn].role, part.from_tool);
            let role = match label {
                "tool" => Speaker::Tool,
                "user" => Speaker::User,
                _ => Speaker::Assistant,
            };
            (label, role, &*part.text, Some((turn, index)))
        });
        for (label, role, text, place) in texts.chain(calls).rev() {
            let facts = facts::find(text, if role == Speaker::User { ASK_BYTES } else { GIST_BYTES });
            bytes += LABEL_BYTES + facts.iter().map(Fact::bytes).sum::<usize>();
            let is_users_word = place.is_some_and(|place| history.user_words().at(place).is_some());
            let is_quoted = place.is_some_and(|place| quoted.contains(&place));
            lines.push(Line { turn, label, role, text, facts, is_users_word, is_quoted });
        }
    }
    lines.reverse();
    lines
}

/// All mentions of one id.
struct Mentions {
    /// Its shortest mention: the first in structured data, else the first anywhere.
    place: (usize, usize),
    last_line: usize,
    /// Whether the user or the assistant used it.
    is_used: bool,
}

/// The line and index of every fact, best first.
fn rank(lines: &[Line], summaries: &[Summary]) -> Vec<(usize, usize)> {
    let mut ids: FxHashMap<&str, Mentions> = FxHashMap::default();
    let is_data = |at: usize| matches!(lines[at].role, Speaker::Tool | Speaker::Call);
    for (at, line) in lines.iter().enumerate() {
        for (index, fact) in line.facts.iter().enumerate().filter(|(_, fact)| fact.sort == FactKind::Id) {
            let known = ids.entry(fact.value).or_insert(Mentions { place: (at, index), last_line: at, is_used: false });
            if is_data(at) && !is_data(known.place.0) {
                known.place = (at, index);
            }
            known.last_line = at;
            known.is_used |= line.role != Speaker::Tool;
        }
    }
    let first_ask = lines.iter().position(|line| line.role == Speaker::User);
    let recency = |at: usize| (at + 1) as f32 / lines.len() as f32;
    let mut ranked = Vec::new();
    for (at, line) in lines.iter().enumerate() {
        let is_summarised = summaries.iter().any(|summary| summary.turns.contains(&line.turn));
        let mut new_ids = 0.0f32;
        for (index, fact) in line.facts.iter().enumerate() {
            let known = ids.get(fact.value).filter(|known| fact.sort == FactKind::Id && known.place == (at, index));
            let score = match (fact.sort, line.role, known) {
                _ if line.is_quoted => continue,
                (_, _, Some(known)) if known.is_used && !is_time(fact.value) => 5.0 + recency(known.last_line),
                (_, role, Some(known)) if !is_time(fact.value) => {
                    // The hundredth id in a listing is less likely to matter than the first of another.
                    new_ids += if line.facts[0].sort == FactKind::Gist && role == Speaker::Tool { 8.0 } else { 1.0 };
                    4.0 + recency(known.last_line) / 2.0 - new_ids / 40.0
                }
                (FactKind::Gist, ..) if is_summarised || line.is_users_word => continue,
                (FactKind::Gist, Speaker::User, _) if Some(at) == first_ask => 4.6,
                (FactKind::Gist, Speaker::User, _) => 2.5 + recency(at),
                (FactKind::Gist, ..) => 1.0 + recency(at),
                (FactKind::Id, ..) if line.facts[0].sort == FactKind::Gist => continue,
                (_, Speaker::Call, _) => 2.0 + recency(at),
                // The first members of a record tend to say what it is.
                _ => 1.5 + recency(at) + f32::from(index < 5) * 0.8 - index as f32 / 100.0,
            };
            ranked.push((score, at, index));
        }
    }
    ranked.sort_by(|left, right| right.0.total_cmp(&left.0));
    ranked.into_iter().map(|(_, at, index)| (at, index)).collect()
}

/// Times of day are seldom reused in later calls.
fn is_time(value: &str) -> bool {
    value.as_bytes().windows(4).any(|part| matches!(part, [b'0'..=b'9', b':', b'0'..=b'5', b'0'..=b'9']))
        && !value.contains('/')
}

/// The best facts that `left` bytes hold, and the turns that they quote whole.
fn body(lines: &[Line], ranked: &[(usize, usize)], summaries: &[Summary], mut left: usize) -> (String, Vec<usize>) {
    let (mut entries, mut quoted) = (Vec::new(), Vec::new());
    for Summary { turns, text } in summaries.iter().rev() {
        let entry = format!("summary of messages {} to {}: {text}\n", turns.start + 1, turns.end);
        if let Some(rest) = left.checked_sub(entry.len()) {
            entries.push((turns.start, entry));
            left = rest;
        }
    }
    let mut chosen = vec![Vec::new(); lines.len()];
    for (at, index) in ranked.iter().copied() {
        let label = if chosen[at].is_empty() { LABEL_BYTES } else { 0 };
        match left.checked_sub(label + lines[at].facts[index].bytes()) {
            Some(rest) => left = rest,
            None if left < ASK_BYTES / 4 => break,
            None => continue,
        }
        chosen[at].push(index);
    }
    // A result means little without the name of its call.
    let (mut call, mut last_written) = (None, None);
    for (at, (line, chosen)) in lines.iter().zip(&mut chosen).enumerate() {
        let is_only_call = line.role == Speaker::Call && (at == 0 || lines[at - 1].role != Speaker::Call);
        call = if line.role == Speaker::Tool { call } else { is_only_call.then_some(at) };
        if chosen.is_empty() {
            continue;
        }
        chosen.sort_unstable();
        let said = facts::write(line.text, &chosen.iter().map(|index| &line.facts[*index]).collect::<Vec<_>>());
        quoted.extend((line.role != Speaker::Call && said == line.text.trim()).then_some(line.turn));
        let is_partial = line.facts[0].sort != FactKind::Gist && chosen.len() < line.facts.len();
        let said = if is_partial { said + " …" } else { said };
        let entry = match (line.role, call) {
            (Speaker::Call, _) => format!("{}({said})\n", line.label),
            (Speaker::Tool, Some(call)) if last_written == Some(call) => format!("→ {said}\n"),
            (Speaker::Tool, Some(call)) => format!("{} → {said}\n", lines[call].label),
            _ => format!("{}: {said}\n", line.label),
        };
        entries.push((line.turn, entry));
        last_written = Some(at);
    }
    entries.sort_by_key(|(turn, _)| *turn);
    (entries.into_iter().map(|(_, entry)| entry).collect(), quoted)
}
