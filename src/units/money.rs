use std::fmt;
use std::ops::{Add, AddAssign};

const NANOS_PER_USD: u64 = 1_000_000_000;

/// US dollars, counted in billionths. Sums saturate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Money(u64);

impl Money {
    /// `None` unless `usd` is from zero to a billion.
    pub fn from_usd(usd: f64) -> Option<Self> {
        (0.0..=1e9).contains(&usd).then(|| Self((usd * NANOS_PER_USD as f64).round() as u64))
    }

    pub fn from_nanos(nanos: u64) -> Self {
        Self(nanos)
    }

    pub fn usd(self) -> f64 {
        self.0 as f64 / NANOS_PER_USD as f64
    }

    pub fn times(self, factor: f64) -> Self {
        Self((self.0 as f64 * factor).round() as u64)
    }

    pub fn nanos(self) -> u64 {
        self.0
    }

    /// The exact amount in dollars, with no exponent, trailing zeros or currency sign.
    pub fn decimal(self, buffer: &mut [u8; 32]) -> &[u8] {
        let mut digits = itoa::Buffer::new();
        let dollars = digits.format(self.0 / NANOS_PER_USD).as_bytes();
        let point = dollars.len();
        buffer[..point].copy_from_slice(dollars);
        // A leading 1 keeps the fraction's zeros, and the point then takes its place.
        let fraction = digits.format(NANOS_PER_USD + self.0 % NANOS_PER_USD).trim_end_matches('0').as_bytes();
        buffer[point..][..fraction.len()].copy_from_slice(fraction);
        buffer[point] = b'.';
        &buffer[..if fraction.len() > 1 { point + fraction.len() } else { point }]
    }
}

impl Add for Money {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl AddAssign for Money {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl fmt::Display for Money {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&String::from_utf8_lossy(self.decimal(&mut Default::default())))
    }
}

impl serde::Serialize for Money {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(self.usd())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prints_exact_decimals() {
        for text in ["0", "5", "10", "0.0016", "0.000000001", "1234.5", "0.3"] {
            assert_eq!(Money::from_usd(text.parse().unwrap()).unwrap().to_string(), text);
        }
        assert_eq!((Money::from_usd(0.1).unwrap() + Money::from_usd(0.2).unwrap()).to_string(), "0.3");
    }

    #[test]
    fn refuses_what_is_no_amount_and_saturates() {
        for usd in [-0.01, f64::NAN, f64::INFINITY, 1e10] {
            assert_eq!(Money::from_usd(usd), None);
        }
        assert_eq!(Money(u64::MAX) + Money(1), Money(u64::MAX));
    }
}
