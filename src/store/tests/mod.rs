mod contract;
mod crash;
mod files;
mod fixture;
mod leases;
mod redis;
mod redis_server;

use std::process::Command;

use super::{Claim, Digest, Lease, Store, StoreError, StoredReply};

const REQUEST: Digest = [1; 32];
const OTHER_REQUEST: Digest = [2; 32];

fn key(number: u64) -> Digest {
    blake3::hash(&number.to_be_bytes()).into()
}

async fn win(store: &Store, number: u64) -> Lease {
    match store.claim(key(number), REQUEST).await.unwrap() {
        Claim::Won(lease) => lease,
        Claim::Stored(_) | Claim::Conflict => panic!("key {number} is taken"),
    }
}

async fn replayed(store: &Store, number: u64) -> StoredReply {
    match store.claim(key(number), REQUEST).await.unwrap() {
        Claim::Stored(reply) => StoredReply::clone(&reply),
        Claim::Won(_) | Claim::Conflict => panic!("key {number} has no reply"),
    }
}

async fn refusal(store: &Store, number: u64) -> StoreError {
    store.claim(key(number), REQUEST).await.err().expect("the claim went through")
}

/// Runs the current test again, in a process of its own.
fn this_test_again() -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([std::thread::current().name().unwrap(), "--exact", "--include-ignored", "--nocapture"]);
    command
}
