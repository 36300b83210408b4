//! Idempotency keys, which make a tool call run at most once.

use bytes::Bytes;
use rmcp::model::{CallToolResult, RequestMetaObject};
use serde_json::Value;

use crate::mcp::client::Client;
use crate::mcp::numbers;
use crate::runtime::cache::{Cache, Expiry};
use crate::store::StoredReply;

const MAX_REMEMBERED_HEADERS: u64 = 10_000;

pub struct Key {
    pub digest: [u8; 32],
    /// Distinguishes a retry from a different call with the same key.
    pub fingerprint: [u8; 32],
    /// The field of `_meta` that held the key, if any.
    field: Option<String>,
    /// If the key came in a header, its digest without the call's server, tool and arguments.
    header: Option<[u8; 32]>,
}

/// The call that each header key was last used for, or `None` once it has been used for two different calls.
pub struct HeaderKeys(Cache<Option<[u8; 32]>>);

impl Default for HeaderKeys {
    fn default() -> Self {
        Self(Cache::new(MAX_REMEMBERED_HEADERS, Expiry::Never))
    }
}

impl HeaderKeys {
    /// Records a call, and returns whether its key has been used for different calls, and so is set connection-wide.
    pub fn is_connection_wide(&self, key: &Key) -> bool {
        key.header.is_some_and(|header| {
            let only_call =
                |seen: Option<_>| Some(key.digest).filter(|call| seen.is_none_or(|seen| seen == Some(*call)));
            self.0.update(header, only_call).is_none()
        })
    }
}

impl Key {
    /// A key in `_meta` identifies one call. A header may be set for a whole connection, so it is combined with the
    /// tool name and arguments.
    pub fn of(client: &Client, server: &str, tool: &str, arguments: &Value) -> Result<Option<Self>, String> {
        let in_meta = client.context.meta.iter().find(|(field, key)| is_key_field(field) && !key.is_null());
        let key = match in_meta {
            Some((_, Value::String(key))) => numbers::behind(key).unwrap_or(key).as_bytes().to_vec(),
            Some((_, Value::Number(key))) => key.to_string().into_bytes(),
            Some(_) => Vec::new(),
            None => match client.idempotency_key().map_err(|error| error.to_string())? {
                Some(key) => key.into(),
                None => return Ok(None),
            },
        };
        if !crate::headers::is_valid_key(&key) {
            return Err("An idempotency key is a string of 1 to 255 characters.".into());
        }
        let arguments = crate::json::fingerprint(numbers::to_json(arguments).as_bytes());
        let fingerprint = digest(&[tool.as_bytes(), &arguments]);
        let call: &[u8] = if in_meta.is_some() { &[] } else { &fingerprint };
        let header = in_meta.is_none().then(|| digest(&[&client.caller.scope, &key]));
        let digest = digest(&[&client.caller.scope, server.as_bytes(), &key, call]);
        Ok(Some(Self { digest, fingerprint, field: in_meta.map(|(field, _)| field.clone()), header }))
    }

    pub fn is_from_header(&self) -> bool {
        self.header.is_some()
    }

    /// Replaces the key with a per-client digest, since a server that honours keys may see all clients as one.
    pub fn scope_to_client(&self, meta: &mut RequestMetaObject) {
        if let Some(field) = &self.field {
            meta.insert(field.clone(), blake3::Hash::from(self.digest).to_hex().as_str().into());
        }
    }
}

/// MCP defines no such field, so every common spelling is accepted, under any prefix.
fn is_key_field(field: &str) -> bool {
    let name = field.rsplit('/').next().unwrap_or(field).replace(['-', '_'], "");
    name.eq_ignore_ascii_case("idempotencyKey") || name.eq_ignore_ascii_case("xIdempotencyKey")
}

fn digest(parts: &[&[u8]]) -> [u8; 32] {
    let mut hasher = blake3::Hasher::new_derive_key("outrigger MCP tool call");
    for part in parts {
        hasher.update(&(part.len() as u64).to_le_bytes()).update(part);
    }
    hasher.finalize().into()
}

pub fn to_stored(result: &CallToolResult) -> StoredReply {
    let body = Bytes::from(numbers::to_json(result));
    StoredReply { status: 200, headers: http::HeaderMap::new(), body, cost: None }
}

pub fn from_stored(reply: &StoredReply) -> Option<CallToolResult> {
    serde_json::from_slice(numbers::mask(&reply.body).as_deref().unwrap_or(&reply.body)).ok()
}
