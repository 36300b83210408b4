//! Undoes the encodings that bodies and files come in.

use std::io::{self, Read};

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

    /// Stops one byte past `limit`, so a longer result means that the body is too large.
    pub async fn decode(self, bytes: Bytes, limit: usize) -> io::Result<Bytes> {
        crate::cpu::run_for(bytes.len(), move || {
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

/// The text of a file in UTF-8 or, as Windows tools save it, UTF-16. What is neither reads as U+FFFD.
pub fn saved_text(bytes: &[u8]) -> String {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ => String::from_utf8_lossy(bytes).into_owned(),
    };
    text.trim_start_matches('\u{feff}').trim_end_matches('\u{1a}').to_owned()
}
