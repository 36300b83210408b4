//! A model's tool calls are checked before the caller runs them.

use crate::harness::*;

const GOOD: &str = r#"{"city":"Oslo","days":3}"#;
const GOOD_CALL: &str = r#"weather {"city":"Oslo","days":3}"#;
const LACKING: &str = r#"{"days":3}"#;

fn ask_with(gateway: &Gateway, dialect: Dialect, schema: Value) -> Outgoing {
    let tool = match dialect {
        Chat => json!({"type": "function", "function": {"name": "weather", "parameters": schema}}),
        Responses => json!({"type": "function", "name": "weather", "parameters": schema}),
        Anthropic => json!({"name": "weather", "input_schema": schema}),
    };
    gateway.ask(dialect).with(json!({"tools": [tool]}))
}

fn ask(gateway: &Gateway, (dialect, stream): (Dialect, bool)) -> Outgoing {
    let properties = json!({"city": {"type": "string"}, "days": {"type": "integer"}});
    let request = ask_with(gateway, dialect, json!({"type": "object", "properties": properties, "required": ["city"]}));
    let options = json!({"stream_options": {"include_usage": true}});
    request.streamed(stream).with(if stream && dialect == Chat { options } else { json!({}) })
}

fn reply((dialect, streamed): (Dialect, bool), answer: &Completion) -> (Reply, String) {
    if streamed {
        let events = events(dialect, answer);
        return (stream(events.clone()), events.concat());
    }
    let document = answer.document(dialect);
    (Reply::json(200, &document), document.to_string())
}

fn weather(arguments: &str) -> Completion {
    calling(&[("weather", arguments)])
}

/// Spacing aside.
fn calls(received: &Received) -> Vec<String> {
    let tidy = |call: &String| {
        let (name, arguments) = call.split_once(' ').unwrap();
        format!("{name} {}", serde_json::from_str::<Value>(arguments).unwrap_or_else(|_| panic!("not JSON: {call}")))
    };
    received.calls().iter().map(tidy).collect()
}

fn chunks(deltas: &[Value]) -> Reply {
    let chunk = |delta: &Value| json!({"choices": [{"index": 0, "delta": delta}]});
    let last = json!({"choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls"}]});
    stream(Chat.frame(&deltas.iter().map(chunk).chain([last]).collect::<Vec<_>>()))
}

