//! Keeps text from the cluster from acting on a terminal.

/// Spells out control characters and direction overrides, so that `text` stays one inert line.
pub fn printable(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            line.extend(c.escape_default());
        } else {
            line.push(c);
        }
    }
    line
}

/// Cuts `text` to `max` characters, and marks the cut.
pub fn clipped(text: &str, max: usize) -> String {
    match text.char_indices().nth(max) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// `noun` takes a plain s in the plural.
pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// With commas between them.
pub fn listed<T: std::fmt::Display>(items: &[T]) -> String {
    let items: Vec<_> = items.iter().map(T::to_string).collect();
    items.join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_line_breaks_become_text() {
        assert_eq!(
            printable("é\x1b[2J\r\n\u{202e}"),
            "é\\u{1b}[2J\\r\\n\\u{202e}"
        );
    }

    #[test]
    fn clipping_counts_characters() {
        assert_eq!([clipped("ééé", 2), clipped("éé", 2)], ["éé…", "éé"]);
    }
}
