//! Tests of the framer, each run with reads of several sizes.

use super::*;

/// A sink that collects the text, rank and nesting of each line with the first literal.
#[derive(Default, Debug, PartialEq)]
struct Collected {
    lines: Vec<(String, Option<u32>, bool)>,
    silences: Vec<(Time, Time)>,
    last: Option<Time>,
}

impl Sink for Collected {
    fn line(&mut self, line: &Line<'_>) {
        if line.hits.iter().any(|hit| hit.literal == 0) {
            self.lines.push((
                String::from_utf8_lossy(line.text).into_owned(),
                line.rank,
                line.nested,
            ));
        }
    }

    fn tick(&mut self, at: Time, silent_since: Option<Time>) {
        self.silences.extend(silent_since.map(|since| (since, at)));
        self.last = Some(at);
    }

    fn wants_every_line(&self) -> bool {
        false
    }
}

/// Frames `log` for the literal "step", and checks that no size of read changes the outcome.
fn frame(log: &[u8]) -> Collected {
    let search = Search::new(
        [&b"step"[..]].into_iter().chain(PARTIAL_RECORD_LITERALS).map(<[u8]>::to_vec).collect(),
    );
    let read = |size: usize| {
        let (mut framer, mut scratch, mut collected) =
            (Framer::default(), Scratch::default(), Collected::default());
        log.chunks(size)
            .for_each(|chunk| framer.push(chunk, &search, &mut scratch, &mut collected));
        framer.end(&search, &mut scratch, &mut collected);
        framer.flush(&search, &mut scratch, &mut collected);
        collected
    };
    let whole = read(log.len());
    for size in [1, 2, 7, 64, 1000] {
        assert_eq!(read(size), whole, "reads of {size}");
    }
    whole
}

fn texts(log: &[u8]) -> Vec<String> {
    frame(log).lines.into_iter().map(|(text, ..)| text).collect()
}

#[test]
fn partial_records_join_per_stream_even_inside_a_literal_or_a_character() {
    let log = b"1970-01-01T00:00:01Z stdout P st\n1970-01-01T00:00:01Z stderr F step err\n\
        1970-01-01T00:00:01Z stdout P ep \xc3\n1970-01-01T00:00:01Z stdout F \xa9\n\
        1970-01-01T00:00:01Z stderr P step at exit\n";
    assert_eq!(texts(log), ["step err", "step é", "step at exit"]);
}

#[test]
fn each_redraw_is_a_line_and_so_is_text_appended_to_a_bar() {
    let log = b"\r 1%| | step 1 [00:01]\r 2%| | step 2 [00:02][rank1]: step glued\r\n\r 5%| | step 3 [00:00]\x1b[A\n";
    let want = [
        (" 1%| | step 1 [00:01]", None, false),
        (" 2%| | step 2 [00:02]", None, false),
        ("step glued", Some(1), false),
        (" 5%| | step 3 [00:00]", None, true),
    ];
    assert_eq!(frame(log).lines, want.map(|(text, rank, nested)| (text.to_owned(), rank, nested)));
}

#[test]
fn colour_inside_a_literal_does_not_hide_it() {
    assert_eq!(texts(b"1970-01-01T00:00:01+02:00 \x1b[31mst\x1b[0mep 1\n"), ["step 1"]);
}

#[test]
fn stacked_launcher_prefixes_come_off() {
    for (line, text, rank) in [
        (" 7: [rank12]: step", "step", Some(12)),
        ("P1  3: [default0]:step", "step", Some(0)),
        ("gpu-node3: [1,5]<stderr>:  step", " step", Some(5)),
        ("(RayTrainWorker pid=12, ip=10.0.0.1) step", "step", None),
        ("step: 20", "step: 20", None),
        ("top1: 0.5 step", "top1: 0.5 step", None),
        ("10:00:05 step", "10:00:05 step", None),
    ] {
        assert_eq!(frame(line.as_bytes()).lines, [(text.to_owned(), rank, false)], "{line}");
    }
}

#[test]
fn lines_that_match_nothing_move_the_clock_and_show_silences() {
    let log: String = (0..20)
        .chain(50..60)
        .map(|second| format!("1970-01-01T00:00:{second:02}Z stdout F noise\n"))
        .collect();
    assert_eq!(
        frame(log.as_bytes()),
        Collected { lines: vec![], silences: vec![(19.0, 50.0)], last: Some(59.0) }
    );
}

#[test]
fn an_overlong_line_is_truncated_and_its_neighbours_are_kept() {
    let log = [
        b"step 1\nstep ",
        &[b'x'; 3 * MAX_LINE_BYTES][..],
        b"\n",
        &[0; 2 * MAX_LINE_BYTES],
        b"step 2\n",
    ]
    .concat();
    assert_eq!(texts(&log).iter().map(String::len).collect::<Vec<_>>(), [6, MAX_LINE_BYTES, 6]);
}
