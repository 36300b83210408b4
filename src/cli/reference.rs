//! Checks that `docs/reference.md` lists exactly the names that the code has.

use std::collections::BTreeSet;
use std::path::Path;

use clap::CommandFactory;

use super::Cli;
use crate::config::all_tables;

const PAGE: &str = include_str!("../../docs/reference.md");

type Names = BTreeSet<String>;

/// The names in the first column of the tables under a heading.
fn listed(heading: &str) -> Names {
    let (_, rest) = PAGE.split_once(&format!("\n## {heading}\n")).unwrap();
    let rows = rest.lines().take_while(|line| !line.starts_with("## ")).filter_map(|line| line.strip_prefix("| "));
    let cells = rows.map(|row| row.split(" | ").next().unwrap());
    cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).map(String::from).collect()
}

/// The code under `path`, without its tests.
fn code(path: &Path) -> String {
    match path.read_dir() {
        _ if path.ends_with("tests") || path.ends_with("tests.rs") || path.ends_with(file!()) => String::new(),
        Ok(entries) => entries.map(|entry| code(&entry.unwrap().path())).collect(),
        Err(_) if path.extension().is_some_and(|extension| extension == "rs") => {
            std::fs::read_to_string(path).unwrap().split("#[cfg(test)]\nmod tests {").next().unwrap().to_owned()
        }
        Err(_) => String::new(),
    }
}

/// The string literals under `path` that follow `lead` and start with `prefix`.
fn literals(path: &str, lead: &str, prefix: &str) -> Names {
    let code = code(&Path::new(env!("CARGO_MANIFEST_DIR")).join(path));
    let start = format!("{lead}\"{prefix}");
    let rests = code.split(&start).skip(1).map(|rest| rest.split('"').next().unwrap());
    rests.filter(|rest| !rest.is_empty()).map(|rest| format!("{prefix}{rest}")).collect()
}

fn first_words(names: Names, prefix: &str) -> Names {
    let words = names.iter().map(|name| name.split(' ').next().unwrap().to_owned());
    words.filter(|word| word.starts_with(prefix)).collect()
}

#[test]
fn every_command_and_flag() {
    let root = Cli::command();
    let commands = root.get_subcommands().map(|command| command.get_name().to_owned());
    assert_eq!(first_words(listed("Commands"), ""), commands.collect());

    let arguments = root.get_subcommands().chain([&root]).flat_map(|command| command.get_arguments());
    let flags = arguments.filter_map(|argument| Some(format!("--{}", argument.get_long()?)));
    assert_eq!(first_words(listed("Flags"), "--"), flags.collect());
}

#[test]
fn every_variable() {
    assert_eq!(first_words(listed("Environment"), "OUTRIGGER_"), literals("src", "", "OUTRIGGER_"));
}

#[test]
fn every_key() {
    let tables = all_tables().into_iter().filter(|(table, _)| !table.is_empty());
    let keys = tables.flat_map(|(table, keys)| keys.iter().map(move |key| format!("{table}.{key}")));
    // `price` and `price.long_context` share a struct. `above` is listed for the second, and the rest for the first.
    let is_listed = |key: &String| key.contains(".long_context.") == key.ends_with(".above");
    assert_eq!(listed("Configuration"), keys.filter(is_listed).collect());
}

#[test]
fn every_header() {
    let headers = listed("Headers").iter().map(|name| name.to_lowercase()).collect();
    assert_eq!(first_words(headers, "x-outrigger-"), literals("src/layers", "", "x-outrigger-"));
}

#[test]
fn every_error_code() {
    let codes = literals("src/call/failure.rs", "Self(", "");
    assert_eq!(listed("Errors"), codes);
    for code in codes {
        assert!(include_str!("../../docs/troubleshooting.md").contains(&code), "{code} has no advice");
    }
}

#[test]
fn every_metric() {
    assert_eq!(listed("Metrics"), literals("src/telemetry", "", "outrigger_"));
}
