//! Access control on the agent's port: the token, the `Host` check, TLS, connection limits, and
//! notifications to systemd.
//!
//! Each test starts a real agent on a loopback port. `leaks` tests which local users may see log
//! text.

use std::fs;
use std::io::Write;
use std::net::TcpStream;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::process::Command;
use std::time::Duration;

use base64::Engine;

use crate::common::client::{Client, TOKEN, write_certificate, write_token_file};
use crate::common::*;

/// The name of the job in the recording that `agent_with_a_job` reads.
const JOB: &str = "summarizer";
const DATA_ROUTES: [&str; 4] = ["/api/v1/jobs", "/api/v1/gpus", "/api/v1/history", "/metrics"];

fn agent_with_a_job() -> Command {
    Agent::command(&recorded("hf-default-clean"))
}

fn basic_auth(pair: &str) -> String {
    format!("Basic {}", base64::engine::general_purpose::STANDARD.encode(pair))
}

#[test]
fn a_request_without_the_token_gets_nothing_on_any_route() {
    let directory = tempfile::tempdir().unwrap();
    let agent = Agent::start(
        agent_with_a_job().arg("--token-file").arg(write_token_file(directory.path())),
    );
    let other_routes = [
        "/",
        "/nothing",
        "/healthz/",
        "//healthz",
        "/healthz/../api/v1/jobs",
        "/api/v1/jobs?/healthz",
        &format!("/api/v1/jobs?access_token={TOKEN}"),
        "/monitoring.MonitoringService/GetLiveTrainingMetrics",
        "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
    ];
    let wrong_headers = [
        "Bearer".to_owned(),
        TOKEN.to_owned(),
        format!("Bearer {TOKEN}0"),
        format!("Bearer {}", &TOKEN[..TOKEN.len() - 1]),
        format!("Bearer {}", TOKEN.to_uppercase()),
        format!("Digest {TOKEN}"),
        format!("Basic {TOKEN}"),
        basic_auth(&format!("{TOKEN}:")),
        basic_auth(TOKEN),
    ];
    let mut denials = 0.0;
    for plain in Client::new(&agent).over_http1_and_http2() {
        let wrong_clients = wrong_headers.iter().map(|header| plain.with("authorization", header));
        for client in wrong_clients.chain([plain.clone()]) {
            let denial = client.get(DATA_ROUTES[0]);
            assert!(!denial.body.contains(JOB) && denial.body.contains("--token-file"));
            assert_eq!(denial.headers["www-authenticate"], r#"Basic realm="goodput""#);
            for route in DATA_ROUTES.into_iter().chain(other_routes) {
                let reply = client.get(route);
                assert_eq!((reply.status, &reply.body), (401, &denial.body), "{route}");
                let call = client.with("content-type", "application/grpc");
                let call = call.send("POST", route).unwrap();
                assert!(call.headers["grpc-status"] == "16" && call.body.is_empty(), "{route}");
                denials += 2.0;
            }
            for method in ["HEAD", "POST", "OPTIONS"] {
                assert_eq!(client.send(method, DATA_ROUTES[0]).unwrap().status, 401);
            }
            denials += 4.0;
            for route in ["/healthz", "/readyz", "/readyz?verbose"] {
                assert_eq!(client.get(route).body, "ok\n");
            }
        }
        for header in [
            format!("Bearer {TOKEN}"),
            format!("bearer  {TOKEN}"),
            basic_auth(&format!("anyone:{TOKEN}")),
            basic_auth(&format!(":{TOKEN}")),
        ] {
            let client = plain.with("authorization", header).with("host", "gpu-17.example");
            assert!(client.get(DATA_ROUTES[0]).body.contains(JOB));
            assert_eq!(DATA_ROUTES.map(|route| client.get(route).status), [200; 4]);
            assert_eq!(client.get("/nothing").status, 404);
        }
    }
    let metrics = Client::new(&agent).with_token(TOKEN).get("/metrics").body;
    assert!(metrics.contains(&format!("turned_away_total{{goodput_reason=\"denied\"}} {denials}")));
    assert!(!agent.process.stderr().contains(TOKEN));
}

#[test]
fn a_failed_probe_includes_the_reason_only_with_the_token() {
    let directory = tempfile::tempdir().unwrap();
    let token = write_token_file(directory.path());
    let agent =
        Agent::listening(Agent::command(&token.join("tenant")).env("GOODPUT_TOKEN_FILE", &token));
    let client = Client::new(&agent);
    wait_for("the fault", || {
        client.with_token(TOKEN).get("/readyz").body.contains("tenant").then_some(())
    });
    let reply = client.get("/readyz");
    assert!(reply.status == 503 && !reply.body.contains("tenant"), "{}", reply.body);
}

#[test]
fn without_a_token_a_host_header_that_dns_rebinding_could_use_is_refused() {
    let agent = Agent::start(&mut agent_with_a_job());
    let open = Agent::start(agent_with_a_job().arg("--insecure-no-token"));
    open.process.wait_for_stderr("anyone who can reach");
    for (host, want) in [
        ("localhost:9477", 200),
        ("LOCALHOST.", 200),
        ("goodput.localhost", 200),
        ("127.0.0.1", 200),
        ("[::1]:9477", 200),
        ("rebound.example:9477", 403),
        ("localhost.example", 403),
        ("127.0.0.1.example", 403),
        ("notlocalhost", 403),
    ] {
        for client in Client::new(&agent).with("host", host).over_http1_and_http2() {
            let reply = client.get(DATA_ROUTES[0]);
            assert_eq!((reply.status, reply.body.contains(JOB)), (want, want == 200), "{host}");
            assert_eq!(client.get("/healthz").status, 200);
        }
        assert_eq!(Client::new(&open).with("host", host).get(DATA_ROUTES[0]).status, 200);
    }
}

#[test]
fn the_token_is_reloaded_and_an_empty_file_keeps_the_last_good_one() {
    let directory = tempfile::tempdir().unwrap();
    let token = write_token_file(directory.path());
    let config = directory.path().join("goodput.yaml");
    append(&config, format!("token-file: {}\n", token.display()));
    let agent = Agent::start(agent_with_a_job().arg("--config").arg(config));
    let status = |token| Client::new(&agent).with_token(token).get(DATA_ROUTES[0]).status;
    fs::write(&token, "").unwrap();
    agent.process.wait_for_stderr("the last good token stays in use");
    assert_eq!([status(TOKEN), status("")], [200, 401]);
    fs::write(&token, "\u{feff}the:next/one=\r\n").unwrap();
    wait_for("the new token", || (status("the:next/one=") == 200).then_some(()));
    assert_eq!(status(TOKEN), 401);
    let browser = Client::new(&agent).with("authorization", basic_auth("me:the:next/one="));
    assert_eq!(browser.get(DATA_ROUTES[0]).status, 200);
}

#[test]
fn tls_serves_http1_and_http2_and_reloads_its_certificate() {
    let [directory, next] = [0; 2].map(|_| tempfile::tempdir().unwrap());
    let first = write_certificate(directory.path());
    let agent = Agent::start(
        agent_with_a_job()
            .current_dir(&directory)
            .args(["--tls-cert", "tls.crt", "--tls-key", "tls.key", "--token-file"])
            .arg(write_token_file(directory.path())),
    );
    let client_trusting =
        |certificate| Client { trusted: Some(certificate), ..Client::new(&agent) };
    let old = client_trusting(first);
    for client in old.over_http1_and_http2() {
        assert!(client.with_token(TOKEN).get(DATA_ROUTES[0]).body.contains(JOB));
        assert_eq!([client.get(DATA_ROUTES[0]).status, client.get("/healthz").status], [401, 200]);
    }
    for plain in Client::new(&agent).with_token(TOKEN).over_http1_and_http2() {
        assert_eq!([plain.get(DATA_ROUTES[0]).status, plain.get("/healthz").status], [400, 200]);
    }

    let new = client_trusting(write_certificate(next.path()));
    let install = |name| fs::rename(next.path().join(name), directory.path().join(name)).unwrap();
    install("tls.crt");
    agent.process.wait_for_stderr("the last good certificate stays in use");
    assert_eq!(old.get("/healthz").status, 200);
    install("tls.key");
    wait_for("the new certificate", || new.send("GET", "/healthz").ok());
    assert!(old.send("GET", "/healthz").is_err());
}

#[test]
fn unsafe_or_broken_access_settings_stop_startup_with_a_fix() {
    let [directory, other] = [0; 2].map(|_| tempfile::tempdir().unwrap());
    write_token_file(directory.path());
    write_certificate(directory.path());
    write_certificate(other.path());
    fs::copy(other.path().join("tls.key"), directory.path().join("other.key")).unwrap();
    append(&directory.path().join("empty"), " \n");
    for (flags, words) in [
        ("--listen 0.0.0.0:0", "name its file with --token-file"),
        ("--listen [::]:0 --insecure-no-token=false", "--insecure-no-token"),
        ("--listen 0.0.0.0:0 --tls-cert tls.crt --tls-key tls.key", "no token is set"),
        ("--token-file token --insecure-no-token", "remove one"),
        ("--token-file nothing", "cannot read the token in \"nothing\""),
        ("--token-file .", "not a regular file"),
        ("--token-file empty", "holds no token; make one with"),
        ("--token-file tls.key", "is not one line"),
        ("--tls-cert tls.crt", "set both"),
        ("--tls-cert tls.key --tls-key tls.key", "\"tls.key\" holds no whole certificate"),
        ("--tls-cert tls.crt --tls-key tls.crt", "\"tls.crt\" holds no private key"),
        ("--tls-cert tls.crt --tls-key other.key", "is not the key of"),
    ] {
        let mut command = goodput();
        command.current_dir(&directory).env("GOODPUT_LISTEN", "127.0.0.1:0");
        let output =
            command.args(["agent", "--logs", "."]).args(flags.split(' ')).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && message.contains(words), "{flags}: {message}");
    }
}

