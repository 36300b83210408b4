//! Where work runs, and when it is tried again.

pub mod backoff;
pub mod cpu;
