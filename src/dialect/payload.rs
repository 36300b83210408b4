//! A request body, scanned once for the few members that the layers need.

mod stored_state;

use std::hash::Hasher;
use std::sync::Arc;

use bytes::Bytes;
use memchr::memmem;

pub use stored_state::{Reference, stored_ids};

use crate::json::{self, Node, Splice};
use crate::units::Tier;

/// No model has a longer name, and one would only bloat labels and logs.
const MAX_MODEL_NAME: usize = 256;
/// A body this large is scanned off the I/O threads, so its tokens are estimated during the scan.
const GUESSED_AHEAD_BYTES: usize = 1 << 20;
const MAX_TOKENS_NAMES: [&str; 3] = ["max_completion_tokens", "max_output_tokens", "max_tokens"];

#[derive(Clone, Default)]
pub struct Payload {
    pub bytes: Bytes,
    /// The body in the encoding that the caller's headers name, where that may not be plain. An edit clears it.
    pub as_sent: Option<Bytes>,
    /// A whole JSON object, so it may be edited.
    pub readable: bool,
    /// The deployment in the call's path, else the body's `model`.
    pub model: Option<Arc<str>>,
    is_deployed: bool,
    pub stream: bool,
    pub max_tokens: Option<u64>,
    pub asks_for_usage: bool,
    pub tier: Tier,
    pub has_tools: bool,
    /// It has one of the members that can ask for a structured answer.
    pub may_ask_for_json: bool,
    /// Earlier turns are stored upstream.
    pub continues_stored_history: bool,
    /// The request changes state stored upstream, so sending it twice would duplicate the change.
    pub changes_stored_state: bool,
    rough_tokens: Option<u64>,
}

impl Payload {
    /// A body to forward without looking into it.
    pub fn opaque(bytes: Bytes) -> Self {
        Self { as_sent: Some(bytes.clone()), bytes, ..Self::default() }
    }

    pub fn scan(bytes: Bytes) -> Self {
        let [mut model, mut stream, mut options, mut completion, mut output, mut max] = [Node::default(); 6];
        let [mut previous, mut conversation, mut background, mut thread, mut container, mut input, mut tools] =
            [Node::default(); 7];
        let (mut tier, mut may_ask_for_json) = (Tier::Standard, false);
        let mut members = Node::new(&bytes).members();
        for (name, value) in members.by_ref() {
            match &*name {
                b"model" => model = value,
                b"stream" => stream = value,
                b"stream_options" => options = value,
                b"max_completion_tokens" => completion = value,
                b"max_output_tokens" => output = value,
                b"max_tokens" => max = value,
                b"previous_response_id" => previous = value,
                b"conversation" => conversation = value,
                b"background" => background = value,
                b"thread" => thread = value,
                b"container" => container = value,
                b"input" => input = value,
                b"tools" => tools = value,
                b"service_tier" | b"speed" if tier == Tier::Standard => tier = Tier::of(value.raw()),
                b"response_format" | b"text" | b"output_config" | b"output_format" => may_ask_for_json = true,
                _ => {}
            }
        }
        let readable = members.is_at_end();
        if !readable {
            return Self { bytes, ..Self::default() };
        }
        // Only Responses names containers in its tools, and a search is faster than reading them.
        let has_container = stored_state::container_id(container).is_some()
            || (input.is_set()
                && memmem::find(tools.raw(), b"\"container").is_some()
                && stored_state::containers_of(tools).next().is_some());
        Self {
            as_sent: None,
            readable,
            model: model.text().filter(|name| name.len() <= MAX_MODEL_NAME).map(Arc::from),
            is_deployed: false,
            stream: stream.is_true(),
            max_tokens: completion.or(output).or(max).u64(),
            asks_for_usage: options.get("include_usage").is_true(),
            tier,
            has_tools: tools.has_content(),
            may_ask_for_json,
            continues_stored_history: previous.has_content()
                || conversation.has_content()
                || (thread.has_content() && !thread.get("type").is("create")),
            changes_stored_state: conversation.has_content()
                || background.is_true()
                || thread.has_content()
                || has_container,
            rough_tokens: (bytes.len() >= GUESSED_AHEAD_BYTES).then(|| rough_tokens(&bytes)),
            bytes,
        }
    }

    /// For a body that was decoded from `as_sent`.
    pub fn sent_as(self, as_sent: Bytes) -> Self {
        Self { as_sent: Some(as_sent), ..self }
    }

