//! Reads the conditions that a question puts on a table's rows: values that it names, periods and thresholds.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::column::{self, Column, DATE_DIGITS};
use crate::compress::segments::head;

const MAX_TERMS: usize = 6;
const MAX_COLUMNS_PER_TERM: usize = 3;
const MAX_VALUE_WORDS: usize = 4;
const MAX_VALUE_BYTES: usize = 64;
/// A value this short, such as the state `IN`, must match in its letter case too.
const CODE_BYTES: usize = 3;
/// How far before its number a comparison may end, as in "above a magnitude of 5".
const REACH_BYTES: usize = 18;
const MONTHS: &str = "january february march april may june july august september october november december";
/// Number words in English and Chinese, from two upwards.
const COUNTS: [&str; 2] = ["two three four five six seven eight nine ten", "两 三 四 五 六 七 八 九 十"];
const RANGE_WORDS: [&str; 6] = [" to ", "between ", " through ", " until ", "到", "至"];
const MAX_TOP: usize = 20;
/// Each operator, the words that stand before its number, and those that stand after it.
const COMPARISONS: [(&str, &str, &str); 4] = [
    (
        ">=",
        "at least,no less than,not less than,not below,between,>=,≥,至少,不低于,不少于,不小于",
        " or more, and above,以上",
    ),
    (
        "<=",
        "at most,no more than,not more than,not above,up to,<=,≤,至多,最多,不超过,不高于,不大于",
        " or less, or fewer,以下,以内",
    ),
    (">", "above,over,more than,greater than,higher than,larger than,longer than,exceed,>,大于,超过,高于,多于", ""),
    ("<", "below,under,less than,fewer than,lower than,smaller than,shorter than,<,小于,低于,少于,不到", ""),
];

pub struct Condition {
    pub column: usize,
    /// As in `city = Oslo`.
    pub label: String,
    /// For each row, whether it meets the condition.
    pub holds: Vec<bool>,
}

/// For each term of the question, the conditions that it may mean. `mentions` tell which columns the question names.
pub fn find(columns: &[Column], mentions: &[usize], question: &str) -> Vec<Vec<Condition>> {
    let (mut terms, mut words) = (Vec::new(), Vec::new());
    let (all_words, mut last_period) = (words_of(question), None::<(usize, String)>);
    for span in &all_words {
        let found =
            threshold(question, span).map(|(operator, limit)| threshold_conditions(columns, mentions, operator, limit));
        let in_period = || {
            let digits = period(question, span, &all_words)?;
            // A second date ends the period that the first began.
            let first = last_period
                .replace((terms.len(), digits.clone()))
                .filter(|(at, first)| at + 1 == terms.len() && *first < digits);
            let is_range = first.is_some() && RANGE_WORDS.iter().any(|word| question.contains(word));
            let first =
                first.filter(|_| is_range).inspect(|_| drop(terms.pop())).map_or(digits.clone(), |(_, first)| first);
            Some(during(columns, &first, &digits))
        };
        match found.or_else(in_period) {
            Some(conditions) if !conditions.is_empty() => terms.push(conditions),
            _ => words.push(span.clone()),
        }
        if terms.len() == MAX_TERMS {
            break;
        }
    }
    let named = named_values(columns, mentions, question, &words);
    let is_unclaimed = |word: &&str| !named.iter().any(|(value, _)| value.contains(&word.to_lowercase()));
    let names = words.iter().filter(|span| span.start > 0).map(|span| &question[span.clone()]);
    let names = names.filter(|word| word.len() > 1 && word.starts_with(char::is_uppercase)).filter(is_unclaimed);
    let contained: Vec<_> = names.take(MAX_TERMS).map(|name| containing(columns, name)).collect();
    terms.extend(named.into_iter().map(|(_, conditions)| conditions).chain(contained));
    terms.retain(|conditions| !conditions.is_empty());
    terms.truncate(MAX_TERMS);
    terms
}

/// How many rows a question such as "the five largest" or "前10名" wants at either end.
pub fn top_count(question: &str) -> usize {
    let in_digits = words_of(question).into_iter().filter_map(|span| question[span].parse().ok());
    let lower = question.to_lowercase();
    let is_said = |name: &str| match name.is_ascii() {
        true => lower.split(|character: char| !character.is_ascii_alphabetic()).any(|word| word == name),
        false => lower.contains(name),
    };
    let in_words = COUNTS.iter().flat_map(|names| (2..).zip(names.split(' '))).filter(|(_, name)| is_said(name));
    in_digits.chain(in_words.map(|(count, _)| count)).filter(|count| *count <= MAX_TOP).max().unwrap_or(1).max(1)
}

