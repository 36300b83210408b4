//! Chooses where to cut the history. Replays it turn by turn, so the cut moves only when a new turn exceeds the budget.
//!
//! Nothing here may depend on a step later than the one being replayed. That keeps the prefix identical between
//! requests, on any replica.

use super::steps::{self, Step};
use super::turns::History;
use super::user_words::Importance;
use crate::compress::draft::Part;

/// Each old tool result is capped at a quarter of the budget, halved further at each of this many levels.
const LEVELS: usize = 6;
/// The tokens of a digest with no content.
const NOTE_TOKENS: usize = 60;
const MIN_CAP: usize = 160;
/// The percentage of the turns' budget that is still in use after a compaction.
const LOW_WATER: usize = 45;

/// How the token budget is divided.
#[derive(Clone, Copy)]
pub struct Shares {
    pub room: usize,
    pub recall: usize,
    pub has_summaries: bool,
}

/// The tokens that a digest would draw on.
#[derive(Clone, Copy, Default)]
struct DigestTokens {
    results: usize,
    /// The tokens of the user's short messages, and of those among them that are rules or corrections.
    user_messages: usize,
    binding: usize,
}

impl Shares {
    /// The model cannot reconstruct what tools returned or the user said, so the digest grows with them.
    fn digest(&self, digest_tokens: DigestTokens) -> usize {
        let is_for_recall = self.recall > self.room / 2;
        let words = if is_for_recall {
            (digest_tokens.binding + NOTE_TOKENS).min((self.room / 16).max(2 * NOTE_TOKENS))
        } else {
            digest_tokens.user_messages
        };
        // Tool results fill the turns' share quickly, and each time that they do, the prompt cache is lost.
        let most_for_words = self.room / if digest_tokens.results > digest_tokens.user_messages { 8 } else { 4 };
        let most = (self.room * 7 / 10).min((self.room / 6).max(1800) + words.min(most_for_words));
        let least = if is_for_recall { self.room / 24 } else { self.room / 8 };
        if self.has_summaries { most.min(self.room / 3) } else { most.min(least + words + digest_tokens.results / 2) }
    }

    fn turns(&self, digest_tokens: DigestTokens) -> usize {
        (self.room - self.digest(digest_tokens)).saturating_sub(self.recall).max(self.room / 8)
    }

    fn cap(&self, level: usize) -> usize {
        (self.room >> (2 + level)).max(MIN_CAP)
    }

    /// The size of an old text after trimming. Texts just over the cap stay whole, as do messages other than documents.
    pub fn trimmed(&self, part: &Part, level: usize) -> usize {
        let cap = self.cap(level);
        if part.tokens > if part.from_tool { cap } else { self.cap(0) } * 3 / 2 { cap } else { part.tokens }
    }
}

#[derive(Default)]
pub struct Schedule {
    /// The steps before this one are omitted.
    pub cut: usize,
    /// From `cut` up to this step, bulky texts are shrunk to the cap of `level`.
    pub trimmed: usize,
    pub level: usize,
    /// A step before `cut` that stays, because it was the latest question at the time.
    pub anchor: Option<usize>,
    /// Every value that `cut` has had.
    pub cuts: Vec<usize>,
    /// Running totals: entry `i` sums the steps before step `i`.
    digest_tokens: Vec<DigestTokens>,
}

impl Schedule {
    pub fn replay(history: &History, shares: Shares) -> Self {
        let (draft, steps, keep_recent) = (history.draft, &history.steps[..], history.options.keep_recent);
        let whole = Sums::of(steps, |step| step.whole(draft));
        let at_level = |level| Sums::of(steps, |step| step.tokens(draft, |_, part| shares.trimmed(part, level)));
        let trimmed: Vec<_> = (0..LEVELS).map(at_level).collect();
        let mut now = Self { digest_tokens: vec![DigestTokens::default()], ..Self::default() };
        for step in steps {
            let mut sums = now.digest_tokens[now.digest_tokens.len() - 1];
            for (place, part) in step.parts(draft) {
                sums.results += usize::from(part.from_tool) * part.tokens;
                if let Some(said) = history.user_words().at(place) {
                    sums.user_messages +=
                        if said.importance == Importance::Question { said.tokens / 4 } else { said.tokens };
                    sums.binding += usize::from(said.importance == Importance::Binding) * said.tokens;
                }
            }
            now.digest_tokens.push(sums);
        }

        for end in 1..=steps.len() {
            let room = shares.turns(now.digest_tokens[end]);
            let anchor = now.anchor.map_or(0, |at| trimmed[now.level].between(at, at + 1));
            if anchor + trimmed[now.level].between(now.cut, now.trimmed) + whole.between(now.trimmed, end) <= room {
                continue;
            }
            let recent = steps::first_recent(&steps[..end], keep_recent).max(now.trimmed);
            let goal = (room * LOW_WATER / 100).saturating_sub(whole.between(recent, end)).max(room / 3);
            let level = (0..LEVELS).find(|level| trimmed[*level].between(now.cut, recent) <= goal);
            now.level = level.unwrap_or(LEVELS - 1);
            let sizes = &trimmed[now.level];
            if level.is_some() {
                while sizes.between(now.cut, now.trimmed) + whole.between(now.trimmed, recent) > goal {
                    now.trimmed += 1;
                }
            } else {
                while sizes.between(now.cut, recent) > goal {
                    now.cut += 1;
                }
                // Prefer to cut at a nearby question, so that the kept exchange is complete.
                let mut near = (now.cut..=recent).take(16).take_while(|at| sizes.between(now.cut, *at) <= goal / 3);
                now.cut = near.find(|at| steps[*at].asked.is_some_and(|(_, step)| step == *at)).unwrap_or(now.cut);
                now.trimmed = recent;
                now.cuts.push(now.cut);
            }
            now.anchor = steps[end - 1].asked.map(|(_, step)| step).filter(|step| *step < now.cut);
        }
        now
    }

    /// The tokens for a digest of the steps before `cut`.
    pub fn digest(&self, shares: Shares, cut: usize) -> usize {
        shares.digest(self.digest_tokens[cut])
    }
}

/// Running totals over the steps.
struct Sums(Vec<usize>);

impl Sums {
    fn of(steps: &[Step], size: impl Fn(&Step) -> usize) -> Self {
        let mut totals = vec![0];
        steps.iter().for_each(|step| totals.push(totals[totals.len() - 1] + size(step)));
        Self(totals)
    }

    fn between(&self, start: usize, end: usize) -> usize {
        self.0[end] - self.0[start]
    }
}
