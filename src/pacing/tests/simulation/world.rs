//! A discrete-event simulation of callers, the real scheduler, a network and a provider.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Poll, Wake, Waker};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::provider::{Hint, Limit, Provider};
use crate::pacing::key::Grant;
use crate::pacing::keyring::Choice;
use crate::pacing::scheduler::{Attempt, Call, Entry, Place, Scheduler};
use crate::pacing::tests::unlimited;
use crate::pacing::{Estimate, Feedback, NEVER, Priority, Seconds, Ticket};

const CHOICE: Choice = Choice::Own([1; 16]);
const STALL_EVERY: Seconds = 0.37;

#[derive(Clone, Copy, Debug)]
pub struct Scenario {
    pub limit: Limit,
    /// The limit that takes over, and when.
    pub change: (Seconds, Limit),
    pub hint: Hint,
    /// A reply takes 0.5 to 1.5 times this long, and arrives all at once at the end.
    pub reply: Seconds,
    /// The network delay in each direction, plus up to 25 % jitter.
    pub network: Seconds,
    /// Calls a second, at random moments.
    pub demand: f64,
    /// How many of them arrive together.
    pub clump: u32,
    /// Calls at the very start, and how often they come again.
    pub volley: usize,
    pub volley_every: Seconds,
    /// Simulates a busy machine that stalls for this long, about three times a second.
    pub stall: Seconds,
    /// Calls a second from another program, which takes no notice of refusals.
    pub rival: f64,
    /// The share of calls refused for no reason.
    pub noise: f64,
    /// The first call after this moment is refused for no reason.
    pub sporadic_at: Seconds,
    /// The run ends with the period that is measured.
    pub measured: (Seconds, Seconds),
}

/// What happened in the measured period.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub arrived: f64,
    pub accepted: f64,
    pub refused: f64,
    pub rival_accepted: f64,
    /// Total and longest time from arrival to the accepted attempt.
    pub waited: Seconds,
    pub longest_wait: Seconds,
    /// The learned rate and concurrency at the end.
    pub learned: (Option<f64>, Option<u32>),
}

enum Event {
    Arrive,
    Volley,
    Return(Ticket),
    Alarm(Ticket),
    Reach(Ticket, Box<Grant>),
    Hear(Ticket, Box<Grant>, Feedback),
    RivalArrives,
    ProviderFinishes,
}

struct Caller {
    arrived_at: Seconds,
    place: Option<Place>,
    alarm_at: Seconds,
    waker: Waker,
}

struct Bell(Ticket, Arc<Mutex<Vec<Ticket>>>);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.1.lock().push(self.0);
    }
}

struct World {
    scenario: Scenario,
    scheduler: Scheduler,
    provider: Provider,
    random: fastrand::Rng,
    now: Seconds,
    /// Ordered by time (as float bits, which sort the same way), then by insertion.
    events: BTreeMap<(u64, u64), Event>,
    planned: u64,
    /// Those that the provider has yet to accept.
    callers: FxHashMap<Ticket, Caller>,
    woken: Arc<Mutex<Vec<Ticket>>>,
    tally: Tally,
}

impl Scenario {
    pub fn run(self, seed: u64) -> Tally {
        // The scheduler seeds its jitter from the thread's generator.
        fastrand::seed(seed);
        let mut random = fastrand::Rng::new();
        let world = World {
            scenario: self,
            scheduler: Scheduler::new(unlimited(), Vec::new()),
            provider: Provider::new(random.f64()),
            random,
            now: 0.0,
            events: BTreeMap::new(),
            planned: 0,
            callers: FxHashMap::default(),
            woken: Arc::default(),
            tally: Tally::default(),
        };
        world.run()
    }
}

impl World {
    fn run(mut self) -> Tally {
        let (from, until) = self.scenario.measured;
        self.handle(Event::Volley);
        self.plan_arrival();
        self.plan_at_random(self.scenario.rival, Event::RivalArrives);
        while let Some(((at, _), event)) = self.events.pop_first().filter(|((at, _), _)| *at < until.to_bits()) {
            if self.now < from && f64::from_bits(at) >= from {
                self.tally = Tally::default();
            }
            self.now = f64::from_bits(at);
            self.handle(event);
            while let Some(ticket) = { self.woken.lock().pop() } {
                self.poll(ticket);
            }
        }
        let lane = self.scheduler.snapshot(until).lanes.pop();
        Tally { learned: lane.map_or((None, None), |it| (it.learned_per_second, it.learned_concurrency)), ..self.tally }
    }

    fn plan(&mut self, at: Seconds, event: Event) {
        let at = at + (self.scenario.stall - at % STALL_EVERY).max(0.0);
        self.planned += 1;
        self.events.insert((at.to_bits(), self.planned), event);
    }

    fn plan_at_random(&mut self, per_second: f64, event: Event) {
        let gap = -(1.0 - self.random.f64()).ln() / per_second;
        self.plan(self.now + gap, event);
    }

    fn plan_arrival(&mut self) {
        self.plan_at_random(self.scenario.demand / f64::from(self.scenario.clump), Event::Arrive);
    }

