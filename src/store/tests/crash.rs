//! Kills a process at random moments while it commits replies. `OUTRIGGER_CRASH_ROUNDS` sets how many times.

use std::env;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use tempfile::TempDir;

use super::{replayed, this_test_again, win};
use crate::store::testing::{reply, settings};
use crate::store::{Location, Store, StoredReply};

const WRITERS: u64 = 16;

fn reply_to(number: u64) -> StoredReply {
    reply(&number.to_be_bytes().repeat(fastrand::Rng::with_seed(number).usize(..2_000)))
}

async fn open(directory: PathBuf) -> Store {
    Store::open(&settings(Location::Sqlite(directory))).await.unwrap()
}

/// Prints each key once its reply may be delivered.
async fn commit_until_killed(directory: PathBuf, round: u64) {
    let store = open(directory).await;
    let write = async |writer| {
        for number in ((round << 32) + writer..).step_by(WRITERS as usize) {
            win(&store, number).await.commit(reply_to(number)).await.unwrap();
            println!("delivered {number}");
        }
    };
    futures_util::future::join_all((0..WRITERS).map(write)).await;
}

#[tokio::test]
async fn no_delivered_reply_is_lost_to_kill_9() {
    if let (Ok(directory), Ok(round)) = (env::var("CRASH_DIRECTORY"), env::var("CRASH_ROUND")) {
        return commit_until_killed(directory.into(), round.parse().unwrap()).await;
    }
    let directory = TempDir::new().unwrap();
    let mut random = fastrand::Rng::with_seed(9);
    let mut delivered = Vec::new();
    for round in 0..env::var("OUTRIGGER_CRASH_ROUNDS").map_or(4, |rounds| rounds.parse().unwrap()) {
        let mut command = this_test_again();
        command.env("CRASH_DIRECTORY", directory.path()).env("CRASH_ROUND", u64::to_string(&round));
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut numbers = lines.filter_map(|line| line.unwrap().split_once("delivered ")?.1.parse::<u64>().ok());
        let wanted = random.usize(1..300);
        assert_eq!(numbers.by_ref().take(wanted).map(|number| delivered.push(number)).count(), wanted);
        std::thread::sleep(Duration::from_micros(random.u64(..10_000)));
        child.kill().unwrap();
        child.wait().unwrap();
        delivered.extend(numbers);
    }
    let store = open(directory.path().into()).await;
    for &number in &delivered {
        assert_eq!(replayed(&store, number).await, reply_to(number));
    }
    println!("{} delivered replies were replayed", delivered.len());
}
