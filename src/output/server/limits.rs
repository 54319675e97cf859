//! What the port lets its users have. `docs/api.md` lists the same.

use std::time::Duration;

use rustix::process::{Resource, getrlimit};

pub const MAX_HEAD: usize = 32 * 1024;
pub const MAX_BODY: usize = 64 * 1024;
/// At once on one HTTP/2 connection.
pub const MAX_STREAMS: u32 = 32;
/// The same for whoever has no token. A watch of the health service stays open, and holds buffers.
pub const MAX_PROBES: usize = 2;
/// Requests under way for all jobs with their detail, and for one job. Together they leave a
/// quarter of the clients' connections free for scrapes.
pub const MAX_DETAILED_LIST_REQUESTS: usize = 64;
pub const MAX_SINGLE_JOB_REQUESTS: usize = 32;

/// A connection is a stranger's until one of its requests is let in, and a client's from then on.
#[derive(Clone, Copy)]
pub struct Limits {
    pub strangers: usize,
    pub clients: usize,
    /// Of clients, at once.
    pub requests: usize,
    /// Of answers that wait to be read, beside the newest.
    pub unread_bytes: usize,
    /// How long a stranger may take over the handshake and a request's head.
    pub greeting: Duration,
    /// The same for a client. It outlasts the minute between two scrapes.
    pub idling: Duration,
    /// From a request's head to its answer's.
    pub answering: Duration,
    pub reading: Duration,
}

impl Limits {
    pub fn of_this_process() -> Self {
        // Logs may take half of the descriptors, and the port a quarter.
        let share = getrlimit(Resource::Nofile).maximum.map_or(u64::MAX, |most| most / 8);
        Self {
            strangers: share.clamp(2, 256) as usize,
            clients: share.clamp(2, 128) as usize,
            requests: 256,
            unread_bytes: 32 << 20,
            greeting: Duration::from_secs(10),
            idling: Duration::from_secs(90),
            answering: Duration::from_secs(30),
            reading: Duration::from_secs(60),
        }
    }

    pub fn shortest_wait(&self) -> Duration {
        self.greeting.min(self.idling).min(self.reading)
    }
}
