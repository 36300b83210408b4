//! The rate limits, token limits and pauses that replicas share.

use std::time::Duration;

use super::{Redis, hex, name};

/// After this timeout a call falls back to the local limits, as do later calls until Redis responds again.
const PACE_TIMEOUT: Duration = Duration::from_millis(500);

const LONGEST_WAIT: Duration = Duration::from_secs(7 * 24 * 3_600);

#[derive(Clone, Debug)]
pub struct Pace {
    /// A digest of the upstream and the credential. Rates count per key, and pauses per key and model.
    pub key: [u8; 16],
    pub model: String,
    pub per_second: Option<f64>,
    pub burst: u32,
    pub tpm: Option<u64>,
    pub tokens: u64,
    pub max_wait: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Paced {
    Go {
        after: Duration,
    },
    /// Nothing was reserved.
    TooLong {
        wait: Duration,
    },
}

impl Redis {
    pub async fn pace(&self, ask: Pace) -> Option<Paced> {
        let micros_per_call = ask.per_second.filter(|rate| *rate > 0.0).map_or(0.0, |rate| 1e6 / rate);
        let micros_per_token = ask.tpm.filter(|tpm| *tpm > 0).map_or(0.0, |tpm| 60e6 / tpm as f64);
        let mut script = script!("pace");
        script.key(limits_name(ask.key)).key(pause_name(ask.key, &ask.model));
        script.arg(micros_per_call.min(micros(LONGEST_WAIT) as f64)).arg(ask.burst.max(1));
        script.arg(micros_per_token).arg(ask.tokens).arg(micros(ask.max_wait));
        let (is_reserved, wait): (bool, u64) = self.control.try_run(&script, PACE_TIMEOUT).await?;
        let wait = Duration::from_micros(wait);
        Some(if is_reserved { Paced::Go { after: wait } } else { Paced::TooLong { wait } })
    }

    pub async fn settle_tokens(&self, key: [u8; 16], reserved: u64, used: u64) {
        let mut script = script!("settle");
        script.key(limits_name(key)).arg(reserved).arg(used);
        self.control.try_run::<()>(&script, PACE_TIMEOUT).await;
    }

    pub async fn share_pause(&self, key: [u8; 16], model: &str, pause: Duration) {
        let mut script = script!("pause");
        script.key(pause_name(key, model)).arg(micros(pause));
        self.control.try_run::<()>(&script, PACE_TIMEOUT).await;
    }
}

fn limits_name(key: [u8; 16]) -> String {
    name(format_args!("limits:{}", hex(&key)))
}

/// Callers choose the model's name, so it is hashed to a fixed size.
fn pause_name(key: [u8; 16], model: &str) -> String {
    name(format_args!(
        "pause:{}",
        hex(&blake3::Hasher::new().update(&key).update(model.as_bytes()).finalize().as_bytes()[..16])
    ))
}

fn micros(duration: Duration) -> u64 {
    duration.min(LONGEST_WAIT).as_micros() as u64
}
