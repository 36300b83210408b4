//! The passages of a text and their terms: all that can be worked out before the question is known.

use std::ops::Range;

use super::kind::{self, Kind};
use super::{code, log, prose};
use crate::compress::rank::Bag;

/// In a larger text, short lines and sentences are joined so that there are about this many at most.
const MAX_PASSAGES: usize = 1 << 20;
const TALLY_BYTES: usize = 256;

pub struct Outline {
    pub(super) kind: Kind,
    /// In order, and together the whole text.
    pub passages: Vec<Passage>,
    pub bag: Bag,
    /// The characters before every [`TALLY_BYTES`]th byte.
    tallies: Vec<usize>,
}

pub struct Passage {
    pub span: Range<usize>,
    /// An earlier passage without which this one makes no sense: a heading, a table's header, a signature.
    pub(super) parent: Option<u32>,
    /// A paragraph, a function, a hunk, or a log record with its stack trace.
    pub(super) block: u32,
    /// What lies under one heading or in one file. In a log, the record's template.
    pub(super) section: u32,
    /// What it is worth whatever the question.
    pub(super) merit: f32,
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
        let bag = Bag::new(passages.iter().map(|passage| &text[passage.span.clone()]));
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

/// Of the characters that start in `utf8`.
fn count_characters(utf8: &[u8]) -> usize {
    utf8.iter().map(|byte| u16::from(byte & 0xc0 != 0x80)).sum::<u16>().into()
}

#[derive(Default)]
pub(super) struct Builder {
    pub passages: Vec<Passage>,
    starts_block: bool,
    starts_section: bool,
}

impl Builder {
    pub fn start_block(&mut self) {
        self.starts_block = true;
    }

    pub fn start_section(&mut self) {
        (self.starts_block, self.starts_section) = (true, true);
    }

    /// Adds the text from the end of the last passage up to `end`, and returns its number.
    pub fn push(&mut self, end: usize, parent: Option<u32>, merit: f32) -> u32 {
        let (start, block, section) = self.passages.last().map_or((0, 0, 0), |last| {
            (last.span.end, last.block + u32::from(self.starts_block), last.section + u32::from(self.starts_section))
        });
        (self.starts_block, self.starts_section) = (false, false);
        self.passages.push(Passage { span: start..end, parent, block, section, merit });
        self.passages.len() as u32 - 1
    }

    /// Adds the text up to `end` to the last passage, unless that would make it longer than `most`.
    pub fn extend(&mut self, end: usize, most: usize) -> bool {
        let last = self.passages.last_mut().filter(|last| end - last.span.start <= most);
        last.map(|last| last.span.end = end).is_some()
    }
}
