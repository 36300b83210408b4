use std::collections::HashMap;
use std::sync::Arc;

use super::{Memory, done};
use crate::store::backend::{DocumentBackend, StoreFuture};
use crate::store::documents::MAX_LISTED;
use crate::store::{Digest, DocumentInfo, PutOutcome};

type ByName = HashMap<String, (DocumentInfo, Arc<str>)>;

#[derive(Default)]
pub struct Documents {
    by_owner: HashMap<Digest, ByName>,
    weight: u64,
}

impl DocumentBackend for Memory {
    fn put(&self, owner: Digest, info: DocumentInfo, text: Arc<str>) -> StoreFuture<'_, PutOutcome> {
        let Documents { by_owner, weight } = &mut *self.documents.lock();
        let old = by_owner.get(&owner).and_then(|own| own.get(&info.name)).map(|(old, _)| old.weight());
        let others = by_owner.get(&owner).map_or(0, HashMap::len) - usize::from(old.is_some());
        let outcome = PutOutcome::of(&info, others, *weight - old.unwrap_or(0));
        if outcome == PutOutcome::Stored {
            *weight = *weight - old.unwrap_or(0) + info.weight();
            by_owner.entry(owner).or_default().insert(info.name.clone(), (info, text));
        }
        done(outcome)
    }

    fn list(&self, owner: Option<Digest>) -> StoreFuture<'_, Vec<String>> {
        let by_owner = &self.documents.lock().by_owner;
        let everyones = by_owner.values().take(if owner.is_none() { MAX_LISTED } else { 0 });
        let owned = owner.and_then(|owner| by_owner.get(&owner)).into_iter().chain(everyones);
        done(owned.flat_map(HashMap::values).take(MAX_LISTED).map(|(info, _)| info.encode()).collect())
    }

    fn get(&self, owner: Digest, name: String) -> StoreFuture<'_, Option<(String, String)>> {
        let found = self.documents.lock().by_owner.get(&owner).and_then(|own| own.get(&name)).cloned();
        done(found.map(|(info, text)| (info.encode(), text.to_string())))
    }

    fn delete(&self, owner: Digest, name: String) -> StoreFuture<'_, bool> {
        let Documents { by_owner, weight } = &mut *self.documents.lock();
        let removed = by_owner.get_mut(&owner).and_then(|own| own.remove(&name));
        if by_owner.get(&owner).is_some_and(HashMap::is_empty) {
            by_owner.remove(&owner);
        }
        done(removed.map(|(info, _)| *weight -= info.weight()).is_some())
    }
}
