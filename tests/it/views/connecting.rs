//! How the commands connect to an agent: tokens, TLS, redirects, and the errors when no agent
//! answers.

use std::fs;

use super::fake_agent::FakeAgent;
use super::{Outcome, command, run_against};
use crate::common::{Agent, wait_for};

#[test]
fn the_agents_config_is_enough_to_connect_and_other_clients_are_told_which_flag_to_pass() {
    let directory = tempfile::tempdir().unwrap();
    let path = |name: &str| directory.path().join(name).display().to_string();
    let generated = rcgen::generate_simple_self_signed(["gpu-17.example".to_owned()]).unwrap();
    let other = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let config = format!(
        "token-file: {}\ntls-cert: {}\ntls-key: {}\n",
        path("token"),
        path("crt"),
        path("key")
    );
    for (name, text) in [
        ("crt", generated.cert.pem()),
        ("key", generated.signing_key.serialize_pem()),
        ("other", other.cert.pem()),
        ("token", "0123456789abcdef\n".to_owned()),
        ("wrong", "fedcba9876543210".to_owned()),
        ("config", config),
    ] {
        fs::write(path(name), text).unwrap();
    }
    let agent = Agent::listening(
        Agent::command(&directory.path().join("logs")).env("GOODPUT_CONFIG", path("config")),
    );
    let with_agent_config = |words: &str| {
        Outcome::run(
            command(words)
                .env("GOODPUT_CONFIG", path("config"))
                .env("GOODPUT_LISTEN", &agent.address),
        )
    };
    assert!(
        wait_for("an answer", || Some(with_agent_config("nodes"))
            .filter(|outcome| outcome.code == 0))
        .out
        .contains("node-a")
    );

    let url = format!("https://{}", agent.address);
    let trusting = |flags: &str| {
        run_against(&url, format!("jobs --json --ca-file {} {flags}", path("crt")).trim())
    };
    assert!(trusting(&format!("--token-file {}", path("token"))).json()["jobs"].is_array());
    trusting("").assert_fails_with("needs its token; give --token-file");
    trusting(&format!("--token-file {}", path("wrong"))).assert_fails_with("rejected the token");
    trusting(&format!("--token-file {}", path("missing"))).assert_fails_with("cannot read");
    run_against(&url, &format!("jobs --ca-file {}", path("other")))
        .assert_fails_with("is not trusted");
    run_against(&agent.address, "jobs").assert_fails_with("TLS");

    // This machine's token is not sent to another agent.
    let other_agent = FakeAgent::busy(&[]);
    with_agent_config(&format!("jobs --agent {}", other_agent.address)).text();
    assert!(
        other_agent
            .request_lines
            .lock()
            .unwrap()
            .iter()
            .all(|line| !line.contains("0123456789abcdef"))
    );
}

#[test]
fn the_token_is_sent_neither_to_a_redirect_target_nor_to_a_proxy() {
    let token = tempfile::NamedTempFile::new().unwrap();
    let elsewhere = FakeAgent::busy(&[]);
    fs::write(&token, "0123456789abcdef").unwrap();
    let target = format!("http://{}", elsewhere.address);
    let head = format!("307 Temporary Redirect\r\nlocation: {target}/api/v1/jobs");
    let redirecting = FakeAgent::answering(move |_| (head.clone(), String::new()));
    let mut jobs = command(&format!("jobs --agent {}", redirecting.address));
    Outcome::run(jobs.env("GOODPUT_TOKEN_FILE", token.path()).env("http_proxy", target))
        .assert_fails_with("a redirect");
    assert!(
        redirecting
            .request_lines
            .lock()
            .unwrap()
            .contains(&"authorization: Bearer 0123456789abcdef".to_owned())
    );
    assert!(elsewhere.request_lines.lock().unwrap().is_empty());
}

#[test]
fn a_missing_or_foreign_server_gets_a_fix_and_a_flag_overrides_a_variable() {
    // Bound and not listening, so that nobody else can be there.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let closed = socket.local_addr().unwrap().to_string();
    for view in ["jobs", "describe x", "checkpoints x", "gpus", "nodes", "metrics", "watch"] {
        run_against(&closed, view).assert_fails_with("Start one with `goodput agent`");
    }
    let site = FakeAgent::answering(|_| ("200 OK".to_owned(), "<html>".to_owned()));
    run_against(&site.address, "jobs").assert_fails_with("check that it is a goodput agent");

    let fake_agent = FakeAgent::busy(&[]);
    let mut jobs = command(&format!("jobs --agent {}", fake_agent.address));
    assert!(Outcome::run(jobs.env("GOODPUT_EXCHANGE_DIR", "/nowhere")).text().contains("pretrain"));
    assert_eq!(run_against(&fake_agent.address, "jobs --exchange-dir /nowhere").code, 2);
}
