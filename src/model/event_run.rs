//! What the path of an event file says about its run: the directory that holds the run's files, and
//! a name for it.

use std::ffi::OsStr;
use std::path::Path;

/// Keras and TensorFlow's estimators give each of a run's writers a sub-directory with one of these
/// names.
const WRITER_DIRECTORIES: [&str; 6] = ["train", "validation", "val", "valid", "eval", "metrics"];
/// Directories whose names are the same for every job.
const COMMON_DIRECTORIES: [&str; 16] = [
    "events",
    "fit",
    "lightning_logs",
    "log",
    "logs",
    "out",
    "output",
    "outputs",
    "runs",
    "summaries",
    "tb",
    "tb_logs",
    "tblogs",
    "tensorboard",
    "tensorboard_logs",
    "tfevents",
];

/// Returns the directory of the run that wrote `event_file`: `runs/a` for a file in `runs/a`, in
/// Keras's `runs/a/train` or in torchtitan's `runs/a/rank_3`.
pub fn run_directory(event_file: &Path) -> &Path {
    let directory = event_file.parent().unwrap_or(event_file);
    let is_of_one_writer = directory
        .file_name()
        .and_then(|name| name.to_str())
        .is_some_and(|name| WRITER_DIRECTORIES.contains(&name) || is_numbered(name, "rank"));
    if is_of_one_writer { directory.parent().unwrap_or(directory) } else { directory }
}

/// Returns the `output_dir` of Hugging Face's Trainer, if its event file lies where Trainer puts it
/// by default: `out` for a file in `out/runs/Mar01_10-00-05_gpu-7`.
pub fn trainer_output_directory(event_file: &Path) -> Option<&Path> {
    let run = event_file.parent()?;
    let runs = run.parent().filter(|runs| runs.ends_with("runs"))?;
    runs.parent().filter(|_| run.file_name().and_then(OsStr::to_str).is_some_and(is_dated_name))
}

/// Returns a name for the run in `directory`. A generated name says little, so it follows that of
/// the project: `mnist/version_2` for `mnist/lightning_logs/version_2`.
pub fn run_name(directory: &Path) -> String {
    let names = || directory.iter().rev().map(|name| name.to_string_lossy());
    let mut own_names =
        names().filter(|name| name != "/" && !COMMON_DIRECTORIES.contains(&&**name));
    match (own_names.next(), own_names.next()) {
        (Some(run), Some(project)) if is_generated_name(&run) => format!("{project}/{run}"),
        (Some(run), _) => run.into_owned(),
        (None, _) => names().next().unwrap_or_default().into_owned(),
    }
}

/// Returns the nearest of `directory` and its parents that has a name of its own: `mnist` for
/// `mnist/logs`.
pub fn project_directory(directory: &Path) -> &Path {
    let is_common = |path: &&Path| COMMON_DIRECTORIES.iter().any(|name| path.ends_with(name));
    directory.ancestors().find(|path| !is_common(path)).unwrap_or(directory)
}

/// Whether a framework made up the name of this directory as it started, so that a restart gets
/// another: `version_2`, `20260301-1000` or `Mar01_10-00-05_gpu-7`.
pub fn is_generated_name(name: &str) -> bool {
    ["version", "attempt", "restart"].iter().any(|word| is_numbered(name, word))
        || name.chars().all(|c| c.is_ascii_digit() || "-_.:T".contains(c))
        || is_dated_name(name)
}

/// Whether `name` is PyTorch's default for a run, as in `Mar01_10-00-05_gpu-7`.
fn is_dated_name(name: &str) -> bool {
    let after_month = name.get(3..).unwrap_or_default().as_bytes();
    matches!(after_month, [b'0'..=b'3', b'0'..=b'9', b'_', _, _, b'-', _, _, b'-', ..])
}

/// Whether `name` is `word` and a number, as in `rank_3`.
fn is_numbered(name: &str, word: &str) -> bool {
    let number = name.strip_prefix(word).map(|rest| rest.trim_start_matches(['_', '-']));
    number.is_some_and(|number| number.parse::<u64>().is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_is_named_after_the_nearest_directory_that_its_user_named() {
        for (directory, name) in [
            ("/a/runs/wide", "wide"),
            ("/a/gpt/tensorboard", "gpt"),
            ("/a/mnist/logs/validation", "mnist"),
            ("/a/mnist/lightning_logs/version_2", "mnist/version_2"),
            ("/a/llama/outputs/tb/20260301-1000/rank_3", "llama/20260301-1000"),
            ("/a/bert/runs/Mar01_10-00-05_gpu-7", "bert/Mar01_10-00-05_gpu-7"),
            ("/tb", "tb"),
        ] {
            let file = Path::new(directory).join("events.out.tfevents.1790000000.gpu-7");
            assert_eq!(run_name(run_directory(&file)), name);
        }
    }
}
