//! Label selectors, as `kubectl --selector` reads them.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::meta::Labels;

/// Matches the labels that meet all of its requirements.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Selector(pub Vec<Requirement>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Requirement {
    pub key: String,
    pub test: Test,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Test {
    In(Vec<String>),
    NotIn(Vec<String>),
    Exists,
    Absent,
    Above(i64),
    Below(i64),
}

#[derive(Debug, thiserror::Error)]
#[error(
    "{0:?} is not a label requirement: write key=value, key!=value, key in (a,b), \
     key notin (a,b), key or !key"
)]
pub struct BadSelector(String);

impl Selector {
    /// Matches whatever carries all of `labels`.
    pub fn exactly(labels: &Labels) -> Self {
        let requirement = |(key, value): (&String, &String)| Requirement {
            key: key.clone(),
            test: Test::In(vec![value.clone()]),
        };
        Self(labels.iter().map(requirement).collect())
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|Requirement { key, test }| {
            let value = labels.get(key);
            let number = || value.and_then(|value| value.parse::<i64>().ok());
            match test {
                Test::In(values) => value.is_some_and(|value| values.contains(value)),
                Test::NotIn(values) => value.is_none_or(|value| !values.contains(value)),
                Test::Exists => value.is_some(),
                Test::Absent => value.is_none(),
                Test::Above(bound) => number().is_some_and(|number| number > *bound),
                Test::Below(bound) => number().is_some_and(|number| number < *bound),
            }
        })
    }
}

impl Requirement {
    fn parse(text: &str) -> Option<Self> {
        let is_word = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        let value = |text: &str| Some(text.trim().to_owned()).filter(|v| v.chars().all(is_word));
        let set = |text: &str| -> Option<Vec<String>> {
            let inside = text.trim().strip_prefix('(')?.strip_suffix(')')?;
            inside.split(',').map(value).collect()
        };

        let negated = text.strip_prefix('!').map(str::trim_start);
        let text = negated.unwrap_or(text);
        let key_ends = text.find(|c| !is_word(c) && c != '/');
        let (key, rest) = text.split_at(key_ends.unwrap_or(text.len()));
        let rest = rest.trim_start();
        let after = |operator| rest.strip_prefix(operator);
        let test = if negated.is_some() {
            rest.is_empty().then_some(Test::Absent)?
        } else if rest.is_empty() {
            Test::Exists
        } else if let Some(text) = after("==").or(after("=")) {
            Test::In(vec![value(text)?])
        } else if let Some(text) = after("!=") {
            Test::NotIn(vec![value(text)?])
        } else if let Some(text) = after("in") {
            Test::In(set(text)?)
        } else if let Some(text) = after("notin") {
            Test::NotIn(set(text)?)
        } else if let Some(text) = after(">") {
            Test::Above(text.trim().parse().ok()?)
        } else {
            Test::Below(after("<")?.trim().parse().ok()?)
        };
        (!key.is_empty()).then(|| Self {
            key: key.into(),
            test,
        })
    }
}

impl FromStr for Selector {
    type Err = BadSelector;

    fn from_str(text: &str) -> Result<Self, BadSelector> {
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        let mut in_set = false;
        let parts = text.split(|c| {
            in_set = c == '(' || (in_set && c != ')');
            c == ',' && !in_set
        });
        let parse = |part: &str| Requirement::parse(part).ok_or_else(|| BadSelector(part.into()));
        parts
            .map(str::trim)
            .map(parse)
            .collect::<Result<_, _>>()
            .map(Self)
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, Requirement { key, test }) in self.0.iter().enumerate() {
            f.write_str(if index == 0 { "" } else { "," })?;
            match test {
                Test::In(values) if values.len() == 1 => write!(f, "{key}={}", values[0]),
                Test::In(values) => write!(f, "{key} in ({})", values.join(",")),
                Test::NotIn(values) => write!(f, "{key} notin ({})", values.join(",")),
                Test::Exists => write!(f, "{key}"),
                Test::Absent => write!(f, "!{key}"),
                Test::Above(bound) => write!(f, "{key}>{bound}"),
                Test::Below(bound) => write!(f, "{key}<{bound}"),
            }?;
        }
        Ok(())
    }
}

impl TryFrom<String> for Selector {
    type Error = BadSelector;

    fn try_from(text: String) -> Result<Self, BadSelector> {
        text.parse()
    }
}

impl From<Selector> for String {
    fn from(selector: Selector) -> Self {
        selector.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_matches_as_in_kubectl_and_survives_printing() {
        let labels = [("app", "db"), ("x.io/tier", "3")];
        let labels = Labels::from(labels.map(|(key, value)| (key.into(), value.into())));
        for (text, matches) in [
            ("", true),
            ("app=db", true),
            ("app == web", false),
            ("app!=db", false),
            ("zone!=a", true),
            ("app in (web, db), x.io/tier", true),
            ("app notin (web,db)", false),
            ("!zone,x.io/tier>2", true),
            ("x.io/tier<3", false),
            ("app=", false),
        ] {
            let selector: Selector = text.parse().unwrap();
            assert_eq!(selector.matches(&labels), matches, "{text}");
            assert_eq!(selector.to_string().parse::<Selector>().unwrap(), selector);
        }
    }

    #[test]
    fn a_malformed_requirement_is_named() {
        for text in [
            "=db",
            "app=a b",
            "app in db",
            "app in (a",
            "!app=db",
            "app>x",
            "a&b=c",
        ] {
            let error = format!("ok=1,{text}").parse::<Selector>().unwrap_err();
            assert_eq!(error.0, text);
        }
    }
}
