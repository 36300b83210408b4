//! What must hold of each parser, whatever it is given.
#![expect(clippy::unwrap_used, reason = "a panic is how a fuzz target reports a fault")]

use std::time::Instant;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use serde_json::{Value, json};

use crate::compress::{self, Fit, Indexes, Options};
use crate::conversation::tokens;
use crate::dialect::codec::testing::{profile, translate_reply, translate_request};
use crate::dialect::{
    self, ANTHROPIC, Api, CHAT, Chunking, Dialect, Endpoint, EventTemplate, Payload, Progress, RESPONSES, Signal,
    Thinking, codec, fault, sse, tools,
};
use crate::headers::{CREDENTIALS, bare_key};
use crate::json::{self, Node, Splice};
use crate::layers::access::options;
use crate::schema::{self, Schema, Verdict};

pub type Target = fn(&[u8]);

/// Each has a folder of its name in `fuzz/seeds`.
pub const TARGETS: [(&str, Target); 7] = [
    ("sse", sse),
    ("json", json),
    ("repair", repair),
    ("headers", headers),
    ("context", context),
    ("request", request),
    ("reply", reply),
];

const DIALECTS: [&dyn Dialect; 3] = [CHAT, RESPONSES, ANTHROPIC];

/// A request is refused, or becomes JSON that its new dialect's reader takes.
fn request(input: &[u8]) {
    let is_valid = json::is_valid(input);
    assert!(json::is_valid(&codec::without_seals(input)) || !is_valid);
    for (caller, upstream) in Api::ALL.into_iter().flat_map(|caller| Api::ALL.map(|upstream| (caller, upstream))) {
        if let Ok((translated, ..)) = translate_request(caller, &profile(upstream, "claude-4"), input)
            && is_valid
        {
            assert!(json::is_valid(&translated));
            assert!(translate_request(upstream, &profile(Api::Responses, "m"), &translated).is_ok());
        }
    }
}

