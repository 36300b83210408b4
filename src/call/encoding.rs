//! Undoes the encodings that bodies come in.

use std::io::{self, Read, Write};

use bytes::Bytes;
use http::{HeaderMap, header};

/// zstd frames that need a larger window (2 to this power) are refused, as in browsers and most servers.
const MAX_ZSTD_WINDOW_LOG: u32 = 27;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Identity,
    Gzip,
    Deflate,
    Zstd,
    Unknown,
}

impl Encoding {
    pub fn of(headers: &HeaderMap) -> Self {
        let Some(name) = headers.get(header::CONTENT_ENCODING) else { return Self::Identity };
        match name.as_bytes().trim_ascii().to_ascii_lowercase().as_slice() {
            b"" | b"identity" => Self::Identity,
            b"gzip" | b"x-gzip" => Self::Gzip,
            b"deflate" => Self::Deflate,
            b"zstd" => Self::Zstd,
            _ => Self::Unknown,
        }
    }

    /// A decoder for a streamed body. `None` if the body is not encoded, or cannot be decoded.
    pub fn decoder(self) -> Option<Box<Decoder>> {
        let sink = match self {
            Self::Identity | Self::Unknown => return None,
            Self::Gzip => Sink::Gzip(flate2::write::MultiGzDecoder::new(Vec::new())),
            Self::Deflate => Sink::Deflate(flate2::write::ZlibDecoder::new(Vec::new())),
            Self::Zstd => {
                let mut decoder = zstd::stream::write::Decoder::new(Vec::new()).ok()?;
                decoder.window_log_max(MAX_ZSTD_WINDOW_LOG).ok()?;
                Sink::Zstd(decoder)
            }
        };
        Some(Box::new(Decoder { sink, input: Bytes::new() }))
    }

    /// Stops one byte past `limit`, so a longer result means that the body is too large.
    pub async fn decode(self, bytes: Bytes, limit: usize) -> io::Result<Bytes> {
        crate::runtime::cpu::run_for(bytes.len(), move || {
            let reader: Box<dyn Read> = match self {
                Self::Identity => return Ok(bytes),
                Self::Gzip => Box::new(flate2::read::MultiGzDecoder::new(&bytes[..])),
                Self::Deflate => Box::new(flate2::read::ZlibDecoder::new(&bytes[..])),
                Self::Zstd => {
                    let mut decoder = zstd::Decoder::new(&bytes[..])?;
                    decoder.window_log_max(MAX_ZSTD_WINDOW_LOG)?;
                    Box::new(decoder)
                }
                Self::Unknown => return Err(io::ErrorKind::Unsupported.into()),
            };
            let mut plain = Vec::new();
            reader.take(limit as u64 + 1).read_to_end(&mut plain)?;
            Ok(plain.into())
        })
        .await
    }
}

/// Decodes a body piece by piece.
pub struct Decoder {
    sink: Sink,
    input: Bytes,
}

enum Sink {
    Gzip(flate2::write::MultiGzDecoder<Vec<u8>>),
    Deflate(flate2::write::ZlibDecoder<Vec<u8>>),
    Zstd(zstd::stream::write::Decoder<'static, Vec<u8>>),
}

impl Decoder {
    /// Call this only after [`Self::next`] has returned `None`, since it replaces any unread input.
    pub fn push(&mut self, input: Bytes) {
        self.input = input;
    }

    /// `None` when more input is needed.
    pub fn next(&mut self) -> io::Result<Option<Bytes>> {
        // Small steps, since a few bytes can stand for megabytes.
        const STEP: usize = 256;
        while !self.input.is_empty() {
            let step = self.input.split_to(self.input.len().min(STEP));
            let write = |sink: &mut dyn Write| sink.write_all(&step).and_then(|()| sink.flush());
            let plain = match &mut self.sink {
                Sink::Gzip(sink) => write(sink).map(|()| sink.get_mut()),
                Sink::Deflate(sink) => write(sink).map(|()| sink.get_mut()),
                Sink::Zstd(sink) => write(sink).map(|()| sink.get_mut()),
            }?;
            if !plain.is_empty() {
                return Ok(Some(std::mem::take(plain).into()));
            }
        }
        Ok(None)
    }
}
