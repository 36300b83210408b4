//! One live connection to a server.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use rmcp::model::{
    CancelledNotificationParam, ClientRequest, CustomRequest, GetExtensions, RequestId, RequestMetaObject,
    ServerPeerInfo, ServerResult,
};
use rmcp::service::PeerRequestOptions;
use rmcp::{Peer, RoleClient};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::catalog::Catalog;
use super::dispatch::{Dispatcher, Message, ReturnPath};
use crate::mcp::client::Client;
use crate::mcp::fault::Fault;

const MAX_WAITING_MESSAGES: usize = 1024;
const MAX_OPEN_QUESTIONS: usize = 16;
const MAX_PAGES: usize = 1000;
const MAX_LISTED: usize = 50_000;
const CANCEL_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Link {
    pub peer: Peer<RoleClient>,
    pub about: Arc<ServerPeerInfo>,
    pub dispatcher: Arc<Dispatcher>,
    pub catalog: Catalog,
    /// Whether the server has answered a tool call on this connection, which shows that it is not in a crash loop.
    pub proven: AtomicBool,
}

impl Link {
    pub fn is_stateless(&self) -> bool {
        !self.about.protocol_version.has_initialize()
    }

    /// Sends a request, for a client or for the gateway itself. Dropping the future cancels it at the server.
    pub fn request<'a>(
        &'a self,
        request: ClientRequest,
        client: Option<(&'a Client, RequestMetaObject)>,
    ) -> BoxFuture<'a, Result<ServerResult, Fault>> {
        // Boxed: the future holds several whole messages, and each caller's stack frame would hold copies of it.
        Box::pin(self.exchange(request, client))
    }

    async fn exchange(
        &self,
        mut request: ClientRequest,
        client: Option<(&Client, RequestMetaObject)>,
    ) -> Result<ServerResult, Fault> {
        let (messages, mut inbox) = mpsc::channel(MAX_WAITING_MESSAGES);
        let is_call = matches!(request, ClientRequest::CallToolRequest(_));
        let mut options = PeerRequestOptions::no_options();
        let client = client.map(|(client, meta)| {
            let wants_progress = meta.get_progress_token().is_some();
            request.extensions_mut().insert(ReturnPath { session: client.session, wants_progress, messages });
            options.meta = Some(meta);
            client
        });
        let sent = self.peer.send_cancellable_request(request, options).await;
        let mut sent = sent.map_err(|_| Fault::Busy { why: "is restarting".into(), retry_after: None })?;
        let mut unanswered = CancelOnDrop { peer: &self.peer, request: Some(sent.id.clone()) };
        let mut questions = FuturesUnordered::new();
        let answer = loop {
            tokio::select! {
                answer = &mut sent.rx => break answer,
                Some(()) = questions.next() => {}
                Some(message) = inbox.recv() => match (message, client) {
                    (Message::Notification(notification), Some(client)) => client.tell(notification).await,
                    (Message::Request(question, reply), Some(client)) if questions.len() < MAX_OPEN_QUESTIONS => {
                        questions.push(async move { drop(reply.send(client.ask(question).await)) });
                    }
                    _ => {}
                },
            }
        };
        unanswered.request = None;
        inbox.close();
        while let Ok(message) = inbox.try_recv() {
            if let (Message::Notification(notification), Some(client)) = (message, client) {
                client.tell(notification).await;
            }
        }
        let result =
            answer.map_err(|_| Fault::disconnected())?.map_err(|error| Fault::of(error, &self.dispatcher.secrets))?;
        self.proven.fetch_or(is_call, Ordering::Relaxed);
        Ok(result)
    }

    /// Forwards a request without inspecting it.
    pub async fn send(&self, method: &str, params: Value, client: Option<&Client>) -> Result<ServerResult, Fault> {
        let request = CustomRequest::new(method, Some(params).filter(Value::is_object));
        self.request(request.into(), client.map(|client| (client, client.meta_for_server(self.is_stateless())))).await
    }

    /// Every page of a list. An entry that is not valid MCP is left out, so that it does not hide the others.
    pub async fn list<T: DeserializeOwned>(&self, method: &str, field: &str) -> Result<Vec<T>, Fault> {
        let (mut entries, mut first_error) = (Vec::new(), None);
        for entry in self.all_pages(method, field).await? {
            match serde_json::from_value(entry) {
                Ok(entry) => entries.push(entry),
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        if let Some(error) = first_error {
            tracing::warn!(method, %error, "an MCP server listed entries that are not valid");
        }
        Ok(entries)
    }

    /// Only a missing cursor ends a list. But some servers end theirs with an empty or repeated cursor, so such a
    /// cursor is followed only while it returns new entries.
    async fn all_pages(&self, method: &str, field: &str) -> Result<Vec<Value>, Fault> {
        let (mut entries, mut params, mut is_doubtful) = (Vec::new(), json!({}), false);
        let (mut cursors, mut identities) = (HashSet::new(), HashSet::new());
        for _ in 0..MAX_PAGES {
            let mut page: serde_json::Map<_, _> = match self.send(method, params, None).await {
                Err(Fault::Answered(_) | Fault::Unavailable(_)) if is_doubtful => return Ok(entries),
                page => decode(page?)?,
            };
            let mut listed = match page.swap_remove(field) {
                Some(Value::Array(listed)) => listed,
                _ if is_doubtful => Vec::new(),
                _ => return Err(Fault::unreadable()),
            };
            listed.retain(|entry| identities.insert(identity(entry)) || !is_doubtful);
            let is_stale = is_doubtful && listed.is_empty();
            entries.extend(listed);
            if entries.len() > MAX_LISTED {
                break;
            }
            let Some(Value::String(cursor)) = page.swap_remove("nextCursor") else { return Ok(entries) };
            let is_old = !cursors.insert(blake3::hash(cursor.as_bytes()));
            if is_stale && is_old {
                return Ok(entries);
            }
            is_doubtful = is_stale || is_old || cursor.is_empty();
            params = json!({"cursor": cursor});
        }
        Err(Fault::Unavailable(format!("lists over {MAX_LISTED} {field}, or over {MAX_PAGES} pages of them")))
    }
}

fn identity(entry: &Value) -> Option<String> {
    ["uri", "uriTemplate", "name"].iter().find_map(|field| entry[field].as_str()).map(String::from)
}

/// rmcp guesses a result's type from its shape; this reads it as the type that was asked for.
pub fn decode<T: DeserializeOwned>(result: ServerResult) -> Result<T, Fault> {
    serde_json::to_value(result).and_then(serde_json::from_value).map_err(|_| Fault::unreadable())
}

struct CancelOnDrop<'a> {
    peer: &'a Peer<RoleClient>,
    request: Option<RequestId>,
}

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        if let (Some(request), Ok(runtime)) = (self.request.take(), tokio::runtime::Handle::try_current()) {
            let peer = self.peer.clone();
            let params = CancelledNotificationParam::new(Some(request), Some("cancelled or timed out".into()));
            runtime.spawn(async move { tokio::time::timeout(CANCEL_TIMEOUT, peer.notify_cancelled(params)).await });
        }
    }
}
