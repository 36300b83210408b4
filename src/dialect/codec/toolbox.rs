//! Offers the caller's tools as plain functions with valid names, and remembers what each name stands for.

use std::collections::{HashMap, HashSet};

use super::ids::is_plain;
use super::{Adaptations, Part, Request, Tool, ToolChoice, ToolKind, ToolName, schema};

const MAX_NAME_BYTES: usize = 64;
const HASH_DIGITS: usize = 8;

#[derive(Clone, Default)]
pub struct Toolbox {
    by_flat_name: HashMap<String, (ToolName, ToolKind)>,
    flat_names: HashMap<ToolName, String>,
}

impl Toolbox {
    /// The tool that the upstream calls `flat_name`. One that nobody declared keeps its name.
    pub fn resolve(&self, flat_name: &str) -> (ToolName, ToolKind) {
        let undeclared = || (ToolName { name: flat_name.into(), ..ToolName::default() }, ToolKind::Function);
        self.by_flat_name.get(flat_name).cloned().unwrap_or_else(undeclared)
    }

    /// Replaces `tool` with its flat name.
    fn rename(&mut self, tool: &mut ToolName, kind: ToolKind) {
        let name = self.flat_names.entry(tool.clone()).or_insert_with(|| {
            let joined = tool.joined();
            let is_usable =
                is_plain(&joined) && joined.len() <= MAX_NAME_BYTES && !self.by_flat_name.contains_key(&joined);
            let name = if is_usable { joined } else { shortened(&joined, tool) };
            self.by_flat_name.insert(name.clone(), (tool.clone(), kind));
            name
        });
        *tool = ToolName { namespace: String::new(), name: name.clone() };
    }
}

/// A valid name: a hash and the end of `joined`, since the end tells the tools of one server apart.
fn shortened(joined: &str, tool: &ToolName) -> String {
    let plain: String =
        joined.chars().map(|letter| if letter.is_ascii_alphanumeric() { letter } else { '_' }).collect();
    let hash = blake3::hash(format!("{}\n{}", tool.namespace, tool.name).as_bytes()).to_hex();
    let start = plain.len().saturating_sub(MAX_NAME_BYTES - HASH_DIGITS - 2);
    format!("t{}_{}", &hash[..HASH_DIGITS], &plain[start..])
}

pub fn flatten(request: &mut Request, notes: &mut Adaptations) -> Toolbox {
    let calls = request.turns.iter().flat_map(|turn| turn.calls());
    let used: Vec<_> = calls.map(|call| call.tool.clone()).collect();
    let mut wanted: HashSet<_> = used.iter().collect();
    if let Some(ToolChoice::Tool(tool)) = &request.tool_choice {
        wanted.insert(tool);
    }
    let mut toolbox = Toolbox::default();
    request.tools.retain_mut(|tool| {
        let is_offered =
            (!tool.is_deferred || wanted.contains(&tool.name)) && !toolbox.flat_names.contains_key(&tool.name);
        if is_offered {
            toolbox.rename(&mut tool.name, tool.kind);
            tool.schema = schema::for_tool(std::mem::take(&mut tool.schema), notes);
        }
        is_offered
    });
    if request.tools.is_empty() {
        // With calls in its history and no tools, Claude refuses the request and DeepSeek writes markup.
        (request.tool_choice, request.forbids_parallel_calls) = (used.first().map(|_| ToolChoice::None), false);
        for mut name in used {
            if !toolbox.flat_names.contains_key(&name) {
                toolbox.rename(&mut name, ToolKind::Function);
                request.tools.push(Tool { name, schema: schema::ANY_OBJECT.into(), ..Tool::default() });
            }
        }
    }
    if let Some(ToolChoice::Tool(tool)) = &mut request.tool_choice {
        toolbox.rename(tool, ToolKind::Function);
    }
    for part in request.turns.iter_mut().flat_map(|turn| &mut turn.parts) {
        if let Part::Call(call) = part {
            toolbox.rename(&mut call.tool, ToolKind::Function);
        }
    }
    toolbox
}
