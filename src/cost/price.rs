//! What one model charges.

use serde::{Deserialize, Deserializer, de};

use crate::units::{Money, Tier, Usage};

const MAX_RATE: f64 = 100_000.0;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "PriceTable")]
pub struct Price {
    rates: Rates,
    /// Input-token thresholds in rising order, each with the rates for the whole of a call that exceeds it.
    long_context: Vec<(u64, Rates)>,
    tiers: Tiers,
    /// The search fees, per thousand searches.
    web_search: Option<Money>,
    file_search: Option<Money>,
    /// The currency that the price was written in. `None` once the amounts are in dollars.
    currency: Option<String>,
    /// Whether the user set this price, in which case it overrides a cost that the upstream reports.
    pub is_configured: bool,
}

/// Multipliers on the token cost, for each service tier and for regional processing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct Tiers {
    flex: Option<Factor>,
    priority: Option<Factor>,
    ultrafast: Option<Factor>,
    regional: Option<Factor>,
}

/// Prices per million tokens.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Rates {
    input: Money,
    cached_input: Money,
    cache_write: Money,
    cache_write_1h: Money,
    output: Money,
}

impl Price {
    pub fn currency(&self) -> Option<&str> {
        self.currency.as_deref()
    }

    /// Converts the price to dollars, at `per_usd` units of its currency to the dollar.
    pub fn in_dollars(&self, per_usd: f64) -> Self {
        let convert = |amount: Money| amount.times(1.0 / per_usd);
        let rates = |rates: &Rates| Rates {
            input: convert(rates.input),
            cached_input: convert(rates.cached_input),
            cache_write: convert(rates.cache_write),
            cache_write_1h: convert(rates.cache_write_1h),
            output: convert(rates.output),
        };
        Self {
            rates: rates(&self.rates),
            long_context: self.long_context.iter().map(|(above, tier)| (*above, rates(tier))).collect(),
            web_search: self.web_search.map(convert),
            file_search: self.file_search.map(convert),
            currency: None,
            ..*self
        }
    }

    /// A user's price, with the fees and multipliers that it leaves out taken from the `listed` one.
    pub(super) fn configured_over(self, listed: Option<&Self>) -> Self {
        let Some(listed) = listed.filter(|_| !self.is_free()) else { return Self { is_configured: true, ..self } };
        Self {
            tiers: if self.tiers == Tiers::default() { listed.tiers } else { self.tiers },
            web_search: self.web_search.or(listed.web_search),
            file_search: self.file_search.or(listed.file_search),
            is_configured: true,
            ..self
        }
    }

    /// The most that the tokens of a call of this size can cost, whatever the cache does with its input.
    pub fn most(&self, input: u64, output: u64, tier: Tier) -> Money {
        // A request for the cheaper flex tier may be served at the standard price.
        let none = Usage { output, tier: if tier == Tier::Flex { Tier::Standard } else { tier }, ..Usage::default() };
        let usages =
            [Usage { input, ..none }, Usage { cache_write: input, ..none }, Usage { cache_write_1h: input, ..none }];
        usages.iter().map(|usage| self.cost(usage)).max().unwrap_or_default()
    }

    pub fn is_free(&self) -> bool {
        self.most(u64::MAX, u64::MAX, Tier::Standard) == Money::default()
    }

    pub fn fees(&self, web_searches: u64, file_searches: u64) -> Money {
        let fee = |rate: Option<Money>, count: u64| rate.unwrap_or_default().times(count as f64 / 1000.0);
        fee(self.web_search, web_searches) + fee(self.file_search, file_searches)
    }

    /// The cost of one call's tokens, to the nearest billionth of a dollar.
    pub fn cost(&self, usage: &Usage) -> Money {
        let long = self.long_context.iter().rfind(|(above, _)| usage.all_input() > *above);
        let rates = long.map_or(&self.rates, |(_, rates)| rates);
        let charges = [
            (usage.input, rates.input),
            (usage.cached_input, rates.cached_input),
            (usage.cache_write, rates.cache_write),
            (usage.cache_write_1h, rates.cache_write_1h),
            (usage.output, rates.output),
        ];
        let total: u128 = charges.iter().map(|&(tokens, rate)| u128::from(tokens) * u128::from(rate.nanos())).sum();
        let cost = Money::from_nanos(u64::try_from((total + 500_000) / 1_000_000).unwrap_or(u64::MAX));
        let for_tier = match usage.tier {
            Tier::Standard => None,
            Tier::Flex => self.tiers.flex,
            Tier::Priority => self.tiers.priority,
            Tier::Ultrafast => self.tiers.ultrafast,
        };
        let factors = for_tier.into_iter().chain(self.tiers.regional.filter(|_| usage.is_regional));
        factors.fold(cost, |cost, Factor(factor)| cost.times(factor))
    }
}

