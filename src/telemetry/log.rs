//! The log on standard error: one line an event, as `key=value` text or as JSON.
//!
//! Lines are gathered in memory and written by a thread of their own, so a slow terminal never holds up a request.

use std::fmt::{Debug, Display};
use std::io::{IsTerminal, Write};
use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

use parking_lot::{Condvar, Mutex};
use tracing::field::{Field, Visit};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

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

/// A line being written. A field whose value is `None` is left out.
pub struct Line<'a> {
    out: &'a mut Vec<u8>,
    format: Format,
}

impl Line<'_> {
    /// Inlined, so that a name is copied as a constant.
    #[inline(always)]
    pub fn text<'t>(&mut self, name: &str, value: impl Into<Option<&'t str>>) {
        if let Some(value) = value.into() {
            self.name(name);
            self.text_value(value);
        }
    }

    fn text_value(&mut self, value: &str) {
        match (value.bytes().all(is_plain) && !value.is_empty(), self.format) {
            (true, Format::Text) => self.raw([value.as_bytes()]),
            (true, Format::Json) => self.raw([b"\"", value.as_bytes(), b"\""]),
            (false, _) => self.escaped(value, true),
        }
    }

    #[inline(always)]
    pub fn number(&mut self, name: &str, value: impl Into<Option<u64>>) {
        if let Some(value) = value.into() {
            self.name(name);
            self.raw([itoa::Buffer::new().format(value).as_bytes()]);
        }
    }

    /// A value that reads the same in JSON as in text.
    pub fn literal(&mut self, name: &str, value: Option<impl Display>) {
        if let Some(value) = value {
            self.name(name);
            drop(write!(self.out, "{value}"));
        }
    }

    #[inline(always)]
    fn name(&mut self, name: &str) {
        match self.format {
            Format::Text => self.raw([b" ", name.as_bytes(), b"="]),
            Format::Json => self.raw([b",\"", name.as_bytes(), b"\":"]),
        }
    }

    /// No text can end the line or steer the terminal.
    fn escaped(&mut self, text: &str, quoted: bool) {
        if !quoted && text.bytes().all(is_plain) {
            return self.raw([text.as_bytes()]);
        }
        self.out.extend(quoted.then_some(b'"'));
        for character in text.chars() {
            match character {
                '"' | '\\' if quoted => self.out.extend([b'\\', character as u8]),
                _ if character.is_control()
                    || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') =>
                {
                    drop(write!(self.out, "\\u{:04x}", u32::from(character)));
                }
                _ => self.raw([character.encode_utf8(&mut [0; 4]).as_bytes()]),
            }
        }
        self.out.extend(quoted.then_some(b'"'));
    }

    #[inline(always)]
    fn raw<const N: usize>(&mut self, parts: [&[u8]; N]) {
        for part in parts {
            self.out.extend_from_slice(part);
        }
    }
}

fn is_plain(byte: u8) -> bool {
    byte.is_ascii_graphic() && !matches!(byte, b'"' | b'\\' | b'=')
}

/// Takes the gateway's own `tracing` events. Those of its libraries may hold bodies or keys.
struct Events(Level);

impl<S: tracing::Subscriber> Layer<S> for Events {
    fn enabled(&self, metadata: &tracing::Metadata<'_>, _: Context<'_, S>) -> bool {
        metadata.target().starts_with(env!("CARGO_CRATE_NAME")) && level_of(metadata) <= self.0
    }

    fn register_callsite(&self, metadata: &'static tracing::Metadata<'static>) -> tracing::subscriber::Interest {
        if metadata.target().starts_with(env!("CARGO_CRATE_NAME")) {
            tracing::subscriber::Interest::sometimes()
        } else {
            tracing::subscriber::Interest::never()
        }
    }

    fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
        let mut fields = Fields::default();
        event.record(&mut fields);
        write(level_of(event.metadata()), SystemTime::now(), &fields.message, |line| {
            for (name, value) in &fields.others {
                match value {
                    Ok(number) => line.number(name, *number),
                    Err(text) => line.text(name, text.as_str()),
                }
            }
        });
    }
}

fn level_of(metadata: &tracing::Metadata) -> Level {
    match *metadata.level() {
        tracing::Level::ERROR => Level::Error,
        tracing::Level::WARN => Level::Warn,
        tracing::Level::INFO => Level::Info,
        _ => Level::Debug,
    }
}

#[derive(Default)]
struct Fields {
    message: String,
    others: Vec<(&'static str, Result<u64, String>)>,
}

impl Visit for Fields {
    fn record_u64(&mut self, field: &Field, value: u64) {
        self.others.push((field.name(), Ok(value)));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.record_debug(field, &format_args!("{value}"));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        match field.name() {
            "message" => self.message = format!("{value:?}"),
            name => self.others.push((name, Err(format!("{value:?}")))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_callers_text_stays_one_value_on_one_line() {
        let hostile = "客服 \"a\"\n\x1b[31m\u{9b}\\ status=200";
        let mut out = b"{\"a\":0".to_vec();
        Line { out: &mut out, format: Format::Json }.text("agent", hostile);
        out.push(b'}');
        assert!(!str::from_utf8(&out).unwrap().contains(char::is_control));
        assert_eq!(serde_json::from_slice::<serde_json::Value>(&out).unwrap()["agent"], hostile);
    }
}
