//! The unit in which a text is kept or omitted.

use std::ops::Range;

pub struct Passage {
    pub span: Range<usize>,
    /// An earlier passage without which this one makes no sense: a heading, a table's header, a signature.
    pub(super) parent: Option<u32>,
    /// A paragraph, a function, a hunk, or a log record with its stack trace.
    pub(super) block: u32,
    /// What lies under one heading or in one file. In a log, the record's template.
    pub(super) section: u32,
    /// The base score, independent of the question.
    pub(super) base_score: f32,
    pub(super) shape: Shape,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Shape {
    Plain,
    Heading,
    /// The line that introduces a list.
    Lead,
    /// The start of a list's item.
    Item,
    /// A further sentence of an item.
    ItemRest,
}

impl Passage {
    pub(super) fn is_in_list(&self) -> bool {
        matches!(self.shape, Shape::Item | Shape::ItemRest)
    }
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
    pub fn push(&mut self, end: usize, parent: Option<u32>, base_score: f32) -> u32 {
        let (start, block, section) = self.passages.last().map_or((0, 0, 0), |last| {
            (last.span.end, last.block + u32::from(self.starts_block), last.section + u32::from(self.starts_section))
        });
        (self.starts_block, self.starts_section) = (false, false);
        self.passages.push(Passage { span: start..end, parent, block, section, base_score, shape: Shape::Plain });
        self.passages.len() as u32 - 1
    }

    /// Adds the text up to `end` to the last passage, unless that would make it longer than `most`.
    pub fn extend(&mut self, end: usize, most: usize) -> bool {
        let last = self.passages.last_mut().filter(|last| end - last.span.start <= most);
        last.map(|last| last.span.end = end).is_some()
    }
}
