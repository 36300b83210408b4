//! Puts a conversation into the order that every provider accepts.

use rustc_hash::FxHashMap;

use super::{Adaptations, Part, Profile, Quirks, Request, Role, SealKind, ToolResult, Turn};

const ORPHAN_NOTE: &str = "[The result of an earlier tool call:]";

pub fn keep_own_reasoning(request: &mut Request, profile: &Profile) {
    let is_wanted = |part: &Part| match part {
        Part::Reasoning(reasoning) => {
            reasoning.origin == profile.origin
                && reasoning.seal.kind != SealKind::Unneeded
                && !profile.quirks.refuses_old_reasoning
        }
        _ => true,
    };
    request.turns.iter_mut().for_each(|turn| turn.parts.retain(is_wanted));
}

/// Puts one result for each call straight after the call's turn. A call with none is dropped, and a result with no call
/// becomes text.
pub fn pair_calls(request: &mut Request, notes: &mut Adaptations) {
    // Each result, keyed by its call's turn and the call's index among that turn's parts.
    let mut results: FxHashMap<(usize, usize), ToolResult> = FxHashMap::default();
    // Some providers number their calls afresh in each turn, or give several one id.
    let mut open: std::collections::HashMap<String, (usize, Vec<usize>)> = Default::default();
    for (at, turn) in request.turns.iter_mut().enumerate() {
        for (index, part) in turn.parts.iter().enumerate().rev() {
            if let Part::Call(call) = part {
                let (call_turn, places) = open.entry(call.id.clone()).or_default();
                if std::mem::replace(call_turn, at) != at {
                    places.clear();
                }
                places.push(index);
            }
        }
        if turn.results().next().is_none() {
            continue;
        }
        turn.role = Role::User;
        for part in std::mem::take(&mut turn.parts) {
            let Part::Result(result) = part else {
                turn.parts.push(part);
                continue;
            };
            // The last place is never taken away, so a result that comes twice replaces the first.
            let call = open.get_mut(&result.call_id).and_then(|(call_turn, places)| {
                Some((*call_turn, if places.len() > 1 { places.pop()? } else { *places.first()? }))
            });
            match call {
                Some(call) => drop(results.insert(call, result)),
                None => {
                    notes.push("made text of a tool result with no call".into());
                    turn.parts.extend([Part::note(ORPHAN_NOTE)].into_iter().chain(result.content));
                }
            }
        }
    }
    for (at, Turn { role, parts }) in std::mem::take(&mut request.turns).into_iter().enumerate() {
        let (mut kept, mut answers) = (Vec::with_capacity(parts.len()), Vec::new());
        for (index, part) in parts.into_iter().enumerate() {
            match (&part, results.remove(&(at, index))) {
                (Part::Call(_), None) => notes.push("left out a tool call with no result".into()),
                (Part::Text(text), _) if text.is_empty() => {}
                (_, result) => {
                    answers.extend(result.map(Part::Result));
                    kept.push(part);
                }
            }
        }
        // Providers refuse a turn that holds only reasoning.
        if !kept.iter().all(|part| matches!(part, Part::Reasoning(_))) {
            request.push(role, kept);
            request.push(Role::Tool, answers);
        }
    }
}

/// Replaces refused media with placeholders, except what the user has just sent, which the answer needs.
pub fn replace_refused_media(request: &mut Request, quirks: Quirks, notes: &mut Adaptations) {
    let latest = request.turns.iter().rposition(|turn| turn.role != Role::System);
    let end = latest.map_or(0, |at| at + usize::from(request.turns[at].role != Role::User));
    let mut replace = |part: &mut Part| {
        let kind = match part {
            Part::Image { .. } if quirks.refuses_images => "image",
            Part::Document { .. } if quirks.refuses_documents => "document",
            _ => return,
        };
        notes.push(format!("replaced earlier {kind}s with a placeholder"));
        *part = Part::note(&format!("[1 {kind} omitted, since this model cannot read {kind}s]"));
    };
    for part in request.turns[..end].iter_mut().flat_map(|turn| &mut turn.parts) {
        match part {
            Part::Result(result) => result.content.iter_mut().for_each(&mut replace),
            part => replace(part),
        }
    }
}
