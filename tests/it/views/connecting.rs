//! Tokens, TLS, and what is said when no agent answers.

use std::fs;

use super::stage::Stage;
use super::{Said, ask, command};
use crate::common::{Agent, wait_for};

#[test]
fn the_agents_own_settings_are_enough_and_others_are_told_what_to_give() {
    let directory = tempfile::tempdir().unwrap();
    let path = |name: &str| directory.path().join(name).display().to_string();
    let made = rcgen::generate_simple_self_signed(["gpu-17.example".to_owned()]).unwrap();
    let other = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let config = format!(
        "token-file: {}\ntls-cert: {}\ntls-key: {}\n",
        path("token"),
        path("crt"),
        path("key")
    );
    for (name, text) in [
        ("crt", made.cert.pem()),
        ("key", made.signing_key.serialize_pem()),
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
    let inside = |words: &str| {
        Said::by(
            command(words)
                .env("GOODPUT_CONFIG", path("config"))
                .env("GOODPUT_LISTEN", &agent.address),
        )
    };
    assert!(
        wait_for("an answer", || Some(inside("nodes")).filter(|said| said.code == 0))
            .out
            .contains("node-a")
    );

    let url = format!("https://{}", agent.address);
    let trusting =
        |more: &str| ask(&url, format!("jobs --json --ca-file {} {more}", path("crt")).trim());
    assert!(trusting(&format!("--token-file {}", path("token"))).json()["jobs"].is_array());
    trusting("").fails_with("needs its token; give --token-file");
    trusting(&format!("--token-file {}", path("wrong"))).fails_with("does not take that token");
    trusting(&format!("--token-file {}", path("missing"))).fails_with("cannot read");
    ask(&url, &format!("jobs --ca-file {}", path("other"))).fails_with("is not trusted");
    ask(&agent.address, "jobs").fails_with("TLS");

    // Another agent is not told this machine's token.
    let stranger = Stage::busy(&[]);
    inside(&format!("jobs --agent {}", stranger.address)).text();
    assert!(stranger.heard.lock().unwrap().iter().all(|line| !line.contains("0123456789abcdef")));
}

#[test]
fn a_token_follows_no_redirect_and_passes_no_proxy() {
    let token = tempfile::NamedTempFile::new().unwrap();
    let elsewhere = Stage::busy(&[]);
    fs::write(&token, "0123456789abcdef").unwrap();
    let target = format!("http://{}", elsewhere.address);
    let head = format!("307 Temporary Redirect\r\nlocation: {target}/api/v1/jobs");
    let asked = Stage::answering(move |_| (head.clone(), String::new()));
    let mut jobs = command(&format!("jobs --agent {}", asked.address));
    Said::by(jobs.env("GOODPUT_TOKEN_FILE", token.path()).env("http_proxy", target))
        .fails_with("a redirect");
    assert!(
        asked.heard.lock().unwrap().contains(&"authorization: Bearer 0123456789abcdef".to_owned())
    );
    assert!(elsewhere.heard.lock().unwrap().is_empty());
}

#[test]
fn silence_and_strangers_get_a_remedy_and_a_flag_beats_a_variable() {
    // Bound and not listening, so that nobody else can be there.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let closed = socket.local_addr().unwrap().to_string();
    for view in ["jobs", "describe x", "checkpoints x", "gpus", "nodes", "metrics", "watch"] {
        ask(&closed, view).fails_with("Start one with `goodput agent`");
    }
    let site = Stage::answering(|_| ("200 OK".to_owned(), "<html>".to_owned()));
    ask(&site.address, "jobs").fails_with("check that it is a goodput agent");

    let stage = Stage::busy(&[]);
    let mut jobs = command(&format!("jobs --agent {}", stage.address));
    assert!(Said::by(jobs.env("GOODPUT_EXCHANGE_DIR", "/nowhere")).text().contains("pretrain"));
    assert_eq!(ask(&stage.address, "jobs --exchange-dir /nowhere").code, 2);
}
