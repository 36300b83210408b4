//! The resources that clients subscribe to, and the matching subscriptions that the gateway holds at a server.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rmcp::model::SubscriptionFilter;
use serde_json::json;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use super::link::Link;

const SUBSCRIBE_TIMEOUT: Duration = Duration::from_secs(10);
const LISTEN_AGAIN_AFTER: Duration = Duration::from_secs(5);

/// The subscriber count for each resource of a server. It survives server restarts and configuration reloads.
#[derive(Clone, Default)]
pub struct ResourceSubscriptions(watch::Sender<BTreeMap<String, usize>>);

/// One client's subscription to one resource. Dropping it unsubscribes.
pub struct Watch {
    list: ResourceSubscriptions,
    uri: String,
}

impl ResourceSubscriptions {
    pub fn add(&self, uri: &str) -> Watch {
        self.0.send_if_modified(|counts| {
            let count = counts.entry(uri.into()).or_default();
            *count += 1;
            *count == 1
        });
        Watch { list: self.clone(), uri: uri.into() }
    }

    pub fn is_empty(&self) -> bool {
        self.0.borrow().is_empty()
    }

    /// Keeps the server's subscriptions in step with the list, for as long as it is polled.
    pub async fn maintain(&self, link: &Link, renewed: &Notify) {
        let mut changes = self.0.subscribe();
        let mut subscribed = BTreeSet::new();
        let mut is_new_session = true;
        loop {
            let wanted: BTreeSet<_> = changes.borrow_and_update().keys().cloned().collect();
            if link.is_stateless() {
                tokio::select! {
                    () = listen(link, wanted) => {}
                    _ = changes.changed() => {}
                }
                continue;
            }
            // Within a session the client's own subscribe request is forwarded, so that it sees the response.
            let missing = wanted.iter().filter(|_| is_new_session).map(|uri| ("resources/subscribe", uri));
            let unwanted = subscribed.difference(&wanted).map(|uri| ("resources/unsubscribe", uri));
            for (method, uri) in missing.chain(unwanted).collect::<Vec<_>>() {
                let _ = timeout(SUBSCRIBE_TIMEOUT, link.send(method, json!({"uri": uri}), None)).await;
            }
            subscribed = wanted;
            is_new_session = tokio::select! {
                () = renewed.notified() => true,
                _ = changes.changed() => false,
            };
            if is_new_session {
                link.dispatcher.tools_may_have_changed();
            }
        }
    }
}

/// A stateless server sends notifications only on a `listen` stream. The dispatcher handles them as they arrive.
async fn listen(link: &Link, uris: BTreeSet<String>) {
    let mut filter = SubscriptionFilter::default();
    filter.tools_list_changed = Some(true);
    filter.prompts_list_changed = Some(true);
    filter.resources_list_changed = Some(true);
    filter.resource_subscriptions = (!uris.is_empty()).then(|| uris.into_iter().collect());
    let filter = filter.supported_by(&link.about.capabilities);
    if filter == SubscriptionFilter::default() {
        return std::future::pending().await;
    }
    if let Ok(mut subscription) = link.peer.listen(filter).await {
        while let Ok(Some(_)) = subscription.next().await {}
        link.dispatcher.tools_may_have_changed();
    }
    sleep(LISTEN_AGAIN_AFTER).await;
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.list.0.send_if_modified(|counts| {
            let Some(count) = counts.get_mut(&self.uri) else { return false };
            *count -= 1;
            *count == 0 && counts.remove(&self.uri).is_some()
        });
    }
}
