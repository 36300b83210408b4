//! Conversations that are too long. What is worth keeping is tested beside the compressor's code.

use crate::harness::*;

const INSTRUCTIONS: &str = "Completion in one sentence.";
const QUESTION: &str = "Which fuse protects the pump?";
const CAP: &str = "[context]\nmax_input_tokens = 2000";

/// About 14 tokens for each paragraph, no two alike.
fn prose(topic: &str, paragraphs: usize) -> String {
    let paragraph = |at| format!("Section {at} of {topic} says that valve {} opens slowly.", at * 7);
    (0..paragraphs).map(paragraph).collect::<Vec<_>>().join("\n\n")
}

/// A question, two calls at once, their results and an answer.
fn exchange(dialect: Dialect, at: usize, result: &str) -> Vec<Value> {
    let ids = [format!("call_{at}a"), format!("call_{at}b")];
    let each = |make: &dyn Fn(&String) -> Value| ids.iter().map(make).collect::<Vec<_>>();
    let work = match dialect {
        Chat => {
            let calls =
                each(&|id| json!({"id": id, "type": "function", "function": {"name": "read", "arguments": "{}"}}));
            let results = each(&|id| json!({"role": "tool", "tool_call_id": id, "content": result}));
            [vec![json!({"role": "assistant", "content": null, "tool_calls": calls})], results].concat()
        }
        Responses => [
            vec![
                json!({"type": "reasoning", "id": format!("rs_{at}"), "encrypted_content": "c2lnbmVk", "summary": []}),
            ],
            each(&|id| json!({"type": "function_call", "call_id": id, "name": "read", "arguments": "{}"})),
            each(&|id| json!({"type": "function_call_output", "call_id": id, "output": result})),
        ]
        .concat(),
        Anthropic => {
            let thinking = json!({"type": "thinking", "thinking": "", "signature": "c2lnbmVk"});
            let calls = each(&|id| json!({"type": "tool_use", "id": id, "name": "read", "input": {}}));
            let results = each(&|id| json!({"type": "tool_result", "tool_use_id": id, "content": result}));
            let blocks = [vec![thinking], calls].concat();
            vec![json!({"role": "assistant", "content": blocks}), json!({"role": "user", "content": results})]
        }
    };
    let answer = json!({"role": "assistant", "content": prose(&format!("answer {at}"), 3)});
    [vec![user(&format!("Read chapter {at}."))], work, vec![answer]].concat()
}

/// About 250 tokens for each exchange.
fn history(dialect: Dialect, exchanges: usize) -> Vec<Value> {
    (0..exchanges).flat_map(|at| exchange(dialect, at, &prose(&format!("chapter {at}"), 5))).collect()
}

fn ask(gateway: &Gateway, dialect: Dialect, history: Vec<Value>) -> Outgoing {
    let (request, turns) = (gateway.ask(dialect), history.into_iter().chain([user(QUESTION)]));
    match dialect {
        Chat => request.turns([json!({"role": "system", "content": INSTRUCTIONS})].into_iter().chain(turns)),
        Responses => request.turns(turns).with(json!({"instructions": INSTRUCTIONS})),
        Anthropic => request.turns(turns).with(json!({"system": INSTRUCTIONS})),
    }
}

fn long(gateway: &Gateway, dialect: Dialect) -> Outgoing {
    ask(gateway, dialect, history(dialect, 40))
}

fn turns(seen: &Seen) -> Vec<&Value> {
    items(&seen.json["messages"]).chain(items(&seen.json["input"])).collect()
}

/// Checks what a provider would: each call has its result, and each result its call.
#[track_caller]
fn assert_sound(seen: &Seen) {
    let (mut calls, mut results) = (Vec::new(), Vec::new());
    for turn in turns(seen) {
        for part in [turn].into_iter().chain(items(&turn["content"])).chain(items(&turn["tool_calls"])) {
            match part["type"].as_str().or(part["role"].as_str()).unwrap() {
                "function" | "tool_use" => calls.push(&part["id"]),
                "function_call" => calls.push(&part["call_id"]),
                "tool" => results.push(&part["tool_call_id"]),
                "tool_result" => results.push(&part["tool_use_id"]),
                "function_call_output" => results.push(&part["call_id"]),
                _ => {}
            }
        }
    }
    assert!(calls == results && calls.len() % 2 == 0, "{calls:?} and {results:?}");
    assert_has(seen.text(), &[INSTRUCTIONS, QUESTION, "omitted"]);
}

