//! Scores the severity of a log line.

const GRAVE: [&str; 12] = [
    "fatal",
    "panic",
    "critical",
    "severe",
    "emerg",
    "segfault",
    "traceback",
    "exception",
    "crash",
    "致命",
    "崩溃",
    "异常",
];
const BAD: [&str; 26] = [
    "error",
    "fail",
    "denied",
    "refused",
    "timeout",
    "timed out",
    "unable",
    "cannot",
    "can't",
    "could not",
    "couldn't",
    "corrupt",
    "abort",
    "killed",
    "out of memory",
    "unreachable",
    "illegal",
    "invalid",
    "unexpected",
    "not found",
    "no such",
    "错误",
    "失败",
    "超时",
    "拒绝",
    " e ",
];
const ODD: [&str; 16] = [
    "warn",
    "bad ",
    "missing",
    "unknown",
    "lost",
    "reject",
    "exceed",
    "retry",
    "terminat",
    "broken",
    "too many",
    " not ",
    "disconnect",
    "deprecated",
    "警告",
    " w ",
];

/// The line's severity, from 0 to 1.
pub fn of(line: &str) -> f32 {
    let line = line[..line.floor_char_boundary(640)].to_ascii_lowercase();
    let found = |words: &[&str]| words.iter().filter(|word| line.contains(**word)).take(2).count() as f32;
    let has_failed_status = super::template::words(&line).any(|word| word[0].is_ascii_digit());
    let (grave, bad, odd) = (found(&GRAVE), found(&BAD) + f32::from(has_failed_status), found(&ODD));
    let worst = [(grave, 0.8), (bad, 0.7), (odd, 0.5)].into_iter().find(|(count, _)| *count > 0.0);
    worst.map_or(0.0, |(_, weight)| (weight + 0.1 * (grave + bad + odd - 1.0)).min(1.0))
}
