//! The commands other than serving.

use std::process::Stdio;

use rustix::process::Signal;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::harness::*;

const COMMANDS: [&str; 8] = ["run", "check", "demo", "fit", "usage", "bench", "health", "completions"];

async fn home(settings: &str) -> (Home, Provider) {
    let provider = Provider::start().await;
    let list = json!({"object": "list", "data": [{"id": "first"}, {"id": "gpt-4.1"}]});
    provider.always(move |seen| match () {
        () if format!("{:?}", seen.headers).contains("wrong-key") => {
            Reply::json(401, &Chat.error(401, "invalid_api_key", "Incorrect API key: wrong-key"))
        }
        () if seen.line.starts_with("GET /v1/models") => Reply::json(200, &list),
        () if seen.line.starts_with("POST /v1/") => seen.usual_reply(),
        () => plain(200, "text/html", "<html>Welcome</html>"),
    });
    (Home::new(&provider.url(), settings), provider)
}

/// Starts `outrigger run` on a shell script, and reads the first line that it prints.
async fn run_script(command: &mut Command, script: &str) -> (Child, String) {
    let mut child = command.args(["--", "/bin/sh", "-c", script]).stdin(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    (child, patiently("the script", lines.next_line()).await.unwrap().unwrap())
}

#[tokio::test]
async fn run_puts_the_gateway_between_a_program_and_its_old_base_urls() {
    let ((home, ignored), openai, anthropic) = (home("").await, Provider::start().await, Provider::start().await);
    let mut command = home.command(&["run"]);
    command
        .env("OPENAI_BASE_URL", openai.url())
        .env("ANTHROPIC_BASE_URL", anthropic.url())
        .env("NO_PROXY", "corp.test");
    let (child, line) =
        run_script(&mut command, "echo $ANTHROPIC_BASE_URL $OPENAI_BASE_URL $no_proxy; read line; exit 7").await;
    let url = line.split(' ').next().unwrap();
    assert_eq!(line, format!("{url} {url}/v1 corp.test,127.0.0.1,localhost"));

    let program = Caller { address: url.trim_start_matches("http://").parse().unwrap() };
    openai.then(refusal(500, "server_error").header("retry-after", "0"));
    program.chat().model("gpt-4.1").await.ok();
    program.ask(Anthropic).await.ok();
    assert_eq!([openai.count(), anthropic.count(), ignored.count()], [2, 1, 0]);
    assert_has(
        &Ran::of(child).await.exits(7).err,
        &["2 calls, 0 failed, 1 retry", "gpt-4.1", "$0.000360", "price unknown"],
    );
}

#[tokio::test]
async fn run_passes_signals_on_and_exits_as_its_program_did() {
    let (home, provider) = home("").await;
    let url = provider.url();
    let (mut child, _) = run_script(&mut home.command(&["run", "--upstream", &url]), "echo ready; read line").await;
    let _input = child.stdin.take();
    signal(&child, Signal::TERM);
    assert_has(&Ran::of(child).await.exits(128 + 15).err, &["no call came", "`base_url`"]);
    assert_has(&home.run(&["run", "--upstream", &url, "--", "./missing"]).await.exits(127).err, &["./missing"]);
}

#[tokio::test]
async fn check_finds_a_wrong_key_url_or_model_and_says_what_to_do() {
    let (home, provider) = home("api_keys = ['right-key']\n[models.'gpt-4.1']").await;
    home.run(&["check", "--offline"]).await.exits(0);
    assert_eq!(provider.count(), 0);
    assert_has(&home.run(&["check"]).await.exits(0).out, &["lists 2 models", "model `gpt-4.1`"]);

    let (_port, dead) = reserved_port();
    let cases = [
        (["--model", "gpt-41"].map(String::from), "did you mean `gpt-4.1`"),
        (["--upstream".into(), format!("http://{}/site", provider.address)], "web page"),
        (["--upstream".into(), format!("http://{dead}")], "cannot connect"),
    ];
    for ([flag, value], advice) in cases {
        assert_has(&home.run(&["check", &flag, &value]).await.exits(1).out, &["FAILED", advice]);
    }
    home.configure("api_keys = ['right-key', 'wrong-key']");
    let report = home.run(&["check"]).await.exits(1).out;
    assert_has(&report, &["api_keys[1]: the key was refused"]);
    assert_lacks(&report, &["right-key", "wrong-key"]);
    // Some relays list their models to anyone who brings no bearer key.
    provider.always(|seen| match seen.header("authorization") {
        "" => plain(200, "application/json", r#"{"data":[{"id":"m"}]}"#),
        _ => refusal(401, "invalid_api_key"),
    });
    assert_has(&home.run(&["check"]).await.exits(1).out, &["api_keys[0]: the key was refused"]);
    assert!(provider.seen().iter().all(|seen| seen.line.starts_with("GET ") || seen.text() == "{}"));
}

#[tokio::test]
async fn fit_prints_exactly_what_the_gateway_would_send() {
    let (gateway, provider) = start("[context]\nmax_input_tokens = 300").await;
    let turn =
        |at: usize| json!({"role": (["user", "assistant"][at % 2]), "content": format!("This is turn {at} of many.")});
    for dialect in Dialect::ALL {
        let request = gateway.ask(dialect).turns((0..101).map(turn)).with(json!({"user": "u"}));
        gateway.home.write("request.json", request.bytes());
        let received = request.await.ok();
        let ran = gateway.home.run(&["fit", "request.json"]).await.exits(0);
        assert_eq!(ran.out.trim_end(), provider.last().text());
        assert_has(&ran.err, &[&format!("{} after", received.header("x-outrigger-tokens-after"))]);
    }
    let roomy = gateway.home.run(&["fit", "request.json", "--max-input-tokens", "9000"]).await.exits(0);
    assert_eq!(roomy.out.trim_end(), std::fs::read_to_string(gateway.home.path("request.json")).unwrap());
    gateway.home.run(&["fit", "request.json", "--max-input-tokens", "1"]).await.exits(1);
    gateway.home.write("other.json", "{}");
    for (file, problem) in
        [("missing.json", "cannot read"), ("outrigger.toml", "not JSON"), ("other.json", "no conversation")]
    {
        assert_has(&gateway.home.run(&["fit", file]).await.exits(2).err, &[file, problem]);
    }
}

#[tokio::test]
async fn usage_reports_what_the_admin_api_does_in_each_format() {
    let (gateway, _provider) =
        start("[models.m]\nprice = { input = 1000, output = 5000 }\n[cost]\ncurrency = 'CNY'\nexchange_rate = 7").await;
    for agent in ["writer", "writer", "=1+1,\"x\""] {
        gateway.chat().agent(agent).await.ok();
    }
    let usage = async |arguments: &[&str]| gateway.home.run(&[&["usage"], arguments].concat()).await;
    for by in ["agent", "model", "day"] {
        let served = gateway.get(&format!("/admin/usage?by={by}")).await.json();
        assert_eq!(usage(&["--by", by, "--format", "json"]).await.json(), served);
    }
    assert_has(&usage(&[]).await.out, &["writer", "0.40", "CNY", "2.80"]);
    let csv = usage(&["--format", "csv"]).await.out;
    assert_has(&csv, &["agent,requests,", "writer,2,200,40,", r#""'=1+1,""x""",1,"#]);
    assert_eq!(gateway.get("/admin/usage?format=csv").await.text(), csv);
    assert_eq!(usage(&["--to", "2020-01-01", "--format", "json"]).await.json()["rows"], json!([]));
    usage(&["--from", "2020-01-02", "--to", "2020-01-01"]).await.exits(2);
    assert_has(&usage(&["--data-dir", "elsewhere"]).await.exits(1).err, &["--data-dir"]);
    assert_eq!(gateway.get("/admin/usage?from=yesterday").await.error(), "400 invalid_request");
}

#[tokio::test]
async fn bench_counts_successes_and_names_failures() {
    let (home, provider) = home("").await;
    let bench = async |key: &str, arguments: &[&str]| {
        let mut command = home.command(&["bench", "--url", &provider.url()]);
        Ran::of(command.args(arguments).env("OPENAI_API_KEY", key).spawn().unwrap()).await
    };
    assert_has(&bench("right-key", &[]).await.exits(0).out, &["first at", "100.0% (10 of 10)", "first token"]);
    assert_eq!((provider.count(), provider.last().header("authorization")), (11, "Bearer right-key"));

    provider.then(refusal(429, "rate_limit_exceeded")).then(stream(events(Chat, &saying("Cut short."))[..2].to_vec()));
    let report = bench("right-key", &["--model", "m", "--requests", "4", "--format", "json"]).await.exits(0).json();
    assert_eq!((&report["success_rate"], report["errors"].as_object().unwrap().len()), (&json!(0.5), 2));
    assert!(report["time_to_first_token_ms"]["p99"].as_f64().unwrap() <= report["latency_ms"]["p99"].as_f64().unwrap());

    let refused = bench("wrong-key", &["--model", "m"]).await.exits(1);
    assert_has(&refused.out, &["10 failed: 401"]);
    assert_lacks(&refused.out, &["wrong-key"]);

    let misnamed = bench("right-key", &["--key-env", "sk-the-key-itself", "--requests", "1"]).await.exits(0);
    assert_has(&misnamed.err, &["`--key-env` names no variable"]);
    assert_lacks(&misnamed.err, &["the-key-itself"]);

    let (_port, dead) = reserved_port();
    let unreached = home.run(&["bench", "--url", &format!("http://{dead}")]).await.exits(1);
    assert_has(&unreached.err, &["cannot connect to http://", "check `--url`"]);
}

#[tokio::test]
async fn demo_shows_every_layer_at_work_and_touches_nothing_of_the_users() {
    let (home, provider) = home("").await;
    let mut gateway = home.launch(&mut home.command(&["demo"])).await;
    for (dialect, stream) in FORMS {
        assert_has(&gateway.ask(dialect).streamed(stream).model("any-name").await.said(), &["Simulated", "Hello?"]);
    }
    let signs = [
        "retries_total reason=rate_limited",
        "retries_total reason=server_error",
        "retries_total reason=context_overflow",
        "context_tokens_saved_total",
        "tool_calls_total result=repaired",
        "tool_calls_total result=reasked",
        "idempotency_total result=replayed",
        "fallbacks_total",
        "cost_usd_total",
    ];
    for sign in signs {
        eventually(sign, async || gateway.metric(sign).await > 0.0).await;
    }
    assert_eq!(gateway.get("/admin/status").await.json()["simulated"], true);
    gateway.stop().await;
    assert!(provider.count() == 0 && !home.path("data").exists());
}

#[tokio::test]
async fn health_exits_0_only_while_the_gateway_serves() {
    let ((gateway, _provider), (_port, dead)) = (start("").await, reserved_port());
    gateway.home.run(&["health", "--listen", &gateway.address.to_string()]).await.exits(0);
    assert_has(&gateway.home.run(&["--listen", &dead.to_string(), "health"]).await.exits(1).err, &["nothing answers"]);
}

#[tokio::test]
async fn every_command_has_help_with_examples_and_completions() {
    let (home, _provider) = home("").await;
    assert_has(&home.run(&["--help"]).await.exits(0).out, &COMMANDS);
    for command in COMMANDS {
        assert_has(&home.run(&[command, "--help"]).await.exits(0).out, &["Examples:", &format!("outrigger {command}")]);
    }
    for shell in ["bash", "zsh", "fish"] {
        assert_has(&home.run(&["completions", shell]).await.exits(0).out, &[&COMMANDS[..], &["data-dir"]].concat());
    }
    assert_has(&home.run(&["--version"]).await.exits(0).out, &[env!("CARGO_PKG_VERSION")]);
    assert_has(&home.run(&["chek"]).await.exits(2).err, &["check"]);
}

#[tokio::test]
async fn check_names_a_file_that_notepad_saved_as_txt() {
    let home = Home::new("http://127.0.0.1:1/v1", "");
    std::fs::rename(home.path("outrigger.toml"), home.path("outrigger.toml.txt")).unwrap();
    let ran = home.run(&["check", "--offline", "--upstream", "http://127.0.0.1:1/v1"]).await;
    assert_has(&(ran.out + &ran.err), &["outrigger.toml.txt"]);
}
