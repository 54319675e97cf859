//! Limits the open connections, their requests, and the responses that they have not read.
//!
//! When a limit is reached, an existing connection is evicted. Refusing new connections instead
//! would let a few idle sockets lock out the health probes.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::Bytes;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until};

use super::limits::ServerLimits;
use crate::platform::health::Health;
use crate::util::sync::lock;

/// Even during a flood, a new connection has this long to send its request.
const MIN_AGE_TO_EVICT: Duration = Duration::from_millis(50);

/// Tracks every open connection, and evicts connections to stay within `ServerLimits`.
///
/// The accept loop calls `admit` for each socket, and gets a `Connection` and a `CloseSignal`. Each
/// request then holds a `RequestPermit`, and each response's bytes pass through
/// `Connection::track_unread`. Dropping the connection, the permit or the bytes gives their share
/// back.
///
/// A new unauthenticated connection can only evict another unauthenticated one. An evicted
/// connection is forgotten at once, while its task closes the socket later, so every method
/// tolerates an unknown id.
///
/// `state` is the only lock. It is never held across an `await`. Dropping any of the handles takes
/// it, so none may be dropped while it is held.
pub struct ConnectionLimiter {
    limits: ServerLimits,
    health: Arc<Health>,
    state: Mutex<LimiterState>,
}

#[derive(Default)]
struct LimiterState {
    /// Ids only grow, so connections and chunks are ordered by age in their maps.
    last_id: u64,
    connections: BTreeMap<u64, ConnectionState>,
    /// The authenticated requests in progress.
    requests: usize,
    /// The total size of all connections' `unread` chunks.
    unread_bytes: usize,
}

struct ConnectionState {
    peer: IpAddr,
    opened_at: Instant,
    is_authenticated: bool,
    /// This connection's requests in progress.
    requests: usize,
    /// When the connection opened, or last finished a request or a chunk.
    idle_since: Instant,
    unread: BTreeMap<u64, UnreadChunk>,
    /// Dropping this completes the `CloseSignal`.
    _close_sender: oneshot::Sender<()>,
}

/// A part of a response that has not been written to the socket yet.
struct UnreadChunk {
    created_at: Instant,
    bytes: usize,
}

/// Completes when the limiter has evicted the connection.
pub type CloseSignal = oneshot::Receiver<()>;

impl ConnectionState {
    fn unread_since(&self) -> Option<Instant> {
        self.unread.values().next().map(|chunk| chunk.created_at)
    }

    /// Returns since when the agent has been waiting for the client to read a response or to send a
    /// request. Returns `None` while the client is waiting for the agent.
    fn waited_for_since(&self) -> Option<Instant> {
        self.unread_since().or((self.requests == 0).then_some(self.idle_since))
    }
}

impl LimiterState {
    fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    fn remove(&mut self, id: u64) {
        if let Some(connection) = self.connections.remove(&id) {
            self.unread_bytes -= connection.unread.values().map(|chunk| chunk.bytes).sum::<usize>();
        }
    }

    /// Returns the connection for which `since` gives the earliest time.
    fn earliest(&self, since: impl Fn(&ConnectionState) -> Option<Instant>) -> Option<u64> {
        let times =
            self.connections.iter().filter_map(|(id, connection)| Some((since(connection)?, *id)));
        Some(times.min()?.1)
    }

    /// Returns the connection to evict if `max_count` unauthenticated ones are open. That is the
    /// oldest from the address that has the most, so a flood evicts only its own connections.
    fn unauthenticated_to_evict(&self, max_count: usize) -> Option<u64> {
        let mut by_peer: BTreeMap<IpAddr, (usize, u64)> = BTreeMap::new();
        for (id, connection) in
            self.connections.iter().filter(|(_, connection)| !connection.is_authenticated)
        {
            by_peer.entry(connection.peer).or_insert((0, *id)).0 += 1;
        }
        let is_full = by_peer.values().map(|(count, _)| count).sum::<usize>() >= max_count;
        let largest =
            by_peer.into_values().max_by_key(|&(count, oldest)| (count, u64::MAX - oldest));
        if is_full { largest.map(|(_, oldest)| oldest) } else { None }
    }
}

impl ConnectionLimiter {
    pub fn new(limits: ServerLimits, health: Arc<Health>) -> Self {
        Self { limits, health, state: Mutex::default() }
    }

    /// Registers a new, unauthenticated connection, and waits until there is room for it.
    pub async fn admit(self: &Arc<Self>, peer: IpAddr) -> (Arc<Connection>, CloseSignal) {
        while let Err(retry_at) = self.make_room() {
            sleep_until(retry_at).await;
        }
        let mut state = lock(&self.state);
        let now = Instant::now();
        let id = state.next_id();
        let (sender, close_signal) = oneshot::channel();
        let connection = ConnectionState {
            peer,
            opened_at: now,
            is_authenticated: false,
            requests: 0,
            idle_since: now,
            unread: BTreeMap::new(),
            _close_sender: sender,
        };
        state.connections.insert(id, connection);
        (Arc::new(Connection { limiter: self.clone(), id }), close_signal)
    }

