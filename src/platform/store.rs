//! The state folder: one SQLite file of records, each with a kind and a key.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::Read;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode};

use crate::util::codec::Damage;
use crate::util::fixable::Fixable;

/// New kinds of record and new fields keep it, since older versions pass over both.
const VERSION: u32 = 1;
/// "gdpt", in the file's header.
const APPLICATION: u32 = 0x6764_7074;
const SQLITE_MAGIC: &[u8] = b"SQLite format 3\0";
const FILE: &str = "state.sqlite";
const SET_ASIDE: &str = "state.damaged.sqlite";

pub struct Record {
    pub kind: String,
    pub key: String,
    pub value: Vec<u8>,
}

pub struct Change {
    pub kind: &'static str,
    pub key: String,
    /// `None` removes the record.
    pub value: Option<Vec<u8>>,
}

pub struct Store {
    folder: PathBuf,
    /// The kernel lets go of it when the process ends, however it ends.
    _lock: File,
    connection: Option<Connection>,
}

impl Store {
    /// Takes the folder for this process alone.
    pub fn lock(folder: &Path) -> Result<Self> {
        let unusable = || {
            Fixable::new(
                format!("cannot use {}", folder.display()),
                "give --state-dir a folder that the agent may write",
            )
        };
        DirBuilder::new().recursive(true).mode(0o700).create(folder).with_context(unusable)?;
        let lock = File::open(folder).with_context(unusable)?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { folder: folder.to_owned(), _lock: lock, connection: None }),
            Err(TryLockError::WouldBlock) => bail!(Fixable::new(
                format!("another agent is using {}", folder.display()),
                "stop it, or give this one a --state-dir of its own"
            )),
            Err(TryLockError::Error(error)) => Err(error).with_context(unusable),
        }
    }

    pub fn path(&self) -> PathBuf {
        self.folder.join(FILE)
    }

    /// Every record. An error that is a `Damage` asks for `set_aside`.
    pub fn load(&mut self) -> Result<Vec<Record>> {
        let path = self.path();
        if read_header(&path)?.is_none() {
            return Ok(Vec::new());
        }
        let connection = self.connect().map_err(judge).with_context(|| unreadable(&path))?;
        let pragma =
            |name: &str| connection.pragma_query_value(None, name, |row| row.get::<_, u32>(0));
        let version = pragma("user_version").map_err(judge)?;
        refuse_if_newer(&path, version)?;
        if version == 0 {
            return Ok(Vec::new());
        }
        let verdict: String =
            connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0)).map_err(judge)?;
        if verdict != "ok" {
            bail!(Damage(crate::util::text::printable(verdict.as_bytes())));
        }
        let read = || {
            let mut query = connection.prepare("SELECT kind, key, value FROM records")?;
            query
                .query_map([], |row| {
                    Ok(Record { kind: row.get(0)?, key: row.get(1)?, value: row.get(2)? })
                })?
                .collect::<rusqlite::Result<Vec<_>>>()
        };
        read().map_err(|error| Damage(error.to_string()).into())
    }

    /// Keeps the file for whoever wants to look into it, in place of any that was kept before.
    pub fn set_aside(&mut self) -> Result<PathBuf> {
        self.connection = None;
        let aside = self.folder.join(SET_ASIDE);
        _ = fs::remove_file(self.folder.join(format!("{SET_ASIDE}-wal")));
        _ = fs::rename(
            self.folder.join(format!("{FILE}-wal")),
            self.folder.join(format!("{SET_ASIDE}-wal")),
        );
        fs::rename(self.path(), &aside).with_context(|| {
            Fixable::new(format!("cannot move {} aside", self.path().display()), "remove it")
        })?;
        Ok(aside)
    }

    /// Whether the file has been removed under us, and with it all that was committed.
    pub fn has_vanished(&mut self) -> bool {
        self.connection.take_if(|_| !self.folder.join(FILE).exists()).is_some()
    }

    /// All of the changes, or none.
    pub fn commit(&mut self, changes: &[Change]) -> Result<()> {
        let mut connection = self.connection.take().map_or_else(|| self.create(), Ok)?;
        let mut write = || {
            let transaction = connection.transaction()?;
            for Change { kind, key, value } in changes {
                match value {
                    Some(value) => transaction
                        .prepare_cached("INSERT INTO records VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET value = ?3")?
                        .execute((kind, key, value))?,
                    None => transaction.execute("DELETE FROM records WHERE kind = ?1 AND key = ?2", (kind, key))?,
                };
            }
            transaction.commit()
        };
        let outcome = write().map_err(judge);
        self.connection = Some(connection);
        outcome
    }

    fn connect(&self) -> rusqlite::Result<Connection> {
        let connection = Connection::open(self.path())?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        // Exclusive, the log's index is in our memory: a mapped file would fault on a full disk.
        // In a container there may be no writable folder for temporary files.
        connection.execute_batch(
            "PRAGMA locking_mode = EXCLUSIVE; PRAGMA cache_size = -256; PRAGMA temp_store = MEMORY",
        )?;
        Ok(connection)
    }

    fn create(&self) -> Result<Connection> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        // It holds the ends of logs. SQLite gives its log the same mode.
        File::options().append(true).create(true).mode(0o600).open(self.path())?;
        let connection = self.connect().map_err(judge)?;
        // A power cut may undo the last commits, but each whole, so their lines are read again.
        let set_up = format!(
            "PRAGMA auto_vacuum = FULL;
             BEGIN;
             CREATE TABLE IF NOT EXISTS records (
                 kind TEXT NOT NULL, key TEXT NOT NULL, value BLOB NOT NULL, PRIMARY KEY (kind, key));
             PRAGMA application_id = {APPLICATION};
             PRAGMA user_version = {VERSION};
             COMMIT;
             PRAGMA journal_mode = WAL;
             PRAGMA synchronous = NORMAL;
             PRAGMA wal_autocheckpoint = 256;
             PRAGMA journal_size_limit = 0"
        );
        connection.execute_batch(&set_up).map_err(judge)?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
        Ok(connection)
    }
}

