//! Who may come in: the Host and Origin rule, and client keys.

use std::collections::HashMap;
use std::sync::Arc;

use http::{HeaderMap, HeaderValue, header};

use super::headers::{self, CREDENTIALS};
use crate::call::{Buffers, Caller, Code, Failure};
use crate::config::{self, Config, is_loopback_host};
use crate::layers::upstream::VIA;

pub struct Door {
    pub(super) server: config::Server,
    pub(super) buffers: Buffers,
    /// By the hash of the key, so that how long a look-up takes says nothing of the keys.
    clients: HashMap<blake3::Hash, Client>,
    default_agent: Arc<str>,
}

struct Client {
    name: Arc<str>,
    scope: [u8; 32],
    account_routes: bool,
}

impl Door {
    pub fn new(config: &Config, buffers: Buffers) -> Self {
        let client = |client: &config::Client| {
            let scope = blake3::derive_key("outrigger client", client.name.as_bytes());
            let entry = Client { name: client.name.as_str().into(), scope, account_routes: client.account_routes };
            (blake3::hash(client.key.expose().as_bytes()), entry)
        };
        let clients = config.clients.iter().map(client).collect();
        Self { server: config.server.clone(), buffers, clients, default_agent: "default".into() }
    }

    pub(super) fn check_loop(&self, headers: &HeaderMap) -> Result<(), Failure> {
        let is_ours = |via: &HeaderValue| memchr::memmem::find(via.as_bytes(), VIA.as_bytes()).is_some();
        if headers.get_all(header::VIA).iter().any(is_ours) {
            let message = "the upstream leads back to this gateway, so the call would loop; set the upstream to the provider's own URL";
            return Err(Failure::own(Code::UPSTREAM_LOOP, message));
        }
        Ok(())
    }

    /// A web page can send requests to loopback, by its own origin or by a name that it has pointed there.
    pub fn check_origin(&self, headers: &HeaderMap) -> Result<(), Failure> {
        let text = |name| headers.get(name).map(|value: &HeaderValue| value.to_str().unwrap_or("?"));
        let is_private = self.server.listen.ip().is_loopback();
        let (hosts, origins) = (&self.server.allowed_hosts, &self.server.allowed_origins);
        let host = text(header::HOST);
        let is_known =
            |host| is_loopback_host(without_port(host)) || lists(hosts, host) || lists(hosts, without_port(host));
        if (is_private || !hosts.is_empty()) && !host.is_none_or(is_known) {
            let message = "this `Host` is not the gateway's own; if it is yours, add it to `server.allowed_hosts`";
            return Err(Failure::own(Code::FORBIDDEN_ORIGIN, message));
        }
        let is_trusted = |origin: &str| {
            let authority = origin.split_once("://").map_or("?", |(_, authority)| authority);
            Some(authority) == host || is_loopback_host(without_port(authority)) || lists(origins, origin)
        };
        if (is_private || !origins.is_empty()) && !text(header::ORIGIN).is_none_or(is_trusted) {
            let message = "web pages of this `Origin` may not use the gateway; if it is yours, add it to `server.allowed_origins`";
            return Err(Failure::own(Code::FORBIDDEN_ORIGIN, message));
        }
        Ok(())
    }

    /// The request's origin, if its pages may read the gateway's replies.
    pub fn shared_origin(&self, headers: &HeaderMap) -> Option<HeaderValue> {
        let is_listed =
            |origin: &&HeaderValue| origin.to_str().is_ok_and(|origin| lists(&self.server.allowed_origins, origin));
        headers.get(header::ORIGIN).filter(is_listed).cloned()
    }

    /// The caller, and whether it may use account routes.
    pub fn identify(&self, headers: &HeaderMap) -> Result<(Caller, bool), Failure> {
        let credentials: Vec<_> = headers
            .iter()
            .filter(|(name, _)| CREDENTIALS.contains(&name.as_str()))
            .map(|(n, v)| (n.clone(), v.clone()))
            .collect();
        let keys = || credentials.iter().map(|(_, value)| headers::bare_key(value));
        let client = if self.clients.is_empty() {
            None
        } else {
            let message = "the API key is not one of this gateway's client keys; use a `key` from its `[clients]`";
            let client = keys().find_map(|key| self.clients.get(&blake3::hash(key)));
            Some(client.ok_or_else(|| Failure::own(Code::INVALID_API_KEY, message))?)
        };
        let scope = client.map_or_else(|| scope_of(keys().collect(), headers), |client| client.scope);
        let name = client.map(|client| client.name.clone());
        let agent = headers::agent(headers)?.or_else(|| name.clone()).or_else(|| headers::program(headers));
        let caller =
            Caller { client: name, agent: agent.unwrap_or_else(|| self.default_agent.clone()), scope, credentials };
        Ok((caller, client.is_none_or(|client| client.account_routes)))
    }

    pub fn check_admin(&self, headers: &HeaderMap) -> Result<(), Failure> {
        let given = headers.get(header::AUTHORIZATION).map(|value| blake3::hash(headers::bare_key(value)));
        match &self.server.admin_key {
            Some(key) if given == Some(blake3::hash(key.expose().as_bytes())) => Ok(()),
            Some(_) => {
                Err(Failure::own(Code::INVALID_API_KEY, "send `server.admin_key` as `Authorization: Bearer KEY`"))
            }
            None if self.server.listen.ip().is_loopback() => Ok(()),
            None => {
                let message =
                    "the admin API is closed on this address until `server.admin_key` or `OUTRIGGER_ADMIN_KEY` is set";
                Err(Failure::own(Code::FORBIDDEN_ROUTE, message))
            }
        }
    }
}

/// The same whichever header carries the key. Stored replies are found by it, so it must never change.
fn scope_of<'a>(mut keys: Vec<&'a [u8]>, headers: &'a HeaderMap) -> [u8; 32] {
    let mut account = [&[][..]; 2];
    for (name, value) in headers {
        match name.as_str() {
            "openai-organization" => account[0] = value.as_bytes(),
            "openai-project" => account[1] = value.as_bytes(),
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
    blake3::hash(&text).into()
}

fn lists(allowed: &[String], name: &str) -> bool {
    allowed.iter().any(|entry| entry == "*" || entry.eq_ignore_ascii_case(name))
}

fn without_port(authority: &str) -> &str {
    authority
        .rsplit_once(':')
        .filter(|(_, port)| port.bytes().all(|byte| byte.is_ascii_digit()))
        .map_or(authority, |(host, _)| host)
}