/// A reply is refused, or becomes a whole one in the caller's dialect.
fn reply(input: &[u8]) {
    let (_, plan, _) =
        translate_request(Api::Messages, &profile(Api::Chat, "m"), br#"{"tools":[{"name":"f"}]}"#).unwrap();
    let is_valid = json::is_valid(input)
        || (!Node::new(input).is_object()
            && sse::events(input)
                .all(|event| json::is_valid(&event.data) || event.data.ends_with(b" [DONE]") && event.data.len() == 7));
    for (caller, upstream) in Api::ALL.into_iter().flat_map(|caller| Api::ALL.map(|upstream| (caller, upstream))) {
        if let Ok(stream) = translate_reply(upstream, caller, plan.clone(), true, input)
            && is_valid
        {
            assert!(json::is_valid(&translate_reply(caller, caller, plan.clone(), false, &stream).unwrap()));
        }
    }
}

/// However a stream is cut, no byte is lost and the events are the same. Its tool calls can be rewritten.
fn sse(input: &[u8]) {
    let Some((&step, stream)) = input.split_first() else { return };
    let mut framer = sse::Framer::default();
    let pieces = stream.chunks(usize::from(step % 64) + 1);
    let mut runs: Vec<_> = pieces.map(|piece| framer.push(Bytes::copy_from_slice(piece))).collect();
    runs.push(framer.take_partial());
    assert_eq!(runs.concat(), stream);
    let data = |bytes: &[u8]| -> Vec<_> {
        sse::events(bytes).map(|event| event.data.into_owned()).filter(|data| !data.is_empty()).collect()
    };
    assert_eq!(runs.iter().flat_map(|run| data(run)).collect::<Vec<_>>(), data(stream));

    let events: Vec<_> = sse::events(stream).collect();
    let documents: Vec<_> = events.iter().map(|event| Node::new(&event.data)).collect();
    for dialect in DIALECTS {
        let (mut progress, mut splice) = (Progress::default(), Splice::new(stream));
        documents.iter().for_each(|document| _ = dialect.read_event(*document, &mut progress));
        dialect.tool_calls(&documents).calls.iter().for_each(|call| call.arguments.rewrite(&mut splice, "{}"));
        dialect::restate_usage(dialect, &mut splice, &documents, progress.usage.unwrap_or_default());
        splice.finish();
        check_patterns(dialect, &events, stream);
    }
}

/// Events that are skipped for being like the one before would have said the same if they had been read.
fn check_patterns(dialect: &dyn Dialect, events: &[sse::Event], mut rest: &[u8]) {
    let mut progress = Progress::default();
    for event in events {
        let before = progress;
        let signal = dialect.read_event(Node::new(&event.data), &mut progress);
        rest = &rest[event.raw.len()..];
        let is_content = matches!(signal, Signal::Text | Signal::Content);
        let Some(template) = is_content.then(|| EventTemplate::of(dialect, event, before, progress)).flatten() else {
            continue;
        };
        let (mut skipped, mut read) = (progress, progress);
        for alike in sse::events(&rest[..template.skip(rest, &mut skipped)]) {
            assert_eq!(dialect.read_event(Node::new(&alike.data), &mut read), signal);
        }
        assert_eq!(skipped, read);
    }
}

/// A body reads as serde_json reads it, and an edit changes only what it names.
fn json(input: &[u8]) {
    let (payload, fingerprint) = (Payload::scan(Bytes::copy_from_slice(input)), json::fingerprint(input));
    std::hint::black_box((
        payload.rough_tokens(),
        payload.conversation_id(),
        payload.names_stored_state(),
        tools::declared(payload.root()),
    ));
    let edited = [payload.with_model("模型\""), payload.asking_for_usage(), payload.with_max_tokens(7)];
    DIALECTS.into_iter().for_each(|dialect| _ = dialect::read_whole(dialect, dialect::Kind::Chat, input));

    let Ok(mut value @ Value::Object(_)) = serde_json::from_slice(input) else { return };
    assert!(payload.readable && edited.iter().all(|payload| json::is_valid(&payload.bytes)));
    assert_eq!(payload.model.as_deref(), value["model"].as_str().filter(|name| name.len() <= 256));
    assert_eq!(json::fingerprint(&[b" \n", input, b"\t"].concat()), fingerprint);
    let (compact, pretty) = (value.to_string(), format!("{value:#}"));
    assert_eq!(json::fingerprint(compact.as_bytes()), json::fingerprint(pretty.as_bytes()));
    value["model"] = "模型\"".into();
    assert_eq!(serde_json::from_slice::<Value>(&edited[0].bytes).unwrap(), value);

    for dialect in DIALECTS {
        assert!(tools::with_remark(dialect, &payload, "x").is_none_or(|again| json::is_valid(&again.bytes)));
        let Some(transcript) = dialect.transcript(input) else { continue };
        let chunked = transcript
            .chunked(Chunking { max_tokens: 64, overlap: 8, tags: true }, &crate::layers::context::cutter::Compressor);
        assert!(chunked.is_none_or(|bytes| json::is_valid(&bytes)));
        let options =
            Options { budget: 120, keep_recent: 2, indexes: &Indexes::new(0), summaries: None, similarity: None };
        if let Fit::Changed(fitted) = compress::fit(&transcript.conversation, &options) {
            assert!(fitted.tokens_after <= options.budget);
            assert!(json::is_valid(&transcript.rewrite(fitted.items, Thinking::Remove).bytes));
        }
    }
}

/// The first line is a schema and the rest are arguments. What was repaired is valid.
fn repair(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let (schema, arguments) = text.split_once('\n').unwrap_or(("", &text));
    for schema in [None, Some(&Schema::compile(schema.as_bytes()))] {
        if let Verdict::Repaired(repaired) = schema::judge(arguments, schema) {
            assert!(json::is_valid(repaired.as_bytes()));
            assert!(matches!(schema::judge(&repaired, schema), Verdict::Valid));
        }
    }
}

/// A path, the headers of a caller or an upstream, a blank line and an error's body.
fn headers(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let (head, body) = text.split_once("\n\n").unwrap_or((&text, ""));
    let header = |line: &str| {
        let (name, value) = line.split_once(": ")?;
        Some((HeaderName::try_from(name).ok()?, HeaderValue::try_from(value).ok()?))
    };
    let mut headers: HeaderMap = head.lines().filter_map(header).collect();
    crate::pacing::read_announced_limits(&headers);
    assert!(fault::retry_after(&headers, body.as_bytes()).is_none_or(|wait| wait.as_secs() <= 30 * 24 * 3600));
    for status in [StatusCode::OK, StatusCode::BAD_REQUEST, StatusCode::TOO_MANY_REQUESTS] {
        fault::classify(status, &headers, body.as_bytes(), &[]);
    }
    if let Some(Ok(uri)) = head.lines().next().map(str::parse)
        && let Some(endpoint) = Endpoint::parse(&Method::POST, &uri, &headers)
    {
        assert!(!endpoint.path().split('/').any(|segment| segment == ".."));
    }

    headers.values().for_each(|value| _ = bare_key(value));
    assert!(options::agent(&headers, "x-outrigger-agent").ok().flatten().is_none_or(|agent| agent.len() <= 256));
    if let Ok(options) = options::take_options(&mut headers) {
        assert!(options.timeout.is_none_or(|timeout| Instant::now().checked_add(timeout).is_some()));
        assert!(options.idempotency_key.is_none_or(|(_, key)| (1..=4 * 255).contains(&key.len())));
        let is_private = |name: &str| name.starts_with("x-outrigger-") || CREDENTIALS.contains(&name);
        assert!(!headers.keys().any(|name| is_private(name.as_str())));
    }
}

/// The first byte is a budget, the first line a question and the rest a text. What is shrunk or split fits.
fn context(input: &[u8]) {
    let Some((&budget, rest)) = input.split_first() else { return };
    let (budget, text) = (64 + usize::from(budget), String::from_utf8_lossy(rest));
    let (question, text) = text.split_once('\n').unwrap_or(("", &text));
    assert_eq!(tokens::count(text), bpe_openai::o200k_base().count(text));
    match compress::shrink(text, budget, question) {
        Some(shrunk) => assert!(tokens::count(&shrunk) <= budget),
        None => assert!(tokens::count(text) <= budget),
    }
    let pieces = compress::split(text, budget, 16);
    assert!(pieces.iter().all(|piece| tokens::count(piece) <= budget));

    let call = json!([{"id": "1", "function": {"name": "read", "arguments": "{}"}}]);
    let request = json!({"messages": [
        {"role": "user", "content": text},
        {"role": "assistant", "tool_calls": call},
        {"role": "tool", "tool_call_id": "1", "content": text},
        {"role": "user", "content": question},
    ]});
    let request = request.to_string();
    let transcript = CHAT.transcript(request.as_bytes()).unwrap();
    let options =
        Options { budget: budget * 2, keep_recent: 1, indexes: &Indexes::new(0), summaries: None, similarity: None };
    if let Fit::Changed(fitted) = compress::fit(&transcript.conversation, &options) {
        let sent = transcript.rewrite(fitted.items, Thinking::Remove).bytes;
        assert!(CHAT.transcript(&sent).unwrap().size().0 <= options.budget);
    }
}

#[test]
fn every_seed_passes_its_target() {
    for (name, target) in TARGETS {
        let seeds = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/seeds").join(name);
        let inputs: Vec<_> =
            seeds.read_dir().unwrap().map(|seed| std::fs::read(seed.unwrap().path()).unwrap()).collect();
        assert!(!inputs.is_empty(), "{name} has no seed");
        inputs.iter().for_each(|input| target(input));
    }
}
