//! Orders the calls that wait for one caller's key, or for the pool: by priority, then round-robin by agent, then by
//! ticket. Each model and pinned key has its own line, so that a blocked line does not block others.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::task::Waker;

use super::key::{MAX_MODELS, OTHER_MODELS};
use super::keyring::Choice;
use super::{Estimate, KeyId, Priority, Seconds, Ticket};

/// How many calls may pass one that waits for tokens, before it goes ahead of every priority.
const MAX_OVERTAKEN: u32 = 16;

pub type WaiterId = u64;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LineId {
    pub pinned: Option<KeyId>,
    pub model: Arc<str>,
}

#[derive(Debug)]
pub struct Waiter {
    pub ticket: Ticket,
    pub line: LineId,
    pub agent: Arc<str>,
    pub priority: Priority,
    pub choice: Choice,
    pub tokens: Estimate,
    pub deadline: Seconds,
    pub waker: Option<Waker>,
}

/// One agent at one priority, over all lines.
struct Agent {
    /// When the agent arrived or was last served. The agent with the earliest turn goes next.
    turn: Ticket,
    waiting: usize,
}

/// One agent's calls in one line at one priority.
struct Flow {
    /// Its position in `Class::order`, which goes stale when the agent is served in another line.
    listed: Ticket,
    calls: BTreeSet<(Ticket, WaiterId)>,
}

/// The calls of one priority in one line.
#[derive(Default)]
struct Class {
    flows: HashMap<Arc<str>, Flow>,
    order: BTreeSet<(Ticket, Arc<str>)>,
}

#[derive(Default)]
struct Line {
    classes: [Class; 3],
    /// Stored as float bits, which sort in the same order as the times.
    deadlines: BTreeSet<(u64, WaiterId)>,
    /// The call that waits for tokens, and the count of served calls when it began waiting.
    token_waiter: Option<(WaiterId, u64)>,
}

#[derive(Default)]
pub struct Queue {
    waiters: BTreeMap<WaiterId, Waiter>,
    lines: HashMap<LineId, Line>,
    agents: [HashMap<Arc<str>, Agent>; 3],
    served: u64,
}

/// Orders calls of equal rank: by their agent's turn, then by their own arrival.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Position {
    turn: Ticket,
    ticket: Ticket,
    id: WaiterId,
}

impl Class {
    fn relist(&mut self, agent: &Arc<str>, turn: Ticket) {
        if let Some(flow) = self.flows.get_mut(agent) {
            self.order.remove(&(flow.listed, Arc::clone(agent)));
            self.order.insert((turn, Arc::clone(agent)));
            flow.listed = turn;
        }
    }

    fn head(&mut self, agents: &HashMap<Arc<str>, Agent>) -> Option<Position> {
        loop {
            let (listed, agent) = self.order.first()?;
            let turn = agents.get(agent)?.turn;
            if turn == *listed {
                let (ticket, id) = self.flows.get(agent)?.calls.first()?;
                return Some(Position { turn, ticket: *ticket, id: *id });
            }
            self.relist(&Arc::clone(agent), turn);
        }
    }
}

impl Queue {
    pub fn is_empty(&self) -> bool {
        self.waiters.is_empty()
    }

    pub fn get_mut(&mut self, id: WaiterId) -> Option<&mut Waiter> {
        self.waiters.get_mut(&id)
    }

    pub fn newest(&self) -> Option<WaiterId> {
        self.waiters.last_key_value().map(|(id, _)| *id)
    }

    pub fn wakers(&self) -> impl Iterator<Item = &Waker> {
        self.waiters.values().filter_map(|waiter| waiter.waker.as_ref())
    }

    pub fn waiting_in(&self, line: &LineId) -> usize {
        self.lines.get(line).map_or(0, |line| line.deadlines.len())
    }

