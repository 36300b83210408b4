//! One libFuzzer binary for the gateway's own parsers; `FUZZ_TARGET` picks one. `fuzz/run` builds and runs it.

#![no_main]
#![expect(unused, reason = "the gateway's modules are included whole")]

#[path = "../../src/layers/guard/headers.rs"]
mod caller_headers;
#[path = "../../src/context/mod.rs"]
mod context;
#[path = "../../src/dialect/mod.rs"]
mod dialect;
#[path = "../../src/json/mod.rs"]
mod json;
#[path = "../../src/pacing/announced/headers.rs"]
mod limit_headers;
#[path = "../../src/schema/mod.rs"]
mod schema;
mod targets;
#[path = "../../src/usage.rs"]
mod usage;

use std::sync::LazyLock;

// All that the readers of headers need of the rest of the gateway.
mod pacing {
    pub type Seconds = f64;

    #[derive(Clone, Copy, Default)]
    pub enum Priority {
        High,
        #[default]
        Normal,
        Low,
    }
}

mod config {
    #[derive(Clone, Copy)]
    pub enum ContextMode {
        Fit,
        Off,
        MapReduce,
    }
}

static TARGET: LazyLock<fn(&[u8])> = LazyLock::new(|| match std::env::var("FUZZ_TARGET").as_deref() {
    Ok("sse") => targets::sse,
    Ok("json") => targets::json,
    Ok("repair") => targets::repair,
    Ok("headers") => targets::headers,
    Ok("context") => targets::context,
    _ => panic!("set FUZZ_TARGET to the name of a folder in fuzz/seeds"),
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));
