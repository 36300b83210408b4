use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use futures_util::StreamExt;
use http::{Method, Request, Response};
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::sync::{Semaphore, watch};

use crate::config::mcp::{Settings, Transport};
use crate::mcp::{Caller, Hub};
use crate::store::{Location, Store, testing};

/// A session-based server on loopback whose tools misbehave as their names say.
pub struct Scripted {
    pub url: String,
    /// Every message received.
    pub received: watch::Sender<Vec<Value>>,
    /// `hold` answers once for each permit.
    pub released: Semaphore,
    /// Changing it makes the server forget its session, as a restart would.
    pub session: AtomicU64,
    pub listing: parking_lot::Mutex<Listing>,
}

/// How the server answers `tools/list`.
#[derive(Clone, Copy, Default)]
pub enum Listing {
    #[default]
    Usual,
    /// Answers once for each permit in `released`.
    Slow,
    /// With tools that forbid, allow and require tasks.
    Tasks {
        streamed: bool,
    },
    /// Two pages, and the cursor that ends each.
    Paged(&'static str, Option<&'static str>),
    /// One page that ends with an empty cursor, which the server then refuses or ignores.
    EndsEmpty {
        refuses: bool,
    },
    /// With tools whose schemas hold long numbers.
    Numeric,
    Junk {
        entries: usize,
    },
}

