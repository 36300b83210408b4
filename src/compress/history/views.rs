//! Shrinks what a coding agent has read of a file.

use crate::compress::draft::Part;
use crate::compress::omission::mark_with;
use crate::compress::shrink::{self, Focus, counted};

const HOLES_NOTE: &str = "[Lines of this file are omitted. Read the part that you need again before editing it]\n";
const HOLES_NOTE_TOKENS: usize = 24;
/// With less room, excerpts of a file are of no use.
const MIN_VIEW_TOKENS: usize = 100;

/// The marker that replaces an omitted view of a file.
pub fn blank(part: &Part) -> (String, usize) {
    counted(mark_with(part.text.lines().count(), "line", "; read it again before editing"))
}

/// An old view is omitted whole. A fresh one gets excerpts and a warning, or the agent would just request it again.
pub fn shrink(part: &Part, room: usize, is_fresh: bool, focus: Focus) -> (String, usize) {
    let shrunk = match is_fresh {
        true if room >= MIN_VIEW_TOKENS => {
            counted(HOLES_NOTE.to_owned() + &shrink::cut(&part.text, part.tokens, room - HOLES_NOTE_TOKENS, focus).0)
        }
        true => counted(mark_with(part.text.lines().count(), "line", "; read fewer at a time")),
        false => blank(part),
    };
    if shrunk.1 <= room { shrunk } else { shrink::cut(&part.text, part.tokens, room, focus) }
}
