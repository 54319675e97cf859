//! The agent's outputs under load: expensive requests must not delay cheap ones, and large
//! responses are compressed.

use std::io::{Read, Write};
use std::net::TcpStream;

use flate2::read::GzDecoder;

use crate::common::megatron::{Megatron, POD};
use crate::common::otlp::{Answer, Collector, Protocol};
use crate::common::*;

/// Sends a request, and returns the connection without reading the response.
fn send(agent: &Agent, route: &str, headers: &str) -> TcpStream {
    let mut stream = TcpStream::connect(&agent.address).unwrap();
    write!(stream, "GET {route} HTTP/1.0\r\n{headers}\r\n").unwrap();
    stream
}

fn has_answer(stream: &TcpStream) -> bool {
    stream.set_nonblocking(true).unwrap();
    stream.peek(&mut [0]).is_ok()
}

#[test]
fn scrapes_exports_and_job_lists_do_not_wait_for_queued_detail_requests() {
    let directory = tempfile::tempdir().unwrap();
    let mut job = Megatron::starting(20_000);
    let log: String = (0..250).map(|_| job.steps(3) + &job.checkpoint(20)).collect();
    for number in 0..12 {
        append(&directory.path().join(format!("llm_job{number}_u{number}/main/0.log")), &log);
    }
    let collector = Collector::new(Protocol::Http, |_| Answer::Accept);
    let mut command = Agent::command(directory.path());
    collector.attach(&mut command, "metrics", "50");
    let agent = Agent::start(&mut command);

    let queue = [(); 60].map(|()| send(&agent, "/api/v1/jobs?detail=true", ""));
    wait_for("the first answer", || queue.iter().any(has_answer).then_some(()));
    assert_eq!(agent.metric("goodput_job_step"), Some(750.0));
    assert_eq!(agent.get("/api/v1/jobs?brief=true").0, 200);
    collector.wait_for_requests(collector.requests().len() + 2);
    assert!(!queue.iter().all(has_answer), "they waited for all requests for detail");
}

#[test]
fn metrics_are_gzipped_for_a_client_that_accepts_it() {
    let directory = tempfile::tempdir().unwrap();
    append(&directory.path().join(POD), Megatron::starting(60).steps(3));
    let agent = Agent::start(&mut Agent::command(directory.path()));
    for (accepted, is_gzipped) in [("zstd, gzip;q=1.0", true), ("gzip;q=0", false)] {
        let header = format!("Accept-Encoding: {accepted}\r\n");
        let mut answer = Vec::new();
        send(&agent, "/metrics", &header).read_to_end(&mut answer).unwrap();
        let body_at = answer.windows(4).position(|bytes| bytes == b"\r\n\r\n").unwrap() + 4;
        let head = str::from_utf8(&answer[..body_at]).unwrap();
        let body = &answer[body_at..];
        assert!(head.contains("vary: accept-encoding") && head.contains("text/plain"), "{head}");
        assert_eq!(head.contains("content-encoding: gzip"), is_gzipped, "{head}");
        let text = match is_gzipped {
            true => std::io::read_to_string(GzDecoder::new(body)),
            false => std::io::read_to_string(body),
        };
        assert!(text.unwrap().contains("\ngoodput_job_step{"));
    }
}
