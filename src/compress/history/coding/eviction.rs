//! Chooses what to evict from a coding run. The run is replayed step by step, and each overflow evicts what is worth
//! least for its size, leaving room to grow. No choice depends on a later step, so the prefix stays the same.
//!
//! A weight approximates the odds that the next edit needs a text. The weights were chosen on recorded runs.

use super::work::{Source, Text, Work};
use crate::compress::action::Action;
use crate::compress::budget::fair_shares;
use crate::compress::history::{History, steps};

/// Eviction targets, as percentages of the room. Low-weight texts are evicted until usage falls to the first,
/// high-weight ones only until it falls to the last, and the rest until it falls to the middle one.
const WATER_MARKS: [usize; 3] = [60, 70, 91];
const CHEAP_WEIGHT: f32 = 0.02;
const DEAR_WEIGHT: f32 = 0.5;
const EDITED_FILE_FACTOR: f32 = 4.0;
/// A weight falls by this factor for each step of age, down to a floor.
const DECAY: f32 = 0.9;
const DECAY_FLOOR: f32 = 0.2;
/// The most tokens that the heading of a run of omitted steps takes.
const RUN_TOKENS: usize = 18;
const MIN_EXCERPT_TOKENS: usize = 200;
/// A new view is compared with this many earlier ones of its file.
const COMPARED_VIEWS: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Whole,
    Excerpt(usize),
    Blank,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Presence {
    Kept,
    /// Only its line in a digest is left.
    Listed,
    Counted,
}

#[derive(Clone, Copy)]
enum Loss {
    Text(usize, Form),
    Step(usize, Presence),
}

struct Candidate {
    loss: Loss,
    /// The candidate with the lowest rank is evicted first.
    rank: f32,
    /// The candidate is evicted only while more than this many tokens are in use.
    water: usize,
}

#[derive(Clone, Default)]
struct File {
    last_touched: usize,
    is_edited: bool,
    /// The texts that show it.
    shown_by: Vec<usize>,
}

pub struct Plan<'w> {
    work: &'w Work,
    room: usize,
    /// The form of each text, and the presence of each step.
    pub forms: Vec<Form>,
    pub presence: Vec<Presence>,
    is_replaced: Vec<bool>,
    files: Vec<File>,
    /// The steps that are not yet fully evicted.
    live: Vec<usize>,
    tokens: usize,
}

impl<'w> Plan<'w> {
    /// `None` if the run does not fit even after eviction.
    pub fn replay(history: &History, work: &'w Work, room: usize) -> Option<Self> {
        let mut plan = Self {
            work,
            room,
            forms: vec![Form::Whole; work.texts.len()],
            presence: vec![Presence::Kept; work.steps.len()],
            is_replaced: vec![false; work.texts.len()],
            files: vec![File::default(); work.files],
            live: Vec::new(),
            tokens: 0,
        };
        for now in 0..work.steps.len() {
            plan.add(now);
            if plan.tokens > room {
                let recent = steps::first_recent(&history.steps[..=now], history.options.keep_recent);
                plan.evict(now, recent, history.steps[now].asked.map(|(_, step)| step));
                plan.squeeze(now);
            }
        }
        (plan.tokens <= room).then_some(plan)
    }

    fn add(&mut self, now: usize) {
        let (step, texts) = (&self.work.steps[now], &self.work.texts);
        self.tokens += self.step_tokens(now);
        self.live.push(now);
        step.touches.iter().for_each(|file| self.files[*file].last_touched = now);
        step.edits.iter().for_each(|file| self.files[*file].is_edited = true);
        for at in step.texts.clone() {
            let Some(file) = texts[at].file.map(|file| &mut self.files[file]) else { continue };
            for earlier in file.shown_by.iter().rev().take(COMPARED_VIEWS) {
                self.is_replaced[*earlier] |= replaces(&texts[at], &texts[*earlier]);
            }
            file.shown_by.push(at);
        }
    }

    fn text_tokens(&self, at: usize) -> usize {
        let text = &self.work.texts[at];
        match self.forms[at] {
            Form::Whole => text.tokens,
            Form::Excerpt(tokens) => tokens,
            Form::Blank => text.blank.1,
        }
    }

