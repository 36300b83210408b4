//! Shrinks a tool result to its token limit. Images, audio and links are neither counted nor changed.

use rmcp::model::{CallToolResult, ContentBlock, ResourceContents};
use serde_json::Value;

use super::originals::MARK_TOKENS;
use crate::compress;
use crate::conversation::tokens;
use crate::mcp::fault::clip;
use crate::mcp::numbers;
use crate::mcp::tool_schema::ToolSchema;

/// If each block's token budget is below this, the blocks are joined and shrunk as one text.
const MIN_BLOCK_TOKENS: usize = 200;
/// A string this short is an id or a label, and stays whole.
const MIN_STRING_TOKENS: usize = 64;
/// Tokens reserved for the note about `structuredContent`.
const NOTE_TOKENS: usize = 40;
const MAX_QUESTION_BYTES: usize = 2000;

/// Returns the result, and its original text if it was shrunk. The call's arguments guide what is kept.
pub async fn fit(
    mut result: CallToolResult,
    max_tokens: usize,
    arguments: &Value,
    schema: Option<ToolSchema>,
) -> (CallToolResult, Option<String>) {
    let structured = result.structured_content.as_ref().map(numbers::to_json).unwrap_or_default();
    let bytes = structured.len() + texts(&mut result.content).map(|text| text.len()).sum::<usize>();
    // A token is at least a byte.
    if bytes <= max_tokens {
        return (result, None);
    }
    let asked = arguments.as_object().into_iter().flat_map(|fields| fields.values()).filter_map(Value::as_str);
    let asked = asked.map(|text| numbers::behind(text).unwrap_or(text));
    let question = asked.filter(|text| text.len() <= MAX_QUESTION_BYTES).collect::<Vec<_>>().join(" ");
    let question = clip(&question, MAX_QUESTION_BYTES);
    crate::runtime::cpu::run_for(bytes, move || {
        let mut original: Vec<_> = texts(&mut result.content).map(|text| text.as_str()).collect();
        // Most servers repeat their structured content as text.
        original
            .extend((original.iter().map(|text| text.len()).sum::<usize>() < structured.len()).then_some(&*structured));
        let original = original.join("\n");
        let shrunk = shrink(&mut result, &structured, max_tokens, &question, schema.as_ref());
        (result, shrunk.then_some(original))
    })
    .await
}

pub fn texts(blocks: &mut [ContentBlock]) -> impl Iterator<Item = &mut String> {
    blocks.iter_mut().filter_map(text_of)
}

fn text_of(block: &mut ContentBlock) -> Option<&mut String> {
    match block {
        ContentBlock::Text(block) => Some(&mut block.text),
        ContentBlock::Resource(block) => match &mut block.resource {
            ResourceContents::TextResourceContents { text, .. } => Some(text),
            _ => None,
        },
        _ => None,
    }
}

fn shrink(
    result: &mut CallToolResult,
    structured: &str,
    max_tokens: usize,
    question: &str,
    schema: Option<&ToolSchema>,
) -> bool {
    let sizes: Vec<_> = texts(&mut result.content).map(|text| tokens::count(text)).collect();
    let (text_tokens, structured_tokens) = (sizes.iter().sum::<usize>(), tokens::count(structured));
    if text_tokens + structured_tokens <= max_tokens {
        return false;
    }
    let max_tokens = max_tokens - MARK_TOKENS.min(max_tokens / 4);
    let share = largest_share(&[text_tokens, structured_tokens], max_tokens);
    let mut note = None;
    if let Some(whole) = result.structured_content.take_if(|_| structured_tokens > share) {
        let room = share.saturating_sub(NOTE_TOKENS);
        let smaller = shrink_structure(&whole, structured, room, question, schema);
        let kept = smaller.as_ref().map_or(0, |smaller| tokens::count(&numbers::to_json(smaller)));
        // Clients reject a result that violates its schema, so keep it whole if no smaller value is valid.
        if smaller.is_none() && schema.is_some() {
            result.structured_content = Some(whole);
        } else {
            let omitted = structured_tokens.saturating_sub(kept);
            note = Some(format!("[{omitted} of the {structured_tokens} tokens of structuredContent omitted]"));
            result.structured_content = smaller;
        }
    }
    if text_tokens > share {
        shrink_blocks(&mut result.content, sizes, share, question);
    }
    let shrunk = text_tokens > share || note.is_some();
    result.content.extend(note.map(ContentBlock::text));
    shrunk
}

/// The token budget for each part: small parts stay whole, and the others split the rest equally.
fn largest_share(sizes: &[usize], total: usize) -> usize {
    let claims: Vec<_> = sizes.iter().map(|size| 0..=*size).collect();
    compress::fair_shares(&claims, total).into_iter().max().unwrap_or(total)
}

fn shrink_blocks(blocks: &mut Vec<ContentBlock>, sizes: Vec<usize>, max_tokens: usize, question: &str) {
    let mut share = largest_share(&sizes, max_tokens);
    if share < MIN_BLOCK_TOKENS && sizes.iter().any(|size| *size > share) && texts(blocks).nth(1).is_some() {
        let joined = texts(blocks).map(std::mem::take).collect::<Vec<_>>().join("\n");
        blocks.retain_mut(|block| text_of(block).is_none());
        blocks.insert(0, ContentBlock::text(joined));
        share = max_tokens;
    }
    for text in texts(blocks) {
        if let Some(shorter) = compress::shrink(text, share, question) {
            *text = shorter;
        }
    }
}

