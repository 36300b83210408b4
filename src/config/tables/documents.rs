//! `[documents.NAME]`.

use std::io::Read;
use std::path::PathBuf;

use serde::Deserialize;
use toml::Spanned;

use super::{Result, SettingError};
use crate::config::named_documents::{self, DEFAULT_TOKENS, MAX_BYTES, MIN_TOKENS};
use crate::config::values::{Named, Tokens};
use crate::config::{NamedDocument, Sources};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DocumentTable {
    path: Spanned<String>,
    max_tokens: Option<Tokens<MIN_TOKENS>>,
}

pub fn build(tables: &Named<DocumentTable>, sources: &Sources) -> Result<Vec<NamedDocument>> {
    let mut documents = Vec::<NamedDocument>::new();
    for (name, spanned) in &tables.0 {
        let name = named_documents::name(name).map_err(|problem| SettingError::invalid(spanned, problem))?;
        if documents.iter().any(|other| other.name == name) {
            return Err(SettingError::invalid(spanned, "differs from another document's name only in letter case"));
        }
        let DocumentTable { path: written, max_tokens } = spanned.get_ref();
        let (path, mut bytes): (PathBuf, _) = (sources.beside_file(written.get_ref()), Vec::new());
        let invalid = |problem: String| SettingError::invalid(written, format!("names a file that {problem}"));
        let read = std::fs::File::open(&path).and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes));
        read.map_err(|error| invalid(format!("cannot be read: {error}\nhint: the path is relative to this file")))?;
        let text = named_documents::text(&bytes).map_err(|problem| invalid(problem.into()))?;
        documents.push(NamedDocument {
            name,
            path,
            text,
            max_tokens: max_tokens.map_or(DEFAULT_TOKENS, |tokens| tokens.0),
        });
    }
    Ok(documents)
}
