//! Tells a question from the documents that it is about.

use std::ops::Range;

use super::conversation::{Conversation, Role};

#[derive(Debug)]
pub struct Reading {
    pub question: String,
    /// The turn, the text and the byte range of each document.
    pub documents: Vec<(usize, usize, Range<usize>)>,
}

pub fn reading(conversation: &Conversation) -> Option<Reading> {
    let asked = conversation.turns.iter().rfind(|turn| turn.role == Role::User)?.texts.last()?;
    let question = asked.text.trim_end().rsplit("\n\n").next()?.to_owned();
    let mut documents = Vec::new();
    for (at, turn) in conversation.turns.iter().enumerate() {
        let long = turn.texts.iter().enumerate().filter(|(_, part)| turn.chunk || part.text.len() > 8000);
        documents.extend(long.map(|(index, part)| (at, index, 0..part.text.len())));
    }
    (!documents.is_empty()).then_some(Reading { question, documents })
}
