//! Reading the YAML that users write: profiles and the agent's configuration.

use std::fmt;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;
use serde::de::{self, DeserializeOwned, Deserializer, MapAccess, SeqAccess, Visitor, value};
use serde_saphyr::UserMessageFormatter;

const LARGEST_FILE: u64 = 1 << 20;

pub fn read(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes))
        .with_context(|| {
            format!("cannot read {}; check the path and its permissions", path.display())
        })?;
    ensure!(
        bytes.len() as u64 <= LARGEST_FILE,
        "{} is over 1 MiB; check that it is the YAML file you meant",
        path.display()
    );
    String::from_utf8(bytes)
        .map_err(|_| anyhow!("{} is not UTF-8 text; save it as UTF-8", path.display()))
}

/// An error names `origin`, shows the line at fault, and ends with `help`.
pub fn parse<T: DeserializeOwned>(origin: &str, text: &str, help: &str) -> Result<T> {
    serde_saphyr::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| {
        let cause = error.render_with_formatter(&UserMessageFormatter).replace("<input>", origin);
        anyhow!("{origin}: {}\n{help}", cause.trim_start_matches("error: ").trim_end())
    })
}

/// One text, or a list of them.
#[derive(Clone, Debug, Default)]
pub struct Texts(pub Vec<String>);

impl<'de> Deserialize<'de> for Texts {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct OneOrMany;
        impl<'de> Visitor<'de> for OneOrMany {
            type Value = Texts;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str("a text or a list of texts")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Texts, E> {
                Ok(Texts(vec![text.to_owned()]))
            }

            fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Texts, A::Error> {
                Vec::deserialize(value::SeqAccessDeserializer::new(list)).map(Texts)
            }

            fn visit_map<A: MapAccess<'de>>(self, _: A) -> Result<Texts, A::Error> {
                Err(de::Error::custom(
                    "expected a text; put it in quotes if it holds a colon or a brace",
                ))
            }
        }
        deserializer.deserialize_any(OneOrMany)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    #[test]
    fn an_error_speaks_of_the_file_and_not_of_rust() {
        let parsed = super::parse::<BTreeMap<String, String>>("a.yaml", "a: b\nname:\n", "help");
        let error = parsed.unwrap_err().to_string();
        assert!(error.starts_with("a.yaml: line 2 column 5: null is not allowed here"), "{error}");
        assert!(error.contains("2 | name:") && error.ends_with("\nhelp"), "{error}");
    }
}