impl Scripted {
    pub async fn start() -> Arc<Self> {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/mcp?key=secret", listener.local_addr().unwrap());
        let server = Arc::new(Self {
            url,
            received: Default::default(),
            released: Semaphore::new(0),
            session: 0.into(),
            listing: Default::default(),
        });
        let serving = server.clone();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let server = serving.clone();
                let service = hyper::service::service_fn(move |request| server.clone().answer(request));
                tokio::spawn(
                    hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(socket), service),
                );
            }
        });
        server
    }

    pub fn settings(&self, name: &str) -> Settings {
        settings(name, Transport::Http { url: self.url.clone(), headers: Default::default() })
    }

    /// How many messages had this method or tool name.
    pub fn count(&self, name: &str) -> usize {
        count(&self.received.borrow(), name)
    }

    pub async fn until(&self, name: &str, times: usize) {
        self.received.subscribe().wait_for(|received| count(received, name) >= times).await.unwrap();
    }

    async fn answer(self: Arc<Self>, request: Request<hyper::body::Incoming>) -> Result<Response<Body>, Infallible> {
        let session = self.session.load(Ordering::Relaxed).to_string();
        let reply = |status: u16, kind: &str, body: String| {
            let head = Response::builder().status(status).header("content-type", kind);
            Ok(head.header("mcp-session-id", &session).body(Body::from(body)).unwrap())
        };
        if request.headers().contains_key("last-event-id") {
            return reply(404, "text/plain", String::new());
        }
        if request.method() != Method::POST {
            return reply(405, "text/plain", String::new());
        }
        if request.headers().get("mcp-session-id").is_some_and(|given| *given != session) {
            let error = json!({"code": -32000, "message": "Bad Request: No valid session ID provided"});
            return reply(400, "application/json", json!({"jsonrpc": "2.0", "id": null, "error": error}).to_string());
        }
        let text = request.collect().await.unwrap().to_bytes();
        let message: Value = serde_json::from_slice(&text).unwrap();
        self.received.send_modify(|received| received.push(message.clone()));
        let (params, id) = (&message["params"], &message["id"]);
        let answer = |result: Value| json!({"jsonrpc": "2.0", "id": id, "result": result});
        let said = |text: &str| json!({"content": [{"type": "text", "text": text}]});
        let fail =
            |code: i32, id: &Value| json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": "no"}});
        let listing = *self.listing.lock();
        let result = match (message["method"].as_str().unwrap(), params["name"].as_str().unwrap_or_default()) {
            _ if id.is_null() => return reply(202, "text/plain", String::new()),
            ("initialize", _) if matches!(listing, Listing::Tasks { streamed: false }) => json!({
                "protocolVersion": "2025-11-25",
                "capabilities": {"tools": {}, "tasks": {"requests": {"tools": {"call": {}}}}},
                "serverInfo": {"name": "scripted", "version": "1"},
            }),
            ("initialize", _) => json!({
                "protocolVersion": "2025-11-25",
                "capabilities": {"tools": {}, "prompts": {}, "resources": {"subscribe": true}},
                "serverInfo": {"name": "scripted", "version": "1"},
            }),
            ("tools/list", _) => match listing {
                Listing::Usual => tools(params["cursor"].is_string()),
                Listing::Slow => {
                    self.released.acquire().await.unwrap().forget();
                    json!({"tools": [{"name": "late", "inputSchema": {}}]})
                }
                Listing::Tasks { streamed: false } => task_tools(),
                Listing::Tasks { streamed: true } => {
                    return reply(200, "text/event-stream", format!("data: {}\n\n", answer(task_tools())));
                }
                Listing::Paged(first, second) if params["cursor"] == first => page("two", second),
                Listing::Paged(first, _) => page("one", Some(first)),
                Listing::EndsEmpty { refuses: true } if params["cursor"] == "" => {
                    return reply(200, "application/json", fail(-32602, id).to_string());
                }
                Listing::EndsEmpty { .. } => page("one", Some("")),
                Listing::Numeric => {
                    return reply(
                        200,
                        "application/json",
                        format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{NUMERIC}}}"#),
                    );
                }
                Listing::Junk { entries } => json!({"tools": vec![0; entries]}),
            },
            ("prompts/list", _) => json!({"prompts": [{"name": "greet"}]}),
            ("prompts/get", name) => json!({"messages": [{"role": "user", "content": {"type": "text", "text": name}}]}),
            ("resources/list", _) => json!({"resources": [{"name": "own", "uri": self.url}]}),
            ("resources/read", _) if params["uri"] == self.url => {
                json!({"contents": [{"uri": self.url, "text": "mine"}]})
            }
            ("resources/read", _) => return reply(200, "application/json", fail(-32002, id).to_string()),
            (_, name @ ("read" | "write")) if self.count(name) == 1 => {
                return reply(200, "application/json", fail(-32603, id).to_string());
            }
            (_, "mirror") => {
                let text = str::from_utf8(&text).unwrap();
                let arguments = text.split_once(r#""arguments":"#).unwrap().1.split_inclusive('}').next().unwrap();
                let result = format!(
                    r#"{{"content":[{{"type":"text","text":{}}}],"structuredContent":{arguments}}}"#,
                    json!(arguments)
                );
                let answer = format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{result}}}"#);
                return match params["arguments"]["streamed"].as_bool() {
                    Some(true) => reply(200, "text/event-stream", format!("data: {answer}\n\n")),
                    _ => reply(200, "application/json", answer),
                };
            }
            (_, "page") if params["arguments"]["error"].is_object() => {
                let error = json!({"jsonrpc": "2.0", "id": id, "error": params["arguments"]["error"]});
                return reply(
                    params["arguments"]["status"].as_u64().unwrap() as u16,
                    "application/json",
                    error.to_string(),
                );
            }
            (_, "page") if params["arguments"]["result"].is_object() => params["arguments"]["result"].clone(),
            (_, "page") if params["arguments"]["restart"] == true => {
                self.session.fetch_add(1, Ordering::Relaxed);
                return reply(200, "text/event-stream", "id: 1\nretry: 1\ndata:\n\n".into());
            }
            (_, "page") => {
                return reply(params["arguments"]["status"].as_u64().unwrap() as u16, "text/html", PAGE.into());
            }
            (_, "anonymous") => return reply(500, "application/json", fail(-32603, &Value::Null).to_string()),
            (_, "drift") => json!({"content": [], "structuredContent": {"sum": 1}}),
            (_, "hold") => {
                self.released.acquire().await.unwrap().forget();
                said("released")
            }
            (_, "chatty") => {
                let progress = json!({"progressToken": params["_meta"]["progressToken"], "progress": 1});
                let events = [
                    json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": progress}),
                    json!({"jsonrpc": "2.0", "method": "notifications/resources/updated", "params": {"uri": "x://other"}}),
                    json!({"jsonrpc": "2.0", "method": "notifications/resources/updated", "params": {"uri": "x://doc"}}),
                    answer(said("done")),
                ];
                return reply(200, "text/event-stream", events.map(|event| format!("data: {event}\n\n")).concat());
            }
            ("tools/call", _) => said(params["arguments"]["text"].as_str().unwrap_or("done")),
            _ => json!({}),
        };
        reply(200, "application/json", answer(result).to_string())
    }
}

const PAGE: &str = "<html><body>Try later</body></html>";

const NUMERIC: &str = r#"{"tools":[{"name":"mirror","inputSchema":{"required":["n"],"properties":{
    "n":{"type":"integer","exclusiveMaximum":340282366920938463463374607431768211456},"all":{"uniqueItems":true}}},
    "outputSchema":{"properties":{"n":{"type":"integer"}}}}]}"#;

fn page(tool: &str, next: Option<&str>) -> Value {
    json!({"tools": [{"name": tool, "inputSchema": {}}], "nextCursor": next})
}

fn count(received: &[Value], name: &str) -> usize {
    received.iter().filter(|message| message["method"] == name || message["params"]["name"] == name).count()
}

fn tools(second_page: bool) -> Value {
    let any = json!({"type": "object"});
    if second_page {
        let plain = ["write", "page", "anonymous", "hold", "chatty", "get_balance"]
            .map(|name| json!({"name": name, "inputSchema": any}));
        return json!({"tools": plain});
    }
    json!({"nextCursor": "2", "tools": [
        {"name": "echo", "inputSchema": {"type": "object", "required": ["text"]}},
        {"name": "read", "inputSchema": any, "annotations": {"readOnlyHint": true}},
        {"name": "drift", "inputSchema": any, "outputSchema": {"type": "object", "required": ["total"]}},
        {"name": "has no schema"},
    ]})
}