/// Whether an agent holds the directory now.
pub fn is_locked(directory: &Path) -> bool {
    File::open(directory)
        .is_ok_and(|directory| matches!(directory.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// What can be told of a folder's file while an agent may be using it.
pub fn inspect(folder: &Path) -> Result<()> {
    let path = folder.join(FILE);
    let Some(header) = read_header(&path)? else { return Ok(()) };
    File::options().append(true).open(&path).with_context(|| {
        Fixable::new(format!("cannot write {}", path.display()), "give it to the agent's user")
    })?;
    if !header.is_empty() && !header.starts_with(SQLITE_MAGIC) {
        bail!(Damage(format!("{} is no database", path.display())));
    }
    Ok(())
}

/// Even opening a database may write to it, so its header is asked first. `None` with no file.
fn read_header(path: &Path) -> Result<Option<Vec<u8>>> {
    let mut header = Vec::new();
    match File::open(path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
        file => file
            .and_then(|file| file.take(72).read_to_end(&mut header))
            .with_context(|| unreadable(path))?,
    };
    let number = |at: usize| Some(u32::from_be_bytes(*header.get(at..)?.first_chunk()?));
    let (schema_changes, version, application) = (number(40), number(60), number(68));
    if application == Some(APPLICATION) {
        refuse_if_newer(path, version.unwrap_or(0))?;
    } else if header.starts_with(SQLITE_MAGIC) && application.is_some() {
        // We set the application id together with the first table, and before the write-ahead log.
        let has_write_ahead_log = header[18] == 2;
        if schema_changes != Some(0) || has_write_ahead_log {
            bail!(Fixable::new(
                format!("{} is another program's database", path.display()),
                "give --state-dir a directory of its own. \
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
    if version > VERSION {
        bail!(Fixable::new(
            format!(
                "{} has format {version}, and this goodput knows only {VERSION}",
                path.display()
            ),
            "upgrade goodput, or \
             give it another --state-dir. The file is unchanged"
        ));
    }
    Ok(())
}

fn judge(error: rusqlite::Error) -> anyhow::Error {
    match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
            Damage(error.to_string()).into()
        }
        _ => anyhow!("{error}"),
    }
}
