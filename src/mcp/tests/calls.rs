use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::rig::{Client, Scripted, hub, messages, said, tool_error};
use crate::mcp::Hub;

async fn start() -> (Arc<Scripted>, Arc<Hub>, Client) {
    let server = Scripted::start().await;
    let hub = hub(vec![server.settings("a")]).await;
    let client = Client::new(&hub, Some("a"));
    (server, hub, client)
}

fn outcomes(hub: &Hub) -> Vec<&'static str> {
    hub.executions().iter().rev().map(|execution| execution.outcome).collect()
}

fn spawn_call(client: &Client, tool: &'static str) -> tokio::task::JoinHandle<Value> {
    let client = client.clone();
    tokio::spawn(async move { client.call(tool, json!({})).await })
}

#[tokio::test]
async fn arguments_and_results_are_held_to_their_schemas() {
    let (server, hub, client) = start().await;
    assert!(tool_error(&client.call("echo", json!({"words": "x"})).await).contains("`text` is missing"));
    assert!(tool_error(&client.call("drift", json!({})).await).contains("`total` is missing"));
    assert_eq!(client.call("ecko", json!({})).await["error"]["message"], "Unknown tool `ecko`. Did you mean `echo`?");
    assert_eq!(server.count("echo"), 0);
    assert_eq!(outcomes(&hub), ["invalid_arguments", "invalid_result", "unknown_tool"]);
}

#[tokio::test]
async fn only_a_safe_tool_is_retried() {
    let (server, hub, client) = start().await;
    assert_eq!(said(&client.call("read", json!({})).await), "done");
    assert_eq!(client.call("write", json!({})).await["error"]["code"], -32603);
    assert_eq!((server.count("read"), server.count("write")), (2, 1));
    assert_eq!(hub.executions().iter().map(|execution| execution.attempts).collect::<Vec<_>>(), [1, 2]);
}

#[tokio::test]
async fn a_web_page_becomes_a_clean_error() {
    let (_server, _hub, client) = start().await;
    for (status, told) in
        [(200, "web page"), (429, "not run"), (503, "may have run"), (502, "may have run"), (403, "credentials")]
    {
        let reply = client.call("page", json!({"status": status})).await;
        let error = tool_error(&reply);
        assert!(error.contains(told) && !error.contains('<') && !error.contains("secret"), "{error}");
    }
    assert!(tool_error(&client.call("anonymous", json!({})).await).contains("may have run"));
}

#[tokio::test]
async fn a_header_key_is_scoped_by_client_tool_and_arguments() {
    let (server, hub, mut client) = start().await;
    client.headers.push(("x-idempotency-key", "k".into()));
    join_all((0..3).map(|_| client.call("echo", json!({"text": "a", "n": 1})))).await;
    assert_eq!(said(&client.call("echo", json!({"n": 1, "text": "a"})).await), "a");
    assert_eq!((server.count("echo"), outcomes(&hub)), (1, vec!["ok", "replayed", "replayed", "replayed"]));
    assert_eq!(said(&client.call("echo", json!({"text": "b"})).await), "b");
    client.scope = 1;
    client.call("echo", json!({"text": "b"})).await;
    assert_eq!(server.count("echo"), 3);
}

#[tokio::test]
async fn a_meta_key_names_one_call() {
    let (server, _hub, client) = start().await;
    let call = |text| json!({"name": "echo", "arguments": {"text": text}, "_meta": {"my.app/idempotency-key": "k"}});
    for _ in 0..2 {
        assert_eq!(said(&client.send("tools/call", call("a")).await), "a");
    }
    assert!(tool_error(&client.send("tools/call", call("b")).await).contains("different call"));
    assert_eq!(server.count("echo"), 1);
}

#[tokio::test]
async fn a_key_is_freed_by_a_plain_failure_but_not_by_a_doubtful_one() {
    let (server, _hub, mut client) = start().await;
    client.headers.push(("x-idempotency-key", "k".into()));
    for _ in 0..3 {
        client.call("write", json!({})).await;
        client.call("page", json!({"status": 502})).await;
    }
    assert_eq!((server.count("write"), server.count("page")), (2, 1));
}

#[tokio::test]
async fn only_proof_that_a_tool_did_not_run_or_its_own_failure_frees_a_key() {
    let error = |code: i32, message: &str| json!({"code": code, "message": message});
    for (arguments, runs) in [
        (json!({"status": 503}), 1),
        (json!({"status": 408}), 1),
        (json!({"status": 499}), 1),
        (json!({"status": 303}), 1),
        (json!({"status": 503, "error": error(-32603, "upstream reset")}), 1),
        (json!({"status": 200, "error": error(-32001, "Request timed out")}), 1),
        (json!({"restart": true}), 1),
        (json!({"status": 429}), 2),
        (json!({"status": 401}), 2),
        (json!({"status": 500, "error": error(-32603, "disk full")}), 2),
        (json!({"status": 200, "error": error(-32000, "Bad Request: no such shopping session")}), 2),
    ] {
        let (server, _hub, client) = start().await;
        let call = json!({"name": "page", "arguments": arguments, "_meta": {"idempotencyKey": "k"}});
        for _ in 0..2 {
            let reply = client.send("tools/call", call.clone()).await;
            assert_eq!(reply.to_string().contains("may have run"), runs == 1, "{arguments}: {reply}");
        }
        assert_eq!(server.count("page"), runs, "{arguments}");
    }
}