fn task_tools() -> Value {
    let tool = |support| json!({"name": support, "inputSchema": {}, "execution": {"taskSupport": support}});
    json!({"tools": (["forbidden", "optional", "required"].map(tool))})
}

pub fn settings(name: &str, transport: Transport) -> Settings {
    Settings {
        name: name.into(),
        transport,
        shared: false,
        concurrency: 5,
        timeout: Duration::from_secs(60),
        max_result_tokens: 20_000,
    }
}

pub fn command(name: &str, line: &[&str]) -> Settings {
    let line = line.iter().map(|word| word.to_string()).collect();
    settings(name, Transport::Command { line, env: Default::default(), cwd: None })
}

pub async fn hub(servers: Vec<Settings>) -> Arc<Hub> {
    #[expect(deprecated, reason = "it is the provider that the binary is built with")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let store = Store::open(&testing::settings(Location::Memory)).await.unwrap();
    Hub::start(servers, store, Box::new(|_| {}))
}

/// A client of the stateless revision, until it calls `begin_session`.
#[derive(Clone)]
pub struct Client {
    hub: Arc<Hub>,
    pub server: Option<&'static str>,
    pub name: Option<&'static str>,
    pub scope: u8,
    pub headers: Vec<(&'static str, String)>,
    session: Option<String>,
}

impl Client {
    pub fn new(hub: &Arc<Hub>, server: Option<&'static str>) -> Self {
        Self { hub: hub.clone(), server, name: None, scope: 0, headers: Vec::new(), session: None }
    }

    pub async fn begin_session(mut self) -> Self {
        let about = json!({"name": "test", "version": "1"});
        let params = json!({"protocolVersion": "2025-11-25", "capabilities": {"elicitation": {}}, "clientInfo": about});
        let response = self.post(json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params})).await;
        self.session = Some(response.headers()["mcp-session-id"].to_str().unwrap().into());
        self.post(json!({"jsonrpc": "2.0", "method": "notifications/initialized"})).await;
        self
    }

    pub async fn http(&self, method: Method, body: String) -> Response<Body> {
        let mut request = Request::builder().method(method).header("content-type", "application/json");
        request = request.header("accept", "application/json, text/event-stream");
        for (name, value) in self.headers.iter().cloned().chain(self.session.clone().map(|id| ("mcp-session-id", id))) {
            request = request.header(name, value);
        }
        let caller = Caller { client: self.name.map(Arc::from), scope: [self.scope; 32], agent: "tester".into() };
        self.hub.handle(self.server, caller, request.body(Bytes::from(body)).unwrap()).await
    }

    pub async fn post(&self, message: Value) -> Response<Body> {
        self.http(Method::POST, message.to_string()).await
    }

    pub async fn open(&self, method: &str, mut params: Value) -> Response<Body> {
        let mut client = self.clone();
        if self.session.is_none() {
            params["_meta"]["io.modelcontextprotocol/protocolVersion"] = "2026-07-28".into();
            params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = json!({"elicitation": {}});
            client.headers.extend([("mcp-protocol-version", "2026-07-28".into()), ("mcp-method", method.into())]);
            client
                .headers
                .extend(params["name"].as_str().or(params["uri"].as_str()).map(|name| ("mcp-name", name.into())));
        }
        client.post(json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})).await
    }

    pub async fn send(&self, method: &str, params: Value) -> Value {
        messages(self.open(method, params).await).await.pop().unwrap()
    }

    pub async fn call(&self, name: &str, arguments: Value) -> Value {
        self.send("tools/call", json!({"name": name, "arguments": arguments})).await
    }

    pub async fn tools(&self) -> Vec<String> {
        let listed = self.send("tools/list", json!({})).await;
        listed["result"]["tools"].as_array().unwrap().iter().map(|tool| tool["name"].as_str().unwrap().into()).collect()
    }
}

pub async fn messages(response: Response<Body>) -> Vec<Value> {
    let body = response.into_body().collect().await.unwrap().to_bytes();
    let lines = str::from_utf8(&body).unwrap().lines();
    lines.filter_map(|line| serde_json::from_str(line.trim_start_matches("data:")).ok()).collect()
}

/// Reads an open stream up to the first event that contains `text`, and gives all that it read.
pub async fn read_until(response: &mut Response<Body>, text: &str) -> String {
    let (mut frames, mut read) = (response.body_mut().into_data_stream(), String::new());
    while !read.contains(text) {
        read.push_str(str::from_utf8(&frames.next().await.unwrap().unwrap()).unwrap());
    }
    read
}

pub fn said(reply: &Value) -> &str {
    reply["result"]["content"][0]["text"].as_str().unwrap_or_else(|| panic!("{reply}"))
}

pub fn tool_error(reply: &Value) -> &str {
    assert_eq!(reply["result"]["isError"], true, "{reply}");
    said(reply)
}
