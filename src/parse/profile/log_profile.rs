//! `kind: LogProfile` manifests, read as profiles of our own.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde_saphyr::Spanned;

use super::spec::{Example, Foreign, Kind, ProfileSpec, RuleSpec, Unit};
use crate::model::event::Confirmed;
use crate::parse::timestamp::format::Format;

const GROUPS: [&str; 2] = ["cre.nvidia.com", "nvcre.nvidia.com"];
const HELP: &str = "docs/profiles.md says what is read of a LogProfile";

/// Their groups and ours. Of two that mean the same, the first is preferred.
const STEP_NAMES: [(&str, &str); 8] = [
    ("globalStep", "step"),
    ("iteration", "step"),
    ("stepTiming", "step_time"),
    ("elapsedTime", "step_time"),
    ("epoch", "epoch"),
    ("loss", "loss"),
    ("tflops", "tflops"),
    ("timestamp", "time"),
];
const OTHER_NAMES: [(&str, &str); 4] =
    [("step", "step"), ("path", "path"), ("saveDuration", "duration"), ("timestamp", "time")];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Manifest {
    api_version: String,
    kind: String,
    metadata: Metadata,
    spec: Spec,
}

#[derive(Deserialize)]
struct Metadata {
    name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    timestamp: Option<Timestamp>,
    patterns: BTreeMap<String, Option<Pattern>>,
    warmup_steps: Option<u32>,
    log_interval: Option<u64>,
    container_name: Option<String>,
}

#[derive(Deserialize)]
struct Timestamp {
    layout: Option<String>,
}

#[derive(Deserialize)]
struct Pattern {
    regex: Spanned<String>,
    example: Option<String>,
    #[serde(default)]
    units: BTreeMap<String, Unit>,
}

/// `None` if the text is no Kubernetes manifest.
pub fn convert(origin: &str, text: &str) -> Option<Result<ProfileSpec>> {
    let is_manifest =
        text.lines().any(|line| line.trim_start_matches([' ', '{', '"']).starts_with("apiVersion"));
    is_manifest.then(|| translate(origin, crate::util::yaml::parse(origin, text, HELP)?))
}

fn translate(origin: &str, manifest: Manifest) -> Result<ProfileSpec> {
    let Manifest { api_version, kind, metadata, mut spec } = manifest;
    ensure!(
        kind == "LogProfile"
            && api_version.split('/').next().is_some_and(|group| GROUPS.contains(&group)),
        "{origin}: a {kind} of {api_version} is no profile; give a LogProfile of {}",
        GROUPS.join(" or ")
    );
    let has_done = spec.patterns.get("checkpointDone").is_some_and(Option::is_some);
    let mut rules = Vec::new();
    for (key, kind) in [
        ("warmupStep", Kind::Step),
        ("trainingStep", Kind::Step),
        ("checkpointDone", Kind::SaveDone),
        ("checkpointSave", Kind::SaveStart),
        ("checkpointLoaded", Kind::Restore),
        ("checkpointRestore", Kind::Restore),
        ("applicationStart", Kind::Start),
    ] {
        let Some(pattern) = spec.patterns.remove(key).flatten() else { continue };
        let (line, column) = (pattern.regex.referenced.line(), pattern.regex.referenced.column());
        let names = if kind == Kind::Step { STEP_NAMES.to_vec() } else { OTHER_NAMES.to_vec() };
        let every = spec.log_interval.filter(|_| kind == Kind::Step).unwrap_or(1);
        let rule = RuleSpec {
            event: kind,
            pattern: Some(from_re2(&pattern.regex.value)),
            units: pattern.units,
            examples: Vec::from_iter(
                pattern
                    .example
                    .filter(|line| !line.is_empty())
                    .map(|line| Example { line, gives: BTreeMap::new() }),
            ),
            // Its pattern is often one that every line of the logger matches.
            also: kind == Kind::Start,
            foreign: Some(Foreign { names, every }),
            place: Some(format!("{origin}:{line}:{column}: {key}")),
            ..RuleSpec::default()
        };
        match key {
            // A warm-up line is no report, but shows that the loop has begun.
            "warmupStep" => rules.push(RuleSpec { event: Kind::Start, also: true, ..rule }),
            "checkpointSave" if pattern.regex.value.contains("<saveDuration>") => {
                rules.push(RuleSpec { event: Kind::SaveReturned, also: true, ..rule.clone() });
                rules.push(RuleSpec { event: Kind::SaveDone, ..rule });
            }
            "checkpointSave" if !has_done => {
                rules.push(RuleSpec { confirmed: Some(Confirmed::Never), ..rule })
            }
            _ => rules.push(rule),
        }
    }
    spec.patterns.retain(|key, _| !matches!(key.as_str(), "bandwidthResult" | "networkTransport"));
    if let Some(key) = spec.patterns.keys().next() {
        bail!("{origin}: `{key}` is no pattern of a LogProfile; {HELP}");
    }
    ensure!(
        !rules.is_empty(),
        "{origin}: none of its patterns is about training; add `trainingStep`"
    );
    let layout =
        spec.timestamp.and_then(|timestamp| timestamp.layout).filter(|layout| !layout.is_empty());
    let time_format = (layout.as_deref().map(Format::from_go_layout).transpose())
        .map_err(|cause| anyhow!("{origin}: `timestamp.layout` {cause}"))?;
    Ok(ProfileSpec {
        name: metadata.name,
        description: "A LogProfile.".to_owned(),
        container: spec.container_name.filter(|name| !name.is_empty()),
        warmup_steps: spec.warmup_steps,
        time_format,
        rules,
        ..ProfileSpec::default()
    })
}