    /// Timers fire on the next whole millisecond, as tokio's do.
    fn plan_timer(&mut self, at: Seconds, event: Event) {
        self.plan(((at.max(self.now) + 1e-7) * 1000.0).ceil() / 1000.0, event);
    }

    fn one_way(&mut self) -> Seconds {
        self.scenario.network * (1.0 + self.random.f64() / 4.0)
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Arrive => {
                self.plan_arrival();
                self.tally.arrived += f64::from(self.scenario.clump);
                if (self.callers.len() as f64) < self.most_callers() {
                    (0..self.scenario.clump).for_each(|_| self.arrive());
                }
            }
            Event::Volley => {
                self.plan(self.now + self.scenario.volley_every, Event::Volley);
                (0..self.scenario.volley).for_each(|_| self.arrive());
            }
            Event::Return(ticket) => self.enter(ticket),
            Event::Alarm(ticket) => self.poll(ticket),
            Event::Reach(ticket, grant) => self.reach(ticket, grant),
            Event::Hear(ticket, mut grant, answer) => {
                let attempt = Attempt { grant: &mut grant, ticket, choice: CHOICE, size: 0 };
                self.scheduler.answered(attempt, answer, &[None; 4], self.now);
                self.scheduler.release(&mut grant, answer == Feedback::Accepted, self.now);
                if answer != Feedback::Accepted {
                    self.enter(ticket);
                }
            }
            Event::RivalArrives => {
                self.plan_at_random(self.scenario.rival, Event::RivalArrives);
                self.tally.rival_accepted += f64::from(u8::from(self.serve().is_ok()));
            }
            Event::ProviderFinishes => self.provider.serving -= 1,
        }
    }

    /// Within `max_queue`. Under a limit, a long queue would change nothing but the time that the run takes.
    fn most_callers(&self) -> f64 {
        match self.scenario.limit {
            Limit::None => 9000.0,
            _ => (200.0 + self.scenario.demand).min(5000.0),
        }
    }

    fn arrive(&mut self) {
        let ticket = Ticket::next();
        let waker = Arc::new(Bell(ticket, Arc::clone(&self.woken))).into();
        self.callers.insert(ticket, Caller { arrived_at: self.now, place: None, alarm_at: NEVER, waker });
        self.enter(ticket);
    }

    fn enter(&mut self, ticket: Ticket) {
        let (priority, tokens) = (Priority::Normal, Estimate::default());
        let call = Call { ticket, model: "m", agent: "a", priority, choice: CHOICE, tokens, deadline: NEVER };
        match self.scheduler.enter(&call, self.now) {
            Entry::Decided(verdict) => self.send(ticket, verdict.unwrap()),
            Entry::StandAside(until) => self.plan_timer(until, Event::Return(ticket)),
            Entry::Queued(place) => {
                self.callers.get_mut(&ticket).unwrap().place = Some(place);
                self.poll(ticket);
            }
        }
    }

    fn poll(&mut self, ticket: Ticket) {
        let Some(caller) = self.callers.get_mut(&ticket) else { return };
        let Some(place) = caller.place else { return };
        match self.scheduler.poll(place, &caller.waker, self.now) {
            (Poll::Ready(verdict), _) => {
                (caller.place, caller.alarm_at) = (None, NEVER);
                self.send(ticket, verdict.unwrap());
            }
            (Poll::Pending, at) if at != caller.alarm_at && at < NEVER => {
                caller.alarm_at = at;
                self.plan_timer(at, Event::Alarm(ticket));
            }
            (Poll::Pending, _) => {}
        }
    }

    fn send(&mut self, ticket: Ticket, grant: Grant) {
        let at = self.now + self.one_way();
        self.plan(at, Event::Reach(ticket, Box::new(grant)));
    }

    fn reach(&mut self, ticket: Ticket, grant: Box<Grant>) {
        let is_sporadic = self.now >= self.scenario.sporadic_at;
        if is_sporadic {
            self.scenario.sporadic_at = NEVER;
        }
        let served = if is_sporadic || self.random.f64() < self.scenario.noise { Err(0.0) } else { self.serve() };
        let (ends_at, answer) = match served {
            Ok(ends_at) => {
                let waited = grant.sent.at - self.callers.remove(&ticket).unwrap().arrived_at;
                self.tally.accepted += 1.0;
                self.tally.waited += waited;
                self.tally.longest_wait = self.tally.longest_wait.max(waited);
                (ends_at, Feedback::Accepted)
            }
            Err(wait) => {
                self.tally.refused += 1.0;
                (self.now, Feedback::Throttled { retry_after: Some(self.scenario.hint.for_wait(wait)) })
            }
        };
        let at = ends_at + self.one_way();
        self.plan(at, Event::Hear(ticket, grant, answer));
    }

    /// When the reply ends, or how long the caller should wait.
    fn serve(&mut self) -> Result<Seconds, Seconds> {
        let Scenario { limit, change: (changes_at, changed), reply, .. } = self.scenario;
        self.provider.take(if self.now < changes_at { limit } else { changed }, self.now)?;
        let ends_at = self.now + reply * (0.5 + self.random.f64());
        self.plan(ends_at, Event::ProviderFinishes);
        Ok(ends_at)
    }
}
