//! The limits, made small, on a real socket. `tests/access.rs` has the real binary.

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

const MOMENT: Duration = Duration::from_millis(200);
const EVER: Duration = Duration::from_secs(3600);
/// More than the kernel buffers.
const LARGE: usize = 4 << 20;

struct Port {
    address: SocketAddr,
    health: Arc<Health>,
}

fn patient() -> Limits {
    let (greeting, idling, answering, reading) = (EVER, EVER, EVER, EVER);
    Limits { greeting, idling, answering, reading, ..Limits::of_this_process() }
}

fn start(limits: Limits, routes: Router) -> Port {
    let routes = routes
        .route("/small", get("small"))
        .route("/large", get(async || vec![b'x'; LARGE]))
        .route("/echo", post(async |body: Bytes| body));
    let (health, (sender, address)) = (Arc::new(Health::default()), mpsc::channel());
    let own = health.clone();
    thread::spawn(move || {
        Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let address = ([127, 0, 0, 1], 0).into();
            let access = Access::open(&Settings::default(), address).unwrap();
            let server = Server::with_routes(address, access, routes, own, limits).unwrap();
            sender.send(server.listener.local_addr().unwrap()).unwrap();
            server.run().await;
        })
    });
    Port { address: address.recv().unwrap(), health }
}

