//! `kill -9` at random moments under keyed load. `OUTRIGGER_CRASH_ROUNDS` sets how many times.

use std::collections::HashSet;
use std::time::Duration;

use rustix::process::Signal;

use crate::harness::*;

const USUAL_ROUNDS: usize = 4;
const CALLERS: usize = 6;

/// What one caller had when the gateway died.
struct Survivor {
    delivered: Vec<(Job, Vec<u8>)>,
    interrupted: Job,
}

#[derive(Clone)]
struct Job {
    key: String,
    form: (Dialect, bool),
}

impl Job {
    fn request(&self, gateway: &Caller) -> Outgoing {
        gateway.ask(self.form.0).streamed(self.form.1).with(json!({"user": self.key})).keyed(&self.key)
    }

    /// An SDK takes a stream for whole at its last event, whatever happens to the connection afterwards.
    fn is_delivered(&self, received: &Received) -> bool {
        let ends = [r#""finish_reason":"stop""#, "response.completed", "end_turn"];
        !received.broke || (self.form.1 && ends.iter().any(|end| received.text().contains(end)))
    }
}

async fn call_until_it_dies(gateway: Caller, name: String, form: (Dialect, bool)) -> Survivor {
    let mut delivered = Vec::new();
    loop {
        let job = Job { key: format!("{name}-{}", delivered.len()), form };
        let Ok(open) = job.request(&gateway).try_open().await else { return Survivor { delivered, interrupted: job } };
        let received = open.finish().await;
        assert_eq!(received.status, 200, "{}", received.text());
        if !job.is_delivered(&received) {
            return Survivor { delivered, interrupted: job };
        }
        delivered.push((job, received.body));
    }
}

async fn assert_replayed(gateway: &Gateway, delivered: &[(Job, Vec<u8>)]) {
    for (job, body) in delivered {
        let again = job.request(gateway).await.ok();
        assert!(again.is_replay() && again.body.starts_with(body), "the reply to {} was lost", job.key);
    }
}

#[tokio::test]
async fn no_delivered_reply_is_lost_and_no_key_stays_locked() {
    let rounds = std::env::var("OUTRIGGER_CRASH_ROUNDS").map_or(USUAL_ROUNDS, |rounds| rounds.parse().unwrap());
    let (mut gateway, provider) = start("").await;
    let (mut random, mut delivered, mut interrupted) = (fastrand::Rng::with_seed(9), Vec::new(), Vec::new());
    for round in 0..rounds {
        let (before, address) = (delivered.len(), *gateway);
        let load = (0..CALLERS).map(|at| call_until_it_dies(address, format!("{round}-{at}"), FORMS[at % FORMS.len()]));
        let kill = async {
            // With more calls upstream than callers, some reply has been delivered.
            provider.until_count(provider.count() + CALLERS + 1).await;
            tokio::time::sleep(Duration::from_micros(random.u64(..200_000))).await;
            gateway.signal(Signal::KILL);
        };
        for survivor in tokio::join!(join_all(load), kill).0 {
            delivered.extend(survivor.delivered);
            interrupted.push(survivor.interrupted);
        }
        gateway.exit().await;
        gateway = gateway.home.serve(&[]).await;
        assert_replayed(&gateway, &delivered[before..]).await;
    }
    let mut stored_unseen = 0;
    for job in &interrupted {
        stored_unseen += usize::from(job.request(&gateway).await.ok().is_replay());
    }
    assert_replayed(&gateway, &delivered).await;

    let keys: HashSet<_> = delivered.iter().map(|(job, _)| job.key.as_str()).collect();
    let paid = provider.seen().iter().filter(|seen| keys.contains(seen.json["user"].as_str().unwrap())).count();
    assert!(paid == keys.len() && paid >= rounds, "{paid} calls for {} delivered replies", keys.len());
    let cut = interrupted.len();
    println!(
        "{rounds} kills: {paid} replies delivered and replayed; {cut} calls cut, {stored_unseen} of them already stored"
    );
}
