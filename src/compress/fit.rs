//! Fits a conversation into a budget.

use std::sync::Arc;

use super::draft::Draft;
use super::edits::Edits;
use super::history::History;
use super::indexes::Indexes;
use super::standing::Standing;
use crate::conversation::Conversation;
use crate::conversation::Item;

pub type PieceId = [u8; 32];

/// Looks up the summary of a piece of history.
pub type SummaryOf<'a> = &'a dyn Fn(&PieceId) -> Option<Arc<str>>;

pub struct Options<'a> {
    pub budget: usize,
    /// How many of the latest turns are the last to be shrunk.
    pub keep_recent: usize,
    pub indexes: &'a Indexes,
    pub summaries: Option<SummaryOf<'a>>,
}

/// Omitted history, rendered for a summariser.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Piece {
    pub id: PieceId,
    pub text: String,
    pub max_summary_tokens: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fitted {
    pub items: Vec<Item>,
    /// Texts that are far over the budget are estimated from samples.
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
    let draft = match Draft::new(conversation, options.budget, options.indexes) {
        Ok(draft) => draft,
        Err(tokens) => return Fit::Fits { tokens },
    };
    let room = options.budget.saturating_sub(conversation.fixed_tokens);
    let mut edits = Edits::default();
    if edits.tokens(&draft) > room {
        let history = History::new(&draft, options);
        let standing = Standing::new(&draft, room, history.least());
        let needed = conversation.fixed_tokens + standing.least() + history.least();
        if needed > options.budget {
            return Fit::TooLarge { needed };
        }
        history.fit(standing.room_for_history(room, history.least()), &mut edits);
        standing.fit(room, &mut edits);
    }
    let tokens_after = conversation.fixed_tokens + edits.tokens(&draft);
    if tokens_after > options.budget {
        return Fit::TooLarge { needed: tokens_after };
    }
    let (steps, unsummarised) = (edits.explain(&draft), std::mem::take(&mut edits.unsummarised));
    let tokens_before = draft.tokens_before;
    Fit::Changed(Fitted { items: edits.into_items(draft), tokens_before, tokens_after, steps, unsummarised })
}
