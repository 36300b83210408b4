//! Reads the limits that a reply announces, in the spellings of OpenAI, Azure, Groq and Anthropic.

use http::{HeaderMap, HeaderName};

use crate::pacing::Seconds;

/// What a limit counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Requests,
    /// Input and output together, charged when the call arrives.
    Tokens,
    /// Input that missed the cache.
    Input,
    /// Output as it is produced.
    Output,
}

impl Unit {
    pub const ALL: [Self; 4] = [Self::Requests, Self::Tokens, Self::Input, Self::Output];
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reading {
    pub limit: f64,
    pub remaining: f64,
    /// When the allowance will be full again.
    pub reset: Option<Reset>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reset {
    /// Counted from when the upstream took the reading.
    After(Seconds),
    /// Counted from now; negative if it has passed.
    FromNow(Seconds),
}

/// Indexed by [`Unit`].
pub type Readings = [Option<Reading>; 4];

/// The limit, remaining and reset headers of one limit.
type Family = [HeaderName; 3];

const fn family(limit: &'static str, remaining: &'static str, reset: &'static str) -> Family {
    [HeaderName::from_static(limit), HeaderName::from_static(remaining), HeaderName::from_static(reset)]
}

macro_rules! openai {
    ($unit:literal) => {
        family(
            concat!("x-ratelimit-limit-", $unit),
            concat!("x-ratelimit-remaining-", $unit),
            concat!("x-ratelimit-reset-", $unit),
        )
    };
}

macro_rules! anthropic {
    ($unit:literal) => {
        family(
            concat!("anthropic-ratelimit-", $unit, "-limit"),
            concat!("anthropic-ratelimit-", $unit, "-remaining"),
            concat!("anthropic-ratelimit-", $unit, "-reset"),
        )
    };
}

static FAMILIES: [(Unit, Family); 6] = [
    (Unit::Requests, openai!("requests")),
    (Unit::Tokens, openai!("tokens")),
    (Unit::Tokens, openai!("project-tokens")),
    (Unit::Requests, anthropic!("requests")),
    (Unit::Input, anthropic!("input-tokens")),
    (Unit::Output, anthropic!("output-tokens")),
];

/// These headers repeat the tighter of Anthropic's input and output limits, or give a workspace's combined limit.
static COMBINED: Family = anthropic!("tokens");

/// Anthropic rounds the tokens that remain to the nearest thousand.
const TOKEN_ROUNDING: f64 = 500.0;
/// A reset value this large is a Unix timestamp, not a duration.
const UNIX_SECONDS: f64 = 1e9;
const UNIX_MILLISECONDS: f64 = 1e12;
const LONGEST_RESET: Seconds = 31.0 * 86_400.0;

pub fn read(headers: &HeaderMap) -> Readings {
    let mut readings = [None; 4];
    // One pass over the names costs less than hashing six of them, and most replies announce nothing.
    let announces = |name: &str| name.starts_with("x-ratelimit-") || name.starts_with("anthropic-ratelimit-");
    if !headers.keys().any(|name| announces(name.as_str())) {
        return readings;
    }
    for (unit, family) in &FAMILIES {
        let slot: &mut Option<Reading> = &mut readings[*unit as usize];
        if let Some(reading) = read_family(headers, family)
            && slot.is_none_or(|other| reading.limit < other.limit)
        {
            let rounding = if matches!(unit, Unit::Input | Unit::Output) { TOKEN_ROUNDING } else { 0.0 };
            *slot = Some(Reading { remaining: (reading.remaining - rounding).max(0.0), ..reading });
        }
    }
    // The combined limit is tracked as an input limit, since Anthropic does not reserve `max_tokens`. Output shows up
    // in later readings.
    let [input, output] = [Unit::Input, Unit::Output].map(|unit| readings[unit as usize].map(|reading| reading.limit));
    if let Some(both) = read_family(headers, &COMBINED)
        && input.is_none_or(|input| both.limit < input)
        && output != Some(both.limit)
    {
        readings[Unit::Input as usize] =
            Some(Reading { remaining: (both.remaining - TOKEN_ROUNDING).max(0.0), ..both });
    }
    readings
}

fn read_family(headers: &HeaderMap, [limit, remaining, reset]: &Family) -> Option<Reading> {
    let text = |name| Some(headers.get(name)?.to_str().ok()?.trim());
    // Azure sends -1 for "not known", and some relays a limit of 0 for "none".
    let count = |name| text(name)?.parse::<f64>().ok().filter(|count| (0.0..1e15).contains(count));
    let limit = count(limit).filter(|limit| *limit >= 1.0)?;
    Some(Reading { limit, remaining: count(remaining)?.min(limit), reset: text(reset).and_then(parse_reset) })
}

fn parse_reset(text: &str) -> Option<Reset> {
    let from_now = |unix: f64| Reset::FromNow(unix - jiff::Timestamp::now().as_duration().as_secs_f64());
    let reset = match text.parse::<f64>() {
        Ok(number) if number >= UNIX_MILLISECONDS => from_now(number / 1000.0),
        Ok(number) if number >= UNIX_SECONDS => from_now(number),
        Ok(number) => Reset::After(number),
        Err(_) if text.contains(':') => from_now(text.parse::<jiff::Timestamp>().ok()?.as_duration().as_secs_f64()),
        Err(_) => Reset::After(text.parse::<jiff::SignedDuration>().ok()?.as_secs_f64()),
    };
    match reset {
        Reset::After(seconds) => (0.0..LONGEST_RESET).contains(&seconds),
        Reset::FromNow(seconds) => seconds.abs() < LONGEST_RESET,
    }
    .then_some(reset)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn requests(limit: &str, remaining: &str, reset: &str) -> Option<Reading> {
        let values = [limit, remaining, reset].map(|value| value.parse().unwrap());
        read(&FAMILIES[0].1.clone().into_iter().zip(values).collect())[Unit::Requests as usize]
    }

    #[test]
    fn every_providers_form_of_reset_is_read() {
        for (text, seconds) in [("1s", 1.0), ("6m0s", 360.0), ("1m26.4s", 86.4), ("577ms", 0.577), ("10", 10.0)] {
            assert_eq!(parse_reset(text), Some(Reset::After(seconds)), "{text}");
        }
        let moment = jiff::Timestamp::now() + jiff::SignedDuration::from_secs(600);
        for text in [moment.to_string(), moment.as_second().to_string(), moment.as_millisecond().to_string()] {
            assert!(matches!(parse_reset(&text), Some(Reset::FromNow(500.0..601.0))), "{text}");
        }
    }

    #[test]
    fn nonsense_is_no_limit() {
        for (limit, remaining) in [("-1", "-1"), ("0", "0"), ("60", "-1"), ("NaN", "1"), ("inf", "1"), ("", "x")] {
            assert_eq!(requests(limit, remaining, "1s"), None, "{limit} {remaining}");
        }
        for reset in ["-1", "NaN", "1e300", "soon", "9999999h", "12:00"] {
            assert_eq!(requests("60", "99", reset), Some(Reading { limit: 60.0, remaining: 60.0, reset: None }));
        }
    }

    #[test]
    fn anthropics_combined_limit_counts_unless_it_repeats_another() {
        let input_limit = |families: &[(&str, u32)]| {
            let pairs = families.iter().flat_map(|(family, limit)| {
                ["limit", "remaining"]
                    .map(|part| (format!("anthropic-ratelimit-{family}-{part}").parse().unwrap(), (*limit).into()))
            });
            read(&pairs.collect())[Unit::Input as usize].map(|reading| reading.limit)
        };
        assert_eq!(input_limit(&[("tokens", 9000)]), Some(9000.0));
        assert_eq!(input_limit(&[("tokens", 9000), ("input-tokens", 50_000), ("output-tokens", 10_000)]), Some(9000.0));
        assert_eq!(
            input_limit(&[("tokens", 10_000), ("input-tokens", 50_000), ("output-tokens", 10_000)]),
            Some(50_000.0)
        );
    }
}
