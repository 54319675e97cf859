//! Tests the server's limits on a real socket, with small values. `tests/it/access.rs` tests the
//! real binary.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, mpsc};
use std::{future, thread};

use axum::body::Bytes;
use axum::routing::{get, post};
use tokio::runtime::Builder;

use super::limits;
use super::*;

const SHORT_TIMEOUT: Duration = Duration::from_millis(200);
const LONG_TIMEOUT: Duration = Duration::from_secs(3600);
/// More than the kernel buffers for a socket.
const LARGE_RESPONSE_BYTES: usize = 4 << 20;

struct TestServer {
    address: SocketAddr,
    health: Arc<Health>,
}

fn long_timeouts() -> ServerLimits {
    ServerLimits {
        first_request_timeout: LONG_TIMEOUT,
        idle_timeout: LONG_TIMEOUT,
        response_timeout: LONG_TIMEOUT,
        read_timeout: LONG_TIMEOUT,
        ..ServerLimits::for_this_process()
    }
}

fn start(limits: ServerLimits, routes: Router) -> TestServer {
    let routes = routes
        .route("/small", get("small"))
        .route("/large", get(async || vec![b'x'; LARGE_RESPONSE_BYTES]))
        .route("/echo", post(async |body: Bytes| body));
    let health = Arc::new(Health::default());
    let (sender, address) = mpsc::channel();
    let server_health = health.clone();
    thread::spawn(move || {
        Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let address = ([127, 0, 0, 1], 0).into();
            let access = Access::from_settings(&Settings::default(), address).unwrap();
            let server =
                Server::with_routes(address, access, routes, server_health, limits).unwrap();
            sender.send(server.listener.local_addr().unwrap()).unwrap();
            server.run().await;
        })
    });
    TestServer { address: address.recv().unwrap(), health }
}

