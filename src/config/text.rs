//! Turns the bytes of a user's file into text.

/// Decodes UTF-8, or UTF-16 with a byte order mark. Invalid bytes become U+FFFD.
pub fn decode_text(bytes: &[u8]) -> String {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    // Tools that join or append to files leave a second byte order mark, a Ctrl-Z or half a character at the ends.
    text.trim_start_matches('\u{feff}').trim_end_matches(['\u{1a}', '\u{fffd}']).to_owned()
}

/// As [`decode_text`], with every line ending as `\n`.
pub fn decode_lines(bytes: &[u8]) -> String {
    decode_text(bytes).replace("\r\n", "\n").replace('\r', "\n")
}
