//! The thread that stores the state. Reading never waits for the disk.

pub mod records;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;
use tracing::{error, info, warn};

use super::agent_state::AgentState;
use crate::output::feed::Feed;
use crate::platform::store::Store;
use crate::util::codec::Damage;
use crate::util::sync::lock;
use crate::util::time;
use crate::util::worker::{Stop, Worker};
use records::Stored;

/// What is not stored is read again, so these bound only the repeat, and how much of a log that
/// vanishes or has no stamps a crash can cost.
const TRAINING: Duration = Duration::from_secs(2);
/// With many logs that train, one second for each, if a runtime has stamped them.
const MANY: Duration = Duration::from_secs(10);
const OTHERS: Duration = Duration::from_secs(30);
/// After a commit has failed.
const RETRY: Duration = Duration::from_secs(5);

pub struct Persister {
    state: AgentState,
    feed: Arc<Feed>,
    store: Option<Store>,
    stored: Stored,
}

impl Persister {
    /// Gives the registry and the feed what the folder holds.
    pub fn open(folder: Option<&Path>, state: AgentState, feed: Arc<Feed>) -> Result<Self> {
        let mut keeper = Self { state, feed, store: None, stored: Stored::default() };
        let Some(folder) = folder else { return Ok(keeper) };
        let store = keeper.store.insert(Store::lock(folder)?);
        match store
            .load()
            .and_then(|all| records::restore(all, &keeper.state, &keeper.feed.exported))
        {
            Ok(stored) => keeper.stored = stored,
            Err(error) if error.is::<Damage>() => {
                keeper.set_aside(&error, "the logs that remain")?
            }
            Err(error) => return Err(error),
        }
        keeper.commit(true);
        Ok(keeper)
    }

    pub fn start(self) -> std::io::Result<Worker> {
        let registry = self.state.registry.clone();
        Ok(Worker::start("state", |stop| self.run(&stop))?
            .woken_by(move || registry.request_persist()))
    }

    fn run(mut self, stop: &Stop) {
        let (mut all_at, mut due_at) = (time::now(), Instant::now());
        let mut rest = Duration::ZERO;
        loop {
            // However large the state or eager the inputs, this takes a small share of a core.
            std::thread::park_timeout(rest);
            let is_urgent = self.state.registry.wait_for_persist_request(TRAINING);
            let (began, now, is_last) = (Instant::now(), time::now(), stop.is_asked());
            self.state.check_for_hung_exchange(now);
            let is_all = is_last || (now - all_at).abs() >= OTHERS.as_secs_f64();
            if is_all {
                self.state.registry.forget_expired(now);
                all_at = now;
            }
            let mut is_stored = true;
            if is_all || is_urgent || began >= due_at {
                is_stored = self.commit(is_all);
                let pause = Duration::from_secs(self.stored.stamped_logs.unwrap_or(0).into());
                due_at = began + if is_stored { pause.min(MANY) } else { Duration::ZERO };
            }
            rest = if is_stored { (20 * began.elapsed()).min(OTHERS) } else { RETRY };
            if is_last {
                return;
            }
        }
    }

    /// Returns whether all went well. Unless `is_all`, logs that show no training are left for later.
    fn commit(&mut self, mut is_all: bool) -> bool {
        let Some(store) = &mut self.store else { return true };
        if store.has_vanished() {
            warn!("{:?} has been removed; writing it again", store.path());
            self.state.registry.health().state_resets.fetch_add(1, Relaxed);
            (self.stored, is_all) = (Stored::default(), true);
        }
        let (changes, stored) = self.stored.changes(&self.state, &self.feed.exported, is_all);
        let was = lock(&self.state.registry.health().state).clone();
        if changes.is_empty() && was == Some(Ok(())) {
            return true;
        }
        let (outcome, path) = (store.commit(&changes), store.path());
        let state = outcome.as_ref().copied().map_err(|error| {
            format!(
                "cannot write {path:?}: {error:#}; the state is only in memory until it can. Make room \
                 on that disk, or check its permissions"
            )
        });
        match (&outcome, &state, was) {
            (Err(error), ..) if error.is::<Damage>() => {
                _ = self.set_aside(error, "memory").inspect_err(|error| error!("{error:#}"));
            }
            (_, Err(message), None | Some(Ok(()))) => error!("{message}"),
            (_, Ok(()), Some(Err(_))) => info!("the state is stored again"),
            _ => {}
        }
        if outcome.is_ok() {
            self.stored = stored;
        }
        *lock(&self.state.registry.health().state) = Some(state);
        outcome.is_ok()
    }

    fn set_aside(&mut self, cause: &anyhow::Error, source: &str) -> Result<()> {
        let Some(store) = &mut self.store else { return Ok(()) };
        let (path, aside) = (store.path(), store.set_aside()?);
        error!(
            "{path:?} is damaged ({}); it is now {aside:?}, and the state is rebuilt from {source}",
            cause.root_cause()
        );
        self.state.registry.health().state_resets.fetch_add(1, Relaxed);
        self.stored = Stored::default();
        Ok(())
    }
}
