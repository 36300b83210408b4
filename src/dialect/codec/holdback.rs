//! Finds a marker in text that arrives in pieces.

/// Holds back the end of a text for as long as it may be the start of a marker.
#[derive(Default)]
pub struct Holdback(String);

impl Holdback {
    /// The text that is now known to precede any marker and, if one was found, the text from there on.
    pub fn push(&mut self, piece: &str, markers: &[impl AsRef<str>]) -> (String, Option<String>) {
        let mut text = self.take() + piece;
        if let Some(at) = markers.iter().filter_map(|marker| text.find(marker.as_ref())).min() {
            let rest = text.split_off(at);
            return (text, Some(rest));
        }
        let longest = markers.iter().map(|marker| marker.as_ref().len()).max().unwrap_or(0);
        let may_open = |at: &usize| {
            text.get(*at..).is_some_and(|end| markers.iter().any(|marker| marker.as_ref().starts_with(end)))
        };
        let held_from = (text.len().saturating_sub(longest)..text.len()).find(may_open).unwrap_or(text.len());
        self.0 = text.split_off(held_from);
        (text, None)
    }

    pub fn take(&mut self) -> String {
        std::mem::take(&mut self.0)
    }
}