type Refuse = fn(&Seen, usize) -> Reply;

/// A provider with a window of 4,000 and a tokenizer of its own, which counts more than the gateway's.
fn with_window(provider: &Provider, refuse: Refuse) {
    provider.always(move |seen| match seen.body.len() / 3 {
        tokens if tokens > 4000 => refuse(seen, tokens),
        _ => seen.usual_reply(),
    });
}

fn worded(message: &str) -> Reply {
    Reply::json(400, &json!({"error": {"message": message}}))
}

fn overflow(seen: &Seen, tokens: usize) -> Reply {
    Reply::json(400, &seen.dialect.overflow(tokens, 4000))
}

#[tokio::test]
async fn a_conversation_is_fitted_to_a_cap_with_its_calls_paired() {
    let (gateway, provider) = start(CAP).await;
    for (dialect, stream) in FORMS {
        let received = long(&gateway, dialect).streamed(stream).await.ok();
        assert!(
            received.number("x-outrigger-tokens-before") > 8000 && received.number("x-outrigger-tokens-after") <= 2000
        );
        assert_sound(&provider.last());
        assert!(provider.last().body.len() < 12_000);

        let short = ask(&gateway, dialect, history(dialect, 4));
        assert_eq!(short.clone().await.ok().header("x-outrigger-tokens-before"), "");
        assert_eq!(provider.last().body, short.bytes());
    }
    assert!(gateway.metric("context_tokens_saved_total model=m").await > 6.0 * 6000.0);
}

#[tokio::test]
async fn the_lowest_of_the_limits_holds() {
    let limits = "[context]\nmax_input_tokens = 6000\n[models.small]\ncontext_window = 4000\n\
        [agents.thrifty]\nmax_input_tokens = 1000";
    let (gateway, _provider) = start(limits).await;
    let small = || long(&gateway, Chat).model("small");
    for (request, most) in [
        (long(&gateway, Chat), 6000),
        (small().with(json!({"max_tokens": 2000})), 2000),
        (small().agent("thrifty"), 1000),
    ] {
        assert!(request.await.number("x-outrigger-tokens-after") <= most);
    }
}

#[tokio::test]
async fn a_window_is_learned_from_each_providers_refusal() {
    let (gateway, provider) = start("").await;
    let wordings: [(Dialect, Refuse); 8] = [
        (Chat, overflow),
        (Responses, overflow),
        (Anthropic, overflow),
        (Chat, |_, _| worded("maximum context length is 4000 tokens; your prompt contains at least 4001 input tokens")),
        (Chat, |_, _| worded("the input length exceeds the context length")),
        (Chat, |_, tokens| {
            let error = json!({"type": "exceed_context_size_error", "n_prompt_tokens": tokens, "n_ctx": 4000});
            Reply::json(400, &json!({"error": error}))
        }),
        (Chat, |_, tokens| {
            let said = format!("The input token count ({tokens}) exceeds the maximum number of tokens allowed (4000).");
            Reply::json(400, &json!([{"error": {"status": "INVALID_ARGUMENT", "message": said}}]))
        }),
        (Responses, |_, tokens| {
            let failed = json!({"type": "response.failed", "response": Responses.overflow(tokens, 4000)});
            stream(Responses.frame(&[json!({"type": "response.created", "response": {}}), failed]))
        }),
    ];
    for (at, (dialect, refuse)) in wordings.into_iter().enumerate() {
        with_window(&provider, refuse);
        let request = long(&gateway, dialect).model(&format!("m{at}")).streamed(true);
        assert!(request.clone().await.ok().attempts() > 1);
        assert_sound(&provider.last());
        assert_eq!(request.await.ok().attempts(), 1, "wording {at} was not remembered");
    }
}

