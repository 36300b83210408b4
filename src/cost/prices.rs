//! Finds a model's price and output limit, however a relay spells its name.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::RwLock;

use super::Price;

const MAX_NAME_BYTES: usize = 512;

/// The look-up cache is cleared when it holds this many names.
const MAX_REMEMBERED: usize = 4_096;

/// The output limit assumed for a model that is not in the built-in table.
const UNKNOWN_MAX_TOKENS: u64 = 65_536;

/// A model's output limit, and whether it reasons, from the built-in table.
#[derive(Clone, Copy, Default, serde::Deserialize)]
#[serde(default)]
pub struct Output {
    pub max_tokens: Option<u64>,
    pub reasons: bool,
}

impl Output {
    /// The longest answer to a request that sets no limit.
    pub fn most_tokens(self) -> u64 {
        let listed = self.max_tokens.unwrap_or(UNKNOWN_MAX_TOKENS);
        // Some vendors' limits exclude reasoning tokens.
        if self.reasons { listed.max(UNKNOWN_MAX_TOKENS) } else { listed }
    }
}

pub struct Prices {
    /// The configuration's prices, then the built-in ones.
    tables: [HashMap<String, Arc<Price>>; 2],
    outputs: HashMap<String, Output>,
    remembered: RwLock<foldhash::HashMap<Box<str>, Option<Arc<Price>>>>,
}

#[derive(serde::Deserialize)]
struct BuiltIn {
    models: HashMap<String, Price>,
    output: HashMap<String, Output>,
}

impl Prices {
    pub fn new(overrides: Vec<(String, Price)>) -> Self {
        let built_in: BuiltIn = toml::from_str(include_str!("prices.toml")).expect("the built-in prices are tested");
        let outputs = built_in.output.into_iter().map(|(name, output)| (respell(&name), output)).collect();
        let listed: HashMap<_, _> =
            built_in.models.into_iter().map(|(name, price)| (respell(&name), Arc::new(price))).collect();
        let complete = |(name, price): (String, Price)| {
            let price =
                price.configured_over(spellings(&name).iter().find_map(|name| listed.get(name)).map(Arc::as_ref));
            (name, Arc::new(price))
        };
        let overrides: Vec<_> = overrides.into_iter().map(complete).collect();
        // Names that differ only in punctuation may be given different prices, so each is also kept as written.
        let loose = overrides.iter().map(|(name, price)| (respell(name), price.clone()));
        let exact = overrides.iter().map(|(name, price)| (name.to_lowercase(), price.clone()));
        Self { tables: [loose.chain(exact).collect(), listed], outputs, remembered: RwLock::default() }
    }

    pub fn output_of(&self, model: &str) -> Output {
        spellings(model).iter().find_map(|name| self.outputs.get(name)).copied().unwrap_or_default()
    }

    pub fn of(&self, model: &str) -> Option<Arc<Price>> {
        if model.len() > MAX_NAME_BYTES {
            return None;
        }
        if let Some(price) = self.remembered.read().get(model) {
            return price.clone();
        }
        let spellings = spellings(model);
        let price = self.tables.iter().find_map(|table| spellings.iter().find_map(|name| table.get(name))).cloned();
        let mut remembered = self.remembered.write();
        if remembered.len() >= MAX_REMEMBERED {
            remembered.clear();
        }
        remembered.insert(model.into(), price.clone());
        price
    }
}

fn respell(name: &str) -> String {
    name.trim().to_lowercase().replace(['.', '_', ' ', '@'], "-")
}

/// The names that `model` may be listed under, most exact first. Only what cannot make it another model is dropped:
/// `gpt-4o-mini` never becomes `gpt-4o`.
fn spellings(model: &str) -> Vec<String> {
    let written = model.to_lowercase();
    let bare = written.rsplit('/').next().unwrap_or_default();
    // Bedrock's `us.anthropic.claude-…`.
    let bare = bare.split_once("anthropic.").map_or(bare, |(_, name)| name);
    // A fine-tuned model is `ft:BASE:ORGANISATION:…`.
    let bare = match bare.match_indices(':').nth(1) {
        Some((end, _)) if bare.starts_with("ft:") => &bare[..end],
        _ => bare,
    };
    let bare = respell(bare);
    let mut spellings = vec![written, respell(model)];
    for name in std::iter::successors(Some(bare.as_str()), |name| without_suffix(name)).take(5) {
        spellings.push(name.into());
        spellings.extend(claude_reordered(name));
    }
    spellings
}

