//! A connection that still reads the reply of a server which hung up during the upload.
//!
//! A server that refuses a large body answers at once and closes. Its answer is then waiting in the socket, but hyper
//! would give up at the failed write, and a 413 would look like an outage.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use hyper::rt::{Read, ReadBufCursor, Write};

/// Discards what is written after the server has hung up. Reading then finds the reply, or else the end.
pub struct ReadsEarlyReply<T>(pub T);

fn unless_hung_up<T>(result: io::Result<T>, discarded: impl FnOnce() -> T) -> io::Result<T> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset) => Ok(discarded()),
        result => result,
    }
}

impl<T: Read + Unpin> Read for ReadsEarlyReply<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(context, buffer)
    }
}

impl<T: Write + Unpin> Write for ReadsEarlyReply<T> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes).map(|written| unless_hung_up(written, || bytes.len()))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let length = || parts.iter().map(|part| part.len()).sum();
        Pin::new(&mut self.0).poll_write_vectored(context, parts).map(|written| unless_hung_up(written, length))
    }

    fn is_write_vectored(&self) -> bool {
        self.0.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context).map(|flushed| unless_hung_up(flushed, || ()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}