impl TestServer {
    fn send(&self, bytes: impl AsRef<[u8]>) -> TcpStream {
        let mut stream = TcpStream::connect(self.address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        // The server may refuse the request before all of it is written.
        _ = stream.write_all(bytes.as_ref());
        stream
    }

    fn send_get(&self, route: &str) -> TcpStream {
        self.send(format!("GET {route} HTTP/1.1\r\n\r\n"))
    }

    fn get(&self, route: &str) -> u16 {
        status(&mut self.send_get(route))
    }
}

pub fn status(stream: &mut TcpStream) -> u16 {
    let mut head = [0; 12];
    stream.read_exact(&mut head).unwrap();
    str::from_utf8(&head[9..]).unwrap().parse().unwrap()
}

/// Waits until the server closes the connection, and returns how many bytes could still be read.
#[track_caller]
fn wait_for_close(mut stream: TcpStream) -> usize {
    let mut rest = Vec::new();
    if let Err(error) = stream.read_to_end(&mut rest) {
        assert_eq!(error.kind(), io::ErrorKind::ConnectionReset);
    }
    rest.len()
}

#[track_caller]
pub fn wait_until(condition: impl Fn() -> bool) {
    let came_true = (0..6000).any(|_| {
        thread::sleep(Duration::from_millis(10));
        condition()
    });
    assert!(came_true);
}

#[test]
fn an_unauthenticated_connection_that_is_silent_or_sends_its_head_slowly_is_closed() {
    let server = start(
        ServerLimits { first_request_timeout: SHORT_TIMEOUT, ..long_timeouts() },
        Router::new(),
    );
    for opening in ["", "GET /small HTTP/1.1\r\n", "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"] {
        wait_for_close(server.send(opening));
    }
    let dripping = Mutex::new(server.send("GET /small HTTP/1.1\r\nA: "));
    wait_until(|| dripping.lock().unwrap().write_all(b"a").is_err());
}

#[test]
fn an_idle_client_is_closed() {
    let server =
        start(ServerLimits { idle_timeout: SHORT_TIMEOUT, ..long_timeouts() }, Router::new());
    let mut client = server.send_get("/small");
    assert_eq!(status(&mut client), 200);
    wait_for_close(client);
}

#[test]
fn a_client_that_does_not_read_is_closed() {
    let server =
        start(ServerLimits { read_timeout: SHORT_TIMEOUT, ..long_timeouts() }, Router::new());
    let mut client = server.send_get("/large");
    assert_eq!(status(&mut client), 200);
    let client = Mutex::new(client);
    wait_until(|| client.lock().unwrap().write_all(b"\n").is_err());
}

#[test]
fn a_request_whose_body_never_arrives_times_out() {
    let server =
        start(ServerLimits { response_timeout: SHORT_TIMEOUT, ..long_timeouts() }, Router::new());
    assert_eq!(status(&mut server.send("POST /echo HTTP/1.1\r\nContent-Length: 5\r\n\r\nab")), 503);
}

#[test]
fn oversized_heads_and_bodies_are_refused() {
    let server = start(long_timeouts(), Router::new());
    let chunked = |size: usize| {
        format!("Transfer-Encoding: chunked\r\n\r\n{size:x}\r\n{}\r\n0\r\n\r\n", "a".repeat(size))
    };
    for (rest, want) in [
        (format!("A: {}\r\n\r\n", "a".repeat(limits::MAX_HEAD_BYTES - 100)), 200),
        (format!("A: {}\r\n\r\n", "a".repeat(2 * limits::MAX_HEAD_BYTES)), 431),
        (format!("Content-Length: {}\r\n\r\n", limits::MAX_BODY_BYTES + 1), 413),
        (chunked(limits::MAX_BODY_BYTES), 200),
        (chunked(limits::MAX_BODY_BYTES + 1), 413),
    ] {
        let mut stream = server.send(format!("POST /echo HTTP/1.1\r\n{rest}"));
        assert_eq!(status(&mut stream), want, "{rest:.40}");
    }
}

#[test]
fn too_many_unread_bytes_evict_the_slowest_reader() {
    let server = start(
        ServerLimits { max_unread_bytes: 2 * LARGE_RESPONSE_BYTES, ..long_timeouts() },
        Router::new(),
    );
    let mut clients = [0; 5].map(|_| {
        let mut client = server.send("GET /large HTTP/1.0\r\n\r\n");
        assert_eq!(status(&mut client), 200);
        client
    });
    clients.reverse();
    assert_eq!(
        clients.map(|client| wait_for_close(client) > LARGE_RESPONSE_BYTES),
        [true, true, true, false, false]
    );
    assert_eq!(server.health.turned_away.evicted.load(Relaxed), 2);
}

#[test]
fn a_new_connection_evicts_only_one_of_the_same_kind() {
    let server = start(
        ServerLimits { max_unauthenticated: 4, max_authenticated: 2, ..long_timeouts() },
        Router::new(),
    );
    let client = || {
        let mut client = server.send_get("/small");
        let mut answer = Vec::new();
        while !answer.ends_with(b"small") {
            answer.push(0);
            client.read_exact(answer.last_chunk_mut::<1>().unwrap()).unwrap();
        }
        client
    };
    let (first, mut second) = (client(), client());
    let mut unauthenticated: Vec<TcpStream> = (0..12).map(|_| server.send("")).collect();
    unauthenticated.drain(..8).for_each(|connection| assert_eq!(wait_for_close(connection), 0));
    assert_eq!(server.health.turned_away.evicted.load(Relaxed), 8);
    let _third = client();
    wait_for_close(first);
    second.write_all(b"GET /small HTTP/1.1\r\n\r\n").unwrap();
    assert_eq!(status(&mut second), 200);
}

#[test]
fn requests_beyond_the_limit_are_refused_until_one_ends() {
    static WAITING: AtomicUsize = AtomicUsize::new(0);
    let wait = async || {
        WAITING.fetch_add(1, Relaxed);
        future::pending::<()>().await;
    };
    let server = start(
        ServerLimits { max_requests: 3, ..long_timeouts() },
        Router::new().route("/wait", get(wait)),
    );
    let mut clients: Vec<TcpStream> = (0..3).map(|_| server.send_get("/wait")).collect();
    wait_until(|| WAITING.load(Relaxed) == 3);
    assert_eq!([server.get("/small"), server.get("/healthz")], [503, 200]);
    clients.pop();
    wait_until(|| server.get("/small") == 200);
}

#[test]
fn an_answer_that_blocks_or_panics_does_not_fail_the_probes() {
    static BARRIER: std::sync::Barrier = std::sync::Barrier::new(2);
    let routes = Router::new()
        .route("/block", get(async || _ = [BARRIER.wait(), BARRIER.wait()]))
        .route("/panic", get(async || assert!(LONG_TIMEOUT.is_zero(), "as the test intends")));
    let server = start(long_timeouts(), routes);
    let mut blocked = server.send_get("/block");
    BARRIER.wait();
    assert_eq!([server.get("/healthz"), server.get("/readyz")], [200, 200]);
    BARRIER.wait();
    assert_eq!([status(&mut blocked), server.get("/panic"), server.get("/small")], [200, 500, 200]);
}