/// A price as written in TOML.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as `{ input = 0.27, output = 0.42 }`")]
struct PriceTable {
    input: Rate,
    cached_input: Option<Rate>,
    cache_write: Option<Rate>,
    cache_write_1h: Option<Rate>,
    output: Option<Rate>,
    #[serde(default)]
    long_context: Vec<PriceTable>,
    above: Option<u64>,
    #[serde(default)]
    tiers: Tiers,
    web_search: Option<Rate>,
    file_search: Option<Rate>,
    currency: Option<String>,
}

impl PriceTable {
    /// A missing rate defaults to another rate, never to zero.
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
        let step = |step: &PriceTable| Some((step.above.filter(|_| step.long_context.is_empty())?, step.rates()));
        let steps: Option<Vec<_>> = table.long_context.iter().map(step).collect();
        let mut long_context = steps.filter(|_| table.above.is_none()).ok_or(
            "takes higher rates as `long_context = { above = 200000, input = 6.0, output = 22.5 }`, or a list of those",
        )?;
        if table.long_context.iter().any(|step| step.currency.is_some() && step.currency != table.currency) {
            return Err("has one `currency` for all its rates; write it beside the first `input`");
        }
        long_context.sort_by_key(|(above, _)| *above);
        Ok(Self {
            rates: table.rates(),
            long_context,
            tiers: table.tiers,
            web_search: table.web_search.map(|rate| rate.0),
            file_search: table.file_search.map(|rate| rate.0),
            currency: table.currency,
            is_configured: false,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "f64")]
struct Factor(f64);

impl TryFrom<f64> for Factor {
    type Error = &'static str;

    fn try_from(factor: f64) -> Result<Self, Self::Error> {
        (0.0..=100.0).contains(&factor).then_some(Self(factor)).ok_or("must be a multiplier from 0 to 100, such as 2")
    }
}

#[derive(Clone, Copy)]
struct Rate(Money);

impl<'de> Deserialize<'de> for Rate {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let usd = f64::deserialize(deserializer)?;
        Money::from_usd(usd).filter(|_| usd <= MAX_RATE).map(Self).ok_or_else(|| {
            de::Error::custom(format!(
                "must be a price per million tokens, or per thousand searches, from 0 to {MAX_RATE}"
            ))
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
            ..Usage::default()
        };
        assert_eq!(cost("input=1\ncached_input=2\ncache_write=3\ncache_write_1h=4\noutput=5.0", usage), "0.054321");
        assert_eq!(cost("input=1\ncache_write=3", usage), "0.013311");
        assert_eq!(cost("input=0\noutput=0", usage), "0");
    }

    #[test]
    fn a_long_call_pays_the_higher_tier_throughout() {
        let price = "input=1\noutput=2\nlong_context=[{above=5000,input=9},{above=1000,input=2,output=4}]";
        assert_eq!(cost(price, Usage { input: 1000, output: 10, ..Usage::default() }), "0.00102");
        assert_eq!(cost(price, Usage { input: 1, cached_input: 1000, output: 10, ..Usage::default() }), "0.002042");
        assert_eq!(cost(price, Usage { input: 10_000, ..Usage::default() }), "0.09");
    }

    #[test]
    fn a_tier_and_a_region_multiply_the_tokens_cost() {
        let (price, usage) =
            ("input=10\ntiers={flex=0.5,priority=2,regional=1.1}", Usage { input: 1_000_000, ..Usage::default() });
        assert_eq!(cost(price, Usage { tier: Tier::Flex, ..usage }), "5");
        assert_eq!(cost(price, Usage { tier: Tier::Priority, is_regional: true, ..usage }), "22");
        assert_eq!(cost(price, Usage { tier: Tier::Ultrafast, ..usage }), "10");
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
            ("input=1\nlong_context=[{input=2}]", "above"),
        ] {
            let message = toml::from_str::<Price>(price).unwrap_err().message().to_owned();
            assert!(message.contains(expected), "{price}: {message}");
        }
    }
}
