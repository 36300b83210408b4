//! Opens a connection: TCP, then any proxy, then TLS, all within one timeout.

use std::error::Error;
use std::sync::LazyLock;
use std::time::Duration;

use http::{HeaderValue, Uri};
use hyper::rt::{Read, Write};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connection, HttpConnector};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use rustix::io::Errno;
use rustls::{ClientConfig, RootCertStore};
use tower::{BoxError, Service, ServiceExt};

use crate::config::{self, Proxy};

/// Keeps a long silent call alive through NATs.
const TCP_KEEP_ALIVE: Duration = Duration::from_secs(30);

/// The system's roots, or those that `SSL_CERT_FILE` and `SSL_CERT_DIR` name. Read on first use.
static TLS: LazyLock<Result<ClientConfig, rustls::Error>> = LazyLock::new(|| {
    let found = rustls_native_certs::load_native_certs();
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(found.certs);
    if roots.is_empty() {
        let cause = found.errors.first().map(ToString::to_string).unwrap_or_default();
        tracing::warn!(cause, "found no root certificates; install `ca-certificates` or set `SSL_CERT_FILE`");
    }
    let builder = ClientConfig::builder_with_provider(tls_provider().into()).with_safe_default_protocol_versions()?;
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
});

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds in seconds with only a C compiler")]
pub fn tls_provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

pub struct Connector {
    proxy: Option<Intercept>,
    is_https: bool,
    timeout: Duration,
    /// The longest wait for a free file descriptor.
    pub max_wait: Duration,
}

impl Connector {
    pub fn new(settings: &config::Upstream) -> Self {
        let matcher = match &settings.proxy {
            Proxy::FromEnvironment if !settings.url.is_loopback() => {
                from_environment(&settings.url, |name| std::env::var(name).ok())
            }
            Proxy::FromEnvironment | Proxy::None => Matcher::builder().build(),
            Proxy::Url(url) => Matcher::builder().all(url.expose().to_owned()).build(),
        };
        let proxy = settings.url.join(false, "/", None).ok().and_then(|target| matcher.intercept(&target));
        Self {
            proxy,
            is_https: settings.url.is_https(),
            timeout: settings.connect_timeout,
            max_wait: settings.max_wait,
        }
    }

    pub fn offers_http2(&self) -> bool {
        self.is_https
    }

    /// The credentials for an HTTP proxy that is handed each request, rather than asked for a tunnel.
    pub fn forwarding_credentials(&self) -> Option<&HeaderValue> {
        self.proxy.as_ref().filter(|_| !self.is_https)?.basic_auth()
    }

    pub async fn connect(&self, target: Uri) -> Result<Link, BoxError> {
        let timeout = self.timeout;
        let result = tokio::time::timeout(timeout, self.dial(target)).await;
        let result =
            result.unwrap_or_else(|_| Err(format!("no connection within {timeout:?} (`connect_timeout`)").into()));
        match &self.proxy {
            Some(proxy) => result.map_err(|source| ProxyError { proxy: proxy.uri().clone(), source }.into()),
            None => result,
        }
    }

    async fn dial(&self, target: Uri) -> Result<Link, BoxError> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(TCP_KEEP_ALIVE));
        let Some(proxy) = &self.proxy else { return self.over(tcp, target).await };
        let address = proxy.uri().clone();
        match address.scheme_str() {
            Some("socks5" | "socks5h") => {
                // Names are resolved by the proxy: where one is needed, local DNS is often wrong too.
                let address = match (address.host(), address.port()) {
                    (Some(host), None) => format!("socks5://{host}:1080").parse()?,
                    _ => address,
                };
                let mut socks = SocksV5::new(address, tcp);
                if let Some((user, password)) = proxy.raw_auth() {
                    socks = socks.with_auth(user.to_owned(), password.to_owned());
                }
                // The SOCKS connector would take a missing port for 443.
                let target = match (self.is_https, target.host(), target.port()) {
                    (false, Some(host), None) => format!("http://{host}:80").parse()?,
                    _ => target,
                };
                self.over(socks, target).await
            }
            Some("http") => self.through(proxy, tcp, target).await,
            Some("https") => self.through(proxy, secure(tcp, false)?, target).await,
            _ => Err("SOCKS4 proxies are not supported; use `socks5://`".into()),
        }
    }

    async fn through<C: Transport>(&self, proxy: &Intercept, to_proxy: C, target: Uri) -> Result<Link, BoxError> {
        if !self.is_https {
            let io = to_proxy.oneshot(proxy.uri().clone()).await.map_err(Into::into)?;
            return Ok(Link::new(io, true));
        }
        let mut tunnel = Tunnel::new(proxy.uri().clone(), to_proxy);
        if let Some(credentials) = proxy.basic_auth() {
            tunnel = tunnel.with_auth(credentials.clone());
        }
        self.over(tunnel, target).await
    }

    async fn over<C: Transport>(&self, transport: C, target: Uri) -> Result<Link, BoxError> {
        Ok(if self.is_https {
            Link::new(secure(transport, true)?.oneshot(target).await?, false)
        } else {
            Link::new(transport.oneshot(target).await.map_err(Into::into)?, false)
        })
    }
}

