//! The agent follows OTLP's rules for retries, throttling, partial success, request size and
//! redirects, over both HTTP and gRPC.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, SystemTime};

use tonic::Code;

use super::{export_once, in_parallel, stop};
use crate::common::otlp::{Answer::*, Protocol::*, *};
use crate::common::{Agent, append, wait_for};

fn over_both_protocols(answers: &[Answer]) -> Vec<(Protocol, Answer)> {
    answers.iter().flat_map(|answer| [(Http, answer.clone()), (Grpc, answer.clone())]).collect()
}

/// Returns the spans that a collector gets from the sample log when nothing goes wrong.
fn all_spans() -> Vec<String> {
    let collector = Collector::new(Http, |_| Accept);
    export_once(&mut collector.agent("traces", ONLY_AT_EXIT));
    assert!(collector.accepted_spans().len() > 10);
    collector.accepted_spans()
}

fn rejected_count(agent: &Agent, signal: &str) -> usize {
    let series = format!("goodput_agent_export_rejected_total{{goodput_signal=\"{signal}\"}}");
    agent.metric(&series).unwrap() as usize
}

#[test]
fn errors_that_otlp_defines_as_retryable_are_retried() {
    let expected_spans = all_spans();
    let answers = [
        BUSY,
        Refuse(429, Code::Cancelled, ""),
        Refuse(502, Code::DeadlineExceeded, ""),
        Refuse(504, Code::Aborted, ""),
        Refuse(503, Code::OutOfRange, ""),
        Refuse(503, Code::DataLoss, ""),
        HangUp,
    ];
    in_parallel(over_both_protocols(&answers), |(protocol, answer)| {
        let collector = Collector::answering_first(protocol, 1, answer);
        export_once(&mut collector.agent("traces", ONLY_AT_EXIT));
        assert_eq!(collector.accepted_spans(), expected_spans);
    });
}

#[test]
fn other_errors_are_not_retried() {
    let answers = [
        INVALID,
        BROKEN,
        Refuse(401, Code::Unauthenticated, ""),
        Refuse(403, Code::PermissionDenied, ""),
        Refuse(404, Code::Unimplemented, ""),
        Refuse(408, Code::Unknown, ""),
        Refuse(501, Code::ResourceExhausted, "over quota"),
    ];
    in_parallel(over_both_protocols(&answers), |(protocol, answer)| {
        let collector = Collector::answering_first(protocol, 1, answer);
        let log = export_once(&mut collector.agent("traces", ONLY_AT_EXIT));
        assert!(collector.requests().len() == 1 && log.contains("cannot export traces"), "{log}");
    });
}

#[test]
fn a_tls_error_is_not_retried() {
    in_parallel([Http, Grpc], |protocol| {
        let mut collector = Collector::new(protocol, |_| Accept);
        collector.endpoint = collector.endpoint.replace("http:", "https:");
        let authority = tempfile::NamedTempFile::new().unwrap();
        append(authority.path(), rcgen::generate_simple_self_signed([]).unwrap().cert.pem());
        let log = export_once(
            collector
                .agent("traces", ONLY_AT_EXIT)
                .env("OTEL_EXPORTER_OTLP_CERTIFICATE", authority.path()),
        );
        assert!(log.contains("TLS failed") && !log.contains("giving up"), "{log}");
    });
}

#[test]
fn a_request_with_no_reply_times_out_and_is_retried() {
    in_parallel([Http, Grpc], |protocol| {
        let collector = Collector::answering_first(protocol, 1, Hang);
        let _agent = Agent::start(
            collector.agent("metrics", "100").env("OTEL_EXPORTER_OTLP_TIMEOUT", "500"),
        );
        let requests = collector.wait_for_requests(2);
        assert!(requests[1].at - requests[0].at < Duration::from_secs(9), "the default is 10 s");
    });
}

#[test]
fn retries_back_off_however_short_the_interval() {
    in_parallel([Http, Grpc], |protocol| {
        let collector = Collector::new(protocol, |_| BUSY);
        let agent = Agent::start(&mut collector.agent("metrics", "10"));
        for (pair, min_delay_ms) in collector.wait_for_requests(4).windows(2).zip([250, 500, 1000])
        {
            assert!(pair[1].at - pair[0].at >= Duration::from_millis(min_delay_ms));
        }
        assert_eq!(agent.process.stderr().matches("cannot export").count(), 1);
    });
}

#[test]
fn a_retry_does_not_wait_for_the_next_interval_and_has_new_timestamps() {
    let collector = Collector::answering_first(Http, 1, BUSY);
    let _agent = Agent::start(&mut collector.agent("metrics", "4000"));
    let requests = collector.wait_for_requests(2);
    assert!(requests[1].at - requests[0].at < Duration::from_secs(4));
    assert!(requests[1].points()[0].1.time_unix_nano > requests[0].points()[0].1.time_unix_nano);
}

