//! The gateway's MCP server handler. There is one `Handler` for each session or stateless request.
#![expect(
    deprecated,
    reason = "logging and subscribing are deprecated in the newest revision, and in use in the others"
)]

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use rmcp::model::*;
use rmcp::service::{NotificationContext, RequestContext, SubscriptionContext};
use rmcp::{RoleServer, ServerHandler};
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::questions;
use super::route::{Route, no_such_resource, pass};
use crate::config::mcp::DEFAULT_RESULT_TOKENS;
use crate::mcp::client::{Client, ClientName};
use crate::mcp::hub::Hub;
use crate::mcp::notices::{Updates, Watched};
use crate::mcp::outbound::link::decode;
use crate::mcp::tool_call::{self, originals};

const MAX_WATCHED: usize = 1000;
const MAX_URI_BYTES: usize = 8192;
const SET_LEVEL_TIMEOUT: Duration = Duration::from_secs(2);

type Context = RequestContext<RoleServer>;
type McpResult<T> = Result<T, ErrorData>;

pub struct Handler {
    hub: Arc<Hub>,
    /// The server named in the URL, or `None` at `/mcp`.
    server: Option<Arc<str>>,
    client: ClientName,
    session: u64,
    log_level: Mutex<LoggingLevel>,
    watched: Watched,
    listening: AtomicBool,
    ended: CancellationToken,
}

impl Handler {
    pub fn new(hub: Arc<Hub>, server: Option<Arc<str>>, client: ClientName) -> Self {
        static SESSIONS: AtomicU64 = AtomicU64::new(0);
        let (session, log_level) = (SESSIONS.fetch_add(1, Ordering::Relaxed), LoggingLevel::Debug.into());
        let (watched, listening, ended) = Default::default();
        Self { hub, server, client, session, log_level, watched, listening, ended }
    }

    fn route(&self) -> McpResult<Route> {
        let removed =
            || ErrorData::internal_error("This MCP server is no longer in the gateway's configuration.", None);
        self.hub.route(self.server.as_deref(), &self.client).ok_or_else(removed)
    }

    fn client(&self, context: Context) -> McpResult<Client> {
        Client::new(context, self.session, *self.log_level.lock())
    }

    fn news(&self) -> Updates {
        Updates {
            notices: self.hub.launcher.notices.subscribe(),
            server: self.server.clone(),
            client: self.client.clone(),
            watched: self.watched.clone(),
        }
    }

    async fn watch(&self, uri: &str, client: &Client) -> McpResult<()> {
        if self.watched.lock().len() >= MAX_WATCHED || uri.len() > MAX_URI_BYTES {
            let limit = format!("A client can watch {MAX_WATCHED} resources, with URIs of {MAX_URI_BYTES} bytes.");
            return Err(ErrorData::invalid_params(limit, None));
        }
        let (route, mut refusal) = (self.route()?, None);
        for server in route.holders(uri).await {
            // Register first, since an update may arrive before the response does.
            self.watched.lock().insert(uri.into(), server.subscriptions.add(uri));
            if server.current_link().is_some_and(|link| link.is_stateless()) {
                return Ok(());
            }
            match pass(server, "resources/subscribe", json!({"uri": uri}), client).await {
                Ok(_) => return Ok(()),
                Err(error) => refusal = refusal.or(Some(error)),
            }
        }
        self.watched.lock().remove(uri);
        Err(refusal.unwrap_or_else(|| no_such_resource(uri)))
    }
}

impl Drop for Handler {
    fn drop(&mut self) {
        self.ended.cancel();
    }
}

fn read_as<T: DeserializeOwned>(result: ServerResult) -> McpResult<T> {
    decode(result).map_err(|fault| ErrorData::internal_error(format!("The MCP server {}.", fault.why()), None))
}

