//! Reads the lists in `words.txt`, and finds their entries in a text.

use std::sync::LazyLock;

pub struct Lists {
    pub whole: List,
    pub survey: List,
    pub document: List,
    pub sweeping: List,
    pub aggregate: List,
    pub command: List,
    pub request: List,
    pub inquiry: List,
    pub opens: List,
    pub asks: List,
    pub asks_anywhere: List,
    pub vague: List,
    pub rule: List,
    pub correction: List,
}

pub static LISTS: LazyLock<Lists> = LazyLock::new(|| Lists {
    whole: List::named("whole"),
    survey: List::named("survey"),
    document: List::named("document"),
    sweeping: List::named("sweeping"),
    aggregate: List::named("aggregate"),
    command: List::named("command"),
    request: List::named("request"),
    inquiry: List::named("inquiry"),
    opens: List::named("opens"),
    asks: List::named("asks"),
    asks_anywhere: List::named("asks anywhere"),
    vague: List::named("vague"),
    rule: List::named("rule"),
    correction: List::named("correction"),
});

/// A text in lower case, with one space before and after each word and no punctuation.
pub struct Words(String);

impl Words {
    pub fn of(text: &str) -> Self {
        let lower = text.to_lowercase();
        // The tone marks of Thai and the virama of Devanagari are parts of words.
        let is_letter =
            |character: char| character.is_alphanumeric() || matches!(character, '\u{e47}'..='\u{e4e}' | '\u{94d}');
        let words: Vec<_> = lower.split(|character| !is_letter(character)).filter(|word| !word.is_empty()).collect();
        Self(format!(" {} ", words.join(" ")))
    }

    pub fn without(self, words: &[&str]) -> Self {
        Self(words.iter().fold(self.0, |text, word| text.replace(&format!(" {word} "), " ")))
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.split_whitespace()
    }
}

/// Thai, Chinese and Japanese, which have no spaces, and Korean, whose suffixes attach to words.
pub fn lacks_word_breaks(character: char) -> bool {
    matches!(character, '\u{e00}'..='\u{eff}' | '\u{3040}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}')
}

/// A space at either end of an entry means that it must match at a word boundary there.
pub struct List(Vec<String>);

impl List {
    fn named(name: &str) -> Self {
        let heading = format!("[{name}]");
        let lines = include_str!("words.txt").lines().skip_while(|line| *line != heading).skip(1);
        let lines = lines.take_while(|line| !line.starts_with('[')).filter(|line| !line.starts_with('#'));
        let entries = lines.flat_map(|line| line.split(',')).map(str::trim).filter(|entry| !entry.is_empty());
        let pattern = |entry: &str| {
            let edge = |is_open: bool| if is_open || entry.contains(lacks_word_breaks) { "" } else { " " };
            [edge(entry.starts_with('*')), Words::of(entry).0.trim(), edge(entry.ends_with('*'))].concat()
        };
        Self(entries.map(pattern).collect())
    }

    pub fn is_in(&self, words: &Words) -> bool {
        self.0.iter().any(|entry| words.0.contains(entry))
    }

    /// Whether the text starts with an entry, ignoring words such as "please".
    pub fn starts(&self, words: &Words) -> bool {
        let leads = [" please", " now", " then", " and", " also", " just"];
        let rest = leads
            .iter()
            .fold(&*words.0, |rest, lead| rest.strip_prefix(lead).filter(|rest| rest.starts_with(' ')).unwrap_or(rest));
        self.0.iter().any(|entry| rest.starts_with(entry) || rest.trim_start().starts_with(entry))
    }
}
