//! Token counts in OpenAI's o200k vocabulary.

use std::hash::BuildHasher;
use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::quality::RandomState;

/// A longer run of letters, spaces or symbols is counted in blocks, each rounded up by a token.
const LONGEST_RUN: usize = 8 << 10;
const SAMPLE_BYTES: usize = 192;
const MAX_SAMPLES: usize = 64;
/// Longer phrases seldom repeat, so they are not cached.
const LONGEST_PHRASE: usize = 32;

/// A cache of recent words. Each entry has the token count in its low byte, and the word's hash in the rest.
static REMEMBERED: [AtomicU64; 1 << 18] = [const { AtomicU64::new(0) }; _];
static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);

pub fn count(text: &str) -> usize {
    within(text, usize::MAX).unwrap_or(usize::MAX)
}

/// The count, unless it is above `limit`. Stops counting there.
pub fn within(text: &str, limit: usize) -> Option<usize> {
    let mut left = limit;
    for phrase in phrases(text) {
        left = if phrase.len() <= LONGEST_PHRASE {
            left.checked_sub(remembered(phrase.as_bytes(), || word_counts(phrase).sum()))?
        } else {
            word_counts(phrase).try_fold(left, usize::checked_sub)?
        };
    }
    Some(limit - left)
}

/// The count of a short text, and of a long one an estimate from samples spread over it.
pub fn estimate(text: &str) -> usize {
    let samples = (text.len() / (8 * SAMPLE_BYTES)).min(MAX_SAMPLES);
    if samples < 2 {
        return count(text);
    }
    let (stride, mut bytes, mut tokens) = (text.len() / samples, 0, 0);
    for number in 0..samples {
        // An irregular offset, so that fixed-length records are not always sampled at the same position.
        let start = text.floor_char_boundary(number * stride + number * 7919 % (stride - SAMPLE_BYTES));
        let sample = &text[start..text.floor_char_boundary(start + SAMPLE_BYTES)];
        bytes += sample.len();
        // Cutting a word in two adds about a token.
        tokens += count(sample).saturating_sub(1).max(1);
    }
    (text.len() as f64 * tokens as f64 / bytes as f64) as usize
}

/// Splits before each space that follows a visible ASCII character. No token spans such a split, so the counts add up,
/// and a cached phrase skips the tokenizer's slow word splitting.
fn phrases(text: &str) -> impl Iterator<Item = &str> {
    let (bytes, mut start) = (text.as_bytes(), 0);
    let cuts = memchr::memchr_iter(b' ', bytes).filter(|at| bytes[..*at].last().is_some_and(u8::is_ascii_graphic));
    cuts.chain([text.len()]).map(move |end| &text[std::mem::replace(&mut start, end)..end])
}

fn word_counts(text: &str) -> impl Iterator<Item = usize> {
    let tokenizer = bpe_openai::o200k_base();
    let mut last_block: (&[u8], usize) = (&[], 0);
    tokenizer.split(text).flat_map(|run| run.as_bytes().chunks(LONGEST_RUN)).map(move |block| {
        if block.len() < LONGEST_RUN {
            return remembered(block, || tokenizer.bpe.count(block));
        }
        // Padding is the slowest text to encode, and all its blocks are alike.
        if block != last_block.0 {
            last_block = (block, tokenizer.bpe.count(block) + 1);
        }
        last_block.1
    })
}

/// Most words have been seen before, and looking one up costs a fraction of encoding it.
fn remembered(word: &[u8], encode: impl FnOnce() -> usize) -> usize {
    let hash = HASHER.hash_one(word);
    let slot = &REMEMBERED[hash as usize % REMEMBERED.len()];
    // The hashes cancel out if the slot holds this word.
    if let Ok(tokens) = u8::try_from(slot.load(Relaxed) ^ (hash & !0xff)) {
        return tokens.into();
    }
    let tokens = encode();
    if let Ok(tokens) = u8::try_from(tokens) {
        slot.store(hash & !0xff | u64::from(tokens), Relaxed);
    }
    tokens
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_the_tokenizer() {
        let text = "Don't   stop:\n\n壳膜套装 12345 ภาษาไทย 🙂 /usr/bin\r\n".repeat(50);
        let exact = bpe_openai::o200k_base().count(text.as_str());
        assert_eq!((count(&text), within(&text, exact), within(&text, exact - 1)), (exact, Some(exact), None));
    }

    #[test]
    fn cutting_at_spaces_never_changes_a_count() {
        let characters = [
            " ", " ", "  ", "\n", "\r\n", "\t", "\u{a0}", "\u{3000}", "a", "Bc", "'s", "'", ".", "/", "7", "中",
            "\u{301}",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let text: String = (0..12).map(|_| characters[random.usize(..characters.len())]).collect();
            assert_eq!(count(&text), bpe_openai::o200k_base().count(text.as_str()), "{text:?}");
        }
    }

    #[test]
    fn a_long_run_is_never_counted_low() {
        for run in [" ", "a", "=", "中", "\n"].map(|unit| unit.repeat(20_000)) {
            let exact = bpe_openai::o200k_base().count(run.as_str());
            assert!((exact..exact + 40).contains(&count(&run)));
        }
    }

    #[test]
    fn an_estimate_is_near() {
        let log: String = (0..5000).map(|n| format!("12:00:{} INFO request {n} served\n", n % 60)).collect();
        assert!(estimate(&log).abs_diff(count(&log)) < count(&log) / 20);
    }
}
