//! Generates `docs/providers.md` from the data, and keeps it current.

use std::fmt::{Debug, Write};

use super::PROVIDERS;

const INTRODUCTION: &str = "# Providers

What Outrigger knows of each provider, generated from [`providers.toml`](../src/providers/providers.toml). Relays pass on
anyone's errors, so every entry applies to every upstream. An error that its status explains needs no entry.
[Retries](retries.md) says what each meaning leads to, and how to add your own.
";

fn snake_case(variant: impl Debug) -> String {
    let name: String =
        format!("{variant:?}").chars().flat_map(|c| [c.is_uppercase().then_some('_'), Some(c)]).flatten().collect();
    name[1..].to_lowercase()
}

fn page() -> String {
    let quoted = |text: &String| if text.contains('`') { format!("`` {text} ``") } else { format!("`{text}`") };
    let mut page = INTRODUCTION.to_owned();
    for provider in PROVIDERS.iter() {
        write!(page, "\n## {}\n\n", provider.name).unwrap();
        if !provider.domains.is_empty() {
            let (domains, switch) = (provider.domains.join(" and "), snake_case(provider.reasoning_switch));
            writeln!(page, "A translated call to {domains} asks for reasoning with `{switch}`.\n").unwrap();
        }
        page += "| Sign | Means | Source |\n|---|---|---|\n";
        let errors = provider.errors.iter().map(|rule| {
            let code = rule.code.iter().map(|code| format!("code {}", quoted(code)));
            let signs = rule.status.iter().map(u16::to_string).chain(code).chain(rule.contains.iter().map(quoted));
            (Vec::from_iter(signs).join(", "), snake_case(rule.means), &rule.source)
        });
        let reasons = provider.finish_reasons.iter();
        let reasons =
            reasons.map(|rule| (format!("finish reason `{}`", rule.contains), snake_case(rule.means), &rule.source));
        let usage =
            provider.usage.iter().map(|it| (format!("`usage.{}`", it.field), snake_case(it.counts), &it.source));
        for (sign, meaning, source) in errors.chain(reasons).chain(usage) {
            let source = if source.starts_with("https://") { format!("[link]({source})") } else { source.clone() };
            writeln!(page, "| {sign} | {meaning} | {source} |").unwrap();
        }
    }
    page
}

#[test]
fn the_page_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/providers.md");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, page()).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == page(), "run `UPDATE_DOCS=1 cargo test providers`");
}

#[test]
fn every_rule_can_match_and_names_its_source() {
    for rule in super::error_rules() {
        let text: String = rule.code.iter().chain(&rule.contains).cloned().collect();
        assert!(!text.is_empty() && text == text.to_lowercase() && !rule.source.is_empty(), "{rule:?}");
    }
}
