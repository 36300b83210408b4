//! Types for the fields of [`tables`](super::tables), each of which validates its value.
//!
//! An error continues a sentence that starts with the setting's name, and never repeats the value.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::{SocketAddr, ToSocketAddrs};
use std::ops::RangeInclusive;
use std::time::Duration;

use bytesize::ByteSize;
use serde::{Deserialize, Deserializer};
use toml::Spanned;

use super::Secret;
use super::error::SettingError;

/// Keeps arithmetic on instants from overflowing.
const MAX_DURATION: Duration = Duration::from_secs(366 * 24 * 3600);

pub fn parse_number(text: &str) -> Result<f64, &'static str> {
    text.trim().parse().ok().filter(|number: &f64| number.is_finite()).ok_or("must be a number, such as 40 or 0.5")
}

pub fn in_range<T: PartialOrd + Display>(value: T, range: RangeInclusive<T>) -> Result<T, String> {
    if range.contains(&value) {
        Ok(value)
    } else {
        Err(format!("must be between {} and {}", range.start(), range.end()))
    }
}

/// A whole number from `MIN` to `MAX`.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "usize")]
pub struct Count<const MIN: usize, const MAX: usize>(pub usize);

pub type Tokens<const MIN: usize = 1> = Count<MIN, 1_000_000_000>;

impl<const MIN: usize, const MAX: usize> TryFrom<usize> for Count<MIN, MAX> {
    type Error = String;

    fn try_from(number: usize) -> Result<Self, String> {
        in_range(number, MIN..=MAX).map(Self)
    }
}

/// A duration that may be zero.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct Delay(pub Duration);

impl TryFrom<String> for Delay {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let text = text.trim();
        match humantime::parse_duration(&text.to_ascii_lowercase()) {
            // A capital `M` could mean minutes or months.
            Ok(duration) if !text.ends_with('M') => {
                (duration <= MAX_DURATION).then_some(Self(duration)).ok_or("must be a year at most")
            }
            _ => Err("must be a duration with its unit, such as \"500ms\", \"30s\", \"5m\" or \"24h\""),
        }
    }
}

/// A duration above zero.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Delay")]
pub struct Timeout(pub Duration);

impl TryFrom<Delay> for Timeout {
    type Error = &'static str;

    fn try_from(Delay(duration): Delay) -> Result<Self, Self::Error> {
        if duration.is_zero() { Err("must be more than zero") } else { Ok(Self(duration)) }
    }
}

/// A number of bytes.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct Size(pub u64);

impl TryFrom<String> for Size {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let size = text.trim().parse().map_err(|_| "must be a size, such as \"512KiB\", \"64MiB\" or \"1GiB\"")?;
        in_range(size, ByteSize::b(1)..=ByteSize::tib(64)).map(|size| Self(size.as_u64()))
    }
}

/// An address to listen on. A port alone means loopback.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct Address(pub SocketAddr);

impl TryFrom<String> for Address {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let text = text.trim();
        let address = match text.parse::<u16>() {
            Ok(port) => Some(([127, 0, 0, 1], port).into()),
            Err(_) => text.to_socket_addrs().ok().and_then(|found| found.min_by_key(SocketAddr::is_ipv6)),
        };
        address.map(Self).ok_or("must be an address and a port, such as \"127.0.0.1:8484\"")
    }
}

impl TryFrom<String> for Secret {
    type Error = String;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_variable = |name: &&str| name.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_');
        if let Some(name) = text.trim().strip_prefix('$').filter(is_variable) {
            return Err(format!("looks like the name of a variable; write it with braces, as `${{{name}}}`"));
        }
        match text.trim() {
            "" => Err("is empty; give it a value or remove it".into()),
            key if key.bytes().all(|byte| byte.is_ascii_graphic()) => Ok(Self(key.to_owned())),
            _ => Err("has a space or a character outside ASCII in it; paste the value alone".into()),
        }
    }
}

/// A value that a flag may replace. Its error is put off until it is used, so a replaced value need not be valid.
pub struct Overridable<T>(Result<T, String>);

impl<T: Clone> Overridable<T> {
    pub fn value(setting: &Spanned<Self>) -> Result<T, SettingError> {
        setting.get_ref().0.clone().map_err(|message| SettingError::invalid(setting, message))
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Overridable<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(T::deserialize(deserializer).map_err(|error| error.to_string())))
    }
}

/// Tables that the user names, such as `[models.NAME]`, in file order.
#[derive(Deserialize)]
#[serde(from = "BTreeMap<String, Spanned<T>>")]
pub struct Named<T>(pub Vec<(String, Spanned<T>)>);

impl<T> From<BTreeMap<String, Spanned<T>>> for Named<T> {
    fn from(tables: BTreeMap<String, Spanned<T>>) -> Self {
        let mut tables = Vec::from_iter(tables);
        tables.sort_by_key(|(_, table)| table.span().start);
        Self(tables)
    }
}

impl<T> Default for Named<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Named<T> {
    pub fn iter(&self) -> impl Iterator<Item = (&String, &T)> {
        self.0.iter().map(|(name, table)| (name, table.get_ref()))
    }
}
