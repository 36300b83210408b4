//! Takes the tools that run only as tasks out of a server's list, since the gateway does not pass tasks on.
//!
//! rmcp drops the field that marks them, so this works on a message's text, before rmcp reads it.

use serde_json::Value;
use sse_stream::Sse;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream};
use tokio::process::ChildStdout;

use super::fault::MAX_MESSAGE_BYTES;

const PIPE_BYTES: usize = 64 << 10;

/// The message without such tools; `None` if it lists none.
pub fn filter(message: &[u8]) -> Option<String> {
    memchr::memmem::find(message, b"\"taskSupport\"")?;
    let mut message: Value = serde_json::from_slice(message).ok()?;
    let tools = message.pointer_mut("/result/tools")?.as_array_mut()?;
    let listed = tools.len();
    tools.retain(|tool| tool["execution"]["taskSupport"] != "required");
    (tools.len() < listed).then(|| message.to_string())
}

pub fn filter_event(mut event: Sse) -> Sse {
    event.data = event.data.map(|data| filter(data.as_bytes()).unwrap_or(data));
    event
}

/// A child's output, filtered. An overlong line passes in pieces, for rmcp to refuse.
pub fn filter_lines(output: ChildStdout) -> DuplexStream {
    let (mut writer, filtered) = tokio::io::duplex(PIPE_BYTES);
    tokio::spawn(async move {
        let mut output = BufReader::new(output);
        loop {
            let mut line = Vec::new();
            let Ok(1..) = (&mut output).take(MAX_MESSAGE_BYTES as u64).read_until(b'\n', &mut line).await else {
                return;
            };
            let line = filter(&line).map_or(line, |shorter| (shorter + "\n").into_bytes());
            if writer.write_all(&line).await.is_err() {
                return;
            }
        }
    });
    filtered
}
