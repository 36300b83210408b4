//! Fits a conversation into a budget.

use super::draft::Draft;
use super::edits::Edits;
use super::history::History;
use super::instructions::Instructions;
use super::options::{Options, Piece};
use crate::conversation::{Conversation, Item};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fitted {
    pub items: Vec<Item>,
    /// Texts that are far over the budget are estimated from samples.
    pub tokens_before: usize,
    pub tokens_after: usize,
    /// A human-readable account of what was cut and why.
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
    /// The content that must be kept exceeds the budget.
    TooLarge {
        needed: usize,
    },
}

pub fn fit(conversation: &Conversation, options: &Options) -> Fit {
    let draft = match Draft::new(conversation, options.budget, options.indexes) {
        Ok(draft) => draft,
        Err(tokens) => return Fit::Fits { tokens },
    };
    let room = options.budget.saturating_sub(conversation.fixed_tokens);
    let mut edits = Edits::default();
    if edits.tokens(&draft) > room {
        let history = History::new(&draft, options);
        let instructions = Instructions::new(&draft, room, history.least());
        let needed = conversation.fixed_tokens + instructions.least() + history.least();
        if needed > options.budget {
            return Fit::TooLarge { needed };
        }
        history.fit(instructions.room_for_history(room, history.least()), &mut edits);
        instructions.fit(room, options.similarity, &mut edits);
    }
    let tokens_after = conversation.fixed_tokens + edits.tokens(&draft);
    if tokens_after > options.budget {
        return Fit::TooLarge { needed: tokens_after };
    }
    let (steps, unsummarised) = (edits.explain(&draft), std::mem::take(&mut edits.unsummarised));
    let tokens_before = draft.tokens_before;
    Fit::Changed(Fitted { items: edits.into_items(draft), tokens_before, tokens_after, steps, unsummarised })
}
