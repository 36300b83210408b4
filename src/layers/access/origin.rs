//! Where a request may come from: not from a foreign web page, nor from this gateway itself.

use http::{HeaderMap, HeaderValue, header};

use crate::call::{Code, Failure};
use crate::config::{self, is_loopback_host};
use crate::headers::VIA;

pub fn check_loop(headers: &HeaderMap) -> Result<(), Failure> {
    let is_ours = |via: &HeaderValue| memchr::memmem::find(via.as_bytes(), VIA.as_bytes()).is_some();
    if headers.get_all(header::VIA).iter().any(is_ours) {
        let message = "the upstream leads back to this gateway, so the call would loop; set the upstream to the provider's own URL";
        return Err(Failure::own(Code::UPSTREAM_LOOP, message));
    }
    Ok(())
}

/// The rules on `Host` and `Origin`.
#[derive(Clone)]
pub struct Origins {
    pub server: config::Server,
}

impl Origins {
    /// A web page can send requests to loopback, by its own origin or by a name that it has pointed there.
    pub fn check(&self, headers: &HeaderMap) -> Result<(), Failure> {
        let text = |name| headers.get(name).map(|value: &HeaderValue| value.to_str().unwrap_or("?"));
        let is_private = self.server.listen.ip().is_loopback();
        let (hosts, origins) = (&self.server.allowed_hosts, &self.server.allowed_origins);
        let host = text(header::HOST);
        let is_known =
            |host| is_loopback_host(without_port(host)) || lists(hosts, host) || lists(hosts, without_port(host));
        if (is_private || !hosts.is_empty()) && !host.is_none_or(is_known) {
            let message = "this `Host` is not the gateway's own; if it is yours, add it to `server.allowed_hosts`";
            return Err(Failure::own(Code::FORBIDDEN_ORIGIN, message));
        }
        let is_trusted = |origin: &str| {
            let authority = origin.split_once("://").map_or("?", |(_, authority)| authority);
            Some(authority) == host || is_loopback_host(without_port(authority)) || lists(origins, origin)
        };
        if (is_private || !origins.is_empty()) && !text(header::ORIGIN).is_none_or(is_trusted) {
            let message = "web pages of this `Origin` may not use the gateway; if it is yours, add it to `server.allowed_origins`";
            return Err(Failure::own(Code::FORBIDDEN_ORIGIN, message));
        }
        Ok(())
    }

    /// Whether the request comes from a page that may read the gateway's replies.
    pub fn allows_cors(&self, headers: &HeaderMap) -> bool {
        let origins = &self.server.allowed_origins;
        !origins.is_empty()
            && headers
                .get(header::ORIGIN)
                .and_then(|origin| origin.to_str().ok())
                .is_some_and(|origin| lists(origins, origin))
    }
}

fn lists(allowed: &[String], name: &str) -> bool {
    allowed.iter().any(|entry| entry == "*" || entry.eq_ignore_ascii_case(name))
}

fn without_port(authority: &str) -> &str {
    authority
        .rsplit_once(':')
        .filter(|(_, port)| port.bytes().all(|byte| byte.is_ascii_digit()))
        .map_or(authority, |(host, _)| host)
}
