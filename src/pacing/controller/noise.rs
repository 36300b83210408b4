//! Distinguishes a real limit from random refusals, by the share of calls refused.

/// The share of calls that may be refused without a limit being the cause.
const SHARE: f64 = 0.04;
/// The share allowed once slowing down has not helped, and how many calls without a refusal end that state.
const COMMON_SHARE: f64 = 0.35;
const COMMON_FOR: u32 = 400;
/// A lane's initial credit, maximum credit and maximum debt, in refusals.
const FIRST_CREDIT: f64 = 3.0;
const MOST_CREDIT: f64 = 16.0;
const MOST_DEBT: f64 = 2.0;
/// After a real refusal, a lane keeps credit in proportion to the calls since the previous one, at this rate.
const KEPT_SHARE: f64 = 0.01;
/// Random refusals seldom hit one call twice, or two calls in a row, so either costs this many refusals.
const REPEAT_COST: f64 = 4.0;
/// How many first-time refusals beyond `SHARE` indicate a limit: normally, and when probes keep being refused too.
const PRESSURE_TO_LEARN: f64 = 6.5;
const PRESSURE_WITH_PROBES: f64 = 2.5;

#[derive(Debug)]
pub struct NoiseFilter {
    credit: f64,
    least_credit: f64,
    /// Calls since the last refusal that counted.
    calls: f64,
    /// Evidence of a limit. Excludes retries, so that one call which is always refused cannot set a limit.
    pressure: f64,
    /// Whether a refusal was treated as random since the last one that counted.
    seen: bool,
    last_call: Option<u64>,
    /// Calls since the last random refusal. `None` unless random refusals are treated as common.
    since_common: Option<u32>,
}

impl Default for NoiseFilter {
    fn default() -> Self {
        Self {
            credit: FIRST_CREDIT,
            least_credit: 0.0,
            calls: 0.0,
            pressure: 0.0,
            seen: false,
            last_call: None,
            since_common: None,
        }
    }
}

impl NoiseFilter {
    pub fn send(&mut self, in_flight: u32) {
        self.calls += 1.0;
        self.since_common =
            self.since_common.map(|calls| calls + 1).filter(|calls| calls.saturating_sub(in_flight) < COMMON_FOR);
        self.credit = if self.are_common() {
            // Calls in flight have earned credit, but their refusals have not arrived yet.
            (self.credit + COMMON_SHARE).min(MOST_CREDIT + COMMON_SHARE * f64::from(in_flight))
        } else {
            (self.credit + SHARE).min(MOST_CREDIT)
        };
        self.pressure = (self.pressure - SHARE).max(0.0);
    }

    pub fn are_common(&self) -> bool {
        self.since_common.is_some()
    }

    /// Treats random refusals as common, until they stop or one is not judged random.
    pub fn expect_many(&mut self) {
        (self.since_common, self.credit, self.seen) = (Some(0), MOST_CREDIT, true);
    }

    /// Whether a refusal can be treated as random. One that was `expected`, because the lane was probing above its
    /// known limit, counts as real unless random refusals were seen recently.
    pub fn excuse(&mut self, call: u64, first_time: bool, expected: bool) -> bool {
        let follows_another = self.last_call.replace(call).is_some_and(|last| last.abs_diff(call) == 1);
        let cost = if self.are_common() || (first_time && !follows_another) { 1.0 } else { REPEAT_COST };
        let excused = self.credit >= cost && (self.seen || !expected);
        if excused {
            self.charge(cost, first_time);
            self.seen = true;
            self.since_common = self.since_common.and(Some(0));
        }
        excused
    }

    /// Records a refusal that was not random. `stops` is true if it pauses a lane that was running.
    pub fn count(&mut self, first_time: bool, stops: bool) {
        if self.since_common.take().is_some() {
            self.calls = 0.0;
        }
        if stops {
            self.least_credit = (std::mem::take(&mut self.calls) * KEPT_SHARE - MOST_DEBT).min(MOST_CREDIT / 2.0);
        }
        self.charge(1.0, first_time);
        self.credit = self.credit.max(self.least_credit);
        self.seen = false;
    }

    fn charge(&mut self, cost: f64, first_time: bool) {
        self.credit -= cost;
        self.pressure = (self.pressure + f64::from(u8::from(first_time))).min(PRESSURE_TO_LEARN + 1.0);
    }

    pub fn show_a_limit(&self, share_refused: f64, probes_refused: bool) -> bool {
        share_refused > SHARE && self.pressure > if probes_refused { PRESSURE_WITH_PROBES } else { PRESSURE_TO_LEARN }
    }
}
