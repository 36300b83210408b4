//! Tables, in CSV or as JSON records: which rows a question needs, which columns say little, and what is true of
//! all the rows.
//!
//! A question may be misread. So each fact names its column and condition, and is true whatever was meant.

mod column;
mod conditions;
mod delimited;
mod facts;
mod records;

pub use delimited::Delimited;
pub use records::Records;

use column::Column;
use conditions::Condition;
use facts::Group;

/// A list with fewer rows is not a table. One with more cells or columns is ranked by its words alone.
const MIN_ROWS: usize = 8;
const MAX_CELLS: usize = 2_000_000;
const MAX_COLUMNS: usize = 256;
/// Up to this many matching rows come ahead of the whole table's extremes.
const FEW_ROWS: usize = 64;
const MAX_GROUPS: usize = 4;
/// Columns are left out only if that saves at least one part in this many of the table.
const MIN_SAVING: usize = 5;
/// In a table this narrow, such as search results, the first URL is part of the answer.
const NARROW_COLUMNS: usize = 4;

/// What a question needs of a table.
pub struct Selection {
    rows: usize,
    /// How many lines are not regular rows, yet may hold data.
    uncounted: usize,
    /// The rows to show, best first. A row may be listed twice.
    wanted: Vec<usize>,
    groups: Vec<Group>,
    /// For each column, whether it is left out.
    is_omitted: Vec<bool>,
    /// A short description of each column that is left out.
    omitted: Vec<String>,
}

impl Selection {
    /// `cell_bytes` gives a cell's overhead in bytes, from its column's name.
    fn new(columns: &[Column], question: &str, cell_bytes: fn(&str) -> usize) -> Self {
        let rows = columns.first().map_or(0, |column| column.cells.len());
        let mentions: Vec<_> = columns.iter().map(|column| column.mention_in(question)).collect();
        let terms = conditions::find(columns, &mentions, question);
        let mut ordered: Vec<_> = (0..columns.len()).filter(|at| columns[*at].has_order()).collect();
        ordered.sort_by_key(|at| (std::cmp::Reverse(mentions[*at]), columns[*at].is_id()));
        let summed: Vec<_> = ordered.iter().map(|at| (&columns[*at], mentions[*at] > 0)).collect();
        let groups: Vec<_> =
            combinations(&terms).iter().filter_map(|all| Group::new(all, rows, &summed, question)).collect();

        let (count, named) = (conditions::top_count(question), ordered.iter().filter(|at| mentions[**at] > 0).count());
        let extremes = |rows: &[usize]| -> Vec<usize> {
            let ends: Vec<_> = ordered.iter().map(|at| columns[*at].extremes(rows, count)).collect();
            let (named, others) = ends.split_at(named);
            let of_others = |most| {
                [0, 1].into_iter().flat_map(move |end| others.iter().flat_map(move |it| it[end].iter().take(most)))
            };
            named.iter().flatten().flatten().chain(of_others(1)).chain(of_others(count)).copied().collect()
        };
        let met = |row: usize| terms.iter().filter(|term| term.iter().any(|condition| condition.holds[row])).count();
        let most = (0..rows).map(met).max().unwrap_or(0);
        let matching: Vec<_> = (0..rows).filter(|row| most > 0 && met(*row) == most).collect();
        let of_groups = groups.iter().take(MAX_GROUPS).filter(|group| group.conditions >= most);
        let mut wanted: Vec<_> = of_groups.flat_map(|group| extremes(&group.rows)).collect();
        let overall = extremes(&Vec::from_iter(0..rows));
        wanted.extend(if matching.len() <= FEW_ROWS { [matching, overall] } else { [overall, matching] }.concat());

        let is_omitted = dull_columns(columns, &mentions, question, cell_bytes);
        let omitted = facts::of_omitted(columns.iter().zip(&is_omitted).filter(|(_, is)| **is).map(|(it, _)| it));
        Self { rows, uncounted: 0, wanted, groups, is_omitted, omitted }
    }

