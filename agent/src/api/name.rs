//! The names of Kubernetes objects.

/// Accepts a name that Kubernetes would, which is then safe in any path or selector.
pub fn object_name(text: &str) -> Result<String, String> {
    let is_label = |label: &str| {
        let allowed = label
            .bytes()
            .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        allowed && !label.is_empty() && !label.starts_with('-') && !label.ends_with('-')
    };
    if text.len() <= 253 && text.split('.').all(is_label) {
        Ok(text.into())
    } else {
        Err("a Kubernetes name has at most 253 lower-case letters, digits, dots and dashes".into())
    }
}

/// Also takes `node/NAME`, as `kubectl get --output name` prints it.
pub(crate) fn node_name(text: &str) -> Result<String, String> {
    match text.split_once('/') {
        Some(("node" | "nodes" | "no", name)) => object_name(name),
        _ => object_name(text),
    }
}
