//! Writes the output files that a user names, without destroying anything else. Every command that
//! writes such a file goes through here.
//!
//! A mistake such as `goodput report --html *.out` makes the first log the output file. So an
//! existing file is replaced only if it is empty or an earlier output of the same kind, and never
//! if it is an input.

use std::fs::{self, File, Metadata};
use std::io::{self, BufReader, Read, Write};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::platform::logfile::discover;
use crate::platform::logfile::tail::FileId;
use crate::util::text::printable;

/// Every kind but the JSON report is recognised within this many bytes.
const HEAD_BYTES: u64 = 1024;

/// What an output file holds, which decides the existing files that it may replace.
#[derive(Clone)]
pub enum OutputKind {
    HtmlReport,
    JsonReport,
    /// A CSV table whose header starts with this text.
    Table(String),
    ManPage,
}

impl OutputKind {
    fn name(&self) -> &'static str {
        match self {
            Self::HtmlReport => "an HTML report",
            Self::JsonReport => "a JSON report",
            Self::Table(_) => "a CSV table",
            Self::ManPage => "a man page",
        }
    }

    /// Returns what the user should do when a file of this kind may not be replaced.
    fn remedy(&self) -> &'static str {
        match self {
            Self::HtmlReport => {
                "give --html the name of the page to write, as in --html report.html"
            }
            Self::JsonReport => {
                "give --json the name of the file to write, as in --json report.json"
            }
            Self::Table(_) | Self::ManPage => "give --outdir another directory",
        }
    }

    /// Returns whether `file` is an earlier output of this kind.
    fn matches(&self, file: File) -> io::Result<bool> {
        let head = || {
            let mut head = Vec::new();
            (&file).take(HEAD_BYTES).read_to_end(&mut head)?;
            io::Result::Ok(String::from_utf8_lossy(&head).into_owned())
        };
        Ok(match self {
            Self::HtmlReport => {
                let head = head()?;
                head.starts_with("<!doctype html>") && head.contains("<title>goodput</title>")
            }
            Self::JsonReport => {
                serde_json::from_reader::<_, JsonReport>(BufReader::new(&file)).is_ok()
            }
            Self::Table(header) => head()?.starts_with(header),
            Self::ManPage => head()?.lines().any(|line| line.starts_with(".TH goodput")),
        })
    }
}

/// The fields that every report has. `jobs` alone would also match `squeue --json`.
#[derive(Deserialize)]
struct JsonReport {
    #[serde(rename = "jobs")]
    _jobs: Vec<IgnoredAny>,
    #[serde(rename = "suspectNodes")]
    _suspect_nodes: Vec<IgnoredAny>,
}

/// A path that has been checked as safe to write to.
///
/// Call [`OutputFile::new`] before the work, so that a refusal comes at once, and
/// [`OutputFile::write`] after it.
#[derive(Clone)]
pub struct OutputFile {
    path: PathBuf,
    kind: OutputKind,
}

impl OutputFile {
    /// Fails if writing to `path` would destroy something. Nothing on disk is changed yet.
    pub fn new(
        path: &Path,
        kind: OutputKind,
        inputs: impl IntoIterator<Item = impl AsRef<Path>>,
    ) -> Result<Self> {
        let output = Self { path: path.to_owned(), kind };
        if let Some(file) = fs::metadata(path).ok().filter(Metadata::is_file) {
            let is_output =
                |input: Metadata| FileId::from_metadata(&input) == FileId::from_metadata(&file);
            if inputs.into_iter().any(|input| fs::metadata(input).is_ok_and(is_output)) {
                output.refuse("it is also an input")?;
            }
        }
        output.check_replaceable()?;
        Ok(output)
    }

    /// Returns the path in a form that is safe to print on a terminal.
    pub fn printable_path(&self) -> String {
        printable(self.path.as_os_str().as_encoded_bytes())
    }

    /// Writes in place, so that links, permissions and bind mounts stay as they are.
    pub fn write(&self, contents: &[u8]) -> Result<()> {
        // The file may have appeared since `new`: under `goodput run`, days may have passed.
        self.check_replaceable()?;
        let written = match self.standard_stream() {
            Some(mut stream) => stream.write_all(contents).and_then(|()| stream.flush()),
            // A half-written report would not be recognised, and so would block the next run.
            None => File::create(&self.path)
                .and_then(|mut file| file.write_all(contents).inspect_err(|_| _ = file.set_len(0))),
        };
        written.with_context(|| {
            format!(
                "cannot write {}; choose an existing directory that has room and that you may write to",
                self.printable_path()
            )
        })
    }

    fn check_replaceable(&self) -> Result<()> {
        // If the path cannot be examined it cannot be opened either, and `write` reports why.
        let Ok(file) = fs::metadata(&self.path) else { return Ok(()) };
        let file_type = file.file_type();
        if file_type.is_fifo() || file_type.is_char_device() || self.standard_stream().is_some() {
            Ok(())
        } else if !file_type.is_file() {
            self.refuse(if file_type.is_dir() { "it is a directory" } else { "it is not a file" })
        } else if file.len() == 0 && discover::has_log_name(&self.path) {
            self.refuse("it is named like a log, and its job may be about to write to it")
        } else if file.len() == 0 {
            Ok(())
        } else {
            match File::open(&self.path).and_then(|file| self.kind.matches(file)) {
                Ok(true) => Ok(()),
                Ok(false) => {
                    self.refuse(&format!("it is not {} that goodput wrote", self.kind.name()))
                }
                Err(error) => self.refuse(&format!("cannot check what it contains ({error})")),
            }
        }
    }

    fn refuse(&self, cause: &str) -> Result<()> {
        bail!("will not overwrite {}: {cause}; {}", self.printable_path(), self.kind.remedy())
    }

    /// Returns this process's stdout or stderr, if the path leads there. Reopening `/dev/stdout`
    /// would truncate the file that it is redirected to, and so lose what was printed before.
    fn standard_stream(&self) -> Option<Box<dyn Write>> {
        let target = rustix::fs::stat(&self.path).ok()?;
        let is_target = |stream| {
            rustix::fs::fstat(stream).is_ok_and(|stream| {
                (stream.st_dev, stream.st_ino) == (target.st_dev, target.st_ino)
            })
        };
        if is_target(rustix::stdio::stdout()) {
            Some(Box::new(io::stdout()))
        } else if is_target(rustix::stdio::stderr()) {
            Some(Box::new(io::stderr()))
        } else {
            None
        }
    }
}

/// Writes each file, given as its name, kind and contents, into `directory`, which need not exist.
/// If one of them may not be replaced, none is written.
pub fn write_into(
    directory: &Path,
    files: Vec<(String, OutputKind, String)>,
) -> Result<Vec<PathBuf>> {
    let no_inputs: [&Path; 0] = [];
    let mut outputs = Vec::new();
    for (name, kind, contents) in files {
        outputs.push((OutputFile::new(&directory.join(name), kind, no_inputs)?, contents));
    }
    fs::create_dir_all(directory).with_context(|| {
        format!("cannot create {directory:?}; give --outdir a directory that you may write to")
    })?;
    for (output, contents) in &outputs {
        output.write(contents.as_bytes())?;
    }
    Ok(outputs.into_iter().map(|(output, _)| output.path).collect())
}
