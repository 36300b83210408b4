//! Tells a limit from refusals that have nothing to do with load, by their share of the calls sent.

/// The share of calls that may be refused without a limit being the cause.
const SHARE: f64 = 0.04;
/// The share once slowing down has proved useless, and the calls without a refusal after which that lapses.
const COMMON_SHARE: f64 = 0.35;
const COMMON_FOR: u32 = 400;
/// How many refusals a lane has credit for at first, can save up for, and can owe.
const FIRST_CREDIT: f64 = 3.0;
const MOST_CREDIT: f64 = 16.0;
const MOST_DEBT: f64 = 2.0;
/// After a refusal that counts, a lane keeps credit for this share of the calls since the one before.
const KEPT_SHARE: f64 = 0.01;
/// Chance seldom picks the same call twice, or two calls in a row, so either costs as much as this many refusals.
const REPEAT_COST: f64 = 4.0;
/// This many newly refused calls above the share show a limit, or fewer if probes keep being refused too.
const PRESSURE_TO_LEARN: f64 = 6.5;
const PRESSURE_WITH_PROBES: f64 = 2.5;

#[derive(Debug)]
pub struct NoiseFilter {
    credit: f64,
    least_credit: f64,
    /// Calls since the last refusal that counted.
    calls: f64,
    /// Leaves out the calls that come back, so that one call which is always refused teaches nothing.
    pressure: f64,
    /// One was excused since the last refusal that counted.
    seen: bool,
    last_call: Option<u64>,
    /// While sporadic refusals are taken to be common, the calls since the last one.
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
            // Calls in flight have earned their credit, but their refusals are yet to be heard.
            (self.credit + COMMON_SHARE).min(MOST_CREDIT + COMMON_SHARE * f64::from(in_flight))
        } else {
            (self.credit + SHARE).min(MOST_CREDIT)
        };
        self.pressure = (self.pressure - SHARE).max(0.0);
    }

    pub fn are_common(&self) -> bool {
        self.since_common.is_some()
    }

    /// Lasts until refusals stop, or one is not excused.
    pub fn expect_many(&mut self) {
        (self.since_common, self.credit, self.seen) = (Some(0), MOST_CREDIT, true);
    }

    /// Whether a refusal can be put down to chance. One that was `expected`, because the lane was trying for more
    /// than the limit that it knows, is believed unless there are sporadic refusals about.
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

    /// Takes in a refusal that was not excused. It `stops` the lane unless that has stopped already.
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
