//! The reasons why a search leaves out a path that may be a log, and their messages for the user.

use std::path::PathBuf;

use super::MAX_SEARCH_DEPTH;
use crate::util::text::printable;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Skipped {
    /// A symbolic link inside a directory, named like a log or like a directory.
    Link,
    TooDeep,
    /// A name such as `train.log.zst` or `train.log.old`.
    UnknownSuffix,
    /// A directory that a glob had to list, and could not.
    Unlistable,
}

impl Skipped {
    /// Returns one line for all `paths`, of which there must be at least one.
    pub fn message(self, paths: &[PathBuf]) -> String {
        let cause = match self {
            Self::Link => "links in a directory are not followed; name the link itself".to_owned(),
            Self::TooDeep => {
                format!(
                    "a search goes only {MAX_SEARCH_DEPTH} directories deep; name a deeper directory"
                )
            }
            Self::UnknownSuffix => "its suffix is not that of a log, a rotation or gzip; \
                if it is a log, name the file itself, as plain text or gzip"
                .to_owned(),
            Self::Unlistable => "the directory cannot be listed; check its permissions".to_owned(),
        };
        let first = printable(paths[0].as_os_str().as_encoded_bytes());
        match paths.len() - 1 {
            0 => format!("skipped {first}: {cause}"),
            others => format!("skipped {first} and {others} more like it: {cause}"),
        }
    }
}