fn condition(columns: &[Column], column: usize, test: String, holds: impl Fn(usize) -> bool) -> Condition {
    let mut label = format!("{} {test}", head(&columns[column].name, MAX_VALUE_BYTES));
    let unread = columns[column].unread;
    label.extend((unread > 0).then(|| format!(", not counting {unread} cells that could not be read")));
    Condition { column, label, holds: (0..columns[column].cells.len()).map(holds).collect() }
}

/// The words in scripts with spaces, and the numbers, without the punctuation around them.
fn words_of(question: &str) -> Vec<Range<usize>> {
    let parts = question
        .split(|character: char| character.is_whitespace() || character >= '\u{2e80}' || "<>=≥≤".contains(character));
    let words = parts.map(|part| {
        let is_negative = part.starts_with('-') && part[1..].starts_with(|character: char| character.is_ascii_digit());
        let word = part.trim_end_matches(|character: char| !character.is_alphanumeric()).trim_end_matches("'s");
        if is_negative { word } else { word.trim_start_matches(|character: char| !character.is_alphanumeric()) }
    });
    let span = |word: &str| word.as_ptr().addr() - question.as_ptr().addr();
    words.filter(|word| !word.is_empty()).map(|word| span(word)..span(word) + word.len()).collect()
}

fn threshold(question: &str, word: &Range<usize>) -> Option<(&'static str, f64)> {
    let (written, after) = (&question[word.clone()], &question[word.end..]);
    let limit = match written.strip_suffix(['k', 'K']) {
        Some(thousands) => column::number(thousands)? * 1e3,
        None => column::number(written)? * if after.starts_with('万') { 1e4 } else { 1.0 },
    };
    let before =
        question[question.floor_char_boundary(word.start.saturating_sub(3 * REACH_BYTES))..word.start].to_lowercase();
    let after = after.trim_start_matches(['万', '元', '%']);
    let follows =
        |(_, _, tails): &&(&str, &str, &str)| tails.split(',').any(|it| !it.is_empty() && after.starts_with(it));
    let upper_end = (before.ends_with(" and ") && before.contains("between ")).then_some("<=");
    let leads = COMPARISONS.iter().flat_map(|(operator, leads, _)| leads.split(',').map(move |lead| (*operator, lead)));
    let found = leads.filter_map(|(operator, lead)| {
        let at = before.rfind(lead).filter(|at| {
            !(lead.is_ascii() && before[..*at].ends_with(|it: char| it.is_ascii_alphabetic())) || lead.len() < 3
        })?;
        let between = &before[at + lead.len()..];
        let is_near = between.len() <= REACH_BYTES && !between.contains(|character: char| character.is_ascii_digit());
        is_near.then_some((at + lead.len(), lead.len(), operator))
    });
    let operator = COMPARISONS
        .iter()
        .find(follows)
        .map(|(operator, ..)| *operator)
        .or(upper_end)
        .or(found.max().map(|it| it.2))?;
    Some((operator, limit))
}

/// Applies a threshold to the columns that the question names best, else to those where few rows pass.
fn threshold_conditions(columns: &[Column], mentions: &[usize], operator: &str, limit: f64) -> Vec<Condition> {
    let passes = |value: f64| match operator {
        ">" => value > limit,
        ">=" => value >= limit,
        "<" => value < limit,
        _ => value <= limit,
    };
    let amounts = || (0..columns.len()).filter(|at| columns[*at].is_amount());
    let best = amounts().map(|at| mentions[at]).max().unwrap_or(0);
    let passing = |at: usize| columns[at].values.iter().filter(|value| passes(**value)).count();
    let is_likely = |at: &usize| match best {
        0 => (1..=columns[*at].cells.len() / 2).contains(&passing(*at)),
        _ => mentions[*at] == best,
    };
    let test = |at: usize| condition(columns, at, format!("{operator} {limit}"), |row| passes(columns[at].values[row]));
    amounts().filter(is_likely).take(MAX_COLUMNS_PER_TERM).map(test).collect()
}

/// The first digits of the dates in a year, a month or a day, as in `2013-10`, `October 2013` or `2013年10月`.
fn period(question: &str, word: &Range<usize>, words: &[Range<usize>]) -> Option<String> {
    let written = &question[word.clone()];
    let parts: Vec<_> = written.split(['-', '/']).collect();
    let is_number = |part: &&str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    if parts[0].len() != 4 || !written.starts_with(['1', '2']) || parts.len() > 3 || !parts.iter().all(is_number) {
        return None;
    }
    let in_chinese = || question[word.end..].strip_prefix('年')?.split_once('月')?.0.parse::<usize>().ok();
    let in_english = || {
        let before = words.iter().rfind(|other| other.end < word.start)?;
        MONTHS.split(' ').position(|month| month.eq_ignore_ascii_case(&question[before.clone()])).map(|at| at + 1)
    };
    let month = in_chinese().or_else(in_english).filter(|_| parts.len() == 1).map(|month| month.to_string());
    let digits: String = parts.into_iter().chain(month.as_deref()).map(|part| format!("{part:0>2}")).collect();
    Some(digits).filter(|digits| digits.len() % 2 == 0 && digits.len() <= 8)
}

