//! Errors from requests to a server. The messages are safe to show: they hold no URL, header or page body.

use std::time::Duration;

use rmcp::model::ErrorCode;
use rmcp::{ErrorData, ServiceError};

use super::secrets::Secrets;
use crate::compress::omission;

/// The largest message accepted from a server.
pub const MAX_MESSAGE_BYTES: usize = 64 << 20;
/// How much of a name that a client sent is quoted or recorded.
pub const MAX_NAME_BYTES: usize = 128;
const MAX_ERROR_BYTES: usize = 4000;
/// The errors that rmcp generates for a request whose session ended while it ran.
const SESSION_ENDED: [&str; 2] =
    ["Session expired (HTTP 404)", "streamable HTTP session was re-initialized before the response arrived"];

/// Each text completes the sentence "The server …".
#[derive(Clone, Debug)]
pub enum Fault {
    /// The server answered with a JSON-RPC error.
    Answered(ErrorData),
    /// The request did not run, and an immediate retry would fail the same way.
    Unavailable(String),
    /// The request did not run; a retry may succeed.
    Busy {
        why: String,
        retry_after: Option<Duration>,
    },
    /// The request may have run.
    Broken(String),
    /// An HTTP status that a proxy may also send after it passed the request on, so the request may have run.
    Failing {
        status: u16,
        retry_after: Option<Duration>,
    },
    TooLarge,
    TimedOut(Duration),
    Cancelled,
}

impl Fault {
    pub fn may_have_run(&self) -> bool {
        matches!(self, Self::Broken(_) | Self::Failing { .. } | Self::TooLarge | Self::TimedOut(_) | Self::Cancelled)
    }

    /// Whether this is an official SDK's timeout or connection-closed error, forwarded by a proxy.
    pub fn is_proxied_disconnect(&self) -> bool {
        let Self::Answered(error) = self else { return false };
        let message = error.message.to_ascii_lowercase();
        matches!(error.code.0, -32001 | -32000 | -32603 | 408)
            && ["request timed out", "timed out while waiting for response", "connection closed"]
                .iter()
                .any(|loss| message.contains(loss))
    }

    pub fn is_transient(&self) -> bool {
        match self {
            // An internal error, or a code that JSON-RPC leaves to servers and MCP does not reserve.
            Self::Answered(error) => {
                error.code != ErrorCode::RESOURCE_NOT_FOUND
                    && !matches!(error.code.0, -32700 | -32602..=-32600 | -32099..=-32020)
            }
            Self::Busy { .. } | Self::Broken(_) | Self::Failing { .. } => true,
            Self::Unavailable(_) | Self::TooLarge | Self::TimedOut(_) | Self::Cancelled => false,
        }
    }

    pub fn outcome(&self) -> &'static str {
        match self {
            Self::Answered(_) | Self::Broken(_) | Self::Failing { .. } | Self::TooLarge => "server_error",
            Self::Unavailable(_) | Self::Busy { .. } => "unavailable",
            Self::TimedOut(_) => "timeout",
            Self::Cancelled => "cancelled",
        }
    }

    pub fn why(&self) -> String {
        match self {
            Self::Answered(error) => format!("answered with error {}: {}", error.code.0, error.message),
            Self::Unavailable(why) | Self::Busy { why, .. } | Self::Broken(why) => why.clone(),
            Self::Failing { status, .. } => format!("is busy or failing (HTTP {status})"),
            Self::TooLarge => format!("sent a reply of over {} MiB; ask for less", MAX_MESSAGE_BYTES >> 20),
            Self::TimedOut(limit) => format!("timed out after {}", humantime::format_duration(*limit)),
            Self::Cancelled => "was told to cancel the request".into(),
        }
    }

    pub fn sentence(&self, server: &str) -> String {
        format!("The MCP server `{server}` {}.", self.why())
    }

    pub fn into_error(self, server: &str) -> ErrorData {
        match self {
            Self::Answered(error) => error,
            other => ErrorData::internal_error(other.sentence(server), None),
        }
    }

    pub fn disconnected() -> Self {
        Self::Broken("stopped or lost its connection before it answered".into())
    }

    pub fn unreadable() -> Self {
        Self::Broken("sent a reply that is not valid MCP".into())
    }

    /// A server that rejects a key may quote it. Redacts before truncating, since a partial key would not match.
    pub fn answered(mut error: ErrorData, secrets: &Secrets) -> Self {
        let message = secrets.hide(error.message.into_owned());
        error.message = without_page(&message).unwrap_or_else(|| clip(&message, MAX_ERROR_BYTES)).into();
        error.data.iter_mut().for_each(|data| secrets.hide_in(data));
        Self::Answered(error)
    }

    pub fn of(error: ServiceError, secrets: &Secrets) -> Self {
        match error {
            ServiceError::McpError(error) if SESSION_ENDED.contains(&&*error.message) => Self::disconnected(),
            ServiceError::McpError(error) => Self::answered(error, secrets),
            ServiceError::TransportSend(error) => super::outbound::remote::diagnose(&error),
            ServiceError::ResponseTooLarge { .. } => Self::TooLarge,
            ServiceError::UnexpectedResponse | ServiceError::ResponseDecode { .. } => Self::unreadable(),
            _ => Self::disconnected(),
        }
    }
}

pub async fn within<T>(limit: Duration, work: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
    tokio::time::timeout(limit, work).await.unwrap_or(Err(Fault::TimedOut(limit)))
}

/// If an error text ends in a whole HTML page, replaces the page with its title.
pub fn without_page(text: &str) -> Option<String> {
    let head = text[..text.floor_char_boundary(16 << 10)].to_ascii_lowercase();
    let start = ["<!doctype html", "<html"].iter().filter_map(|tag| head.find(tag)).min()?;
    let tail = text.trim_end();
    if start > 200 || !(start == 0 || tail.ends_with("</html>") || tail.ends_with("</HTML>")) {
        return None;
    }
    let title = ["<title>", "<h1>", "<body>", "<html>"].iter().find_map(|tag| {
        let title = text[head.find(tag)? + tag.len()..].split('<').next()?.trim();
        (!title.is_empty()).then(|| format!(": {}", clip(title, 200)))
    });
    Some(format!(
        "{}[an error page of {} bytes omitted{}]",
        &text[..start],
        text.len() - start,
        title.unwrap_or_default()
    ))
}

pub fn clip(text: &str, max_bytes: usize) -> String {
    match text.split_at(text.floor_char_boundary(max_bytes)) {
        (whole, "") => whole.into(),
        (kept, rest) => format!("{kept} {}", omission::mark(rest.len(), "byte")),
    }
}

#[cfg(test)]
mod tests {
    use super::without_page;

    #[test]
    fn a_page_is_cut_down_to_its_title() {
        let page = "GET failed: <!DOCTYPE html><html><title>502 Bad Gateway</title><p>é</p></html>\n";
        assert_eq!(without_page(page).unwrap(), "GET failed: [an error page of 68 bytes omitted: 502 Bad Gateway]");
    }

    #[test]
    fn a_mention_of_a_tag_is_not_a_page() {
        assert_eq!(without_page("line 1: <html> has no lang attribute"), None);
    }
}
