//! Writes a job's one list of caveats as two fields, so that they cannot disagree: `caveats` has
//! the texts, and `caveatDetails` has each text with its code.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Caveat;

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Fields {
    caveats: Vec<Caveat>,
    /// Empty in what earlier versions wrote.
    caveat_details: Vec<Detail>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Detail {
    code: String,
    text: String,
}

pub fn serialize<S: Serializer>(caveats: &[Caveat], serializer: S) -> Result<S::Ok, S::Error> {
    let detail =
        |caveat: &Caveat| Detail { code: caveat.code().to_owned(), text: caveat.to_string() };
    Fields { caveats: caveats.to_vec(), caveat_details: caveats.iter().map(detail).collect() }
        .serialize(serializer)
}

/// A caveat whose text is not recognised keeps the code that it was written with.
pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Caveat>, D::Error> {
    let Fields { mut caveats, caveat_details } = Fields::deserialize(deserializer)?;
    for (caveat, Detail { code, text }) in caveats.iter_mut().zip(caveat_details) {
        if matches!(caveat, Caveat::Other(unknown) if *unknown == text) && code != caveat.code() {
            let from_profile = Caveat::FromProfile(text.clone());
            *caveat = if code == from_profile.code() {
                from_profile
            } else {
                Caveat::Coded { code, text }
            };
        }
    }
    Ok(caveats)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::snapshot::Job;
    use crate::util::codec::{decode_plain, encode_plain};

    #[test]
    fn codes_survive_being_stored_and_read_back() {
        let caveats = vec![
            Caveat::ElapsedTimeOnly,
            Caveat::FromProfile("Ray merges lines.".to_owned()),
            Caveat::PeriodApproximate { error_secs: 5.0 },
            Caveat::Coded { code: "from_a_later_version".to_owned(), text: "New.".to_owned() },
        ];
        let job = Job { caveats, ..Job::default() };
        let read_back: Job = decode_plain(&encode_plain(&job)).unwrap();
        let json = serde_json::to_value(read_back).unwrap();
        assert_eq!(json, serde_json::to_value(job).unwrap());
        assert_eq!(json["caveatDetails"][2]["code"], "period_approximate");
        assert_eq!(json["caveatDetails"][2]["text"], json["caveats"][2]);
    }
}
