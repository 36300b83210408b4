//! Named documents, and ranking by meaning.

use crate::harness::*;

const QUESTION: &str = "Which fuse protects the pump?";
const DOCUMENTS: &str = "x-outrigger-documents";

fn manual(fuse: &str) -> String {
    let section = |at| {
        format!(
            "## Valve {at}\n\nValve {at} opens slowly, and is tested every {} days by the plant's staff.\n\n",
            at * 7
        )
    };
    let around: String = (0..800).map(section).collect();
    format!("{around}## Pump\n\nThe pump is protected by fuse {fuse}.\n\n{around}")
}

fn upload(gateway: &Gateway, name: &str, text: impl Into<String>) -> Outgoing {
    gateway.request("PUT", &format!("/documents/{name}")).bearer(CALLER_KEY).body(text.into())
}

fn ask(gateway: &Gateway, dialect: Dialect) -> Outgoing {
    gateway
        .ask(dialect)
        .turns([user("Hello?"), json!({"role": "assistant", "content": "Hi."}), user(QUESTION)])
        .header(DOCUMENTS, "Manual")
}

#[tokio::test]
async fn an_upload_answers_in_each_dialect_after_the_prefix_and_outlives_a_restart() {
    let (mut gateway, provider) = start("").await;
    upload(&gateway, "manual?max_tokens=600", manual("F7")).await.ok();
    gateway.restart().await;
    for dialect in [Chat, Responses, Anthropic] {
        ask(&gateway, dialect).await.ok();
        let sent = provider.last();
        let (prefix, last) = sent.text().split_once("Hi.").unwrap();
        assert_has(last, &["fuse F7", "Only excerpts", QUESTION]);
        assert!(!prefix.contains("document") && sent.body.len() < 3500);
    }
    assert_eq!(gateway.get("/documents/manual").bearer(CALLER_KEY).await.text(), manual("F7"));
    assert_eq!(ask(&gateway, Chat).bearer("sk-another-callers-key").await.status, 404);
    assert_eq!(gateway.get("/documents").bearer("sk-another-callers-key").await.json()["documents"], json!([]));
    assert_eq!(gateway.request("DELETE", "/documents/manual").bearer(CALLER_KEY).await.status, 204);
    assert_eq!(ask(&gateway, Chat).await.status, 404);
}

#[tokio::test]
async fn a_retry_replays_across_versions_and_a_new_question_gets_the_new_one() {
    let (gateway, provider) = start("[idempotency]\ncontent_keys = true").await;
    upload(&gateway, "manual", manual("F7")).await.ok();
    ask(&gateway, Chat).keyed("one").await.ok();
    ask(&gateway, Chat).await.ok();
    upload(&gateway, "manual", manual("F9")).await.ok();
    assert!(ask(&gateway, Chat).keyed("one").await.is_replay() && !ask(&gateway, Chat).await.is_replay());
    assert_has(provider.last().text(), &["fuse F9"]);
    assert_eq!(ask(&gateway, Chat).keyed("one").header(DOCUMENTS, "other").await.status, 422);
}

#[tokio::test]
async fn a_configured_document_follows_its_file() {
    let provider = Provider::start().await;
    let home = Home::new(&provider.url(), "[documents.manual]\npath = \"manual.md\"");
    assert_has(&home.run(&["check", "--offline"]).await.exits(2).err, &["documents.manual.path", "cannot be read"]);
    home.write("manual.md", format!("\u{feff}{}", manual("F7").replace('\n', "\r\n")));
    let gateway = home.serve(&[]).await;
    let has = async |fuse| ask(&gateway, Chat).await.status == 200 && provider.last().text().contains(fuse);
    assert!(has("fuse F7").await);
    gateway.home.write("manual.md", manual("F99"));
    eventually("the new version", async || has("fuse F99").await).await;
    assert_has(upload(&gateway, "manual", "Mine.").await.text(), &["configuration"]);
}

#[tokio::test]
async fn what_is_no_document_is_refused_with_its_cause() {
    let (gateway, _) = start("").await;
    let bodies: [(&[u8], &str); 3] = [(b"%PDF-1.7", "PDF"), (b"\xc4\xe3\xba\xc3 GBK", "UTF-8"), (b" \n", "empty")];
    for (body, cause) in bodies {
        assert_has(upload(&gateway, "manual", "").body(body).await.text(), &[cause]);
    }
    assert_eq!(upload(&gateway, "a%22b", "Text.").await.status, 400);
    assert_eq!(upload(&gateway, "large", "a".repeat((16 << 20) + 1)).await.status, 413);
    assert_eq!(gateway.chat().header(DOCUMENTS, "a,b,c,d,e,f,g,h,i").await.status, 400);
}

#[tokio::test]
async fn meaning_finds_what_words_miss_and_words_stand_in_when_it_fails() {
    let (gateway, provider) = start("[context]\nembedding_model = \"embed\"").await;
    provider.always(|seen| match seen.json["input"].as_array() {
        Some(_) if seen.header("authorization").contains("refused") => refusal(400, "no_such_model"),
        Some(texts) => {
            let is_about_pump =
                |text: &Value| ["pump", "水泵"].iter().any(|word| text.as_str().unwrap().contains(word));
            let data: Vec<_> =
                texts.iter().map(|text| json!({"embedding": [i32::from(is_about_pump(text)), 1]})).collect();
            plain(200, "application/json", json!({"data": data}).to_string())
        }
        None => seen.usual_reply(),
    });
    let in_chinese = |question| gateway.chat().turns([user(question)]).header(DOCUMENTS, "manual");
    upload(&gateway, "manual?max_tokens=600", manual("F7")).await.ok();
    in_chinese("水泵用哪个保险丝？").await.ok();
    let calls = provider.count();
    in_chinese("水泵的保险丝呢？").await.ok();
    assert_has(provider.last().text(), &["fuse F7"]);
    assert_eq!(provider.count(), calls + 2);

    upload(&gateway, "manual", manual("F8")).bearer("sk-refused-key").await.ok();
    ask(&gateway, Chat).bearer("sk-refused-key").await.ok();
    assert_has(provider.last().text(), &["fuse F8"]);
}

#[tokio::test]
async fn a_text_that_keeps_arriving_is_pointed_out_once() {
    let (gateway, _) = start("").await;
    let (manual, encoded_file) = (manual("F7"), "iVBO".repeat(30_000));
    for (number, text) in (0..12).flat_map(|number| [(number, &manual), (number, &encoded_file)]) {
        let question = user(&format!("Valve {number}?"));
        gateway.chat().turns([json!({"role": "system", "content": text}), question]).await.ok();
    }
    gateway.until_logged("keeps arriving").await;
    let hints = gateway.get("/admin/documents").await.json()["repeated_texts"].clone();
    assert_eq!(hints.as_array().unwrap().len(), 1);
    assert!((manual.len() / 6..manual.len() / 2).contains(&(hints[0]["tokens"].as_u64().unwrap() as usize)));
}
