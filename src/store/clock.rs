//! Wall-clock time, which processes that share a store must agree on.

use jiff::Timestamp;

#[derive(Clone)]
pub enum Clock {
    System,
    #[cfg(test)]
    Simulated(std::sync::Arc<super::testing::SimulatedTime>),
}

impl Clock {
    pub fn now(&self) -> Timestamp {
        match self {
            Self::System => Timestamp::now(),
            #[cfg(test)]
            Self::Simulated(time) => time.now(),
        }
    }

    pub fn millis(&self) -> i64 {
        self.now().as_millisecond()
    }
}
