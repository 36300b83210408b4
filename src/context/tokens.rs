//! Token counts in OpenAI's o200k vocabulary.

pub fn count(text: &str) -> usize {
    bpe_openai::o200k_base().count(text)
}
