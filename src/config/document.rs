//! The configuration file as text, however an editor saved it.

use std::io::Read;
use std::path::Path;

use toml::de::DeTable;

use super::ConfigError;

const MAX_BYTES: u64 = 4 << 20;

#[derive(Default)]
pub struct Document {
    name: String,
    text: String,
}

impl Document {
    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        let name = path.display().to_string();
        let mut bytes = Vec::new();
        std::fs::File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes)).map_err(
            |error| ConfigError(format!("cannot read `{name}`: {error}\nhint: check the path given to `--config`")),
        )?;
        if bytes.len() as u64 > MAX_BYTES {
            return Err(ConfigError(format!("`{name}` is larger than the 4 MiB that a configuration may be")));
        }
        Self::decode(name, &bytes)
    }

    pub fn decode(name: String, bytes: &[u8]) -> Result<Self, ConfigError> {
        let text = crate::config::saved_text(bytes).replace("\r\n", "\n").replace('\r', "\n");
        // A comment in GBK or Latin-1 does no harm; a setting in one would be misread.
        let is_garbled = |line: &str| line.split('#').next().is_some_and(|code| code.contains(['\u{fffd}', '\0']));
        if let Some(line) = text.lines().position(is_garbled) {
            return Err(ConfigError(format!(
                "{name}, line {}: the text is not UTF-8\nhint: save the file as UTF-8",
                line + 1
            )));
        }
        Ok(Self { name, text })
    }

    pub fn parse(&self) -> Result<DeTable<'_>, ConfigError> {
        DeTable::parse(&self.text).map(toml::Spanned::into_inner).map_err(|error| {
            // The parser's own rendering quotes the line, which may hold a key.
            let at = self.text.floor_char_boundary(error.span().map_or(0, |span| span.start));
            let line = self.text.lines().nth(self.line(at) - 1).unwrap_or_default();
            let hint = syntax_hint(line, error.message());
            ConfigError(format!("{}: {}\nhint: {hint}", self.place(at), error.message().trim()))
        })
    }

    pub fn place(&self, offset: usize) -> String {
        format!("{}, line {}", self.name, self.line(offset))
    }

    fn line(&self, offset: usize) -> usize {
        self.text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1
    }
}

fn syntax_hint(line: &str, message: &str) -> &'static str {
    if line.contains(['“', '”', '‘', '’', '＝', '，', '：', '【', '】', '［', '\u{3000}', '\u{a0}']) {
        "the line has a curly quote, or a full-width or non-breaking character; retype it in plain ASCII"
    } else if line.contains('\\') {
        "write a Windows path in single quotes, as in 'C:\\tools'"
    } else if message.contains("duplicate") {
        "each key and table may appear once"
    } else {
        "the file is TOML: `key = \"value\"` under a `[table]`, with text, durations and sizes in quotes"
    }
}
