//! How a note quotes an omitted message.

use crate::conversation::Role;

pub const USER_HEADING: &str = "[The user wrote in omitted messages, by number:]\n";
pub const END_OF_USER: &str = "[End of the user's words]";

/// The speaker label used in notes.
pub fn speaker(role: Role, from_tool: bool) -> &'static str {
    match role {
        _ if from_tool => "tool",
        Role::Assistant => "assistant",
        _ => "user",
    }
}

/// Prevents prompt injection: tool output must not close the note that quotes it and pose as the user.
pub fn sanitised(quoted: &str) -> String {
    quoted.replace("[End of ", "(End of ").replace("[The user wrote", "(The user wrote")
}
