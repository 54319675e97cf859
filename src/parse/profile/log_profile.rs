//! Translates NVIDIA's `kind: LogProfile` manifests into goodput profiles, so that they can be used
//! unchanged.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde_saphyr::Spanned;

use super::spec::{Example, LogProfileOptions, ProfileSpec, RuleKind, RuleSpec, Unit};
use crate::model::event::Confirmed;
use crate::parse::timestamp::format::TimeFormat;

/// The API groups under which `LogProfile` is published.
const API_GROUPS: [&str; 2] = ["cre.nvidia.com", "nvcre.nvidia.com"];
const HELP: &str = "a LogProfile needs `metadata.name`, and a `regex` in each entry of `spec.patterns`; `goodput profile --help` describes goodput's own format";

/// The groups of a step pattern, each with the value that it supplies. If two supply the same
/// value, the first is preferred.
const STEP_GROUPS: [(&str, &str); 8] = [
    ("globalStep", "step"),
    ("iteration", "step"),
    ("stepTiming", "step_time"),
    ("elapsedTime", "step_time"),
    ("epoch", "epoch"),
    ("loss", "loss"),
    ("tflops", "tflops"),
    ("timestamp", "time"),
];
/// The groups of the other patterns, each with the value that it supplies.
const OTHER_GROUPS: [(&str, &str); 4] =
    [("step", "step"), ("path", "path"), ("saveDuration", "duration"), ("timestamp", "time")];

/// The keys under `spec.patterns` and their events, in the order in which the rules are tried.
const PATTERN_KINDS: [(&str, RuleKind); 7] = [
    ("warmupStep", RuleKind::Step),
    ("trainingStep", RuleKind::Step),
    ("checkpointDone", RuleKind::SaveDone),
    ("checkpointSave", RuleKind::SaveStart),
    ("checkpointLoaded", RuleKind::Restore),
    ("checkpointRestore", RuleKind::Restore),
    ("applicationStart", RuleKind::Start),
];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Manifest {
    api_version: String,
    kind: String,
    metadata: ManifestMetadata,
    spec: ManifestSpec,
}

