//! CPU-heavy work scheduling and retry backoff.

pub mod backoff;
pub mod cpu;
