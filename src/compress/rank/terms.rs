//! Tokenises text into terms: stems for scripts with spaces, and character n-grams for those without.

use std::cell::RefCell;
use std::hash::Hasher;
use std::sync::LazyLock;

use rust_stemmers::{Algorithm, Stemmer};
use rustc_hash::{FxHashMap, FxHasher};

/// A hash. The lowest bit marks a weak term: a word's prefix, or a single ideograph.
pub type Term = u32;

/// A word's hash, stem and prefix.
type Stem = (u64, Term, Option<Term>);

const MAX_STEMMED_BYTES: usize = 32;
/// Words with the same prefix are often forms of one word. This also works for languages with no stemmer here.
const PREFIX_CHARS: usize = 4;
const REMEMBERED_WORDS: usize = 1 << 15;

/// Irregular forms, which a stemmer misses: "did she buy" should match "she bought".
static IRREGULAR: LazyLock<FxHashMap<&str, &str>> = LazyLock::new(|| {
    let families = "become became,begin began begun,break broke broken,bring brought,build built,buy bought,\
        catch caught,child children,choose chose chosen,come came,draw drew drawn,drive drove driven,eat ate eaten,\
        fall fell fallen,feel felt,fight fought,find found,fly flew flown,forget forgot forgotten,get got gotten,\
        give gave given,go went gone goes,grow grew grown,hear heard,hold held,keep kept,know knew known,lead led,\
        lose lost,make made,man men,meet met,pay paid,ride rode,rise rose risen,run ran,say said,see saw seen,\
        sell sold,send sent,sing sang sung,speak spoke spoken,spend spent,steal stole stolen,take took taken,\
        teach taught,tell told,think thought,throw threw thrown,wear wore worn,win won,woman women,write wrote written";
    let families = families.split(',').filter_map(|family| family.split_once(' '));
    families.flat_map(|(base, forms)| forms.split(' ').map(move |form| (form, base))).collect()
});

thread_local! {
    /// A cache, since stemming costs twenty times as much as a lookup.
    static STEMS: RefCell<Vec<Stem>> = RefCell::new(vec![(0, 0, None); REMEMBERED_WORDS]);
}

pub fn is_weak(term: Term) -> bool {
    term & 1 == 1
}

