//! The routes at which a client keeps its own documents.

use std::sync::Arc;

use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query, Request, State};
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use bytesize::ByteSize;
use http::{HeaderMap, StatusCode, header};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Gateway;
use crate::call::{Caller, Code, Failure};
use crate::config::named_documents::{self, DEFAULT_TOKENS, MAX_BYTES, MIN_TOKENS};
use crate::layers::access::Upload;
use crate::layers::documents::not_found;
use crate::runtime::cpu;
use crate::store::{DocumentInfo, MAX_DOCUMENT_BYTES, MAX_DOCUMENTS_PER_OWNER, PutOutcome};

type Shared = State<Arc<Gateway>>;
type Name = Result<Path<String>, PathRejection>;

pub fn routes() -> Router<Arc<Gateway>> {
    Router::new().route("/documents", get(list)).route("/documents/{name}", get(read).put(put).delete(delete))
}

fn invalid(problem: impl std::fmt::Display) -> Failure {
    Failure::own(Code::INVALID_REQUEST, format!("the document {problem}"))
}

fn identify(gateway: &Gateway, headers: &HeaderMap) -> Result<Caller, Failure> {
    Ok(gateway.stack.load().policy.keys.identify(headers, None)?.0)
}

fn checked(name: Name) -> Result<String, Failure> {
    named_documents::name(name.as_ref().map_or("", |name| name.as_str())).map_err(invalid)
}

async fn list(State(gateway): Shared, headers: HeaderMap) -> Result<Json<Value>, Failure> {
    let owner = identify(&gateway, &headers)?.scope;
    Ok(Json(json!({"documents": gateway.shared.store.documents(Some(owner)).await?})))
}

async fn read(State(gateway): Shared, name: Name, headers: HeaderMap) -> Result<impl IntoResponse, Failure> {
    let (owner, name) = (identify(&gateway, &headers)?.scope, checked(name)?);
    let (_, text) = gateway.shared.store.document(owner, &name).await?.ok_or_else(|| not_found(&name))?;
    Ok(([(header::X_CONTENT_TYPE_OPTIONS, "nosniff"), (header::CACHE_CONTROL, "no-store")], text))
}

async fn delete(State(gateway): Shared, name: Name, headers: HeaderMap) -> Result<StatusCode, Failure> {
    let (owner, name) = (identify(&gateway, &headers)?.scope, checked(name)?);
    gateway.shared.library.delete(owner, &name).await?.then_some(StatusCode::NO_CONTENT).ok_or_else(|| not_found(&name))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PutQuery {
    max_tokens: Option<u32>,
}

async fn put(
    State(gateway): Shared,
    name: Name,
    query: Result<Query<PutQuery>, QueryRejection>,
    request: Request,
) -> Result<Json<DocumentInfo>, Failure> {
    let (policy, (parts, body)) = (gateway.stack.load().policy.clone(), request.into_parts());
    let upload = Upload::new(body);
    let (caller, name) = (identify(&gateway, &parts.headers)?, checked(name)?);
    let query = query.map_err(|_| invalid("takes one query parameter, `max_tokens`, which is a whole number"))?;
    let max_tokens = query.max_tokens.map_or(DEFAULT_TOKENS, |tokens| tokens as usize);
    if max_tokens < MIN_TOKENS {
        return Err(invalid(format!("needs a `max_tokens` of at least {MIN_TOKENS}")));
    }
    if policy.documents.iter().any(|document| document.info.name == name) {
        return Err(invalid(format!(
            "`{name}` is in the gateway's configuration; edit its file, or choose another name"
        )));
    }
    if parts.headers.get(header::CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"multipart/")) {
        return Err(invalid("must be the body itself, not a form; with curl, use `-T FILE`"));
    }
    let bytes = policy.bodies.read(upload).await?;
    let code = if bytes.len() > MAX_BYTES { Code::REQUEST_TOO_LARGE } else { Code::INVALID_REQUEST };
    let text = cpu::pass(bytes.len(), move || named_documents::text(&bytes)).await;
    let text = text.map_err(|problem| Failure::own(code, format!("the document {problem}")))?;
    let library = &gateway.shared.library;
    let info = library.describe(&name, caller.client.as_deref(), &text, max_tokens);
    let problem = match library.put(caller.scope, info.clone(), text).await? {
        PutOutcome::Stored => return Ok(Json(info)),
        PutOutcome::TooMany => format!("a client may keep {MAX_DOCUMENTS_PER_OWNER} documents"),
        PutOutcome::Full => format!("the documents of all clients may take {}", ByteSize(MAX_DOCUMENT_BYTES)),
    };
    Err(Failure::own(Code::REQUEST_TOO_LARGE, format!("{problem}; remove one with `DELETE /documents/NAME`")))
}