    /// Evicts an unauthenticated connection if necessary. If that one is too young, returns when to
    /// try again.
    fn make_room(&self) -> Result<(), Instant> {
        let mut state = lock(&self.state);
        let Some(id) = state.unauthenticated_to_evict(self.limits.max_unauthenticated) else {
            return Ok(());
        };
        let safe_until = state.connections[&id].opened_at + MIN_AGE_TO_EVICT;
        if Instant::now() < safe_until {
            return Err(safe_until);
        }
        self.evict(&mut state, id);
        Ok(())
    }

    fn evict(&self, state: &mut LimiterState, id: u64) {
        state.remove(id);
        self.health.turned_away.evicted.fetch_add(1, Relaxed);
    }
}

/// One connection's handle to the limiter.
pub struct Connection {
    limiter: Arc<ConnectionLimiter>,
    id: u64,
}

impl Connection {
    /// Completes once the client has kept the agent waiting for too long.
    pub async fn timed_out(&self) {
        let limits = &self.limiter.limits;
        loop {
            let deadline =
                lock(&self.limiter.state).connections.get(&self.id).and_then(|connection| {
                    let timeout = match (connection.unread.is_empty(), connection.is_authenticated)
                    {
                        (false, _) => limits.read_timeout,
                        (true, true) => limits.idle_timeout,
                        (true, false) => limits.first_request_timeout,
                    };
                    Some(connection.waited_for_since()? + timeout)
                });
            let now = Instant::now();
            if deadline.is_some_and(|deadline| deadline <= now) {
                return;
            }
            // A timeout that starts during this sleep cannot expire before the sleep ends.
            let check_again = now + limits.shortest_client_timeout();
            sleep_until(deadline.map_or(check_again, |deadline| deadline.min(check_again))).await;
        }
    }

    pub fn requests_in_progress(&self) -> usize {
        lock(&self.limiter.state)
            .connections
            .get(&self.id)
            .map_or(0, |connection| connection.requests)
    }

    /// Starts a health request or a refusal. It does not count towards `max_requests`, and does not
    /// authenticate the connection.
    pub fn begin_public_request(self: &Arc<Self>) -> RequestPermit {
        lock(&self.limiter.state)
            .connections
            .entry(self.id)
            .and_modify(|connection| connection.requests += 1);
        RequestPermit { connection: self.clone(), is_authenticated: false }
    }

    /// Starts an admitted request, and marks the connection as authenticated, which may evict
    /// another authenticated one. Returns `None` if there is no room.
    pub fn begin_authenticated_request(self: &Arc<Self>) -> Option<RequestPermit> {
        let mut state = lock(&self.limiter.state);
        let limits = &self.limiter.limits;
        if state.requests >= limits.max_requests {
            return None;
        }
        if !state.connections.get(&self.id)?.is_authenticated
            && state.connections.values().filter(|connection| connection.is_authenticated).count()
                >= limits.max_authenticated
        {
            let longest_idle = state.earliest(|connection| {
                if connection.is_authenticated { connection.waited_for_since() } else { None }
            })?;
            self.limiter.evict(&mut state, longest_idle);
        }
        let connection = state.connections.get_mut(&self.id)?;
        connection.is_authenticated = true;
        connection.requests += 1;
        state.requests += 1;
        Some(RequestPermit { connection: self.clone(), is_authenticated: true })
    }

    /// Returns the same bytes, which count as unread until the last of them is written or dropped.
    /// First evicts the slowest readers, if too many bytes are unread already.
    pub fn track_unread(self: &Arc<Self>, bytes: Bytes) -> Bytes {
        let mut state = lock(&self.limiter.state);
        while state.unread_bytes > self.limiter.limits.max_unread_bytes
            && let Some(slowest) = state.earliest(ConnectionState::unread_since)
        {
            self.limiter.evict(&mut state, slowest);
        }
        let id = state.next_id();
        if let Some(connection) = state.connections.get_mut(&self.id) {
            connection
                .unread
                .insert(id, UnreadChunk { created_at: Instant::now(), bytes: bytes.len() });
            state.unread_bytes += bytes.len();
        }
        Bytes::from_owner(TrackedBytes { bytes, connection: self.clone(), id })
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        lock(&self.limiter.state).remove(self.id);
    }
}

/// Counts one request as in progress, until it is dropped.
pub struct RequestPermit {
    pub connection: Arc<Connection>,
    is_authenticated: bool,
}

impl Drop for RequestPermit {
    fn drop(&mut self) {
        let mut state = lock(&self.connection.limiter.state);
        state.requests -= usize::from(self.is_authenticated);
        if let Some(connection) = state.connections.get_mut(&self.connection.id) {
            connection.requests -= 1;
            connection.idle_since = Instant::now();
        }
    }
}

/// Response bytes that count as unread, until they are dropped.
struct TrackedBytes {
    bytes: Bytes,
    connection: Arc<Connection>,
    id: u64,
}

impl AsRef<[u8]> for TrackedBytes {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for TrackedBytes {
    fn drop(&mut self) {
        let mut state = lock(&self.connection.limiter.state);
        if let Some(connection) = state.connections.get_mut(&self.connection.id) {
            connection.unread.remove(&self.id);
            connection.idle_since = Instant::now();
            state.unread_bytes -= self.bytes.len();
        }
    }
}
