//! `[clients.NAME]` and `[agents.NAME]`.

use std::collections::HashMap;

use serde::Deserialize;
use toml::Spanned;

use super::cost::Amount;
use super::{Result, SettingError};
use crate::config::values::{Named, Tokens};
use crate::config::{Client, Secret, Sources};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ClientTable {
    key: Spanned<Secret>,
    #[serde(default)]
    account_routes: bool,
    pub daily_budget_usd: Amount,
    pub monthly_budget_usd: Amount,
    pub daily_budget_cny: Amount,
    pub monthly_budget_cny: Amount,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AgentTable {
    pub daily_budget_usd: Amount,
    pub monthly_budget_usd: Amount,
    pub daily_budget_cny: Amount,
    pub monthly_budget_cny: Amount,
    pub max_input_tokens: Option<Tokens>,
}

pub fn build(tables: &Named<ClientTable>, sources: &Sources) -> Result<Vec<Client>> {
    let (mut clients, mut names_by_key) = (Vec::new(), HashMap::new());
    for (name, table) in tables.iter() {
        let key = table.key.get_ref();
        if let Some(other) = names_by_key.insert(key, name) {
            let message = format!("is also the key of client `{other}`; give each its own");
            return Err(SettingError::invalid(&table.key, message));
        }
        clients.push(Client { name: name.clone(), key: key.clone(), account_routes: table.account_routes });
    }
    if let Some(key) = sources.parsed_variable("OUTRIGGER_CLIENT_KEY")? {
        match clients.iter_mut().find(|client| client.name == "default" || client.key == key) {
            Some(client) => client.key = key,
            None => clients.push(Client { name: "default".into(), key, account_routes: false }),
        }
    }
    Ok(clients)
}