    fn step_tokens(&self, at: usize) -> usize {
        let step = &self.work.steps[at];
        match self.presence[at] {
            Presence::Kept => step.fixed_tokens + step.texts.clone().map(|text| self.text_tokens(text)).sum::<usize>(),
            Presence::Listed => step.account.1,
            Presence::Counted => 0,
        }
    }

    /// Steps from `recent` on are evicted last. `asked` is the step that holds the latest question.
    fn evict(&mut self, now: usize, recent: usize, asked: Option<usize>) {
        let mut candidates = Vec::new();
        for at in self.live.iter().copied() {
            self.offer(at, now, at >= recent, Some(at) == asked, &mut candidates);
        }
        let goes_last = |candidate: &Candidate| candidate.water == self.room;
        candidates.sort_by(|left, right| goes_last(left).cmp(&goes_last(right)).then(left.rank.total_cmp(&right.rank)));
        for Candidate { loss, water, .. } in candidates {
            if self.tokens > water {
                self.lose(loss);
            }
        }
        let presence = &self.presence;
        self.live.retain(|at| presence[*at] != Presence::Counted);
    }

    /// Adds the eviction candidates of step `at`. The step itself ranks no lower than omitting any of its texts.
    fn offer(&self, at: usize, now: usize, is_recent: bool, is_asked: bool, candidates: &mut Vec<Candidate>) {
        let (step, mut floor) = (&self.work.steps[at], 0.0f32);
        let water = |weight: f32, goes_last: bool| match () {
            () if weight < CHEAP_WEIGHT && at < now => self.room * WATER_MARKS[0] / 100,
            () if goes_last => self.room,
            () if weight >= DEAR_WEIGHT => self.room * WATER_MARKS[2] / 100,
            () => self.room * WATER_MARKS[1] / 100,
        };
        let rank = |weight: f32, saved: usize| weight / (saved.max(1) as f32).sqrt();
        for index in step.texts.clone().filter(|_| self.presence[at] == Presence::Kept) {
            let (text, tokens) = (&self.work.texts[index], self.text_tokens(index));
            let (weight, is_users) = (self.weight(index, now), text.source == Source::User);
            let is_edited = text.file.is_some_and(|file| self.files[file].is_edited);
            let (is_view, share) = match &text.source {
                Source::Result { action: Action::View(_), .. } => (true, 1),
                Source::Result { action: Action::Read, .. } if is_edited => (true, 1),
                Source::Result { action: Action::Read | Action::Other, .. } if at == now => (false, 2),
                _ if at == now && weight >= CHEAP_WEIGHT => (false, 4),
                _ => (false, 10),
            };
            let cap = (self.room / share).max(MIN_EXCERPT_TOKENS);
            // The task is the first thing that the user said, or the latest.
            if tokens > cap * 3 / 2 && !is_view && !(is_users && (is_asked || at == 0)) {
                let is_needed_whole = is_recent
                    && matches!(
                        text.source,
                        Source::User | Source::Result { action: Action::Read | Action::Other, .. }
                    );
                let (loss, rank) = (Loss::Text(index, Form::Excerpt(cap)), rank(weight / 2.0, tokens - cap));
                candidates.push(Candidate { loss, rank, water: water(weight, is_needed_whole) });
            }
            // A model imitates its own earlier turns, so its remarks are not replaced by markers.
            let least = if text.source == Source::Assistant { MIN_EXCERPT_TOKENS } else { 2 * text.blank.1 };
            if tokens > least && !is_users && at < now {
                let rank = rank(weight, tokens - text.blank.1);
                candidates.push(Candidate {
                    loss: Loss::Text(index, Form::Blank),
                    rank,
                    water: water(weight, is_recent),
                });
                floor = floor.max(rank);
            }
        }
        // The step before a user's message stays, so that the roles still alternate.
        if at == now || step.stays || self.work.steps[at + 1].stays {
            return;
        }
        let age = decay(now - step.edits.iter().map(|file| self.files[*file].last_touched).max().unwrap_or(at));
        let weights = if step.edits.is_empty() { [0.05, 0.03] } else { [0.2, 0.1] };
        let losses = [(Presence::Listed, step.fixed_tokens), (Presence::Counted, step.account.1)];
        for ((presence, saved), weight) in losses.into_iter().zip(weights) {
            floor = floor.max(rank(weight * age, saved));
            candidates.push(Candidate { loss: Loss::Step(at, presence), rank: floor, water: water(1.0, is_recent) });
        }
    }

