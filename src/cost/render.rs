//! Renders a report as a table or CSV. Names come from callers, so control characters and formulas are escaped.

use unicode_width::UnicodeWidthStr;

use super::report::Row;
use super::{By, Report};
use crate::units::Money;

impl Report {
    pub fn table(&self) -> String {
        if self.rows.is_empty() {
            return "No usage recorded.\n".into();
        }
        let local = self.currency.as_ref().map(|currency| format!("cost {}", printable(&currency.code)));
        let mut heading: Vec<_> = self.by.iter().map(By::name).collect();
        heading.extend(["requests", "input", "cached", "output", "cost USD"]);
        heading.extend(local.as_deref());
        heading.extend(["replays", "saved USD"]);
        let mut lines = vec![heading.into_iter().map(String::from).collect()];
        lines.extend(self.rows.iter().chain((self.rows.len() > 1).then_some(&self.total)).map(table_cells));
        let mut table = align(&lines, self.by.iter().count());
        if self.total.estimated_requests > 0 {
            table +=
                &format!("~ includes estimates; requests that reported no usage: {}\n", self.total.estimated_requests);
        }
        if self.total.unpriced_requests > 0 {
            table += &format!(
                "> and `unknown`: set `models.NAME.price`; requests with no known price: {}\n",
                self.total.unpriced_requests
            );
        }
        table
    }

    /// An unknown amount is an empty cell.
    pub fn csv(&self) -> String {
        let mut heading: Vec<_> = self.by.iter().map(By::name).collect();
        heading.extend(["requests", "input_tokens", "output_tokens", "cost_usd"]);
        heading.extend(self.currency.as_ref().map(|_| "cost_local"));
        heading.extend(["cached_input_tokens", "cache_write_tokens", "estimated_requests", "unpriced_requests"]);
        heading.extend(["replays", "saved_tokens", "saved_usd"]);
        let mut bytes = Vec::new();
        let mut writer = csv::Writer::from_writer(&mut bytes);
        let heading = heading.into_iter().map(String::from).collect();
        for record in std::iter::once(heading).chain(self.rows.iter().map(csv_cells)) {
            writer.write_record(record).expect("records of one length can be written to memory");
        }
        drop(writer);
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

fn table_cells(row: &Row) -> Vec<String> {
    let marks = [(row.unpriced_requests, ">"), (row.estimated_requests, "~")];
    let marks: String = marks.iter().filter(|(count, _)| *count > 0).map(|(_, mark)| *mark).collect();
    let mut cells: Vec<_> =
        row.group.names.iter().map(|name| name.as_deref().map_or("(none)".into(), printable)).collect();
    cells.extend(
        [row.requests, row.input_tokens, row.cached_input_tokens, row.output_tokens].map(|count| count.to_string()),
    );
    cells.push(rounded(&marks, row.cost_usd.map(Money::usd)));
    cells.extend(row.cost_local.map(|cost| rounded(&marks, cost)));
    cells.extend([row.replays.to_string(), rounded("", row.saved_usd.map(Money::usd))]);
    cells
}

fn rounded(marks: &str, amount: Option<f64>) -> String {
    amount.map_or("unknown".into(), |amount| format!("{marks}{amount:.6}"))
}

/// Pads columns: the first `left_columns` are left-aligned, the rest right-aligned.
pub fn align(lines: &[Vec<String>], left_columns: usize) -> String {
    let mut widths = vec![0; lines.first().map_or(0, Vec::len)];
    for line in lines {
        widths.iter_mut().zip(line).for_each(|(width, cell)| *width = cell.width().max(*width));
    }
    let mut text = String::new();
    for line in lines {
        for (column, (cell, width)) in line.iter().zip(&widths).enumerate() {
            let padding = " ".repeat(width - cell.width());
            let gap = if column == 0 { "" } else { "  " };
            text.extend(if column < left_columns { [gap, cell, &padding] } else { [gap, &padding, cell] });
        }
        text.truncate(text.trim_end_matches(' ').len());
        text.push('\n');
    }
    text
}

/// Escapes what would move the cursor, recolour a terminal or reverse the line.
fn printable(name: &str) -> String {
    let mut text = String::new();
    for character in name.chars() {
        if character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            text.extend(character.escape_default());
        } else {
            text.push(character);
        }
    }
    text
}

fn csv_cells(row: &Row) -> Vec<String> {
    let exact = |amount: Option<Money>| amount.map(|amount| amount.to_string()).unwrap_or_default();
    let mut cells: Vec<_> = row.group.names.iter().map(|name| defused(name.as_deref().unwrap_or_default())).collect();
    cells.extend([row.requests, row.input_tokens, row.output_tokens].map(|count| count.to_string()));
    cells.push(exact(row.cost_usd));
    cells.extend(row.cost_local.map(|cost| cost.map(|cost| cost.to_string()).unwrap_or_default()));
    let counts = [row.cached_input_tokens, row.cache_write_tokens, row.estimated_requests, row.unpriced_requests];
    cells.extend(counts.into_iter().chain([row.replays, row.saved_tokens]).map(|count| count.to_string()));
    cells.push(exact(row.saved_usd));
    cells
}

/// Puts an apostrophe where a spreadsheet would start a formula: at the start of the cell, or after a semicolon, where
/// many locales start a new one.
fn defused(name: &str) -> String {
    let starts_formula = |part: &str| {
        part.trim_start_matches(|first: char| first.is_whitespace() || first == '"')
            .starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
    };
    let name = printable(name);
    name.split_inclusive(';').flat_map(|part| [if starts_formula(part) { "'" } else { "" }, part]).collect()
}
