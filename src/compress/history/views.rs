//! Shrinks what a coding agent has read of a file.

use crate::compress::draft::Part;
use crate::compress::omission::mark_with;
use crate::compress::shrink::{self, Focus, counted};

const HOLES_NOTE: &str = "[Lines of this file are omitted. Read the part that you need again before editing it]\n";
const HOLES_NOTE_TOKENS: usize = 24;
/// With less room, excerpts of a file are of no use.
const MIN_VIEW_TOKENS: usize = 100;

/// What stands for a view of a file that is omitted.
pub fn blank(part: &Part) -> (String, usize) {
    counted(mark_with(part.text.lines().count(), "line", "; read it again before editing"))
}

/// An old view is omitted whole. The agent would only ask for a fresh one again, so that gets excerpts and a warning.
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