pub fn is_unspaced(character: char) -> bool {
    script(character) == Script::Unspaced
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Script {
    Spaced,
    /// Chinese, Japanese and Korean: a character or two make a word.
    Ideographic,
    /// Thai, Lao, Khmer, Burmese and Tibetan: letters, but no spaces between words.
    Unspaced,
    None,
}

fn script(character: char) -> Script {
    match u32::from(character) {
        0..0x80 if character.is_ascii_alphanumeric() => Script::Spaced,
        0..0x80 | 0x964 | 0x965 => Script::None,
        0x3040..0xa000 | 0xac00..0xd7b0 | 0xf900..0xfb00 | 0x20000..0x32400 => Script::Ideographic,
        0xe00..0x10a0 | 0x1780..0x1800 => Script::Unspaced,
        // Combining marks, which are not all letters to Unicode.
        0x300..0x370 | 0x900..0xe00 => Script::Spaced,
        _ if character.is_alphanumeric() => Script::Spaced,
        _ => Script::None,
    }
}

pub fn scan(text: &str, terms: &mut Vec<Term>) {
    STEMS.with_borrow_mut(|stems| {
        let mut rest = text;
        while let Some(first) = rest.chars().next() {
            let length = match script(first) {
                Script::None => first.len_utf8(),
                Script::Spaced => compound(rest, stems, terms),
                script => grams(rest, script, terms),
            };
            rest = &rest[length..];
        }
    });
}

/// Reads words joined as in `10.2.0.7` or `order_77`, which count as a whole too if a digit or `_` is among them.
fn compound(text: &str, stems: &mut [Stem], terms: &mut Vec<Term>) -> usize {
    let (mut start, mut has_digit) = (0, false);
    loop {
        let (length, is_plain) = word_length(&text[start..]);
        let (end, word) = (start + length, &text[start..start + length]);
        if is_plain {
            push_word(word, stems, terms);
        } else if word.bytes().any(|byte| byte.is_ascii_digit()) {
            has_digit = true;
            terms.push(strong(hash(word)));
        } else {
            camel_case_parts(word, stems, terms);
        }
        let next = end + text[end..].bytes().take(2).take_while(|byte| matches!(byte, b'.' | b'_' | b'-')).count();
        if next == end || !text[next..].starts_with(|character| script(character) == Script::Spaced) {
            if start > 0 && (has_digit || text[..start].contains('_')) {
                terms.push(strong(hash(&text[..end])));
            }
            return end;
        }
        start = next;
    }
}

/// Also returns whether the word is plain: ASCII letters, with no capital after the first.
fn word_length(text: &str) -> (usize, bool) {
    let bytes = text.as_bytes();
    let first = usize::from(bytes[0].is_ascii_uppercase());
    let plain = first + bytes[first..].iter().take_while(|byte| byte.is_ascii_lowercase()).count();
    let length =
        text[plain..].find(|character| script(character) != Script::Spaced).map_or(text.len(), |at| plain + at);
    (length, length == plain)
}

/// Adds a word and, if it is camel case, its parts.
fn camel_case_parts(word: &str, stems: &mut [Stem], terms: &mut Vec<Term>) {
    let mut start = 0;
    for (at, pair) in word.as_bytes().windows(2).enumerate() {
        if pair[1].is_ascii_uppercase() && pair[0].is_ascii_lowercase() {
            push_word(&word[start..=at], stems, terms);
            start = at + 1;
        }
    }
    if start > 0 {
        push_word(&word[start..], stems, terms);
    }
    push_word(word, stems, terms);
}

fn push_word(word: &str, stems: &mut [Stem], terms: &mut Vec<Term>) {
    let hash = hash(word);
    let known = &mut stems[(hash >> 20) as usize % REMEMBERED_WORDS];
    if known.0 != hash {
        let (stem, prefix) = stem(word);
        *known = (hash, stem, prefix);
    }
    terms.push(known.1);
    if let Some(prefix) = known.2 {
        terms.push(prefix);
    }
}

fn stem(word: &str) -> (Term, Option<Term>) {
    if word.len() > MAX_STEMMED_BYTES {
        return (strong(hash(word)), None);
    }
    let word = word.to_lowercase();
    let word = IRREGULAR.get(&*word).copied().unwrap_or(&word);
    let algorithm = match word.chars().next().map_or(0, u32::from) {
        0x370..0x400 => Algorithm::Greek,
        0x400..0x500 => Algorithm::Russian,
        0x600..0x700 => Algorithm::Arabic,
        _ => Algorithm::English,
    };
    let prefix = word.char_indices().nth(PREFIX_CHARS - 1).map(|(at, last)| &word[..at + last.len_utf8()]);
    (strong(hash(&Stemmer::create(algorithm).stem(word))), prefix.map(|prefix| strong(hash(prefix)) | 1))
}

/// Splits text without spaces into overlapping n-grams: a short, weak one and a longer one.
fn grams(text: &str, run: Script, terms: &mut Vec<Term>) -> usize {
    let short_bits = if run == Script::Ideographic { 21 } else { 42 };
    let mix = |gram: u64| strong(gram.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let mut window = 0u64;
    for (at, character) in text.char_indices() {
        if script(character) != run {
            return at;
        }
        window = (window << 21 | u64::from(character)) & ((1 << (short_bits + 21)) - 1);
        terms.push(mix(window & ((1 << short_bits) - 1)) | 1);
        if window >> short_bits != 0 {
            terms.push(mix(window));
        }
    }
    text.len()
}

/// Ignores ASCII case.
fn hash(word: &str) -> u64 {
    let mut hasher = FxHasher::default();
    for chunk in word.as_bytes().chunks(8) {
        let packed = chunk.iter().fold(0, |packed, byte| packed << 8 | u64::from(byte.to_ascii_lowercase()));
        hasher.write_u64(packed ^ packed >> 29);
    }
    (hasher.finish() | 1).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

fn strong(hash: u64) -> Term {
    (hash >> 32) as Term & !1
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shared(left: &str, right: &str) -> usize {
        let (mut lefts, mut rights) = (Vec::new(), Vec::new());
        scan(left, &mut lefts);
        scan(right, &mut rights);
        lefts.iter().filter(|term| !is_weak(**term) && rights.contains(term)).count()
    }

    #[test]
    fn forms_of_a_word_meet() {
        assert_eq!(shared("Mounting failures", "mount failure"), 2);
        assert_eq!(shared("SIM pin", "isSimPinSecure"), 2);
        assert_eq!(shared("Книгами", "книга"), 1);
        assert_eq!(shared("mount", "amount"), 0);
    }

    #[test]
    fn an_address_counts_as_a_whole() {
        assert_eq!(shared("10.0.3.7?", "from /10.0.3.7:80"), 1 + shared("10.0.3.7?", "from /10.3.0.7:80"));
    }

    #[test]
    fn scripts_without_spaces_meet_in_runs_of_characters() {
        assert_eq!(shared("送钢化膜吗", "赠一张钢化膜。"), 2);
        assert!(shared("ราคาเท่าไร", "สินค้านี้ราคาถูก") >= 2);
    }
}
