//! Named documents: those of the configuration, and those that clients upload. Each version is indexed once.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::OnceCell;
use tokio::time::Instant;

use crate::compress::Indexed;
use crate::config::NamedDocument;
use crate::runtime::cache::{Cache, Expiry};
use crate::runtime::cpu;
use crate::runtime::digest;
use crate::store::{Digest, DocumentInfo, PutOutcome, Store, StoreError};

/// Another replica's upload is seen within this time.
const FRESH_FOR: Duration = Duration::from_secs(1);
const MAX_CACHED_OWNERS: u64 = 10_000;
const MAX_CACHED_BYTES: u64 = 512 << 20;
/// An index is about this many times the size of its text.
const INDEX_RATIO: usize = 7;

#[derive(Clone)]
pub struct Document {
    pub info: Arc<DocumentInfo>,
    pub is_uploaded: bool,
    content: Arc<Content>,
}

struct Content {
    text: Arc<str>,
    indexed: OnceCell<Arc<Indexed>>,
}

impl Document {
    pub async fn indexed(&self) -> Arc<Indexed> {
        let text = &self.content.text;
        let build = || {
            let text = text.clone();
            cpu::run_for(text.len(), move || Arc::new(Indexed::new(text)))
        };
        self.content.indexed.get_or_init(build).await.clone()
    }
}

/// An owner's documents, and when the list was last refreshed from the store.
type Listing = (Arc<[Arc<DocumentInfo>]>, Instant);

pub struct Library {
    store: Store,
    listings: Cache<Listing>,
    /// Texts and their indexes, keyed by document version.
    contents: Cache<Arc<Content>>,
}

impl Library {
    pub fn new(store: Store) -> Self {
        Self {
            store,
            listings: Cache::new(MAX_CACHED_OWNERS, Expiry::Never),
            contents: Cache::of_bytes(MAX_CACHED_BYTES, Expiry::Never, |content| content.text.len() * INDEX_RATIO),
        }
    }

    pub fn configured(&self, document: &NamedDocument) -> Document {
        let info = self.describe(&document.name, None, &document.text, document.max_tokens);
        Document { is_uploaded: false, ..self.holding(info, document.text.clone()) }
    }

    pub fn describe(&self, name: &str, client: Option<&str>, text: &str, max_tokens: usize) -> DocumentInfo {
        DocumentInfo {
            name: name.into(),
            client: client.map(String::from),
            version: blake3::hash(text.as_bytes()).to_hex()[..32].into(),
            bytes: text.len() as u64,
            max_tokens,
            updated_ms: self.store.clock().millis(),
        }
    }

    fn holding(&self, info: DocumentInfo, text: Arc<str>) -> Document {
        let content = self.contents.get_or_insert_with(digest(&[info.version.as_bytes()]), || {
            Arc::new(Content { text, indexed: OnceCell::new() })
        });
        Document { info: Arc::new(info), is_uploaded: true, content }
    }

    pub async fn uploaded(&self, owner: Digest, name: &str) -> Result<Option<Document>, StoreError> {
        let find = |listed: &[Arc<DocumentInfo>]| listed.iter().find(|info| info.name == name).cloned();
        let known = self.listings.get(&owner).and_then(|(listed, at)| Some((find(&listed)?, listed, at)));
        let info = match known {
            Some((info, _, at)) if at.elapsed() < FRESH_FOR => Some(info),
            // Other calls use the old listing during the refresh, and so does this one if the store is down.
            Some((info, listed, _)) => {
                self.listings.insert(owner, (listed, Instant::now()));
                self.list(owner).await.map_or(Some(info), |listed| find(&listed))
            }
            None => find(&self.list(owner).await?),
        };
        let Some(info) = info else { return Ok(None) };
        if let Some(content) = self.contents.get(&digest(&[info.version.as_bytes()])) {
            return Ok(Some(Document { info, is_uploaded: true, content }));
        }
        Ok(self.store.document(owner, name).await?.map(|(info, text)| self.holding(info, text.into())))
    }

    async fn list(&self, owner: Digest) -> Result<Arc<[Arc<DocumentInfo>]>, StoreError> {
        let listed: Arc<[_]> = self.store.documents(Some(owner)).await?.into_iter().map(Arc::new).collect();
        self.listings.insert(owner, (listed.clone(), Instant::now()));
        Ok(listed)
    }

    pub async fn put(&self, owner: Digest, info: DocumentInfo, text: Arc<str>) -> Result<PutOutcome, StoreError> {
        let outcome = self.store.put_document(owner, info.clone(), text.clone()).await?;
        if outcome == PutOutcome::Stored {
            // Build the index during the upload, so that no call has to wait for it.
            self.holding(info, text).indexed().await;
            self.listings.remove(&owner);
        }
        Ok(outcome)
    }

    pub async fn delete(&self, owner: Digest, name: &str) -> Result<bool, StoreError> {
        self.store.delete_document(owner, name).await.inspect(|_| self.listings.remove(&owner))
    }
}

/// A document that a call names, looked up when the call arrived.
pub struct Named {
    pub name: String,
    /// A missing document fails the call only below the idempotency layer, so that a retry is still replayed.
    pub found: Result<Option<Document>, StoreError>,
}
