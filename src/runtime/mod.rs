//! Plumbing that any module may use: caches, digests, CPU queues and backoff.

pub mod backoff;
pub mod cache;
pub mod cpu;

pub type Digest = [u8; 32];

/// No two lists of parts have the same digest. Stored replies are found by it, so it must never change.
pub fn digest(parts: &[&[u8]]) -> Digest {
    let mut hasher = blake3::Hasher::new();
    for part in parts {
        hasher.update(&(part.len() as u64).to_le_bytes()).update(part);
    }
    hasher.finalize().into()
}
