//! Keeps the originals of shrunk results for a while, and offers the one tool that reads them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rmcp::model::{CallToolResult, ContentBlock, JsonObject, Tool};
use serde_json::{Value, json};

use crate::compress;
use crate::conversation::tokens::within;
use crate::runtime::cache::{Cache, Expiry};
use crate::runtime::cpu;
use crate::runtime::digest;

pub const TOOL_NAME: &str = "outrigger_read_omitted";
/// The approximate size, in tokens, of the note that points a shrunk result at the tool.
pub const MARK_TOKENS: usize = 50;
const LIFETIME: Duration = Duration::from_secs(3600);
const MAX_BYTES: u64 = 128 << 20;
/// How much of the surrounding line is shown on each side of a search match.
const CONTEXT_BYTES: usize = 240;
const MIN_ANSWER_TOKENS: usize = 500;
const MAX_SEARCH_BYTES: usize = 2000;

struct Original {
    text: String,
    /// The server's token limit for a result, which also applies to this tool's answers.
    max_tokens: usize,
}

pub struct Originals {
    /// Keyed by a digest of the client and the id.
    texts: Cache<Arc<Original>>,
    has_been_used: AtomicBool,
}

impl Default for Originals {
    fn default() -> Self {
        Self {
            texts: Cache::of_bytes(MAX_BYTES, Expiry::WhenUnusedFor(LIFETIME), |original| original.text.len()),
            has_been_used: AtomicBool::new(false),
        }
    }
}

pub fn tool() -> Tool {
    let tool = json!({
        "name": TOOL_NAME,
        "description": "Reads what was omitted from a long tool result. Give `search` to find text in it, or `offset` to read on from there.",
        "inputSchema": {
            "type": "object",
            "properties": {
                "id": {"type": "string", "description": "The id in the result's note"},
                "search": {"type": "string", "description": "An exact text, or words, to look for"},
                "offset": {"type": "integer", "minimum": 0, "description": "Where to start, in bytes"},
            },
            "required": ["id"],
        },
        "annotations": {"readOnlyHint": true},
    });
    serde_json::from_value(tool).expect("the tool's definition is tested")
}

impl Originals {
    pub fn has_been_used(&self) -> bool {
        self.has_been_used.load(Ordering::Relaxed)
    }

    /// Stores an original. Returns the note to add to the shrunk result, and whether this is the first one ever stored.
    pub fn keep(&self, client: [u8; 32], text: String, max_tokens: usize) -> (ContentBlock, bool) {
        let id = format!("{:012x}", fastrand::u64(..1 << 48));
        let mark = format!(
            "[Parts of this result ({} bytes) are omitted. To search or read them, call {TOOL_NAME} with id \"{id}\".]",
            text.len()
        );
        self.texts.insert(
            digest(&[&client, id.as_bytes()]),
            Arc::new(Original { text, max_tokens: max_tokens.max(MIN_ANSWER_TOKENS) }),
        );
        (ContentBlock::text(mark), !self.has_been_used.swap(true, Ordering::Relaxed))
    }

    pub async fn read(&self, client: [u8; 32], arguments: JsonObject) -> CallToolResult {
        let argument = |name: &str| arguments.get(name).unwrap_or(&Value::Null);
        let Some(original) =
            self.texts.get(&digest(&[&client, argument("id").as_str().unwrap_or_default().as_bytes()]))
        else {
            let text = "No result is kept under that `id`. Check it, or call the tool that gave the result again.";
            return CallToolResult::error(vec![ContentBlock::text(text)]);
        };
        let offset = argument("offset").as_u64().or_else(|| argument("offset").as_str()?.parse().ok()).unwrap_or(0);
        let search = argument("search").as_str().unwrap_or_default().trim();
        let search = search[..search.floor_char_boundary(MAX_SEARCH_BYTES)].to_owned();
        let answer = cpu::run_for(original.text.len(), move || {
            let start = original.text.floor_char_boundary(usize::try_from(offset).unwrap_or(usize::MAX));
            if search.is_empty() { original.range(start) } else { original.search(start, &search) }
        });
        CallToolResult::success(vec![ContentBlock::text(answer.await)])
    }
}

