//! Finds, by their contents, the files that only repeat another file.
//!
//! Names cannot tell: `train.log.gz` beside `train.log` is a copy after `gzip --keep` or during
//! compression, and is an earlier part of the log after `gzip` and a restart.

use std::io::Read;
use std::path::PathBuf;

use crate::platform::logfile::open::{contents, is_prefix};

/// Files are compared in full only if this many of their first bytes agree.
const HEAD_BYTES: u64 = 4096;

/// Removes each file whose whole text is the start of another file, and returns the pairs of copy
/// and original. Of identical files, the last one stays.
pub fn remove_copies(files: &mut Vec<PathBuf>) -> Vec<(PathBuf, PathBuf)> {
    if files.len() < 2 {
        return Vec::new();
    }
    let head_of = |file: &PathBuf| {
        let mut head = Vec::new();
        _ = contents(file, HEAD_BYTES).map(|mut text| text.read_to_end(&mut head));
        head
    };
    let heads: Vec<Vec<u8>> = files.iter().map(head_of).collect();
    // In this order, the heads that start with a given head are next to each other.
    let mut by_head: Vec<usize> = (0..files.len()).collect();
    by_head.sort_by_key(|&index| &heads[index]);

    let mut is_removed = vec![false; files.len()];
    let mut removed = Vec::new();
    for (index, head) in heads.iter().enumerate().filter(|(_, head)| !head.is_empty()) {
        let first = by_head.partition_point(|&other| heads[other] < *head);
        let original = (by_head[first..].iter().copied())
            .take_while(|&other| heads[other].starts_with(head))
            .filter(|&other| other != index && !is_removed[other])
            .find(|&other| is_prefix(&files[index], &files[other], u64::MAX));
        if let Some(original) = original {
            is_removed[index] = true;
            removed.push((files[index].clone(), files[original].clone()));
        }
    }
    let mut is_removed = is_removed.into_iter();
    files.retain(|_| is_removed.next() == Some(false));
    removed
}
