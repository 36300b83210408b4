//! Reaching an upstream that has a private certificate authority, directly and through proxies.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::harness::*;

/// Both are valid until the year 2126. The authority's key was thrown away.
const AUTHORITY: &str = include_str!("tls/authority.pem");
const LOCALHOST: &str = include_str!("tls/localhost.pem");
/// PKCS #8 for an Ed25519 key. The 32 bytes of the key follow, and for `localhost.pem` each of them is 1.
const KEY_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

/// Answers every GET.
fn serve_tls() -> SocketAddr {
    #[expect(deprecated, reason = "ring is the provider that the gateway is built with")]
    let provider = rustls::crypto::ring::default_provider();
    let builder = ServerConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions().unwrap();
    let chain = vec![CertificateDer::from_pem_slice(LOCALHOST.as_bytes()).unwrap()];
    let key = PrivateKeyDer::Pkcs8([KEY_PREFIX, &[1; 32]].concat().into());
    let config = Arc::new(builder.with_no_client_auth().with_single_cert(chain, key).unwrap());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let mut stream = StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), socket);
            if BufReader::new(&mut stream).lines().map_while(Result::ok).any(|line| line.is_empty()) {
                stream.write_all(b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 7\r\n\r\nprivate").unwrap();
            }
        }
    });
    address
}

#[tokio::test]
async fn a_private_authority_is_trusted_once_ssl_cert_file_names_it() {
    let home = Home::new(&format!("https://{}/v1", serve_tls()), "");
    let refused = home.serve(&[]).await.get("/v1/files").await;
    assert_eq!((&*refused.error(), refused.attempts()), ("502 upstream_unreachable", 1));
    assert_has(refused.text(), &["SSL_CERT_FILE"]);

    home.write("authority.pem", AUTHORITY);
    assert_eq!(home.serve(&[("SSL_CERT_FILE", "authority.pem")]).await.get("/v1/files").await.text(), "private");
}

#[tokio::test]
async fn tls_is_tunnelled_through_http_and_socks_proxies() {
    let upstream = serve_tls();
    let (connect, port) = (format!("CONNECT {upstream} HTTP/1.1\r\n"), upstream.port().to_be_bytes());
    // For each step of the handshake: how the gateway's message ends, and the proxy's answer.
    let http: &[(&[u8], &[u8])] = &[(connect.as_bytes(), b""), (b"\r\n\r\n", b"HTTP/1.1 200 OK\r\n\r\n")];
    let target = [&[127, 0, 0, 1][..], &port].concat();
    let socks: &[(&[u8], &[u8])] = &[(&[5, 1, 0], &[5, 0]), (&target, &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])];
    for (scheme, handshake) in [("http", http), ("socks5", socks)] {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let settings = format!("proxy = '{scheme}://{}'", listener.local_addr().unwrap());
        let home = Home::new(&format!("https://{upstream}/v1"), &settings);
        home.write("authority.pem", AUTHORITY);
        let gateway = home.serve(&[("SSL_CERT_FILE", "authority.pem")]).await;
        let call = gateway.get("/v1/files").spawn();
        let proxy = async {
            let (mut socket, mut read) = (listener.accept().await.unwrap().0, Vec::new());
            for (ending, answer) in handshake {
                while !read.ends_with(ending) {
                    read.push(socket.read_u8().await.unwrap());
                }
                socket.write_all(answer).await.unwrap();
            }
            let mut onward = tokio::net::TcpStream::connect(upstream).await.unwrap();
            drop(tokio::io::copy_bidirectional(&mut socket, &mut onward).await);
        };
        patiently("the tunnel to be used", proxy).await;
        assert_eq!(call.await.unwrap().text(), "private");
    }
}
