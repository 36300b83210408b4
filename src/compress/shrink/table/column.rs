//! One column of a table, and the kind of values that it holds.

const BLANKS: [&str; 8] = ["", "null", "None", "NULL", "NA", "N/A", "NaN", "-"];
/// A date is held as the number `YYYYMMDDhhmmss`.
pub const DATE_DIGITS: usize = 14;
/// A word of the question names a column if they share this many first letters, or all of a shorter name.
const SHARED_LETTERS: usize = 4;

pub struct Column<'a> {
    pub name: String,
    /// One for each row, without quotes. A missing cell is empty.
    pub cells: Vec<&'a str>,
    /// Each row's number or date, or NaN where its cell holds neither. Empty for a column of text.
    pub values: Vec<f64>,
    /// How many cells are not blank, yet could not be read as a number or a date.
    pub unread: usize,
    /// The column's commas may be decimal separators, as in `1,100`.
    is_ambiguous: bool,
    pub is_date: bool,
    pub is_constant: bool,
    pub is_url: bool,
}

impl<'a> Column<'a> {
    pub fn new(name: String, cells: Vec<&'a str>) -> Self {
        let filled = || cells.iter().copied().filter(|cell| !is_blank(cell));
        let count = filled().count();
        // A stray word, such as "unknown", does not hide a column's extremes.
        let mostly =
            |test: fn(&str) -> bool| count > 0 && filled().filter(|cell| !test(cell)).nth(count / 20).is_none();
        let is_date = mostly(|cell| date(cell).is_some());
        let read = if is_date { date } else { number };
        let values: Vec<_> = match is_date || mostly(|cell| number(cell).is_some()) {
            true => cells.iter().map(|cell| read(cell).unwrap_or(f64::NAN)).collect(),
            false => Vec::new(),
        };
        let is_url = mostly(|cell| !cell.contains(' ') && (cell.contains("://") || cell.starts_with("git@")));
        let is_constant = cells.windows(2).all(|pair| pair[0] == pair[1]);
        let unread = values.iter().zip(&cells).filter(|(value, cell)| value.is_nan() && !is_blank(cell)).count();
        let groups_thousands = |cell: &str| cell.contains(['.', '$', '¥', '￥']) || cell.matches(',').count() > 1;
        let is_ambiguous = filled().any(|cell| cell.contains(',')) && !filled().any(groups_thousands);
        Self { name, cells, values, unread, is_ambiguous, is_date, is_constant, is_url }
    }

    pub fn has_order(&self) -> bool {
        !self.values.is_empty() && !self.is_constant
    }

    pub fn is_id(&self) -> bool {
        self.name_words().last().is_some_and(|word| ["id", "no", "code", "zip", "编号"].contains(&word.as_str()))
    }

    /// Whether its values are amounts, which can be compared with a number or added up.
    pub fn is_amount(&self) -> bool {
        self.has_order() && !self.is_date && !self.is_id() && !self.is_ambiguous
    }

    /// The `count` rows among `rows` with the highest values, and those with the lowest.
    pub fn extremes(&self, rows: &[usize], count: usize) -> [Vec<usize>; 2] {
        [-1.0, 1.0].map(|sign: f64| {
            let mut rows: Vec<_> = rows.iter().copied().filter(|row| !self.values[*row].is_nan()).collect();
            let compare = |left: &usize, right: &usize| {
                (sign * self.values[*left]).total_cmp(&(sign * self.values[*right])).then(left.cmp(right))
            };
            if rows.len() > count {
                rows.select_nth_unstable_by(count, compare);
                rows.truncate(count);
            }
            rows.sort_unstable_by(compare);
            rows
        })
    }

    /// How many words of its name are in `question`.
    pub fn mention_in(&self, question: &str) -> usize {
        let question = question.to_lowercase();
        let is_mentioned = |word: &String| {
            let start = &word[..word.floor_char_boundary(SHARED_LETTERS)];
            match word.is_ascii() {
                true => {
                    word.len() > 2
                        && question
                            .split(|character: char| !character.is_ascii_alphanumeric())
                            .any(|it| it.starts_with(start))
                }
                false => question.contains(word.as_str()),
            }
        };
        self.name_words().iter().filter(|word| is_mentioned(word)).count()
    }

    /// The words of the column's name, in snake case or camel case, without the path of its parent objects.
    fn name_words(&self) -> Vec<String> {
        let (mut words, mut was_lower) = (vec![String::new()], false);
        for character in self.name.rsplit('.').next().unwrap_or_default().chars() {
            if !character.is_alphanumeric() || (was_lower && character.is_uppercase()) {
                words.push(String::new());
            }
            words
                .last_mut()
                .into_iter()
                .filter(|_| character.is_alphanumeric())
                .for_each(|word| word.extend(character.to_lowercase()));
            was_lower = character.is_lowercase();
        }
        words.retain(|word| !word.is_empty());
        words
    }
}

pub fn is_blank(cell: &str) -> bool {
    BLANKS.contains(&cell)
}

/// Also reads `$1,200.50` and `12%`.
pub fn number(cell: &str) -> Option<f64> {
    let bare = cell.trim_start_matches(['$', '¥', '€', '£', '￥']).trim_end_matches(['%', '元']);
    let is_grouped = || bare.split(['.']).next().is_some_and(|whole| whole.split(',').skip(1).all(|it| it.len() == 3));
    let value = match bare.as_bytes().first()? {
        b'0'..=b'9' | b'-' | b'.' if !bare.contains(',') => bare.parse().ok(),
        b'1'..=b'9' | b'-' if is_grouped() => bare.replace(',', "").parse().ok(),
        _ => None,
    };
    value.filter(|value: &f64| value.is_finite())
}

/// A date that starts with its year and a month of two digits.
fn date(cell: &str) -> Option<f64> {
    let [b'1' | b'2', _, _, _, b'-' | b'/', b'0' | b'1', b'0'..=b'9', rest @ ..] = cell.as_bytes() else { return None };
    let digits = cell.bytes().filter(u8::is_ascii_digit).chain(std::iter::repeat(b'0')).take(DATE_DIGITS);
    let has_day = matches!(rest, [] | [b'-' | b'/', b'0'..=b'3', b'0'..=b'9', ..]);
    has_day.then(|| digits.fold(0.0, |value, digit| value * 10.0 + f64::from(digit - b'0')))
}
