//! Implements `Cutter` with the compressor, so that the dialects need not import it.

use crate::compress;
use crate::dialect::{Chunking, Cutter};

pub struct Compressor;

impl Cutter for Compressor {
    fn split<'a>(&self, text: &'a str, chunking: Chunking) -> Vec<&'a str> {
        compress::split(text, chunking.max_tokens, chunking.overlap)
    }

    fn shrink(&self, text: &str, max_tokens: usize, question: &str) -> Option<String> {
        compress::shrink(text, max_tokens, question)
    }
}
