//! What a request's path asks for.

use std::borrow::Cow;
use std::sync::Arc;

use http::{HeaderMap, Method, Uri};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::{ANTHROPIC, Api, CHAT, Dialect, RESPONSES};

const NOT_IN_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b':').remove(b'@');

/// First segments of the account's routes that are served without `/v1` too. Access does not depend on this list.
const ACCOUNT: [&str; 16] = [
    "files",
    "uploads",
    "batches",
    "fine_tuning",
    "fine-tunes",
    "vector_stores",
    "assistants",
    "threads",
    "conversations",
    "containers",
    "evals",
    "skills",
    "organization",
    "organizations",
    "dashboard",
    "usage",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Chat,
    Responses,
    Messages,
    /// The list of models.
    Models,
    Embeddings,
    /// Generates and reports usage, but holds no conversation to fit: legacy completions, compaction.
    Completions,
    /// Any other call that stores nothing: audio, images, moderation, token counts.
    Stateless,
    /// Files, batches, fine-tuning and the like.
    Account,
    /// Not known, so it may do anything to the account.
    Other,
}

impl Kind {
    /// The `route` label of metrics and logs.
    pub fn label(self) -> &'static str {
        match self {
            Self::Chat => "/v1/chat/completions",
            Self::Responses => "/v1/responses",
            Self::Messages => "/v1/messages",
            Self::Models => "/v1/models",
            Self::Embeddings => "/v1/embeddings",
            Self::Completions | Self::Stateless | Self::Account | Self::Other => "other",
        }
    }

    /// Whether the call is a conversation, which passes through every layer.
    pub fn is_conversation(self) -> bool {
        matches!(self, Self::Chat | Self::Responses | Self::Messages)
    }

    /// Known to reach nothing that the account stores, other than by an id in the body.
    pub fn is_open_to_clients(self) -> bool {
        self.is_metered() || matches!(self, Self::Models | Self::Stateless)
    }

    pub fn is_metered(self) -> bool {
        self.is_conversation() || matches!(self, Self::Embeddings | Self::Completions)
    }
}

/// What a call does with a conversation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Converse,
    CountTokens,
    Compact,
}

#[derive(Clone)]
pub struct Endpoint {
    pub kind: Kind,
    pub method: Method,
    pub dialect: &'static dyn Dialect,
    /// Follows Anthropic's conventions for base URLs and keys.
    pub anthropic: bool,
    uri: Uri,
    /// The offset in the path just after any `/v1`.
    start: usize,
    /// Azure's SDKs put the model in the path.
    deployment: Option<Arc<str>>,
}

impl Endpoint {
    /// `None` for a path that is not a provider's, or that climbs out of `/v1`.
    pub fn parse(method: &Method, uri: &Uri, headers: &HeaderMap) -> Option<Self> {
        // Azure's SDKs put `/openai` after the endpoint that they are given.
        let mut path = uri.path().strip_prefix("/openai").filter(|rest| rest.starts_with('/')).unwrap_or(uri.path());
        while let Some(rest) = path.strip_prefix("/v1").or(path.strip_prefix('/')).filter(|rest| rest.starts_with('/'))
        {
            path = rest;
        }
        let start = uri.path().len() - path.len();
        let (kind, anthropic, deployment) = match (method, path) {
            (&Method::POST, "/chat/completions") => (Kind::Chat, false, None),
            _ => classify(method, path)?,
        };
        if kind == Kind::Other && !uri.path()[..start].contains("v1") {
            return None;
        }
        let anthropic = anthropic || headers.keys().any(|name| name.as_str() == "anthropic-version");
        let dialect = match kind {
            Kind::Chat | Kind::Embeddings | Kind::Completions => CHAT,
            Kind::Responses => RESPONSES,
            _ if anthropic => ANTHROPIC,
            _ => CHAT,
        };
        Some(Self { kind, method: method.clone(), dialect, anthropic, uri: uri.clone(), start, deployment })
    }

    /// `None` for a call that holds no conversation.
    pub fn operation(&self) -> Option<(Api, Operation)> {
        let is = |route: &str| self.path().trim_end_matches('/').eq_ignore_ascii_case(route);
        match self.kind {
            Kind::Chat => Some((Api::Chat, Operation::Converse)),
            Kind::Responses => Some((Api::Responses, Operation::Converse)),
            Kind::Messages => Some((Api::Messages, Operation::Converse)),
            Kind::Stateless if is("/messages/count_tokens") => Some((Api::Messages, Operation::CountTokens)),
            Kind::Stateless if is("/responses/input_tokens") => Some((Api::Responses, Operation::CountTokens)),
            Kind::Completions if is("/responses/compact") => Some((Api::Responses, Operation::Compact)),
            _ => None,
        }
    }

