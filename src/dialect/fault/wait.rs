//! Reads how long an upstream asks to wait before a retry, from its headers or its body.

use std::time::{Duration, SystemTime};

use http::{HeaderMap, header};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

use super::ErrorBody;
use crate::json::Node;
use crate::providers::WORDS;

/// Longer hints are cut to this, which keeps arithmetic on them in range.
pub(super) const LONGEST_HINT: Duration = Duration::from_secs(30 * 24 * 3600);
/// Numbers above these are Unix timestamps, not durations.
const UNIX_SECONDS: f64 = 1e9;
const UNIX_MILLISECONDS: f64 = 1e12;
/// A time with no zone is in UTC or in China's.
const LIKELY_ZONES: [Offset; 2] = [Offset::constant(8), Offset::UTC];
const CHINESE_UNITS: [(&str, &str); 7] =
    [("毫秒", "ms"), ("秒钟", "s"), ("秒", "s"), ("分钟", "m"), ("分", "m"), ("小时", "h"), ("天", "d")];

pub fn retry_after(headers: &HeaderMap, body: &[u8]) -> Option<Duration> {
    let in_body = || {
        let error = ErrorBody::read(body);
        in_members(error.error).or_else(|| in_words(error.own_words())).or_else(|| until_reset(error.own_words()))
    };
    in_headers(headers).or_else(in_body).map(|wait| wait.min(LONGEST_HINT))
}

fn seconds(text: &str, unit: f64) -> Option<Duration> {
    let number = text.trim().parse::<f64>().ok().filter(|number| !number.is_nan())?;
    Some(Duration::from_secs_f64((number * unit).clamp(0.0, LONGEST_HINT.as_secs_f64())))
}

fn in_headers(headers: &HeaderMap) -> Option<Duration> {
    let text = |name: &str| headers.get(name)?.to_str().ok().map(str::trim);
    let until_date = |date| {
        // The upstream's clock may differ from ours; then its own `Date` says what it meant.
        let now = SystemTime::now();
        let theirs = text(header::DATE.as_str()).and_then(|date| httpdate::parse_http_date(date).ok());
        let skewed = |theirs: &SystemTime| now.duration_since(*theirs).unwrap_or_else(|e| e.duration()).as_secs() > 2;
        let date = httpdate::parse_http_date(date).ok()?;
        Some(date.duration_since(theirs.filter(skewed).unwrap_or(now)).unwrap_or_default())
    };
    let until_refill =
        || number_or_moment(text("x-ratelimit-reset").filter(|_| text("x-ratelimit-remaining") == Some("0"))?);
    text("retry-after-ms")
        .and_then(|milliseconds| seconds(milliseconds, 0.001))
        .or_else(|| text("retry-after").and_then(|hint| seconds(hint, 1.0).or_else(|| until_date(hint))))
        .or_else(until_refill)
}

fn in_members(error: Node) -> Option<Duration> {
    let [details, metadata] = error.pick(["details", "metadata"]);
    let named =
        [error, metadata].into_iter().flat_map(|object| WORDS.wait.members.iter().map(move |name| object.get(name)));
    // Gemini's `RetryInfo`, and the headers that OpenRouter passes on in the body.
    let nested = details
        .items()
        .map(|detail| detail.get("retryDelay"))
        .chain([metadata.get("headers").get("X-RateLimit-Reset")]);
    named.chain(nested).find_map(|value| {
        let text = value.text().unwrap_or_else(|| String::from_utf8_lossy(value.raw()));
        number_or_moment(text.trim_end_matches('s'))
    })
}

fn number_or_moment(text: &str) -> Option<Duration> {
    let (number, now) = (text.parse::<f64>().ok()?, Timestamp::now().as_duration().as_secs_f64());
    let wait = match number {
        UNIX_MILLISECONDS.. => number / 1000.0 - now,
        UNIX_SECONDS.. => number - now,
        _ => number,
    };
    Duration::try_from_secs_f64(wait.min(LONGEST_HINT.as_secs_f64())).ok()
}

/// The wait in a message such as "try again in 1m26.4s", "retry after 20 seconds" or "请 30 秒后重试".
fn in_words(message: &str) -> Option<Duration> {
    let message = CHINESE_UNITS.iter().fold(message.to_owned(), |text, (theirs, ours)| text.replace(theirs, ours));
    let message = ["about ", "approximately ", "~", ":"].iter().fold(message, |text, filler| text.replace(filler, ""));
    let is_part = |letter: char| letter.is_ascii_alphanumeric() || matches!(letter, '.' | ' ');
    let after_lead = WORDS.wait.before_duration.iter().filter_map(|lead| Some(message.split_once(lead)?.1));
    let before_tail = WORDS.wait.after_duration.iter().filter_map(|tail| {
        let before = message.split_once(tail)?.0;
        Some(&before[before.trim_end_matches(is_part).len()..])
    });
    after_lead.chain(before_tail).find_map(|text| {
        let words = text.split(|letter| !is_part(letter)).next()?.split_whitespace();
        let words: Vec<_> = words.take(6).map(|word| word.trim_end_matches('.')).collect();
        let bare_seconds = || words[0].parse().ok().filter(|_| words.len() == 1).map(Duration::from_secs);
        let with_unit =
            (1..=words.len()).rev().find_map(|count| humantime::parse_duration(&words[..count].concat()).ok());
        with_unit.or_else(|| words.first().and_then(|_| bare_seconds()))
    })
}

/// The wait until a time such as "will reset at 2026-08-27 21:31:39". With no zone, the shortest likely wait wins.
fn until_reset(message: &str) -> Option<Duration> {
    if !WORDS.wait.reset.any_in(message) {
        return None;
    }
    let message = message.replace('/', "-");
    let (date, rest) = message.match_indices("20").find_map(|(at, _)| {
        let (date, rest) = message[at..].split_at_checked("2026-08-27".len())?;
        date.parse::<jiff::civil::Date>().ok().filter(|_| date.contains('-')).map(|_| (date, rest))
    })?;
    let rest = rest.trim_start_matches([' ', 'a', 't']);
    let zone = rest.trim_start_matches(|letter: char| letter.is_ascii_digit() || matches!(letter, ':' | '.'));
    let moment: DateTime = format!("{date}T{}", rest[..rest.len() - zone.len()].trim_end_matches('.')).parse().ok()?;
    let zone = zone.trim_start_matches([' ', '(']).trim_start_matches("utc+").trim_start_matches("gmt+");
    let hours = |text: &str| {
        let digits = text.chars().take_while(char::is_ascii_digit).take(2).collect::<String>();
        digits.parse::<i8>().ok()
    };
    let stated = match zone.strip_prefix('-') {
        _ if ["z", "utc", "gmt"].iter().any(|name| zone.starts_with(name)) => Some(0),
        Some(west) => hours(west).map(|hours| -hours),
        None => hours(zone.trim_start_matches('+')),
    };
    let stated = stated.and_then(|hours| Offset::from_hours(hours).ok());
    let zones = if stated.is_some() { stated.as_slice() } else { &LIKELY_ZONES };
    let wait =
        |zone: &Offset| Duration::try_from(zone.to_timestamp(moment).ok()?.duration_since(Timestamp::now())).ok();
    zones.iter().filter_map(wait).min()
}
