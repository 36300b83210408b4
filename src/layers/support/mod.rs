//! What several layers use, and is no layer itself.

pub mod async_layer;
pub mod embeddings;
pub mod learned;
pub mod subrequest;
