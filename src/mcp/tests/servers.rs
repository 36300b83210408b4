use std::sync::atomic::Ordering;
use std::time::Duration;

use http::Method;
use serde_json::json;

use super::rig::{Client, Listing, Scripted, command, hub, messages, read_until, said, tool_error};
use crate::config::mcp::{Settings, Transport};

/// A server whose tool `pid` says the process's id, unless its arguments tell it to `crash` or to `ask`.
const SCRIPT: &str = r#"
while read -r line; do
  id=${line#*\"id\":}; id=${id%%,*}
  case $line in
    *'"initialize"'*)
      if [ "$1" = stateless ]; then echo "{\"jsonrpc\":\"2.0\",\"id\":$id,\"error\":{\"code\":-32601,\"message\":\"no\"}}"; continue; fi
      result='{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"sh","version":"1"}}';;
    *server/discover*) result='{"resultType":"complete","supportedVersions":["2026-07-28"],"capabilities":{"tools":{}},"ttlMs":0,"cacheScope":"private"}';;
    *tools/list*) result='{"tools":[{"name":"pid","inputSchema":{"type":"object"}},'
      result=$result'{"name":"task","inputSchema":{},"execution":{"taskSupport":"required"}}]}';;
    *crash*) exit 1;;
    *'"ask"'*)
      echo '{"jsonrpc":"2.0","id":"q","method":"elicitation/create","params":{"message":"Sure?","requestedSchema":{"type":"object","properties":{}}}}'
      read -r answer; case $answer in *accept*) word=yes;; *) word=no;; esac
      result="{\"content\":[{\"type\":\"text\",\"text\":\"$word\"}]}";;
    *tools/call*) echo 'not JSON'; result="{\"content\":[{\"type\":\"text\",\"text\":\"$$\"}]}";;
    *) continue;;
  esac
  echo "{\"jsonrpc\":\"2.0\",\"id\":$id,\"result\":$result}"
done"#;

pub fn script(name: &str, revision: &str) -> Settings {
    command(name, &["sh", "-c", SCRIPT, "sh", revision])
}

pub async fn pid(client: &Client, tool: &str) -> u32 {
    said(&client.call(tool, json!({})).await).parse().unwrap()
}

#[tokio::test]
async fn a_child_that_dies_is_restarted() {
    let hub = hub(vec![script("a", "session")]).await;
    let client = Client::new(&hub, Some("a"));
    let first = pid(&client, "pid").await;
    assert!(tool_error(&client.call("pid", json!({"crash": true})).await).contains("may have run"));
    assert_ne!(pid(&client, "pid").await, first);
}

#[tokio::test]
async fn a_stateless_server_serves_a_session() {
    let hub = hub(vec![script("a", "stateless")]).await;
    assert_eq!(Client::new(&hub, Some("a")).begin_session().await.tools().await, ["pid"]);
}

#[tokio::test]
async fn dead_servers_do_not_take_down_the_others() {
    let hub = hub(vec![command("gone", &["/nonexistent"]), command("quits", &["false"]), script("a", "session")]).await;
    let client = Client::new(&hub, None);
    assert_eq!(client.tools().await, ["a__pid"]);
    assert!(tool_error(&client.call("gone__x", json!({})).await).contains("check its `command`"));
    assert!(tool_error(&client.call("quits__x", json!({})).await).contains("exit status: 1"));
}

#[tokio::test(start_paused = true)]
async fn a_server_that_never_answers_is_left_out_of_lists() {
    let hub = hub(vec![command("mute", &["sleep", "60"])]).await;
    let began = tokio::time::Instant::now();
    for _ in 0..2 {
        assert!(Client::new(&hub, None).tools().await.is_empty());
    }
    assert_eq!(began.elapsed().as_secs(), 8);
}

#[tokio::test]
async fn reconfiguring_restarts_only_what_changed() {
    let hub = hub(vec![script("a", "session"), script("b", "session"), script("c", "session")]).await;
    let client = Client::new(&hub, None);
    let before = (pid(&client, "a__pid").await, pid(&client, "b__pid").await);
    hub.reconfigure(vec![script("a", "session"), script("b", "changed")]);
    assert_eq!(pid(&client, "a__pid").await, before.0);
    assert_ne!(pid(&client, "b__pid").await, before.1);
    assert_eq!(Client::new(&hub, Some("c")).open("tools/list", json!({})).await.status(), 404);
    hub.shutdown().await;
    for gone in [before.0, before.1] {
        let gone = rustix::process::Pid::from_raw(gone as i32).unwrap();
        assert!(rustix::process::test_kill_process(gone).is_err());
    }
}

