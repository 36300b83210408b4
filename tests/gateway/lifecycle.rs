//! Starting, reloading and stopping.

use rustix::process::Signal;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::harness::*;

const TEXT: &str = "First words, and then the last.";

/// Starts a stream that stops after its first words until the latch opens.
async fn begin_stream(gateway: &Gateway, provider: &Provider) -> (Latch, impl Future<Output = Received> + use<>) {
    let latch = Latch::default();
    provider.then(stream(events(Chat, &saying(TEXT))).held(2, &latch));
    (latch, gateway.chat().streamed(true).open().await.until("First words").await.finish())
}

#[tokio::test]
async fn a_bad_configuration_exits_2_with_the_line_and_the_nearest_spelling() {
    let provider = Provider::start().await;
    let cases = [
        ("concurency = 4", vec!["outrigger.toml", "4", "concurency", "`concurrency`"]),
        ("max_wait = 'soon'", vec!["max_wait"]),
        ("api_keys = ['${UNSET_KEY}']", vec!["UNSET_KEY"]),
        ("api_keys = ['SECRET-key", vec!["outrigger.toml"]),
        ("[models.m]\nupstream = 'mian'", vec!["`main`"]),
    ];
    for (settings, parts) in cases {
        let ran = Home::new(&provider.url(), settings).run(&[]).await.exits(2);
        assert_has(&ran.err, &parts);
        assert_lacks(&ran.err, &["SECRET"]);
    }
}

#[tokio::test]
async fn what_stops_a_start_is_named() {
    let provider = Provider::start().await;
    let (home, taken) = (Home::new(&provider.url(), ""), provider.address.to_string());
    assert_has(&home.run(&["--listen", &taken]).await.exits(2).err, &["loop"]);
    let (_port, elsewhere) = reserved_port();
    let ran = home.run(&["--listen", &taken, "--upstream", &format!("http://{elsewhere}")]).await;
    assert_has(&ran.exits(1).err, &[&taken, "--listen"]);
    assert_has(&home.run(&["--data-dir", "outrigger.toml"]).await.exits(1).err, &["outrigger.toml"]);
}

#[tokio::test]
async fn flags_beat_the_environment_which_beats_the_file() {
    let [in_file, in_environment, in_flag] =
        [Provider::start().await, Provider::start().await, Provider::start().await];
    let home = Home::new(&in_file.url(), "api_keys = ['key-in-file']");
    let environment =
        [("OUTRIGGER_UPSTREAM", &*in_environment.url()), ("OUTRIGGER_UPSTREAM_KEY", "key-in-environment")];
    home.serve(&environment).await.chat().await.ok();
    home.launch(home.command(&["--upstream", &in_flag.url()]).envs(environment)).await.chat().await.ok();
    assert_eq!([in_file.count(), in_environment.count(), in_flag.count()], [0, 1, 1]);
    assert_eq!(in_flag.last().header("authorization"), "Bearer key-in-environment");
}

#[tokio::test]
async fn shutdown_stops_accepting_and_lets_streams_and_queued_calls_finish() {
    let (_port, address) = reserved_port();
    let (mut gateway, provider) = start(&format!("concurrency = 1\n[server]\nmetrics_listen = '{address}'")).await;
    let (latch, streaming) = begin_stream(&gateway, &provider).await;
    let queued = gateway.chat().spawn();
    gateway.until_metric("queued", 1).await;
    let _idle = tokio::net::TcpStream::connect(gateway.address).await.unwrap();

    gateway.signal(Signal::TERM);
    eventually("readiness to end", async || Caller { address }.get("/readyz").await.status == 503).await;
    eventually("the port to close", async || gateway.get("/healthz").try_open().await.is_err()).await;
    latch.open();
    assert_eq!((streaming.await.ok().said().as_str(), queued.await.unwrap().said().as_str()), (TEXT, "Completion 2."));
    assert!(gateway.exit().await.success());
    assert_eq!(gateway.home.run(&["usage", "--format", "json"]).await.json()["rows"][0]["requests"], 2);
}

#[tokio::test]
async fn shutdown_has_a_deadline_and_what_it_cuts_does_not_look_whole() {
    for (grace, second_signal) in [("100ms", None), ("1h", Some(Signal::INT))] {
        let (mut gateway, provider) = start(&format!("[server]\nshutdown_grace = '{grace}'")).await;
        let (_latch, streaming) = begin_stream(&gateway, &provider).await;
        gateway.signal(Signal::TERM);
        gateway.until_logged("shutting down").await;
        second_signal.into_iter().for_each(|signal| gateway.signal(signal));
        let received = streaming.await;
        assert!(received.broke || received.error() != "200 ");
        assert!(gateway.exit().await.success());
        assert_eq!(gateway.home.run(&["usage", "--format", "json"]).await.json()["rows"][0]["estimated_requests"], 1);
    }
}