impl Original {
    fn range(&self, start: usize) -> String {
        let (rest, room) = (&self.text[start..], self.max_tokens - MARK_TOKENS);
        let mut part = &rest[..rest.floor_char_boundary(room * 4)];
        while within(part, room).is_none() {
            part = &part[..part.floor_char_boundary(part.len() * 3 / 4)];
        }
        if part.len() == rest.len() {
            return format!("{part}\n[End of the result, at {} bytes.]", self.text.len());
        }
        let part = part.rfind('\n').filter(|at| *at > part.len() / 2).map_or(part, |at| &part[..=at]);
        format!("{part}\n[Continue with offset {} of {}.]", start + part.len(), self.text.len())
    }

    /// Returns the lines that contain `wanted`, ignoring case, or else the passages that best match its words.
    fn search(&self, start: usize, wanted: &str) -> String {
        let (text, lower) = (&self.text, self.text.to_ascii_lowercase());
        let (mut answer, mut left, mut shown_to) = (String::new(), self.max_tokens - MARK_TOKENS, 0);
        let pattern = wanted.to_ascii_lowercase();
        let mut matches = lower[start..].match_indices(&pattern).map(|(at, _)| start + at);
        while let Some(at) = matches.find(|at| *at >= shown_to) {
            let from = text.floor_char_boundary(at.saturating_sub(CONTEXT_BYTES));
            let from = text[from..at].rfind('\n').map_or(from, |line_break| from + line_break + 1);
            let after = &text[at + wanted.len()..text.floor_char_boundary(at + wanted.len() + CONTEXT_BYTES)];
            shown_to = at + wanted.len() + after.find('\n').unwrap_or(after.len());
            let line = format!("offset {from}: {}\n", &text[from..shown_to]);
            match within(&line, left) {
                Some(tokens) => left -= tokens,
                None if answer.is_empty() => return self.range(from),
                None => {
                    return format!(
                        "{answer}[{} more matches omitted. Search again with offset {at}.]",
                        1 + matches.count()
                    );
                }
            }
            answer += &line;
        }
        if !answer.is_empty() {
            return answer;
        }
        let mut words = pattern.split(|sign: char| !sign.is_alphanumeric()).filter(|word| word.len() > 2);
        if !words.any(|word| lower.contains(word)) {
            return "[Nothing in the result matches. Try a shorter text, or read it by offset.]".into();
        }
        let nearest = compress::shrink(&text[start..], left.min(4 * MIN_ANSWER_TOKENS), wanted);
        format!(
            "[That exact text is not there. The nearest passages:]\n{}",
            nearest.as_deref().unwrap_or(&text[start..])
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_original_is_searched_and_read_whole_by_its_own_client_alone() {
        let text: String = (0..3000).map(|n| format!("第{n}行 Order A{n} shipped\n")).collect();
        let originals = Originals::default();
        let mark = json!(originals.keep([1; 32], text.clone(), 2000).0)["text"].to_string();
        let id = mark.split("\\\"").nth(1).unwrap();
        let read = async |client, mut arguments: Value| {
            arguments["id"] = id.into();
            let result = json!(originals.read([client; 32], serde_json::from_value(arguments).unwrap()).await);
            result["content"][0]["text"].as_str().unwrap().to_owned()
        };
        assert!(mark.contains(&*tool().name));
        assert!(read(1, json!({"search": "order a1777 "})).await.ends_with(": 第1777行 Order A1777 shipped\n"));
        assert!(read(1, json!({"search": "shipped"})).await.contains("more matches omitted"));
        assert!(read(1, json!({"search": "where is A1777?"})).await.contains("Order A1777"));
        assert!(read(2, json!({})).await.starts_with("No result"));
        let mut whole = String::new();
        while whole.len() < text.len() {
            let page = read(1, json!({"offset": whole.len()})).await;
            assert!(within(&page, 2000).is_some());
            whole += page.rsplit_once("\n[").unwrap().0;
        }
        assert_eq!(whole, text);
    }
}
