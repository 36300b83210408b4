//! Suggests what to write in place of an unknown key.

use toml::de::{DeTable, DeValue};

use super::deserializer::{Environment, deserialize, normalise};
use super::error::{Problem, SettingError};
use super::spelling::near_miss;
use super::tables::File;

type Keys = &'static [&'static str];

/// Other tools' names for our keys, which no spelling distance would find.
const SYNONYMS: [(&str, &str); 16] = [
    ("daily_budget_rmb", "daily_budget_cny"),
    ("monthly_budget_rmb", "monthly_budget_cny"),
    ("extra_headers", "headers"),
    ("extra_body", "set"),
    ("upstreams", "upstream"),
    ("base_url", "url"),
    ("api_base", "url"),
    ("uri", "url"),
    ("key", "api_keys"),
    ("api_key", "key"),
    ("api_keys", "key"),
    ("qps", "rps"),
    ("port", "listen"),
    ("host", "listen"),
    ("args", "command"),
    ("model", "summary_model"),
];

/// Every table and its keys. The top level is `""`, and `NAME` stands for a name that the user chooses.
pub fn all_tables() -> Vec<(String, Keys)> {
    let mut tables = Vec::from_iter(keys_of("").map(|keys| (String::new(), keys)));
    let mut next = 0;
    while let Some((parent, keys)) = tables.get(next).cloned() {
        next += 1;
        // `price.long_context` has the type of `price`, so the search would never end.
        if tables.iter().any(|(other, same)| *same == keys && parent.starts_with(&format!("{other}."))) {
            continue;
        }
        for key in keys {
            let path = if parent.is_empty() { (*key).to_owned() } else { format!("{parent}.{key}") };
            let named = format!("{path}.NAME");
            tables.extend([path, named].into_iter().find_map(|table| keys_of(&table).map(|keys| (table, keys))));
        }
    }
    tables
}

/// Asks serde for the keys of a table, by giving it one that no table has. `None` if `table` has no fixed keys.
fn keys_of(table: &str) -> Option<Keys> {
    let text = if table.is_empty() { "'?' = 0".into() } else { format!("{table}.'?' = 0") };
    let root = DeValue::Table(DeTable::parse(&text).ok()?.into_inner());
    match deserialize::<File>(&root, &Environment::new()) {
        Err(SettingError { problem: Problem::UnknownKey { valid }, .. }) => Some(valid),
        _ => None,
    }
}

/// Whether the top-level `key` holds tables that the user names.
pub fn holds_named_tables(key: &str) -> bool {
    let named = format!("{}.NAME", normalise(key));
    all_tables().iter().any(|(table, _)| *table == named)
}

/// The hint for the unknown key at `path`, in a table whose keys are `valid`.
pub fn for_unknown_key(path: &[&str], value: &DeValue, valid: Keys) -> String {
    let (key, tables) = (normalise(path.last().unwrap_or(&"")), all_tables());
    let is_table = |key: &str| tables.iter().any(|(table, _)| table.split('.').any(|part| part == key));
    let synonym = SYNONYMS.iter().find(|(other, ours)| *other == key && valid.contains(ours)).map(|(_, ours)| *ours);
    // `model = "x"` is no misspelling of the table `[models]`.
    let candidates = valid.iter().copied().filter(|ours| value.is_table() || value.is_array() || !is_table(ours));
    if let Some(meant) = synonym.or_else(|| near_miss(&key, candidates)) {
        return format!("did you mean `{meant}`?");
    }
    let owners = tables.iter().filter(|(_, keys)| keys.contains(&key.as_str())).map(|(table, _)| table.as_str());
    let lead = match (owners.collect::<Vec<_>>().as_slice(), path) {
        _ if key == "model" => "to send every conversation to one model, use `--model` or a model's `aliases`; ".into(),
        ([""], _) => format!("`[{key}]` is a table of its own; "),
        (owners @ [_, ..], _) => format!("`{key}` is a key of `[{}]`; ", owners.join("]` and `[")),
        // The dot in `[models.gpt-4.1]` opens a table named `1`.
        ([], [table, start, end]) if value.is_table() && holds_named_tables(table) => {
            format!("if the dot is part of a name, quote it: `[{table}.\"{start}.{end}\"]`; ")
        }
        ([], _) => String::new(),
    };
    format!("{lead}the {} here are: {}", if path.len() == 1 { "tables" } else { "keys" }, valid.join(", "))
}