/// Rejects any cursor: the gateway returns each list in one page, so it never issues one.
fn first_page(page: Option<PaginatedRequestParams>) -> McpResult<()> {
    match page.and_then(|page| page.cursor).filter(|cursor| !cursor.is_empty()) {
        Some(_) => Err(ErrorData::invalid_params("Unknown cursor; list again without one.", None)),
        None => Ok(()),
    }
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        self.route().unwrap_or(Route::All(Vec::new())).describe()
    }

    /// rmcp uses this definition to check the headers that mirror a call's arguments.
    fn get_tool(&self, name: &str) -> Option<Tool> {
        let route = self.route().ok()?;
        let (server, name) = route.resolve(name).ok()?;
        Some(server.current_link()?.catalog.known_tools()?.get(name)?.tool.clone())
    }

    async fn initialize(&self, request: InitializeRequestParams, context: Context) -> McpResult<InitializeResult> {
        self.route()?.settle().await;
        context.peer.set_peer_info(request.clone());
        self.negotiate_initialize(&request)
    }

    async fn discover(&self, _: Context) -> McpResult<DiscoverResult> {
        self.route()?.settle().await;
        Ok(DiscoverResult::from_server_info(self.supported_protocol_versions().into_owned(), self.get_info()))
    }

    async fn on_initialized(&self, context: NotificationContext<RoleServer>) {
        if self.listening.swap(true, Ordering::Relaxed) {
            return;
        }
        let mut news = self.news();
        tokio::spawn(self.ended.clone().run_until_cancelled_owned(async move {
            while let Some(notifications) = news.next().await {
                for notification in notifications {
                    let _ = context.peer.send_notification(notification).await;
                }
            }
        }));
    }

    fn accepted_subscription_filter(&self, requested: &SubscriptionFilter) -> Option<SubscriptionFilter> {
        let mut accepted = requested.clone();
        accepted.resource_subscriptions.iter_mut().for_each(|uris| uris.truncate(MAX_WATCHED));
        Some(accepted)
    }

    async fn listen(&self, subscription: SubscriptionContext) -> McpResult<()> {
        let (mut news, client) = (self.news(), self.client(subscription.request_context().clone())?);
        let forward = async {
            for uri in subscription.accepted().resource_subscriptions.iter().flatten() {
                // The subscription is already acknowledged, so an error cannot be reported.
                let _ = self.watch(uri, &client).await;
            }
            while let Some(notifications) = news.next().await {
                for notification in notifications {
                    // The sink refuses the kinds that the client did not ask for.
                    let _ = subscription.sink().send(notification).await;
                }
            }
        };
        tokio::select! {
            () = forward => {}
            () = subscription.cancelled() => {}
            () = self.hub.closing.cancelled() => {}
        }
        Ok(())
    }

    async fn list_tools(&self, page: Option<PaginatedRequestParams>, _: Context) -> McpResult<ListToolsResult> {
        first_page(page)?;
        let route = self.route()?;
        let mut tools = route.tools().await?;
        // Offer the extra tool only when it is likely to be needed, since most results are never shrunk.
        let has_own_limit =
            route.servers().iter().any(|server| server.settings.max_result_tokens != DEFAULT_RESULT_TOKENS);
        if has_own_limit || self.hub.originals.has_been_used() {
            tools.retain(|tool| tool.name != originals::TOOL_NAME);
            tools.push(originals::tool());
        }
        Ok(ListToolsResult::with_all_items(tools))
    }

    async fn call_tool(&self, request: CallToolRequestParams, context: Context) -> McpResult<CallToolResponse> {
        let (route, client) = (self.route()?, self.client(context)?);
        if client.is_stateless() {
            return Box::pin(questions::call(&self.hub, route, request, client)).await;
        }
        Box::pin(tool_call::run(&self.hub, &route, request, &client)).await
    }

    async fn list_prompts(&self, page: Option<PaginatedRequestParams>, _: Context) -> McpResult<ListPromptsResult> {
        first_page(page)?;
        self.route()?.prompts().await.map(ListPromptsResult::with_all_items)
    }

    async fn get_prompt(&self, mut request: GetPromptRequestParams, context: Context) -> McpResult<GetPromptResponse> {
        let route = self.route()?;
        let (server, name) = route.resolve(&request.name)?;
        request.name = name.into();
        match pass(server, "prompts/get", json!(request), &self.client(context)?).await? {
            ServerResult::InputRequiredResult(question) => Ok(GetPromptResponse::InputRequired(question)),
            result => read_as(result).map(GetPromptResponse::Complete),
        }
    }

    async fn list_resources(&self, page: Option<PaginatedRequestParams>, _: Context) -> McpResult<ListResourcesResult> {
        first_page(page)?;
        self.route()?.resources().await.map(ListResourcesResult::with_all_items)
    }

    async fn list_resource_templates(
        &self,
        page: Option<PaginatedRequestParams>,
        _: Context,
    ) -> McpResult<ListResourceTemplatesResult> {
        first_page(page)?;
        self.route()?.resource_templates().await.map(ListResourceTemplatesResult::with_all_items)
    }

    async fn read_resource(
        &self,
        request: ReadResourceRequestParams,
        context: Context,
    ) -> McpResult<ReadResourceResponse> {
        let client = self.client(context)?;
        match self.route()?.forward_resource_request(&request.uri, "resources/read", json!(request), &client).await? {
            ServerResult::InputRequiredResult(question) => Ok(ReadResourceResponse::InputRequired(question)),
            ServerResult::ReadResourceResult(result) => Ok(ReadResourceResponse::Complete(result)),
            result => read_as(result).map(ReadResourceResponse::Complete),
        }
    }

    async fn subscribe(&self, request: SubscribeRequestParams, context: Context) -> McpResult<()> {
        self.watch(&request.uri, &self.client(context)?).await
    }

    async fn unsubscribe(&self, request: UnsubscribeRequestParams, _: Context) -> McpResult<()> {
        self.watched.lock().remove(&request.uri);
        Ok(())
    }

    async fn complete(&self, mut request: CompleteRequestParams, context: Context) -> McpResult<CompleteResult> {
        const METHOD: &str = "completion/complete";
        let (route, client) = (self.route()?, self.client(context)?);
        let result = match request.r#ref.clone() {
            Reference::Prompt(mut prompt) => {
                let (server, name) = route.resolve(&prompt.name)?;
                prompt.name = name.into();
                request.r#ref = Reference::Prompt(prompt);
                pass(server, METHOD, json!(request), &client).await
            }
            Reference::Resource(template) => {
                route.forward_resource_request(&template.uri, METHOD, json!(request), &client).await
            }
            _ => return Err(ErrorData::invalid_params("Only prompts and resources can be completed.", None)),
        };
        match result {
            Err(error) if error.code == ErrorCode::METHOD_NOT_FOUND => Ok(CompleteResult::default()),
            result => read_as(result?),
        }
    }

    /// Sessions share a connection, so servers log at every level and each session's level is applied here.
    async fn set_level(&self, request: SetLevelRequestParams, context: Context) -> McpResult<()> {
        *self.log_level.lock() = request.level;
        let (route, client) = (self.route()?, self.client(context)?);
        let logging = route.servers().iter().filter(|server| {
            server.current_link().is_some_and(|link| !link.is_stateless() && link.about.capabilities.logging.is_some())
        });
        let asked = logging.map(|server| pass(server, "logging/setLevel", json!({"level": "debug"}), &client));
        let _ = tokio::time::timeout(SET_LEVEL_TIMEOUT, futures_util::future::join_all(asked)).await;
        Ok(())
    }
}
