//! Detects lookup questions, which excerpts can answer.
//!
//! It requires positive evidence: a question in a known language, and a keyword that occurs in the document.

mod words;

use memchr::memmem;

use super::question::QUESTION_MARKS;
use super::shrink;
use words::{LISTS, Words, lacks_word_breaks};

/// Only this many words are searched for, since each may cost a pass over the document.
const MAX_TERMS: usize = 24;
/// Words that share this many first letters count as forms of one word.
const STEM_LETTERS: usize = 5;
/// A word that occurs more often than this is too common to identify a passage.
const MAX_RARE_OCCURRENCES: usize = 20;

/// Whether `text` names a job such as translating, which needs every part of a document.
pub fn names_whole_job(text: &str) -> bool {
    LISTS.whole.is_in(&Words::of(text))
}

/// Whether `text` tells the model to make something, rather than to answer.
pub fn commands(text: &str) -> bool {
    names_whole_job(text) || sentences(text).any(|sentence| LISTS.command.starts(&Words::of(sentence)))
}

/// Whether `text` counts or compares.
pub fn aggregates(text: &str) -> bool {
    LISTS.aggregate.is_in(&Words::of(text))
}

/// Whether `text` lays down a rule, and whether it takes back something said before.
pub fn rules_and_corrects(text: &str) -> (bool, bool) {
    let words = Words::of(text);
    (LISTS.rule.is_in(&words), LISTS.correction.is_in(&words))
}

/// Whether `text` asks a question, and nothing in it asks for more than a few passages.
pub fn is_narrow_question(text: &str) -> bool {
    let (lists, words) = (&*LISTS, Words::of(text));
    // "Where can you park?" is a question, not a request to the model.
    let is_request = |sentence: &str| {
        let words = Words::of(sentence);
        lists.request.is_in(&words) && !lists.inquiry.is_in(&words) && !lists.opens.starts(&words)
    };
    let is_broad = lists.survey.is_in(&words) || (lists.document.is_in(&words) && lists.sweeping.is_in(&words));
    is_question(text) && !is_broad && !commands(text) && !sentences(text).any(is_request)
}

/// Whether `text` asks something, in a language that the lists cover.
pub fn is_question(text: &str) -> bool {
    let (lists, words) = (&*LISTS, Words::of(text));
    let is_marked = |part: &str| part.ends_with(QUESTION_MARKS) && lists.asks.is_in(&Words::of(part));
    let is_opened = |sentence: &str| lists.opens.starts(&Words::of(sentence)) && !sentence.ends_with(['.', '!', ':']);
    text.lines().flat_map(|line| line.split_inclusive(QUESTION_MARKS)).any(is_marked)
        || sentences(text).any(is_opened)
        || lists.asks_anywhere.is_in(&words)
        || lists.inquiry.is_in(&words)
}

/// Whether `text` asks about a topic, not about the whole manual that an app answers from. The app's user has not
/// seen the manual, so "my" does not refer to it, and "can I get" does not ask for a rewrite of it.
pub fn leaves_manual_aside(text: &str) -> bool {
    let (lists, words) = (&*LISTS, Words::of(text).without(&["my", "our", "think"]));
    let names_manual = lists.document.is_in(&words) && (lists.sweeping.is_in(&words) || lists.request.is_in(&words));
    !commands(text) && !lists.survey.is_in(&words) && !names_manual
}

/// Whether a keyword of `question` occurs in `documents`. Without one, excerpts would be arbitrary.
///
/// A question that counts or compares also needs a rare word, in a text that may state the result.
pub fn has_keyword_in(question: &str, documents: &[&str]) -> bool {
    let mut terms = terms(question).into_iter().take(MAX_TERMS);
    if !aggregates(question) {
        return terms.any(|term| occurrences(&term, documents, 1) > 0);
    }
    let is_rare =
        |term: &str| (1..=MAX_RARE_OCCURRENCES).contains(&occurrences(term, documents, MAX_RARE_OCCURRENCES + 1));
    !documents.iter().any(|document| shrink::is_records(document)) && terms.any(|term| is_rare(&term))
}

/// How often a word starts with `term`, counted up to `most`.
fn occurrences(term: &str, documents: &[&str], most: usize) -> usize {
    let first = term.chars().next().map_or(0, char::len_utf8);
    let mut spellings = vec![term.to_owned(), term[..first].to_uppercase() + &term[first..], term.to_uppercase()];
    spellings.dedup();
    let pairs = documents.iter().flat_map(|document| spellings.iter().map(move |spelling| (document, spelling)));
    let found = pairs.flat_map(|(document, spelling)| {
        let starts_word = |at: usize| !document[..at].ends_with(|character: char| character.is_ascii_alphabetic());
        memmem::find_iter(document.as_bytes(), spelling).filter(move |at| !term.is_ascii() || starts_word(*at))
    });
    found.take(most).count()
}

