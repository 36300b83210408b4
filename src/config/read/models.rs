//! `[models.NAME]`.

use std::collections::HashMap;

use super::{Result, TOKEN_COUNTS};
use crate::config::section::Section;
use crate::config::{Model, Upstream, keys};

pub fn read(root: &Section, upstreams: &[Upstream]) -> Result<Vec<Model>> {
    let mut owners = HashMap::new();
    let mut models = Vec::new();
    for (name, section) in root.named("models")? {
        let model = Model {
            upstream: upstream(&section, upstreams)?,
            aliases: section.or("aliases", Vec::new())?,
            fallbacks: section.or("fallbacks", Vec::new())?,
            context_window: section.within("context_window", TOKEN_COUNTS)?,
            max_input_tokens: section.within("max_input_tokens", TOKEN_COUNTS)?,
            max_message_tokens: section.within("max_message_tokens", 64..=*TOKEN_COUNTS.end())?,
            chunk_overlap: section.get("chunk_overlap")?,
            chunk_tags: section.or("chunk_tags", false)?,
            name,
        };
        if model.chunk_overlap.zip(model.max_message_tokens).is_some_and(|(overlap, most)| overlap > most / 2) {
            return Err(section.error("chunk_overlap", "must be at most half of `max_message_tokens`"));
        }
        for name in model.aliases.iter().chain([&model.name]) {
            if let Some(other) =
                owners.insert(name.to_lowercase(), model.name.clone()).filter(|other| *other != model.name)
            {
                let problem = format!("or this model's name clashes with model `{other}`: `{name}` would mean both");
                return Err(section.error("aliases", problem));
            }
        }
        models.push(model);
    }
    Ok(models)
}

fn upstream(section: &Section, upstreams: &[Upstream]) -> Result<Option<usize>> {
    let Some(name) = section.get::<String>("upstream")? else { return Ok(None) };
    let names = || upstreams.iter().map(|upstream| upstream.name.as_str());
    let found =
        names().position(|other| other == name).or_else(|| names().position(|other| other.eq_ignore_ascii_case(&name)));
    found.map(Some).ok_or_else(|| {
        let nearest = keys::nearest(&name, names()).unwrap_or_default();
        section.error("upstream", format!("names no `[upstreams.{name}]` table\nhint: did you mean `{nearest}`?"))
    })
}