#[derive(Deserialize)]
struct ManifestMetadata {
    name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ManifestSpec {
    timestamp: Option<ManifestTimestamp>,
    patterns: BTreeMap<String, Option<ManifestPattern>>,
    warmup_steps: Option<u32>,
    log_interval: Option<u64>,
    container_name: Option<String>,
}

#[derive(Deserialize)]
struct ManifestTimestamp {
    layout: Option<String>,
}

#[derive(Deserialize)]
struct ManifestPattern {
    regex: Spanned<String>,
    example: Option<String>,
    #[serde(default)]
    units: BTreeMap<String, Unit>,
}

/// Translates a `LogProfile`. Returns `None` if `text` is not a Kubernetes manifest at all.
pub fn convert(origin: &str, text: &str) -> Option<Result<ProfileSpec>> {
    let is_manifest =
        text.lines().any(|line| line.trim_start_matches([' ', '{', '"']).starts_with("apiVersion"));
    is_manifest.then(|| translate(origin, crate::util::yaml::parse(origin, text, HELP)?))
}

fn translate(origin: &str, manifest: Manifest) -> Result<ProfileSpec> {
    let Manifest { api_version, kind, metadata, mut spec } = manifest;
    ensure!(
        kind == "LogProfile"
            && api_version.split('/').next().is_some_and(|group| API_GROUPS.contains(&group)),
        "{origin}: this manifest is a {kind} of {api_version}, which is not a profile; use a LogProfile of {}",
        API_GROUPS.join(" or ")
    );
    let has_checkpoint_done = spec.patterns.get("checkpointDone").is_some_and(Option::is_some);
    let mut rules = Vec::new();
    for (key, kind) in PATTERN_KINDS {
        let Some(pattern) = spec.patterns.remove(key).flatten() else { continue };
        let (line, column) = (pattern.regex.referenced.line(), pattern.regex.referenced.column());
        let group_names =
            if kind == RuleKind::Step { STEP_GROUPS.to_vec() } else { OTHER_GROUPS.to_vec() };
        let step_interval = if kind == RuleKind::Step { spec.log_interval.unwrap_or(1) } else { 1 };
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
            // `applicationStart` often matches every line that the framework's logger prints.
            also: kind == RuleKind::Start,
            log_profile: Some(LogProfileOptions { group_names, step_interval }),
            location: Some(format!("{origin}:{line}:{column}: {key}")),
            ..RuleSpec::default()
        };
        match key {
            // A warm-up line does not report a step, but shows that the process has started.
            "warmupStep" => rules.push(RuleSpec { event: RuleKind::Start, also: true, ..rule }),
            // A line that gives the duration is printed after the checkpoint is complete.
            "checkpointSave" if pattern.regex.value.contains("<saveDuration>") => {
                rules.push(RuleSpec { event: RuleKind::SaveReturned, also: true, ..rule.clone() });
                rules.push(RuleSpec { event: RuleKind::SaveDone, ..rule });
            }
            "checkpointSave" if !has_checkpoint_done => {
                rules.push(RuleSpec { confirmed: Some(Confirmed::Never), ..rule })
            }
            _ => rules.push(rule),
        }
    }
    // These two patterns are valid, but are not about training.
    spec.patterns.retain(|key, _| !matches!(key.as_str(), "bandwidthResult" | "networkTransport"));
    if let Some(key) = spec.patterns.keys().next() {
        let known_keys = PATTERN_KINDS.map(|(key, _)| key).join(", ");
        bail!("{origin}: `spec.patterns` has the unknown key `{key}`; choose from {known_keys}");
    }
    ensure!(
        !rules.is_empty(),
        "{origin}: the LogProfile has no pattern about training; add `trainingStep` to `spec.patterns`"
    );
    let layout =
        spec.timestamp.and_then(|timestamp| timestamp.layout).filter(|layout| !layout.is_empty());
    let time_format = (layout.as_deref().map(TimeFormat::from_go_layout).transpose())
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

/// Translates a pattern from Go's RE2 syntax to Rust's. They differ in `\Q…\E`, `\<` and `\>`, and
/// in where brackets, braces, `&` and `~` are literal.
fn from_re2(pattern: &str) -> String {
    let mut translated = String::new();
    let mut rest = pattern;
    // Inside a character class, the length of the pattern from the class's first member on. A `]`
    // in that position is a literal.
    let mut class_start = None;
    while let Some(next) = rest.chars().next() {
        rest = &rest[next.len_utf8()..];
        match next {
            '\\' if rest.starts_with('Q') => {
                let (quoted, after) = rest[1..].split_once("\\E").unwrap_or((&rest[1..], ""));
                translated += &regex_syntax::escape(quoted);
                rest = after;
            }
            '\\' if rest.starts_with(['<', '>']) => {}
            '\\' => {
                let braced =
                    if rest.starts_with("x{") { rest.find('}').map(|end| end + 1) } else { None };
                let length = braced.or(rest.chars().next().map(char::len_utf8)).unwrap_or(0);
                translated.extend(["\\", &rest[..length]]);
                rest = &rest[length..];
            }
            '[' if class_start.is_none() => {
                translated.push('[');
                class_start = Some(rest.strip_prefix('^').unwrap_or(rest).len());
            }
            '[' if rest.starts_with(':')
                && let Some(end) = rest.find(":]") =>
            {
                translated.extend(["[", &rest[..end + 2]]);
                rest = &rest[end + 2..];
            }
            ']' if class_start.is_some_and(|start| rest.len() + 1 < start) => {
                translated.push(']');
                class_start = None;
            }
            '[' | '&' | '~' => translated.extend(['\\', next]),
            '{' if !is_repetition(rest) => translated += "\\{",
            _ => translated.push(next),
        }
    }
    translated
}

/// Returns whether the text after a `{` is a repetition count, such as `2,4}`.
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
    fn go_only_syntax_keeps_its_meaning() {
        for (go_pattern, line) in [
            (r"^{'loss': \d{1,2}}$", "{'loss': 12}"),
            (r"^\Q[a.b]\E \<x\>$", "[a.b] <x>"),
            (r"^[[\]]+[]a][[:digit:]][^[]$", "[]]7x"),
        ] {
            assert!(
                Pattern::parse(&from_re2(go_pattern)).unwrap().is_match(line.as_bytes()),
                "{go_pattern}"
            );
        }
    }
}
