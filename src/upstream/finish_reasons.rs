//! Which models end their streams with a finish reason, so that a stream without one is known to be cut.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};

use parking_lot::Mutex;

/// The score from which a model is expected to send a finish reason. A stream with one adds 1; one without takes 1 off.
const BELIEVED_FROM: i8 = 2;
/// Caps the score, so that a model which stops sending reasons soon falls below [`BELIEVED_FROM`].
const HIGHEST_SCORE: i8 = 5;
/// The score after a stream with no reason from a model not expected to send one. It takes many in a row to recover.
const DOUBTED_SCORE: i8 = -20;
const MAX_MODELS: usize = 10_000;

#[derive(Default)]
pub struct FinishReasons {
    hasher: RandomState,
    scores: Mutex<HashMap<u64, i8, rustc_hash::FxBuildHasher>>,
}

impl FinishReasons {
    /// Scores a stream that reached its end marker, and returns whether it is whole. Scores are kept for each `scope`.
    ///
    /// Some relays give a reason after text and none after a tool call, so the two are scored apart. Until the
    /// tool-call score is negative, a reason is expected after a tool call if it is after text.
    pub fn is_whole(&self, scope: impl Hash, calls_tool: bool, has_reason: bool) -> bool {
        let after_text = self.hasher.hash_one(scope);
        let mut scores = self.scores.lock();
        if scores.len() >= MAX_MODELS {
            scores.clear();
        }
        let is_usual_after_text = calls_tool && scores.get(&after_text).is_some_and(|score| *score >= BELIEVED_FROM);
        let score = scores.entry(after_text ^ u64::from(calls_tool)).or_default();
        let is_expected = *score >= BELIEVED_FROM;
        let is_whole = has_reason || !(is_expected || (is_usual_after_text && *score >= 0));
        *score = match (has_reason, is_expected) {
            (true, _) => HIGHEST_SCORE.min(*score + 1),
            (false, true) => *score - 1,
            (false, false) => DOUBTED_SCORE,
        };
        is_whole
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `+` is a stream with a reason and `-` one without; `!` marks those taken for cut.
    fn verdicts(streams: &str) -> String {
        let reasons = FinishReasons::default();
        streams
            .chars()
            .map(|stream| if reasons.is_whole(("m", 0), false, stream == '+') { stream } else { '!' })
            .collect()
    }

    #[test]
    fn a_missing_reason_is_a_cut_only_while_reasons_are_the_rule() {
        assert_eq!(verdicts("----"), "----");
        assert_eq!(verdicts("+++-++-"), "+++!++!");
        assert_eq!(verdicts("+-+++-++-"), "+-+++-++-");
        assert_eq!(verdicts("++++++++-------"), "++++++++!!!!---");
    }

    #[test]
    fn one_models_habit_says_nothing_of_another() {
        let reasons = FinishReasons::default();
        (0..5).for_each(|_| assert!(reasons.is_whole(("m", 0), false, true)));
        assert!(reasons.is_whole(("other", 0), false, false) && reasons.is_whole(("m", 1), false, false));
    }

    #[test]
    fn the_habit_after_text_stands_in_once_for_that_after_calls() {
        let reasons = FinishReasons::default();
        (0..5).for_each(|_| assert!(reasons.is_whole("m", false, true)));
        assert_eq!([(); 3].map(|()| reasons.is_whole("m", true, false)), [false, true, true]);
        assert!(!reasons.is_whole("m", false, false));
    }
}
