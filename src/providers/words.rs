//! The general vocabulary of errors. `words.toml` explains each list.

use std::sync::LazyLock;

use serde::Deserialize;

pub static WORDS: LazyLock<Words> =
    LazyLock::new(|| toml::from_str(include_str!("words.toml")).expect("the vocabulary is tested"));

#[derive(Deserialize)]
pub struct Phrases(Vec<String>);

impl Phrases {
    pub fn any_in(&self, text: &str) -> bool {
        self.iter().any(|phrase| text.contains(phrase))
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }
}

#[derive(Deserialize)]
pub struct Words {
    pub statuses: Vec<ImpliedStatus>,
    pub fault: FaultWords,
    pub markup: MarkupWords,
    pub route: RouteWords,
    pub length: LengthWords,
    pub wait: WaitWords,
    pub form: FormWords,
}

#[derive(Deserialize)]
pub struct ImpliedStatus {
    pub status: u16,
    pub codes: Phrases,
}

#[derive(Deserialize)]
pub struct FaultWords {
    pub model: Phrases,
    pub withdrawn: Phrases,
    pub spent: Phrases,
    pub blocked: Phrases,
    pub spent_plan: Phrases,
    pub word_filter: Phrases,
}

#[derive(Deserialize)]
pub struct MarkupWords {
    pub presenting: Phrases,
}

#[derive(Deserialize)]
pub struct RouteWords {
    pub no_api: Phrases,
    pub resource: Phrases,
}

#[derive(Deserialize)]
pub struct LengthWords {
    pub subjects: Phrases,
    pub excess: Phrases,
    pub passing: Phrases,
    pub lookalikes: Phrases,
    pub other_parts: Phrases,
    pub before_window: Phrases,
    pub before_input_limit: Phrases,
    pub before_input: Phrases,
    pub after_input: Phrases,
    pub before_message_limit: Phrases,
}

#[derive(Deserialize)]
pub struct WaitWords {
    pub before_duration: Phrases,
    pub after_duration: Phrases,
    pub reset: Phrases,
    pub members: Phrases,
}

#[derive(Deserialize)]
pub struct FormWords {
    pub unsupported: Phrases,
    pub conditions: Phrases,
    pub output_limit: Phrases,
    pub input: Phrases,
    pub role: Phrases,
    pub fixed: Phrases,
    pub choice: Phrases,
    pub batch: Phrases,
    pub batch_limit: Phrases,
    pub reasoning_state: Phrases,
    pub demand: Phrases,
    pub images: Phrases,
    pub documents: Phrases,
    pub stream_options: Phrases,
}
