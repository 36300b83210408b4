//! Compares names and values whose spelling differs.

use crate::json::Node;

/// In a shorter name, one letter more or less makes another word.
const MIN_LETTERS_FOR_TYPO: usize = 6;
/// Read-only verbs that a model may confuse with one another.
const LOOKUP_VERBS: [&str; 8] = ["fetch", "find", "get", "list", "lookup", "query", "read", "search"];

/// The words of a name or a phrase, in lower case. `getURL_list` has three.
pub fn words(text: &str) -> Vec<String> {
    let (mut spaced, mut after_lower_case) = (String::new(), false);
    for letter in text.chars() {
        if after_lower_case && letter.is_uppercase() {
            spaced.push(' ');
        }
        after_lower_case = letter.is_lowercase();
        spaced.extend(letter.to_lowercase());
    }
    spaced.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty()).map(Into::into).collect()
}

/// What a tool looks up, if its name says that it only reads: `user` for `get_user`, but not for `get_or_add_user`.
pub fn lookup_object(tool: &str) -> Option<String> {
    let words = words(tool.rsplit("__").next().unwrap_or(tool));
    let (verb, object) = words.split_first()?;
    let does_more = object.iter().any(|word| matches!(word.as_str(), "and" | "or" | "then" | "replace"));
    (LOOKUP_VERBS.contains(&verb.as_str()) && !does_more).then(|| object.concat())
}

/// Strips currency signs and grouping: `$1,200.5` gives `1200.5`. `None` if the rest is not clearly one number.
pub(super) fn plain_number(text: &str) -> Option<String> {
    let text = text.trim_matches(|letter: char| letter.is_whitespace() || "$€£¥￥元".contains(letter));
    let (whole, _) = text.split_once('.').unwrap_or((text, ""));
    // `1,50` is a decimal in much of the world.
    let is_grouped = whole.split(',').skip(1).all(|group| group.len() == 3) && !text[whole.len()..].contains(',');
    Some(text.replace(',', "")).filter(|number| is_grouped && number.parse::<serde_json::Number>().is_ok())
}

/// Whether two names differ only in case, in separators, or by one letter dropped or two swapped. A letter that is
/// replaced is no typo: it turns `get` into `set`.
pub fn is_respelling(one: &str, other: &str) -> bool {
    let [one, other] = [one, other].map(|name| words(name).concat().chars().collect::<Vec<_>>());
    let alike = one.iter().zip(&other).take_while(|(one, other)| one == other).count();
    let is_dropped =
        |long: &[char], short| matches!(long, [letter, rest @ ..] if letter.is_alphabetic() && rest == short);
    match (&one[alike..], &other[alike..]) {
        ([], []) => alike > 0,
        _ if alike == 0 || one.len().max(other.len()) < MIN_LETTERS_FOR_TYPO => false,
        ([a, b, one @ ..], [c, d, other @ ..]) if (a, b, one) == (d, c, other) => a.is_alphabetic(),
        (one, other) => is_dropped(one, other) || is_dropped(other, one),
    }
}

/// The names and values in a text that is meant as JSON, without its punctuation, quotes and escaped white space.
pub(super) fn tokens(text: &str) -> Vec<String> {
    let mut pieces = text.split('\\');
    let first = pieces.next();
    let pieces = first.into_iter().chain(pieces.map(|piece| piece.strip_prefix(['n', 'r', 't']).unwrap_or(piece)));
    let respelled = |token| match token {
        "True" => "true",
        "False" => "false",
        "None" => "null",
        other => other,
    };
    let tokens = pieces.flat_map(|piece| piece.split(is_separator)).filter(|token| !token.is_empty());
    tokens.map(|token| respelled(token).to_owned()).collect()
}

pub(super) fn is_separator(letter: char) -> bool {
    letter.is_whitespace() || "{}[],:=\"'“”`\\｛｝［］，：‘’".contains(letter)
}

/// The text of a string, or the JSON of anything else.
pub(super) fn text_of(value: Node) -> String {
    value.text().unwrap_or_else(|| String::from_utf8_lossy(value.raw())).into_owned()
}
