//! Documents in Redis: a hash of metadata for each owner, a key for each text, a set of owners and a total size.

use std::sync::Arc;

use redis::ScriptInvocation;

use super::{Redis, hex, name};
use crate::store::backend::{DocumentBackend, StoreFuture};
use crate::store::documents::MAX_LISTED;
use crate::store::{Digest, DocumentInfo, MAX_DOCUMENT_BYTES, MAX_DOCUMENTS_PER_OWNER, PutOutcome};

fn list_name(owner: &Digest) -> String {
    name(format_args!("documents:of:{}", hex(owner)))
}

/// Adds the keys and the name that every script on one document begins with.
fn about(mut script: ScriptInvocation<'static>, owner: &Digest, document: &str) -> ScriptInvocation<'static> {
    script.key(list_name(owner)).key(name(format_args!("document:{}:{document}", hex(owner))));
    script.key(&["documents:lists", "documents:weight"].map(name)).arg(document);
    script
}

impl DocumentBackend for Redis {
    fn put(&self, owner: Digest, info: DocumentInfo, text: Arc<str>) -> StoreFuture<'_, PutOutcome> {
        Box::pin(async move {
            let mut script = about(script!("put_document"), &owner, &info.name);
            script
                .arg(info.encode())
                .arg(&*text)
                .arg(info.weight())
                .arg(MAX_DOCUMENTS_PER_OWNER)
                .arg(MAX_DOCUMENT_BYTES);
            Ok(match &*self.bulk.run::<String>(&script).await? {
                "stored" => PutOutcome::Stored,
                "full" => PutOutcome::Full,
                _ => PutOutcome::TooMany,
            })
        })
    }

    fn list(&self, owner: Option<Digest>) -> StoreFuture<'_, Vec<String>> {
        Box::pin(async move {
            let mut script = script!("list_documents");
            script.key(name("documents:lists")).key(owner.as_ref().map(list_name)).arg(MAX_LISTED);
            self.control.run(&script).await
        })
    }

    fn get(&self, owner: Digest, name: String) -> StoreFuture<'_, Option<(String, String)>> {
        Box::pin(async move { self.bulk.run(&about(script!("get_document"), &owner, &name)).await })
    }

    fn delete(&self, owner: Digest, name: String) -> StoreFuture<'_, bool> {
        Box::pin(async move { self.bulk.run(&about(script!("delete_document"), &owner, &name)).await })
    }
}
