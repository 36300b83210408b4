//! The ways to get a [`Config`].

use std::net::SocketAddr;
use std::path::PathBuf;

use super::document::Document;
use super::tables::{File, ListenOnly};
use super::{Config, ConfigError, Sources};

/// Reads the file, if there is one, and applies the environment and the flags.
pub fn load(sources: &Sources) -> Result<Config, ConfigError> {
    Ok(Config { file: sources.file(), ..from_document(&read_file(sources)?, sources)? })
}

/// Reads only the address to listen on, so the variables that other settings use need not be set.
pub fn listen_address(sources: &Sources) -> Result<SocketAddr, ConfigError> {
    read_file(sources)?.parse(&sources.variables_for_file(), |file: ListenOnly| file.address(sources))
}

/// Reads a built-in configuration. The user's file and environment are ignored.
pub fn from_text(text: &str, listen: Option<String>, upstream: Option<String>) -> Result<Config, ConfigError> {
    let sources = Sources { listen, upstream, data_dir: Some(PathBuf::new()), ..Sources::default() };
    from_document(&Document::decode("the built-in configuration".into(), text.as_bytes())?, &sources)
}

pub(super) fn from_document(document: &Document, sources: &Sources) -> Result<Config, ConfigError> {
    document.parse(&sources.variables_for_file(), |file: File| file.build(sources))
}

fn read_file(sources: &Sources) -> Result<Document, ConfigError> {
    sources.file().map_or_else(|| Ok(Document::default()), |path| Document::read(&path))
}