#[tokio::test]
async fn a_learned_window_binds_only_its_own_model_credential_beta_and_route() {
    let (gateway, provider) = start("").await;
    with_window(&provider, overflow);
    let request = long(&gateway, Chat);
    request.clone().await.ok();
    provider.always(Seen::usual_reply);
    for other in [
        request.clone().model("other"),
        request.clone().bearer("other"),
        request.clone().with(json!({"provider": {"only": ["large"]}})),
        request.clone().header("x-relay-route", "large"),
        request.header("anthropic-beta", "context-1m"),
    ] {
        other.clone().await.ok();
        assert_eq!(provider.last().body, other.bytes());
    }
}

#[tokio::test]
async fn an_overflow_is_handed_over_where_fitting_is_not_wanted_or_not_possible() {
    let (gateway, provider) = start("").await;
    with_window(&provider, overflow);
    let claude_code = long(&gateway, Anthropic).header("user-agent", "claude-cli/2.1.0 (external, cli)");
    let requests = [
        long(&gateway, Chat).header("x-outrigger-context", "off"),
        claude_code.clone(),
        long(&gateway, Responses).with(json!({"previous_response_id": "resp_1"})),
        gateway
            .chat()
            .with(json!({"tools": [{"type": "function", "function": {"name": "f", "description": prose("f", 600)}}]})),
    ];
    for request in requests {
        let received = request.clone().await;
        assert_eq!((received.status, received.attempts()), (400, 1));
        assert_eq!(received.json(), received.dialect.overflow(request.bytes().len() / 3, 4000));
    }
    claude_code.header("x-outrigger-context", "fit").await.ok();
}

#[tokio::test]
async fn what_must_survive_and_does_not_fit_a_set_limit_is_refused() {
    let (gateway, provider) = start(CAP).await;
    for dialect in Dialect::ALL {
        let received =
            gateway.ask(dialect).with(json!({"tools": [{"name": "f", "description": prose("f", 600)}]})).await;
        assert_eq!(received.error(), "400 context_length_exceeded");
        assert_has(received.text(), &["max_input_tokens"]);
    }
    assert_eq!(provider.count(), 0);
}

#[tokio::test]
async fn an_output_limit_that_fills_the_window_is_lowered() {
    let (gateway, provider) = start("[models.m]\ncontext_window = 4000").await;
    let received = gateway.ask(Anthropic).with(json!({"max_tokens": 32_000})).await.ok();
    assert!((3000..4000).contains(&received.number("x-outrigger-max-tokens")));
    assert_eq!(provider.last().json["max_tokens"], received.number("x-outrigger-max-tokens"));
}

#[tokio::test]
async fn a_huge_tool_result_is_shortened_and_marked_with_the_size_of_the_gap() {
    let (gateway, provider) = start(CAP).await;
    for dialect in Dialect::ALL {
        let mut history = exchange(dialect, 0, &prose("the log", 4000));
        history[0] = user(QUESTION);
        history.pop();
        let request = ask(&gateway, dialect, Vec::new()).turns(history).with(json!({"user": INSTRUCTIONS}));
        assert!(request.await.ok().number("x-outrigger-tokens-after") <= 2000);
        let seen = provider.last();
        assert_sound(&seen);
        assert_has(seen.text(), &["call_0a", "call_0b", "of the log says"]);
        let (before, after) = seen.text().split_once("omitted").unwrap();
        let mark = [before.rsplit('[').next().unwrap(), after.split(']').next().unwrap()].concat();
        assert!(mark.len() < 200 && mark.contains(|character: char| character.is_ascii_digit()), "{mark}");
    }
}

#[tokio::test]
async fn images_are_not_counted_as_text_and_odd_content_is_no_obstacle() {
    let (gateway, provider) = start("[context]\nmax_input_tokens = 8000").await;
    let data = "iVBORw0KGgo+/9Qz".repeat(20_000);
    let url = format!("data:image/png;base64,{data}");
    let images = [
        (Chat, json!({"type": "image_url", "image_url": {"url": url}})),
        (Responses, json!({"type": "input_image", "image_url": url})),
        (Anthropic, json!({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}})),
    ];
    for (dialect, image) in images {
        let odd = vec![
            json!({"role": "user", "content": [image, {"type": "not_yet_invented"}]}),
            json!({"role": "assistant", "content": null}),
            json!({"role": "user", "content": []}),
            json!({"role": "assistant"}),
        ];
        let request = ask(&gateway, dialect, odd.clone());
        request.clone().await.ok();
        assert!(provider.last().body == request.bytes(), "{dialect:?}");
        ask(&gateway, dialect, [odd, history(dialect, 40)].concat()).await.ok();
        assert_sound(&provider.last());
    }
}

