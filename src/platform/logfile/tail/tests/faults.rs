//! One test for each fault that other log collectors are known to have had.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, symlink};

use super::Rig;
use crate::platform::logfile::tail::FollowEvent;
use crate::platform::logfile::tail::position::FileId;

const OLD: &str = "0.log.20260301-100000";
const NEWER: &str = "0.log.20260301-110000";

fn after_reading(text: &str) -> Rig {
    let mut rig = Rig::new();
    rig.append("0.log", text);
    assert_eq!(rig.poll(), text);
    rig
}

#[test]
fn a_new_file_that_reuses_a_deleted_files_inode_is_read_from_its_start() {
    let mut rig = after_reading("first job\n");
    rig.restart();
    rig.remove("0.log");
    rig.append("0.log", "second job, which says more\n");
    // Not every file system hands the inode out again at once.
    let id = FileId::from_metadata(&fs::metadata(rig.path("0.log")).unwrap());
    rig.follower.position.progress.as_mut().unwrap().id = id;
    assert_eq!(rig.poll(), "first job\nsecond job, which says more\n");
}

#[test]
fn two_files_that_start_with_the_same_bytes_are_both_read() {
    let banner = "a banner that every file starts with\n".repeat(100);
    let mut rig = after_reading(&format!("{banner}one\n"));
    rig.restart();
    rig.rename("0.log", OLD);
    rig.compress(OLD);
    rig.append(NEWER, format!("{banner}two\n"));
    rig.append("0.log", format!("{banner}six\n"));
    assert_eq!(rig.poll(), format!("{banner}one\n{banner}two\n{banner}six\n"));
    assert!(rig.gaps.is_empty());
}

#[test]
fn rotation_while_the_agent_is_down_finishes_the_old_file_and_then_the_new() {
    let mut rig = after_reading("a\n");
    rig.restart();
    rig.append("0.log", "b\n");
    rig.rename("0.log", "0.log.2");
    rig.append("0.log.1", "c\n");
    rig.append("0.log", "d\n");
    assert_eq!((rig.poll().to_owned(), rig.gaps), ("a\nb\nc\nd\n".to_owned(), vec![]));
}

#[test]
fn a_rotated_file_that_reappears_as_gz_counts_nothing_twice() {
    let mut rig = after_reading("a\n");
    rig.restart();
    rig.append("0.log", "b\n");
    rig.rename("0.log", OLD);
    rig.compress(OLD);
    rig.append("0.log", "c\n");
    rig.poll();
    rig.rename("0.log", NEWER);
    rig.compress(NEWER);
    rig.append("0.log", "d\n");
    assert_eq!((rig.poll().to_owned(), rig.gaps), ("a\nb\nc\nd\n".to_owned(), vec![]));
}

#[test]
fn a_last_write_to_the_old_file_comes_before_the_new_file() {
    let mut rig = after_reading("a\n");
    rig.rename("0.log", OLD);
    rig.append("0.log", "c\n");
    assert_eq!(rig.read_now(), "a\n");
    rig.append(OLD, "b\n");
    assert_eq!(rig.poll(), "a\nb\nc\n");
}

#[test]
fn a_rename_that_is_taken_back_changes_nothing() {
    let mut rig = after_reading("a\n");
    rig.rename("0.log", OLD);
    rig.append(OLD, "b\n");
    rig.poll();
    rig.rename(OLD, "0.log");
    rig.append("0.log", "c\n");
    assert_eq!(rig.poll(), "a\nb\nc\n");
}

#[test]
fn a_file_truncated_in_place_is_read_from_its_start() {
    let banner = "the same first lines\n".repeat(50);
    for (old, new) in [
        ("a long first line\n", "short\n"),
        ("short\n", "a longer line than before\n"),
        ("same size 1\n", "same size 2\n"),
        (&format!("{banner}1\n"), &format!("{banner}2\n3\n")),
    ] {
        let mut rig = after_reading(old);
        rig.truncate();
        rig.append("0.log", new);
        // Times may be too coarse to show a change that keeps the size.
        rig.append("0.log", if old.len() == new.len() { "." } else { "" });
        assert_eq!(rig.poll().trim_end_matches('.'), format!("{old}{new}"));
        assert_eq!(rig.gaps, [0]);
    }
}

#[test]
fn copytruncate_gives_what_was_missed_from_the_copy() {
    let mut rig = after_reading("a\n");
    rig.append("0.log", "b\n");
    fs::copy(rig.path("0.log"), rig.path("0.log.1")).unwrap();
    rig.truncate();
    rig.append("0.log", "longer than before\n");
    assert_eq!(
        (rig.poll().to_owned(), rig.gaps),
        ("a\nb\nlonger than before\n".to_owned(), vec![])
    );
}

#[test]
fn a_copy_that_was_made_before_our_last_read_is_not_read_again() {
    let mut rig = after_reading("a\n");
    fs::copy(rig.path("0.log"), rig.path("0.log.1")).unwrap();
    rig.append("0.log", "b\n");
    rig.poll();
    for text in ["c\n", "longer\n"] {
        rig.truncate();
        rig.append("0.log", text);
        rig.poll();
    }
    assert_eq!(rig.poll(), "a\nb\nc\nlonger\n");
}

