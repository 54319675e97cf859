//! Finds the job that a command-line argument names, and suggests names when there is none.

use std::collections::BTreeSet;

use anyhow::{Result, anyhow, bail};

use crate::model::snapshot::Job;
use crate::output::terminal::cell::full_name;

/// A shorter argument would too often match the start of an id by chance.
const MIN_ID_PREFIX_LENGTH: usize = 4;
const MAX_SUGGESTIONS: usize = 3;
const MAX_LISTED_MATCHES: usize = 10;

/// Returns the jobs that `query` names. It is tried as an id, then as a name or `NAMESPACE/NAME`,
/// then as a scheduler's id, and last as the start of an id.
pub fn matches<'a>(jobs: &'a [Job], query: &str) -> Vec<&'a Job> {
    let matchers: [&dyn Fn(&Job) -> bool; 4] = [
        &|job| job.id == query || job.key() == query,
        &|job| job.name == query || full_name(job) == query,
        &|job| job.scheduler_ids.iter().any(|id| id == query),
        &|job| query.len() >= MIN_ID_PREFIX_LENGTH && job.id.starts_with(query),
    ];
    matchers
        .iter()
        .map(|is_match| jobs.iter().filter(|job| is_match(job)).collect::<Vec<_>>())
        .find(|matches| !matches.is_empty())
        .unwrap_or_default()
}

/// Returns the job that `query` names, and a note for the user if there was a choice. If several
/// jobs of the same full name match, the latest is returned.
pub fn find<'a>(jobs: &'a [Job], query: &str) -> Result<(&'a Job, Option<String>)> {
    let matches = matches(jobs, query);
    let recency =
        |job: &Job| (!job.status.is_final(), job.last_updated.map_or(0, |at| (at.0 * 1e3) as i64));
    let Some(latest) = matches.iter().copied().max_by_key(|job| recency(job)) else {
        return Err(not_found(jobs, query));
    };
    let count = matches.len();
    if matches.iter().any(|job| full_name(job) != full_name(latest)) {
        let listed = matches.iter().take(MAX_LISTED_MATCHES);
        let lines: String =
            listed.map(|job| format!("\n  {}  {}", job.id, full_name(job))).collect();
        bail!("`{query}` matches {count} jobs; give NAMESPACE/NAME or an id:{lines}");
    }
    let note = (count > 1).then(|| {
        format!(
            "`{query}` matches {count} jobs, so this is the latest one, {}; \
             for another, give its id from `goodput jobs --all`",
            latest.id
        )
    });
    Ok((latest, note))
}

fn not_found(jobs: &[Job], query: &str) -> anyhow::Error {
    let name = query.rsplit('/').next().unwrap_or(query);
    let similar = similar_names(jobs, name);
    if similar.is_empty() {
        return anyhow!("no job is called `{query}`; `goodput jobs --all` lists every job");
    }
    let suggestions = if query.contains('/') {
        let similar_jobs = jobs.iter().filter(|job| similar.contains(&job.name.as_str()));
        let full_names: BTreeSet<String> = similar_jobs.map(full_name).collect();
        Vec::from_iter(full_names).join("` or `")
    } else {
        similar.join("` or `")
    };
    anyhow!("no job is called `{query}`; did you mean `{suggestions}`?")
}

/// Returns the job names that contain `query` or are a few typos away from it, the closest first.
fn similar_names<'a>(jobs: &'a [Job], query: &str) -> Vec<&'a str> {
    let query = query.to_lowercase();
    let names: BTreeSet<&str> = jobs.iter().map(|job| job.name.as_str()).collect();
    let mut by_distance = BTreeSet::new();
    for name in names {
        let lowercase = name.to_lowercase();
        let distance = strsim::damerau_levenshtein(&lowercase, &query);
        if distance <= query.len().div_ceil(4) || (query.len() > 2 && lowercase.contains(&query)) {
            by_distance.insert((distance, name));
        }
    }
    by_distance.into_iter().take(MAX_SUGGESTIONS).map(|(_, name)| name).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::snapshot::{Status, Timestamp};

    #[test]
    fn a_query_finds_one_job_or_the_error_says_why_not() {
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
        for (query, want) in [
            ("llama", "aaaa1111 with a note"),
            ("aaaa2", "aaaa2222"),
            ("5", "aaaa2222"),
            ("vision/bert", "cccc1111"),
            (
                "bert",
                "matches 2 jobs; give NAMESPACE/NAME or an id:\n  bbbb1111  nlp/bert\n  cccc1111  vision/bert",
            ),
            ("lalma", "did you mean `llama`?"),
            ("npl/llama", "did you mean `nlp/llama`?"),
            ("resnet", "`goodput jobs --all` lists every job"),
        ] {
            let found = match find(&jobs, query) {
                Ok((job, note)) => job.id.clone() + note.map_or("", |_| " with a note"),
                Err(error) => error.to_string(),
            };
            assert!(found.ends_with(want), "{query}: {found}");
        }
    }
}
