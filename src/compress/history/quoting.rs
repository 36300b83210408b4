//! How a note quotes an omitted message.

use crate::conversation::Role;

/// Who a text is from, as the notes name them.
pub fn speaker(role: Role, from_tool: bool) -> &'static str {
    match role {
        _ if from_tool => "tool",
        Role::Assistant => "assistant",
        _ => "user",
    }
}

/// A tool's text must not be able to end the note that quotes it, and go on as the user.
pub fn defused(quoted: &str) -> String {
    quoted.replace("[End of ", "(End of ")
}
