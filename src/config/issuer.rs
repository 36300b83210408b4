//! Tells which provider issued an API key, from the key's prefix.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Issuer {
    OpenAi,
    Anthropic,
    /// A known provider other than those two.
    Another,
}

impl Issuer {
    pub fn of_key(key: &[u8]) -> Option<Self> {
        let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| key.starts_with(prefix.as_bytes()));
        // DeepSeek and Qwen issue `sk-` and 32 hex digits.
        let is_hex =
            || key.strip_prefix(b"sk-").is_some_and(|rest| rest.len() == 32 && rest.iter().all(u8::is_ascii_hexdigit));
        match () {
            () if starts(&["sk-ant-"]) => Some(Self::Anthropic),
            () if starts(&["sk-proj-", "sk-svcacct-", "sk-admin-", "sk-None-"]) => Some(Self::OpenAi),
            // OpenAI's older keys start with a plain `sk-`, as relays' keys do, but contain "OpenAI" in base64.
            () if starts(&["sk-"]) && memchr::memmem::find(key, b"T3BlbkFJ").is_some() => Some(Self::OpenAi),
            () if starts(&["sk-or-v1-", "gsk_", "xai-", "AIza", "pplx-", "hf_", "nvapi-"]) || is_hex() => {
                Some(Self::Another)
            }
            () => None,
        }
    }

    /// The provider that runs `host`, which accepts no other provider's keys.
    pub fn of_host(host: &str) -> Option<Self> {
        match host {
            "api.openai.com" => Some(Self::OpenAi),
            "api.anthropic.com" => Some(Self::Anthropic),
            _ => None,
        }
    }
}
