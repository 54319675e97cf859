//! The state directory: one SQLite file of records, each with a kind, a key and an opaque value.
//! `state::persist` decides what the records hold.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::Read;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode};

use crate::util::codec::Damage;
use crate::util::fixable::Fixable;

/// The version of the file's format. New kinds of record and new fields do not need a new one,
/// because older agents ignore both.
const FORMAT_VERSION: u32 = 1;
/// "gdpt". SQLite keeps this in the file's header, where it marks the file as goodput's.
const APPLICATION_ID: u32 = 0x6764_7074;
const SQLITE_MAGIC: &[u8] = b"SQLite format 3\0";
const FILE_NAME: &str = "state.sqlite";
const DAMAGED_FILE_NAME: &str = "state.damaged.sqlite";

// Offsets in SQLite's file header.
const WRITE_VERSION_OFFSET: usize = 18;
const SCHEMA_COOKIE_OFFSET: usize = 40;
const USER_VERSION_OFFSET: usize = 60;
const APPLICATION_ID_OFFSET: usize = 68;
const HEADER_PREFIX_BYTES: u64 = 72;
/// The write version of a database that uses a write-ahead log.
const WAL_WRITE_VERSION: u8 = 2;

pub struct StoredRecord {
    pub kind: String,
    pub key: String,
    pub value: Vec<u8>,
}

/// One record to write or remove.
pub struct RecordChange {
    pub kind: &'static str,
    pub key: String,
    /// `None` removes the record.
    pub value: Option<Vec<u8>>,
}

/// The state directory, locked for one agent.
///
/// Call `lock`, then `load` once, then `commit` any number of times from one thread. The file is
/// not created or changed until the first commit, so a file that `load` refuses is left as it was.
pub struct Store {
    directory: PathBuf,
    /// Holds the lock on the directory. The kernel releases it when the process ends, even by a
    /// crash.
    _lock: File,
    /// `None` until the first commit, and after the file has been set aside or has vanished.
    connection: Option<Connection>,
}

impl Store {
    /// Creates the directory if needed, and locks it. Fails if another agent has it.
    pub fn lock(directory: &Path) -> Result<Self> {
        let unusable = || {
            Fixable::new(
                format!("cannot use {}", directory.display()),
                "give --state-dir a directory that the agent may write",
            )
        };
        DirBuilder::new().recursive(true).mode(0o700).create(directory).with_context(unusable)?;
        let lock = File::open(directory).with_context(unusable)?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { directory: directory.to_owned(), _lock: lock, connection: None }),
            Err(TryLockError::WouldBlock) => bail!(Fixable::new(
                format!("another agent is using {}", directory.display()),
                "stop it, or give this one a different --state-dir"
            )),
            Err(TryLockError::Error(error)) => Err(error).with_context(unusable),
        }
    }

    pub fn path(&self) -> PathBuf {
        self.directory.join(FILE_NAME)
    }

    /// Returns every record. If the error is a `Damage`, the caller should call `set_aside` and
    /// start with no state.
    pub fn load(&mut self) -> Result<Vec<StoredRecord>> {
        let path = self.path();
        if read_header(&path)?.is_none() {
            return Ok(Vec::new());
        }
        let connection =
            self.connect().map_err(classify_error).with_context(|| unreadable(&path))?;
        let pragma =
            |name: &str| connection.pragma_query_value(None, name, |row| row.get::<_, u32>(0));
        let version = pragma("user_version").map_err(classify_error)?;
        refuse_if_newer(&path, version)?;
        if version == 0 {
            return Ok(Vec::new());
        }
        let check_result: String = connection
            .query_row("PRAGMA quick_check(1)", [], |row| row.get(0))
            .map_err(classify_error)?;
        if check_result != "ok" {
            bail!(Damage(crate::util::text::printable(check_result.as_bytes())));
        }
        let read = || {
            let mut query = connection.prepare("SELECT kind, key, value FROM records")?;
            query
                .query_map([], |row| {
                    Ok(StoredRecord { kind: row.get(0)?, key: row.get(1)?, value: row.get(2)? })
                })?
                .collect::<rusqlite::Result<Vec<_>>>()
        };
        read().map_err(|error| Damage(error.to_string()).into())
    }

    /// Renames a damaged file so that it can be examined, replacing any that was set aside before.
    /// Returns the new path.
    pub fn set_aside(&mut self) -> Result<PathBuf> {
        self.connection = None;
        let aside = self.directory.join(DAMAGED_FILE_NAME);
        _ = fs::remove_file(self.directory.join(format!("{DAMAGED_FILE_NAME}-wal")));
        _ = fs::rename(
            self.directory.join(format!("{FILE_NAME}-wal")),
            self.directory.join(format!("{DAMAGED_FILE_NAME}-wal")),
        );
        fs::rename(self.path(), &aside).with_context(|| {
            Fixable::new(format!("cannot move {} aside", self.path().display()), "remove it")
        })?;
        Ok(aside)
    }

    /// Returns true, once, if someone has removed the file. The caller must then commit all records
    /// again.
    pub fn has_vanished(&mut self) -> bool {
        self.connection.take_if(|_| !self.directory.join(FILE_NAME).exists()).is_some()
    }

    /// Applies all `changes` in one transaction.
    pub fn commit(&mut self, changes: &[RecordChange]) -> Result<()> {
        let mut connection = self.connection.take().map_or_else(|| self.create(), Ok)?;
        let mut write = || {
            let transaction = connection.transaction()?;
            for RecordChange { kind, key, value } in changes {
                match value {
                    Some(value) => transaction
                        .prepare_cached("INSERT INTO records VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET value = ?3")?
                        .execute((kind, key, value))?,
                    None => transaction.execute("DELETE FROM records WHERE kind = ?1 AND key = ?2", (kind, key))?,
                };
            }
            transaction.commit()
        };
        let outcome = write().map_err(classify_error);
        self.connection = Some(connection);
        outcome
    }

    fn connect(&self) -> rusqlite::Result<Connection> {
        let connection = Connection::open(self.path())?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        // With exclusive locking, SQLite keeps the index of its write-ahead log on the heap. A
        // memory-mapped index would crash the agent on a full disk. Temporary tables are in memory
        // too, because a container may have no writable temporary directory.
        connection.execute_batch(
            "PRAGMA locking_mode = EXCLUSIVE; PRAGMA cache_size = -256; PRAGMA temp_store = MEMORY",
        )?;
        Ok(connection)
    }

    fn create(&self) -> Result<Connection> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.directory)?;
        // The file holds excerpts of logs, so only its owner may read it. SQLite gives its
        // write-ahead log the same mode.
        File::options().append(true).create(true).mode(0o600).open(self.path())?;
        let connection = self.connect().map_err(classify_error)?;
        // With `synchronous = NORMAL`, a power cut may undo the last commits. Each is undone as a
        // whole, file positions included, so those lines are simply read again.
        let set_up = format!(
            "PRAGMA auto_vacuum = FULL;
             BEGIN;
             CREATE TABLE IF NOT EXISTS records (
                 kind TEXT NOT NULL, key TEXT NOT NULL, value BLOB NOT NULL, PRIMARY KEY (kind, key));
             PRAGMA application_id = {APPLICATION_ID};
             PRAGMA user_version = {FORMAT_VERSION};
             COMMIT;
             PRAGMA journal_mode = WAL;
             PRAGMA synchronous = NORMAL;
             PRAGMA wal_autocheckpoint = 256;
             PRAGMA journal_size_limit = 0"
        );
        connection.execute_batch(&set_up).map_err(classify_error)?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
        Ok(connection)
    }
}

