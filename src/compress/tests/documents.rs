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
