//! Markup that only string literals can make. Everything else that goes in is escaped.

use std::fmt::Display;

use crate::text::printable;

#[derive(Default)]
pub struct Html(pub String);

pub trait Fragment {
    fn markup(&self) -> String;
}

impl Fragment for Html {
    fn markup(&self) -> String {
        self.0.clone()
    }
}

impl<T: Display> Fragment for T {
    fn markup(&self) -> String {
        printable(&self.to_string())
            .replace('&', "&amp;")
            .replace('<', "&lt;")
            .replace('>', "&gt;")
            .replace('"', "&quot;")
            .replace('\'', "&#39;")
    }
}

impl FromIterator<Html> for Html {
    fn from_iter<I: IntoIterator<Item = Html>>(parts: I) -> Self {
        Self(parts.into_iter().map(|part| part.0).collect())
    }
}

/// As `format!`. `concat!` rules out `{name}`, which would get round the escaping.
macro_rules! html {
    ($template:literal $(, $value:expr)* $(,)?) => {
        Html(format!(concat!($template) $(, Fragment::markup(&$value))*))
    };
}
pub(super) use html;