    /// The conversation route of `api`, with this endpoint's query less Anthropic's `beta`.
    pub fn in_api(&self, api: Api) -> Self {
        let pairs = self.query().into_iter().flat_map(|query| query.split('&'));
        let query: Vec<_> = pairs.filter(|pair| !pair.starts_with("beta=")).collect();
        let kind = match api {
            Api::Chat => Kind::Chat,
            Api::Responses => Kind::Responses,
            Api::Messages => Kind::Messages,
        };
        let (uri, anthropic) = (Uri::from_static(api.route()), api == Api::Messages);
        Self { kind, dialect: api.dialect(), anthropic, uri, ..Self::chat() }.with_query(&query.join("&"))
    }

    /// The model list, in the conventions of this endpoint.
    pub fn model_list(&self) -> Self {
        let uri = Uri::from_static(if self.anthropic { "/models?limit=1000" } else { "/models" });
        Self { kind: Kind::Models, method: Method::GET, uri, start: 0, deployment: None, ..self.clone() }
    }

    /// The `NAME` of `GET /v1/models/NAME`.
    pub fn described_model(&self) -> Option<Cow<'_, str>> {
        let name = self.path().strip_prefix("/models/").filter(|_| self.method == Method::GET)?;
        Some(percent_decode_str(name).decode_utf8_lossy())
    }

    /// The same look-up, of another model.
    pub fn describing(&self, model: &str) -> Option<Self> {
        let query = self.query().map(|query| format!("?{query}")).unwrap_or_default();
        let uri = format!("/models/{}{query}", utf8_percent_encode(model, NOT_IN_SEGMENT)).parse().ok()?;
        Some(Self { uri, start: 0, ..self.clone() })
    }

    /// The `NAME` of a call to a model at `/deployments/NAME/…`.
    pub fn deployment(&self) -> Option<&str> {
        self.deployment.as_deref()
    }

    /// The same call, to the deployment `model`. `None` if the path already names it, or names no deployment.
    pub fn deploying(&self, model: &str) -> Option<Self> {
        self.deployment().filter(|deployment| *deployment != model && !model.is_empty())?;
        let path = decoded(self.path());
        let escaped = |segment| utf8_percent_encode(segment, NOT_IN_SEGMENT).to_string();
        let route: Vec<_> = [model].into_iter().chain(segments(&path).skip(2)).map(escaped).collect();
        let query = self.query().map(|query| format!("?{query}")).unwrap_or_default();
        let uri = format!("/deployments/{}{query}", route.join("/")).parse().ok()?;
        Some(Self { uri, start: 0, deployment: Some(model.into()), ..self.clone() })
    }

    /// The `ID` of a call that fetches, cancels or deletes one stored response, spelled as the SDKs spell it.
    pub fn stored_response(&self) -> Option<Cow<'_, str>> {
        let rest = self.path().strip_prefix("/responses/").filter(|_| self.kind == Kind::Other)?;
        let (id, action) = rest.split_once('/').unwrap_or((rest, ""));
        let is_known = matches!(
            (&self.method, action),
            (&Method::GET, "" | "input_items") | (&Method::DELETE, "") | (&Method::POST, "cancel")
        );
        is_known.then(|| decoded(id))
    }

    /// Whether the body may name a stored response or a thread.
    pub fn may_continue_stored_state(&self) -> bool {
        let is_stateful =
            |segment: &str| ["responses", "messages"].iter().any(|name| segment.eq_ignore_ascii_case(name));
        self.method == Method::POST && segments(&decoded(self.path())).any(is_stateful)
    }

    /// This endpoint with `query`, which must be a subset of its own query.
    pub fn with_query(&self, query: &str) -> Self {
        let uri = [self.path(), if query.is_empty() { "" } else { "?" }, query].concat().parse().unwrap_or_default();
        Self { uri, start: 0, ..self.clone() }
    }

    pub fn chat() -> Self {
        let uri = Uri::from_static("/chat/completions");
        Self {
            kind: Kind::Chat,
            method: Method::POST,
            dialect: CHAT,
            anthropic: false,
            uri,
            start: 0,
            deployment: None,
        }
    }

    pub fn embeddings() -> Self {
        Self { kind: Kind::Embeddings, uri: Uri::from_static("/embeddings"), ..Self::chat() }
    }

    /// The path after `/v1`, as the caller spelled it.
    pub fn path(&self) -> &str {
        &self.uri.path()[self.start..]
    }

    pub fn query(&self) -> Option<&str> {
        self.uri.query()
    }

    pub fn is_read(&self) -> bool {
        matches!(self.method, Method::GET | Method::HEAD)
    }
}

fn decoded(path: &str) -> Cow<'_, str> {
    percent_decode_str(path).decode_utf8_lossy()
}

pub(super) fn segments(path: &str) -> impl Iterator<Item = &str> {
    path.split(['/', '\\']).filter_map(|segment| segment.split(';').next()).filter(|segment| !segment.is_empty())
}