/// A condition for each date column: from the start of the period `first` to the end of `last`.
fn during(columns: &[Column], first: &str, last: &str) -> Vec<Condition> {
    let padded = |digits: &str, filler: &str| {
        (digits.to_owned() + &filler.repeat(DATE_DIGITS - digits.len())).parse().unwrap_or(0.0)
    };
    let written =
        |digits: &str| Vec::from_iter([0..4, 4..6, 6..8].into_iter().filter_map(|part| digits.get(part))).join("-");
    let test = if first == last {
        format!("in {}", written(first))
    } else {
        format!("from {} to {}", written(first), written(last))
    };
    let (within, dates) =
        (padded(first, "0")..=padded(last, "9"), (0..columns.len()).filter(|at| columns[*at].is_date));
    let holding = |at: usize| condition(columns, at, test.clone(), |row| within.contains(&columns[at].values[row]));
    dates.take(MAX_COLUMNS_PER_TERM).map(holding).collect()
}

/// The cells' values that the question spells out, in lower case, each with the columns that have it.
fn named_values(
    columns: &[Column],
    mentions: &[usize],
    question: &str,
    words: &[Range<usize>],
) -> Vec<(String, Vec<Condition>)> {
    let runs = (1..=MAX_VALUE_WORDS).flat_map(|length| words.windows(length));
    let phrases = runs.map(|run| &question[run[0].start..run[run.len() - 1].end]);
    let phrases: FxHashMap<_, _> = phrases.map(|phrase| (phrase.to_ascii_lowercase(), phrase)).collect();
    let (mut named, mut lower) = (Vec::<(String, Vec<Condition>)>::new(), String::new());
    for (at, column) in columns.iter().enumerate().filter(|(_, column)| !column.is_constant) {
        // A number in a question seldom refers to a numeric column that the question does not name.
        let cells = if column.is_amount() && mentions[at] == 0 { &[][..] } else { &column.cells };
        for cell in cells.iter().filter(|cell| (2..=MAX_VALUE_BYTES).contains(&cell.len())) {
            lower.replace_range(.., cell);
            lower.make_ascii_lowercase();
            let is_named = match phrases.get(&lower) {
                Some(phrase) => cell.len() > CODE_BYTES || phrase == cell || !cell.contains(char::is_uppercase),
                None => !cell.is_ascii() && cell.chars().nth(1).is_some() && question.contains(cell),
            };
            if !is_named {
                continue;
            }
            let known = named.iter().position(|(value, _)| *value == lower);
            let place = known.unwrap_or(named.len());
            named.extend((known.is_none() && place < MAX_TERMS).then(|| (lower.clone(), Vec::new())));
            if let Some((_, conditions)) = named.get_mut(place)
                && conditions.len() < MAX_COLUMNS_PER_TERM
                && conditions.iter().all(|condition| condition.column != at)
            {
                // Without spaces, a name is often the start of its longer form: 北京 of 北京市.
                let is_part = !cell.is_ascii() && cells.iter().any(|other| other != cell && other.starts_with(cell));
                conditions.push(match is_part {
                    true => condition(columns, at, format!("starting with {cell}"), |row| cells[row].starts_with(cell)),
                    false => condition(columns, at, format!("= {cell}"), |row| cells[row].eq_ignore_ascii_case(cell)),
                });
            }
        }
    }
    // "New York" is not also "York".
    let values: Vec<_> = named.iter().map(|(value, _)| value.clone()).collect();
    named.retain(|(value, _)| !values.iter().any(|other| other != value && other.split(' ').any(|word| word == value)));
    named
}

/// The first column of text in which some cell has `name` as a word.
fn containing(columns: &[Column], name: &str) -> Vec<Condition> {
    let has = |cell: &str| {
        cell.contains(name) && cell.split(|character: char| !character.is_alphanumeric()).any(|word| word == name)
    };
    let is_text = |column: &Column| column.values.is_empty() && !column.is_url && !column.is_constant;
    let first = columns.iter().position(|column| is_text(column) && column.cells.iter().any(|cell| has(cell)));
    Vec::from_iter(
        first.map(|at| condition(columns, at, format!("containing {name}"), |row| has(columns[at].cells[row]))),
    )
}
