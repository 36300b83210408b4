//! What was changed in a request or left out of it, in words for a header and the timeline.

use crate::json::Node;

const MAX_NOTES: usize = 32;
const MAX_NAME_CHARACTERS: usize = 40;

#[derive(Clone, Debug, Default)]
pub struct Adaptations(Vec<String>);

impl Adaptations {
    pub fn push(&mut self, note: String) {
        if self.0.len() < MAX_NOTES && !self.0.contains(&note) {
            self.0.push(note);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn left_out(&mut self, name: &str) {
        self.push(format!("left out {}", label(name)));
    }

    /// Returns the members named in `used`. Any other that has content is noted as left out.
    pub fn pick<'a, const N: usize>(&mut self, object: Node<'a>, used: [&str; N]) -> [Node<'a>; N] {
        let mut found = [Node::default(); N];
        for (name, value) in object.members() {
            match used.iter().position(|used| *used.as_bytes() == *name) {
                Some(at) => found[at] = value,
                None if value.has_content() => self.left_out(&String::from_utf8_lossy(&name)),
                None => {}
            }
        }
        found
    }
}

impl std::fmt::Display for Adaptations {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.0.join(", "))
    }
}

/// A name that the caller wrote, made safe to repeat.
pub fn label(name: &str) -> String {
    let safe = |letter: char| if letter.is_ascii_alphanumeric() || "_-./".contains(letter) { letter } else { '?' };
    name.chars().take(MAX_NAME_CHARACTERS).map(safe).collect()
}
