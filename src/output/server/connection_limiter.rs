//! The open connections and what they hold. When room runs out, whoever has kept us waiting longest
//! leaves: turning newcomers away would let a few idle sockets shut out the health probes.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::Bytes;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until};

use super::limits::Limits;
use crate::platform::health::Health;
use crate::util::sync::lock;

/// Even in a flood, a stranger has this long to speak.
const GRACE: Duration = Duration::from_millis(50);

pub struct ConnectionLimiter {
    limits: Limits,
    health: Arc<Health>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Numbers rise, so seats and parcels lie in the order of their coming.
    last_number: u64,
    seats: BTreeMap<u64, ConnectionState>,
    requests: usize,
    unread_bytes: usize,
}

struct ConnectionState {
    peer: IpAddr,
    came: Instant,
    is_client: bool,
    /// Those under way, and when one last ended.
    requests: usize,
    idle_since: Instant,
    /// When each parcel was made, and its size.
    unread: BTreeMap<u64, (Instant, usize)>,
    _dismissal: oneshot::Sender<()>,
}

/// Completes when its connection is to be closed.
pub type CloseSignal = oneshot::Receiver<()>;

impl ConnectionState {
    fn unread_since(&self) -> Option<Instant> {
        self.unread.values().next().map(|(made, _)| *made)
    }

    /// `None` while it is the one that waits for us.
    fn awaited_since(&self) -> Option<Instant> {
        self.unread_since().or((self.requests == 0).then_some(self.idle_since))
    }
}

impl State {
    fn number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    fn remove(&mut self, number: u64) {
        if let Some(seat) = self.seats.remove(&number) {
            self.unread_bytes -= seat.unread.values().map(|(_, size)| size).sum::<usize>();
        }
    }

    fn earliest(&self, since: impl Fn(&ConnectionState) -> Option<Instant>) -> Option<u64> {
        let times = self.seats.iter().filter_map(|(number, seat)| Some((since(seat)?, *number)));
        Some(times.min()?.1)
    }

    /// The first to come from the address that has the most, so that a flood displaces only itself.
    fn stranger_in_excess(&self, most: usize) -> Option<u64> {
        let mut crowds: BTreeMap<IpAddr, (usize, u64)> = BTreeMap::new();
        for (number, seat) in self.seats.iter().filter(|(_, seat)| !seat.is_client) {
            crowds.entry(seat.peer).or_insert((0, *number)).0 += 1;
        }
        let is_full = crowds.values().map(|(size, _)| size).sum::<usize>() >= most;
        let largest = crowds.into_values().max_by_key(|&(size, first)| (size, u64::MAX - first));
        largest.filter(|_| is_full).map(|(_, first)| first)
    }
}

impl ConnectionLimiter {
    pub fn new(limits: Limits, health: Arc<Health>) -> Self {
        Self { limits, health, state: Mutex::default() }
    }

    pub async fn enter(self: &Arc<Self>, peer: IpAddr) -> (Arc<Connection>, CloseSignal) {
        while let Err(later) = self.make_room() {
            sleep_until(later).await;
        }
        let (mut state, now) = (lock(&self.state), Instant::now());
        let (number, (sender, dismissal)) = (state.number(), oneshot::channel());
        let seat = ConnectionState {
            peer,
            came: now,
            is_client: false,
            requests: 0,
            idle_since: now,
            unread: BTreeMap::new(),
            _dismissal: sender,
        };
        state.seats.insert(number, seat);
        (Arc::new(Connection { lobby: self.clone(), number }), dismissal)
    }

    /// An error says when to try again.
    fn make_room(&self) -> Result<(), Instant> {
        let mut state = lock(&self.state);
        let Some(number) = state.stranger_in_excess(self.limits.strangers) else { return Ok(()) };
        let safe_until = state.seats[&number].came + GRACE;
        if Instant::now() < safe_until {
            return Err(safe_until);
        }
        self.displace(&mut state, number);
        Ok(())
    }

    fn displace(&self, state: &mut State, number: u64) {
        state.remove(number);
        self.health.turned_away.displaced.fetch_add(1, Relaxed);
    }
}

