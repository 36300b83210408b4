//! Source code, diffs and search output: runs of whole lines, under their signatures and file names.

use std::ops::Range;

use super::passage::Builder;
use crate::compress::segments::{self, MAX_SEGMENT};

/// The best match scores about 3, so this ranks the file's outline above weak matches.
const SIGNATURE_MERIT: f32 = 1.2;
const FILE_MERIT: f32 = 1.6;
/// A hunk header is useless alone, so it is kept only with its lines.
const HUNK_HEADER_MERIT: f32 = -4.0;
const MAX_NESTING: usize = 8;
const DECLARING: [&str; 24] = [
    "fn",
    "pub",
    "impl",
    "struct",
    "enum",
    "trait",
    "mod",
    "def",
    "class",
    "async",
    "function",
    "func",
    "export",
    "interface",
    "type",
    "public",
    "private",
    "protected",
    "static",
    "namespace",
    "module",
    "fun",
    "void",
    "template",
];

/// The line without the number that a file viewer puts before it.
fn unnumbered(line: &str) -> &str {
    let rest = line.trim_start().trim_start_matches(|character: char| character.is_ascii_digit());
    let is_numbered = rest.len() < line.trim_start().len();
    rest.strip_prefix(['\t', '→', '|', ':']).filter(|_| is_numbered).unwrap_or(line)
}

fn declares(code: &str) -> bool {
    let first = code.split([' ', '(', '<']).next().unwrap_or_default();
    DECLARING.contains(&first) && code.contains(['(', '{', ':', '=']) && !code.ends_with(',')
}

pub fn looks_like_code(line: &str) -> bool {
    let code = unnumbered(line).trim();
    let is_indented = unnumbered(line).starts_with([' ', '\t']) && !code.starts_with("at ");
    code.ends_with([';', '{', '}'])
        || code.starts_with("//")
        || ["import ", "from ", "return ", "#include"].iter().any(|start| code.starts_with(start))
        || declares(code)
        || code.contains(" = ")
        || (is_indented && code.ends_with([':', ',', ')', '(', ']']))
}

/// The path in `path:12:text`, or in the `path-12-text` of a context line.
pub fn matched_file(line: &str) -> Option<&str> {
    let word = line[..line.floor_char_boundary(300)].split(' ').next()?;
    word.match_indices([':', '-']).find_map(|(at, separator)| {
        let (path, rest) = (&word[..at], &word[at + 1..]);
        let after = rest.trim_start_matches(|character: char| character.is_ascii_digit());
        let extension = path.rsplit_once('.').map_or("", |(_, extension)| extension);
        let is_file = (1..=6).contains(&extension.len()) && extension.starts_with(char::is_alphabetic);
        (is_file && after.len() < rest.len() && after.starts_with(separator)).then_some(path)
    })
}

pub fn outline_source(text: &str, least: usize, out: &mut Builder) {
    // The signatures that enclose the current line, with their indents.
    let mut open: Vec<(usize, u32)> = Vec::new();
    let mut is_joinable = false;
    for span in segments::lines(text, least) {
        let line = unnumbered(&text[span.clone()]);
        let (code, indent) = (line.trim(), line.len() - line.trim_start().len());
        if code.is_empty() && out.extend(span.end, 2 * MAX_SEGMENT) {
            is_joinable = false;
            continue;
        }
        if !code.starts_with([')', '}', '{']) && open.last().is_some_and(|(outer, _)| *outer >= indent) {
            open.retain(|(outer, _)| *outer < indent);
            if open.is_empty() {
                out.start_section()
            } else {
                out.start_block()
            }
            is_joinable = false;
        }
        let parent = open.last().map(|(_, at)| *at);
        let is_signature = declares(code) || (indent == 0 && code.ends_with('{'));
        if is_signature && !code.ends_with(';') && open.len() < MAX_NESTING {
            out.start_block();
            let base_score = SIGNATURE_MERIT - 0.1 * open.len() as f32;
            open.push((indent, push_line(text, span, parent, base_score, out)));
            is_joinable = false;
        } else if !(is_joinable && out.extend(span.end, MAX_SEGMENT)) {
            push_line(text, span, parent, 0.0, out);
            is_joinable = true;
        }
    }
}

pub fn outline_diff(text: &str, least: usize, out: &mut Builder) {
    let (mut commit, mut file, mut hunk, mut is_joinable) = (None, None, None, false);
    for span in segments::lines(text, least) {
        let line = &text[span.clone()];
        let has_no_command = line.starts_with("--- ") && text[span.end..].starts_with("+++ ");
        if begins_commit(line) {
            out.start_section();
            (commit, file, hunk) = (Some(push_line(text, span, None, FILE_MERIT, out)), None, None);
            is_joinable = true;
        } else if line.starts_with("diff ") || (has_no_command && (hunk.is_some() || file.is_none())) {
            out.start_section();
            (file, hunk) = (Some(push_line(text, span, commit, FILE_MERIT, out)), None);
            is_joinable = has_no_command;
        } else if line.starts_with("@@") {
            out.start_block();
            (hunk, is_joinable) = (Some(push_line(text, span, file, HUNK_HEADER_MERIT, out)), false);
        } else if !(is_joinable && out.extend(span.end, 2 * MAX_SEGMENT)) {
            // Every file's first hunk comes before any file's tenth.
            let distance = out.passages.len() as f32 - file.unwrap_or(0) as f32;
            push_line(text, span, hunk.or(file).or(commit), if hunk.is_some() { 0.1 / distance } else { 0.0 }, out);
            is_joinable = true;
        }
    }
}

pub fn outline_search(text: &str, least: usize, out: &mut Builder) {
    let (mut file, mut matches) = ("", 0.0f32);
    for span in segments::lines(text, least) {
        if let Some(path) = matched_file(&text[span.clone()]).filter(|path| *path != file) {
            out.start_section();
            (file, matches) = (path, 0.0);
        }
        matches += 1.0;
        out.start_block();
        push_line(text, span, None, FILE_MERIT / (matches * matches), out);
    }
}

/// Matches the format of `git log -p` and `git format-patch`.
fn begins_commit(line: &str) -> bool {
    let hash = line.strip_prefix("commit ").or(line.strip_prefix("From ")).and_then(|rest| rest.as_bytes().get(..7));
    hash.is_some_and(|hash| hash.iter().all(u8::is_ascii_hexdigit))
}

/// Returns the number of the line's first passage.
fn push_line(text: &str, span: Range<usize>, parent: Option<u32>, base_score: f32, out: &mut Builder) -> u32 {
    let first = out.passages.len() as u32;
    for (number, part) in segments::parts(text, span).enumerate() {
        if number == 0 {
            out.push(part.end, parent, base_score)
        } else {
            out.push(part.end, Some(first), 0.0)
        };
    }
    first
}
