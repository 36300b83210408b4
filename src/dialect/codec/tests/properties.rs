use super::*;

const PIECES: [&str; 10] = ["word", " ", "北京", "\"", "\\", "\n", "😀", "<", "}", "\u{1}"];

fn words(random: &mut fastrand::Rng) -> String {
    (0..random.usize(..8))
        .map(|_| PIECES[random.usize(..PIECES.len())])
        .fold("x".to_owned(), |text, piece| text + piece)
}

fn answer(random: &mut fastrand::Rng, turn: usize) -> Value {
    let call = |n| chat_call(&format!("call_{turn}_{n}"), "f", &json!({"a": words(&mut random.fork())}).to_string());
    let calls: Vec<_> = (0..turn % 4).map(call).collect();
    let mut answer = json!({"role": "assistant", "content": words(random)});
    if !calls.is_empty() {
        answer["tool_calls"] = calls.into();
    }
    answer
}

#[test]
fn a_conversation_translated_there_and_back_is_the_same() {
    for seed in 0..200 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let mut messages = vec![json!({"role": "system", "content": words(random)}), user(&words(random))];
        for turn in (0..random.usize(..6)).map(|at| at * 5 + seed as usize) {
            let answer = answer(random, turn);
            let calls = answer["tool_calls"].as_array().cloned().unwrap_or_default();
            messages.push(answer);
            messages.extend(
                calls.iter().map(|call| json!({"role": "tool", "tool_call_id": call["id"], "content": words(random)})),
            );
            if calls.is_empty() || random.bool() {
                messages.push(user(&words(random)));
            }
        }
        let chat = json!({"messages": messages, "tools": [{"type": "function", "function": {"name": "f"}}]});
        for (one, other) in [(Messages, Responses), (Responses, Messages)] {
            let there = sent(Chat, one, &chat);
            assert_eq!(sent(one, Chat, &there)["messages"], chat["messages"], "{seed} {one:?}");
            assert_eq!(
                sent(other, Chat, &sent(one, other, &there))["messages"],
                chat["messages"],
                "{seed} {one:?} {other:?}"
            );
        }
    }
}

#[test]
fn a_reply_is_the_same_through_any_dialect_streamed_or_not() {
    for seed in 0..100 {
        let mut message = answer(&mut fastrand::Rng::with_seed(seed), seed as usize);
        let reply = json!({"choices": [{"message": message, "finish_reason": "stop"}]}).to_string();
        message["refusal"] = Value::Null;
        for ((one, other), is_streamed) in pairs().zip([true, false, true].into_iter().cycle().skip(seed as usize)) {
            let there = translate_reply(Chat, one, plan(), is_streamed, reply.as_bytes()).unwrap();
            let on = translate_reply(one, other, plan(), seed % 2 == 0, &there).unwrap();
            assert_eq!(
                whole(other, Chat, str::from_utf8(&on).unwrap())["choices"][0]["message"],
                message,
                "{seed} {one:?} {other:?}"
            );
        }
    }
}

#[test]
fn any_split_of_a_stream_gives_the_same_events() {
    let deltas = [
        json!({"reasoning_content": "嗯"}),
        json!({"content": "北京😀"}),
        json!({"tool_calls": [chat_call("a", "f", "{}")]}),
    ];
    let chat = chat_stream(deltas, "tool_calls");
    let random = &mut fastrand::Rng::with_seed(1);
    for (caller, upstream) in pairs() {
        let stream = translate_reply(Chat, upstream, plan(), true, chat.as_bytes()).unwrap();
        let expected = translate_reply(upstream, caller, plan(), true, &stream).unwrap();
        for _ in 0..50 {
            let head = ReplyHead { seed: 1, model: "m".into(), created: 1, is_streamed: true, estimated_input: 9 };
            let mut translator = ReplyTranslator::new(upstream, caller, Node::default(), head, plan());
            let (mut framer, mut rest, mut output) = (crate::dialect::sse::Framer::default(), &stream[..], Vec::new());
            while let Some(piece) =
                rest.split_off(..random.usize(1..200).min(rest.len())).filter(|piece| !piece.is_empty())
            {
                let events = framer.push(piece.to_vec().into());
                crate::dialect::sse::events(&events).for_each(|event| translator.read(Node::new(&event.data)).unwrap());
                output.extend(translator.take_output());
            }
            translator.finish(None).unwrap();
            assert_eq!([output, translator.take_output()].concat(), expected);
        }
    }
}