fn terms(question: &str) -> Vec<String> {
    let (lists, mut terms) = (&*LISTS, Vec::new());
    let is_vague = |term: &str| {
        let words = Words::of(term);
        [&lists.vague, &lists.asks, &lists.asks_anywhere, &lists.document].iter().any(|list| list.is_in(&words))
    };
    for word in Words::of(question).iter() {
        let characters: Vec<char> = word.chars().collect();
        for run in characters.chunk_by(|left, right| lacks_word_breaks(*left) == lacks_word_breaks(*right)) {
            if lacks_word_breaks(run[0]) {
                let length = if run[0] < '\u{f00}' { 4 } else { 2 };
                terms.extend(run.windows(length).map(String::from_iter).filter(|term| !is_vague(term)));
            } else if (run.len() > 2 || run.iter().any(char::is_ascii_digit)) && !is_vague(&String::from_iter(run)) {
                let stem = if run.len() == STEM_LETTERS { STEM_LETTERS - 1 } else { STEM_LETTERS };
                terms.push(run.iter().take(stem).collect());
            }
        }
    }
    terms
}

fn sentences(text: &str) -> impl Iterator<Item = &str> {
    let parts = text.split_inclusive(['?', '？', '؟', '!', '！', '。', '：', '\n']);
    parts.flat_map(|part| part.split_inclusive(". ")).flat_map(|part| part.split_inclusive(": ")).map(str::trim)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_is_no_lookup_however_it_is_worded() {
        for job in [
            "Translate this contract into German.",
            "Can you translate this?",
            "Could you turn this into a poem which rhymes?",
            "Would you mind making the warranty part and the rest shorter?",
            "What is this about?",
            "What are the main points?",
            "What are all the deadlines?",
            "Which risks does this contract hold for the buyer?",
            "Are there any errors?",
            "How many times is the pump mentioned?",
            "What do you think of the plot?",
            "List all deadlines.",
            "Who are the parties? Then write it as a poem.",
            "Remove what is redundant.",
            "Fix the spelling and give me all of it back.",
            "German version?",
            "条款之间有矛盾吗？",
            "能把它翻译一下吗？",
            "可以帮我改成英文吗？",
            "这篇文章讲了什么？",
            "この契約書を英語にしてもらえますか？",
            "이 문서를 번역해 줄래요?",
            "Kannst du das kürzen, wie ich es mag?",
            "Worum geht es in dem Vertrag?",
            "¿Puedes traducir el contrato?",
            "О чём этот договор?",
            "Voitko kääntää tämän sopimuksen?",
            "",
        ] {
            assert!(!is_narrow_question(job), "{job}");
        }
    }

    #[test]
    fn a_question_for_a_fact_is_a_lookup() {
        for question in [
            "Which fuse protects the pump?",
            "Question: who did Internet2 partner with",
            "What is the notice period in this contract? Quote the clause.",
            "Can you tell me when the warranty ends?",
            "Does the warranty cover water damage?",
            "How many people died in the flood?",
            "Who translated the Bible?",
            "壳膜套装送不送钢化膜？",
            "DECnet是什么",
            "ใครเป็นผู้ออกแบบกราฟิก",
            "保証期間は何年ですか？",
            "Wann endet die Garantie?",
            "¿Cuándo termina la garantía?",
            "Когда заканчивается гарантия?",
        ] {
            assert!(is_narrow_question(question), "{question}");
        }
    }

    #[test]
    fn a_question_must_share_a_telling_word_with_the_document() {
        let document = ["This contract says what the buyer pays. Warranties end in May. 随盒赠送钢化膜。"];
        assert!(has_keyword_in("When does the warranty end?", &document) && has_keyword_in("送钢化膜吗？", &document));
        assert!(!has_keyword_in("What does this contract say?", &document));
        assert!(!has_keyword_in("Wann erlischt die Garantie?", &document));
    }

    #[test]
    fn a_count_or_a_superlative_is_looked_up_only_where_the_text_may_state_it() {
        let rows: String = (0..200).map(|n| format!("2026-01-01 10:00:00,client {n},{}\n", n * 7)).collect();
        let table = format!("time,customer,amount\n{rows}");
        let invoices = "The invoice for this order came to a good deal of money. ".repeat(200);
        assert!(has_keyword_in("What is the amount for client 17?", &[&table]));
        assert!(!has_keyword_in("Which customer has the highest amount?", &[&table]));
        assert!(!has_keyword_in("What is the largest invoice?", &[&invoices]));
        assert!(has_keyword_in("What is the longest river?", &[&(invoices + "The Nile is the longest river.")]));
    }
}