    /// For a call whose path names the model, whatever the body says. The bytes stay as they are.
    pub fn deployed_as(self, deployment: &str) -> Self {
        let model = (deployment.len() <= MAX_MODEL_NAME).then(|| deployment.into());
        Self { model, is_deployed: true, ..self }
    }

    /// Another body for the same call.
    pub fn with_bytes(&self, bytes: Bytes) -> Self {
        let scanned = Self::scan(bytes);
        if self.is_deployed { scanned.deployed_as(self.model()) } else { scanned }
    }

    pub fn model(&self) -> &str {
        self.model.as_deref().unwrap_or_default()
    }

    pub fn root(&self) -> Node<'_> {
        Node::new(&self.bytes)
    }

    pub fn edit(&self, change: impl FnOnce(&mut Splice, Node)) -> Self {
        let mut splice = Splice::new(&self.bytes);
        change(&mut splice, self.root());
        self.with_bytes(splice.finish().into())
    }

    pub fn with_model(&self, model: &str) -> Self {
        let renamed = || self.edit(|splice, root| splice.set(root, "model", json::quote(model)));
        match self.is_deployed {
            false => renamed(),
            true if self.readable && self.root().get("model").is_set() => renamed().deployed_as(model),
            true => self.clone().deployed_as(model),
        }
    }

    pub fn with_max_tokens(&self, most: usize) -> Self {
        self.edit(|splice, root| {
            for limit in root.pick(MAX_TOKENS_NAMES).into_iter().filter(|limit| limit.is_set()) {
                splice.replace(limit, most.to_string());
            }
        })
    }

    /// Sets the member at `path`, and makes any object above it that is missing.
    pub fn with_member(&self, path: &[String], value: &str) -> Self {
        self.edit(|splice, mut object| {
            let mut names = path.iter();
            while let Some(name) = names.next() {
                let [inner] = object.pick([name]);
                if names.len() == 0 || !inner.is_object() {
                    let wrap =
                        |value: Vec<u8>, name: &String| [b"{", &json::quote(name)[..], b":", &value, b"}"].concat();
                    return splice.set(object, name, names.rev().fold(value.into(), wrap));
                }
                object = inner;
            }
        })
    }

    pub fn without_member(&self, path: &[impl AsRef<str>]) -> Self {
        let Some((name, parents)) = path.split_last() else { return self.clone() };
        self.edit(|splice, root| {
            splice.remove(parents.iter().fold(root, |object, name| object.get(name.as_ref())), name.as_ref())
        })
    }

    /// Makes a chat stream end with its usage.
    pub fn asking_for_usage(&self) -> Self {
        self.edit(|splice, root| match root.pick(["stream_options"]) {
            [options] if options.is_object() => splice.set(options, "include_usage", "true"),
            _ => splice.set(root, "stream_options", r#"{"include_usage":true}"#),
        })
    }

    /// May refer to something that only one account holds: a response, a thread, a file, a container, a stored prompt.
    pub fn names_stored_state(&self) -> bool {
        stored_state::is_named_in(self.root())
    }

    /// The state of earlier calls that this one would read or continue.
    pub fn references(&self) -> impl Iterator<Item = Reference> {
        stored_state::references(self.root())
    }

    /// Asks the provider not to store the response.
    pub fn declines_storage(&self) -> bool {
        self.root().pick(["store"])[0].raw() == b"false"
    }

    /// The same for every request of one conversation: a hash of its turns up to the user's first.
    pub fn conversation_id(&self) -> u64 {
        let [cache_key, messages, input] = self.root().pick(["prompt_cache_key", "messages", "input"]);
        let mut hasher = std::hash::DefaultHasher::new();
        if cache_key.has_content() || input.is_string() {
            hasher.write(cache_key.or(input).raw());
            return hasher.finish();
        }
        for turn in messages.or(input).items() {
            let [role, content] = turn.pick(["role", "content"]);
            // The text alone, since cache marks move from request to request.
            hasher.write(content.first().get("text").or(content).raw());
            if role.is("user") {
                break;
            }
        }
        hasher.finish()
    }

    /// The input's tokens, guessed in one pass with no tokenizer.
    pub fn rough_tokens(&self) -> u64 {
        self.rough_tokens.unwrap_or_else(|| rough_tokens(&self.bytes))
    }
}

