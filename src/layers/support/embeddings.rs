//! The embeddings of documents and questions, fetched through the gateway's own layers once for each caller.
//!
//! Ranking does no I/O. So it runs once to learn which texts it wants, and again when those have been fetched.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::{Instant, timeout_at};

use crate::call::Call;
use crate::compress::Chunked;
use crate::layers::support::subrequest::Subrequests;
use crate::runtime::cache::{Cache, Expiry};

/// A document with more chunks, which is about 8 MB of text, is ranked by its words alone.
const MAX_CHUNKS: usize = 20_000;
const BATCH: usize = 64;
const AT_ONCE: usize = 4;
const MAX_CACHED_BYTES: u64 = 256 << 20;
/// The size assumed for each vector in the cache, since an entry is weighed before it is fetched.
const VECTOR_BYTES: usize = 2048;
/// How long a call waits for a new document's embeddings. After that they are still fetched, for later calls.
const DOCUMENT_WAIT: Duration = Duration::from_secs(30);
const QUESTION_WAIT: Duration = Duration::from_secs(3);
/// After a failure, ranking uses words alone for this long, so that calls do not wait for another failure.
const REST_AFTER_FAILURE: Duration = Duration::from_secs(60);

type Key = [u8; 32];
/// An embedding quantised to one byte per dimension, and its Euclidean norm.
type Vector = (Box<[i8]>, f32);

struct Vectors {
    count: usize,
    fetched: OnceCell<Vec<Vector>>,
}

pub struct Embeddings {
    vectors: Cache<Arc<Vectors>>,
    resting: Cache<()>,
}

impl Default for Embeddings {
    fn default() -> Self {
        Self {
            vectors: Cache::of_bytes(MAX_CACHED_BYTES, Expiry::Never, |vectors| vectors.count * VECTOR_BYTES),
            resting: Cache::new(10_000, Expiry::AfterWrite(REST_AFTER_FAILURE)),
        }
    }
}

/// One call's use of the embeddings.
pub struct Lookup {
    embeddings: Arc<Embeddings>,
    model: String,
    /// A hash of the caller and the model.
    owner: Key,
    wanted: Mutex<Vec<(Key, Vec<String>)>>,
}

impl Lookup {
    pub fn new(embeddings: &Arc<Embeddings>, call: &Call, model: &str) -> Arc<Self> {
        let owner = blake3::keyed_hash(&call.request.caller.scope, model.as_bytes()).into();
        Arc::new(Self { embeddings: embeddings.clone(), model: model.into(), owner, wanted: Mutex::default() })
    }

    /// A score for each chunk, proportional to its cosine with `question`. `None` until both have been fetched.
    pub fn similarity(&self, document: &Chunked, question: &str) -> Option<Vec<f32>> {
        if document.count > MAX_CHUNKS || question.trim().is_empty() {
            return None;
        }
        let chunks = self.get(&document.id, document.texts);
        let asked = self.get(question.as_bytes(), &|| vec![question.to_owned()]);
        let (chunks, asked) = chunks.zip(asked)?;
        let (asked, _) = asked.fetched.get()?.first()?;
        let cosine = |(chunk, length): &Vector| {
            let product: i32 = chunk.iter().zip(asked).map(|(left, right)| i32::from(*left) * i32::from(*right)).sum();
            (chunk.len() == asked.len()).then_some(product as f32 / length)
        };
        chunks.fetched.get()?.iter().map(cosine).collect()
    }

    fn get(&self, id: &[u8], texts: &dyn Fn() -> Vec<String>) -> Option<Arc<Vectors>> {
        let key = blake3::keyed_hash(&self.owner, id).into();
        let found = self.embeddings.vectors.get(&key).filter(|vectors| vectors.fetched.initialized());
        if found.is_none() && !self.embeddings.resting.contains(&self.owner) {
            self.wanted.lock().push((key, texts()));
        }
        found
    }

    /// Fetches what the ranking wanted, and tells whether all of it came in time.
    pub async fn fetch(self: &Arc<Self>, subrequests: &Subrequests, call: &Call) -> bool {
        let wanted = std::mem::take(&mut *self.wanted.lock());
        let wait = if wanted.iter().any(|(_, texts)| texts.len() > 1) { DOCUMENT_WAIT } else { QUESTION_WAIT };
        let now = Instant::now();
        let half_of_rest = call.request.gives_up_at.map(|limit| limit.saturating_duration_since(now) / 2);
        let deadline = now + half_of_rest.map_or(wait, |half| half.min(wait));
        // Spawned, so that a partly embedded document is finished even if this call stops waiting.
        let spawn = |(key, texts)| tokio::spawn(self.clone().embed(subrequests.clone(), call.clone(), key, texts));
        let fetched = timeout_at(deadline, join_all(wanted.into_iter().map(spawn))).await;
        if fetched.is_err() && wait == QUESTION_WAIT {
            self.embeddings.resting.insert(self.owner, ());
        }
        fetched
            .is_ok_and(|fetched| !fetched.is_empty() && fetched.into_iter().all(|has_come| has_come.unwrap_or(false)))
    }

    async fn embed(self: Arc<Self>, subrequests: Subrequests, call: Call, key: Key, texts: Vec<String>) -> bool {
        let Embeddings { vectors, resting } = &*self.embeddings;
        let vectors =
            vectors.get_or_insert_with(key, || Arc::new(Vectors { count: texts.len(), fetched: OnceCell::new() }));
        let fetch = || async {
            if resting.contains(&self.owner) {
                return Err(());
            }
            let batch =
                |start: usize| subrequests.embed(&call, &self.model, &texts[start..texts.len().min(start + BATCH)]);
            let batches = stream::iter((0..texts.len()).step_by(BATCH)).map(batch).buffered(AT_ONCE);
            let all = batches.map_ok(|batch| Vec::from_iter(batch.iter().map(|vector| quantised(vector)))).try_concat();
            all.await.map_err(|reason: &str| {
                let model = &self.model;
                tracing::warn!(model, reason, "`context.embedding_model` gave no embeddings, so words alone rank");
                resting.insert(self.owner, ());
            })
        };
        vectors.fetched.get_or_try_init(fetch).await.is_ok()
    }
}

fn quantised(vector: &[f32]) -> Vector {
    let largest = vector.iter().fold(f32::MIN_POSITIVE, |largest, value| largest.max(value.abs()));
    let bytes: Box<[i8]> = vector.iter().map(|value| (value / largest * 127.0).round() as i8).collect();
    let length = bytes.iter().map(|byte| f32::from(*byte).powi(2)).sum::<f32>().sqrt();
    (bytes, length.max(1.0))
}
