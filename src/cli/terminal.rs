//! Command output: data goes to standard output, and messages to standard error.

use std::io::Write;

use super::Stop;
use crate::telemetry::log;

pub const BOLD: &str = "1";
pub const BOLD_YELLOW: &str = "1;33";
const BOLD_RED: &str = "1;31";
const PRINTED_CHARACTERS: usize = 300;

/// Shown on standard error, if that is a terminal.
pub fn progress_bar(steps: usize, doing: &'static str) -> indicatif::ProgressBar {
    let style = indicatif::ProgressStyle::with_template("{spinner} {msg} {wide_bar} {pos}/{len} {elapsed}");
    let bar =
        indicatif::ProgressBar::new(steps as u64).with_message(doing).with_finish(indicatif::ProgressFinish::AndClear);
    style.into_iter().for_each(|style| bar.set_style(style));
    bar.enable_steady_tick(std::time::Duration::from_millis(120));
    bar
}

/// Truncates untrusted text, and replaces control characters so that it cannot control the terminal.
pub fn printable(text: &str) -> String {
    text.chars()
        .take(PRINTED_CHARACTERS)
        .map(|character| if character.is_control() { ' ' } else { character })
        .collect()
}

/// Writes data to standard output. A broken pipe, as with `head`, is not an error.
pub fn print(data: &[u8]) -> Result<(), Stop> {
    match std::io::stdout().write_all(data).and_then(|()| std::io::stdout().flush()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(Stop::failed(error)),
        _ => Ok(()),
    }
}

/// Writes a message line to standard error.
pub fn tell(line: &str) {
    drop(writeln!(std::io::stderr(), "{line}"));
}

pub fn tell_error(message: &str) {
    tell(&format!("{} {message}", paint(BOLD_RED, "error:")));
}

/// `text` in one of the styles above, if standard error takes colour.
pub fn paint(style: &str, text: &str) -> String {
    if log::colour_allowed() { format!("\x1b[{style}m{text}\x1b[0m") } else { text.to_owned() }
}
