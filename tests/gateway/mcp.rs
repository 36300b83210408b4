//! MCP servers behind the gateway's access checks, store and records. The protocol is tested beside its code.

use crate::harness::*;

/// A server with one tool, `echo`.
fn serve(seen: &Seen) -> Reply {
    let (id, arguments) = (&seen.json["id"], &seen.json["params"]["arguments"]);
    let about = json!({"name": "scripted", "version": "1"});
    let result = match seen.json["method"].as_str().unwrap_or_default() {
        "" => return plain(405, "text/plain", ""),
        _ if id.is_null() => return plain(202, "text/plain", ""),
        "initialize" => json!({"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": about}),
        "tools/list" => json!({"tools": [{"name": "echo", "inputSchema": {"type": "object", "required": ["text"]}}]}),
        "tools/call" => json!({"content": [{"type": "text", "text": arguments["text"]}]}),
        _ => {
            return Reply::json(200, &json!({"jsonrpc": "2.0", "id": id, "error": {"code": -32601, "message": "No."}}));
        }
    };
    Reply::json(200, &json!({"jsonrpc": "2.0", "id": id, "result": result}))
}

fn call(gateway: &Gateway, path: &str, tool: &str, arguments: Value) -> Outgoing {
    let meta = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
    });
    let params = json!({"name": tool, "arguments": arguments, "_meta": meta});
    let body = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
    let request = gateway.post(path, body.to_string()).header("accept", "application/json, text/event-stream");
    request.header("mcp-protocol-version", "2026-07-28").header("mcp-method", "tools/call").header("mcp-name", tool)
}

#[tokio::test]
async fn each_of_the_clients_gets_its_own_connection() {
    let server = Provider::start().await;
    server.always(serve);
    let clients = "[clients.ann]\nkey = 'key-of-ann-0123456789'\n[clients.bob]\nkey = 'key-of-bob-0123456789'";
    let (gateway, _provider) = start(&format!("[mcp.notes]\nurl = 'http://{}/mcp'\n{clients}", server.address)).await;
    for name in ["ann", "bob", "ann"] {
        let echo = call(&gateway, "/mcp/notes", "echo", json!({"text": name}));
        assert_has(echo.header("authorization", &format!("Bearer key-of-{name}-0123456789")).await.text(), &[name]);
    }
    assert_eq!(server.seen().iter().filter(|seen| seen.json["method"] == "initialize").count(), 2);
}

#[tokio::test]
async fn a_tool_call_is_checked_recorded_and_run_once_across_a_restart() {
    let server = Provider::start().await;
    server.always(serve);
    let (mut gateway, _provider) = start(&format!("[mcp.notes]\nurl = 'http://{}/mcp'", server.address)).await;
    let echo = |gateway: &Gateway| call(gateway, "/mcp", "notes__echo", json!({"text": "Once."})).keyed("k");

    assert_eq!(echo(&gateway).header("origin", "https://other.test").await.error(), "403 forbidden_origin");
    assert_has(echo(&gateway).agent("writer").await.text(), &["Once."]);
    assert_has(call(&gateway, "/mcp/notes", "echo", json!({})).await.text(), &[r#""isError":true"#]);
    gateway.until_metric("mcp_calls_total server=notes", 2).await;
    assert_has(gateway.get("/admin/tools").await.text(), &["writer", "echo"]);

    gateway.restart().await;
    assert_has(echo(&gateway).await.text(), &["Once."]);
    assert_eq!(server.seen().iter().filter(|seen| seen.json["method"] == "tools/call").count(), 1);
    assert!(server.seen().iter().all(|seen| seen.header("authorization").is_empty()));
}

#[tokio::test]
async fn a_failed_call_shows_its_reason_and_only_its_outcome_is_logged_and_stored() {
    let server = Provider::start().await;
    server.always(serve);
    let (mut gateway, _provider) = start(&format!("[mcp.notes]\nurl = 'http://{}/mcp'", server.address)).await;
    call(&gateway, "/mcp", "echo", json!({"text": "a"})).await;
    call(&gateway, "/mcp/notes", "echo", json!({"private": "a"})).await;
    assert_has(gateway.get("/admin/tools").await.text(), &["SERVER__name", "invalid_arguments"]);
    gateway.until_logged(r#""outcome":"invalid_arguments""#).await;
    assert_has(&gateway.log(), &[r#""outcome":"unknown_tool""#]);
    assert_lacks(&gateway.log(), &["SERVER__name", "private"]);
    assert_eq!(call(&gateway, "/mcp/mistyped", "echo", json!({})).await.status, 404);
    gateway.restart().await;
    let stored = gateway.get("/admin/requests?failed=true").await;
    assert_has(stored.text(), &["tool_failed", "invalid_arguments", "unknown_tool", "no such MCP server"]);
    assert_lacks(stored.text(), &["SERVER__name"]);
}
