//! Maps a URL to its servers, and forwards the requests that need no tool-call checks.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use rmcp::ErrorData;
use rmcp::model::{
    ErrorCode, Prompt, Resource, ResourceTemplate, ServerCapabilities, ServerConfig, ServerResult, Tool,
};
use serde_json::Value;

use crate::mcp::client::Client;
use crate::mcp::fault::{Fault, MAX_NAME_BYTES, clip, within};
use crate::mcp::outbound::catalog::Freshness;
use crate::mcp::outbound::dispatch::gateway;
use crate::mcp::outbound::link::Link;
use crate::mcp::outbound::server::Server;

const SEPARATOR: &str = "__";
/// How long a combined list waits for a server that is connected but does not respond.
const LIST_TIMEOUT: Duration = Duration::from_secs(5);

pub enum Route {
    /// `/mcp/NAME`
    One(Arc<Server>),
    /// `/mcp`, where tools and prompts are called `NAME__tool`.
    All(Vec<Arc<Server>>),
}

impl Route {
    pub fn servers(&self) -> &[Arc<Server>] {
        match self {
            Self::One(server) => std::slice::from_ref(server),
            Self::All(servers) => servers,
        }
    }

    /// The server of a tool or prompt, and the name that it has there.
    pub fn resolve<'a>(&self, name: &'a str) -> Result<(&Arc<Server>, &'a str), ErrorData> {
        if let Self::One(server) = self {
            return Ok((server, name));
        }
        // The configuration rejects server names that contain the separator or end in part of it.
        let found = name
            .split_once(SEPARATOR)
            .and_then(|(prefix, rest)| Some((self.servers().iter().find(|server| server.name() == prefix)?, rest)));
        found.ok_or_else(|| {
            let servers: Vec<_> = self.servers().iter().map(|server| server.name()).collect();
            let hint = format!("names here look like SERVER{SEPARATOR}name, for the servers: {}", servers.join(", "));
            ErrorData::invalid_params(format!("Unknown name `{}`: {hint}", clip(name, MAX_NAME_BYTES)), None)
        })
    }

    pub fn public_name(&self, server: &Server, name: &str) -> String {
        match self {
            Self::One(_) => name.into(),
            Self::All(_) => format!("{}{SEPARATOR}{name}", server.name()),
        }
    }

    /// Waits a little for servers that are starting, whose capabilities and instructions are not yet known.
    pub async fn settle(&self) {
        join_all(self.servers().iter().map(|server| server.link_for_lists())).await;
    }

    pub fn describe(&self) -> ServerConfig {
        let own = match self {
            Self::One(server) => server.current_link().map(|link| link.about.clone()),
            Self::All(_) => None,
        };
        // Lists can always change, since a server can be restarted or replaced.
        let tools = ServerCapabilities::builder().enable_tools().enable_tool_list_changed();
        let prompts = tools.enable_prompts().enable_prompts_list_changed().enable_completions();
        let mut offered =
            prompts.enable_resources().enable_resources_list_changed().enable_resources_subscribe().build();
        offered.logging = Some(Default::default());
        if let Some(own) = own.as_ref().map(|own| &own.capabilities) {
            (offered.logging, offered.completions) = (own.logging.clone(), own.completions.clone());
            offered.prompts = offered.prompts.filter(|_| own.prompts.is_some());
            offered.resources = offered.resources.zip(own.resources.as_ref()).map(|(mut offered, own)| {
                offered.subscribe = own.subscribe;
                offered
            });
        }
        let mut config = ServerConfig::new(offered);
        config.server_info = own.as_ref().and_then(|own| own.server_info.clone()).unwrap_or_else(gateway);
        config.instructions = own.map_or_else(|| self.joined_instructions(), |own| own.instructions.clone());
        config
    }

    fn joined_instructions(&self) -> Option<String> {
        let each = self.servers().iter().filter_map(|server| {
            let instructions = server.current_link()?.about.instructions.clone()?;
            Some(format!("For the tools named {}:\n{instructions}", self.public_name(server, "*")))
        });
        each.reduce(|all, next| all + "\n\n" + &next)
    }

    /// One list from each server. At `/mcp`, a server that fails is left out.
    async fn gather<T, F>(&self, list: impl Fn(Arc<Link>) -> F) -> Result<Vec<(&Server, T)>, ErrorData>
    where
        F: Future<Output = Result<Vec<T>, Fault>>,
    {
        let list = &list;
        if let Self::One(server) = self {
            let listed = bounded(server, async { list(server.link().await?).await }).await?;
            return Ok(listed.into_iter().map(|entry| (&**server, entry)).collect());
        }
        let lists = self.servers().iter().map(|server| async move {
            let Some(link) = server.link_for_lists().await else { return Vec::new() };
            let listed = within(LIST_TIMEOUT, list(link)).await.unwrap_or_else(|fault| {
                let why = fault.why().replace(char::is_control, " ");
                tracing::warn!(server = server.name(), "left out of a list: the MCP server {why}");
                Vec::new()
            });
            listed.into_iter().map(|entry| (&**server, entry)).collect()
        });
        Ok(join_all(lists).await.into_iter().flatten().collect())
    }

    pub async fn tools(&self) -> Result<Vec<Tool>, ErrorData> {
        let listed =
            self.gather(|link| async move { Ok(link.tools(Freshness::Current).await?.listed.clone()) }).await?;
        let renamed = listed.into_iter().map(|(server, entry)| {
            let mut tool = entry.tool.clone();
            tool.name = self.public_name(server, &tool.name).into();
            tool
        });
        Ok(renamed.collect())
    }

    pub async fn prompts(&self) -> Result<Vec<Prompt>, ErrorData> {
        let listed = self.gather(|link| async move { optional(link.list::<Prompt>("prompts/list", "prompts").await) });
        let renamed = listed.await?.into_iter().map(|(server, mut prompt)| {
            prompt.name = self.public_name(server, &prompt.name);
            prompt
        });
        Ok(renamed.collect())
    }

    pub async fn resources(&self) -> Result<Vec<Resource>, ErrorData> {
        let listed = self.gather(|link| async move {
            let resources = optional(link.list::<Resource>("resources/list", "resources").await)?;
            *link.catalog.resources.lock() = resources.iter().map(|resource| resource.uri.clone()).collect();
            Ok(resources)
        });
        let (listed, mut seen) = (listed.await?, HashSet::new());
        Ok(listed.into_iter().map(|(_, resource)| resource).filter(|each| seen.insert(each.uri.clone())).collect())
    }

    pub async fn resource_templates(&self) -> Result<Vec<ResourceTemplate>, ErrorData> {
        let listed = self.gather(|link| async move {
            let listed = link.list::<ResourceTemplate>("resources/templates/list", "resourceTemplates").await;
            let templates = optional(listed)?;
            let prefixes = templates.iter().filter_map(|template| template.uri_template.split('{').next());
            *link.catalog.template_prefixes.lock() = prefixes.map(String::from).collect();
            Ok(templates)
        });
        Ok(listed.await?.into_iter().map(|(_, template)| template).collect())
    }

    /// The servers that may have a resource: the first that listed it, as in the combined list; else those with a
    /// matching template; else all. URIs get no server prefix at `/mcp`, since tools and prompts quote them.
    pub async fn holders(&self, uri: &str) -> Vec<&Arc<Server>> {
        if let Self::One(server) = self {
            return vec![server];
        }
        let links = join_all(self.servers().iter().map(|server| server.link_for_lists())).await;
        let able = self.servers().iter().zip(links).filter_map(|(server, link)| {
            link.filter(|link| link.about.capabilities.resources.is_some()).map(|link| (server, link))
        });
        let able: Vec<_> = able.collect();
        if let Some((server, _)) = able.iter().find(|(_, link)| link.catalog.lists_resource(uri)) {
            return vec![server];
        }
        let (likely, others): (Vec<_>, Vec<_>) =
            able.into_iter().partition(|(_, link)| link.catalog.has_template_for(uri));
        let holders = if likely.is_empty() { others } else { likely };
        holders.into_iter().map(|(server, _)| server).collect()
    }

    /// The first successful response from the servers that may have a resource.
    pub async fn forward_resource_request(
        &self,
        uri: &str,
        method: &str,
        params: Value,
        client: &Client,
    ) -> Result<ServerResult, ErrorData> {
        let mut first_error = None;
        for server in self.holders(uri).await {
            match pass(server, method, params.clone(), client).await {
                Ok(result) => return Ok(result),
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        Err(first_error.unwrap_or_else(|| no_such_resource(uri)))
    }
}

pub fn no_such_resource(uri: &str) -> ErrorData {
    ErrorData::resource_not_found("Resource not found", Some(serde_json::json!({"uri": uri})))
}

/// Treats "method not found" as an empty list.
fn optional<T>(listed: Result<Vec<T>, Fault>) -> Result<Vec<T>, Fault> {
    match listed {
        Err(Fault::Answered(error)) if error.code == ErrorCode::METHOD_NOT_FOUND => Ok(Vec::new()),
        other => other,
    }
}

pub async fn pass(server: &Server, method: &str, params: Value, client: &Client) -> Result<ServerResult, ErrorData> {
    let answer = Box::pin(async { server.link().await?.send(method, params, Some(client)).await });
    bounded(server, async { client.context.ct.run_until_cancelled(answer).await.unwrap_or(Err(Fault::Cancelled)) })
        .await
}

async fn bounded<T>(server: &Server, work: impl Future<Output = Result<T, Fault>>) -> Result<T, ErrorData> {
    let answer = async {
        let _running = server.admit()?;
        within(server.settings.timeout, work).await
    };
    answer.await.map_err(|fault| fault.into_error(server.name()))
}