/// Tries the context pipeline first, which keeps outliers and ids, but its markers may violate the schema. The fallback
/// shrinks long strings and truncates long arrays, which preserves every type.
fn shrink_structure(
    whole: &Value,
    text: &str,
    max_tokens: usize,
    question: &str,
    schema: Option<&ToolSchema>,
) -> Option<Value> {
    let conforms =
        |value: &Value| value.is_object() == whole.is_object() && schema.is_none_or(|s| s.check(value).is_ok());
    let piped = compress::shrink(text, max_tokens, question).and_then(|text| {
        serde_json::from_slice(&numbers::mask_untyped(text.as_bytes()).unwrap_or(text.into_bytes())).ok()
    });
    piped.filter(conforms).or_else(|| {
        let allowances = std::iter::successors(Some(max_tokens * 9 / 10), |last| (*last > 1).then_some(last / 2));
        let mut last = whole.clone();
        for allowance in allowances {
            prune(&mut last, allowance, question);
            if tokens::count(&numbers::to_json(&last)) <= max_tokens {
                break;
            }
        }
        Some(last).filter(|last| last != whole && conforms(last))
    })
}

fn prune(value: &mut Value, allowance: usize, question: &str) {
    match value {
        Value::String(text) if text.len() > allowance.max(MIN_STRING_TOKENS) && numbers::behind(text).is_none() => {
            if let Some(shorter) = compress::shrink(text, allowance.max(MIN_STRING_TOKENS), question) {
                *text = shorter;
            }
        }
        Value::Array(items) => {
            let mut used = 0;
            let fitting = items.iter().take_while(|item| {
                used += 1 + tokens::count(&numbers::to_json(item));
                used <= allowance
            });
            let fitting = fitting.count();
            items.truncate(fitting.max(1));
            if let ([only], 0) = (items.as_mut_slice(), fitting) {
                prune(only, allowance, question);
            }
        }
        Value::Object(fields) => {
            let bulky = fields.values().filter(|field| is_bulky(field)).count();
            fields.values_mut().for_each(|field| prune(field, allowance / bulky.max(1), question));
        }
        _ => {}
    }
}

fn is_bulky(value: &Value) -> bool {
    match value {
        Value::String(text) => text.len() > 4 * MIN_STRING_TOKENS,
        Value::Array(items) => items.len() > 1 || items.iter().any(is_bulky),
        Value::Object(fields) => fields.values().any(is_bulky),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::schema::Schema;

    fn log(lines: usize) -> String {
        (0..lines).map(|n| format!("INFO request {n} served\n")).collect()
    }

    fn tokens(result: &mut CallToolResult) -> usize {
        let structured = result.structured_content.as_ref().map_or(0, |value| tokens::count(&value.to_string()));
        structured + texts(&mut result.content).map(|text| tokens::count(text)).sum::<usize>()
    }

    async fn fitted(result: Value, schema: Option<&Value>) -> (CallToolResult, bool) {
        let schema = schema.map(|schema| ToolSchema::new(schema.as_object().unwrap().clone().into()));
        let (result, original) = fit(serde_json::from_value(result).unwrap(), 1000, &json!({}), schema).await;
        (result, original.is_some())
    }

    #[tokio::test]
    async fn small_blocks_and_images_stay_whole() {
        let small = json!({"type": "text", "text": "3 files"});
        let image = json!({"type": "image", "data": "A".repeat(50_000), "mimeType": "image/png"});
        let (mut result, shrunk) =
            fitted(json!({"content": [small, {"type": "text", "text": log(2000)}, image]}), None).await;
        assert!(shrunk && tokens(&mut result) <= 1000);
        assert_eq!((json!(result.content[0]), json!(result.content[2])), (small.clone(), image.clone()));
        assert!(json!(result.content[1]).to_string().contains("omitted"));
        assert!(!fitted(json!({"content": [small, image]}), None).await.1);
    }

    #[tokio::test]
    async fn a_flood_of_small_blocks_is_shrunk_as_one() {
        let blocks: Vec<_> = log(2000).lines().map(|line| json!({"type": "text", "text": line})).collect();
        let (mut result, _) = fitted(json!({"content": blocks}), None).await;
        assert!(result.content.len() == 1 && tokens(&mut result) <= 1000);
    }

    #[tokio::test]
    async fn structured_content_shrinks_within_its_schema() {
        let row =
            json!({"type": "object", "required": ["id"], "additionalProperties": false, "properties": {"id": {}}});
        let schema = json!({"required": ["rows", "log", "total"], "properties": {"rows": {"items": row}, "log": {"type": "string"}}});
        let rows: Vec<_> = (0..3000).map(|id| json!({"id": id})).collect();
        let whole = json!({"rows": rows, "log": log(1000), "total": 3000});
        let result = json!({"content": [{"type": "text", "text": whole.to_string()}], "structuredContent": whole});
        let (mut result, _) = fitted(result, Some(&schema)).await;
        let kept = result.structured_content.clone().unwrap();
        assert_eq!(Schema::compile(schema.to_string().as_bytes()).check(&kept), Ok(()));
        assert!(kept["total"] == 3000 && tokens(&mut result) <= 1000);
        assert!(json!(result.content.last()).to_string().contains("structuredContent omitted"));
    }

    #[tokio::test]
    async fn what_cannot_shrink_within_its_schema_stays_whole() {
        let whole = json!({"rows": (0..3000).collect::<Vec<_>>()});
        let schema = json!({"required": ["rows"], "properties": {"rows": {"type": "array", "minItems": 3000}}});
        let (result, shrunk) = fitted(json!({"content": [], "structuredContent": whole}), Some(&schema)).await;
        assert_eq!((result.structured_content, shrunk), (Some(whole), false));
    }
}
