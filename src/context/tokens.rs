//! Token counts in OpenAI's o200k vocabulary.

use std::cell::RefCell;
use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

/// A longer run of letters, spaces or signs is counted in blocks, each rounded up by a token.
const LONGEST_RUN: usize = 8 << 10;
const SAMPLE_BYTES: usize = 192;
const MAX_SAMPLES: usize = 64;
const REMEMBERED_WORDS: usize = 1 << 14;

thread_local! {
    /// From the lowest byte up: a word of at most 14 bytes, its length, and its count.
    static WORDS: RefCell<Vec<u128>> = RefCell::new(vec![0; REMEMBERED_WORDS]);
}

pub fn count(text: &str) -> usize {
    counts(text).sum()
}

/// The count, unless it is above `limit`. Stops reading there.
pub(super) fn within(text: &str, limit: usize) -> Option<usize> {
    counts(text).try_fold(0, |total, tokens| Some(total + tokens).filter(|total| *total <= limit))
}

/// The count of a short text, and of a long one an estimate from samples spread over it.
pub(super) fn estimate(text: &str) -> usize {
    let samples = (text.len() / (8 * SAMPLE_BYTES)).min(MAX_SAMPLES);
    if samples < 2 {
        return count(text);
    }
    let (stride, mut bytes, mut tokens) = (text.len() / samples, 0, 0);
    for number in 0..samples {
        // An uneven offset, so that records of one length are not always met at the same place.
        let start = text.floor_char_boundary(number * stride + number * 7919 % (stride - SAMPLE_BYTES));
        let sample = &text[start..text.floor_char_boundary(start + SAMPLE_BYTES)];
        bytes += sample.len();
        // Cutting a word in two adds about a token.
        tokens += count(sample).saturating_sub(1).max(1);
    }
    (text.len() as f64 * tokens as f64 / bytes as f64) as usize
}

fn counts(text: &str) -> impl Iterator<Item = usize> {
    let tokenizer = bpe_openai::o200k_base();
    let mut last_block: (&[u8], usize) = (&[], 0);
    tokenizer.split(text).flat_map(|run| run.as_bytes().chunks(LONGEST_RUN)).map(move |block| {
        if block.len() < LONGEST_RUN {
            return count_word(block, || tokenizer.bpe.count(block));
        }
        // Padding is the slowest text to encode, and all its blocks are alike.
        if block != last_block.0 {
            last_block = (block, tokenizer.bpe.count(block) + 1);
        }
        last_block.1
    })
}

/// Most words have been seen before, and looking one up costs a fraction of encoding it.
fn count_word(word: &[u8], encode: impl FnOnce() -> usize) -> usize {
    let mut packed = [0; 16];
    let Some(start) = packed[..14].get_mut(..word.len()) else { return encode() };
    start.copy_from_slice(word);
    packed[14] = word.len() as u8;
    let key = u128::from_le_bytes(packed);
    WORDS.with_borrow_mut(|words| {
        let known = &mut words[FxBuildHasher.hash_one(key) as usize % REMEMBERED_WORDS];
        if *known << 8 != key << 8 {
            *known = key | (encode() as u128) << 120;
        }
        (*known >> 120) as usize
    })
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