pub fn rough_tokens(body: &[u8]) -> u64 {
    // A run this long with no space or escape is encoded media, which is billed by its pixels or seconds.
    const MEDIA_BYTES: usize = 4096;
    const MEDIA_TOKENS: u64 = 1500;
    let quarters = |run: &[u8]| {
        if run.len() > MEDIA_BYTES && run.is_ascii() && memchr::memchr2(b' ', b'\\', run).is_none() {
            return MEDIA_TOKENS * 4;
        }
        run.len() as u64
    };
    let mut start = 0;
    let ends = memchr::memchr_iter(b'"', body).chain([body.len()]);
    let total: u64 = ends.map(|end| quarters(&body[std::mem::replace(&mut start, end)..end])).sum();
    // An escaped character is six bytes for what UTF-8 says in about three.
    total.saturating_sub(3 * memmem::find_iter(body, b"\\u").count() as u64).div_ceil(4)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scan(text: &str) -> Payload {
        Payload::scan(Bytes::copy_from_slice(text.as_bytes()))
    }

    #[test]
    fn asking_for_usage_keeps_other_options() {
        let asked = scan(r#"{"stream":true,"stream_options":{"x":1}}"#).asking_for_usage();
        assert_eq!(asked.bytes, r#"{"stream":true,"stream_options":{"x":1,"include_usage":true}}"#);
        assert!(scan(r#"{"stream_options":null}"#).asking_for_usage().asks_for_usage);
    }

    #[test]
    fn a_tool_parameter_named_file_id_is_not_stored_state() {
        assert!(!scan(r#"{"tools":[{"properties":{"file_id": {"type":"string"}}}]}"#).names_stored_state());
        assert!(!scan(r#"{"tools":[{"required":["file_id"]}]}"#).names_stored_state());
        assert!(!scan(r#"{"messages":[{"input":{"file_id":"42"}}]}"#).names_stored_state());
        assert!(scan(r#"{"messages":[{"file":{"file_id": "file-1"}}]}"#).names_stored_state());
    }

    #[test]
    fn a_thread_or_a_named_container_is_changed_by_a_call() {
        for (body, continues, changes) in [
            (r#"{"thread":{"type":"create"}}"#, false, true),
            (r#"{"thread":{"type":"continue","previous_message_id":"m"}}"#, true, true),
            (r#"{"container":"container_1"}"#, false, true),
            (r#"{"input":"a","tools":[{"container":"cntr_1"}]}"#, false, true),
            (r#"{"input":"a","tools":[{"container":{"type":"auto"}}],"thread":null}"#, false, false),
        ] {
            let payload = scan(body);
            assert_eq!(
                (payload.continues_stored_history, payload.changes_stored_state),
                (continues, changes),
                "{body}"
            );
        }
    }

    #[test]
    fn a_deployment_stays_the_model_through_edits() {
        let edited = scan(r#"{"model":"cheap","max_tokens":9}"#).deployed_as("big").with_max_tokens(1);
        assert_eq!((edited.model(), &edited.bytes[..]), ("big", &br#"{"model":"cheap","max_tokens":1}"#[..]));
        assert_eq!(edited.with_model("other").bytes, r#"{"model":"other","max_tokens":1}"#);
        let form = Payload::opaque("--form".into()).deployed_as("a").with_model("b");
        assert_eq!((form.model(), form.as_sent.as_deref()), ("b", Some(&b"--form"[..])));
    }

    #[test]
    fn a_conversation_keeps_its_id_as_it_grows() {
        let id = |turns: &str| {
            scan(&format!(r#"{{"messages":[{{"role":"system","content":"s"}},{turns}]}}"#)).conversation_id()
        };
        let first = r#"{"role":"user","content":"a"}"#;
        assert_eq!(id(first), id(&format!(r#"{first},{{"role":"assistant","content":"b"}}"#)));
        assert_ne!(id(first), id(r#"{"role":"user","content":"c"}"#));
    }

    #[test]
    fn an_image_is_not_guessed_as_text() {
        assert!(
            scan(&format!(r#"{{"url":"data:image/png;base64,{}"}}"#, "iVBO".repeat(100_000))).rough_tokens() < 2000
        );
        assert_eq!(scan(&format!(r#"{{"a":"{}"}}"#, "word ".repeat(8000))).rough_tokens(), 10_002);
    }
}
