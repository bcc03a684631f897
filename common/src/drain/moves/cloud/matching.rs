//! Finds a phrase in a message, however either of them is spelled, but not inside a name.

/// Drivers print a name straight after one of these.
const NOUNS: [&str; 4] = ["volume", "disk", "node", "instance"];

pub fn has_phrase(message: &str, phrase: &str) -> bool {
    after_phrase(message, phrase).next().is_some()
}

/// The rest of `message` after each place that holds `phrase`.
pub fn after_phrase<'a>(message: &'a str, phrase: &'a str) -> impl Iterator<Item = &'a str> {
    let words = words(phrase);
    message.char_indices().filter_map(move |(start, _)| {
        let (first, others) = words.split_first()?;
        let mut rest = strip_word(&message[start..], first)?;
        for word in others {
            rest = strip_word(rest.trim_start_matches(is_joiner), word)?;
        }
        let end = message.len() - rest.len();
        (!is_in_name(message, start, end)).then_some(rest)
    })
}

/// `rateLimit`, `RATE_LIMIT` and `rate limit` each have two words.
pub fn words(phrase: &str) -> Vec<&str> {
    let mut words = Vec::new();
    for part in phrase.split(is_joiner).filter(|part| !part.is_empty()) {
        let mut start = 0;
        for end in (1..part.len()).filter(|&at| is_hump(part, at)) {
            words.push(&part[start..end]);
            start = end;
        }
        words.push(&part[start..]);
    }
    words
}

fn is_joiner(c: char) -> bool {
    c.is_whitespace() || c == '_' || c == '-'
}

fn is_name_char(c: char) -> bool {
    c.is_alphanumeric() || "_-./".contains(c)
}

fn strip_word<'a>(text: &'a str, word: &str) -> Option<&'a str> {
    let (head, rest) = text.split_at_checked(word.len())?;
    head.eq_ignore_ascii_case(word).then_some(rest)
}

/// Whether a capital starts a new word at `at`, as the `L` in `rateLimit` and in `APILimit`.
fn is_hump(text: &str, at: usize) -> bool {
    matches!(
        text.as_bytes().split_at(at),
        ([.., b'a'..=b'z' | b'0'..=b'9'], [b'A'..=b'Z', ..])
            | ([.., b'A'..=b'Z'], [b'A'..=b'Z', b'a'..=b'z', ..])
    )
}

/// Whether `start..end` of `message` is a name, or a part of a name, a path or a longer word.
fn is_in_name(message: &str, start: usize, end: usize) -> bool {
    let before = message[..start].trim_end_matches(is_name_char);
    // Go's `%q` prints a line break as `\n`, and that `n` is no part of the next word.
    let is_escape = before.ends_with('\\') && message[before.len()..start].starts_with(['n', 't']);
    let head = &message[before.len() + usize::from(is_escape)..start];
    let tail = message[end..].split(|c| !is_name_char(c)).next();
    let tail = tail.unwrap_or_default().trim_end_matches('.');
    let whole = &message[start - head.len()..end + tail.len()];
    let has_capital = whole.contains(char::is_uppercase);
    if head.is_empty() && tail.is_empty() {
        return !has_capital && !whole.contains(char::is_whitespace) && ends_with_noun(before);
    }
    // Kubernetes' names have no capitals. Error codes do, and many wrap a shorter code.
    let is_code = has_capital && !whole.contains(['-', '/']);
    let starts_word = head.is_empty() || head.ends_with(['_', '.']) || is_hump(message, start);
    let ends_word = tail.is_empty() || tail.starts_with(['_', '.']) || is_hump(message, end);
    !(is_code && starts_word && ends_word)
}

fn ends_with_noun(text: &str) -> bool {
    let text = text.trim_end_matches([' ', '"', '\'', '\\', '(']);
    let last = text.rsplit(|c| !is_name_char(c)).next().unwrap_or_default();
    NOUNS.iter().any(|noun| noun.eq_ignore_ascii_case(last))
}
