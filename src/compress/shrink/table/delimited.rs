//! A text that is one table, with a header: CSV, TSV, or columns between bars.

use std::ops::Range;

use csv::{ReaderBuilder, StringRecord, Trim, WriterBuilder};

use super::column::Column;
use super::{MAX_CELLS, MAX_COLUMNS, MIN_ROWS, Selection};
use crate::compress::literal::Leaf;
use crate::compress::rank::Query;
use crate::compress::shrink::rows;

const DELIMITERS: [u8; 4] = [b',', b'\t', b';', b'|'];
/// A tool may print a few lines before the header.
const MAX_PREAMBLE_LINES: usize = 3;
const MAX_NAME_BYTES: usize = 60;
/// How many records are sampled to decide whether a text is a table.
const SAMPLE_ROWS: usize = 40;
const MAX_STRAY_LINES: usize = 8;
const TOTALS: [&str; 5] = ["total", "grand total", "合计", "总计", "小计"];

pub struct Delimited<'a> {
    text: &'a str,
    delimiter: u8,
    /// Where the header lies. What is before it is always kept.
    header: (Range<usize>, StringRecord),
    rows: Vec<(Range<usize>, StringRecord)>,
    /// Lines that are not data rows, such as a separator or a total. They are always kept, and never counted.
    strays: Vec<Range<usize>>,
    selection: Selection,
    order: Vec<usize>,
}

/// Each record from `start` on, with its place in the text.
fn records(text: &str, start: usize, delimiter: u8) -> impl Iterator<Item = (Range<usize>, StringRecord)> {
    let mut builder = ReaderBuilder::new();
    builder.has_headers(false).flexible(true).delimiter(delimiter).quoting(b",;".contains(&delimiter)).trim(Trim::All);
    let (mut reader, mut from) = (builder.from_reader(&text.as_bytes()[start..]), start);
    std::iter::from_fn(move || {
        let mut record = StringRecord::new();
        reader.read_record(&mut record).ok().filter(|has_read| *has_read)?;
        let end = start + reader.position().byte() as usize;
        let end = end + usize::from(text[..end].ends_with('\r') && text[end..].starts_with('\n'));
        Some((std::mem::replace(&mut from, end)..end, record))
    })
}

/// Where the header starts, and its delimiter.
fn find_header(text: &str) -> Option<(usize, u8)> {
    let sample = &text[..text.floor_char_boundary(256 << 10)];
    let starts = std::iter::once(0).chain(sample.match_indices('\n').map(|(at, _)| at + 1));
    starts.take(MAX_PREAMBLE_LINES + 1).flat_map(|start| DELIMITERS.map(|it| (start, it))).find(|(start, delimiter)| {
        let line = sample[*start..].lines().next().unwrap_or_default();
        // A sentence or a line of code has commas too.
        let is_written =
            *delimiter == b',' && (line.starts_with(' ') || (line.matches(',').count() == 1 && line.contains(", ")));
        if is_written || !line.contains(char::from(*delimiter)) {
            return false;
        }
        let mut records = records(sample, *start, *delimiter).map(|(_, record)| record);
        let Some(header) = records.next().filter(is_header) else { return false };
        let widths: Vec<_> = records.take(SAMPLE_ROWS).map(|record| record.len()).collect();
        let regular = widths.iter().filter(|width| **width == header.len()).count();
        regular >= MIN_ROWS && regular + 2 >= widths.len()
    })
}

/// Names are short and distinct, and are not the numbers, times, code or sentences that a first row would have.
fn is_header(record: &StringRecord) -> bool {
    let names: Vec<_> = record.iter().filter(|name| !name.is_empty()).collect();
    let is_name = |(at, name): (usize, &&str)| {
        let is_year = at > 0 && name.len() == 4 && name.parse::<u16>().is_ok();
        let is_plain = !name.contains(['{', '=', '"', '。']) && name.split(' ').count() <= 5 && !name.ends_with('.');
        let starts_well =
            is_year || !name.starts_with(|character: char| character.is_ascii_digit() || character == '[');
        name.len() <= MAX_NAME_BYTES && is_plain && starts_well && !names[..at].contains(name)
    };
    record.len() <= MAX_COLUMNS && names.len() >= 2 && names.iter().enumerate().all(is_name)
}

