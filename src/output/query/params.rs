//! Decodes a URL's query string. Every route reads its parameters through this module.

use std::collections::BTreeMap;

use super::moment::Moment;

/// A query's parameters, decoded as a browser's form would encode them. If a key is repeated, its
/// last value counts.
pub struct QueryParams(BTreeMap<String, String>);

impl QueryParams {
    /// `query` is the part of a URL after the `?`.
    pub fn parse(query: &str) -> Self {
        Self(form_urlencoded::parse(query.as_bytes()).into_owned().collect())
    }

    /// Returns a parameter's value. An empty value counts as absent.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn is_true(&self, key: &str) -> bool {
        self.get(key) == Some("true")
    }

    /// Returns a parameter's value as a time.
    ///
    /// Decoding turns `+` into a space, but someone who types `since=2026-03-01T10:00+01:00` means
    /// a time zone. A value that does not parse is therefore tried with its last space as a `+`.
    pub(super) fn moment(&self, key: &str) -> Result<Option<Moment>, String> {
        let Some(text) = self.get(key) else { return Ok(None) };
        let with_plus = || {
            let (time, zone) = text.rsplit_once(' ')?;
            format!("{time}+{zone}").parse().ok()
        };
        let moment = text.parse().or_else(|error| with_plus().ok_or(error));
        moment.map(Some).map_err(|error| format!("{key}: {error}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plus_is_a_space_except_before_a_time_zone() {
        let nine_utc = "2026-03-01T09:00Z".parse().ok();
        for value in [
            "2026-03-01T10:00+01:00",
            "2026-03-01T10:00%2B01:00",
            "2026-03-01+10:00+01:00",
            "2026-03-01+09:00",
            "2026-03-01+09:00:00+UTC",
        ] {
            let params = QueryParams::parse(&format!("since={value}"));
            assert_eq!(params.moment("since"), Ok(nine_utc), "{value}");
        }
        let error = QueryParams::parse("until=next+week").moment("until").unwrap_err();
        assert!(error.starts_with("until: `next week`"), "{error}");
    }
}
