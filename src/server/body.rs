//! A reply as hyper sends it.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Frame, SizeHint};
use tower::BoxError;

use crate::call::{Body, End, Flow, Next, Reply};

pub type Response = http::Response<ResponseBody>;

pub enum ResponseBody {
    Whole(Bytes),
    Flow(Flow),
    /// From one of the gateway's own routes.
    Own(axum::body::Body),
}

impl From<Reply> for Response {
    fn from(reply: Reply) -> Self {
        let mut response = Self::new(match reply.body {
            Body::Whole { bytes, .. } => ResponseBody::Whole(bytes),
            Body::Flow(flow) => ResponseBody::Flow(flow),
        });
        *response.status_mut() = reply.status;
        *response.headers_mut() = reply.headers;
        response
    }
}

impl http_body::Body for ResponseBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        Poll::Ready(match self.get_mut() {
            Self::Whole(bytes) => (!bytes.is_empty()).then(|| Ok(Frame::data(std::mem::take(bytes)))),
            Self::Flow(flow) => match ready!(flow.poll_next(context)) {
                Next::Data(chunk) => Some(Ok(Frame::data(chunk))),
                Next::End(End::Complete | End::Failed) => None,
                // hyper breaks the connection, which is how the caller learns that the reply is not whole.
                Next::End(End::Broken | End::Abandoned) => Some(Err("the upstream's reply broke off".into())),
            },
            Self::Own(body) => ready!(Pin::new(body).poll_frame(context)).map(|frame| frame.map_err(Into::into)),
        })
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Whole(bytes) => bytes.is_empty(),
            Self::Flow(_) => false,
            Self::Own(body) => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Self::Flow(_) => SizeHint::default(),
            Self::Own(body) => body.size_hint(),
        }
    }
}
