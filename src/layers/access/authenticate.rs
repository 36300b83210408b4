//! Identifies a caller by its key, and checks the admin API's.

use std::collections::HashMap;
use std::sync::Arc;

use http::{HeaderMap, header};

use super::options;
use crate::call::{Caller, Code, Failure};
use crate::config::{self, Config, Secret};
use crate::dialect::clients;
use crate::headers::{self, CREDENTIALS, query};

pub struct Authenticator {
    /// By the hash of the key, so that how long a look-up takes says nothing of the keys.
    clients: HashMap<blake3::Hash, Client>,
    admin_key: Option<Secret>,
    is_on_loopback: bool,
    default_agent: Arc<str>,
}

struct Client {
    name: Arc<str>,
    scope: [u8; 32],
    account_routes: bool,
}

impl Authenticator {
    pub fn new(config: &Config) -> Self {
        let client = |client: &config::Client| {
            let scope = blake3::derive_key("outrigger client", client.name.as_bytes());
            let entry = Client { name: client.name.as_str().into(), scope, account_routes: client.account_routes };
            (blake3::hash(client.key.expose().as_bytes()), entry)
        };
        let clients = config.clients.iter().map(client).collect();
        Self {
            admin_key: config.server.admin_key.clone(),
            is_on_loopback: config.server.listen.ip().is_loopback(),
            clients,
            default_agent: "default".into(),
        }
    }

    /// The caller, and whether it may use account routes.
    pub fn identify(&self, headers: &HeaderMap, query: Option<&str>) -> Result<(Caller, bool), Failure> {
        let mut credentials: Vec<_> = headers
            .iter()
            .filter(|(name, _)| CREDENTIALS.contains(&name.as_str()))
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect();
        credentials.iter_mut().for_each(|(_, value)| value.set_sensitive(true));
        let keys = || credentials.iter().map(|(_, value)| headers::bare_key(value));
        let client = if self.clients.is_empty() {
            None
        } else {
            let message = "the API key is not one of this gateway's client keys; use a `key` from its `[clients]`";
            let client = keys().find_map(|key| self.clients.get(&blake3::hash(key)));
            Some(client.ok_or_else(|| Failure::own(Code::INVALID_API_KEY, message))?)
        };
        let scope = client.map_or_else(|| scope_of(keys().collect(), headers, query), |client| client.scope);
        let name = client.map(|client| client.name.clone());
        let named = options::agent(headers, "x-outrigger-agent")?;
        let subagent = options::agent(headers, clients::AGENT_HEADER)?.filter(|_| named.is_none());
        let program = named.or_else(|| name.clone()).or_else(|| options::program(headers));
        let program = program.unwrap_or_else(|| self.default_agent.clone());
        let (agent, parent_agent) = match subagent {
            Some(subagent) => (subagent, Some(program)),
            None => (program, None),
        };
        let caller = Caller { client: name, agent, parent_agent, scope, credentials };
        Ok((caller, client.is_none_or(|client| client.account_routes)))
    }

    /// Whether an admitted caller could be anyone who can reach the port.
    pub fn is_stranger(&self, client: Option<&str>) -> bool {
        client.is_none() && !self.is_on_loopback
    }

    pub fn check_admin(&self, headers: &HeaderMap) -> Result<(), Failure> {
        let given = headers.get(header::AUTHORIZATION).map(|value| blake3::hash(headers::bare_key(value)));
        match &self.admin_key {
            Some(key) if given == Some(blake3::hash(key.expose().as_bytes())) => Ok(()),
            Some(_) => {
                Err(Failure::own(Code::INVALID_API_KEY, "send `server.admin_key` as `Authorization: Bearer KEY`"))
            }
            None if self.is_on_loopback => Ok(()),
            None => {
                let message =
                    "the admin API is closed on this address until `server.admin_key` or `OUTRIGGER_ADMIN_KEY` is set";
                Err(Failure::own(Code::FORBIDDEN_ROUTE, message))
            }
        }
    }
}

/// A digest of the caller's keys and account, whichever headers carry the keys.
/// Stored replies are found by this digest, so it must never change.
fn scope_of(keys: Vec<&[u8]>, headers: &HeaderMap, query: Option<&str>) -> [u8; 32] {
    let pairs = query.into_iter().flat_map(|query| query.split('&'));
    let in_query: Vec<_> =
        pairs.filter(|pair| query::is_key(pair) || query::is_other_key(pair)).map(query::value).collect();
    let (mut keys, mut account, mut workspace) = (keys, [&[][..]; 2], None);
    keys.extend(in_query.iter().map(|key| &**key));
    for (name, value) in headers {
        match name.as_str() {
            "openai-organization" => account[0] = value.as_bytes(),
            "openai-project" => account[1] = value.as_bytes(),
            "anthropic-workspace-id" => workspace = Some(value.as_bytes()),
            _ if headers::is_other_credential(name) => keys.push(value.as_bytes()),
            _ => {}
        }
    }
    keys.sort_unstable();
    keys.dedup();

    let mut text = Vec::with_capacity(256);
    for part in account.into_iter().chain(keys) {
        text.extend_from_slice(part);
        text.push(b'\n');
    }
    // The workspace gets no line end, so that it cannot be mistaken for a key.
    text.extend_from_slice(workspace.unwrap_or_default());
    blake3::hash(&text).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scope_is_the_digest_that_stored_replies_have() {
        let headers = HeaderMap::from_iter([("openai-project".parse().unwrap(), "p".parse().unwrap())]);
        let stored: [u8; 32] = blake3::hash(b"\np\nsk-a\n").into();
        assert_eq!(scope_of(vec![b"sk-a"], &headers, Some("api-version=1")), stored);
        assert_eq!(scope_of(Vec::new(), &headers, Some("key=sk%2Da")), stored);
    }
}