#[tokio::test]
async fn shutdown_waits_for_a_keyed_call_whose_caller_has_left() {
    let (mut gateway, provider) = start("").await;
    let latch = Latch::default();
    provider.then(stream(events(Chat, &saying(TEXT))).held(2, &latch));
    drop(gateway.chat().streamed(true).keyed("k").open().await);
    gateway.signal(Signal::TERM);
    gateway.until_logged("shutting down").await;
    latch.open();
    gateway.exit().await;
    let gateway = gateway.home.serve(&[]).await;
    assert_eq!((gateway.chat().streamed(true).keyed("k").await.said().as_str(), provider.count()), (TEXT, 1));
}

#[tokio::test]
async fn a_changed_file_takes_effect_and_keeps_streams_queues_and_what_was_learned() {
    let (gateway, provider) = start("concurrency = 1").await;
    provider.then(refusal(429, "theirs").header("retry-after", "60"));
    let paused = gateway.chat().model("paused").header("x-outrigger-timeout", "1");
    paused.clone().await;
    let (latch, streaming) = begin_stream(&gateway, &provider).await;
    let queued = gateway.chat().spawn();
    gateway.until_metric("queued", 1).await;

    gateway.home.configure("concurrency = 2\n[models.real]\naliases = ['nickname']");
    queued.await.unwrap().ok();
    gateway.until_logged("reloaded the configuration").await;
    assert_eq!(gateway.chat().model("nickname").await.header("x-outrigger-model"), "real");
    assert_eq!(paused.await.error(), "429 queue_timeout");
    latch.open();
    assert_eq!(streaming.await.ok().said(), TEXT);
}

#[tokio::test]
async fn a_bad_or_missing_file_leaves_the_old_configuration_in_force() {
    let (gateway, _provider) = start("[clients.bot]\nkey = 'old-key'").await;
    let reload = async |logged: &str, key: &str| {
        gateway.signal(Signal::HUP);
        gateway.until_logged(logged).await;
        assert_eq!(gateway.chat().await.status, 401);
        gateway.chat().bearer(key).await.ok();
    };
    gateway.home.configure("concurency = 1");
    reload("`concurrency`", "old-key").await;
    gateway.home.configure("[store]\nurl = 'memory'");
    reload("restart it", "old-key").await;
    std::fs::remove_file(gateway.home.path("outrigger.toml")).unwrap();
    reload("cannot read", "old-key").await;
    gateway.home.configure("[clients.bot]\nkey = 'new-key'");
    reload("reloaded the configuration", "new-key").await;
    assert_eq!(gateway.chat().bearer("old-key").await.status, 401);
}

#[tokio::test]
async fn a_damaged_store_is_named_and_left_as_it_is() {
    let (mut gateway, _provider) = start("").await;
    gateway.stop().await;
    let files = std::fs::read_dir(gateway.home.path("data")).unwrap().map(|file| file.unwrap().path());
    let (files, damage) = (files.collect::<Vec<_>>(), "not a database ".repeat(500));
    files.iter().for_each(|file| std::fs::write(file, &damage).unwrap());
    let database = files.iter().min().unwrap();
    assert_has(&gateway.home.run(&[]).await.exits(1).err, &[database.to_str().unwrap()]);
    assert!(std::fs::read_to_string(database).unwrap() == damage);
}

#[tokio::test]
async fn the_greeting_has_the_line_to_paste_and_the_log_is_plain_text() {
    let provider = Provider::start().await;
    let home = Home::new(&provider.url(), "");
    let mut child = home.command(&[]).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
    let mut line_with = async |text: &str| loop {
        let line = patiently(text, lines.next_line()).await.unwrap().unwrap();
        if line.contains(text) {
            break line;
        }
    };
    let pasted = line_with("base_url=").await;
    let address = pasted.trim().strip_prefix("base_url=\"http://").unwrap().strip_suffix("/v1\"").unwrap();
    Caller { address: address.parse().unwrap() }.chat().model("m\n\u{1b}[31m").await.ok();
    let logged = line_with("route=/v1/chat/completions").await;
    assert_has(&logged, &["status=200", "attempts=1"]);
    assert_lacks(&logged, &["\u{1b}"]);
}

#[tokio::test]
async fn past_the_last_connection_callers_wait_and_those_who_give_up_cost_nothing() {
    const SEATS: usize = 4;
    let (provider, latch) = (Provider::start().await, Latch::default());
    let held = latch.clone();
    provider.always(move |seen| seen.usual_reply().held(0, &held));
    let home = Home::new(&provider.url(), "");
    let gateway = home.launch(&mut home.command_with_descriptors(64 + 2 * SEATS)).await;
    let mut calls: Vec<_> = (0..SEATS).map(|_| gateway.chat().spawn()).collect();
    provider.until_count(SEATS).await;
    gateway.until_logged("raise the hard `ulimit -n`").await;

    let request =
        "POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\ncontent-length: 13\r\n\r\n{\"model\":\"m\"}";
    for _ in 0..10 {
        tokio::net::TcpStream::connect(gateway.address).await.unwrap().write_all(request.as_bytes()).await.unwrap();
    }
    let health = home.run(&["--listen", &gateway.address.to_string(), "health"]).await.exits(1);
    assert_has(&health.err, &["no answer within", "`ulimit -n`"]);
    calls.push(gateway.chat().spawn());
    latch.open();
    for call in calls {
        call.await.unwrap().ok();
    }
    assert_eq!(provider.count(), SEATS + 1);
}