/// Reads the usual variables as the SDKs do. The crate's own reader takes an empty variable for a setting, and knows
/// neither `*` for an address nor a port in `NO_PROXY`.
fn from_environment(url: &config::BaseUrl, variable: impl Fn(&str) -> Option<String>) -> Matcher {
    let read = |name: &str| {
        let mut values = [name.to_owned(), name.to_lowercase()].into_iter().filter_map(|name| variable(&name));
        values.find(|value| !value.trim().is_empty()).unwrap_or_default()
    };
    let (list, port) = (read("NO_PROXY"), format!(":{}", url.port()));
    let has_port = |entry: &str| entry.parse::<std::net::IpAddr>().is_err();
    let entries = list
        .split(',')
        .map(str::trim)
        .map(|entry| entry.strip_suffix(&port).filter(|_| has_port(entry)).unwrap_or(entry));
    let entries: Vec<_> = entries.map(|entry| entry.trim_matches(['[', ']'])).collect();
    if entries.contains(&"*") {
        return Matcher::builder().build();
    }
    Matcher::builder()
        .all(read("ALL_PROXY"))
        .http(read("HTTP_PROXY"))
        .https(read("HTTPS_PROXY"))
        .no(entries.join(","))
        .build()
}

/// Whether connecting failed only because the process or the machine has no file descriptor left.
pub fn lacks_descriptors(error: &(dyn Error + 'static)) -> bool {
    let errno = |cause: &(dyn Error + 'static)| Errno::from_io_error(cause.downcast_ref()?);
    let mut causes = std::iter::successors(Some(error), |cause| (*cause).source());
    matches!(causes.find_map(errno), Some(Errno::MFILE | Errno::NFILE))
}

fn secure<C>(transport: C, offer_http2: bool) -> Result<HttpsConnector<C>, rustls::Error> {
    let builder = HttpsConnectorBuilder::new().with_tls_config(TLS.clone()?).https_only().enable_http1();
    Ok(if offer_http2 { builder.enable_http2().wrap_connector(transport) } else { builder.wrap_connector(transport) })
}

#[derive(Debug, thiserror::Error)]
#[error("through the proxy {proxy}")]
struct ProxyError {
    /// The proxy's URL, without its password.
    proxy: Uri,
    source: BoxError,
}

pub trait Io: Read + Write + Unpin + Send + 'static {}

impl<T: Read + Write + Unpin + Send + 'static> Io for T {}

trait Transport: Service<Uri, Response: Io + Connection, Error: Into<BoxError>, Future: Send + 'static> + Send {}

impl<T: Service<Uri, Response: Io + Connection, Error: Into<BoxError>, Future: Send + 'static> + Send> Transport for T {}

pub struct Link {
    pub io: Box<dyn Io>,
    /// The connection is to a proxy that is handed each request, not a tunnel.
    pub is_forwarded: bool,
    pub is_http2: bool,
}

impl Link {
    fn new(io: impl Io + Connection, is_forwarded: bool) -> Self {
        Self { is_http2: io.connected().is_negotiated_h2(), io: Box::new(io), is_forwarded }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_exempts_by_star_and_by_port_and_an_empty_variable_hides_nothing() {
        for (url, exempt, is_proxied) in [
            ("http://192.0.2.1:8000", "", true),
            ("http://192.0.2.1:8000", "*", false),
            ("http://192.0.2.1:8000", "a.example, 192.0.2.1:8000", false),
            ("http://192.0.2.1:8000", "192.0.2.1:9000", true),
            ("http://[2001:db8::1]:8000", "[2001:db8::1]:8000", false),
            ("http://a.example", "a.example:80", false),
        ] {
            let variables = [("HTTP_PROXY", ""), ("http_proxy", "http://127.0.0.1:1"), ("no_proxy", exempt)];
            let variable =
                |name: &str| variables.iter().find(|(other, _)| *other == name).map(|(_, value)| value.to_string());
            let matcher = from_environment(&config::BaseUrl::parse(url).unwrap(), variable);
            assert_eq!(matcher.intercept(&url.parse().unwrap()).is_some(), is_proxied, "{url} {exempt}");
        }
    }
}
