//! Copies a child's standard error to the gateway's log.

use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::ChildStderr;
use tokio::time::Instant;

use crate::mcp::secrets::Secrets;

const MAX_LINE_BYTES: u64 = 4096;
const MAX_LINES_PER_SECOND: u32 = 100;

/// Reads to the end, so that a full pipe never stalls the child.
pub async fn log(server: String, errors: ChildStderr, secrets: Secrets) {
    let mut errors = BufReader::new(errors);
    let (mut second, mut lines, mut is_cut) = (Instant::now(), 0, false);
    loop {
        let mut line = Vec::new();
        let Ok(1..) = (&mut errors).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await else { return };
        let is_rest_of_cut_line = is_cut;
        is_cut = line.len() as u64 == MAX_LINE_BYTES && !line.ends_with(b"\n");
        if is_rest_of_cut_line {
            continue;
        }
        if second.elapsed() >= Duration::from_secs(1) {
            (second, lines) = (Instant::now(), 0);
        }
        lines += 1;
        let shown = match lines {
            // Omit a truncated line entirely: a partial secret would escape redaction.
            ..MAX_LINES_PER_SECOND if is_cut => format!("[a line of over {MAX_LINE_BYTES} bytes omitted]"),
            ..MAX_LINES_PER_SECOND => secrets.redact(String::from_utf8_lossy(&line).trim_end()),
            MAX_LINES_PER_SECOND => "[the rest of this second's output omitted]".into(),
            _ => continue,
        };
        tracing::info!(server, "MCP server: {shown}");
    }
}
