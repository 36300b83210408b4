//! An array of objects as a table. A member of a nested object is a column too.

use rustc_hash::FxHashMap;

use super::column::Column;
use super::{MAX_CELLS, MAX_COLUMNS, MIN_ROWS, Selection};
use crate::compress::literal;

const MAX_DEPTH: usize = 3;

pub struct Records {
    selection: Selection,
    /// The index of each column, by its path.
    columns: FxHashMap<String, usize>,
}

impl Records {
    pub fn read(rows: &[(&str, &str)], question: &str) -> Option<Self> {
        if rows.len() < MIN_ROWS || !rows.iter().all(|(key, row)| key.is_empty() && row.starts_with('{')) {
            return None;
        }
        let (mut columns, mut cells) = (FxHashMap::<String, usize>::default(), Vec::<(String, Vec<&str>)>::new());
        for (row, (_, object)) in rows.iter().enumerate() {
            visit(object, &mut String::new(), 1, &mut |path, value| {
                let at = columns.get(path).copied().unwrap_or(cells.len());
                if at == cells.len() {
                    (at < MAX_COLUMNS && (at + 1) * rows.len() <= MAX_CELLS).then_some(())?;
                    columns.insert(path.into(), at);
                    cells.push((path.into(), vec![""; rows.len()]));
                }
                cells[at].1[row] = unquoted(value);
                Some(())
            })?;
        }
        let table: Vec<_> = cells.into_iter().map(|(name, cells)| Column::new(name, cells)).collect();
        let selection = Selection::new(&table, question, |name| name.len() + 4);
        (!table.is_empty()).then_some(Self { selection, columns })
    }

    pub fn ahead_of(&self, others: Vec<usize>) -> Vec<usize> {
        self.selection.ahead_of(others)
    }

    /// Whether there is more to say than how many rows are omitted.
    pub fn has_facts(&self) -> bool {
        !(self.selection.groups.is_empty() && self.selection.omitted.is_empty())
    }

    pub fn note(&self, is_shown: impl Fn(usize) -> bool, most: usize) -> String {
        self.selection.note(is_shown, most)
    }

    /// The row without the columns that are left out, if there are any.
    pub fn narrowed(&self, row: &str) -> Option<String> {
        (!self.selection.omitted.is_empty()).then(|| self.narrow(row, "", 1))
    }

    fn narrow(&self, object: &str, parent: &str, depth: usize) -> String {
        let members = literal::children(object).unwrap_or_default().into_iter().filter_map(|(key, value)| {
            let path = [parent, unquoted(key)].concat();
            if is_nested(value, depth) {
                let inner = self.narrow(value, &(path + "."), depth + 1);
                return (inner != "{}").then(|| format!("{key}:{inner}"));
            }
            let is_omitted = self.columns.get(&path).is_some_and(|at| self.selection.is_omitted[*at]);
            (!is_omitted).then(|| format!("{key}:{value}"))
        });
        format!("{{{}}}", members.collect::<Vec<_>>().join(","))
    }
}

/// Gives each cell of a row to `take`, with its path. `None` if the row is malformed, or `take` gives up.
fn visit<'a>(
    object: &'a str,
    path: &mut String,
    depth: usize,
    take: &mut impl FnMut(&str, &'a str) -> Option<()>,
) -> Option<()> {
    let length = path.len();
    for (key, value) in literal::children(object)? {
        path.replace_range(length.., unquoted(key));
        if is_nested(value, depth) {
            path.push('.');
            visit(value, path, depth + 1, take)?;
        } else {
            take(path, value)?;
        }
    }
    Some(())
}

fn is_nested(value: &str, depth: usize) -> bool {
    depth < MAX_DEPTH && value.starts_with('{') && value != "{}"
}

fn unquoted(value: &str) -> &str {
    if literal::is_string(value) { &value[1..value.len() - 1] } else { value }
}
