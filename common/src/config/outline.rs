//! Where each key stands in the file, so that an error can give both the key and the line.

use std::fmt;

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_saphyr::{Location, Spanned};

/// Dotted keys, such as `overrides[0].heartbeat.mode`, with line and column, in file order.
#[derive(Default)]
pub struct KeyIndex(Vec<(String, (u64, u64))>);

impl KeyIndex {
    /// Empty where the text is not YAML.
    pub fn of(text: &str) -> Self {
        serde_saphyr::from_str(text).unwrap_or_default()
    }

    pub fn line_of(&self, key: &str) -> Option<u64> {
        self.0
            .iter()
            .find(|(found, _)| found == key)
            .map(|(_, (line, _))| *line)
    }

    pub fn key_at(&self, location: Location) -> Option<&str> {
        let before = self
            .0
            .iter()
            .rev()
            .find(|(_, place)| *place <= (location.line(), location.column()));
        before.map(|(key, _)| key.as_str())
    }
}

impl<'de> Deserialize<'de> for KeyIndex {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut key_index = Self::default();
        Walk {
            key: String::new(),
            key_index: &mut key_index,
        }
        .deserialize(deserializer)?;
        Ok(key_index)
    }
}

struct Walk<'a> {
    key: String,
    key_index: &'a mut KeyIndex,
}

impl<'de> DeserializeSeed<'de> for Walk<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! skip_scalars {
    ($($visit:ident($($scalar:ty)?)),*) => {
        $(fn $visit<E: Error>(self $(, _: $scalar)?) -> Result<(), E> {
            Ok(())
        })*
    };
}

impl<'de> Visitor<'de> for Walk<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any YAML")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(Spanned::<String> {
            value, referenced, ..
        }) = map.next_key()?
        {
            let key = if self.key.is_empty() {
                value
            } else {
                format!("{}.{value}", self.key)
            };
            self.key_index
                .0
                .push((key.clone(), (referenced.line(), referenced.column())));
            map.next_value_seed(Walk {
                key,
                key_index: self.key_index,
            })?;
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let mut index = 0;
        while items
            .next_element_seed(Walk {
                key: format!("{}[{index}]", self.key),
                key_index: self.key_index,
            })?
            .is_some()
        {
            index += 1;
        }
        Ok(())
    }

    skip_scalars!(
        visit_unit(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );
}
