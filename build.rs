//! Has the linker put the functions that every call runs side by side. `benches/hot_functions.py` says why.

use std::env::var;

fn main() {
    println!("cargo::rerun-if-changed=hot-functions.ld");
    // Only the default linkers on Linux are known to read such a script.
    let has_own_linker =
        var("RUSTC_LINKER").is_ok() || var("CARGO_ENCODED_RUSTFLAGS").is_ok_and(|flags| flags.contains("link"));
    if var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux")
        && var("PROFILE").is_ok_and(|profile| profile == "release")
        && !has_own_linker
    {
        println!("cargo::rustc-link-arg-bins=-T{}/hot-functions.ld", env!("CARGO_MANIFEST_DIR"));
    }
}
