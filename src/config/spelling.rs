//! Finds the name that a user misspelled.

/// The choice that `name` misspells, if any. Names are compared word by word, so `min_delay` is not `max_delay`.
pub fn near_miss<'a>(name: &str, choices: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let words = |name: &str| -> Vec<String> { name.split(['_', '-', '.', ' ']).map(str::to_lowercase).collect() };
    let ours = words(name);
    let is_near = |choice: &&str| {
        let theirs = words(choice);
        ours.concat() == theirs.concat()
            || ours.len() == theirs.len() && ours.iter().zip(&theirs).all(|(a, b)| a == b || is_typo(a, b))
    };
    choices.filter(is_near).min_by_key(|choice| strsim::osa_distance(name, choice))
}

fn is_typo(a: &str, b: &str) -> bool {
    let (a_length, b_length) = (a.chars().count(), b.chars().count());
    if a_length.abs_diff(b_length) > 2 {
        return false;
    }
    let edits = strsim::osa_distance(a, b);
    match a_length.max(b_length) {
        // Replacing a letter of a short word often makes another word, as `rpd` is to `rpm`.
        ..=5 => edits == 1 && strsim::hamming(a, b) != Ok(1),
        6 => edits == 1,
        _ => edits <= 2,
    }
}
