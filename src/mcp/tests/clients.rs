use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use http::Method;
use serde_json::json;

use super::rig::{Client, Scripted, command, hub, read_until, tool_error};
use super::servers::{pid, script};
use crate::config::mcp::Settings;
use crate::mcp::Hub;

fn named(hub: &Arc<Hub>, name: &'static str) -> Client {
    let mut client = Client::new(hub, Some("a"));
    client.name = Some(name);
    client
}

#[tokio::test]
async fn each_client_has_its_own_child_unless_the_server_is_shared() {
    for shared in [false, true] {
        let hub = hub(vec![Settings { shared, ..script("a", "session") }]).await;
        let (ann, bob) = (named(&hub, "ann"), named(&hub, "bob"));
        let (anns, bobs) = (pid(&ann, "pid").await, pid(&bob, "pid").await);
        assert_eq!(anns == bobs, shared);
        let mut elsewhere = ann.clone();
        elsewhere.server = None;
        assert_eq!(pid(&elsewhere.begin_session().await, "a__pid").await, anns);
        hub.shutdown().await;
        for gone in [anns, bobs] {
            assert!(rustix::process::test_kill_process(rustix::process::Pid::from_raw(gone as i32).unwrap()).is_err());
        }
    }
}

#[tokio::test]
async fn an_update_reaches_only_the_client_whose_connection_it_came_on() {
    let server = Scripted::start().await;
    let hub = hub(vec![server.settings("a")]).await;
    let (ann, bob) = (named(&hub, "ann").begin_session().await, named(&hub, "bob").begin_session().await);
    assert_eq!(server.count("initialize"), 2);
    bob.send("resources/subscribe", json!({"uri": "x://other"})).await;
    let mut stream = bob.http(Method::GET, String::new()).await;
    ann.call("chatty", json!({})).await;
    bob.send("resources/unsubscribe", json!({"uri": "x://other"})).await;
    bob.send("resources/subscribe", json!({"uri": "x://doc"})).await;
    bob.call("chatty", json!({})).await;
    assert!(!read_until(&mut stream, "x://doc").await.contains("x://other"));
}

#[tokio::test]
async fn concurrency_holds_for_all_clients_together() {
    let server = Scripted::start().await;
    let hub = hub(vec![Settings { concurrency: 1, ..server.settings("a") }]).await;
    let clients = [named(&hub, "ann"), named(&hub, "bob")];
    let meanwhile = async {
        server.until("hold", 1).await;
        join_all(clients.iter().map(Client::tools)).await;
        assert_eq!(server.count("hold"), 1);
        server.released.add_permits(2);
    };
    tokio::join!(join_all(clients.iter().map(|client| client.call("hold", json!({})))), meanwhile);
    assert_eq!(server.count("hold"), 2);
}

#[tokio::test(start_paused = true)]
async fn past_the_limit_of_children_only_a_long_unused_one_makes_room() {
    let hub = hub(vec![Settings { timeout: Duration::from_secs(1), ..command("a", &["/nonexistent"]) }]).await;
    for client in 0..64 {
        hub.route(Some("a"), &Some(client.to_string().into()));
    }
    let late = named(&hub, "late");
    assert!(tool_error(&late.call("any", json!({})).await).contains("in use by 64 clients"));
    tokio::time::advance(Duration::from_secs(3600)).await;
    assert!(!tool_error(&late.call("any", json!({})).await).contains("in use by"));
}
