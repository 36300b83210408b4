//! The pipeline as its callers see it.

mod coding;
mod documents;
mod history;
mod kinds;
mod properties;
mod tables;

use super::*;
use crate::conversation::tokens::count;
use crate::conversation::*;

fn turn(role: Role, text: &str) -> Turn<'static> {
    let (from_tool, calls) = (role == Role::Tool, Vec::new());
    let texts = vec![Text { text: text.to_owned().into(), from_tool, call: None }];
    Turn { role, texts, calls, opaque_tokens: 3, attached: from_tool, pinned: false, chunk: false }
}

fn user(text: &str) -> Turn<'static> {
    turn(Role::User, text)
}

/// A call and its result.
fn exchange(call: &str, result: &str) -> [Turn<'static>; 2] {
    let calls = vec![call.to_owned().into()];
    [Turn { texts: Vec::new(), calls, ..turn(Role::Assistant, "") }, turn(Role::Tool, result)]
}

/// Sentences of ten common words each.
fn prose(sentences: usize, seed: usize) -> String {
    let words: Vec<_> =
        "anchor basket candle desk engine fence garden harbour island jacket kettle ladder meadow needle \
        orchard pillow quarry river saddle timber valley window"
            .split(' ')
            .collect();
    let mut random = fastrand::Rng::with_seed(seed as u64);
    let sentence = |_| format!("The {}.", [(); 9].map(|()| words[random.usize(..words.len())]).join(" "));
    (0..sentences).map(sentence).collect::<Vec<_>>().join(" ")
}

fn paragraphs(count: usize, seed: usize) -> String {
    (0..count).map(|number| prose(6, seed * 10_000 + number)).collect::<Vec<_>>().join("\n\n")
}

fn tokens(turns: &[Turn]) -> usize {
    let texts =
        |turn: &Turn| turn.texts.iter().map(|part| &part.text).chain(&turn.calls).map(|t| count(t)).sum::<usize>();
    turns.iter().map(|turn| turn.opaque_tokens + texts(turn)).sum()
}

fn said(turns: &[Turn]) -> String {
    turns.iter().flat_map(|turn| &turn.texts).map(|part| &*part.text).collect::<Vec<_>>().join("\n")
}

fn options(budget: usize, indexes: &Indexes) -> Options<'_> {
    Options { budget, keep_recent: 4, indexes, summaries: None, similarity: None }
}

/// Each result answers the first call of the turn before it.
fn fit_with(turns: &[Turn], options: &Options) -> Fit {
    let mut turns = turns.to_vec();
    for (at, turn) in turns.iter_mut().enumerate().skip(1) {
        turn.texts.iter_mut().filter(|part| part.from_tool).for_each(|part| part.call = Some((at - 1, 0)));
    }
    fit(&Conversation { turns, fixed_tokens: 0 }, options)
}

fn apply(turns: &[Turn<'static>], items: &[Item]) -> Vec<Turn<'static>> {
    let write = |item: &Item| match item {
        Item::Note(note) => user(note),
        Item::Kept { turn, texts } => {
            let mut turn = turns[*turn].clone();
            for (part, text) in turn.texts.iter_mut().zip(texts) {
                part.text = text.clone().map_or(part.text.clone(), Into::into);
            }
            turn
        }
    };
    items.iter().map(write).collect()
}

/// The turns as they would be sent, which must be within the budget.
#[track_caller]
fn sent(turns: &[Turn<'static>], budget: usize) -> Vec<Turn<'static>> {
    let sent = match fit_with(turns, &options(budget, &Indexes::new(0))) {
        Fit::Fits { .. } => turns.to_vec(),
        Fit::Changed(fitted) => apply(turns, &fitted.items),
        Fit::TooLarge { needed } => panic!("{needed} tokens must survive, in a budget of {budget}"),
    };
    assert!(tokens(&sent) <= budget);
    sent
}

#[track_caller]
fn assert_has(text: &str, expected: &[&str]) {
    for piece in expected {
        assert!(text.contains(piece), "no {piece:?} in:\n{text}");
    }
}
