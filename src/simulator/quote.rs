//! Finds the sentence of a document that best matches a question.

use std::collections::{HashMap, HashSet};

/// The sentence with the most of the question's terms, rare ones counting more. `None` if none has any.
pub fn best_sentence<'a>(documents: &[&'a str], question: &str) -> Option<&'a str> {
    let wanted = terms(question);
    let sentences = documents.iter().flat_map(|document| sentences(document));
    let matches: Vec<(_, Vec<_>)> =
        sentences.map(|sentence| (sentence, terms(sentence).iter().filter_map(|t| wanted.get(t)).collect())).collect();
    let mut frequency = HashMap::<_, u64>::new();
    matches.iter().flat_map(|(_, found)| found).for_each(|term| *frequency.entry(*term).or_default() += 1);
    // Integer weights, so that rounding in a sum cannot break a tie.
    let weight = |term: &&String| ((1.0 + matches.len() as f64 / frequency[term] as f64).ln() * 1000.0) as u64;
    let candidates = matches.iter().rev().filter(|(_, found)| !found.is_empty());
    candidates.max_by_key(|(_, found)| found.iter().map(weight).sum::<u64>()).map(|(sentence, _)| *sentence)
}

fn sentences(document: &str) -> impl Iterator<Item = &str> {
    let lines = document.split_inclusive(['\n', '。', '！', '？']);
    // A heading or a question in the document may share the question's words, but answers nothing.
    let is_statement = |sentence: &&str| !sentence.starts_with('#') && !sentence.ends_with(['?', '？']);
    lines.flat_map(|line| line.split_inclusive(". ")).map(str::trim).filter(is_statement)
}

/// The first letters of each word, which stand in for its stem, and pairs of characters in scripts without spaces.
fn terms(text: &str) -> HashSet<String> {
    let mut terms = HashSet::new();
    for word in text.to_lowercase().split(|character: char| !character.is_alphanumeric()) {
        if word.chars().all(|character| character < '\u{e00}') {
            terms.extend((!word.is_empty()).then(|| word.chars().take(6).collect()));
        } else {
            terms.extend(word.chars().zip(word.chars().skip(1)).map(|(a, b)| String::from_iter([a, b])));
        }
    }
    terms
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_the_matching_sentence_in_any_script() {
        let manual = [
            "# Warranty\nThe pump is blue. The warranty lasts two years. The pump is loud.",
            "泵是蓝色的。保修期为两年。",
        ];
        assert_eq!(best_sentence(&manual, "How long does the warranty last?"), Some("The warranty lasts two years."));
        assert_eq!(best_sentence(&manual, "保修期多久？"), Some("保修期为两年。"));
        assert_eq!(best_sentence(&manual, "Why?"), None);
    }
}
