//! The documents that clients upload.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Digest, Store, StoreError};

pub const MAX_DOCUMENTS_PER_OWNER: usize = 100;
/// The limit on the total size of all owners' documents.
pub const MAX_DOCUMENT_BYTES: u64 = 1 << 30;
/// The most documents returned when listing all owners' documents.
pub(super) const MAX_LISTED: usize = 1000;
/// Added to each document's size, so that the limit in bytes bounds their number too.
const ENTRY_BYTES: u64 = 4096;

/// A document's metadata. It is stored as JSON, so a new field needs a default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DocumentInfo {
    pub name: String,
    pub client: Option<String>,
    /// A hash of the text, in hexadecimal.
    pub version: String,
    pub bytes: u64,
    pub max_tokens: usize,
    pub updated_ms: i64,
}

impl DocumentInfo {
    pub(super) fn weight(&self) -> u64 {
        self.bytes + ENTRY_BYTES
    }

    pub(super) fn encode(&self) -> String {
        serde_json::json!(self).to_string()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PutOutcome {
    Stored,
    /// The owner already has [`MAX_DOCUMENTS_PER_OWNER`] documents.
    TooMany,
    Full,
}

impl PutOutcome {
    /// `others` and `others_weight` leave out the version that is replaced.
    pub(super) fn of(info: &DocumentInfo, others: usize, others_weight: u64) -> Self {
        match () {
            () if others >= MAX_DOCUMENTS_PER_OWNER => Self::TooMany,
            () if others_weight + info.weight() > MAX_DOCUMENT_BYTES => Self::Full,
            () => Self::Stored,
        }
    }
}

impl Store {
    pub async fn put_document(
        &self,
        owner: Digest,
        info: DocumentInfo,
        text: Arc<str>,
    ) -> Result<PutOutcome, StoreError> {
        self.0.documents.put(owner, info, text).await
    }

    /// Lists one owner's documents, or everyone's, sorted by name.
    pub async fn documents(&self, owner: Option<Digest>) -> Result<Vec<DocumentInfo>, StoreError> {
        let listed = self.0.documents.list(owner).await?;
        let mut listed = listed.iter().map(|info| self.decode(info)).collect::<Result<Vec<_>, _>>()?;
        listed.sort_by(|left, right| left.name.cmp(&right.name));
        Ok(listed)
    }

    pub async fn document(&self, owner: Digest, name: &str) -> Result<Option<(DocumentInfo, String)>, StoreError> {
        let found = self.0.documents.get(owner, name.into()).await?;
        found.map(|(info, text)| Ok((self.decode(&info)?, text))).transpose()
    }

    /// Returns whether the document existed.
    pub async fn delete_document(&self, owner: Digest, name: &str) -> Result<bool, StoreError> {
        self.0.documents.delete(owner, name.into()).await
    }

    fn decode(&self, info: &str) -> Result<DocumentInfo, StoreError> {
        let damaged =
            |_| StoreError::Damaged { place: self.0.place.clone(), cause: "a document cannot be read".into() };
        serde_json::from_str(info).map_err(damaged)
    }
}
