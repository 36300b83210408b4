//! Detects the kind of a text from a sample of its lines.

use rustc_hash::FxHashSet;

use super::{code, template};

const WINDOWS: usize = 16;
const WINDOW_BYTES: usize = 2048;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Any text of one record to a line.
    Log,
    Code,
    Diff,
    /// Lines of `path:line:text`.
    Search,
    Prose,
}

pub fn detect(text: &str) -> Kind {
    let lines = sample(text);
    let share = |test: &dyn Fn(&str) -> bool| 100 * lines.iter().filter(|line| test(line)).count() / lines.len().max(1);
    let has_hunks = text[..text.floor_char_boundary(4 * WINDOW_BYTES)].lines().any(|line| line.starts_with("@@ -"));
    if has_hunks && share(&|line| line.starts_with(['+', '-', ' ', '@'])) >= 50 {
        Kind::Diff
    } else if lines.len() < 4 || share(&|line| line.starts_with('|')) >= 30 {
        Kind::Prose
    } else if share(&|line| code::matched_file(line).is_some()) >= 60 {
        Kind::Search
    } else if share(&has_time) >= 40 || share(&|line| line.starts_with("{\"")) >= 80 {
        Kind::Log
    } else if share(&is_wordy) >= 60 && !is_repetitive(&lines) {
        Kind::Prose
    } else if share(&code::looks_like_code) >= 35 && !has_fences(text) {
        Kind::Code
    } else if share(&is_sentence) < 30 && (share(&template::continues) >= 30 || is_repetitive(&lines)) {
        Kind::Log
    } else {
        Kind::Prose
    }
}

fn sample(text: &str) -> Vec<&str> {
    let is_filled = |line: &&str| !line.trim().is_empty();
    if text.len() <= WINDOWS * WINDOW_BYTES {
        return text.lines().filter(is_filled).collect();
    }
    let windows = (0..WINDOWS).map(|number| text.floor_char_boundary(text.len() / WINDOWS * number));
    let lines = windows.flat_map(|start| text[start..text.floor_char_boundary(start + WINDOW_BYTES)].lines().skip(1));
    lines.filter(is_filled).collect()
}

fn has_fences(text: &str) -> bool {
    memchr::memmem::find_iter(text.as_bytes(), b"\n```").nth(3).is_some()
}

/// Whether a time of day or a long number is near the start.
fn has_time(line: &str) -> bool {
    let start = &line.as_bytes()[..line.len().min(80)];
    let is_clock = |part: &[u8]| matches!(part, [b'0'..=b'9', b':', b'0'..=b'5', b'0'..=b'9', b':', b'0'..=b'9']);
    start.windows(6).any(is_clock) || start.windows(6).take(12).any(|part| part.iter().all(u8::is_ascii_digit))
}

/// Whether the line is words and little else.
fn is_wordy(line: &str) -> bool {
    let line = line.trim();
    let symbols = line.bytes().filter(|byte| byte.is_ascii_punctuation() || byte.is_ascii_digit()).count();
    line.len() >= 40 && symbols * 10 < line.len() && !line.starts_with(['#', '/', '*'])
}

fn is_sentence(line: &str) -> bool {
    line.len() > 400 || line.starts_with('#') || (line.len() > 60 && line.ends_with(['.', '。', '?', '？', '!', '！']))
}

/// Whether lines differ only in their numbers, or all have the same number of fields.
fn is_repetitive(lines: &[&str]) -> bool {
    let templates: FxHashSet<_> = lines.iter().map(|line| template::of(line)).collect();
    let is_table = [',', '\t'].iter().any(|separator| {
        let fields = lines[0].matches(*separator).count();
        fields >= 2
            && lines.iter().filter(|line| line.matches(*separator).count() == fields).count() > lines.len() * 3 / 4
    });
    is_table || templates.len() <= lines.len() / 2
}
