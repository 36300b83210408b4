//! One tool call, with the guard's verdict on it.

use crate::dialect::tools;

/// A call as it should reach the caller.
pub struct Reviewed {
    pub namespace: String,
    pub name: String,
    pub arguments: String,
    pub state: State,
}

impl Reviewed {
    pub fn tool(&self) -> String {
        tools::qualified(&self.namespace, &self.name)
    }

    pub fn is_invalid(&self) -> bool {
        matches!(self.state, State::Invalid(_))
    }
}

#[derive(PartialEq, Eq)]
pub enum State {
    Valid,
    Repaired,
    Reasked,
    Invalid(String),
}