#[test]
fn copytruncate_leaves_a_nul_run_which_is_skipped_and_shows_what_was_lost() {
    for (written, gaps) in [(5, vec![]), (1 << 40, vec![(1 << 40) - 5])] {
        let mut rig = after_reading("aaaa\n");
        rig.truncate();
        let file = File::options().write(true).open(rig.path("0.log")).unwrap();
        file.write_all_at(b"b\n", written).unwrap();
        assert_eq!((rig.read_now().to_owned(), rig.gaps), ("aaaa\nb\n".to_owned(), gaps));
    }
}

#[test]
fn a_nul_tail_that_is_later_overwritten_is_read_then() {
    let mut rig = after_reading("a\n");
    rig.append("0.log", "b\0\0\0\0\0\0\0\0\0\0");
    rig.poll();
    rig.waited += 3600.0;
    assert_eq!(rig.poll(), "a\nb");
    let file = File::options().write(true).open(rig.path("0.log")).unwrap();
    file.write_all_at(b"bbbb\ncccc\nd\n", 3).unwrap();
    assert_eq!(rig.poll(), "a\nbbbbb\ncccc\nd\n");
}

#[test]
fn nuls_with_text_behind_them_are_waited_for_within_a_time_limit() {
    let mut rig = after_reading("a\n");
    rig.append("0.log", "\0\0\0\0c\n");
    assert_eq!(rig.read_now(), "a\n");
    let file = File::options().write(true).open(rig.path("0.log")).unwrap();
    file.write_all_at(b"bbb\n", 2).unwrap();
    assert_eq!(rig.read_now(), "a\nbbb\nc\n");
    rig.waited += 10.0;
    rig.append("0.log", "\0\0\0\0d\n");
    assert_eq!(rig.read_now(), "a\nbbb\nc\n");
    rig.waited += 6.0;
    assert_eq!(rig.read_now(), "a\nbbb\nc\nd\n");
}

#[test]
fn a_stale_nfs_handle_is_reopened_checked_and_resumed() {
    let mut rig = after_reading("a\n");
    // The server has failed over, and the file has another id.
    fs::copy(rig.path("0.log"), rig.path("copy")).unwrap();
    rig.rename("copy", "0.log");
    rig.append("0.log", "b\n");
    rig.follower.files[0].is_stale = true;
    assert_eq!((rig.poll().to_owned(), rig.gaps), ("a\nb\n".to_owned(), vec![]));
}

#[test]
fn a_slow_reader_pins_a_deleted_file_only_so_long_and_counts_the_bytes_lost() {
    let mut rig = after_reading("a\n");
    rig.append("0.log", "b".repeat(1000));
    rig.remove("0.log");
    (0..2).for_each(|_| assert_eq!(rig.step(), FollowEvent::Bytes(7, None)));
    rig.waited += 301.0;
    rig.poll();
    assert_eq!((rig.follower.open_file_count(), rig.gaps), (0, vec![986]));
}

#[test]
fn a_deleted_file_is_read_while_it_is_written_and_then_let_go() {
    let mut rig = after_reading("a\n");
    let file = File::options().append(true).open(rig.path("0.log")).unwrap();
    rig.remove("0.log");
    for _ in 0..20 {
        rig.poll();
        rig.waited += 20.0;
        file.write_all_at(b"b", 0).unwrap();
    }
    assert_eq!(rig.poll().len(), 22);
    rig.waited += 31.0;
    rig.poll();
    assert_eq!((rig.follower.open_file_count(), rig.gaps), (0, vec![]));
}

#[test]
fn rotations_that_expire_while_the_agent_is_down_are_a_gap() {
    let mut rig = after_reading("a\n");
    rig.append("0.log", "1234567 more\n");
    rig.step();
    rig.restart();
    rig.append(NEWER, "y\n");
    rig.remove("0.log");
    rig.append("0.log", "z\n");
    assert_eq!((rig.poll().to_owned(), rig.gaps), ("a\n1234567y\nz\n".to_owned(), vec![6]));
}

#[test]
fn a_damaged_rotation_costs_only_itself() {
    let mut rig = Rig::new();
    rig.append(OLD, "a\n");
    rig.append(&format!("{NEWER}.gz"), b"\x1f\x8b\x08\0\0\0\0\0\0\x03\xff\xff");
    rig.append("0.log", "c\n");
    assert_eq!((rig.poll().to_owned(), rig.gaps), ("a\nc\n".to_owned(), vec![0]));
}

#[test]
fn a_file_or_a_directory_that_is_swapped_for_a_link_or_a_pipe_is_not_read() {
    let (mut rig, elsewhere) = (Rig::new(), tempfile::tempdir().unwrap());
    let next = |rig: &mut Rig| rig.follower.next(&mut [0; 9], 0.0).map_err(|error| error.kind());
    fs::write(elsewhere.path().join("0.log"), "secret\n").unwrap();
    symlink(elsewhere.path().join("0.log"), rig.path("0.log")).unwrap();
    assert_eq!(next(&mut rig), Err(std::io::ErrorKind::InvalidInput));
    rig.remove("0.log");
    rustix::fs::mkfifoat(rustix::fs::CWD, rig.path("0.log"), 0o600.into()).unwrap();
    assert_eq!(next(&mut rig), Err(std::io::ErrorKind::InvalidInput));
    fs::remove_dir_all(rig.directory.path()).unwrap();
    symlink(elsewhere.path(), rig.directory.path()).unwrap();
    assert_eq!(next(&mut rig), Err(std::io::ErrorKind::NotADirectory));
    fs::remove_file(rig.directory.path()).unwrap();
}
