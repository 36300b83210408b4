//! Rewrites raw messages: a server's before rmcp parses them, and rmcp's before a child process reads them.

use sse_stream::Sse;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, DuplexStream};
use tokio::process::{ChildStdin, ChildStdout};

use super::task_tools;
use crate::mcp::fault::MAX_MESSAGE_BYTES;
use crate::mcp::numbers;

const PIPE_BYTES: usize = 64 << 10;

/// A server's message as rmcp should read it; `None` if it is fine as it is.
pub fn incoming(message: &[u8]) -> Option<Vec<u8>> {
    let masked = numbers::mask(message);
    task_tools::filter(masked.as_deref().unwrap_or(message)).map(String::into_bytes).or(masked)
}

pub fn incoming_event(mut event: Sse) -> Sse {
    let edited = event.data.as_ref().and_then(|data| String::from_utf8(incoming(data.as_bytes())?).ok());
    event.data = edited.or(event.data);
    event
}

/// An overlong line is forwarded in pieces, and rmcp rejects it.
pub fn from_child(output: ChildStdout) -> DuplexStream {
    let (writer, reader) = tokio::io::duplex(PIPE_BYTES);
    tokio::spawn(copy_lines(output, writer, MAX_MESSAGE_BYTES as u64, incoming));
    reader
}

pub fn to_child(input: ChildStdin) -> DuplexStream {
    let (writer, reader) = tokio::io::duplex(PIPE_BYTES);
    tokio::spawn(copy_lines(reader, input, u64::MAX, numbers::unmask));
    writer
}

async fn copy_lines(
    from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    max_line_bytes: u64,
    edit: fn(&[u8]) -> Option<Vec<u8>>,
) {
    let mut from = BufReader::new(from);
    loop {
        let mut line = Vec::new();
        let Ok(1..) = (&mut from).take(max_line_bytes).read_until(b'\n', &mut line).await else { return };
        if let Some(mut edited) = line.strip_suffix(b"\n").and_then(edit) {
            edited.push(b'\n');
            line = edited;
        }
        if to.write_all(&line).await.is_err() {
            return;
        }
    }
}
