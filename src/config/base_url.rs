//! An upstream's base URL, joined to routes as the SDKs do it.

use std::net::{IpAddr, SocketAddr};

use http::Uri;
use http::uri::{Authority, Scheme};

const AZURE_DOMAINS: [&str; 5] = [
    ".openai.azure.com",
    ".openai.azure.cn",
    ".openai.azure.us",
    ".cognitiveservices.azure.com",
    ".services.ai.azure.com",
];

#[derive(Clone, PartialEq, Eq, Hash, serde::Deserialize)]
#[serde(try_from = "String")]
pub struct BaseUrl {
    scheme: Scheme,
    authority: Authority,
    /// With no trailing slash.
    path: String,
    query: Option<String>,
    /// Whether this is an Azure resource's endpoint, with or without `/openai` or `/openai/v1`.
    is_azure: bool,
}

impl BaseUrl {
    pub fn parse(text: &str) -> Result<Self, String> {
        let expected = "must be a URL that starts with `http://` or `https://`, such as \"https://api.openai.com/v1\"";
        let uri: Uri = text.trim().parse().map_err(|_| expected)?;
        let (Some(scheme), Some(authority)) = (uri.scheme(), uri.authority()) else { return Err(expected.into()) };
        if ![Scheme::HTTP, Scheme::HTTPS].contains(scheme) || authority.host().is_empty() {
            return Err(expected.into());
        }
        if authority.as_str().contains('@') {
            return Err("must not hold a user name or password; put the key in `api_keys`".into());
        }
        if authority.port().is_none() && authority.as_str() != authority.host() {
            return Err("has a port that is not a number up to 65535".into());
        }
        // People paste the address of a route from their provider's documentation.
        let path = uri.path().trim_end_matches('/');
        let routes = ["/chat/completions", "/responses", "/messages"];
        let path = routes.iter().find_map(|route| path.strip_suffix(route)).unwrap_or(path).to_owned();
        let query = uri.query().filter(|query| !query.is_empty()).map(str::to_owned);
        let is_on_azure = AZURE_DOMAINS.iter().any(|domain| authority.host().to_ascii_lowercase().ends_with(domain));
        let is_azure = is_on_azure && ["", "/openai", "/openai/v1"].contains(&path.as_str());
        Ok(Self { scheme: scheme.clone(), authority: authority.clone(), path, query, is_azure })
    }

    /// The URL of `route`, which is the part of a path after `/v1`.
    pub fn join(&self, anthropic: bool, route: &str, query: Option<&str>) -> Result<Uri, http::Error> {
        let version = if self.path.is_empty() || (anthropic && !self.path.ends_with("/v1")) { "/v1" } else { "" };
        let mut target = if self.is_azure && !anthropic {
            // Azure serves deployments and dated versions under `/openai`, and all else under `/openai/v1`.
            let is_dated = self.query.as_deref().into_iter().chain(query).any(|query| query.contains("api-version=20"));
            [if is_dated || route.starts_with("/deployments/") { "/openai" } else { "/openai/v1" }, route].concat()
        } else {
            [&self.path, version, route].concat()
        };
        let own = self.query.iter().flat_map(|query| query.split('&'));
        // The base URL's parameter replaces the caller's: Azure refuses a second `api-version`.
        let is_own = |pair: &str| own.clone().any(|own| own.split('=').next() == pair.split('=').next());
        let callers = query.iter().flat_map(|query| query.split('&')).filter(|pair| !is_own(pair));
        for (at, pair) in own.clone().chain(callers).enumerate() {
            target.push(if at == 0 { '?' } else { '&' });
            target.push_str(pair);
        }
        Uri::builder().scheme(self.scheme.clone()).authority(self.authority.clone()).path_and_query(target).build()
    }

    pub fn is_https(&self) -> bool {
        self.scheme == Scheme::HTTPS
    }

    pub fn is_loopback(&self) -> bool {
        is_loopback_host(self.authority.host())
    }

    /// The host without its port, and without brackets around an IPv6 address.
    pub fn host_name(&self) -> &str {
        self.authority.host().trim_matches(['[', ']'])
    }

    pub fn port(&self) -> u16 {
        self.authority.port_u16().unwrap_or(if self.is_https() { 443 } else { 80 })
    }

    /// The value of the `Host` header.
    pub fn host(&self) -> &str {
        let default_port = self.authority.port_u16() == Some(if self.is_https() { 443 } else { 80 });
        if default_port { self.authority.host() } else { self.authority.as_str() }
    }

    /// Whether connecting here is sure to reach a listener on `address`.
    pub fn points_at(&self, address: SocketAddr) -> bool {
        let host = self.host_name();
        let ip =
            if host.eq_ignore_ascii_case("localhost") { Ok([127, 0, 0, 1].into()) } else { host.parse::<IpAddr>() };
        let is_there = |ip: IpAddr| ip == address.ip() || (address.ip().is_unspecified() && ip.is_loopback());
        self.authority.port_u16() == Some(address.port()) && ip.is_ok_and(is_there)
    }
}

impl TryFrom<String> for BaseUrl {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::parse(&text)
    }
}

/// Omits the query, which may hold a key.
impl std::fmt::Display for BaseUrl {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}://{}{}", self.scheme, self.authority, self.path)
    }
}

/// `host` must not include a port.
pub fn is_loopback_host(host: &str) -> bool {
    let host = host.trim_matches(['[', ']']).trim_end_matches('.');
    host == "127.0.0.1"
        || host.rsplit('.').next().is_some_and(|last| last.eq_ignore_ascii_case("localhost"))
        || host.parse::<IpAddr>().is_ok_and(|ip| ip.to_canonical().is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn joins_as_each_sdk_would() {
        let cases = [
            ("http://h", false, None, "http://h/v1/x"),
            ("HTTPS://h/api/v4/", false, Some("a=b%20c"), "https://h/api/v4/x?a=b%20c"),
            ("http://h/v1/chat/completions", false, None, "http://h/v1/x"),
            ("http://h/d?api-version=1", false, Some("api-version=2&b"), "http://h/d/x?api-version=1&b"),
            ("http://h/anthropic", true, Some("beta=true"), "http://h/anthropic/v1/x?beta=true"),
            ("http://h/v1/", true, None, "http://h/v1/x"),
        ];
        for (base, anthropic, query, expected) in cases {
            assert_eq!(BaseUrl::parse(base).unwrap().join(anthropic, "/x", query).unwrap(), expected);
        }
        for bad in ["api.openai.com/v1", "ftp://h", "http://user:key@h", "http://h:port", ""] {
            assert!(BaseUrl::parse(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn each_form_of_an_azure_endpoint_serves_both_kinds_of_route() {
        for path in ["", "/", "/openai", "/openai/v1/"] {
            let url = BaseUrl::parse(&format!("https://shop.openai.azure.com{path}")).unwrap();
            let path_of = |route, query| url.join(false, route, query).unwrap().path().to_owned();
            assert_eq!(path_of("/chat/completions", None), "/openai/v1/chat/completions");
            assert_eq!(path_of("/deployments/d/embeddings", None), "/openai/deployments/d/embeddings");
            assert_eq!(path_of("/responses", Some("api-version=2025-04-01-preview")), "/openai/responses");
        }
    }
}