#[tokio::test]
async fn a_remote_server_that_lost_its_session_gets_a_new_one_with_its_subscriptions() {
    let server = Scripted::start().await;
    let client = Client::new(&hub(vec![server.settings("a")]).await, Some("a")).begin_session().await;
    client.send("resources/subscribe", json!({"uri": "x://doc"})).await;
    let subscribed = server.count("resources/subscribe");
    server.session.store(1, Ordering::Relaxed);
    assert_eq!(said(&client.call("echo", json!({"text": "back"})).await), "back");
    server.until("resources/subscribe", subscribed + 1).await;
    assert_eq!((server.count("initialize"), server.count("echo")), (2, 1));
}

#[tokio::test]
async fn one_route_offers_every_servers_tools_prompts_and_resources() {
    let (a, b) = (Scripted::start().await, Scripted::start().await);
    let client = Client::new(&hub(vec![a.settings("a"), b.settings("b")]).await, None);
    assert_eq!(client.tools().await.len(), 18);
    assert_eq!(said(&client.call("b__echo", json!({"text": "你好"})).await), "你好");
    assert_eq!(client.send("prompts/list", json!({})).await["result"]["prompts"][1]["name"], "b__greet");
    let prompt = client.send("prompts/get", json!({"name": "a__greet"})).await;
    assert_eq!(prompt["result"]["messages"][0]["content"]["text"], "greet");
    for _ in 0..2 {
        assert_eq!(client.send("resources/read", json!({"uri": b.url})).await["result"]["contents"][0]["text"], "mine");
        client.send("resources/list", json!({})).await;
    }
    assert_eq!((a.count("echo"), a.count("resources/read")), (0, 1));
}

#[tokio::test]
async fn updates_reach_those_who_watch_in_both_revisions() {
    let server = Scripted::start().await;
    let stateless = Client::new(&hub(vec![server.settings("a")]).await, Some("a"));
    let session = stateless.clone().begin_session().await;
    session.send("resources/subscribe", json!({"uri": "x://doc"})).await;
    let subscribed = server.count("resources/subscribe");
    let filter = json!({"notifications": {"resourceSubscriptions": ["x://doc"]}});
    let streams =
        [session.http(Method::GET, String::new()).await, stateless.open("subscriptions/listen", filter).await];
    server.until("resources/subscribe", subscribed + 1).await;
    session.call("chatty", json!({})).await;
    for mut stream in streams {
        assert!(!read_until(&mut stream, "resources/updated").await.contains("x://other"));
    }
    assert_eq!(server.count("resources/unsubscribe"), 0);
    session.http(Method::DELETE, String::new()).await;
    server.until("resources/unsubscribe", 1).await;
}

#[tokio::test]
async fn a_session_belongs_to_one_caller_and_one_url() {
    let server = Scripted::start().await;
    let owner = Client::new(&hub(vec![server.settings("a")]).await, Some("a")).begin_session().await;
    let (mut stranger, mut elsewhere) = (owner.clone(), owner.clone());
    (stranger.scope, elsewhere.server) = (1, None);
    for (client, status) in [(stranger, 404), (elsewhere, 404), (owner, 200)] {
        assert_eq!(client.open("ping", json!({})).await.status(), status);
    }
}

#[tokio::test]
async fn a_servers_question_reaches_a_session() {
    let client = Client::new(&hub(vec![script("a", "session")]).await, Some("a")).begin_session().await;
    let mut stream = client.open("tools/call", json!({"name": "pid", "arguments": {"ask": true}})).await;
    let event = read_until(&mut stream, "Sure?").await;
    let question = event.lines().find_map(|line| line.strip_prefix("data:")).unwrap();
    let question: serde_json::Value = serde_json::from_str(question).unwrap();
    client.post(json!({"jsonrpc": "2.0", "id": question["id"], "result": {"action": "accept"}})).await;
    assert_eq!(said(&messages(stream).await[0]), "yes");
}

#[tokio::test]
async fn a_servers_question_reaches_a_stateless_client_and_only_it_can_answer() {
    let client = Client::new(&hub(vec![script("a", "session")]).await, Some("a"));
    let asked = client.call("pid", json!({"ask": true})).await["result"].take();
    assert_eq!(asked["inputRequests"]["question"]["params"]["message"], "Sure?");
    let answers = json!({"question": {"action": "accept"}});
    let again = json!({"name": "pid", "requestState": asked["requestState"], "inputResponses": answers});
    let mut stranger = client.clone();
    stranger.scope = 1;
    assert_eq!(stranger.send("tools/call", again.clone()).await["error"]["code"], -32602);
    assert_eq!(said(&client.send("tools/call", again).await), "yes");
}

#[tokio::test]
async fn tools_that_run_only_as_tasks_are_not_offered() {
    for streamed in [false, true] {
        let remote = Scripted::start().await;
        *remote.listing.lock() = Listing::Tasks { streamed };
        let client = Client::new(&hub(vec![remote.settings("a"), script("b", "session")]).await, None);
        assert_eq!(client.tools().await, ["a__forbidden", "a__optional", "b__pid"]);
        assert_eq!(client.call("a__required", json!({})).await["error"]["code"], -32602);
        assert_eq!(said(&client.call("a__optional", json!({})).await), "done");
    }
}