/// Connects from 127.0.0.2. The probes come from 127.0.0.1, so the agent sees two peers, as it
/// would see a pod and the kubelet.
fn connect_from_second_address(address: &str) -> TcpStream {
    use rustix::net::{AddressFamily, SocketFlags, SocketType, bind, connect, socket_with};
    // Without CLOEXEC, the children of other tests would inherit the socket and keep it open.
    let stream =
        socket_with(AddressFamily::INET, SocketType::STREAM, SocketFlags::CLOEXEC, None).unwrap();
    bind(&stream, &std::net::SocketAddr::from(([127, 0, 0, 2], 0))).unwrap();
    connect(&stream, &address.parse::<std::net::SocketAddr>().unwrap()).unwrap();
    stream.into()
}

/// Returns raw HTTP/2 that opens as many watches of the health service as a connection may have.
/// Its flow-control window is zero, so the agent can never send their data.
fn unread_watch_requests() -> Vec<u8> {
    let frame = |kind: u8, flags: u8, stream: u32, payload: &[u8]| {
        let length = (payload.len() as u32).to_be_bytes();
        [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
    };
    let head = b"\x83\x86\x04\x1c/grpc.health.v1.Health/Watch\x0f\x10\x10application/grpc";
    let call = |stream| [frame(1, 4, stream, head), frame(0, 1, stream, &[0; 5])].concat();
    let calls: Vec<u8> = (1..64).step_by(2).flat_map(call).collect();
    let no_window = frame(4, 0, 0, &[0, 4, 0, 0, 0, 0]);
    [&b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"[..], &no_window, &frame(4, 1, 0, &[]), &calls].concat()
}

#[test]
fn a_flood_of_connections_neither_blocks_other_clients_nor_exhausts_memory() {
    let directory = tempfile::tempdir().unwrap();
    let agent = Agent::start(
        agent_with_a_job().arg("--token-file").arg(write_token_file(directory.path())),
    );
    let proc_directory = format!("/proc/{}", agent.process.id());
    let peak_kib = || -> u64 {
        let status = fs::read_to_string(format!("{proc_directory}/status")).unwrap();
        status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap()
    };
    let client = Client::new(&agent);
    assert!(client.with_token(TOKEN).get(DATA_ROUTES[0]).body.contains(JOB));
    let before = peak_kib();
    let first_bytes = [
        format!("GET /healthz HTTP/1.1\r\nA: {}", "a".repeat(30_000)).into_bytes(),
        "GET /healthz HTTP/1.1\r\n\r\nGET /metrics HTTP/1.1\r\n\r\n".repeat(10).into_bytes(),
        unread_watch_requests(),
        Vec::new(),
    ];
    let mut open_connections = std::collections::VecDeque::new();
    for (number, bytes) in first_bytes.iter().flat_map(|bytes| [bytes; 600]).enumerate() {
        let mut stream = connect_from_second_address(&agent.address);
        _ = stream.write_all(bytes);
        open_connections.push_front(stream);
        open_connections.truncate(600);
        if number % 200 == 199 {
            assert_eq!(client.get("/healthz").status, 200);
            assert!(client.with_token(TOKEN).get(DATA_ROUTES[0]).body.contains(JOB));
            assert!(fs::read_dir(format!("{proc_directory}/fd")).unwrap().count() < 300);
        }
    }
    let metrics = client.with_token(TOKEN).get("/metrics").body;
    for reason in ["denied", "busy", "displaced"] {
        assert!(!metrics.contains(&format!("\"{reason}\"}} 0\n")), "none was {reason}");
    }
    let growth = peak_kib() - before;
    println!("the flood added {growth} KiB");
    assert!(growth < 40 * 1024);
}

#[test]
fn systemd_is_notified_of_startup_and_shutdown_even_while_a_log_is_unreadable() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("notify");
    let name = format!("{}-goodput", std::process::id());
    for (variable, address, is_watched) in [
        (path.display().to_string(), SocketAddr::from_pathname(&path), true),
        (format!("@{name}"), SocketAddr::from_abstract_name(&name), false),
    ] {
        let systemd = UnixDatagram::bind_addr(&address.unwrap()).unwrap();
        systemd.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        let mut received = String::new();
        let mut receive = |words: &str, times: usize| {
            while received.matches(words).count() < times {
                let mut buffer = [0; 2048];
                let length = systemd.recv(&mut buffer).unwrap();
                received += &(String::from_utf8_lossy(&buffer[..length]) + "\n");
            }
        };
        let mut command = Agent::command(&write_token_file(directory.path()).join("log"));
        command.envs([("NOTIFY_SOCKET", variable.as_str()), ("WATCHDOG_USEC", "400000")]);
        let mut agent =
            Agent::listening(command.envs((!is_watched).then_some(("WATCHDOG_PID", "1"))));
        receive("READY=1\n", 1);
        receive("STATUS=cannot read", 1);
        assert_eq!([agent.get("/readyz").0, agent.get("/healthz").0], [503, 200]);
        receive("WATCHDOG=1\n", if is_watched { 3 } else { 0 });
        agent.process.signal(nix::sys::signal::Signal::SIGTERM);
        receive("STOPPING=1\n", 1);
        assert!(agent.process.terminate().success());
        assert_eq!(
            (received.matches("READY").count(), received.contains("WATCHDOG")),
            (1, is_watched)
        );
    }
}