#[test]
fn a_retry_waits_for_the_delay_that_the_server_asks_for() {
    in_parallel([(Http, false), (Http, true), (Grpc, false)], |(protocol, is_date)| {
        let collector = Collector::new(protocol, move |request| {
            let date = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(3));
            let delay = if is_date { date } else { "2".to_owned() };
            if request.number == 0 { Throttle(delay, 2) } else { Accept }
        });
        export_once(&mut collector.agent("traces", ONLY_AT_EXIT));
        let requests = collector.requests();
        assert!(requests[1].at - requests[0].at >= Duration::from_secs(2));
    });
}

#[test]
fn shutdown_skips_the_last_export_while_the_server_asks_for_a_long_delay() {
    in_parallel([Http, Grpc], |protocol| {
        let collector = Collector::new(protocol, |_| Throttle("500".to_owned(), 500));
        let agent = Agent::start(&mut collector.agent("metrics", "50"));
        collector.wait_for_requests(1);
        assert!(stop(agent).contains("giving up the last export of metrics"));
        assert_eq!(collector.requests().len(), 1);
    });
}

#[test]
fn the_last_export_is_retried_twice() {
    let collector = Collector::new(Http, |_| BUSY);
    export_once(&mut collector.agent("traces", ONLY_AT_EXIT));
    assert_eq!(collector.requests().len(), 3);
}

#[test]
fn spans_that_are_rejected_in_whole_or_in_part_are_counted_and_never_sent_again() {
    in_parallel(
        over_both_protocols(&[INVALID, AcceptPartly(2, "bad data".to_owned())]),
        |(protocol, answer)| {
            let collector = Collector::answering_first(protocol, 1, answer.clone());
            let agent = Agent::start(&mut collector.agent("traces", "50"));
            let sent = collector.wait_for_requests(1)[0].spans().len();
            let count = if answer == INVALID { sent } else { 2 };
            wait_for("the count", || (rejected_count(&agent, "traces") == count).then_some(()));
            assert!(stop(agent).contains("bad data"));
            assert_eq!(collector.requests().len(), 1);
        },
    );
}

#[test]
fn refused_job_metrics_are_logged_once_and_do_not_block_the_agents_metrics() {
    in_parallel([Http, Grpc], |protocol| {
        let collector = Collector::new(protocol, |request| {
            request.point("goodput.job.time").map_or(Accept, |_| INVALID)
        });
        let agent = Agent::start(collector.agent("metrics", "50").env("GOODPUT_LOG", "debug"));
        let refused =
            || collector.requests().into_iter().filter(|request| request.answer == INVALID);
        wait_for("three refusals", || refused().nth(2));
        let points = refused().next().unwrap().points().len();
        assert!(rejected_count(&agent, "metrics") >= 2 * points);
        let log = stop(agent);
        assert_eq!(log.matches("cannot export metrics").count(), 1);
        assert!(log.contains(&format!("accepted or dropped points={points}")));
        assert!(collector.requests().last().unwrap().point("goodput.agent.lines").is_some());
    });
}

#[test]
fn a_refusal_that_an_operator_can_fix_loses_no_span() {
    let expected_spans = all_spans();
    in_parallel(
        over_both_protocols(&[BROKEN, Refuse(401, Code::Unauthenticated, "")]),
        |(protocol, answer)| {
            let collector = Collector::answering_first(protocol, 12, answer);
            let agent = Agent::start(&mut collector.agent("traces", "50"));
            wait_for("the recovery", || {
                agent.process.stderr().contains("exporting traces again").then_some(())
            });
            assert_eq!(stop(agent).matches("cannot export traces").count(), 1);
            assert_eq!(collector.accepted_spans(), expected_spans);
        },
    );
}