/// Go's patterns are ours, but for `\Q…\E`, `\<`, `\>`, and brackets and braces that stand for themselves.
fn from_re2(pattern: &str) -> String {
    let (mut ours, mut rest, mut class_start) = (String::new(), pattern, None);
    while let Some(next) = rest.chars().next() {
        rest = &rest[next.len_utf8()..];
        match next {
            '\\' if rest.starts_with('Q') => {
                let (quoted, after) = rest[1..].split_once("\\E").unwrap_or((&rest[1..], ""));
                ours += &regex_syntax::escape(quoted);
                rest = after;
            }
            '\\' if rest.starts_with(['<', '>']) => {}
            '\\' => {
                let braced = rest.find('}').filter(|_| rest.starts_with("x{")).map(|end| end + 1);
                let length = braced.or(rest.chars().next().map(char::len_utf8)).unwrap_or(0);
                ours.extend(["\\", &rest[..length]]);
                rest = &rest[length..];
            }
            '[' if class_start.is_none() => {
                ours.push('[');
                class_start = Some(rest.strip_prefix('^').unwrap_or(rest).len());
            }
            '[' if let Some(end) = rest.find(":]").filter(|_| rest.starts_with(':')) => {
                ours.extend(["[", &rest[..end + 2]]);
                rest = &rest[end + 2..];
            }
            ']' if class_start.is_some_and(|start| rest.len() + 1 < start) => {
                ours.push(']');
                class_start = None;
            }
            '[' | '&' | '~' => ours.extend(['\\', next]),
            '{' if !is_repetition(rest) => ours += "\\{",
            _ => ours.push(next),
        }
    }
    ours
}

/// Whether the text after a `{` is like `2,4}`.
fn is_repetition(text: &str) -> bool {
    text.split_once('}').is_some_and(|(counts, _)| {
        counts.starts_with(|c: char| c.is_ascii_digit())
            && counts.bytes().all(|byte| byte.is_ascii_digit() || byte == b',')
    })
}

#[cfg(test)]
mod tests {
    use super::super::pattern::Pattern;
    use super::*;

    #[test]
    fn what_only_go_allows_means_the_same_here() {
        for (theirs, line) in [
            (r"^{'loss': \d{1,2}}$", "{'loss': 12}"),
            (r"^\Q[a.b]\E \<x\>$", "[a.b] <x>"),
            (r"^[[\]]+[]a][[:digit:]][^[]$", "[]]7x"),
        ] {
            assert!(
                Pattern::parse(&from_re2(theirs)).unwrap().is_match(line.as_bytes()),
                "{theirs}"
            );
        }
    }
}