/// The kind, whether the route is Anthropic's, and the deployment. Reads the path as a lenient server would, so that no
/// spelling passes one route off as another.
fn classify(method: &Method, path: &str) -> Option<(Kind, bool, Option<Arc<str>>)> {
    let path = decoded(path);
    let lower = path.to_ascii_lowercase();
    let all: Vec<_> = segments(&lower).collect();
    if all.iter().any(|segment| matches!(*segment, "." | "..")) {
        return None;
    }
    let (route, is_deployed) = match all.as_slice() {
        ["deployments", _, route @ ..] => (route, true),
        route => (route, false),
    };
    let kind = match (method, route) {
        // A server that decodes twice would see another path.
        _ if path.contains('%') => Kind::Other,
        (&Method::POST, ["chat", "completions"]) => Kind::Chat,
        (&Method::POST, ["responses"]) => Kind::Responses,
        (&Method::POST, ["messages"]) => Kind::Messages,
        (&Method::POST, ["embeddings"]) => Kind::Embeddings,
        (&Method::POST, ["completions"] | ["responses", "compact"]) => Kind::Completions,
        (&Method::GET, ["models"]) => Kind::Models,
        (&Method::GET | &Method::HEAD, ["models", ..]) => Kind::Stateless,
        (&Method::POST, ["messages", "count_tokens"] | ["responses", "input_tokens"] | ["moderations" | "rerank"]) => {
            Kind::Stateless
        }
        (&Method::POST, ["audio", "speech" | "transcriptions" | "translations"]) => Kind::Stateless,
        (&Method::POST, ["images", "generations" | "edits" | "variations"]) => Kind::Stateless,
        (&Method::POST, ["decisions" | "content_provenance_checks"]) => Kind::Stateless,
        // Routes of vLLM and Mistral.
        (&Method::POST, ["score" | "classify" | "tokenize" | "detokenize" | "ocr"] | ["fim", "completions"]) => {
            Kind::Stateless
        }
        (&Method::DELETE, ["models", ..]) | (_, ["messages", "batches", ..] | ["chat", "completions", ..]) => {
            Kind::Account
        }
        (_, [first, ..]) if ACCOUNT.contains(first) => Kind::Account,
        _ => Kind::Other,
    };
    // Anthropic's `/deployments/ID/…` are routes of the account, and name no model.
    let is_model_call = is_deployed && method == Method::POST && kind.is_open_to_clients();
    let deployment = segments(&path).nth(1).filter(|_| is_model_call).map(Arc::from);
    Some((kind, route.first() == Some(&"messages"), deployment))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn post(path: &str) -> Option<(Kind, String)> {
        let endpoint = Endpoint::parse(&Method::POST, &path.parse().unwrap(), &HeaderMap::new())?;
        Some((endpoint.kind, endpoint.path().to_owned()))
    }

    #[test]
    fn a_missing_or_doubled_v1_is_forgiven() {
        for path in ["/v1/chat/completions", "/chat/completions", "/v1/v1/chat/completions", "/v1//chat/completions"] {
            assert_eq!(post(path), Some((Kind::Chat, "/chat/completions".into())), "{path}");
        }
        assert_eq!(post("/v1/new/route"), Some((Kind::Other, "/new/route".into())));
        assert_eq!(post("/favicon.ico"), None);
    }

    #[test]
    fn a_deployment_is_read_and_replaced_in_any_spelling() {
        let parse = |path: &str| Endpoint::parse(&Method::POST, &path.parse().unwrap(), &HeaderMap::new()).unwrap();
        for path in ["/v1/deployments/Big/chat/completions?a=1", "/v1/%44eployments//B%69g/chat/completions/?a=1"] {
            let (endpoint, other) = (parse(path), parse(path).deploying("a/b").unwrap());
            assert_eq!((endpoint.deployment(), other.deployment()), (Some("Big"), Some("a/b")));
            assert_eq!((other.path(), other.query()), ("/deployments/a%2Fb/chat/completions", Some("a=1")));
            assert!(endpoint.deploying("Big").is_none());
        }
        for path in ["/v1/chat/completions", "/v1/deployments/depl_1/pause", "/v1/deployments/d/files"] {
            assert!(parse(path).deployment().is_none() && parse(path).deploying("m").is_none(), "{path}");
        }
    }

    #[test]
    fn no_spelling_hides_an_account_route() {
        for path in ["/v1/files", "/v1/%66iles", "/v1/FILES/", "/v1/%2Ffiles", "/v1/files;x", "/v1/messages/batches"] {
            assert_eq!(post(path).unwrap().0, Kind::Account, "{path}");
        }
        for path in ["/v1/models/../files", "/v1/%2e%2e/admin", "/v1/./files"] {
            assert_eq!(post(path), None, "{path}");
        }
    }
}
