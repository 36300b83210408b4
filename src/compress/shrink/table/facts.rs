//! States what holds for a whole table, so that the rows shown are not taken for all of it.

use super::column::{Column, is_blank};
use super::conditions::Condition;
use crate::compress::segments::head;

const MAX_SUMS: usize = 3;
const MAX_DECIMALS: usize = 6;
/// Sums of whole numbers below this are exact.
const EXACT: f64 = 9e15;
const MAX_NAME_BYTES: usize = 48;
const ADDING: [&str; 11] =
    ["sum", "total", "add up", "average", "mean", "altogether", "in all", "合计", "总", "一共", "平均"];

/// The rows that meet some conditions.
pub struct Group {
    pub conditions: usize,
    pub rows: Vec<usize>,
    pub label: String,
    pub sums: String,
}

impl Group {
    /// `None` if there is nothing to say. Each of `columns` comes with whether the question names it.
    pub fn new(conditions: &[&Condition], rows: usize, columns: &[(&Column, bool)], question: &str) -> Option<Self> {
        let rows: Vec<_> = (0..rows).filter(|row| conditions.iter().all(|condition| condition.holds[*row])).collect();
        // Two conditions on one column that no row meets were meant as alternatives.
        let shares_column =
            |(at, first): (usize, &&Condition)| conditions[..at].iter().any(|it| it.column == first.column);
        if rows.is_empty() && conditions.iter().enumerate().any(shares_column) {
            return None;
        }
        let question = question.to_lowercase();
        let is_asked = ADDING.iter().any(|word| question.contains(word)) && rows.len() > 1;
        let amounts = || columns.iter().filter(|(column, _)| is_asked && column.is_amount());
        let names_one = amounts().any(|(_, is_named)| *is_named);
        let summed = amounts().filter(|(_, is_named)| *is_named || !names_one).take(MAX_SUMS);
        let sums: String = summed.filter_map(|(column, _)| sum(column, &rows)).collect();
        let label = Vec::from_iter(conditions.iter().map(|condition| condition.label.as_str())).join(" and ");
        (!label.is_empty() || !sums.is_empty()).then_some(Self { conditions: conditions.len(), rows, label, sums })
    }
}

/// The column's sum and mean over `rows`. `None` unless the sum is exact, and every cell is a plain number or blank.
fn sum(column: &Column, rows: &[usize]) -> Option<String> {
    let cells: Vec<_> = rows.iter().map(|row| column.cells[*row]).filter(|cell| !is_blank(cell)).collect();
    let decimals = cells.iter().map(|cell| cell.split_once('.').map_or(0, |(_, decimals)| decimals.len())).max()?;
    let scale = 10f64.powi(decimals.min(MAX_DECIMALS) as i32);
    let units =
        |cell: &&str| cell.parse::<f64>().ok().filter(|_| !cell.contains(['e', 'E'])).map(|it| (it * scale).round());
    let units: Vec<_> = cells.iter().map(units).collect::<Option<_>>()?;
    // A last row that equals all the others together is their total.
    let (last, others) = units.split_last()?;
    if rows.len() == column.cells.len() && *last != 0.0 && *last == others.iter().sum::<f64>() {
        return None;
    }
    let is_exact = decimals <= MAX_DECIMALS && units.iter().map(|units| units.abs()).sum::<f64>() < EXACT;
    let (total, name) = (units.iter().sum::<f64>() / scale, head(&column.name, MAX_NAME_BYTES));
    let (mean, mean_decimals) = (total / cells.len() as f64, decimals + 2);
    is_exact.then(|| format!(", sum of {name} {total:.decimals$} (mean {mean:.mean_decimals$})"))
}

/// A few words on each column that is left out, the constants first.
pub fn of_omitted<'c>(columns: impl Iterator<Item = &'c Column<'c>>) -> Vec<String> {
    let (urls, constants): (Vec<_>, Vec<_>) = columns.partition(|column| column.is_url);
    let name = |column: &Column| head(&column.name, MAX_NAME_BYTES).to_owned();
    let constant = |column: &Column| match column.cells[0] {
        value if value.len() <= MAX_NAME_BYTES => {
            format!("{} (always {})", name(column), if value.is_empty() { "empty" } else { value })
        }
        _ => format!("{} (constant)", name(column)),
    };
    constants.into_iter().map(constant).chain(urls.into_iter().map(name)).collect()
}