    fn weight(&self, at: usize, now: usize) -> f32 {
        let text = &self.work.texts[at];
        let age = decay(now - text.step);
        let (file_age, is_edited) = text
            .file
            .map(|file| &self.files[file])
            .map_or((age, false), |file| (decay(now - file.last_touched), file.is_edited));
        let of_file = age * file_age * if is_edited { EDITED_FILE_FACTOR } else { 1.0 };
        let Source::Result { action, has_failed } = &text.source else {
            return if text.source == Source::User { 2.0 } else { 0.3 * age };
        };
        match action {
            _ if self.is_replaced[at] => 0.01,
            Action::View(_) => of_file,
            Action::Read => 0.5 * of_file,
            Action::Edit | Action::Create => 0.2 * of_file,
            Action::Search | Action::Other => 0.3 * age,
            Action::Run if *has_failed => 0.1 * age,
            Action::Run => 0.015 * age,
            Action::List => 0.003 * age,
        }
    }

    fn lose(&mut self, loss: Loss) {
        let at = match loss {
            Loss::Text(text, _) => self.work.texts[text].step,
            Loss::Step(at, _) => at,
        };
        match (loss, self.presence[at]) {
            (Loss::Text(text, form), Presence::Kept) if self.forms[text] != Form::Blank => {
                self.tokens -= self.text_tokens(text);
                self.forms[text] = form;
                self.tokens += self.text_tokens(text);
            }
            (Loss::Step(_, presence), Presence::Kept | Presence::Listed) => {
                let is_omitted = |at: Option<usize>| at.is_some_and(|at| self.presence[at] != Presence::Kept);
                if self.presence[at] == Presence::Kept {
                    let joined = usize::from(is_omitted(at.checked_sub(1))) + usize::from(is_omitted(Some(at + 1)));
                    self.tokens = self.tokens + RUN_TOKENS - joined * RUN_TOKENS;
                }
                self.tokens -= self.step_tokens(at);
                self.presence[at] = presence;
                self.tokens += self.step_tokens(at);
            }
            _ => {}
        }
    }

    /// Shrinks the latest results to the room left after eviction. `None` if that cannot be enough.
    fn squeeze(&mut self, now: usize) -> Option<()> {
        let Some(excess) = self.tokens.checked_sub(self.room).filter(|excess| *excess > 0) else { return Some(()) };
        let results: Vec<_> =
            self.work.steps[now].texts.clone().filter(|at| self.work.texts[*at].source != Source::User).collect();
        let claim = |at: &usize| self.text_tokens(*at).min(self.work.texts[*at].blank.1)..=self.text_tokens(*at);
        let claims: Vec<_> = results.iter().map(claim).collect();
        let room = claims.iter().map(|claim| claim.end()).sum::<usize>().checked_sub(excess)?;
        for ((at, share), claim) in results.into_iter().zip(fair_shares(&claims, room)).zip(&claims) {
            if share < *claim.end() {
                self.lose(Loss::Text(at, Form::Excerpt(share)));
            }
        }
        Some(())
    }
}

fn decay(age: usize) -> f32 {
    DECAY_FLOOR + DECAY.powi(age.min(200) as i32)
}

/// Whether a view shows all that an earlier text showed of the same file. A far shorter one was cut, or failed.
fn replaces(later: &Text, earlier: &Text) -> bool {
    let (Source::Result { action: Action::View(Some(lines)), .. }, Source::Result { action, .. }) =
        (&later.source, &earlier.source)
    else {
        return false;
    };
    let covers = match action {
        Action::View(Some(before)) => lines.start() <= before.start() && before.end() <= lines.end(),
        _ => *lines == (0..=u64::MAX),
    };
    covers && later.tokens * 5 >= earlier.tokens * 4
}
