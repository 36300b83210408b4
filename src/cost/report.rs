//! The ledger, summed by agent, client, model or day, or by two of them.

use std::collections::HashMap;

use jiff::civil::Date;
use serde::Serialize;

use super::tally::OTHER;
use super::{Currency, Rules, calendar};
use crate::store::{Counts, Store, StoreError};
use crate::units::Money;

/// Past this many rows, further names are summed in one `(other)` row.
const MAX_ROWS: usize = 100_000;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum By {
    Agent,
    Client,
    Model,
    Day,
}

impl By {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Agent => "agent",
            Self::Client => "client",
            Self::Model => "model",
            Self::Day => "day",
        }
    }
}

/// What each row stands for, as in `agent` or `agent,model`.
#[derive(Clone, Copy, Debug, serde::Deserialize)]
#[serde(try_from = "String")]
pub struct Grouping(By, Option<By>);

impl Grouping {
    pub(super) fn iter(self) -> impl Iterator<Item = By> {
        std::iter::once(self.0).chain(self.1)
    }
}

impl From<By> for Grouping {
    fn from(by: By) -> Self {
        Self(by, None)
    }
}

impl std::str::FromStr for Grouping {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut names = text.split(',').map(|name| <By as clap::ValueEnum>::from_str(name.trim(), true).ok());
        match [names.next(), names.next(), names.next()] {
            [Some(Some(first)), None, None] => Ok(Self(first, None)),
            [Some(Some(first)), Some(Some(second)), None] if first != second => Ok(Self(first, Some(second))),
            _ => Err("group by one or two of agent, client, model and day, as in `agent,model`"),
        }
    }
}

impl TryFrom<String> for Grouping {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

/// Both dates are included, and are days in the configured time zone.
#[derive(Clone, Copy, Debug)]
pub struct Query {
    pub by: Grouping,
    pub from: Option<Date>,
    pub to: Option<Date>,
}

#[derive(Debug, Serialize)]
pub struct Report {
    /// Sorted by day if grouped by day, then by cost, highest first.
    pub rows: Vec<Row>,
    pub currency: Option<Currency>,
    #[serde(skip)]
    pub(super) by: Grouping,
    #[serde(skip)]
    pub(super) total: Row,
}

#[derive(Debug, Serialize)]
pub struct Row {
    #[serde(flatten)]
    pub group: Group,
    /// Upstream calls.
    pub requests: u64,
    /// Everything that the model read, cache reads and writes included.
    pub input_tokens: u64,
    pub output_tokens: u64,
    /// `None` if no request had a price. Otherwise it leaves out the unpriced ones.
    pub cost_usd: Option<Money>,
    /// Present where a currency is set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost_local: Option<Option<f64>>,
    pub cached_input_tokens: u64,
    pub cache_write_tokens: u64,
    pub estimated_requests: u64,
    pub unpriced_requests: u64,
    pub replays: u64,
    pub saved_tokens: u64,
    pub saved_usd: Option<Money>,
}

#[derive(Debug)]
pub struct Group {
    by: Grouping,
    /// One name for each field of the grouping. The client is `None` for calls that had none.
    pub names: Vec<Option<String>>,
}

impl Serialize for Group {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.by.iter().map(By::name).zip(&self.names))
    }
}

impl Report {
    pub(super) async fn read(store: &Store, query: &Query, rules: &Rules) -> Result<Self, StoreError> {
        let mut hours = calendar::seconds_of(query.from, query.to, rules.zone());
        let mut groups: HashMap<Vec<String>, Counts> = HashMap::new();
        loop {
            let page = store.usage(hours.clone()).await?;
            let Some(last_hour) = page.iter().map(|row| row.hour).max() else { break };
            hours.start = last_hour + 1;
            for row in page {
                let name = |by| match by {
                    By::Agent => row.names.agent.clone(),
                    By::Client => row.names.client.clone(),
                    By::Model => row.names.model.clone(),
                    By::Day => calendar::date_of(row.hour, rules.zone()).to_string(),
                };
                let mut names: Vec<_> = query.by.iter().map(name).collect();
                if groups.len() >= MAX_ROWS && !groups.contains_key(&names) {
                    names.fill(OTHER.into());
                }
                *groups.entry(names).or_default() += row.counts;
            }
            tokio::task::yield_now().await;
        }
        Ok(Self::new(query.by, groups.into_iter().collect(), rules.currency.clone()))
    }

    fn new(by: Grouping, mut groups: Vec<(Vec<String>, Counts)>, currency: Option<Currency>) -> Self {
        let day = by.iter().position(|by| by == By::Day);
        groups.sort_by_cached_key(|(names, counts)| {
            (day.map(|at| names[at].clone()), std::cmp::Reverse(counts.cost), names.clone())
        });
        let mut total = Counts::default();
        groups.iter().for_each(|(_, counts)| total += *counts);
        let row = |(names, counts): (Vec<String>, Counts)| {
            let name = |(by, name): (By, String)| Some(name).filter(|name| by != By::Client || !name.is_empty());
            Row::new(Group { by, names: by.iter().zip(names).map(name).collect() }, counts, currency.as_ref())
        };
        let total = row((vec!["total".into(), " ".into()], total));
        Self { rows: groups.into_iter().map(row).collect(), total, by, currency }
    }
}

impl Row {
    fn new(group: Group, counts: Counts, currency: Option<&Currency>) -> Self {
        // A sum of nothing but unknown amounts is unknown, not zero.
        let known = |amount, unpriced| (amount > 0 || unpriced == 0).then_some(Money::from_nanos(amount));
        let cost_usd = known(counts.cost, counts.unpriced_requests);
        let convert = |currency: &Currency| cost_usd.map(|cost| (cost.nanos() as f64 * currency.per_usd).round() / 1e9);
        Self {
            group,
            requests: counts.requests,
            input_tokens: counts
                .input_tokens
                .saturating_add(counts.cached_input_tokens)
                .saturating_add(counts.cache_write_tokens),
            output_tokens: counts.output_tokens,
            cost_usd,
            cost_local: currency.map(convert),
            cached_input_tokens: counts.cached_input_tokens,
            cache_write_tokens: counts.cache_write_tokens,
            estimated_requests: counts.estimated_requests,
            unpriced_requests: counts.unpriced_requests,
            replays: counts.replays,
            saved_tokens: counts.saved_tokens,
            saved_usd: known(counts.saved, counts.unpriced_savings),
        }
    }
}