#[tokio::test]
async fn a_header_key_never_replays_a_tool_that_is_safe_to_repeat() {
    let (server, hub, mut client) = start().await;
    client.headers.push(("idempotency-key", "k".into()));
    let named = json!({"name": "read", "_meta": {"idempotencyKey": "one call"}});
    for call in [json!({"name": "read"}), json!({"name": "read"}), named.clone(), named] {
        assert_eq!(said(&client.send("tools/call", call).await), "done");
    }
    assert_eq!((server.count("read"), outcomes(&hub)), (4, vec!["ok", "ok", "ok", "replayed"]));
}

#[tokio::test]
async fn a_replay_under_a_connection_wide_key_says_that_it_is_one() {
    let (server, _hub, mut client) = start().await;
    client.headers.push(("idempotency-key", "k".into()));
    let first = client.call("echo", json!({"text": "a"})).await;
    assert_eq!(client.call("echo", json!({"text": "a"})).await, first);
    client.call("echo", json!({"text": "b"})).await;
    let later = client.call("echo", json!({"text": "a"})).await;
    assert!(later["result"]["content"][1]["text"].to_string().contains("may be out of date"), "{later}");
    assert_eq!((said(&later), server.count("echo")), ("a", 2));
}

#[tokio::test]
async fn a_tool_that_is_named_as_a_lookup_runs_again_under_a_connection_wide_key() {
    let (server, _hub, mut client) = start().await;
    client.headers.push(("idempotency-key", "k".into()));
    for tool in ["get_balance", "get_balance", "echo", "get_balance"] {
        client.call(tool, json!({"text": "a"})).await;
    }
    assert_eq!(server.count("get_balance"), 2);
}

#[tokio::test]
async fn a_keyed_call_survives_its_client_hanging_up() {
    let (server, _hub, mut client) = start().await;
    client.headers.push(("x-idempotency-key", "k".into()));
    let first = spawn_call(&client, "hold");
    server.until("hold", 1).await;
    first.abort();
    client.tools().await;
    server.released.add_permits(1);
    assert_eq!(said(&client.call("hold", json!({})).await), "released");
    assert_eq!((server.count("hold"), server.count("notifications/cancelled")), (1, 0));
}

#[tokio::test]
async fn five_calls_run_at_a_time() {
    let (server, _hub, client) = start().await;
    let calls: Vec<_> = (0..7).map(|_| spawn_call(&client, "hold")).collect();
    server.until("hold", 5).await;
    client.tools().await;
    assert_eq!(server.count("hold"), 5);
    server.released.add_permits(7);
    assert!(join_all(calls).await.iter().all(|reply| said(reply.as_ref().unwrap()) == "released"));
}

#[tokio::test]
async fn a_call_that_times_out_is_cancelled() {
    let (server, hub, client) = start().await;
    let call = spawn_call(&client, "hold");
    server.until("hold", 1).await;
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(61)).await;
    tokio::time::resume();
    assert!(tool_error(&call.await.unwrap()).contains("timed out after 1m"));
    server.until("notifications/cancelled", 1).await;
    assert_eq!(outcomes(&hub), ["timeout"]);
}

#[tokio::test]
async fn cancellation_reaches_the_server_from_both_revisions() {
    let (server, hub, client) = start().await;
    let stateless = spawn_call(&client, "hold");
    server.until("hold", 1).await;
    stateless.abort();
    server.until("notifications/cancelled", 1).await;

    let client = client.begin_session().await;
    let _stream = client.open("tools/call", json!({"name": "hold"})).await;
    server.until("hold", 2).await;
    client.post(json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}})).await;
    server.until("notifications/cancelled", 2).await;
    assert_eq!(outcomes(&hub), ["cancelled"; 2]);
}

#[tokio::test]
async fn progress_comes_before_the_result_under_the_clients_own_token() {
    let (_server, _hub, client) = start().await;
    for client in [client.clone(), client.begin_session().await] {
        let call = json!({"name": "chatty", "_meta": {"progressToken": "mine"}});
        let received = messages(client.open("tools/call", call).await).await;
        assert_eq!((&received[0]["params"]["progressToken"], said(&received[1])), (&json!("mine"), "done"));
    }
}

#[tokio::test]
async fn a_call_is_recorded_under_its_trace() {
    let (server, hub, mut client) = start().await;
    let (trace, text) = ("0af7651916cd43dd8448eb211c80319c", "INFO all is well\n".repeat(10_000));
    client.headers.push(("traceparent", format!("00-{trace}-b7ad6b7169203331-01")));
    assert!(said(&client.call("echo", json!({"text": text})).await).len() < text.len());
    let execution = &hub.executions()[0];
    assert_eq!((execution.trace_id.as_str(), execution.agent.as_str(), execution.shrunk), (trace, "tester", true));
    assert!(server.received.borrow().last().unwrap()["params"]["_meta"].to_string().contains(trace));
}

#[tokio::test]
async fn shutdown_lets_a_call_finish_and_ends_listening_streams() {
    let (server, hub, client) = start().await;
    let session = client.clone().begin_session().await;
    let listening = session.http(http::Method::GET, String::new()).await;
    let call = spawn_call(&session, "hold");
    server.until("hold", 1).await;
    let meanwhile = async {
        messages(listening).await;
        assert_eq!(client.open("tools/list", json!({})).await.status(), 503);
        server.released.add_permits(1);
    };
    tokio::join!(hub.shutdown(), meanwhile);
    assert_eq!(said(&call.await.unwrap()), "released");
}
