//! What a request's path asks for.

use std::borrow::Cow;

use http::{HeaderMap, Method, Uri};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::{ANTHROPIC, CHAT, Dialect, RESPONSES};

const NOT_IN_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b':').remove(b'@');

/// First segments of the routes that read or change what an account stores.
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

    /// Gets every layer.
    pub fn is_conversation(self) -> bool {
        matches!(self, Self::Chat | Self::Responses | Self::Messages)
    }

    pub fn is_metered(self) -> bool {
        self.is_conversation() || matches!(self, Self::Embeddings | Self::Completions)
    }
}

#[derive(Clone)]
pub struct Endpoint {
    pub kind: Kind,
    pub method: Method,
    pub dialect: &'static dyn Dialect,
    /// Follows Anthropic's conventions for base URLs and keys.
    pub anthropic: bool,
    uri: Uri,
    /// Where the path goes on after any `/v1`.
    start: usize,
}

impl Endpoint {
    /// `None` for a path that is not a provider's, or that climbs out of `/v1`.
    pub fn parse(method: &Method, uri: &Uri, headers: &HeaderMap) -> Option<Self> {
        let mut path = uri.path();
        while let Some(rest) = path.strip_prefix("/v1").or(path.strip_prefix('/')).filter(|rest| rest.starts_with('/'))
        {
            path = rest;
        }
        let start = uri.path().len() - path.len();
        let (kind, anthropic) = match (method, path) {
            (&Method::POST, "/chat/completions") => (Kind::Chat, false),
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
        Some(Self { kind, method: method.clone(), dialect, anthropic, uri: uri.clone(), start })
    }

    /// The model list, in the conventions of this endpoint.
    pub fn model_list(&self) -> Self {
        let uri = Uri::from_static(if self.anthropic { "/models?limit=1000" } else { "/models" });
        Self { kind: Kind::Models, method: Method::GET, uri, start: 0, ..self.clone() }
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

    pub fn chat() -> Self {
        let uri = Uri::from_static("/chat/completions");
        Self { kind: Kind::Chat, method: Method::POST, dialect: CHAT, anthropic: false, uri, start: 0 }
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

/// Reads the path as a lenient server would, so that no spelling slips past the rule on account routes.
fn classify(method: &Method, path: &str) -> Option<(Kind, bool)> {
    let path = percent_decode_str(path).decode_utf8_lossy().to_ascii_lowercase();
    let segments = path.split(['/', '\\']).filter_map(|segment| segment.split(';').next());
    let segments: Vec<_> = segments.filter(|segment| !segment.is_empty()).collect();
    if segments.iter().any(|segment| matches!(*segment, "." | "..")) {
        return None;
    }
    let segments = match segments.as_slice() {
        // Azure's SDK puts the model in the path.
        ["deployments", _, route @ ..] | route => route,
    };
    let kind = match (method, segments) {
        (&Method::POST, ["chat", "completions"]) => Kind::Chat,
        (&Method::POST, ["responses"]) => Kind::Responses,
        (&Method::POST, ["messages"]) => Kind::Messages,
        (&Method::POST, ["embeddings"]) => Kind::Embeddings,
        (&Method::POST, ["completions"] | ["responses", "compact"]) => Kind::Completions,
        (&Method::GET, ["models"]) => Kind::Models,
        (&Method::GET, ["models", ..]) => Kind::Stateless,
        (&Method::POST, ["messages", "count_tokens"] | ["responses", "input_tokens"] | ["moderations" | "rerank"]) => {
            Kind::Stateless
        }
        (&Method::POST, ["audio", "speech" | "transcriptions" | "translations"] | ["images", _]) => Kind::Stateless,
        (&Method::DELETE, ["models", ..]) | (_, ["messages", "batches", ..] | ["chat", "completions", ..]) => {
            Kind::Account
        }
        (_, [first, ..]) if ACCOUNT.contains(first) => Kind::Account,
        _ => Kind::Other,
    };
    Some((kind, segments.first() == Some(&"messages")))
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
    fn no_spelling_hides_an_account_route() {
        for path in ["/v1/files", "/v1/%66iles", "/v1/FILES/", "/v1/%2Ffiles", "/v1/files;x", "/v1/messages/batches"] {
            assert_eq!(post(path).unwrap().0, Kind::Account, "{path}");
        }
        for path in ["/v1/models/../files", "/v1/%2e%2e/admin", "/v1/./files"] {
            assert_eq!(post(path), None, "{path}");
        }
    }
}
