//! Splits a token budget between texts, and finds the longest output that fits one.

use std::ops::RangeInclusive;

const TRIES: usize = 6;
/// Above this budget, a second token count costs more than the last few per cent are worth.
const LARGE_ROOM: usize = 16_000;

/// Max-min fair shares: every claim gets the same amount, clamped to its range.
pub fn fair_shares(claims: &[RangeInclusive<usize>], room: usize) -> Vec<usize> {
    let at = |level: usize| claims.iter().map(move |claim| level.max(*claim.start()).min(*claim.end()));
    let (mut low, mut high) = (0, room);
    while low < high {
        let level = high - (high - low) / 2;
        if at(level).sum::<usize>() <= room { low = level } else { high = level - 1 }
    }
    at(low).collect()
}

/// Searches for the byte limit at which `write` comes closest to `room` tokens without exceeding it.
///
/// Text is selected by bytes, so only finished output is tokenised. `write` returns its output and exact token count.
/// Returns `None` if the output is too long even at a limit of zero.
pub fn fill<T>(room: usize, bytes_per_token: f64, mut write: impl FnMut(usize) -> (T, usize)) -> Option<(T, usize)> {
    let slack = if room > LARGE_ROOM { room / 10 } else { room / 30 };
    let aim = (room - slack / 2) as f64;
    let (mut allowance, mut too_much) = ((aim * bytes_per_token) as usize, usize::MAX);
    let (mut best, mut enough): (Option<(T, usize)>, usize) = (None, 0);
    for attempt in 1.. {
        let (output, tokens) = write(allowance);
        if tokens > room {
            too_much = allowance;
        } else {
            let has_stalled = too_much == usize::MAX && best.as_ref().is_some_and(|best| best.1 == tokens);
            if best.as_ref().is_none_or(|best| best.1 <= tokens) {
                best = Some((output, tokens));
            }
            if has_stalled || tokens + slack >= room {
                break;
            }
            enough = allowance;
        }
        if too_much == 0 || (attempt >= TRIES && best.is_some()) {
            break;
        }
        let scaled = (allowance as f64 * (aim / tokens.max(1) as f64).min(8.0)) as usize;
        allowance = match best {
            None if attempt >= 3 => scaled.min(allowance / 8 * (8 - attempt.min(9).saturating_sub(2))),
            _ if enough < scaled && scaled < too_much => scaled,
            _ if too_much == usize::MAX => allowance.saturating_mul(2),
            _ => enough.midpoint(too_much),
        };
    }
    best
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_claims_are_met_and_large_ones_share_the_rest() {
        assert_eq!(fair_shares(&[0..=10, 0..=500, 0..=900, 70..=80], 200), [10, 60, 60, 70]);
    }

    #[test]
    fn finds_the_allowance_from_a_poor_guess() {
        for guess in [0.5, 4.0, 90.0] {
            let (_, tokens) = fill(1000, guess, |bytes| ((), 20 + bytes / 3)).unwrap();
            assert!((960..=1000).contains(&tokens), "{guess}: {tokens}");
        }
    }

    #[test]
    fn gives_up_where_nothing_fits() {
        assert!(fill(10, 4.0, |bytes| ((), 11 + bytes)).is_none());
        assert!(fill(0, 4.0, |_| ((), 1)).is_none());
    }
}
