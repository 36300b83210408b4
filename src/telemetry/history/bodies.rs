//! The captured bodies of a request, without any key that they hold.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::json::{Node, Splice};
use crate::store::{Log, LogEntry, Search, Store, StoreError};
use crate::telemetry::RequestId;

/// A larger body is left out.
const MAX_BODY_BYTES: usize = 16 << 20;
/// Suffixes of the JSON member names that hold keys to a provider's hosted tools and MCP servers.
const SECRET_ENDINGS: [&[u8]; 10] = [
    b"authorization",
    b"authentication",
    b"credentials",
    b"connection_string",
    b"token",
    b"headers",
    b"key",
    b"keys",
    b"secret",
    b"password",
];
/// These hold the user's own text and schemas, which may use the same names.
const CONTENT_MEMBERS: [&[u8]; 4] = [b"messages", b"input_schema", b"schema", b"metadata"];
const MAX_DEPTH: usize = 6;

/// Hides the keys that the gateway knows a call to have.
pub type Redact = Box<dyn Fn(&mut Bytes) + Send>;

pub(super) struct Captured {
    pub id: RequestId,
    pub at: i64,
    pub has_failed: bool,
    pub received: Bytes,
    pub sent: Option<Bytes>,
    pub redact: Redact,
}

#[derive(Serialize, Deserialize)]
pub struct Bodies {
    id: String,
    pub received: Option<String>,
    /// The body sent in the last attempt. `None` if there was no attempt.
    pub sent: Option<String>,
}

impl Captured {
    pub fn bytes(&self) -> usize {
        self.received.len() + self.sent.as_ref().map_or(0, Bytes::len)
    }

    pub fn into_entry(self) -> LogEntry {
        let text = |body: &Bytes| {
            let mut splice = (body.len() <= MAX_BODY_BYTES).then(|| Splice::new(body))?;
            hide_secrets(&mut splice, Node::new(body), 0);
            let mut body = splice.finish().into();
            (self.redact)(&mut body);
            Some(String::from_utf8_lossy(&body).into_owned())
        };
        let bodies =
            Bodies { id: self.id.to_string(), received: text(&self.received), sent: self.sent.as_ref().and_then(text) };
        LogEntry { at: self.at, text: serde_json::to_string(&bodies).unwrap_or_default() }
    }
}

/// `parameters` is a tool's schema, or else the settings of one of Azure's data sources.
fn is_content(name: &[u8], value: Node) -> bool {
    let is_schema = || value.get("type").has_content() || value.get("properties").is_object();
    CONTENT_MEMBERS.contains(&name) || (name.eq_ignore_ascii_case(b"parameters") && is_schema())
}

fn hide_secrets(splice: &mut Splice, node: Node, depth: usize) {
    if depth == MAX_DEPTH {
        return;
    }
    node.items().for_each(|item| hide_secrets(splice, item, depth + 1));
    for (name, value) in node.members().filter(|(name, value)| !is_content(name, *value)) {
        let name = name.to_ascii_lowercase();
        let holds_text = value.is_string() || value.is_object() || value.items().next().is_some();
        if name == b"input" {
            // An item of the conversation may declare more tools.
            value.items().for_each(|item| hide_secrets(splice, item.get("tools"), depth + 1));
        } else if holds_text && SECRET_ENDINGS.iter().any(|ending| name.ends_with(ending)) {
            splice.replace(value, r#""[redacted]""#);
        } else if let Some(url) = value.text().filter(|_| name.ends_with(b"url")) {
            // A key may be anywhere in a server's URL but its host.
            let host = url.parse::<http::Uri>().ok().and_then(|url| url.host().map(String::from)).unwrap_or_default();
            splice.replace(value, crate::json::quote(&format!("https://{host}/[redacted]")));
        } else {
            hide_secrets(splice, value, depth + 1);
        }
    }
}

impl Bodies {
    /// The captured bodies of a request that a search has found.
    pub async fn of(store: &Store, request: &serde_json::Value) -> Result<Option<Self>, StoreError> {
        let start = request["ended_ms"].as_i64().unwrap_or(0).saturating_mul(1000);
        let log = if request["error"].is_null() { Log::OtherBodies } else { Log::FailedBodies };
        let needles = vec![format!("{{\"id\":{}", request["id"])];
        let page =
            store.search_history(Search { log, times: start..start.saturating_add(1000), needles, limit: 1 }).await?;
        Ok(page.texts.first().and_then(|text| serde_json::from_str(text).ok()))
    }
}
