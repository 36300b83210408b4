//! The binary encoding of a stored reply, used by every backend.
//!
//! In order, with big-endian numbers: a checksum of the rest (16 bytes), the status (2), whether the cost is known (1),
//! the cost (8), the number of headers (4), each name and value behind its length (4), then the body.

use bytes::{Buf, BufMut, Bytes};
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::units::Money;

const CHECKSUM: usize = 16;

/// The size of the fields from the status to the number of headers.
const FIXED_FIELDS: usize = 2 + 1 + 8 + 4;

/// Counted for each record on top of its bytes: its key, fingerprint and index entries.
const OVERHEAD: u64 = 200;

#[derive(Clone, Debug, PartialEq)]
pub struct StoredReply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub cost: Option<Money>,
}

/// Owns exactly its bytes, whereas a reply's headers and body may keep far larger read buffers alive.
#[derive(Clone, PartialEq)]
pub struct Record(pub Bytes);

impl Record {
    pub fn encode(reply: &StoredReply) -> Self {
        let parts = || reply.headers.iter().flat_map(|(name, value)| [name.as_str().as_bytes(), value.as_bytes()]);
        let size = CHECKSUM + FIXED_FIELDS + parts().map(|part| 4 + part.len()).sum::<usize>() + reply.body.len();
        let mut bytes = Vec::with_capacity(size);
        bytes.put_bytes(0, CHECKSUM);
        bytes.put_u16(reply.status);
        bytes.put_u8(reply.cost.is_some().into());
        bytes.put_u64(reply.cost.unwrap_or_default().nanos());
        bytes.put_u32(reply.headers.len() as u32);
        for part in parts() {
            bytes.put_u32(part.len() as u32);
            bytes.put_slice(part);
        }
        bytes.put_slice(&reply.body);
        let checksum = blake3::hash(&bytes[CHECKSUM..]);
        bytes[..CHECKSUM].copy_from_slice(&checksum.as_bytes()[..CHECKSUM]);
        Self(bytes.into())
    }

    /// Verifies the checksum, since neither SQLite nor Redis detects corruption inside a value.
    pub fn is_intact(&self) -> bool {
        self.0.split_at_checked(CHECKSUM).is_some_and(|(sum, rest)| blake3::hash(rest).as_bytes().starts_with(sum))
    }

    pub fn decode(&self) -> Option<StoredReply> {
        let mut rest = self.0.clone();
        take(&mut rest, CHECKSUM)?;
        let status = rest.try_get_u16().ok()?;
        let is_priced = rest.try_get_u8().ok()? != 0;
        let cost = Money::from_nanos(rest.try_get_u64().ok()?);
        let mut headers = HeaderMap::new();
        for _ in 0..rest.try_get_u32().ok()? {
            let name = HeaderName::from_bytes(&take_counted(&mut rest)?).ok()?;
            let value = HeaderValue::from_maybe_shared(take_counted(&mut rest)?).ok()?;
            headers.try_append(name, value).ok()?;
        }
        Some(StoredReply { status, headers, body: rest, cost: is_priced.then_some(cost) })
    }

    pub fn weight(&self) -> u64 {
        self.0.len() as u64 + OVERHEAD
    }
}

fn take(bytes: &mut Bytes, length: usize) -> Option<Bytes> {
    (length <= bytes.len()).then(|| bytes.split_to(length))
}

fn take_counted(bytes: &mut Bytes) -> Option<Bytes> {
    let length = bytes.try_get_u32().ok()?;
    take(bytes, length as usize)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::testing::reply;

    #[test]
    fn a_reply_comes_back_whole() {
        for cost in [None, Some(Money::default()), Money::from_usd(0.25)] {
            let reply = StoredReply { cost, ..reply(b"\xff\x00 not text") };
            let record = Record::encode(&reply);
            assert!(record.is_intact());
            assert_eq!(record.decode(), Some(reply));
        }
    }

    #[test]
    fn any_changed_or_missing_byte_is_noticed_without_a_panic() {
        let whole = Record::encode(&reply(b"body")).0;
        for at in 0..whole.len() {
            let mut changed = whole.to_vec();
            changed[at] ^= 0x80;
            for damaged in [Record(changed.into()), Record(whole.slice(..at))] {
                assert!(!damaged.is_intact());
                damaged.decode();
            }
        }
    }
}
