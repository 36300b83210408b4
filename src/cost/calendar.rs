//! Hours, days and months in the configured time zone.

use std::ops::Range;

use jiff::Timestamp;
use jiff::civil::{Date, Time};
use jiff::tz::TimeZone;

const HOUR: i64 = 3_600;

/// An hour on the local clock, so that it lies within one day even in a zone that is offset by half an hour.
#[derive(Clone)]
pub struct Hour {
    /// The hour's span, in seconds since 1970.
    pub seconds: Range<i64>,
    pub date: Date,
}

impl Hour {
    pub fn at(now: Timestamp, zone: &TimeZone) -> Self {
        let start = now.as_second() - (now.as_second() + i64::from(zone.to_offset(now).seconds())).rem_euclid(HOUR);
        Self { seconds: start..start + HOUR, date: zone.to_datetime(now).date() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Period {
    Daily,
    Monthly,
}

impl Period {
    pub const BOTH: [Self; 2] = [Self::Daily, Self::Monthly];

    pub fn name(self) -> &'static str {
        match self {
            Self::Daily => "daily",
            Self::Monthly => "monthly",
        }
    }

    /// The store's key for the period that contains `date`.
    pub fn label(self, date: Date) -> String {
        match self {
            Self::Daily => date.to_string(),
            Self::Monthly => date.strftime("%Y-%m").to_string(),
        }
    }

    pub fn last_day(self, date: Date) -> Date {
        match self {
            Self::Daily => date,
            Self::Monthly => date.last_of_month(),
        }
    }
}

pub fn date_of(second: i64, zone: &TimeZone) -> Date {
    Timestamp::from_second(second).map_or(Date::MAX, |time| zone.to_datetime(time).date())
}

/// The Unix seconds from the start of `from` to the end of `to`. A missing or out-of-range date leaves that end open.
pub fn seconds_of(from: Option<Date>, to: Option<Date>, zone: &TimeZone) -> Range<i64> {
    const FAR: i64 = 1 << 40;
    let start_of = |date: Date| {
        let start = zone.to_timestamp(date.to_datetime(Time::midnight()));
        start.map_or(if date.year() < 0 { -FAR } else { FAR }, Timestamp::as_second)
    };
    from.map_or(-FAR, start_of)..to.and_then(|to| to.tomorrow().ok()).map_or(FAR, start_of)
}
