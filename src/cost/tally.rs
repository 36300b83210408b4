//! Counts in memory what has not yet been written to the store.

use std::sync::Arc;

use jiff::Timestamp;
use jiff::civil::Date;

use super::Rules;
use super::calendar::Hour;
use crate::store::{Counts, Names, UsageRow};
use crate::units::{Money, Usage};

/// The name recorded in place of new names once a row limit is reached.
pub const OTHER: &str = "(other)";

/// Callers choose agents' and models' names, so both their length and their number are limited.
const MAX_NAME_BYTES: usize = 256;
pub const MAX_ROWS_PER_HOUR: usize = 10_000;

/// Once an outage has left this many rows unwritten, later hours keep only the names that the configuration gives.
const MAX_BACKLOG: usize = 100_000;

#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    pub agent: &'a str,
    /// A name from the configuration.
    pub client: Option<&'a str>,
    pub model: &'a str,
    pub event: Event,
}

/// An amount is `None` where the model's price is unknown.
#[derive(Clone, Copy, Debug)]
pub enum Event {
    Call { usage: Usage, cost: Option<Money> },
    Replay { saved: Option<Money> },
    Compression { tokens: u64, saved: Option<Money> },
}

impl Event {
    fn counts(self) -> Counts {
        let saving = |saved: Option<Money>| Counts {
            saved: saved.unwrap_or_default().nanos(),
            unpriced_savings: saved.is_none().into(),
            ..Counts::default()
        };
        match self {
            Self::Call { usage, cost } => Counts {
                requests: 1,
                input_tokens: usage.input,
                cached_input_tokens: usage.cached_input,
                cache_write_tokens: usage.cache_write.saturating_add(usage.cache_write_1h),
                output_tokens: usage.output,
                cost: cost.unwrap_or_default().nanos(),
                estimated_requests: usage.estimated.into(),
                unpriced_requests: cost.is_none().into(),
                ..Counts::default()
            },
            Self::Replay { saved } => Counts { replays: 1, ..saving(saved) },
            Self::Compression { tokens, saved } => Counts { saved_tokens: tokens, ..saving(saved) },
        }
    }
}

pub struct Tally {
    hour: Hour,
    /// The position in `rows` of each set of names seen this hour.
    positions: foldhash::HashMap<Box<[u8]>, usize>,
    rows: Vec<Row>,
    /// The positions of rows with unwritten counts. It has capacity for every row, so a push never allocates.
    changed: Vec<usize>,
    /// The unwritten rows of earlier hours.
    backlog: Vec<Unwritten>,
    /// Reused by `find`, so that a look-up never allocates.
    key: Vec<u8>,
}

/// A row for the store, with the budgets that it counts toward.
pub struct Unwritten {
    pub date: Date,
    pub parent: Option<Arc<str>>,
    pub row: UsageRow,
}

struct Row {
    names: Arc<Names>,
    parent: Option<Arc<str>>,
    unwritten: Option<Counts>,
}

impl Tally {
    pub fn new(hour: Hour) -> Self {
        Self {
            hour,
            positions: Default::default(),
            rows: Vec::new(),
            changed: Vec::new(),
            backlog: Vec::new(),
            key: Vec::new(),
        }
    }

    pub fn add(&mut self, entry: Entry<'_>, parent: Option<&str>, now: Timestamp, rules: &Rules) {
        if !self.hour.seconds.contains(&now.as_second()) {
            self.begin(Hour::at(now, rules.zone()));
        }
        let is_budgeted = || rules.agents.contains_key(entry.agent);
        let agent = if entry.agent.len() > MAX_NAME_BYTES && is_budgeted() { entry.agent } else { clip(entry.agent) };
        let client = entry.client.unwrap_or_default();
        // A parent's name is not clipped, since callers do not choose it.
        let parent = parent.filter(|parent| *parent != agent).unwrap_or_default();
        let mut names = [agent, client, clip(entry.model), parent];
        let mut position = self.find(names);
        if position.is_none() && (self.rows.len() >= MAX_ROWS_PER_HOUR || self.backlog.len() >= MAX_BACKLOG) {
            // Keep the names that budgets depend on, so that a flood of other names cannot hide their spend.
            names = [if is_budgeted() { agent } else { OTHER }, client, OTHER, parent];
            position = self.find(names);
        }
        let position = position.unwrap_or_else(|| self.insert(names));
        *self.rows[position].unwritten.get_or_insert_with(|| {
            self.changed.push(position);
            Counts::default()
        }) += entry.event.counts();
    }

    /// Closes the current hour.
    pub fn begin(&mut self, hour: Hour) {
        *self = Self { backlog: self.take(), ..Self::new(hour) };
    }

    pub fn take(&mut self) -> Vec<Unwritten> {
        let mut taken = std::mem::take(&mut self.backlog);
        taken.extend(self.changed.drain(..).map(|position| {
            let row = &mut self.rows[position];
            let counts = row.unwritten.take().unwrap_or_default();
            Unwritten {
                date: self.hour.date,
                parent: row.parent.clone(),
                row: UsageRow { hour: self.hour.seconds.start, names: row.names.clone(), counts },
            }
        }));
        taken
    }

    /// Leaves the names' key in `self.key`.
    fn find(&mut self, names: [&str; 4]) -> Option<usize> {
        self.key.clear();
        for name in names {
            self.key.extend_from_slice(name.as_bytes());
            // A safe separator: this byte never occurs in UTF-8.
            self.key.push(0xff);
        }
        self.positions.get(self.key.as_slice()).copied()
    }

    /// Must follow a `find` of the same names, since it reuses the key left in `self.key`.
    fn insert(&mut self, names: [&str; 4]) -> usize {
        let [agent, client, model, parent] = names.map(str::to_owned);
        let parent = (!parent.is_empty()).then(|| parent.into());
        let position = self.rows.len();
        self.positions.insert(self.key.as_slice().into(), position);
        self.rows.push(Row { names: Arc::new(Names { agent, client, model }), parent, unwritten: None });
        self.changed.reserve(self.rows.len() - self.changed.len());
        position
    }
}

fn clip(name: &str) -> &str {
    &name[..name.floor_char_boundary(MAX_NAME_BYTES)]
}