impl Port {
    fn send(&self, bytes: impl AsRef<[u8]>) -> TcpStream {
        let mut stream = TcpStream::connect(self.address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        // It may be refused before all of it is written.
        _ = stream.write_all(bytes.as_ref());
        stream
    }

    fn ask(&self, route: &str) -> TcpStream {
        self.send(format!("GET {route} HTTP/1.1\r\n\r\n"))
    }

    fn get(&self, route: &str) -> u16 {
        status(&mut self.ask(route))
    }
}

pub fn status(stream: &mut TcpStream) -> u16 {
    let mut head = [0; 12];
    stream.read_exact(&mut head).unwrap();
    str::from_utf8(&head[9..]).unwrap().parse().unwrap()
}

/// How much could still be read.
#[track_caller]
fn wait_for_close(mut stream: TcpStream) -> usize {
    let mut rest = Vec::new();
    if let Err(error) = stream.read_to_end(&mut rest) {
        assert_eq!(error.kind(), io::ErrorKind::ConnectionReset);
    }
    rest.len()
}

#[track_caller]
pub fn wait_until(is_so: impl Fn() -> bool) {
    let came_true = (0..6000).any(|_| {
        thread::sleep(Duration::from_millis(10));
        is_so()
    });
    assert!(came_true);
}

#[test]
fn a_stranger_that_is_silent_or_drips_its_head_is_closed() {
    let port = start(Limits { greeting: MOMENT, ..patient() }, Router::new());
    for opening in ["", "GET /small HTTP/1.1\r\n", "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"] {
        wait_for_close(port.send(opening));
    }
    let dripping = Mutex::new(port.send("GET /small HTTP/1.1\r\nA: "));
    wait_until(|| dripping.lock().unwrap().write_all(b"a").is_err());
}

#[test]
fn an_idle_client_is_closed() {
    let port = start(Limits { idling: MOMENT, ..patient() }, Router::new());
    let mut client = port.ask("/small");
    assert_eq!(status(&mut client), 200);
    wait_for_close(client);
}

#[test]
fn a_client_that_does_not_read_is_closed() {
    let port = start(Limits { reading: MOMENT, ..patient() }, Router::new());
    let mut client = port.ask("/large");
    assert_eq!(status(&mut client), 200);
    let client = Mutex::new(client);
    wait_until(|| client.lock().unwrap().write_all(b"\n").is_err());
}

#[test]
fn a_body_that_never_comes_is_given_up() {
    let port = start(Limits { answering: MOMENT, ..patient() }, Router::new());
    assert_eq!(status(&mut port.send("POST /echo HTTP/1.1\r\nContent-Length: 5\r\n\r\nab")), 503);
}

#[test]
fn heads_and_bodies_past_their_size_are_refused() {
    let port = start(patient(), Router::new());
    let chunked = |size: usize| {
        format!("Transfer-Encoding: chunked\r\n\r\n{size:x}\r\n{}\r\n0\r\n\r\n", "a".repeat(size))
    };
    for (rest, want) in [
        (format!("A: {}\r\n\r\n", "a".repeat(limits::MAX_HEAD - 100)), 200),
        (format!("A: {}\r\n\r\n", "a".repeat(2 * limits::MAX_HEAD)), 431),
        (format!("Content-Length: {}\r\n\r\n", limits::MAX_BODY + 1), 413),
        (chunked(limits::MAX_BODY), 200),
        (chunked(limits::MAX_BODY + 1), 413),
    ] {
        let mut stream = port.send(format!("POST /echo HTTP/1.1\r\n{rest}"));
        assert_eq!(status(&mut stream), want, "{rest:.40}");
    }
}

#[test]
fn unread_answers_past_their_room_cost_the_slowest_its_connection() {
    let port = start(Limits { unread_bytes: 2 * LARGE, ..patient() }, Router::new());
    let mut clients = [0; 5].map(|_| {
        let mut client = port.send("GET /large HTTP/1.0\r\n\r\n");
        assert_eq!(status(&mut client), 200);
        client
    });
    clients.reverse();
    assert_eq!(
        clients.map(|client| wait_for_close(client) > LARGE),
        [true, true, true, false, false]
    );
    assert_eq!(port.health.turned_away.displaced.load(Relaxed), 2);
}

#[test]
fn strangers_displace_only_strangers_and_a_client_the_idlest_client() {
    let port = start(Limits { strangers: 4, clients: 2, ..patient() }, Router::new());
    let client = || {
        let mut client = port.ask("/small");
        let mut answer = Vec::new();
        while !answer.ends_with(b"small") {
            answer.push(0);
            client.read_exact(answer.last_chunk_mut::<1>().unwrap()).unwrap();
        }
        client
    };
    let (first, mut second) = (client(), client());
    let mut strangers: Vec<TcpStream> = (0..12).map(|_| port.send("")).collect();
    strangers.drain(..8).for_each(|stranger| assert_eq!(wait_for_close(stranger), 0));
    assert_eq!(port.health.turned_away.displaced.load(Relaxed), 8);
    let _third = client();
    wait_for_close(first);
    second.write_all(b"GET /small HTTP/1.1\r\n\r\n").unwrap();
    assert_eq!(status(&mut second), 200);
}

#[test]
fn requests_past_their_number_are_refused_until_one_leaves() {
    static WAITING: AtomicUsize = AtomicUsize::new(0);
    let wait = async || {
        WAITING.fetch_add(1, Relaxed);
        future::pending::<()>().await;
    };
    let port = start(Limits { requests: 3, ..patient() }, Router::new().route("/wait", get(wait)));
    let mut clients: Vec<TcpStream> = (0..3).map(|_| port.ask("/wait")).collect();
    wait_until(|| WAITING.load(Relaxed) == 3);
    assert_eq!([port.get("/small"), port.get("/healthz")], [503, 200]);
    clients.pop();
    wait_until(|| port.get("/small") == 200);
}

#[test]
fn an_answer_that_blocks_or_panics_does_not_fail_the_probes() {
    static TURN: std::sync::Barrier = std::sync::Barrier::new(2);
    let routes = Router::new()
        .route("/block", get(async || _ = [TURN.wait(), TURN.wait()]))
        .route("/panic", get(async || assert!(EVER.is_zero(), "as the test intends")));
    let port = start(patient(), routes);
    let mut blocked = port.ask("/block");
    TURN.wait();
    assert_eq!([port.get("/healthz"), port.get("/readyz")], [200, 200]);
    TURN.wait();
    assert_eq!([status(&mut blocked), port.get("/panic"), port.get("/small")], [200, 500, 200]);
}
