//! Reads enums that a later version of goodput may have added variants to.
//!
//! State is read by an older version after a rollback, and exchange records and JSON are read by
//! agents and commands of other versions. An unknown variant must cost only that one value, and not
//! the record around it. `#[serde(other)]` is not enough: it fails on a variant that has data.

use std::fmt;
use std::marker::PhantomData;

use serde::de::value::{self, MapAccessDeserializer, StrDeserializer, StringDeserializer};
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, Visitor};

/// Implements `Serialize` and `Deserialize` for a stored enum, so that an unknown variant is read
/// as the given one.
///
/// The enum must derive both with `#[serde(remote = "Self")]`, which turns the derived code into
/// inherent functions. For input from users, where an unknown name is a mistake, deserialize with
/// `HasFallback::deserialize_strictly` or `strict_option`.
macro_rules! enum_fallback {
    ($name:ident :: $fallback:ident $($data:tt)?) => {
        impl $crate::util::enum_fallback::HasFallback for $name {
            const FALLBACK: Self = Self::$fallback $($data)?;

            fn deserialize_strictly<'de, D: serde::Deserializer<'de>>(
                deserializer: D,
            ) -> Result<Self, D::Error> {
                Self::deserialize(deserializer)
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                Self::serialize(self, serializer)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                $crate::util::enum_fallback::deserialize(deserializer)
            }
        }
    };
}
pub(crate) use enum_fallback;

/// Implemented by `enum_fallback!`.
pub trait HasFallback: Sized {
    const FALLBACK: Self;

    /// Fails on an unknown variant, with an error that lists the known ones.
    fn deserialize_strictly<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error>;
}

pub fn deserialize<'de, T: HasFallback, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<T, D::Error> {
    deserializer.deserialize_any(Lenient(PhantomData))
}

/// For `#[serde(deserialize_with)]` on an optional field that users write.
pub fn strict_option<'de, T: HasFallback, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    #[derive(serde::Deserialize)]
    #[serde(transparent)]
    struct Strict<T: HasFallback>(#[serde(deserialize_with = "T::deserialize_strictly")] T);

    let value: Option<Strict<T>> = serde::Deserialize::deserialize(deserializer)?;
    Ok(value.map(|Strict(value)| value))
}

/// JSON and MessagePack write a plain variant as its name, and one with data as `{name: data}`.
struct Lenient<T>(PhantomData<T>);

impl<'de, T: HasFallback> Visitor<'de> for Lenient<T> {
    type Value = T;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a variant's name, or a map from its name to its data")
    }

    fn visit_str<E: Error>(self, name: &str) -> Result<T, E> {
        let name = StrDeserializer::<value::Error>::new(name);
        Ok(T::deserialize_strictly(name).unwrap_or(T::FALLBACK))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<T, A::Error> {
        let name = map.next_key()?;
        let mut entry = VariantEntry { name, map, is_data_read: false };
        let has_name = entry.name.is_some();
        match T::deserialize_strictly(MapAccessDeserializer::new(&mut entry)) {
            // The derived code rejects an unknown name before it asks for the data.
            Err(_) if has_name && !entry.is_data_read => {
                entry.map.next_value::<IgnoredAny>()?;
                Ok(T::FALLBACK)
            }
            result => result,
        }
    }
}

/// A `{name: data}` map whose name has been read already. It records whether its data is read.
struct VariantEntry<A> {
    name: Option<String>,
    map: A,
    is_data_read: bool,
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for VariantEntry<A> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, A::Error> {
        self.name.take().map(|name| seed.deserialize(StringDeserializer::new(name))).transpose()
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, A::Error> {
        self.is_data_read = true;
        self.map.next_value_seed(seed)
    }
}

#[cfg(test)]
mod tests {
    use serde::{Deserialize, Serialize};
    use serde_json::json;

    use crate::util::codec::{decode_plain, encode_plain};

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(remote = "Self")]
    enum Today {
        Plain,
        Count(u64),
        Named { size: u8 },
        Unknown,
    }
    enum_fallback!(Today::Unknown);

    #[derive(Serialize)]
    enum Later {
        Plain,
        Count(u64),
        Named { size: u8 },
        NewPlain,
        NewTuple(u8, String),
        NewNamed { sizes: Vec<u8> },
    }

    #[test]
    fn a_later_variant_is_read_as_the_fallback_and_the_values_around_it_are_kept() {
        let written = [
            Later::NewPlain,
            Later::Plain,
            Later::NewTuple(1, "text".to_owned()),
            Later::Count(7),
            Later::NewNamed { sizes: vec![1, 2] },
            Later::Named { size: 3 },
        ];
        let unknown = || Today::Unknown;
        let want = [
            unknown(),
            Today::Plain,
            unknown(),
            Today::Count(7),
            unknown(),
            Today::Named { size: 3 },
        ];
        assert_eq!(decode_plain::<Vec<Today>>(&encode_plain(&written)).unwrap(), want);
        let json = serde_json::to_string(&written).unwrap();
        assert_eq!(serde_json::from_str::<Vec<Today>>(&json).unwrap(), want);
        assert_eq!(encode_plain(&Today::Count(7)), encode_plain(&Later::Count(7)));
    }

    #[test]
    fn a_malformed_value_is_still_an_error() {
        for value in [json!({"Count": "seven"}), json!({}), json!(7)] {
            assert!(decode_plain::<Today>(&encode_plain(&value)).is_err(), "{value}");
        }
    }
}
