//! The kinds of value that a setting can have. No error here repeats a value, which may be a key.

use std::collections::HashMap;
use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

use bytesize::ByteSize;
use toml::de::DeValue;

use super::{BaseUrl, Secret};

type Environment = HashMap<String, String>;

/// Keeps arithmetic on instants in range.
const LONGEST: Duration = Duration::from_secs(366 * 24 * 3600);

/// An error continues a sentence that starts with the setting's name.
pub trait Value: Sized {
    /// Any scalar may be written as a string, so that `${NAME}` can supply it.
    fn parse(text: &str) -> Result<Self, String>;

    fn read(value: &DeValue, environment: &Environment) -> Result<Self, String> {
        match value {
            DeValue::String(text) => Self::parse(&expand(text, environment)?),
            DeValue::Integer(number) => match i128::from_str_radix(number.as_str(), number.radix()) {
                Ok(number) => Self::parse(&number.to_string()),
                Err(_) => Err("is too large".into()),
            },
            DeValue::Float(number) => Self::parse(number.as_str()),
            DeValue::Boolean(flag) => Self::parse(&flag.to_string()),
            other => Err(format!("must be a single value, not a TOML {}", other.type_str())),
        }
    }
}

/// Keys and fixed words match in any letter case, and with `-` for `_`.
pub fn normalise(word: &str) -> String {
    word.trim().to_ascii_lowercase().replace('-', "_")
}

/// Replaces each `${NAME}`. `$${` stands for a literal `${`.
fn expand(mut text: &str, environment: &Environment) -> Result<String, String> {
    let mut out = String::new();
    while let Some((before, after)) = text.split_once("${") {
        out.push_str(before);
        if before.ends_with('$') {
            out.push('{');
            text = after;
            continue;
        }
        let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let Some((name, rest)) = after.split_once('}').filter(|(name, _)| is_name(name)) else {
            return Err("has a `${` with no variable name and `}` after it; write `$${` for a literal `${`".into());
        };
        let unset = || {
            format!("reads the environment variable `{name}`, which is not set\nhint: run `export {name}=...` first")
        };
        out.push_str(environment.get(name).ok_or_else(unset)?);
        text = rest;
    }
    Ok(out + text)
}

impl Value for String {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.to_owned())
    }
}

impl Value for Secret {
    fn parse(text: &str) -> Result<Self, String> {
        match text.trim() {
            "" => Err("is empty; give it a value or remove it".into()),
            key if key.bytes().all(|byte| byte.is_ascii_graphic()) => Ok(Self(key.to_owned())),
            _ => Err("has a space or a character outside ASCII in it; paste the value alone".into()),
        }
    }
}

impl Value for bool {
    fn parse(text: &str) -> Result<Self, String> {
        normalise(text).parse().map_err(|_| "must be `true` or `false`".into())
    }
}

impl Value for f64 {
    fn parse(text: &str) -> Result<Self, String> {
        text.trim()
            .parse()
            .ok()
            .filter(|number: &f64| number.is_finite())
            .ok_or("must be a number, such as 40 or 0.5".into())
    }
}

impl Value for usize {
    fn parse(text: &str) -> Result<Self, String> {
        let whole = f64::parse(text).ok().filter(|number| number.fract() == 0.0 && *number >= 0.0);
        whole.map(|number| number as usize).ok_or("must be a whole number that is not negative, such as 8000".into())
    }
}

impl Value for Duration {
    fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        // `M` is months to the parser, and could be minutes to the user.
        let duration = humantime::parse_duration(&text.to_ascii_lowercase()).ok().filter(|_| !text.ends_with('M'));
        let duration =
            duration.ok_or("must be a duration with its unit, such as \"500ms\", \"30s\", \"5m\" or \"24h\"")?;
        if duration > LONGEST { Err("must be a year at most".into()) } else { Ok(duration) }
    }
}

impl Value for ByteSize {
    fn parse(text: &str) -> Result<Self, String> {
        text.trim().parse().map_err(|_| "must be a size, such as \"512KiB\", \"64MiB\" or \"1GiB\"".into())
    }
}

impl Value for SocketAddr {
    fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let address = match text.parse::<u16>() {
            Ok(port) => Some(([127, 0, 0, 1], port).into()),
            Err(_) => text.to_socket_addrs().ok().and_then(|found| found.min_by_key(SocketAddr::is_ipv6)),
        };
        address.ok_or("must be an address and a port, such as \"127.0.0.1:8484\"".into())
    }
}

impl Value for BaseUrl {
    fn parse(text: &str) -> Result<Self, String> {
        Self::parse(text)
    }
}

/// A single value reads as a list of one.
impl<T: Value> Value for Vec<T> {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(vec![T::parse(text)?])
    }

    fn read(value: &DeValue, environment: &Environment) -> Result<Self, String> {
        match value {
            DeValue::Array(items) => items.iter().map(|item| T::read(item.get_ref(), environment)).collect(),
            single => Ok(vec![T::read(single, environment)?]),
        }
    }
}