#[tokio::test]
async fn signed_thinking_is_never_left_bound_to_an_edited_history() {
    let (gateway, provider) = start(CAP).await;
    let mut history = history(Anthropic, 40);
    history.extend(exchange(Anthropic, 40, "Short.").into_iter().take(3));
    let request = gateway.ask(Anthropic).turns(history).header("anthropic-beta", "theirs");
    let thinking = request.clone().with(json!({"thinking": {"type": "adaptive"}}));
    thinking.clone().await.ok();
    let seen = provider.last();
    assert_eq!(seen.json["thinking"]["block_binding"]["prefix_mismatch_behavior"], "drop_block");
    assert_has(seen.header("anthropic-beta"), &["theirs,", "thinking-binding-controls"]);
    assert_has(seen.text(), &[r#"{"type":"thinking","thinking":"","signature":"c2lnbmVk"}"#]);

    // A relay that does not know that option gets no thinking blocks instead.
    provider
        .then(Reply::json(400, &Anthropic.error(400, "", "thinking.block_binding: Extra inputs are not permitted")));
    for request in [thinking, request] {
        request.await.ok();
        assert_lacks(provider.last().text(), &["signature", "block_binding"]);
        assert_eq!(provider.last().header("anthropic-beta"), "theirs");
    }
}

#[tokio::test]
async fn a_growing_conversation_keeps_its_prefix_across_turns_and_restarts() {
    let (mut gateway, provider) = start("[context]\nmax_input_tokens = 6000").await;
    for exchanges in 30..50 {
        ask(&gateway, Chat, history(Chat, exchanges)).await.ok();
    }
    let seen = provider.seen();
    let shared =
        |pair: &[std::sync::Arc<Seen>]| pair[0].body.iter().zip(&pair[1].body).take_while(|(a, b)| a == b).count();
    let (repeated, sent): (usize, usize) =
        (seen.windows(2).map(shared).sum(), seen[1..].iter().map(|seen| seen.body.len()).sum());
    assert!(repeated * 10 >= sent * 6, "{repeated} of {sent} bytes repeat the request before");

    gateway.restart().await;
    ask(&gateway, Chat, history(Chat, 49)).await.ok();
    assert_eq!(provider.last().body, seen[19].body);
}

#[tokio::test]
async fn summaries_are_paid_for_once_for_each_caller_and_a_failure_falls_back_to_the_digest() {
    let (gateway, provider) = start(&format!("concurrency = 1\n{CAP}\nsummary_model = 'cheap'")).await;
    provider.always(|seen| match (seen.json["model"] == "cheap", seen.header("authorization")) {
        (true, "Bearer unlucky") => refusal(400, "invalid_value"),
        (true, _) => seen.reply(&saying("They read some chapters.")),
        (false, _) => seen.usual_reply(),
    });
    for dialect in Dialect::ALL {
        let request = long(&gateway, dialect).bearer(dialect.path());
        assert!(request.clone().await.ok().attempts() > 1);
        let seen = provider.last();
        assert_sound(&seen);
        assert!(turns(&seen).iter().any(|turn| turn["role"] == "user" && turn.to_string().contains("They read some")));
        assert_eq!((request.await.ok().attempts(), &provider.last().body), (1, &seen.body));
    }
    let summaries = provider.seen().iter().filter(|seen| seen.json["model"] == "cheap").count();
    assert_eq!(gateway.usage("model", "cheap").await["requests"], summaries);

    long(&gateway, Chat).bearer("unlucky").await.ok();
    assert_sound(&provider.last());
    assert_lacks(provider.last().text(), &["They read some"]);
}

#[tokio::test]
async fn a_long_message_is_split_with_overlap_and_tags_and_loses_nothing() {
    let (gateway, provider) =
        start("[models.m]\nmax_message_tokens = 500\nchunk_overlap = 50\nchunk_tags = true").await;
    let manual = prose("the manual", 200);
    gateway.chat().turns([json!({"role": "system", "content": manual}), user(QUESTION)]).await.ok();
    let seen = provider.last();
    let turns = turns(&seen);
    let (question, chunks) = turns.split_last().unwrap();
    assert_eq!(
        (*question, &seen.json["mcp_chunked"], &seen.json["mcp_overlap"]),
        (&user(QUESTION), &json!(true), &json!(50))
    );
    assert!(chunks.iter().all(|chunk| chunk["role"] == "system" && chunk["mcp_chunk_id"].is_string()));
    let texts: Vec<_> = chunks.iter().map(|chunk| chunk["content"].as_str().unwrap()).collect();
    assert!(texts.iter().all(|text| text.len() < 2500));
    assert!(manual.split("\n\n").all(|paragraph| texts.iter().any(|text| text.contains(paragraph))));
    assert!(texts.concat().len() > manual.len() + 50 * (texts.len() - 1), "the chunks do not overlap");
}

#[tokio::test]
async fn a_relays_413_teaches_the_limit_on_one_message() {
    let (gateway, provider) = start("").await;
    provider.always(|seen| match turns(seen).iter().any(|turn| turn.to_string().len() > 5000) {
        true => Reply::json(413, &Chat.error(413, "chunk_too_large", "A chunk exceeds 1K tokens")),
        false => seen.usual_reply(),
    });
    for attempts in [2, 1] {
        assert_eq!(ask(&gateway, Chat, vec![user(&prose("the manual", 200))]).await.ok().attempts(), attempts);
        assert_has(provider.last().text(), &["Section 0 ", "Section 100 ", "Section 199 "]);
    }
}

#[tokio::test]
async fn map_reduce_reads_the_whole_document_and_sums_the_usage() {
    let (gateway, provider) = start("[models.m]\ncontext_window = 3000").await;
    provider.always(|seen| match seen.text() {
        text if text.contains("It is fuse F7") => seen.reply(&saying("Fuse F7.")),
        text if text.contains("F7 guards it") => seen.reply(&saying("It is fuse F7.")),
        _ => seen.reply(&saying("nothing relevant")),
    });
    let document = format!("{}\n\nF7 guards it.\n\n{}", prose("part one", 300), prose("part two", 300));
    for (dialect, stream) in FORMS {
        let before = provider.count();
        let request = gateway.ask(dialect).turns([user(&format!("{document}\n\n{QUESTION}"))]).streamed(stream);
        let request = request.with(json!({"stream_options": {"include_usage": true}}));
        let received = request.header("x-outrigger-context", "map-reduce").await;
        let calls = &provider.seen()[before..];
        assert_eq!(
            (received.said().as_str(), received.usage()),
            ("Fuse F7.", [100, 20].map(|each| each * calls.len() as u64))
        );
        assert!(calls.iter().all(|call| call.body.len() < 12_000 && call.text().contains(QUESTION)), "{dialect:?}");
        assert!(document.split("\n\n").all(|paragraph| calls.iter().any(|call| call.text().contains(paragraph))));
    }

    provider.always(|_| refusal(400, "a_part_was_refused"));
    let request = gateway.chat().turns([user(&format!("{document}\n\n{QUESTION}"))]);
    assert_eq!(request.header("x-outrigger-context", "map-reduce").await.error(), "400 a_part_was_refused");
}

#[tokio::test]
async fn a_fallback_is_fitted_to_its_own_window() {
    let (gateway, provider) = start("[models.m]\nfallbacks = ['small']\n[models.small]\ncontext_window = 2000").await;
    provider.then(refusal(429, "insufficient_quota"));
    let request = long(&gateway, Chat);
    assert!(request.clone().await.ok().number("x-outrigger-tokens-after") < 2000);
    assert_eq!((&provider.seen()[0].body, &provider.last().json["model"]), (&request.bytes(), &json!("small")));
}

/// About 8,000 tokens, one of them the answer to `QUESTION`.
fn manual() -> String {
    format!("{}\n\nFuse F7 protects the pump.\n\n{}", prose("part one", 300), prose("part two", 300))
}

#[tokio::test]
async fn a_request_that_cannot_be_counted_teaches_no_size() {
    let (gateway, provider) = start("").await;
    let pdf = json!({"role": "user", "content": [{"type": "file", "file": {"file_id": "file-1"}}]});
    let refusals =
        [worded("the input length exceeds the context length"), Reply::json(400, &Chat.overflow(45_000, 30_000))];
    for refusal in refusals {
        provider.then(refusal);
        ask(&gateway, Chat, [vec![pdf.clone()], history(Chat, 40)].concat()).await.ok();
        assert_has(provider.last().text(), &["file-1", "omitted"]);
        let ordinary = ask(&gateway, Chat, history(Chat, 90));
        ordinary.clone().await.ok();
        assert!(provider.last().body == ordinary.bytes());
    }
}

#[tokio::test]
async fn an_error_that_quotes_the_request_is_no_overflow() {
    let (gateway, provider) = start("").await;
    let pasted = "Why do I get: maximum context length is 4096 tokens?";
    provider.then(worded(&format!("Flagged input: '{pasted}'")));
    let received = ask(&gateway, Chat, [history(Chat, 40), vec![user(pasted)]].concat()).await;
    assert_eq!((received.status, received.attempts()), (400, 1));
    long(&gateway, Chat).await.ok();
    assert!(provider.last().body == long(&gateway, Chat).bytes());
}

#[tokio::test]
async fn a_window_is_kept_only_once_it_has_worked_and_ends_when_it_proves_false() {
    let (gateway, provider) = start("").await;
    let is_cut = async |request: Outgoing| !request.await.ok().header("x-outrigger-tokens-after").is_empty();
    let too_long = || Reply::json(400, &Chat.overflow(10_000, 4000));
    provider.then(too_long()).then(refusal(400, "invalid_value"));
    assert_eq!(long(&gateway, Chat).await.status, 400);
    assert!(!is_cut(long(&gateway, Chat)).await);

    provider.then(too_long());
    let mut cuts = Vec::new();
    for _ in 0..12 {
        cuts.push(is_cut(long(&gateway, Chat)).await);
    }
    assert_eq!(cuts, [[true; 9].as_slice(), &[false; 3]].concat());

    provider.then(too_long());
    assert!(is_cut(long(&gateway, Chat)).await);
    assert!(!is_cut(long(&gateway, Chat).header("x-outrigger-context", "off")).await);
    assert!(!is_cut(long(&gateway, Chat)).await);
}

#[tokio::test]
async fn a_job_on_a_whole_document_gets_the_overflow_and_a_hint() {
    let (gateway, provider) = start("").await;
    with_window(&provider, overflow);
    let (manual, said) = (manual(), |role: &str, text: &str| json!({"role": role, "content": text}));
    for (dialect, stream) in FORMS {
        // Even where the window is known.
        long(&gateway, dialect).await.ok();
        let request = gateway.ask(dialect).streamed(stream);
        let job = request.clone().turns([user(&format!("Can you translate this?\n\n{manual}\n\n{QUESTION}"))]);
        let received = job.clone().await;
        assert_eq!((received.status, received.attempts()), (400, 1));
        assert_has(
            received.text(),
            &[dialect.overflow(provider.last().body.len() / 3, 4000)["error"]["message"].as_str().unwrap()],
        );
        assert_has(received.text(), &["map-reduce"]);
        job.header("x-outrigger-context", "fit").await.ok();
    }
    for place in [vec![said("system", &manual)], vec![user(&manual)], vec![user(&manual), said("assistant", "Got it.")]]
    {
        let asking = |question: &str| gateway.chat().turns([place.clone(), vec![user(question)]].concat());
        for job in ["能把它翻译一下吗？", "What is this about?", "List all valves.", "Käännä tämä.", "Who is Ada?"]
        {
            assert_eq!(asking(job).await.error(), "400 context_length_exceeded", "{job}");
        }
        asking(QUESTION).await.ok();
        assert_has(provider.last().text(), &["Fuse F7", "Only excerpts are shown", "% of this text"]);
    }
}

#[tokio::test]
async fn the_history_gives_way_to_a_document_that_is_needed_whole() {
    let (gateway, provider) = start(CAP).await;
    let job = user(&format!("Translate this.\n\n{}", prose("the lease", 110)));
    gateway.chat().turns([history(Chat, 40), vec![job.clone()]].concat()).await.ok();
    assert_has(provider.last().text(), &[&job["content"].to_string()[1..], "omitted"]);

    let received = gateway.chat().turns([user(&format!("Translate this.\n\n{}", manual()))]).await;
    assert_eq!((received.error().as_str(), provider.count()), ("400 context_length_exceeded", 1));
    assert_has(received.text(), &["max_input_tokens", "map-reduce"]);
}

#[tokio::test]
async fn input_that_fits_is_never_cut_for_the_output_limit() {
    let (gateway, provider) = start("[models.m]\ncontext_window = 12000").await;
    for most in [4000, 9000, 64_000] {
        let thinking = json!({"type": "enabled", "budget_tokens": most - 1});
        let request = long(&gateway, Anthropic).with(json!({"max_tokens": most, "thinking": thinking}));
        let lowered = request.await.ok().number("x-outrigger-max-tokens");
        let seen = provider.last();
        assert_eq!(turns(&seen).len(), history(Anthropic, 40).len() + 1);
        assert_lacks(seen.text(), &["omitted"]);
        assert!(seen.json["thinking"]["budget_tokens"].as_u64().unwrap() < lowered, "{lowered}");
    }
}

#[tokio::test]
async fn what_the_gateway_does_not_know_is_kept() {
    let (gateway, provider) = start(CAP).await;
    let block = json!({"type": "profile_update", "text": prose("the rules", 30)});
    for dialect in Dialect::ALL {
        let mut unknown =
            vec![json!({"role": "user", "content": [block]}), json!({"role": "policy", "content": "No refunds."})];
        unknown.extend(
            (dialect == Responses).then(|| json!({"type": "configuration_update", "tools": {"remove": ["drop"]}})),
        );
        let request = ask(&gateway, dialect, [history(dialect, 2), unknown.clone(), history(dialect, 40)].concat());
        assert!(request.await.ok().number("x-outrigger-tokens-after") <= 2000);
        let seen = provider.last();
        assert!(unknown.iter().all(|item| turns(&seen).contains(&item)), "{dialect:?}");
    }
}

/// A provider that takes anything, and reports what `usage` makes of the tokens that it was sent.
fn reporting(provider: &Provider, usage: fn(usize) -> usize) {
    provider.always(move |seen| {
        let mut answer = saying("Done.");
        answer.usage.input = usage(seen.body.len() / 3);
        seen.reply(&answer)
    });
}

#[tokio::test]
async fn truncation_in_silence_is_noticed_and_unlearned() {
    let (gateway, provider) = start("").await;
    for (at, (dialect, stream)) in FORMS.into_iter().enumerate() {
        let asking =
            |exchanges| ask(&gateway, dialect, history(dialect, exchanges)).model(&format!("m{at}")).streamed(stream);
        reporting(&provider, |tokens| tokens.min(4096));
        asking(30).await.ok();
        asking(40).await.ok();
        assert!(asking(50).await.ok().number("x-outrigger-tokens-after") < 4096);
        assert_sound(&provider.last());
        let received = asking(0).turns([user(&format!("Translate this.\n\n{}", manual()))]).await;
        assert_has(received.text(), &["in silence", "map-reduce"]);

        reporting(&provider, |tokens| tokens);
        asking(50).header("x-outrigger-context", "off").await.ok();
        assert_eq!(asking(50).await.ok().header("x-outrigger-tokens-after"), "");
    }
}

#[tokio::test]
async fn usage_that_is_only_wrong_cuts_nothing() {
    let (gateway, provider) = start("").await;
    let is_cached = |tokens| if tokens > 10_000 { 4096 } else { tokens };
    let wrong: [fn(usize) -> usize; 5] = [|_| 0, |_| 100, |_| 4096, |tokens| tokens / 5, is_cached];
    for (at, usage) in wrong.into_iter().enumerate() {
        reporting(&provider, usage);
        let before = provider.count();
        for exchanges in [30, 40, 50, 60, 70] {
            let request = ask(&gateway, Chat, history(Chat, exchanges)).model(&format!("m{at}"));
            request.clone().await.ok();
            assert!(provider.last().body == request.bytes(), "usage {at}");
        }
        assert!(provider.count() - before <= 5 + 2, "usage {at} was probed more than once");
    }
}