#[test]
fn a_response_that_is_not_otlp_counts_as_a_failure_and_loses_no_span() {
    let expected_spans = all_spans();
    let mut cases = over_both_protocols(&[
        LOGIN_PAGE,
        Plain(200, "application/json", r#"{"error": "log in"}"#),
        Plain(400, "text/html", "<html>Bad request</html>"),
        Redirect(302, "/login"),
    ]);
    cases.push((Http, Plain(400, "text/plain", "Client sent an HTTP request to an HTTPS server.")));
    cases.push((Grpc, Plain(200, "text/html", "")));
    in_parallel(cases, |(protocol, answer)| {
        let collector = Collector::answering_first(protocol, 8, answer);
        let agent = Agent::start(&mut collector.agent("traces", "50"));
        agent.process.wait_for_stderr("exporting traces again");
        assert!(agent.metric_with_label("goodput_agent_export_failures_total", "traces") >= 3.0);
        assert_eq!(rejected_count(&agent, "traces"), 0);
        stop(agent);
        assert_eq!(collector.accepted_spans(), expected_spans);
    });
}

#[test]
fn a_receiver_may_answer_with_an_empty_body_or_with_json() {
    let partly = r#"{"partialSuccess": {"rejectedSpans": "2", "errorMessage": "too old"}}"#;
    let answers = [
        Plain(204, "text/plain", ""),
        Plain(202, "application/json", "{}"),
        Plain(200, "application/json", partly),
    ];
    in_parallel(answers, |answer| {
        let rejects_some = matches!(answer, Plain(200, ..));
        let collector = Collector::new(Http, move |_| answer.clone());
        let log = export_once(&mut collector.agent("traces", ONLY_AT_EXIT));
        assert!(collector.requests().len() == 1 && !log.contains("cannot export"), "{log}");
        assert_eq!(log.contains("rejected 2 of"), rejects_some, "{log}");
    });
}

/// Starts an agent with two finished jobs, `bad-job` and `good-job`, that exports `signal` often.
fn start_with_two_jobs(collector: &Collector, signal: &str) -> (Agent, tempfile::TempDir) {
    let directory = tempfile::tempdir().unwrap();
    for name in ["bad-job.log", "good-job.log"] {
        append(&directory.path().join(name), include_str!("../../samples/goodput.log"));
    }
    let mut command = Agent::command(&directory.path().join("*.log"));
    collector.attach(&mut command, signal, "50");
    (Agent::start(&mut command), directory)
}

fn mentions(request: &Request, job: &str) -> bool {
    memchr::memmem::find(&request.body, job.as_bytes()).is_some()
}

#[test]
fn a_job_whose_spans_break_the_server_does_not_block_other_jobs() {
    let span_count = all_spans().len();
    in_parallel([Http, Grpc], |protocol| {
        let collector =
            Collector::new(
                protocol,
                |request| {
                    if mentions(request, "bad-job") { BROKEN } else { Accept }
                },
            );
        let (agent, _logs) = start_with_two_jobs(&collector, "traces");
        wait_for("the good job's spans", || {
            (collector.accepted_spans().len() == span_count).then_some(())
        });
        // With nothing else to send, the failures might as well be an outage.
        collector.wait_for_requests(collector.requests().len() + 20);
        assert_eq!(rejected_count(&agent, "traces"), 0);
    });
}

#[test]
fn a_request_that_keeps_failing_while_others_are_accepted_is_dropped_and_counted() {
    in_parallel([Http, Grpc], |protocol| {
        let is_outage = Arc::new(AtomicBool::new(false));
        let fails_everything = is_outage.clone();
        let collector = Collector::new(protocol, move |request| {
            let fails = mentions(request, "bad-job") || fails_everything.load(SeqCst);
            if fails { BROKEN } else { Accept }
        });
        let (agent, _logs) = start_with_two_jobs(&collector, "metrics");
        agent.process.wait_for_stderr("dropping one job's data");
        let requests = collector.requests();
        assert!(requests.iter().filter(|request| request.answer == BROKEN).count() > 5);
        assert!(collector.accepted().iter().any(|request| mentions(request, "good-job")));

        // The job's earlier failures are no reason to drop anything during an outage.
        is_outage.store(true, SeqCst);
        let count_after_more_requests = || {
            collector.wait_for_requests(collector.requests().len() + 20);
            rejected_count(&agent, "metrics")
        };
        let dropped = count_after_more_requests();
        assert!(dropped > 0);
        assert_eq!(count_after_more_requests(), dropped);
    });
}

#[test]
fn a_server_that_fails_on_everything_for_a_long_time_loses_no_span() {
    let span_count = 2 * all_spans().len();
    in_parallel([Http, Grpc], |protocol| {
        let collector = Collector::answering_first(protocol, 40, BROKEN);
        let (agent, _logs) = start_with_two_jobs(&collector, "traces");
        wait_for("all spans", || (collector.accepted_spans().len() == span_count).then_some(()));
        assert_eq!(rejected_count(&agent, "traces"), 0);
    });
}

#[test]
fn the_servers_message_is_logged_without_control_characters_or_secrets() {
    let words = "no\u{7}\nforged opensesame";
    let answers = [
        AcceptPartly(1, words.to_owned()),
        AcceptPartly(0, words.to_owned()),
        Refuse(400, Code::InvalidArgument, words),
    ];
    in_parallel(over_both_protocols(&answers), |(protocol, answer)| {
        let collector = Collector::answering_first(protocol, 1, answer);
        let log = export_once(
            collector
                .agent("traces", ONLY_AT_EXIT)
                .env("OTEL_EXPORTER_OTLP_HEADERS", "x-key=opensesame"),
        );
        assert!(log.contains("no  forged ***"), "{log}");
    });
}

#[test]
fn a_huge_response_is_not_read_and_causes_no_resend() {
    in_parallel([Http, Grpc], |protocol| {
        let collector = Collector::new(protocol, |_| AcceptPartly(1, "x".repeat(1 << 20)));
        let log = export_once(&mut collector.agent("traces", ONLY_AT_EXIT));
        assert!(log.contains("response is too long") && collector.requests().len() == 1, "{log}");
    });
}

#[test]
fn requests_stay_below_a_mebibyte() {
    in_parallel([(Http, "traces"), (Grpc, "metrics")], |(protocol, signal)| {
        let [small, large] = [1, 100_000].map(|length| {
            let collector = Collector::new(protocol, |_| Accept);
            export_once(
                collector
                    .agent(signal, ONLY_AT_EXIT)
                    .arg(format!("--tag=pad={}", "x".repeat(length))),
            );
            collector.requests()
        });
        let count = |request: &Request| {
            if signal == "traces" { request.spans().len() } else { request.points().len() }
        };
        assert_eq!(small.iter().map(count).sum::<usize>(), large.iter().map(count).sum::<usize>());
        let largest = large.iter().map(|request| request.body.len()).max().unwrap();
        assert!(large.len() > small.len() && (1 << 19..1 << 20).contains(&largest), "{largest}");
    });
}

#[test]
fn a_request_that_is_too_large_is_halved_and_only_an_item_too_large_alone_is_dropped() {
    let mut expected_spans = all_spans();
    expected_spans.retain(|span| !span.starts_with("resume"));
    let too_large_as_400 = Refuse(400, Code::OutOfRange, "http: request body too large");
    in_parallel(over_both_protocols(&[TOO_LARGE, too_large_as_400]), |(protocol, answer)| {
        let collector = Collector::new(protocol, move |request| {
            let has_oversized_span = request.spans().iter().any(|span| span.name == "resume");
            if has_oversized_span || request.body.len() > 1500 { answer.clone() } else { Accept }
        });
        let log = export_once(&mut collector.agent("traces", ONLY_AT_EXIT));
        assert!(log.contains("dropping"), "{log}");
        assert_eq!(collector.accepted_spans(), expected_spans);
    });
}

#[test]
fn the_reduced_request_size_is_kept_for_later_exports() {
    in_parallel([Http, Grpc], |protocol| {
        let collector =
            Collector::new(
                protocol,
                |request| if request.body.len() > 3000 { TOO_LARGE } else { Accept },
            );
        let agent = Agent::start(&mut collector.agent("metrics", "20"));
        let export_time = |request: &Request| request.points()[0].1.time_unix_nano;
        wait_for("five exports of the job", || {
            let job_requests = collector
                .accepted()
                .into_iter()
                .filter(|request| request.point("goodput.job.time").is_some());
            (job_requests.map(|request| export_time(&request)).collect::<BTreeSet<_>>().len() >= 5)
                .then_some(())
        });
        let refused =
            collector.requests().into_iter().filter(|request| request.answer == TOO_LARGE);
        assert_eq!(refused.map(|request| export_time(&request)).collect::<BTreeSet<_>>().len(), 1);
        assert_eq!(rejected_count(&agent, "metrics"), 0);
    });
}

#[test]
fn job_sums_start_with_the_job_and_agent_sums_with_the_process() {
    let collector = Collector::new(Http, |_| Accept);
    let before = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64;
    let _agent = Agent::start(&mut collector.agent("metrics", "20"));
    let starts = |name| {
        wait_for("two exports", || {
            let points: Vec<_> =
                collector.requests().iter().filter_map(|request| request.point(name)).collect();
            Some([points.first()?, points.get(1)?].map(|point| point.start_time_unix_nano))
        })
    };
    assert_eq!(starts("goodput.job.time"), [LOG_START; 2]);
    let [first, second] = starts("goodput.agent.lines");
    assert!(before < first && first == second);
}

#[test]
fn a_redirect_is_followed_only_with_its_body_and_within_the_origin() {
    let elsewhere = Collector::new(Http, |_| Accept);
    let other_origin = elsewhere.endpoint.clone().leak();
    for (answer, requests) in
        [(Redirect(308, "/new"), 2), (Redirect(302, "/new"), 1), (Redirect(307, other_origin), 1)]
    {
        let collector = Collector::answering_first(Http, 1, answer);
        export_once(&mut collector.agent("traces", ONLY_AT_EXIT));
        assert_eq!((collector.requests().len(), elsewhere.requests().len()), (requests, 0));
    }
}
