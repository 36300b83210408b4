//! Converts replies and failures to axum responses.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use axum::Extension;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http_body::Frame;

use super::refusals::Refusal;
use crate::call::{Body, Chunk, End, Failure, Flow, Reply};
use crate::dialect::CHAT;

impl IntoResponse for Reply {
    fn into_response(self) -> Response {
        let mut response = Response::new(match self.body {
            Body::Whole { bytes, .. } => bytes.into(),
            Body::Flow(flow) => axum::body::Body::new(FlowBody(flow)),
        });
        *response.status_mut() = self.status;
        *response.headers_mut() = self.headers;
        response
    }
}

/// The gateway's own routes use OpenAI's error format.
impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let refusal = Refusal { error: self.label(), cause: self.own.as_ref().map(|(_, message)| message.clone()) };
        (Extension(refusal), self.into_reply(CHAT)).into_response()
    }
}

struct FlowBody(Flow);

impl http_body::Body for FlowBody {
    type Data = Bytes;
    type Error = &'static str;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, &'static str>>> {
        Poll::Ready(match ready!(self.0.poll_next(context)) {
            Chunk::Data(chunk) => Some(Ok(Frame::data(chunk))),
            Chunk::End(End::Complete | End::Failed) => None,
            // hyper aborts the connection, which tells the caller that the response is incomplete.
            Chunk::End(End::Broken | End::Abandoned) => Some(Err("the upstream's reply broke off")),
        })
    }
}