    /// The wanted rows and then the `others`, each once.
    fn ahead_of(&self, others: Vec<usize>) -> Vec<usize> {
        let mut is_listed = vec![false; self.rows];
        self.wanted.iter().copied().chain(others).filter(|row| !std::mem::replace(&mut is_listed[*row], true)).collect()
    }

    /// The note for a table of which some rows are shown. It leaves out lesser facts to stay within `most` bytes.
    fn note(&self, is_shown: impl Fn(usize) -> bool, most: usize) -> String {
        let shown = (0..self.rows).filter(|row| is_shown(*row)).count();
        let mut note = format!("[Gateway: {shown} of {} rows shown, {} omitted", self.rows, self.rows - shown);
        note.extend(
            (self.uncounted > 0).then(|| format!(", beside {} irregular lines that no count includes", self.uncounted)),
        );
        for Group { rows, label, sums, .. } in &self.groups {
            let fact = match rows.iter().filter(|row| is_shown(**row)).count() {
                _ if label.is_empty() => format!(". Over all rows{sums}"),
                shown => format!(". {} of the {} have {label} ({shown} shown){sums}", rows.len(), self.rows),
            };
            note.extend((note.len() + fact.len() <= most).then_some(fact));
        }
        if !self.omitted.is_empty() {
            note += &format!(". {} columns of URLs or constants omitted", self.omitted.len());
            let mut left = most.saturating_sub(note.len()) / 2;
            let fits = |column: &&String| left.checked_sub(column.len() + 2).map(|rest| left = rest).is_some();
            let listed: Vec<_> = self.omitted.iter().take_while(fits).map(String::as_str).collect();
            let more = if listed.len() < self.omitted.len() { ", …" } else { "" };
            note.extend((!listed.is_empty()).then(|| format!(": {}{more}", listed.join(", "))));
        }
        note + "]"
    }
}

/// Each way to meet all the terms at once, and then each condition alone. With no terms, the whole table.
fn combinations(terms: &[Vec<Condition>]) -> Vec<Vec<&Condition>> {
    let mut together = vec![Vec::new()];
    for term in terms {
        let longer = together.iter().flat_map(|all| term.iter().map(|next| [&all[..], &[next]].concat()));
        together = longer.take(MAX_GROUPS).collect();
    }
    let alone = terms.iter().flatten().filter(|_| terms.len() > 1).map(|condition| vec![condition]);
    together.into_iter().chain(alone.take(MAX_GROUPS)).collect()
}

/// For each column, whether to leave it out: constants and URLs go, unless the question asks for them.
fn dull_columns(columns: &[Column], mentions: &[usize], question: &str, cell_bytes: fn(&str) -> usize) -> Vec<bool> {
    let lower = question.to_lowercase();
    let asks_for_links = ["url", "link", "链接", "网址"].iter().any(|word| lower.contains(word));
    let informative = columns.iter().filter(|column| !column.is_constant && !column.is_url).count();
    let first_url = columns.iter().position(|column| column.is_url).filter(|_| informative <= NARROW_COLUMNS);
    let is_dull = |(at, column): (usize, &Column)| match column.is_url {
        true => !asks_for_links && Some(at) != first_url,
        false => column.is_constant && mentions[at] == 0,
    };
    let is_dull: Vec<_> = columns.iter().enumerate().map(is_dull).collect();
    let bytes = |column: &Column| column.cells.iter().map(|cell| cell.len() + cell_bytes(&column.name)).sum::<usize>();
    let saved: usize = columns.iter().zip(&is_dull).filter(|(_, is)| **is).map(|(column, _)| bytes(column)).sum();
    let is_worthwhile = informative > 0 && saved * MIN_SAVING >= columns.iter().map(bytes).sum();
    is_dull.into_iter().map(|is| is && is_worthwhile).collect()
}
