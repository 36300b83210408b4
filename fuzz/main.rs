//! One libFuzzer binary for the gateway's own parsers; `FUZZ_TARGET` picks one. `fuzz/run` builds and runs it.

#![no_main]

use std::sync::LazyLock;

use outrigger::fuzz::{TARGETS, Target};

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let wanted = std::env::var("FUZZ_TARGET").unwrap_or_default();
    TARGETS.iter().find(|(name, _)| *name == wanted).expect("set FUZZ_TARGET to the name of a folder in fuzz/seeds").1
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));