#[tokio::test]
async fn a_list_that_comes_too_late_for_one_client_serves_the_next() {
    let server = Scripted::start().await;
    let client = Client::new(&hub(vec![server.settings("a")]).await, Some("a"));
    let usual = client.tools().await;
    *server.listing.lock() = Listing::Slow;
    let list_impatiently = async || {
        let asked = server.count("tools/list");
        let time_out = async {
            server.until("tools/list", asked + 1).await;
            tokio::time::pause();
            tokio::time::advance(Duration::from_secs(3)).await;
            tokio::time::resume();
        };
        tokio::join!(client.tools(), time_out).0
    };
    assert_eq!(list_impatiently().await, usual);
    server.released.add_permits(1);
    assert_eq!(list_impatiently().await, ["late"]);
}

#[tokio::test]
async fn invalid_entries_count_towards_the_limit_of_a_list() {
    let server = Scripted::start().await;
    *server.listing.lock() = Listing::Junk { entries: 50_001 };
    let reply = Client::new(&hub(vec![server.settings("a")]).await, Some("a")).send("tools/list", json!({})).await;
    assert!(reply["error"]["message"].to_string().contains("lists over 50000 tools"), "{reply}");
}

#[tokio::test]
async fn a_list_goes_on_past_an_empty_cursor_and_never_repeats_itself() {
    for (listing, tools) in [
        (Listing::Paged("", None), &["one", "two"][..]),
        (Listing::Paged("", Some("")), &["one", "two"]),
        (Listing::Paged("2", Some("")), &["one", "two"]),
        (Listing::Paged("2", Some("2")), &["one", "two"]),
        (Listing::EndsEmpty { refuses: false }, &["one"]),
        (Listing::EndsEmpty { refuses: true }, &["one"]),
    ] {
        let server = Scripted::start().await;
        *server.listing.lock() = listing;
        assert_eq!(Client::new(&hub(vec![server.settings("a")]).await, Some("a")).tools().await, tools);
    }
}

#[tokio::test]
async fn subscriptions_outlast_a_reload() {
    let (before, after) = (Scripted::start().await, Scripted::start().await);
    let hub = hub(vec![before.settings("a")]).await;
    let client = Client::new(&hub, Some("a")).begin_session().await;
    client.send("resources/subscribe", json!({"uri": "x://doc"})).await;
    let mut stream = client.http(Method::GET, String::new()).await;
    hub.reconfigure(vec![after.settings("a")]);
    after.until("resources/subscribe", 1).await;
    client.call("chatty", json!({})).await;
    assert!(read_until(&mut stream, "resources/updated").await.contains("x://doc"));
    client.send("resources/unsubscribe", json!({"uri": "x://doc"})).await;
    after.until("resources/unsubscribe", 1).await;
}

#[tokio::test]
async fn a_key_that_a_server_quotes_to_a_client_is_hidden() {
    const KEY: &str = "sk-123456789";
    let server = Scripted::start().await;
    let transport = Transport::Http { url: server.url.clone(), headers: [("x-key".into(), KEY.into())].into() };
    let client = Client::new(&hub(vec![Settings { transport, ..server.settings("a") }]).await, Some("a"));
    let refusal = format!("bad key\n{KEY}");
    let cut_inside_the_key = format!("{refusal}{}{KEY}", " ".repeat(3995 - refusal.len()));
    for arguments in [
        json!({"status": 200, "error": {"code": 1, "message": cut_inside_the_key}}),
        json!({"status": 400, "error": {"code": 1, "message": "no", "data": {KEY: [refusal]}}}),
        json!({"result": {"isError": true, "content": [{"type": "text", "text": refusal}], "structuredContent": {"key": KEY}}}),
    ] {
        let reply = client.call("page", arguments).await.to_string();
        assert!(reply.contains(r"bad key\n[hidden]") && !reply.contains("sk-"), "{reply}");
    }
}

#[tokio::test]
async fn a_key_that_a_server_quotes_in_its_refusal_is_hidden() {
    let refuse = r#"read -r line; id=${line#*\"id\":}
        echo "{\"jsonrpc\":\"2.0\",\"id\":${id%%,*},\"error\":{\"code\":-32000,\"message\":\"bad key $1\"}}""#;
    let hub = hub(vec![command("a", &["sh", "-c", refuse, "sh", "sk-123456789"])]).await;
    let reply = Client::new(&hub, Some("a")).call("any", json!({})).await;
    assert!(tool_error(&reply).contains("bad key [hidden]"), "{reply}");
}
