//! Which model a name means, and which upstream serves it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::call::Call;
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
    /// Aliases with a `*`, in lower case, the longest first.
    patterns: Vec<(String, Arc<Model>)>,
    /// Model names that the configuration itself refers to, such as fallbacks. No pattern matches them.
    literal_names: HashSet<String>,
    only_model: Option<String>,
}

impl Routes {
    /// The keys and header values of every upstream and model.
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        let of_models = self.models.iter().flat_map(|model| model.overrides.header_values());
        self.upstreams.iter().flat_map(|upstream| upstream.secrets()).chain(of_models)
    }

    /// Upstreams that are also in `previous` keep their queues and what they have learned.
    pub fn new(config: &Config, previous: Option<&Routes>) -> Self {
        let upstreams = config.upstreams.iter().map(|settings| {
            let previous = previous.and_then(|routes| routes.upstreams.iter().find(|old| *old.name == settings.name));
            Arc::new(Upstream::new(settings.clone(), previous.map(Arc::as_ref)))
        });
        let models: Vec<_> = config.models.iter().cloned().map(Arc::new).collect();
        let names = models.iter().flat_map(|model| {
            model.aliases.iter().chain([&model.name]).map(|name| (name.to_lowercase(), model.clone()))
        });
        let (mut patterns, exact): (Vec<_>, Vec<_>) = names.partition(|(name, _)| name.contains('*'));
        patterns.sort_by_key(|(pattern, _)| std::cmp::Reverse(pattern.len()));
        let fallbacks = models.iter().flat_map(|model| &model.fallbacks);
        let literal_names = fallbacks
            .chain(&config.context.summary_model)
            .chain(&config.only_model)
            .map(|name| name.to_lowercase())
            .collect();
        Self {
            upstreams: upstreams.collect(),
            upstream_by_route: config.upstream_by_route,
            models,
            by_name: exact.into_iter().collect(),
            patterns,
            literal_names,
            only_model: config.only_model.clone(),
        }
    }

    /// The name to route `call` by.
    pub fn asked<'a>(&'a self, call: &'a Call) -> &'a str {
        let is_conversation =
            |_: &&str| !call.is_subrequest() && call.payload.readable && call.endpoint().operation().is_some();
        self.only_model.as_deref().filter(is_conversation).unwrap_or(call.payload.model())
    }

    pub fn default_upstream(&self, endpoint: &Endpoint) -> &Arc<Upstream> {
        let api = if endpoint.anthropic { Api::Messages } else { Api::Chat };
        let mut candidates = self.upstreams.iter().filter(|_| self.upstream_by_route);
        candidates.find(|upstream| upstream.settings.apis.contains(&api)).unwrap_or(&self.upstreams[0])
    }

    pub fn upstream(&self, model: Option<&Model>, endpoint: &Endpoint) -> &Arc<Upstream> {
        model
            .and_then(|model| self.upstreams.get(model.relays.first()?.upstream))
            .unwrap_or_else(|| self.default_upstream(endpoint))
    }

    pub fn model(&self, name: &str) -> Option<&Arc<Model>> {
        if self.by_name.is_empty() {
            return None;
        }
        self.by_name.get(name).or_else(|| {
            let name = name.to_lowercase();
            let mut patterns =
                self.patterns.iter().filter(|_| !(name.is_empty() || self.literal_names.contains(&name)));
            self.by_name
                .get(&name)
                .or_else(|| patterns.find(|(pattern, _)| matches(pattern, &name)).map(|(_, model)| model))
        })
    }

    /// What `name` is an alias for, else itself.
    pub fn real_name<'a>(&'a self, name: &'a str) -> &'a str {
        self.model(name).map_or(name, |model| &model.name)
    }

    pub fn aliases(&self) -> impl Iterator<Item = &str> {
        self.models.iter().flat_map(|model| &model.aliases).map(String::as_str).filter(|alias| !alias.contains('*'))
    }

    /// The upstreams whose models a caller of `endpoint` can reach.
    pub(super) fn listed(&self, endpoint: &Endpoint) -> &[Arc<Upstream>] {
        if self.upstream_by_route { std::slice::from_ref(self.default_upstream(endpoint)) } else { &self.upstreams }
    }

    pub(super) fn adds_to_model_list(&self) -> bool {
        (self.upstreams.len() > 1 && !self.upstream_by_route) || self.aliases().next().is_some()
    }
}

/// Each `*` in `pattern` stands for any text.
fn matches(pattern: &str, name: &str) -> bool {
    let mut pieces = pattern.split('*');
    let (first, last) = (pieces.next().unwrap_or_default(), pieces.next_back().unwrap_or_default());
    let middle = name.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    middle.and_then(|middle| pieces.try_fold(middle, |rest, piece| Some(rest.split_once(piece)?.1))).is_some()
}
