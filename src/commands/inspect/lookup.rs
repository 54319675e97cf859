//! Which job a word on the command line means.

use std::collections::BTreeSet;

use anyhow::{Result, bail};

use crate::model::snapshot::Job;
use crate::output::terminal::cell::full_name;

const SHORTEST_PREFIX: usize = 4;
const MAX_SUGGESTIONS: usize = 3;

/// An id or its start, a scheduler's id, `NAMESPACE/NAME` or a name. Of several runs of one name it
/// is the latest, and a note then says so.
pub fn find<'a>(jobs: &'a [Job], word: &str) -> Result<(&'a Job, Option<String>)> {
    let ways: [&dyn Fn(&Job) -> bool; 4] = [
        &|job| job.id == word || job.key() == word,
        &|job| job.name == word || full_name(job) == word,
        &|job| job.scheduler_ids.iter().any(|id| id == word),
        &|job| word.len() >= SHORTEST_PREFIX && job.id.starts_with(word),
    ];
    let fitting = ways.iter().map(|fits| jobs.iter().filter(|job| fits(job)).collect::<Vec<_>>());
    let found = fitting.into_iter().find(|found| !found.is_empty()).unwrap_or_default();
    let recency =
        |job: &Job| (!job.status.is_final(), job.last_updated.map_or(0, |at| (at.0 * 1e3) as i64));
    let Some(latest) = found.iter().copied().max_by_key(|job| recency(job)) else {
        match similar(
            jobs.iter().map(|job| job.name.as_str()),
            word.rsplit('/').next().unwrap_or(word),
        ) {
            names if names.is_empty() => {
                bail!("no job is called `{word}`; `goodput jobs --all` lists them")
            }
            names => {
                let whole = jobs
                    .iter()
                    .filter(|job| word.contains('/') && names.contains(&job.name.as_str()));
                let whole: BTreeSet<String> = whole.map(full_name).collect();
                let names = if whole.is_empty() {
                    names
                } else {
                    whole.iter().map(String::as_str).collect()
                };
                bail!("no job is called `{word}`; did you mean `{}`?", names.join("` or `"))
            }
        }
    };
    if found.iter().any(|job| full_name(job) != full_name(latest)) {
        let each = found.iter().take(10).map(|job| format!("\n  {}  {}", job.id, full_name(job)));
        bail!(
            "`{word}` fits {} jobs; give NAMESPACE/NAME or an id:{}",
            found.len(),
            each.collect::<String>()
        );
    }
    let note = (found.len() > 1).then(|| {
        format!(
            "`{word}` fits {} jobs, and this is the latest, {}; give an id for another",
            found.len(),
            latest.id
        )
    });
    Ok((latest, note))
}

/// The likeliest first.
pub fn similar<'a>(names: impl Iterator<Item = &'a str>, word: &str) -> Vec<&'a str> {
    let word = word.to_lowercase();
    let scored = names.collect::<BTreeSet<_>>().into_iter().filter_map(|name| {
        let lower = name.to_lowercase();
        let distance = strsim::damerau_levenshtein(&lower, &word);
        let is_close =
            distance <= word.len().div_ceil(4) || (word.len() > 2 && lower.contains(&word));
        is_close.then_some((distance, name))
    });
    scored
        .collect::<BTreeSet<_>>()
        .into_iter()
        .take(MAX_SUGGESTIONS)
        .map(|(_, name)| name)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::snapshot::{Status, Timestamp};

    #[test]
    fn a_word_finds_one_job_or_says_why_not() {
        let job = |id: &str, namespace: &str, name: &str, at| Job {
            id: id.into(),
            namespace: Some(namespace.into()),
            name: name.into(),
            status: Status::Succeeded,
            scheduler_ids: vec![format!("{at}")],
            last_updated: Some(Timestamp(at)),
            ..Job::default()
        };
        let jobs = [
            job("aaaa1111", "nlp", "llama", 9.0),
            job("aaaa2222", "nlp", "llama", 5.0),
            job("bbbb1111", "nlp", "bert", 1.0),
            job("cccc1111", "vision", "bert", 2.0),
        ];
        for (word, want) in [
            ("llama", "aaaa1111 with a note"),
            ("aaaa2", "aaaa2222"),
            ("5", "aaaa2222"),
            ("vision/bert", "cccc1111"),
            (
                "bert",
                "fits 2 jobs; give NAMESPACE/NAME or an id:\n  bbbb1111  nlp/bert\n  cccc1111  vision/bert",
            ),
            ("lalma", "did you mean `llama`?"),
            ("npl/llama", "did you mean `nlp/llama`?"),
            ("resnet", "`goodput jobs --all` lists them"),
        ] {
            let found = match find(&jobs, word) {
                Ok((job, note)) => job.id.clone() + note.map_or("", |_| " with a note"),
                Err(error) => error.to_string(),
            };
            assert!(found.ends_with(want), "{word}: {found}");
        }
    }
}
