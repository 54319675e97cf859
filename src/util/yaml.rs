//! Reads the YAML that users write, profiles and the agent's configuration, with errors that name
//! the file and the line.

use std::fmt;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;
use serde::de::{self, DeserializeOwned, Deserializer, MapAccess, SeqAccess, Visitor, value};
use serde_saphyr::UserMessageFormatter;

/// Far above any real profile or configuration. It stops a path to a log or a checkpoint, given by
/// mistake, from being read into memory.
const MAX_FILE_BYTES: u64 = 1 << 20;

/// Returns the text of a file, which is UTF-8 unless a byte-order mark says that it is UTF-16.
pub fn read(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .with_context(|| {
            format!("cannot read {}; check the path and its permissions", path.display())
        })?;
    ensure!(
        bytes.len() as u64 <= MAX_FILE_BYTES,
        "{} is over 1 MiB; check that it is the YAML file you meant",
        path.display()
    );
    let (text, _, has_errors) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!has_errors, "{} is not UTF-8 text; save it as UTF-8", path.display());
    Ok(text.into_owned())
}

/// Parses `text`. An error names the file as `origin`, shows the line at fault, and ends with
/// `help`.
pub fn parse<T: DeserializeOwned>(origin: &str, text: &str, help: &str) -> Result<T> {
    serde_saphyr::from_str(text).map_err(|error| {
        let cause = error.render_with_formatter(&UserMessageFormatter).replace("<input>", origin);
        let cause = cause.trim_start_matches("error: ").trim_end();
        let hint = no_break_space_hint(text).unwrap_or_default();
        anyhow!("{origin}: {cause}\n{hint}{help}")
    })
}

/// Names the first line that has a no-break space beside a key or in its indentation. The parser
/// takes that character for part of a word, so its own error describes something else.
fn no_break_space_hint(text: &str) -> Option<String> {
    let is_affected = |line: &str| {
        let content = line.trim_start_matches([' ', '-']);
        let is_beside_colon = content.contains(":\u{a0}") || content.contains("\u{a0}:");
        content.starts_with('\u{a0}') || (is_beside_colon && !content.starts_with('#'))
    };
    let line_number = text.lines().position(is_affected)? + 1;
    Some(format!(
        "line {line_number} has a no-break space (U+00A0), as pasted text often does; replace it with an ordinary space\n"
    ))
}

/// A YAML value that may be written as one string or as a list of strings.
#[derive(Clone, Debug, Default)]
pub struct StringList(pub Vec<String>);

impl<'de> Deserialize<'de> for StringList {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct OneOrMany;
        impl<'de> Visitor<'de> for OneOrMany {
            type Value = StringList;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str("a text or a list of texts")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<StringList, E> {
                Ok(StringList(vec![text.to_owned()]))
            }

            fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<StringList, A::Error> {
                Vec::deserialize(value::SeqAccessDeserializer::new(list)).map(StringList)
            }

            fn visit_map<A: MapAccess<'de>>(self, _: A) -> Result<StringList, A::Error> {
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
    fn an_error_shows_the_line_and_names_no_rust_type() {
        let parsed = super::parse::<BTreeMap<String, String>>("a.yaml", "a: b\nname:\n", "help");
        let error = parsed.unwrap_err().to_string();
        assert!(error.starts_with("a.yaml: line 2 column 5: null is not allowed here"), "{error}");
        assert!(error.contains("2 | name:") && error.ends_with("\nhelp"), "{error}");
    }

    #[test]
    fn an_error_names_a_no_break_space_only_where_it_breaks_the_syntax() {
        let error =
            |text| super::parse::<BTreeMap<String, String>>("a.yaml", text, "help").unwrap_err();
        let after_key = error("a: b\nname:\u{a0}c\nd: e\n").to_string();
        assert!(after_key.contains("\nline 2 has a no-break space"), "{after_key}");
        let inside_value = error("a: b\u{a0}c\nname:\n").to_string();
        assert!(!inside_value.contains("no-break"), "{inside_value}");
    }

    #[test]
    fn a_byte_order_mark_decides_the_encoding_and_nothing_else_is_guessed() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let read = |bytes: &[u8]| {
            std::fs::write(&file, bytes).unwrap();
            super::read(file.path())
        };
        let marked = "\u{feff}name: é\n";
        assert_eq!(read(marked.as_bytes()).unwrap(), "name: é\n");
        for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
            let utf16: Vec<u8> = marked.encode_utf16().flat_map(to_bytes).collect();
            assert_eq!(read(&utf16).unwrap(), "name: é\n");
        }
        let latin1 = read(b"name: \xe9\n").unwrap_err().to_string();
        assert!(latin1.ends_with("is not UTF-8 text; save it as UTF-8"), "{latin1}");
    }
}