/// Whether an agent holds the directory now.
pub fn is_locked(directory: &Path) -> bool {
    File::open(directory)
        .is_ok_and(|directory| matches!(directory.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// Checks that the directory's file is writable and is goodput's, without opening the database,
/// because an agent may be using it.
pub fn check_file(directory: &Path) -> Result<()> {
    let path = directory.join(FILE_NAME);
    let Some(header) = read_header(&path)? else { return Ok(()) };
    File::options().append(true).open(&path).with_context(|| {
        Fixable::new(format!("cannot write {}", path.display()), "make the agent's user its owner")
    })?;
    if !header.is_empty() && !header.starts_with(SQLITE_MAGIC) {
        bail!(Damage(format!("{} is not an SQLite database", path.display())));
    }
    Ok(())
}

/// Returns the start of the file, or `None` if there is no file. Fails for a newer format and for
/// another program's database. SQLite is not used here, because even opening a database may write
/// to it.
fn read_header(path: &Path) -> Result<Option<Vec<u8>>> {
    let mut header = Vec::new();
    match File::open(path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
        file => file
            .and_then(|file| file.take(HEADER_PREFIX_BYTES).read_to_end(&mut header))
            .with_context(|| unreadable(path))?,
    };
    let number = |at: usize| Some(u32::from_be_bytes(*header.get(at..)?.first_chunk()?));
    let schema_changes = number(SCHEMA_COOKIE_OFFSET);
    let version = number(USER_VERSION_OFFSET);
    let application = number(APPLICATION_ID_OFFSET);
    if application == Some(APPLICATION_ID) {
        refuse_if_newer(path, version.unwrap_or(0))?;
    } else if header.starts_with(SQLITE_MAGIC) && application.is_some() {
        // goodput sets its application id together with the first table, and before it enables the
        // write-ahead log. A database that has either without the id is not goodput's.
        let has_write_ahead_log = header[WRITE_VERSION_OFFSET] == WAL_WRITE_VERSION;
        if schema_changes != Some(0) || has_write_ahead_log {
            bail!(Fixable::new(
                format!("{} is another program's database", path.display()),
                "give --state-dir a different directory. \
                 The file is unchanged"
            ));
        }
    }
    Ok(Some(header))
}

fn unreadable(path: &Path) -> Fixable {
    Fixable::new(format!("cannot read {}", path.display()), "check its permissions")
}

fn refuse_if_newer(path: &Path, version: u32) -> Result<()> {
    if version > FORMAT_VERSION {
        bail!(Fixable::new(
            format!(
                "{} has format {version}, and this goodput knows only {FORMAT_VERSION}",
                path.display()
            ),
            "upgrade goodput, or \
             give it another --state-dir. The file is unchanged"
        ));
    }
    Ok(())
}

/// Converts an error from SQLite, into a `Damage` if the file is corrupt.
fn classify_error(error: rusqlite::Error) -> anyhow::Error {
    match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
            Damage(error.to_string()).into()
        }
        _ => anyhow!("{error}"),
    }
}
