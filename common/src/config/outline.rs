//! A YAML document with the place of each key, so that an error can give both the key and the line.

use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_saphyr::{Location, Spanned};

#[derive(Default)]
pub enum Outline {
    Map(Vec<Entry>),
    List(Vec<Outline>),
    Text(String),
    Bool(bool),
    #[default]
    Other,
}

pub struct Entry {
    pub key: String,
    pub line: u64,
    column: u64,
    pub value: Outline,
}

impl Outline {
    pub fn entries(&self) -> &[Entry] {
        match self {
            Self::Map(entries) => entries,
            _ => &[],
        }
    }

    pub fn items(&self) -> &[Self] {
        match self {
            Self::List(items) => items,
            _ => &[],
        }
    }

    pub fn entry(&self, key: &str) -> Option<&Entry> {
        self.entries().iter().find(|entry| entry.key == key)
    }

    /// `key` is dotted, such as `overrides[0].heartbeat.mode`.
    pub fn get(&self, key: &str) -> Option<&Self> {
        key.split(['.', '['])
            .try_fold(self, |outline, step| match step.strip_suffix(']') {
                Some(index) => outline.items().get(index.parse::<usize>().ok()?),
                None => Some(&outline.entry(step)?.value),
            })
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        match self.get(key)? {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn line_of(&self, key: &str) -> Option<u64> {
        let entry = match key.rsplit_once('.') {
            Some((section, name)) => self.get(section)?.entry(name),
            None => self.entry(key),
        };
        entry.map(|entry| entry.line)
    }

    /// The last key that starts at or before `location`, dotted.
    pub fn key_at(&self, location: Location) -> Option<String> {
        let path = self.path_to((location.line(), location.column()))?;
        Some(path.strip_prefix('.').unwrap_or(&path).to_owned())
    }

    fn path_to(&self, place: (u64, u64)) -> Option<String> {
        let mut entries = self.entries().iter();
        if let Some(entry) = entries.rfind(|entry| (entry.line, entry.column) <= place) {
            let rest = entry.value.path_to(place).unwrap_or_default();
            return Some(format!(".{}{rest}", entry.key));
        }
        let mut items = self.items().iter().enumerate().rev();
        items.find_map(|(index, item)| Some(format!("[{index}]{}", item.path_to(place)?)))
    }
}

impl<'de> Deserialize<'de> for Outline {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(OutlineVisitor)
    }
}

struct OutlineVisitor;

macro_rules! skip_scalars {
    ($($visit:ident($($scalar:ty)?)),*) => {
        $(fn $visit<E: Error>(self $(, _: $scalar)?) -> Result<Outline, E> {
            Ok(Outline::Other)
        })*
    };
}

impl<'de> Visitor<'de> for OutlineVisitor {
    type Value = Outline;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any YAML")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Outline, A::Error> {
        let mut entries = Vec::new();
        while let Some((key, value)) = map.next_entry::<Spanned<String>, _>()? {
            entries.push(Entry {
                line: key.referenced.line(),
                column: key.referenced.column(),
                key: key.value,
                value,
            });
        }
        Ok(Outline::Map(entries))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Outline, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element()? {
            items.push(item);
        }
        Ok(Outline::List(items))
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Outline, E> {
        Ok(Outline::Text(text.into()))
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<Outline, E> {
        Ok(Outline::Bool(value))
    }

    skip_scalars!(visit_unit(), visit_i64(i64), visit_u64(u64), visit_f64(f64));
}
