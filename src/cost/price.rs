//! What one model charges.

use serde::{Deserialize, Deserializer, de};

use crate::units::{Money, Usage};

const MAX_USD_PER_MILLION: f64 = 100_000.0;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "PriceTable")]
pub struct Price {
    rates: Rates,
    /// The rates for the whole of a call that reads more than this many tokens.
    long_context: Option<(u64, Rates)>,
}

/// Each for a million tokens.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Rates {
    input: Money,
    cached_input: Money,
    cache_write: Money,
    cache_write_1h: Money,
    output: Money,
}

impl Price {
    /// The most that a call of this size can cost, whatever the cache does with its input.
    pub fn most(&self, input: u64, output: u64) -> Money {
        let none = Usage { output, ..Usage::default() };
        let usages =
            [Usage { input, ..none }, Usage { cache_write: input, ..none }, Usage { cache_write_1h: input, ..none }];
        usages.iter().map(|usage| self.cost(usage)).max().unwrap_or_default()
    }

    pub fn is_free(&self) -> bool {
        self.most(u64::MAX, u64::MAX) == Money::default()
    }

    /// The cost of one call, to the nearest billionth of a dollar.
    pub fn cost(&self, usage: &Usage) -> Money {
        let rates = match &self.long_context {
            Some((above, rates)) if usage.all_input() > *above => rates,
            _ => &self.rates,
        };
        let charges = [
            (usage.input, rates.input),
            (usage.cached_input, rates.cached_input),
            (usage.cache_write, rates.cache_write),
            (usage.cache_write_1h, rates.cache_write_1h),
            (usage.output, rates.output),
        ];
        let total: u128 = charges.iter().map(|&(tokens, rate)| u128::from(tokens) * u128::from(rate.nanos())).sum();
        Money::from_nanos(u64::try_from((total + 500_000) / 1_000_000).unwrap_or(u64::MAX))
    }
}

/// A price as it is written.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as `{ input = 0.27, output = 0.42 }`")]
struct PriceTable {
    input: Rate,
    cached_input: Option<Rate>,
    cache_write: Option<Rate>,
    cache_write_1h: Option<Rate>,
    output: Option<Rate>,
    long_context: Option<Box<PriceTable>>,
    above: Option<u64>,
}

impl PriceTable {
    /// A rate that is left out is never taken to be free.
    fn rates(&self) -> Rates {
        let cache_write = self.cache_write.unwrap_or(self.input);
        Rates {
            input: self.input.0,
            cached_input: self.cached_input.unwrap_or(self.input).0,
            cache_write: cache_write.0,
            cache_write_1h: self.cache_write_1h.unwrap_or(cache_write).0,
            output: self.output.unwrap_or(self.input).0,
        }
    }
}

impl TryFrom<PriceTable> for Price {
    type Error = &'static str;

    fn try_from(table: PriceTable) -> Result<Self, Self::Error> {
        let long_context = match (table.above, table.long_context.as_deref()) {
            (None, None) => None,
            (None, Some(tier @ PriceTable { above: Some(above), long_context: None, .. })) => {
                Some((*above, tier.rates()))
            }
            _ => {
                return Err(
                    "takes one higher tier, written as `long_context = { above = 200000, input = 6.0, output = 22.5 }`",
                );
            }
        };
        Ok(Self { rates: table.rates(), long_context })
    }
}

#[derive(Clone, Copy)]
struct Rate(Money);

impl<'de> Deserialize<'de> for Rate {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let usd = f64::deserialize(deserializer)?;
        Money::from_usd(usd).filter(|_| usd <= MAX_USD_PER_MILLION).map(Self).ok_or_else(|| {
            de::Error::custom(format!("must be in US dollars per million tokens, from 0 to {MAX_USD_PER_MILLION}"))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cost(price: &str, usage: Usage) -> String {
        toml::from_str::<Price>(price).unwrap().cost(&usage).to_string()
    }

    #[test]
    fn each_kind_of_token_has_its_own_rate() {
        let usage = Usage {
            input: 1,
            cached_input: 10,
            cache_write: 100,
            cache_write_1h: 1000,
            output: 10_000,
            estimated: false,
        };
        assert_eq!(cost("input=1\ncached_input=2\ncache_write=3\ncache_write_1h=4\noutput=5.0", usage), "0.054321");
        assert_eq!(cost("input=1\ncache_write=3", usage), "0.013311");
        assert_eq!(cost("input=0\noutput=0", usage), "0");
    }

    #[test]
    fn a_long_call_pays_the_higher_tier_throughout() {
        let price = "input=1\noutput=2\nlong_context={above=1000,input=2,output=4}";
        assert_eq!(cost(price, Usage { input: 1000, output: 10, ..Usage::default() }), "0.00102");
        assert_eq!(cost(price, Usage { input: 1, cached_input: 1000, output: 10, ..Usage::default() }), "0.002042");
    }

    #[test]
    fn absurd_counts_saturate() {
        let usage = Usage { input: u64::MAX, output: u64::MAX, ..Usage::default() };
        assert_eq!(cost("input=100000", usage), Money::from_nanos(u64::MAX).to_string());
    }

    #[test]
    fn mistakes_are_named() {
        for (price, expected) in [
            ("input=-1", "per million tokens"),
            ("input=nan", "per million tokens"),
            ("input=1\noutput=1e9", "per million tokens"),
            ("input=1\noutptu=2", "unknown field `outptu`"),
            ("output=2", "missing field `input`"),
            ("input=1\nabove=5", "long_context"),
            ("input=1\nlong_context={input=2}", "above"),
        ] {
            let message = toml::from_str::<Price>(price).unwrap_err().message().to_owned();
            assert!(message.contains(expected), "{price}: {message}");
        }
    }
}
