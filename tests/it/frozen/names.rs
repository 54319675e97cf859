//! Lists the field names in a stored record, without knowing the record's type.

use std::collections::BTreeSet;
use std::fmt;

use flate2::read::GzDecoder;
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};

const GZIP_MAGIC: &[u8] = b"\x1f\x8b";

/// Returns the path of each field in `record`, starting with `root`, as in `source.notes.file`.
pub fn field_paths(root: &str, record: &[u8]) -> impl Iterator<Item = String> {
    Names::from_record(record).paths.into_iter().map(move |path| format!("{root}.{path}"))
}

/// The field paths below one value. A map key that is data, such as an ID, appears as `*`.
#[derive(Default)]
struct Names {
    paths: BTreeSet<String>,
    /// The value itself, if it is a string that could be a field name.
    name: Option<String>,
}

impl Names {
    fn from_record(record: &[u8]) -> Self {
        match record.starts_with(GZIP_MAGIC) {
            true => rmp_serde::from_read(GzDecoder::new(record)).unwrap(),
            false => serde_json::from_slice(record).unwrap(),
        }
    }
}

impl<'de> Deserialize<'de> for Names {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for Names {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("anything")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = map.next_entry::<Self, Self>()? {
            let key = key.name.unwrap_or("*".to_owned());
            self.paths.extend(value.paths.iter().map(|path| format!("{key}.{path}")));
            self.paths.insert(key);
        }
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element::<Self>()? {
            self.paths.extend(item.paths);
        }
        Ok(self)
    }

    fn visit_str<E>(self, text: &str) -> Result<Self, E> {
        let is_name = text.chars().all(|c| c.is_ascii_alphabetic() || c == '_');
        Ok(Self { name: is_name.then(|| text.to_owned()), ..self })
    }

    /// The records in a job's exchange file are compressed one by one, and nested as bytes.
    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Self, E> {
        Ok(if bytes.starts_with(GZIP_MAGIC) { Self::from_record(bytes) } else { self })
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_bool<E>(self, _: bool) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_u64<E>(self, _: u64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_i64<E>(self, _: i64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_f64<E>(self, _: f64) -> Result<Self, E> {
        Ok(self)
    }
}
