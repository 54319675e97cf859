//! The server's limits. `docs/reference/api.md` lists them for users.

use std::time::Duration;

use rustix::process::{Resource, getrlimit};

/// The largest request line and headers.
pub const MAX_HEAD_BYTES: usize = 32 * 1024;
pub const MAX_BODY_BYTES: usize = 64 * 1024;
/// The most concurrent requests on one HTTP/2 connection.
pub const MAX_STREAMS: u32 = 32;
/// The most concurrent health requests on one connection, for a client that is not authorised. A
/// watch of the gRPC health service stays open, and holds buffers.
pub const MAX_UNAUTHENTICATED_PROBES: usize = 2;
/// The most concurrent requests for all jobs with their detail. Together with
/// `MAX_SINGLE_JOB_REQUESTS`, it leaves a quarter of the authenticated connections free for
/// scrapes.
pub const MAX_DETAILED_LIST_REQUESTS: usize = 64;
/// The most concurrent requests for one job.
pub const MAX_SINGLE_JOB_REQUESTS: usize = 32;

/// The limits that `ConnectionLimiter` and `Middleware` enforce. Tests make them small.
///
/// A connection is *unauthenticated* until one of its requests is admitted to a route other than
/// the health routes, and *authenticated* from then on.
#[derive(Clone, Copy)]
pub struct ServerLimits {
    /// The most unauthenticated connections.
    pub max_unauthenticated: usize,
    /// The most authenticated connections.
    pub max_authenticated: usize,
    /// The most authenticated requests in progress, over all connections.
    pub max_requests: usize,
    /// The most bytes of responses that wait to be read, not counting the newest response.
    pub max_unread_bytes: usize,
    /// How long an unauthenticated connection may take for the handshake and a request's head.
    pub first_request_timeout: Duration,
    /// How long an authenticated connection may take to send its next request's head. It outlasts
    /// the usual minute between two scrapes.
    pub idle_timeout: Duration,
    /// How long the agent may take from a request's head to the response's head.
    pub response_timeout: Duration,
    /// How long a client may take to read a response.
    pub read_timeout: Duration,
}

impl ServerLimits {
    pub fn for_this_process() -> Self {
        // Logs may take half of the file descriptors, and each kind of connection an eighth.
        let max_descriptors =
            getrlimit(Resource::Nofile).maximum.map_or(u64::MAX, |limit| limit / 8);
        Self {
            max_unauthenticated: max_descriptors.clamp(2, 256) as usize,
            max_authenticated: max_descriptors.clamp(2, 128) as usize,
            max_requests: 256,
            max_unread_bytes: 32 << 20,
            first_request_timeout: Duration::from_secs(10),
            idle_timeout: Duration::from_secs(90),
            response_timeout: Duration::from_secs(30),
            read_timeout: Duration::from_secs(60),
        }
    }

    /// Returns the shortest of the timeouts that close a connection.
    pub fn shortest_client_timeout(&self) -> Duration {
        self.first_request_timeout.min(self.idle_timeout).min(self.read_timeout)
    }
}
