//! Groups a document's passages into chunks of about a paragraph, and scores them by their meaning.

use std::ops::Range;

use super::kind::Kind;
use super::outline::Outline;
use super::passage::Shape;
use crate::compress::rank::best_first;
use crate::compress::reading::MIN_DOCUMENT_BYTES;

/// A chunk ends at a paragraph break once it reaches the lower length, and at any sentence at the upper.
const CHUNK_BYTES: Range<usize> = 240..720;
/// The score of the chunk nearest in meaning. It equals roughly the best keyword score.
const NEAREST_SCORE: f32 = 3.0;
const NEAR_CHUNKS: usize = 64;

/// A document, as an embedding model sees it.
pub struct Chunked<'a> {
    /// A hash of its text.
    pub id: [u8; 32],
    pub count: usize,
    pub texts: &'a dyn Fn() -> Vec<String>,
}

/// How near in meaning each chunk is to a question, or `None` if that is not known.
pub type Similarity<'a> = &'a dyn Fn(&Chunked, &str) -> Option<Vec<f32>>;

/// Runs of passages that cover the text. A heading starts a chunk, and a list stays in one unless it is long.
pub fn of(outline: &Outline) -> Vec<Range<usize>> {
    let (passages, mut chunks, mut start) = (&outline.passages, Vec::new(), 0);
    for at in 1..passages.len() {
        let (last, next) = (&passages[at - 1], &passages[at]);
        let bytes = last.span.end - passages[start].span.start;
        let ends = match next.shape {
            Shape::Heading => true,
            Shape::Item | Shape::ItemRest => bytes >= 2 * CHUNK_BYTES.end,
            _ if last.shape == Shape::Heading => false,
            _ => bytes >= if last.block == next.block { CHUNK_BYTES.end } else { CHUNK_BYTES.start },
        };
        if ends {
            chunks.push(std::mem::replace(&mut start, at)..at);
        }
    }
    chunks.extend((start < passages.len()).then_some(start..passages.len()));
    chunks
}

/// The passages above a chunk that it needs: its headings and its table's header, the nearest first.
pub fn ancestors(outline: &Outline, chunk: &Range<usize>) -> impl Iterator<Item = usize> {
    let parent = |at: usize| outline.passages[at].parent.map(|parent| parent as usize);
    std::iter::successors(parent(chunk.start), move |at| parent(*at))
}

pub fn span(outline: &Outline, passages: &Range<usize>) -> Range<usize> {
    outline.passages[passages.start].span.start..outline.passages[passages.end - 1].span.end
}

/// A chunk under its nearest headings.
pub fn text(text: &str, outline: &Outline, chunk: &Range<usize>) -> String {
    let mut above: Vec<_> = ancestors(outline, chunk).take(2).map(|at| outline.passages[at].span.clone()).collect();
    above.reverse();
    above.into_iter().chain([span(outline, chunk)]).map(|span| &text[span]).collect()
}

/// Turns similarities into scores by their rank, since each model has a scale of its own.
pub fn by_rank(similarities: &[f32]) -> Vec<f32> {
    let mut scores = vec![0.0; similarities.len()];
    for (rank, at) in best_first(similarities).take(NEAR_CHUNKS).enumerate() {
        scores[at] = NEAREST_SCORE * 3.0 / (3.0 + rank as f32);
    }
    scores
}

/// The score that each passage of a prose document gains from its similarity to the question.
pub fn score_passages(document: &str, outline: &Outline, question: &str, similarity: Similarity) -> Option<Vec<f32>> {
    if outline.kind != Kind::Prose || document.len() < MIN_DOCUMENT_BYTES {
        return None;
    }
    let chunks = of(outline);
    let texts = || chunks.iter().map(|chunk| text(document, outline, chunk)).collect();
    let chunked = Chunked { id: blake3::hash(document.as_bytes()).into(), count: chunks.len(), texts: &texts };
    let scores = by_rank(&similarity(&chunked, question)?);
    Some(chunks.iter().zip(scores).flat_map(|(chunk, score)| std::iter::repeat_n(score, chunk.len())).collect())
}
