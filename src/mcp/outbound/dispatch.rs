//! Routes a server's notifications and requests to the right client.
//!
//! All sessions of a client share one connection. Progress names its request, but over stdio a log message or a server
//! request does not: it goes to the only session with requests running, or to none if there are several.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use rmcp::model::{
    ClientCapabilities, ClientConfig, ClientJsonRpcMessage, ClientResult, ErrorCode, GetExtensions, GetMeta,
    Implementation, JsonRpcMessage, ProgressToken, ProtocolVersion, RequestId, ServerJsonRpcMessage,
    ServerNotification, ServerRequest,
};
use rmcp::service::{InboundStreamOrigin, NotificationContext, RequestContext};
use rmcp::transport::Transport;
use rmcp::{ErrorData, RoleClient, Service};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::mcp::notices::Notifier;
use crate::mcp::secrets::Secrets;

pub enum Message {
    Notification(ServerNotification),
    Request(ServerRequest, oneshot::Sender<Result<ClientResult, ErrorData>>),
}

/// The channel to the client of a running request. It is stored in the request's extensions.
#[derive(Clone)]
pub struct ReturnPath {
    pub session: u64,
    pub wants_progress: bool,
    pub messages: mpsc::Sender<Message>,
}

pub struct Dispatcher {
    return_paths: Mutex<HashMap<RequestId, ReturnPath>>,
    notifier: Notifier,
    pub secrets: Secrets,
    tools_version: AtomicU64,
    /// Cancelled when the server's output ends, before any pending request fails.
    pub closed: CancellationToken,
}

impl Dispatcher {
    pub fn new(notifier: Notifier, secrets: Secrets) -> Arc<Self> {
        let (return_paths, tools_version, closed) = Default::default();
        Arc::new(Self { return_paths, notifier, secrets, tools_version, closed })
    }

    pub fn tools_may_have_changed(&self) {
        self.tools_version.fetch_add(1, Ordering::Relaxed);
    }

    /// Goes up whenever the server's tools may have changed.
    pub fn tools_version(&self) -> u64 {
        self.tools_version.load(Ordering::Relaxed)
    }

    fn path(&self, request: Option<&RequestId>) -> Option<mpsc::Sender<Message>> {
        let return_paths = self.return_paths.lock();
        if let Some(request) = request {
            return Some(return_paths.get(request)?.messages.clone());
        }
        let mut open = return_paths.values().filter(|path| !path.messages.is_closed());
        let first = open.next()?;
        open.all(|path| path.session == first.session).then(|| first.messages.clone())
    }

    fn sent(&self, message: &mut ClientJsonRpcMessage) {
        let JsonRpcMessage::Request(sent) = message else { return };
        let path = sent.request.extensions_mut().remove::<ReturnPath>();
        // Progress tokens from different clients may collide, so the request id is used as the token.
        if path.as_ref().is_some_and(|path| path.wants_progress) {
            sent.request.get_meta_mut().set_progress_token(ProgressToken(sent.id.clone()));
        } else {
            sent.request.get_meta_mut().shift_remove("progressToken");
        }
        let mut return_paths = self.return_paths.lock();
        return_paths.retain(|_, path| !path.messages.is_closed());
        return_paths.extend(path.map(|path| (sent.id.clone(), path)));
    }

    #[expect(deprecated, reason = "logging is deprecated in the newest revision, and in use in the others")]
    fn redacted(&self, mut notification: ServerNotification) -> ServerNotification {
        match &mut notification {
            ServerNotification::LoggingMessageNotification(log) => self.secrets.hide_in(&mut log.params.data),
            ServerNotification::ProgressNotification(progress) => {
                progress.params.message = progress.params.message.take().map(|text| self.secrets.hide(text));
            }
            _ => {}
        }
        notification
    }

    fn received(&self, notification: &ServerNotification) {
        let path = match notification {
            ServerNotification::ProgressNotification(progress) => self.path(Some(&progress.params.progress_token.0)),
            ServerNotification::LoggingMessageNotification(_) => self.path(None),
            other => {
                if matches!(other, ServerNotification::ToolListChangedNotification(_)) {
                    self.tools_may_have_changed();
                }
                return self.notifier.pass_on(other);
            }
        };
        // A client that reads too slowly loses messages rather than holding up the others.
        if let Some(path) = path {
            let _ = path.try_send(Message::Notification(self.redacted(notification.clone())));
        }
    }
}

/// Passes every message to the dispatcher in order. rmcp handles each notification in its own task, so a result could
/// arrive before its progress.
pub struct DispatchTransport<T>(pub T, pub Arc<Dispatcher>);

impl<T: Transport<RoleClient>> Transport<RoleClient> for DispatchTransport<T> {
    type Error = T::Error;

    fn send(
        &mut self,
        mut message: ClientJsonRpcMessage,
    ) -> impl Future<Output = Result<(), T::Error>> + Send + 'static {
        self.1.sent(&mut message);
        self.0.send(message)
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        let message = self.0.receive().await;
        match &message {
            Some(JsonRpcMessage::Notification(received)) => self.1.received(&received.notification),
            Some(_) => {}
            None => self.1.closed.cancel(),
        }
        message
    }

    fn close(&mut self) -> impl Future<Output = Result<(), T::Error>> + Send {
        self.0.close()
    }
}

/// The gateway's MCP client handler.
pub struct ClientService(pub Arc<Dispatcher>);

impl Service<RoleClient> for ClientService {
    async fn handle_request(
        &self,
        question: ServerRequest,
        context: RequestContext<RoleClient>,
    ) -> Result<ClientResult, ErrorData> {
        match question {
            ServerRequest::PingRequest(_) => return Ok(ClientResult::empty(())),
            ServerRequest::ElicitRequest(_) | ServerRequest::CreateMessageRequest(_) => {}
            other => return Err(ErrorData::new(ErrorCode::METHOD_NOT_FOUND, other.method().to_owned(), None)),
        }
        let request = match context.extensions.get() {
            Some(InboundStreamOrigin::OutboundRequest(request)) => Some(request),
            _ => None,
        };
        let nobody = || ErrorData::internal_error("the gateway cannot tell which client to ask; try again", None);
        let (answer, answered) = oneshot::channel();
        self.0.path(request).ok_or_else(nobody)?.try_send(Message::Request(question, answer)).map_err(|_| nobody())?;
        answered.await.unwrap_or_else(|_| Err(ErrorData::internal_error("the client's request has ended", None)))
    }

    async fn handle_notification(
        &self,
        _: ServerNotification,
        _: NotificationContext<RoleClient>,
    ) -> Result<(), ErrorData> {
        Ok(())
    }

    fn get_info(&self) -> ClientConfig {
        // No roots capability: a server would apply one client's roots to all clients.
        let mut capabilities = ClientCapabilities::default();
        (capabilities.elicitation, capabilities.sampling) = (Some(Default::default()), Some(Default::default()));
        ClientConfig::new(capabilities, gateway()).with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE)
    }
}

/// The name and version that the gateway reports.
pub fn gateway() -> Implementation {
    Implementation::new(env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION"))
}
