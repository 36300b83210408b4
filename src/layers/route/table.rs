//! Which model a name means, and which upstream serves it.

use std::collections::HashMap;
use std::sync::Arc;

use crate::config::{Config, Model};
use crate::dialect::{Api, Endpoint};
use crate::upstream::Upstream;

pub struct Routes {
    /// The default is first.
    pub upstreams: Vec<Arc<Upstream>>,
    upstream_by_route: bool,
    models: Vec<Arc<Model>>,
    /// By each name and alias, in lower case.
    by_name: HashMap<String, Arc<Model>>,
}

impl Routes {
    /// Upstreams that are also in `previous` keep their queues and what they have learned.
    pub fn new(config: &Config, previous: Option<&Routes>) -> Self {
        let upstreams = config.upstreams.iter().map(|settings| {
            let previous = previous.and_then(|routes| routes.upstreams.iter().find(|old| *old.name == settings.name));
            Arc::new(Upstream::new(settings.clone(), previous.map(Arc::as_ref)))
        });
        let models: Vec<_> = config.models.iter().cloned().map(Arc::new).collect();
        let by_name = models
            .iter()
            .flat_map(|model| {
                model.aliases.iter().chain([&model.name]).map(|name| (name.to_lowercase(), model.clone()))
            })
            .collect();
        Self { upstreams: upstreams.collect(), upstream_by_route: config.upstream_by_route, models, by_name }
    }

    pub fn default_upstream(&self, endpoint: &Endpoint) -> &Arc<Upstream> {
        let api = if endpoint.anthropic { Api::Messages } else { Api::Chat };
        let mut candidates = self.upstreams.iter().filter(|_| self.upstream_by_route);
        candidates.find(|upstream| upstream.settings.apis.contains(&api)).unwrap_or(&self.upstreams[0])
    }

    pub fn upstream(&self, model: Option<&Model>, endpoint: &Endpoint) -> &Arc<Upstream> {
        model.and_then(|model| self.upstreams.get(model.upstream?)).unwrap_or_else(|| self.default_upstream(endpoint))
    }

    pub fn model(&self, name: &str) -> Option<&Arc<Model>> {
        if self.by_name.is_empty() {
            None
        } else {
            self.by_name.get(name).or_else(|| self.by_name.get(&name.to_lowercase()))
        }
    }

    /// What `name` is an alias for, else itself.
    pub fn real_name<'a>(&'a self, name: &'a str) -> &'a str {
        self.model(name).map_or(name, |model| &model.name)
    }

    pub fn aliases(&self) -> impl Iterator<Item = &str> {
        self.models.iter().flat_map(|model| &model.aliases).map(String::as_str)
    }

    /// The upstreams whose models a caller of `endpoint` can reach.
    pub(super) fn listed(&self, endpoint: &Endpoint) -> &[Arc<Upstream>] {
        if self.upstream_by_route { std::slice::from_ref(self.default_upstream(endpoint)) } else { &self.upstreams }
    }

    pub(super) fn adds_to_model_list(&self) -> bool {
        (self.upstreams.len() > 1 && !self.upstream_by_route) || self.aliases().next().is_some()
    }
}
