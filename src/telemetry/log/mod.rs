//! The log on standard error: one line an event, as `key=value` text or as JSON.
//!
//! Lines are gathered in memory and written by a thread of their own, so a slow terminal never holds up a request.

mod events;
mod line;

use std::io::{IsTerminal, Write};
use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

use events::Events;
pub use line::Line;
use parking_lot::{Condvar, Mutex};
use tracing_subscriber::layer::SubscriberExt;

/// Past this, lines are dropped and counted.
const MAX_PENDING_BYTES: usize = 8 << 20;
const BETWEEN_WRITES: Duration = Duration::from_millis(10);

static LOG: OnceLock<Log> = OnceLock::new();

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Level {
    Off,
    Error,
    Warn,
    Info,
    Debug,
}

struct Log {
    format: Format,
    level: Level,
    colour: bool,
    pending: Mutex<Pending>,
    has_lines: Condvar,
    /// Held while writing, so that lines keep their order.
    writing: Mutex<Vec<u8>>,
}

#[derive(Default)]
struct Pending {
    lines: Vec<u8>,
    dropped: u64,
    /// The Unix second last written, and its text.
    second: (u64, String),
}

/// Whether standard error may be coloured.
pub fn colour_allowed() -> bool {
    std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

pub fn start(format: Format, level: Level) {
    let log = LOG.get_or_init(|| Log {
        format,
        level,
        colour: colour_allowed(),
        pending: Mutex::default(),
        has_lines: Condvar::new(),
        writing: Mutex::default(),
    });
    drop(tracing::subscriber::set_global_default(tracing_subscriber::registry().with(Events(level))));
    std::thread::spawn(move || {
        loop {
            log.has_lines.wait_while(&mut log.pending.lock(), |pending| pending.lines.is_empty());
            flush();
            std::thread::sleep(BETWEEN_WRITES);
        }
    });
}

pub fn format() -> Format {
    LOG.get().map(|log| log.format).unwrap_or_default()
}

pub fn flush() {
    let Some(log) = LOG.get() else { return };
    let mut lines = log.writing.lock();
    let dropped = {
        let mut pending = log.pending.lock();
        std::mem::swap(&mut pending.lines, &mut lines);
        std::mem::take(&mut pending.dropped)
    };
    drop(std::io::stderr().write_all(&lines));
    lines.clear();
    if dropped > 0 {
        tracing::warn!(dropped, "log lines were dropped, since standard error was not read fast enough");
    }
}

pub fn write(level: Level, time: SystemTime, message: &str, fields: impl FnOnce(&mut Line)) {
    let Some(log) = LOG.get().filter(|log| level <= log.level) else { return };
    let mut guard = log.pending.lock();
    let pending = &mut *guard;
    if pending.lines.len() > MAX_PENDING_BYTES {
        pending.dropped += 1;
        return;
    }
    let since_epoch = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    if pending.second.0 != since_epoch.as_secs() {
        pending.second = (since_epoch.as_secs(), humantime::format_rfc3339_seconds(time).to_string().replace('Z', "."));
    }
    let milliseconds = [100, 10, 1].map(|unit| b'0' + (since_epoch.subsec_millis() / unit % 10) as u8);
    let (word, colour) = match level {
        Level::Off | Level::Error => ("ERROR", "\x1b[31m"),
        Level::Warn => ("WARN", "\x1b[33m"),
        Level::Info => ("INFO", "\x1b[32m"),
        Level::Debug => ("DEBUG", "\x1b[2m"),
    };
    let was_empty = pending.lines.is_empty();
    let mut line = Line { out: &mut pending.lines, format: log.format };
    let time = [pending.second.1.as_bytes(), &milliseconds];
    if log.format == Format::Json {
        line.raw([b"{\"time\":\"", time[0], time[1], b"Z\""]);
        line.text("level", word);
        line.text("message", message);
        fields(&mut line);
        line.raw([b"}\n"]);
    } else {
        let (on, off) = if log.colour { (colour, "\x1b[0m") } else { ("", "") };
        line.raw([time[0], time[1], b"Z ", on.as_bytes(), word.as_bytes(), off.as_bytes(), b" "]);
        line.escaped(message, false);
        fields(&mut line);
        line.raw([b"\n"]);
    }
    drop(guard);
    if was_empty {
        log.has_lines.notify_one();
    }
}