impl<'a> Delimited<'a> {
    pub fn is_one(text: &str) -> bool {
        find_header(text).is_some()
    }

    pub fn read(text: &'a str, query: &Query) -> Option<Self> {
        let (start, delimiter) = find_header(text)?;
        let mut records = records(text, start, delimiter);
        let (header, mut rows, mut strays) = (records.next()?, Vec::new(), Vec::new());
        let mut uncounted = 0;
        for (span, record) in records {
            let is_rule = record.iter().all(|cell| cell.bytes().all(|byte| b"-:=+".contains(&byte)));
            let first = record.iter().find(|cell| !cell.is_empty()).unwrap_or_default();
            let is_total = TOTALS.iter().any(|word| first.trim_end_matches([':', '：']).eq_ignore_ascii_case(word));
            // A second table has begun, or the first row was no header.
            if record.iter().zip(&header.1).any(|(cell, name)| !name.is_empty() && cell == name) {
                return None;
            }
            if record.len() == header.1.len() && !is_rule && !is_total {
                rows.push((span, record));
            } else {
                strays.push(span);
                uncounted += usize::from(!is_rule);
            }
            // A stray record of several lines may have swallowed rows, which would make every count wrong.
            let has_lost_rows = strays.last().is_some_and(|span| text[span.clone()].trim().contains('\n'));
            if strays.len() > MAX_STRAY_LINES || has_lost_rows || rows.len() * header.1.len() > MAX_CELLS {
                return None;
            }
        }
        let column =
            |(at, name): (usize, &str)| Column::new(name.into(), rows.iter().map(|(_, row)| &row[at]).collect());
        let columns: Vec<_> = header.1.iter().enumerate().map(column).collect();
        let selection = Selection { uncounted, ..Selection::new(&columns, query.text(), |_| 1) };
        let leaves = |at: usize| {
            header.1.iter().zip(&rows[at].1).map(move |(key, value)| Leaf { key, value, group: "", row: at })
        };
        let order = selection.ahead_of(rows::order(rows.iter().map(|(span, _)| &text[span.clone()]), leaves, query));
        Some(Self { text, delimiter, header, rows, strays, selection, order })
    }

    pub fn write(&self, bytes: usize) -> String {
        if self.text.len() <= bytes {
            return self.text.to_owned();
        }
        let stray = |span: &Range<usize>| (span.start, self.text[span.clone()].trim().to_owned() + "\n");
        let mut lines: Vec<_> =
            self.strays.iter().map(stray).chain([(self.header.0.start, self.line(&self.header))]).collect();
        let (preamble, note_bytes) = (&self.text[..self.header.0.start], bytes / 2);
        let fixed = lines.iter().map(|(_, line)| line.len()).sum::<usize>() + preamble.len();
        let mut left = bytes.saturating_sub(fixed + self.selection.note(|_| true, note_bytes).len());
        let mut is_shown = vec![false; self.rows.len()];
        for at in self.order.iter().copied() {
            let line = self.line(&self.rows[at]);
            let Some(rest) = left.checked_sub(line.len()) else { break };
            lines.push((self.rows[at].0.start, line));
            (left, is_shown[at]) = (rest, true);
        }
        lines.sort_unstable();
        let note = self.selection.note(|row| is_shown[row], note_bytes) + "\n";
        [preamble.to_owned(), note].into_iter().chain(lines.into_iter().map(|(_, line)| line)).collect()
    }

    /// A record as it was written, unless it loses columns.
    fn line(&self, (span, record): &(Range<usize>, StringRecord)) -> String {
        if self.selection.omitted.is_empty() {
            return self.text[span.clone()].trim_matches(['\r', '\n']).to_owned() + "\n";
        }
        let cells = record.iter().zip(&self.selection.is_omitted).filter(|(_, is)| !**is).map(|(cell, _)| cell);
        let mut writer =
            WriterBuilder::new().delimiter(self.delimiter).buffer_capacity(span.len()).from_writer(Vec::new());
        let written = writer.write_record(cells).ok().and_then(|()| writer.into_inner().ok());
        String::from_utf8(written.unwrap_or_default()).unwrap_or_default()
    }
}
