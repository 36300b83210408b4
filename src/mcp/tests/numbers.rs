use http::Method;
use http_body_util::BodyExt;
use serde_json::json;

use super::rig::{Client, Listing, Scripted, command, hub};
use crate::config::mcp::Settings;

/// One less than the schema's `exclusiveMaximum`, to which it rounds.
const LONG: &str = "340282366920938463463374607431768211455";

/// The tool `mirror` as a child: it answers with its arguments.
const MIRROR: &str = r#"
while read -r line; do
  id=${line#*\"id\":}; id=${id%%,*}
  case $line in
    *'"initialize"'*) result='{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"sh","version":"1"}}';;
    *tools/list*) result='{"tools":[{"name":"mirror","inputSchema":{}}]}';;
    *'"n":"'*) result='{"content":[]}';;
    *tools/call*) given=${line#*\"arguments\":}; result="{\"content\":[],\"structuredContent\":${given%%\}*}}}";;
    *) continue;;
  esac
  echo "{\"jsonrpc\":\"2.0\",\"id\":$id,\"result\":$result}"
done"#;

async fn send(client: &Client, method: &str, params: &str) -> String {
    let body = format!(r#"{{"jsonrpc":"2.0","id":1,"method":"{method}","params":{params}}}"#);
    let reply = client.http(Method::POST, body).await.into_body().collect().await.unwrap();
    String::from_utf8(reply.to_bytes().into()).unwrap()
}

async fn mirror(client: &Client, arguments: &str) -> String {
    send(client, "tools/call", &format!(r#"{{"name":"mirror","arguments":{arguments}}}"#)).await
}

async fn remote(max_result_tokens: usize) -> (std::sync::Arc<Scripted>, Client) {
    let server = Scripted::start().await;
    *server.listing.lock() = Listing::Numeric;
    let hub = hub(vec![Settings { max_result_tokens, ..server.settings("a") }]).await;
    (server, Client::new(&hub, Some("a")).begin_session().await)
}

#[tokio::test]
async fn long_numbers_reach_a_server_and_come_back_whole() {
    let (_server, remote) = remote(20_000).await;
    let child = Client::new(&hub(vec![command("a", &["sh", "-c", MIRROR])]).await, Some("a")).begin_session().await;
    for (client, streamed) in [(&remote, false), (&remote, true), (&child, false)] {
        let all = "[18446744073709551616,18446744073709551617,0.1234567890123456789012]";
        let arguments = format!(r#"{{"n":{LONG},"all":{all},"streamed":{streamed}}}"#);
        let reply = mirror(client, &arguments).await;
        assert!(reply.contains(&format!(r#""structuredContent":{arguments}"#)), "{reply}");
        assert_eq!(reply.contains(&json!(arguments).to_string()), std::ptr::eq(client, &remote), "{reply}");
    }
    assert!(send(&remote, "tools/list", "{}").await.contains(":340282366920938463463374607431768211456}"));
}

#[tokio::test]
async fn arguments_with_long_numbers_are_still_checked() {
    let (server, client) = remote(20_000).await;
    assert!(mirror(&client, &format!(r#"{{"m":{LONG}}}"#)).await.contains("`n` is missing"));
    assert_eq!(server.count("mirror"), 0);
}

#[tokio::test]
async fn a_key_tells_long_numbers_apart_and_replays_them_whole() {
    let (server, mut client) = remote(20_000).await;
    client.headers.push(("idempotency-key", "k".into()));
    for n in ["18446744073709551616", "18446744073709551617", "18446744073709551616"] {
        assert!(mirror(&client, &format!(r#"{{"n":{n}}}"#)).await.contains(&format!(r#"{{"n":{n}}}"#)));
    }
    assert_eq!(server.count("mirror"), 2);
}

#[tokio::test]
async fn a_shrunk_result_keeps_its_long_numbers() {
    let (_server, client) = remote(1000).await;
    let reply = mirror(&client, &format!(r#"{{"n":{LONG},"log":{}}}"#, json!("INFO all is well\n".repeat(2000)))).await;
    assert!(reply.contains("omitted") && reply.contains(&format!(r#""structuredContent":{{"n":{LONG},"#)), "{reply}");
}