#[tokio::test]
async fn a_valid_call_is_untouched() {
    let (gateway, provider) = start("").await;
    for form in FORMS {
        let answer = calling(&[("weather", r#"{ "city" : "\u4e0a海", "extra": 1.0 }"#), ("weather", GOOD)]);
        let (reply, bytes) = reply(form, &Completion { text: "Let me look.".into(), ..answer });
        provider.then(reply);
        let received = ask(&gateway, form).await;
        assert_eq!((received.text(), received.header("x-outrigger-tool-guard")), (&*bytes, ""));
    }
    assert_eq!(gateway.metric("tool_calls_total result=valid").await, 12.0);
}

#[tokio::test]
async fn a_slip_is_repaired_for_free() {
    let (gateway, provider) = start("").await;
    let slips = [
        format!("```json\n{GOOD}\n```"),
        r#"{"city":"Oslo","days":3,}"#.into(),
        "{'city': 'Oslo', 'days': 3}".into(),
        r#"{"city":"Oslo","days":"3"}"#.into(),
        json!(GOOD).to_string(),
    ];
    for form in FORMS {
        // Only a stream can carry arguments that are not JSON in Anthropic's dialect.
        for slip in slips.iter().filter(|slip| form != (Anthropic, false) || slip.contains(r#""3""#)) {
            provider.then(weather(slip));
            let received = ask(&gateway, form).await;
            assert_eq!(calls(&received), [GOOD_CALL], "{form:?} {slip}");
            assert_eq!((received.attempts(), received.usage()), (1, [100, 20]));
            assert_eq!(received.header("x-outrigger-tool-guard"), if form.1 { "" } else { "repaired" });
            if form == (Responses, true) {
                let summary = received.documents().pop().unwrap();
                assert_eq!(
                    format!("weather {}", summary["response"]["output"][0]["arguments"].as_str().unwrap()),
                    received.calls()[0]
                );
            }
        }
    }
}

#[tokio::test]
async fn anything_else_is_asked_again_with_the_reason_and_the_usage_is_summed() {
    let (gateway, provider) = start("concurrency = 1").await;
    let faults = [
        ("weather", LACKING, "city"),
        ("wether", GOOD, "no tool named `wether`"),
        ("weather", r#"{"city":"Os"#, "Problem"),
        ("weather", "<html>502 Bad Gateway</html>", "Problem"),
    ];
    for form in FORMS {
        for (name, arguments, reason) in faults {
            provider.then(calling(&[(name, arguments)])).then(weather(GOOD));
            let received = ask(&gateway, form).await;
            assert_eq!(calls(&received), [GOOD_CALL], "{form:?} {arguments}");
            assert_eq!(received.usage(), [200, 40], "{form:?}");
            assert_eq!(received.header("x-outrigger-tool-guard"), if form.1 { "" } else { "reasked" });
            assert_has(provider.last().text(), &["Hello?", "cannot be run", reason]);
        }
    }
    gateway.until_metric("tokens_total kind=output", 24 * 40).await;
}

#[tokio::test]
async fn only_the_bad_one_of_parallel_calls_is_replaced() {
    let (gateway, provider) = start("").await;
    let rome = r#"{"city":"Rome"}"#;
    for form in FORMS {
        provider.then(Completion { serial: 1, ..calling(&[("weather", LACKING), ("weather", rome)]) });
        provider.then(Completion { serial: 2, ..calling(&[("weather", rome), ("weather", GOOD)]) });
        let received = ask(&gateway, form).await;
        assert_eq!(calls(&received), [GOOD_CALL.to_owned(), format!("weather {rome}")]);
        assert_has(received.text(), &["_1_0", "_1_1"]);
    }
}

#[tokio::test]
async fn the_caller_gets_the_first_answer_if_the_second_try_fails() {
    let (gateway, provider) = start("").await;
    for form in FORMS {
        for second in [reply(form, &weather("{}")).0, reply(form, &saying("Sorry.")).0, refusal(400, "invalid_value")] {
            provider.then(weather(LACKING)).then(second);
            let received = ask(&gateway, form).await.ok();
            assert_eq!(calls(&received), [format!("weather {LACKING}")]);
            assert_eq!(received.header("x-outrigger-tool-guard"), if form.1 { "" } else { "failed" });
        }
    }
    assert_eq!((provider.count(), gateway.metric("tool_calls_total result=failed").await), (36, 18.0));
}

#[tokio::test]
async fn it_never_asks_again_where_that_cannot_help_or_would_repeat_work() {
    let (gateway, provider) = start("").await;
    let mut cases = Vec::new();
    for form in FORMS {
        cases.push((ask(&gateway, form), reply(form, &Completion { cut_short: true, ..weather(r#"{"city":"Os"#) })));
    }
    for stream in [false, true] {
        let stored = ask(&gateway, (Responses, stream)).with(json!({"previous_response_id": "resp_1"}));
        cases.push((stored, reply((Responses, stream), &weather(LACKING))));
    }
    let hosted = [
        (Responses, "output", json!({"type": "web_search_call", "id": "ws_1"}), response_events as fn(&Value) -> _),
        (
            Anthropic,
            "content",
            json!({"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}),
            message_events,
        ),
    ];
    for (dialect, list, search, to_events) in hosted {
        let mut document = weather(LACKING).document(dialect);
        document[list].as_array_mut().unwrap().insert(0, search);
        let events = dialect.frame(&to_events(&document));
        cases.push((ask(&gateway, (dialect, false)), (Reply::json(200, &document), document.to_string())));
        cases.push((ask(&gateway, (dialect, true)), (stream(events.clone()), events.concat())));
    }
    for (at, (request, (reply, bytes))) in cases.into_iter().enumerate() {
        provider.then(reply);
        assert_eq!((request.await.text(), provider.count()), (&*bytes, at + 1));
    }
}

#[tokio::test]
async fn the_guard_can_be_kept_from_asking_or_turned_off() {
    for (mode, slip) in [("repair", GOOD), ("off", r#"{"city":"Oslo","days":"3"}"#)] {
        let (gateway, provider) = start(&format!("[tools]\nguard = '{mode}'")).await;
        for form in FORMS {
            provider.then(calling(&[("weather", r#"{"city":"Oslo","days":"3"}"#), ("weather", LACKING)]));
            assert_eq!(
                calls(&ask(&gateway, form).await),
                [slip, LACKING].map(|arguments| format!("weather {arguments}"))
            );
        }
        assert_eq!(provider.count(), 6);
    }
}

#[tokio::test]
async fn a_schema_that_cannot_be_understood_checks_nothing_and_fetches_nothing() {
    let ((gateway, provider), elsewhere) = (start("").await, Provider::start().await);
    gateway.home.write("schema.json", r#"{"required": ["city"]}"#);
    let schemas = [
        json!({"$ref": elsewhere.url()}),
        json!({"$ref": format!("file://{}", gateway.home.path("schema.json").display())}),
        json!({"$ref": "#"}),
        json!({"type": "a map of some kind"}),
        Value::Null,
    ];
    for schema in schemas {
        provider.then(weather(LACKING));
        let received = ask_with(&gateway, Chat, schema.clone()).await;
        assert_eq!((received.header("x-outrigger-tool-guard"), received.attempts()), ("", 1), "{schema}");
    }
    assert_eq!(elsewhere.count(), 0);

    provider.then(calling(&[("undeclared", r#"{"days":"3",}"#)]));
    assert_eq!(calls(&gateway.chat().await), [r#"undeclared {"days":"3"}"#]);
}

#[tokio::test]
async fn text_flows_while_a_call_is_held_and_keep_alives_fill_the_wait() {
    let (gateway, provider) = start("").await;
    let latch = Latch::default();
    let held = latch.clone();
    provider.always(move |seen| {
        let reply = seen.reply(&Completion { text: "Let me look.".into(), ..weather(r#"{"city":"Oslo","days":3,}"#) });
        let before_the_end = reply.steps.len() - 3;
        reply.held(before_the_end, &held)
    });
    let waiting = Dialect::ALL.map(async |dialect| {
        let keep_alive = if dialect == Anthropic { "event: ping" } else { ": keep-alive" };
        let open = ask(&gateway, (dialect, true)).open().await.until("Let me look.").await.until(keep_alive).await;
        assert_lacks(open.received.text(), &["weather"]);
        open
    });
    let waiting = join_all(waiting).await;
    latch.open();
    for open in waiting {
        let received = open.finish().await;
        assert_eq!((received.said().as_str(), calls(&received)), ("Let me look.", vec![GOOD_CALL.to_owned()]));
    }
}

#[tokio::test]
async fn a_stream_cut_inside_a_call_is_an_error_and_the_call_is_not_closed() {
    let (gateway, provider) = start("").await;
    for dialect in Dialect::ALL {
        let events = events(dialect, &weather(GOOD));
        let half = events.iter().position(|event| event.contains("city")).unwrap();
        provider.then(stream([events[..=half].concat()]).cut());
        let received = ask(&gateway, (dialect, true)).await;
        assert_eq!(received.error(), "200 upstream_bad_response");
        assert_eq!(received.calls(), [r#"weather {"city":"Osl"#]);
    }
}

#[tokio::test]
async fn untidy_fragments_raise_no_false_alarm() {
    let (gateway, provider) = start("").await;
    let part = |members: Value, name: Value, arguments: Value| {
        let function = json!({"name": name, "arguments": arguments});
        json!({"tool_calls": [with(&members, json!({"function": function}))]})
    };
    let [name, none, whole, head, tail] =
        [json!("weather"), Value::Null, json!(GOOD), json!(GOOD[..9]), json!(GOOD[9..])];
    let at = |index: u8, id: &str| json!({"index": index, "id": id});
    let habits = [
        ("no index or id", 2, vec![(json!({}), &name, &whole), (json!({}), &name, &head), (json!({}), &none, &tail)]),
        ("always index 0", 2, vec![(at(0, "a"), &name, &whole), (at(0, "b"), &name, &whole)]),
        ("name repeated", 1, vec![(at(0, "a"), &name, &head), (at(0, "a"), &name, &tail)]),
        ("new id each time", 1, vec![(at(0, "a"), &name, &head), (at(0, "b"), &none, &tail)]),
        ("cumulative", 1, vec![(at(0, "a"), &name, &whole), (at(0, "a"), &name, &whole)]),
        ("name last", 1, vec![(at(1, "a"), &none, &whole), (at(1, ""), &name, &none)]),
        ("interleaved", 2, vec![(at(0, "a"), &name, &head), (at(1, "b"), &name, &whole), (at(0, ""), &none, &tail)]),
        ("empty trailer", 1, vec![(at(0, "a"), &name, &whole), (at(1, ""), &none, &none)]),
    ];
    let mut alarms = Vec::new();
    let passed = async || {
        gateway.metric("tool_calls_total result=valid").await + gateway.metric("tool_calls_total result=repaired").await
    };
    for (habit, calls, parts) in habits {
        let deltas: Vec<_> =
            parts.into_iter().map(|(members, name, text)| part(members, name.clone(), text.clone())).collect();
        let (before, count) = (passed().await, provider.count());
        provider.then(chunks(&deltas));
        ask(&gateway, (Chat, true)).await.ok();
        if (passed().await - before, provider.count()) != (f64::from(calls), count + 1) {
            alarms.push(habit);
        }
    }
    assert_eq!(alarms, [""; 0]);
}

#[tokio::test]
async fn a_call_with_no_arguments_costs_no_second_call() {
    let (gateway, provider) = start("").await;
    for (dialect, stream) in FORMS.into_iter().filter(|form| *form != (Anthropic, false)) {
        provider.then(weather(""));
        ask_with(&gateway, dialect, json!({"type": "object", "properties": {}})).streamed(stream).await.ok();
    }
    assert_eq!((provider.count(), gateway.metric("tool_calls_total result=failed").await), (5, 0.0));
}

#[tokio::test]
async fn a_keyed_stream_is_asked_again_and_replayed_as_corrected() {
    let (gateway, provider) = start("").await;
    let latch = Latch::default();
    provider
        .then(reply((Chat, true), &Completion { text: "Let me look.".into(), ..weather(LACKING) }).0.held(2, &latch));
    provider.then(weather(GOOD));
    let request = ask(&gateway, (Chat, true)).keyed("k");
    let open = request.clone().open().await.until("Let me look.").await;
    latch.open();
    let first = open.finish().await;
    assert_eq!(calls(&first), [GOOD_CALL]);
    assert_eq!(request.await.text(), first.text());
    assert_ne!(provider.seen()[0].header("idempotency-key"), provider.last().header("idempotency-key"));
}

#[tokio::test]
async fn tools_that_have_no_schema_to_check_raise_no_false_alarm() {
    let (gateway, provider) = start("").await;
    let patch = json!({"type": "custom_tool_call", "call_id": "c", "name": "apply_patch", "input": "*** Begin Patch"});
    let patching = with(&weather("").document(Responses), json!({"output": [patch]}));
    let cases = [
        (Anthropic, json!({"type": "bash_20250124", "name": "bash"}), calling(&[("bash", "{}")]).document(Anthropic)),
        (Responses, json!({"type": "custom", "name": "apply_patch"}), patching),
        (Responses, json!({"type": "namespace", "name": "files", "tools": []}), weather(GOOD).document(Responses)),
        (Chat, json!({"type": "function", "function": {"name": "weather"}}), weather(LACKING).document(Chat)),
    ];
    for (dialect, tool, answer) in cases {
        provider.then(Reply::json(200, &answer));
        let received = gateway.ask(dialect).with(json!({"tools": [tool]})).await;
        assert_eq!((received.json(), received.attempts()), (answer, 1));
    }
}

#[tokio::test]
async fn a_correction_is_taken_only_where_it_is_plainly_the_same_call() {
    let (gateway, provider) = start("").await;
    let schema = json!({"type": "object", "required": ["to", "amount"]});
    let (rent, reworded) = (r#"{"to":"A","amount":5,"note":"rent"}"#, r#"{"to":"a","amount":5,"note":"The rent"}"#);
    let (to_b, to_c) = (r#"{"to":"B"}"#, r#"{"to":"C"}"#);
    let (b, more_b, c) = (r#"{"to":"B","amount":7}"#, r#"{"to":"B","amount":9}"#, r#"{"to":"C","amount":7}"#);
    // The first answer, the second, and what the caller gets if that is not the first.
    let cases: [(&[&str], &[&str], &[&str]); 11] = [
        (&[rent, to_b], &[reworded, b], &[rent, b]),
        (&[to_b, rent], &[c, b, b, rent], &[b, rent]),
        (&[to_b, to_c], &[c, b], &[b, c]),
        (&[rent, to_b], &[reworded], &[]),
        (&[rent, "{}"], &[reworded], &[]),
        (&[rent, r#"{"amount":5,"note":"The rent"}"#], &[reworded], &[]),
        (&[b, to_b], &[more_b], &[]),
        (&[to_b], &[c], &[]),
        (&[to_b], &[b, more_b], &[]),
        (&[to_b, to_b], &[b, b], &[]),
        (&[to_b, to_c], &[b, more_b], &[]),
    ];
    let answer = |all: &[&str]| calling(&all.iter().map(|arguments| ("weather", *arguments)).collect::<Vec<_>>());
    for (dialect, stream) in FORMS {
        for (first, second, mended) in cases {
            provider.then(answer(first)).then(answer(second));
            let received = ask_with(&gateway, dialect, schema.clone()).streamed(stream).await;
            let expected = if mended.is_empty() { first } else { mended };
            let expected: Vec<_> = expected.iter().map(|arguments| format!("weather {arguments}")).collect();
            assert_eq!(calls(&received), expected, "{dialect:?} {first:?} {second:?}");
        }
    }
}

#[tokio::test]
async fn a_call_never_becomes_a_call_of_another_tool() {
    let (gateway, provider) = start("").await;
    let tools = ["archive", "delete"].map(|name| json!({"name": name, "input_schema": {"required": ["city"]}}));
    for (name, arguments, attempts) in [("archive", LACKING, 2), ("archvie", GOOD, 2), ("move", GOOD, 1)] {
        provider.then(calling(&[(name, arguments)])).always(|seen| seen.reply(&calling(&[("delete", GOOD)])));
        let received = gateway.ask(Anthropic).with(json!({"tools": tools})).await;
        assert_eq!((calls(&received), received.attempts()), (vec![format!("{name} {arguments}")], attempts));
    }
}

#[tokio::test]
async fn where_tools_may_have_changed_only_syntax_is_checked() {
    let (gateway, provider) = start("").await;
    let quoted = r#"{"days":"3"}"#;
    for form in FORMS {
        let change = match form.0 {
            Chat => json!({"role": "system", "content": [{"type": "not_yet_invented"}]}),
            Responses => json!({"type": "configuration_update", "tools": {"replace": []}}),
            Anthropic => json!({"role": "system", "content": [{"type": "tool_addition"}]}),
        };
        let slip = if form == (Anthropic, false) { quoted } else { r#"{"days":"3",}"# };
        provider.then(calling(&[("weather", slip), ("wether", GOOD)]));
        let received = ask(&gateway, form).turns([user("Hello?"), change]).await;
        assert_eq!(calls(&received), [format!("weather {quoted}"), format!("wether {GOOD}")]);
    }
    assert_eq!(provider.count(), 6);
}

#[tokio::test]
async fn nothing_is_asked_again_where_the_provider_may_act() {
    let (gateway, provider) = start("").await;
    let mut cases = Vec::new();
    for (dialect, list, to_events) in
        [(Responses, "output", response_events as fn(&Value) -> _), (Anthropic, "content", message_events)]
    {
        let mut document = weather(LACKING).document(dialect);
        document[list].as_array_mut().unwrap().insert(0, json!({"type": "not_yet_invented", "id": "x"}));
        cases.push((ask(&gateway, (dialect, false)), Reply::json(200, &document)));
        cases.push((ask(&gateway, (dialect, true)), stream(dialect.frame(&to_events(&document)))));
    }
    let mut document = weather(LACKING).document(Chat);
    let (message, ran) = (document["choices"][0]["message"].clone(), json!({"executed_tools": [{"type": "python"}]}));
    document["choices"][0]["message"] = with(&message, ran.clone());
    cases.push((ask(&gateway, (Chat, false)), Reply::json(200, &document)));
    cases.push((ask(&gateway, (Chat, true)), chunks(&[ran, message])));
    let tool = json!({"type": "function", "name": "weather", "parameters": {"required": ["city"]}});
    for (dialect, members) in [
        (Responses, json!({"tools": [tool, {"type": "mcp", "server_label": "bank"}]})),
        (Anthropic, json!({"mcp_servers": [{"name": "bank"}]})),
        (Anthropic, json!({"thread": {"type": "create"}})),
    ] {
        cases.push((ask(&gateway, (dialect, false)).with(members), reply((dialect, false), &weather(LACKING)).0));
    }
    for (at, (request, reply)) in cases.into_iter().enumerate() {
        provider.then(reply);
        request.await.ok();
        assert_eq!(provider.count(), at + 1);
    }
}

#[tokio::test]
async fn a_repair_never_overwrites_another_call_with_the_same_id() {
    let (gateway, provider) = start("").await;
    let mut document = calling(&[("weather", GOOD), ("weather", r#"{"city":"Rome",}"#)]).document(Responses);
    document["output"][1]["call_id"] = document["output"][0]["call_id"].clone();
    let events = Responses.frame(&response_events(&document));
    provider.then(stream(events.clone()));
    assert_eq!(ask(&gateway, (Responses, true)).await.text().replace(": keep-alive\n", ""), events.concat());
}
