//! Keeps track of how Slurm will stop a running job, for the alert `no_checkpoint`.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::batch::BatchJob;
use crate::util::time::Time;

/// An administrator may raise a running job's limit, and only the controller knows of that. It is
/// asked this many times over the limit's length, and never more often than this.
const CHECKS_PER_LIMIT: f64 = 16.0;
const MIN_CHECK_INTERVAL_SECS: f64 = 300.0;
/// A script's `#SBATCH` lines come before its first command.
const MAX_HEADER_BYTES: u64 = 16 * 1024;

/// Returns when to ask for the job's time limit again, or `None` if it has none.
pub fn next_check(batch: &BatchJob, now: Time) -> Option<Time> {
    let limit_secs = batch.deadline()? - batch.started?;
    Some(now + (limit_secs / CHECKS_PER_LIMIT).max(MIN_CHECK_INTERVAL_SECS))
}

/// Whether the batch script has `#SBATCH --signal`. Slurm's clients do not show that option, so
/// one on the command line of `sbatch` is missed.
pub fn asks_for_signal(script: &Path) -> bool {
    let mut header = Vec::new();
    _ = File::open(script).and_then(|file| file.take(MAX_HEADER_BYTES).read_to_end(&mut header));
    has_signal_option(&String::from_utf8_lossy(&header))
}

fn has_signal_option(script: &str) -> bool {
    let header =
        script.lines().take_while(|line| line.trim().is_empty() || line.trim().starts_with('#'));
    let mut options = header
        .filter_map(|line| line.strip_prefix("#SBATCH"))
        .flat_map(|line| line.split_whitespace().take_while(|word| !word.starts_with('#')));
    options.any(|option| option.starts_with("--signal"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_option_that_sbatch_reads_asks_for_a_signal() {
        for (lines, want) in [
            ("#SBATCH --signal=B:USR1@120", true),
            ("# a comment\n\n#SBATCH -N 2 --signal USR2@90", true),
            ("##SBATCH --signal=USR1", false),
            ("#SBATCH -N 2 # --signal=USR1", false),
            ("module load cuda\n#SBATCH --signal=USR1", false),
        ] {
            assert_eq!(has_signal_option(&format!("#!/bin/bash\n{lines}\n")), want, "{lines}");
        }
    }
}