/// Drops one date, revision or relay's marker from the end.
fn without_suffix(name: &str) -> Option<&str> {
    let (rest, last) = name.rsplit_once('-')?;
    let is_digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
    // Other vendors price a thinking model separately.
    let thinks_at_one_price = ["claude-", "gemini-", "deepseek-"].iter().any(|maker| name.starts_with(maker));
    if matches!(last, "latest" | "default" | "v1:0" | "v2:0")
        || (matches!(last, "thinking" | "nothinking") && thinks_at_one_price)
        || (matches!(last, "v1" | "0") && name.starts_with("claude-"))
        || (is_digits(last) && matches!(last.len(), 3 | 4 | 6 | 8))
    {
        return Some(rest);
    }
    let mut parts = name.rsplitn(4, '-');
    let is_date =
        [2, 2, 4].iter().all(|&length| parts.next().is_some_and(|part| part.len() == length && is_digits(part)));
    parts.next().filter(|_| is_date)
}

/// Claude's names have had the version on both sides of the family: `claude-3-5-haiku`, `claude-haiku-4-5`.
fn claude_reordered(name: &str) -> Option<String> {
    let rest = name.strip_prefix("claude-")?;
    let (left, right) = if rest.starts_with(|first: char| first.is_ascii_digit()) {
        rest.rsplit_once('-')
    } else {
        rest.split_once('-')
    }?;
    Some(format!("claude-{right}-{left}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn price(input: u32) -> Price {
        toml::from_str(&format!("input = {input}")).unwrap()
    }

    #[test]
    fn relays_spellings_find_the_same_price() {
        let prices = Prices::new(Vec::new());
        for (listed, spelt) in [
            ("claude-sonnet-4-5", "claude-sonnet-4.5"),
            ("claude-sonnet-4-5", "claude-sonnet-4-5-20250929"),
            ("claude-sonnet-4-5", "anthropic/Claude-4.5-Sonnet"),
            ("claude-sonnet-4-5", "claude-sonnet-4-5-20250929-thinking"),
            ("claude-sonnet-4-5", "us.anthropic.claude-sonnet-4-5-20250929-v1:0"),
            ("claude-sonnet-4-5", "claude-sonnet-4-5@20250929"),
            ("claude-sonnet-4", "claude-sonnet-4-0"),
            ("minimax-m2", "MiniMax-M2"),
            ("doubao-seed-2-0-pro", "doubao-seed-2-0-pro-260215"),
            ("claude-3-5-haiku", "claude-haiku-3.5"),
            ("claude-3-5-haiku", "claude-3-5-haiku-latest"),
            ("gpt-4.1-mini", "openai/GPT-4.1-mini-2025-04-14"),
            ("gemini-2.5-flash", "models/gemini-2.5-flash-001"),
            ("deepseek-v3", "deepseek-ai/DeepSeek-V3-0324"),
            ("ft:gpt-4o-mini-2024-07-18", "ft:gpt-4o-mini-2024-07-18:acme::a1B2"),
        ] {
            assert!(prices.of(listed).is_some(), "{listed}");
            assert_eq!(prices.of(spelt), prices.of(listed), "{spelt}");
        }
    }

    #[test]
    fn another_model_never_borrows_a_price() {
        let prices = Prices::new(Vec::new());
        for name in [
            "",
            "-",
            "/",
            "home-made",
            "gpt-4o-giant",
            "gpt-4.7",
            "claude-sonnet-4-9",
            "deepseek-r1:7b",
            "模型-2025-01-01",
        ] {
            assert_eq!(prices.of(name), None, "{name}");
        }
        assert_ne!(prices.of("gpt-4o-2024-05-13"), prices.of("gpt-4o"));
        assert_ne!(prices.of("gpt-4o-mini"), prices.of("gpt-4o"));
    }

    #[test]
    fn the_configuration_comes_first() {
        let names = ["GPT-4o", "relay/gpt-4o", "own-1.5", "own-1-5"];
        let prices = Prices::new(names.iter().zip(1..).map(|(name, input)| (name.to_string(), price(input))).collect());
        for (name, input) in
            [("gpt-4o", 1), ("gpt-4o-2024-05-13", 1), ("relay/gpt-4o", 2), ("own-1.5", 3), ("own-1-5", 4)]
        {
            let usage = crate::units::Usage { input: 1, ..Default::default() };
            assert_eq!(prices.of(name).unwrap().cost(&usage), price(input).cost(&usage), "{name}");
        }
    }

    #[test]
    fn remembers_a_bounded_number_of_names() {
        let prices = Prices::new(Vec::new());
        for number in 0..=MAX_REMEMBERED {
            prices.of(&format!("m{number}"));
        }
        prices.of(&"x".repeat(MAX_NAME_BYTES + 1));
        assert_eq!(prices.remembered.read().len(), 1);
    }
}
