//! Fits a conversation into a budget.

use std::sync::Arc;

use super::conversation::{Conversation, Role};
use super::{indexes::Indexes, shrink::shrink, tokens::count};

pub type PieceId = [u8; 32];

/// Looks up the summary of a piece of history.
pub type Summaries<'a> = &'a dyn Fn(&PieceId) -> Option<Arc<str>>;

pub struct Options<'a> {
    pub budget: usize,
    /// How many of the latest turns are the last to be shrunk.
    pub keep_recent: usize,
    pub indexes: &'a Indexes,
    pub summaries: Option<Summaries<'a>>,
}

/// Omitted history, rendered for a summariser.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Piece {
    pub id: PieceId,
    pub text: String,
    pub max_summary_tokens: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Item {
    /// `texts` is empty, or has one entry per text of the turn, where `None` means unchanged.
    Kept { turn: usize, texts: Vec<Option<String>> },
    /// Text in the user's role that stands for what was omitted.
    Note(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fitted {
    pub items: Vec<Item>,
    pub tokens_before: usize,
    pub tokens_after: usize,
    /// What was cut and why, for people.
    pub steps: Vec<String>,
    /// Pieces that have no summary yet, and went into the digest instead.
    pub unsummarised: Vec<Piece>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fit {
    Fits {
        tokens: usize,
    },
    Changed(Fitted),
    /// What must survive exceeds the budget.
    TooLarge {
        needed: usize,
    },
}

pub fn fit(conversation: &Conversation, options: &Options) -> Fit {
    let turns = &conversation.turns;
    let size = |at: usize| {
        turns[at].rigid_tokens() + turns[at].texts.iter().map(|part| options.indexes.count(&part.text)).sum::<usize>()
    };
    let tokens_before = conversation.fixed_tokens + (0..turns.len()).map(size).sum::<usize>();
    if tokens_before <= options.budget {
        return Fit::Fits { tokens: tokens_before };
    }
    let question = turns.iter().rposition(|turn| turn.role == Role::User);
    let last_unit = turns.iter().rposition(|turn| !turn.attached).unwrap_or(0);
    let (mut items, mut tokens, mut dropping, mut dropped) = (Vec::new(), tokens_before + 20, false, 0);
    for (at, turn) in turns.iter().enumerate() {
        if !turn.attached {
            let stays = turn.pinned || turn.role == Role::System || Some(at) == question || at >= last_unit;
            dropping = tokens > options.budget && !stays;
        }
        if dropping {
            tokens -= size(at);
            dropped += 1;
        } else {
            items.push(Item::Kept { turn: at, texts: Vec::new() });
        }
    }
    let mut steps = vec![format!("dropped {dropped} old turns")];
    for item in items.iter_mut().rev() {
        let Item::Kept { turn, texts } = item else { continue };
        for part in &turns[*turn].texts {
            let before = count(&part.text);
            let room = before.saturating_sub(tokens.saturating_sub(options.budget)).max(100);
            let shrunk = shrink(&part.text, room, "");
            if let Some(shrunk) = &shrunk {
                tokens = tokens - before + count(shrunk);
                steps.push(format!("shrank turn {turn}"));
            }
            texts.push(shrunk);
        }
    }
    tokens -= 20;
    if dropped > 0 {
        let note = format!("[{dropped} earlier messages omitted]");
        tokens += 4 + count(&note);
        let at = turns.iter().take_while(|turn| turn.role == Role::System).count();
        items.insert(at.min(items.len() - 1), Item::Note(note));
    }
    if tokens > options.budget {
        return Fit::TooLarge { needed: tokens };
    }
    Fit::Changed(Fitted { items, tokens_before, tokens_after: tokens, steps, unsummarised: Vec::new() })
}
