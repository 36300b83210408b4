//! A text's passages and terms: everything that can be computed before the question is known.

use std::ops::Range;

use super::kind::{self, Kind};
use super::passage::{Builder, Passage};
use super::{code, log, prose};
use crate::compress::rank::InvertedIndex;

/// In a larger text, short lines and sentences are joined so that there are about this many at most.
const MAX_PASSAGES: usize = 1 << 20;
const TALLY_BYTES: usize = 256;

pub struct Outline {
    pub(super) kind: Kind,
    /// In order, and covering the whole text.
    pub passages: Vec<Passage>,
    pub bag: InvertedIndex,
    /// Running totals: entry `i` counts the characters before byte `i * TALLY_BYTES`.
    tallies: Vec<usize>,
}

impl Outline {
    pub fn new(text: &str) -> Self {
        let (kind, least) = (kind::detect(text), text.len() / MAX_PASSAGES);
        let mut builder = Builder::default();
        match kind {
            Kind::Log => log::outline(text, least, &mut builder),
            Kind::Code => code::outline_source(text, least, &mut builder),
            Kind::Diff => code::outline_diff(text, least, &mut builder),
            Kind::Search => code::outline_search(text, least, &mut builder),
            Kind::Prose => prose::outline(text, least, &mut builder),
        }
        let mut passages = builder.passages;
        passages.shrink_to_fit();
        let bag = InvertedIndex::new(passages.iter().map(|passage| &text[passage.span.clone()]));
        let mut tallies = Vec::with_capacity(text.len() / TALLY_BYTES + 1);
        tallies.push(0);
        for block in text.as_bytes().chunks_exact(TALLY_BYTES) {
            tallies.push(tallies[tallies.len() - 1] + count_characters(block));
        }
        Self { kind, passages, bag, tallies }
    }

    /// How many characters `span` of the text has, without reading them all.
    pub(super) fn characters(&self, text: &str, span: Range<usize>) -> usize {
        let before =
            |at: usize| self.tallies[at / TALLY_BYTES] + count_characters(&text.as_bytes()[at - at % TALLY_BYTES..at]);
        before(span.end) - before(span.start)
    }

    pub fn bytes(&self) -> usize {
        self.passages.capacity() * size_of::<Passage>()
            + self.tallies.capacity() * size_of::<usize>()
            + self.bag.bytes()
    }
}

/// Counts the characters that start in `utf8`.
fn count_characters(utf8: &[u8]) -> usize {
    utf8.iter().map(|byte| u16::from(byte & 0xc0 != 0x80)).sum::<u16>().into()
}