    /// A call that is `returning` from a refusal gives its agent back the turn that it used.
    pub fn insert(&mut self, id: WaiterId, mut waiter: Waiter, returning: bool) {
        if self.lines.len() >= MAX_MODELS && !self.lines.contains_key(&waiter.line) {
            waiter.line.model = OTHER_MODELS.into();
        }
        let agents = &mut self.agents[waiter.priority as usize];
        let agent = agents.entry(Arc::clone(&waiter.agent)).or_insert(Agent { turn: waiter.ticket, waiting: 0 });
        agent.waiting += 1;
        if returning {
            agent.turn = agent.turn.min(waiter.ticket);
        }
        let line = self.lines.entry(waiter.line.clone()).or_default();
        line.deadlines.insert((waiter.deadline.to_bits(), id));
        let class = &mut line.classes[waiter.priority as usize];
        let flow = class.flows.entry(Arc::clone(&waiter.agent));
        flow.or_insert_with(|| Flow { listed: agent.turn, calls: BTreeSet::new() }).calls.insert((waiter.ticket, id));
        class.relist(&waiter.agent, agent.turn);
        self.waiters.insert(id, waiter);
    }

    pub fn remove(&mut self, id: WaiterId) -> Option<Waiter> {
        let waiter = self.waiters.remove(&id)?;
        let agents = &mut self.agents[waiter.priority as usize];
        let agent = agents.get_mut(&waiter.agent)?;
        agent.waiting -= 1;
        if agent.waiting == 0 {
            agents.remove(&waiter.agent);
        }
        let line = self.lines.get_mut(&waiter.line)?;
        line.deadlines.remove(&(waiter.deadline.to_bits(), id));
        line.token_waiter.take_if(|(token_waiter, _)| *token_waiter == id);
        let class = &mut line.classes[waiter.priority as usize];
        let flow = class.flows.get_mut(&waiter.agent)?;
        flow.calls.remove(&(waiter.ticket, id));
        if flow.calls.is_empty() {
            class.order.remove(&(flow.listed, Arc::clone(&waiter.agent)));
            class.flows.remove(&waiter.agent);
        }
        if line.deadlines.is_empty() {
            self.lines.remove(&waiter.line);
        }
        Some(waiter)
    }

    /// Removes a call that has been let through, and sends its agent to the back.
    pub fn serve(&mut self, id: WaiterId) -> Option<Waiter> {
        let waiter = self.remove(id)?;
        self.served += 1;
        if let Some(agent) = self.agents[waiter.priority as usize].get_mut(&waiter.agent) {
            agent.turn = Ticket::next();
        }
        Some(waiter)
    }

    /// The first call of every line, in serving order.
    pub fn heads(&mut self) -> Vec<WaiterId> {
        // Of 16 turns, high priority has first claim on 12, normal on 3 and low on 1.
        let preference = match self.served % 16 {
            15 => [Priority::Low, Priority::High, Priority::Normal],
            3 | 7 | 11 => [Priority::Normal, Priority::High, Priority::Low],
            _ => [Priority::High, Priority::Normal, Priority::Low],
        };
        // Rank 0 is for a call that was overtaken too often; of those, the one that began to wait first leads.
        let head = |line: &mut Line| match line.token_waiter {
            Some((id, since)) if self.served - since >= u64::from(MAX_OVERTAKEN) => {
                Some((0, Position { turn: Ticket(since), ticket: Ticket(0), id }))
            }
            _ => (1..).zip(preference).find_map(|(rank, priority)| {
                Some((rank, line.classes[priority as usize].head(&self.agents[priority as usize])?))
            }),
        };
        let mut heads: Vec<_> = self.lines.values_mut().filter_map(head).collect();
        heads.sort_unstable();
        heads.into_iter().map(|(_, position)| position.id).collect()
    }

    pub fn waits_for_tokens(&mut self, id: WaiterId) {
        if let Some(line) = self.waiters.get(&id).and_then(|waiter| self.lines.get_mut(&waiter.line)) {
            line.token_waiter.get_or_insert((id, self.served));
        }
    }

    /// A call in this line whose deadline comes before `moment`.
    pub fn due_before(&self, line: &LineId, moment: Seconds) -> Option<WaiterId> {
        let (deadline, id) = self.lines.get(line)?.deadlines.first()?;
        (f64::from_bits(*deadline) < moment).then_some(*id)
    }

    /// How many calls are certain to be served before this newly arrived one.
    pub fn ahead_of(&self, id: WaiterId) -> usize {
        let count = || {
            let waiter = self.waiters.get(&id)?;
            let class = &self.lines.get(&waiter.line)?.classes[waiter.priority as usize];
            let flow = class.flows.get(&waiter.agent)?;
            let is_last = flow.calls.last()?.1 == id;
            is_last.then(|| flow.calls.len() - 1 + class.flows.len() - 1)
        };
        count().unwrap_or(0)
    }
}
