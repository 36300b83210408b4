use super::*;

const FACT: &str = "The pump is protected by fuse F7.";
const QUESTION: &str = "Which fuse protects the pump?";

fn manual() -> String {
    format!("{}\n\n{FACT}\n\n{}", paragraphs(150, 1), paragraphs(150, 2))
}

#[test]
fn a_question_may_open_or_close_the_message_that_holds_its_document() {
    for (opening, closing) in [(QUESTION, "Be brief."), ("Here is the manual.", QUESTION)] {
        let text = said(&sent(&[user(&format!("{opening}\n\n{}\n\n{closing}", manual()))], 300));
        assert!(text.starts_with(opening) && text.ends_with(&format!("\n\n{closing}")), "{text}");
        assert_has(&text, &[FACT, "characters omitted"]);
    }
}

#[test]
fn a_manual_among_the_instructions_shrinks_and_they_do_not() {
    let rules = prose(30, 0);
    let sent = sent(&[turn(Role::System, &rules), turn(Role::System, &manual()), user(QUESTION)], 1000);
    assert_eq!((said(&sent[..1]), said(&sent[2..])), (rules, QUESTION.to_owned()));
    assert_has(&said(&sent[1..2]), &[FACT]);
}

#[test]
fn long_instructions_stay_whole_while_the_history_can_give_way() {
    let mut turns = vec![turn(Role::System, &paragraphs(20, 0))];
    turns.extend((0..40).map(|n| user(&prose(3, n))));
    assert_eq!(said(&sent(&turns, tokens(&turns[..1]) + 300)[..1]), paragraphs(20, 0));
}

#[test]
fn chunks_are_ranked_as_one_document_and_keep_their_own_text() {
    let mut texts: Vec<_> = (0..60).map(|n| paragraphs(5, n)).collect();
    texts[41] += &format!("\n\n{FACT}");
    let chunks = texts.iter().map(|text| Turn { chunk: true, ..turn(Role::System, text) });
    let turns: Vec<_> = chunks.chain([user(QUESTION)]).collect();
    let Fit::Changed(Fitted { items, .. }) = fit_with(&turns, &options(600, &Indexes::new(0))) else {
        panic!("it fits")
    };
    let holders = items.iter().filter(|item| said(&apply(&turns, std::slice::from_ref(item))).contains(FACT));
    assert!(matches!(holders.collect::<Vec<_>>()[..], [Item::Kept { turn: 41, .. }]));
    assert!(items.len() < 20);
    assert_has(&said(&apply(&turns, &items)), &["parts of the document"]);
}

#[test]
fn a_reading_parts_the_question_from_the_documents() {
    let read = |turns: Vec<Turn<'static>>| reading(&Conversation { turns, fixed_tokens: 0 });
    let shared = format!("Read this.\n\n{}\n\n{QUESTION}", manual());
    let Reading { question, documents } = read(vec![turn(Role::System, "Be brief."), user(&shared)]).unwrap();
    assert_eq!(question, format!("Read this.\n\n{QUESTION}"));
    assert_eq!(documents, [(1, 0, 12..14 + manual().len())]);

    let Reading { question, documents } = read(vec![user(&manual()), user(QUESTION)]).unwrap();
    assert_eq!((&*question, documents), (QUESTION, vec![(0, 0, 0..manual().len())]));
    assert!(read(vec![user(QUESTION)]).is_none());
}

#[test]
fn text_that_a_tool_fetched_is_not_excerpted_for_a_job_on_all_of_it() {
    let is_fitted = |turns: Vec<Turn<'static>>| {
        fit_safely(&Conversation { turns, fixed_tokens: 0 }, &options(3000, &Indexes::new(0))).is_some()
    };
    let files = || (0..6).flat_map(|n| exchange("read(chapter)", &paragraphs(15, n)));
    let job = |ask: &str| [user(ask)].into_iter().chain(files());
    assert!(is_fitted(job("Find the harbour in the chapters.").collect()));
    assert!(!is_fitted(job("Translate the chapters.").collect()));
    assert!(!is_fitted(job("Read the chapters.").chain([user("Now translate them.")]).collect()));
    assert!(!is_fitted([turn(Role::System, "Translate each file.")].into_iter().chain(job("a.md b.md")).collect()));

    let log: String = (0..3000).map(|n| format!("2026-01-01 10:00:00 INFO served request {n}\n")).collect();
    assert!(is_fitted([user("Run the tests and summarize.")].into_iter().chain(exchange("test()", &log)).collect()));
}

fn catalogue() -> String {
    let section = |n: usize| format!("## Kettle K{n}\n\n{} It lasts {n} years.\n\n", prose(4, n));
    let list = format!(
        "## Returns\n\nSend these:\n{}\n",
        (0..40).map(|n| format!("- form {n}: {}\n", prose(1, n))).collect::<String>()
    );
    (0..200).map(section).collect::<String>() + &list + "## 极光壶\n\n这款壶很安静。寿命是八年。\n\n"
}

#[test]
fn a_follow_up_keeps_its_subject_wherever_the_manual_is() {
    for role in [Role::System, Role::User] {
        let answer = || turn(Role::Assistant, "好的。");
        let turns = [turn(role, &catalogue()), answer(), user("极光壶吵不吵？"), answer(), user("能用多久？")];
        assert_has(&said(&sent(&turns, 400)), &["寿命是八年"]);
    }
}

#[test]
fn a_list_that_is_cut_counts_its_missing_items_and_no_match_gives_the_outline() {
    let ask = |question| said(&sent(&[turn(Role::System, &catalogue()), user(question)], 300));
    let text = ask("Which form is number 17 for returns?");
    let missing = text.split('[').filter_map(|mark| mark.split_once(" list item")?.0.parse::<usize>().ok());
    assert_eq!(missing.sum::<usize>() + text.matches("- form").count(), 40, "{text}");
    assert_has(&ask("Wo ist Zwiebel?"), &["this is its outline", "## Kettle K1\n"]);
}

#[test]
fn a_bots_user_may_ask_loosely_but_not_for_a_job_on_the_manual() {
    let is_fitted = |last: &str| {
        let turns = vec![
            turn(Role::System, &catalogue()),
            user("How long does K7 last?"),
            turn(Role::Assistant, "7 years."),
            user(last),
        ];
        fit_safely(&Conversation { turns, fixed_tokens: 0 }, &options(500, &Indexes::new(0))).is_some()
    };
    assert!(is_fitted("Returns") && is_fitted("Can I get my kettle changed?"));
    assert!(
        !is_fitted("Translate it.") && !is_fitted("List every kettle.") && !is_fitted("Are there any errors in this?")
    );
}

#[test]
fn an_indexed_document_gives_its_passages_within_the_limit_and_meaning_counts_too() {
    let indexed = Indexed::new(catalogue().into());
    let passages = indexed.passages(&["How long does it last?".into(), "Is K41 loud?".into()], 500, None);
    assert_has(&passages, &["Only excerpts", "## Kettle K41\n", "It lasts 41 years."]);
    assert!(count(&passages) <= 500);
    let near_k77 = |document: &Chunked, _: &str| {
        Some((document.texts)().iter().map(|text| f32::from(text.contains("K77\n"))).collect())
    };
    assert_has(&indexed.passages(&["Wo ist Zwiebel?".into()], 500, Some(&near_k77)), &["It lasts 77 years."]);
    assert_eq!(indexed.passages(&[], 1_000_000, None), catalogue());
}