/// One connection's place.
pub struct Connection {
    lobby: Arc<ConnectionLimiter>,
    number: u64,
}

impl Connection {
    /// Completes once it has kept us waiting for too long.
    pub async fn overstay(&self) {
        let limits = &self.lobby.limits;
        loop {
            let deadline = lock(&self.lobby.state).seats.get(&self.number).and_then(|seat| {
                let patience = match (seat.unread.is_empty(), seat.is_client) {
                    (false, _) => limits.reading,
                    (true, true) => limits.idling,
                    (true, false) => limits.greeting,
                };
                Some(seat.awaited_since()? + patience)
            });
            let now = Instant::now();
            if deadline.is_some_and(|deadline| deadline <= now) {
                return;
            }
            // No wait that begins in the meantime can run out sooner.
            let look_again = now + limits.shortest_wait();
            sleep_until(deadline.map_or(look_again, |deadline| deadline.min(look_again))).await;
        }
    }

    /// Those under way.
    pub fn requests(&self) -> usize {
        lock(&self.lobby.state).seats.get(&self.number).map_or(0, |seat| seat.requests)
    }

    /// For a request that anyone may make, which therefore takes none of the clients' room.
    pub fn begin_as_anyone(self: &Arc<Self>) -> RequestPermit {
        lock(&self.lobby.state).seats.entry(self.number).and_modify(|seat| seat.requests += 1);
        RequestPermit { guest: self.clone(), is_counted: false }
    }

    /// `None` if there is no room.
    pub fn begin_as_client(self: &Arc<Self>) -> Option<RequestPermit> {
        let (mut state, limits) = (lock(&self.lobby.state), &self.lobby.limits);
        if state.requests >= limits.requests {
            return None;
        }
        if !state.seats.get(&self.number)?.is_client
            && state.seats.values().filter(|seat| seat.is_client).count() >= limits.clients
        {
            let idlest = state.earliest(|seat| seat.awaited_since().filter(|_| seat.is_client))?;
            self.lobby.displace(&mut state, idlest);
        }
        let seat = state.seats.get_mut(&self.number)?;
        (seat.is_client, seat.requests) = (true, seat.requests + 1);
        state.requests += 1;
        Some(RequestPermit { guest: self.clone(), is_counted: true })
    }

    /// The same bytes, which count as unread until the last of them is written or dropped.
    pub fn parcel(self: &Arc<Self>, bytes: Bytes) -> Bytes {
        let mut state = lock(&self.lobby.state);
        while state.unread_bytes > self.lobby.limits.unread_bytes
            && let Some(slowest) = state.earliest(ConnectionState::unread_since)
        {
            self.lobby.displace(&mut state, slowest);
        }
        let number = state.number();
        if let Some(seat) = state.seats.get_mut(&self.number) {
            seat.unread.insert(number, (Instant::now(), bytes.len()));
            state.unread_bytes += bytes.len();
        }
        Bytes::from_owner(TrackedBytes { bytes, guest: self.clone(), number })
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        lock(&self.lobby.state).remove(self.number);
    }
}

/// A request under way.
pub struct RequestPermit {
    pub guest: Arc<Connection>,
    is_counted: bool,
}

impl Drop for RequestPermit {
    fn drop(&mut self) {
        let mut state = lock(&self.guest.lobby.state);
        state.requests -= usize::from(self.is_counted);
        if let Some(seat) = state.seats.get_mut(&self.guest.number) {
            (seat.requests, seat.idle_since) = (seat.requests - 1, Instant::now());
        }
    }
}

struct TrackedBytes {
    bytes: Bytes,
    guest: Arc<Connection>,
    number: u64,
}

impl AsRef<[u8]> for TrackedBytes {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for TrackedBytes {
    fn drop(&mut self) {
        let mut state = lock(&self.guest.lobby.state);
        if let Some(seat) = state.seats.get_mut(&self.guest.number) {
            seat.unread.remove(&self.number);
            seat.idle_since = Instant::now();
            state.unread_bytes -= self.bytes.len();
        }
    }
}
