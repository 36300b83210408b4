//! Finds each invalid call's correction in a second answer. In doubt there is none.

use super::reviewed::Reviewed;
use crate::dialect::tools::Declared;
use crate::json::fingerprint;
use crate::schema::{InvalidArguments, Tolerance, is_respelling, lookup_object, words};

/// What models put before a tool's name.
const PREFIXES: [&str; 4] = ["functions.", "functions:", "default_api.", "default_api:"];

/// One correction for each invalid call of `first`, in order, if every one has exactly one that is plainly its own.
pub fn corrections<'a>(first: &[Reviewed], second: &'a [Reviewed], declared: &Declared) -> Option<Vec<&'a Reviewed>> {
    let (invalid, valid): (Vec<_>, Vec<_>) = first.iter().partition(|call| call.is_invalid());
    let is_alone = first.len() == 1 && second.len() == 1;
    // The second answer may repeat its own calls, or the valid calls of the first. Repeats are ignored.
    let meaning = |call: &Reviewed| (call.tool(), fingerprint(call.arguments.as_bytes()));
    let mut seen: std::collections::HashSet<_> = valid.iter().map(|call| meaning(call)).collect();
    let offers: Vec<_> = second.iter().filter(|call| !call.is_invalid() && seen.insert(meaning(call))).collect();
    if offers.len() > first.len() + 1 {
        return None;
    }
    let mut chosen: Vec<&Reviewed> = Vec::new();
    for call in invalid {
        let mut named = offers.iter().copied().filter(|offer| is_same_tool(call, offer, declared)).peekable();
        let tool = named.peek()?.tool();
        let draft = InvalidArguments::new(&call.arguments, declared.schema(&tool).unwrap_or_default());
        let tolerance = match lookup_object(&named.peek()?.name) {
            Some(_) if is_alone => Tolerance::SingleLookup,
            Some(_) => Tolerance::Lookup,
            None => Tolerance::Strict,
        };
        let mut fitting =
            named.filter(|offer| offer.tool() != tool || draft.is_corrected_by(&offer.arguments, tolerance));
        let offer = fitting.next().filter(|offer| offer.tool() == tool && fitting.next().is_none())?;
        let mut siblings = valid.iter().filter(|sibling| sibling.tool() == tool);
        if chosen.iter().any(|taken| std::ptr::eq(*taken, offer))
            || !siblings.all(|sibling| draft.is_distinct_from(&offer.arguments, &sibling.arguments))
        {
            return None;
        }
        chosen.push(offer);
    }
    Some(chosen)
}

fn is_same_tool(call: &Reviewed, offer: &Reviewed, declared: &Declared) -> bool {
    call.namespace == offer.namespace
        && (call.name == offer.name || (declared.lacks(&call.tool()) && may_mean(&call.name, &offer.name)))
}

/// Whether a name that no tool has can stand for this tool's.
pub fn may_mean(unknown: &str, tool: &str) -> bool {
    let unknown = PREFIXES.iter().find_map(|prefix| unknown.strip_prefix(prefix)).unwrap_or(unknown);
    let without_server = tool.rsplit("__").next().unwrap_or(tool);
    let object = lookup_object(unknown).unwrap_or_else(|| words(unknown).concat());
    is_respelling(unknown, tool) || is_respelling(unknown, without_server) || lookup_object(tool) == Some(object)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_may_be_respelled_but_never_become_another_action() {
        let same = [
            ("wether", "weather"),
            ("serach", "search"),
            ("ReadFile", "read_file"),
            ("functions.pay", "pay"),
            ("pay", "mcp__bank__pay"),
            ("weather", "get_weather"),
            ("find_user", "get_user"),
        ];
        let other = [
            ("archive_file", "delete_file"),
            ("get_limit", "set_limit"),
            ("lock_door", "unlock_door"),
            ("file", "delete_file"),
            ("get_user", "get_order"),
            ("reset_db1", "reset_db12"),
            ("mcp__test__drop", "mcp__live__drop"),
            ("play", "pay"),
        ];
        assert_eq!(same.map(|(unknown, tool)| may_mean(unknown, tool)), [true; 7]);
        assert_eq!(other.map(|(unknown, tool)| may_mean(unknown, tool)), [false; 8]);
    }
}
