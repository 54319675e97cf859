//! A writer that stays on a rotated file. `model::create` has the random schedules.

use std::fs::File;
use std::io::Write;

use super::Rig;

const READ: &str = "a\nrotated\n";

/// Returns a rig whose follower has left the writer's file, which was renamed to `name`, and the
/// writer's descriptor.
fn after_rotation_to(name: &str) -> (Rig, File) {
    let mut rig = Rig::new();
    rig.append("0.log", "a\n");
    let writer = File::options().append(true).open(rig.path("0.log")).unwrap();
    rig.poll();
    rig.rename("0.log", name);
    rig.append("0.log", "rotated\n");
    assert_eq!(rig.poll(), READ);
    (rig, writer)
}

#[test]
fn a_file_under_any_name_in_the_directory_is_found_again_after_a_restart() {
    let (mut rig, mut writer) = after_rotation_to("old.bak");
    rig.restart();
    writer.write_all(b"b\n").unwrap();
    assert_eq!(rig.poll(), format!("{READ}b\n"));
}

#[test]
fn a_file_that_gets_the_logs_name_back_is_not_read_again() {
    let (mut rig, mut writer) = after_rotation_to("0.log.1");
    rig.rename("0.log.1", "0.log");
    writer.write_all(b"b\n").unwrap();
    assert_eq!(rig.poll(), format!("{READ}b\n"));
}

#[test]
fn the_same_line_in_each_new_file_hides_neither_late_writes_nor_a_file() {
    let (mut rig, mut writer) = after_rotation_to("0.log.1");
    let mut want = READ.to_owned();
    for count in 1..8 {
        rig.restart();
        for number in (1..=count).rev() {
            rig.rename(&format!("0.log.{number}"), &format!("0.log.{}", number + 1));
        }
        rig.rename("0.log", "0.log.1");
        rig.append("0.log", "rotated\n");
        writeln!(writer, "{count}").unwrap();
        want += &format!("{count}\nrotated\n");
        assert_eq!(rig.poll(), want);
    }
    assert_eq!((rig.follower.open_file_count(), rig.gaps), (5, vec![]));
}

#[test]
fn a_deleted_file_is_held_through_its_writers_pauses_and_then_let_go_with_a_gap() {
    let (mut rig, mut writer) = after_rotation_to("0.log.1");
    rig.remove("0.log.1");
    for pause in [290.0, 3500.0, 3500.0] {
        rig.poll();
        rig.waited += pause;
        rig.poll();
        writer.write_all(b"b\n").unwrap();
    }
    assert_eq!(rig.poll(), format!("{READ}b\nb\nb\n"));
    rig.waited += 3601.0;
    rig.poll();
    assert_eq!((rig.follower.open_file_count(), rig.gaps), (1, vec![0]));
}

#[test]
fn a_deleted_file_with_no_late_writes_is_let_go_sooner_and_with_no_gap() {
    let (mut rig, _) = after_rotation_to("0.log.1");
    rig.compress("0.log.1");
    rig.poll();
    rig.waited += 301.0;
    assert_eq!(rig.poll(), READ);
    assert_eq!((rig.follower.open_file_count(), rig.gaps), (1, vec![]));
}

#[test]
fn a_file_that_is_compressed_under_its_writer_is_held_while_the_new_one_is_empty() {
    let mut rig = Rig::new();
    rig.append("0.log", "a\n");
    let mut writer = File::options().append(true).open(rig.path("0.log")).unwrap();
    rig.poll();
    rig.rename("0.log", "0.log.1");
    rig.append("0.log", "");
    rig.compress_keeping_time("0.log.1");
    rig.poll();
    rig.waited += 600.0;
    rig.poll();
    writer.write_all(b"b\n").unwrap();
    assert_eq!(rig.poll(), "a\nb\n");
}

#[test]
fn a_writers_file_that_is_deleted_while_the_agent_is_down_is_a_gap() {
    let (mut rig, mut writer) = after_rotation_to("0.log.1");
    writer.write_all(b"b\n").unwrap();
    rig.poll();
    rig.restart();
    rig.remove("0.log.1");
    assert_eq!((rig.poll().to_owned(), rig.gaps), (format!("{READ}b\n"), vec![0]));
}

#[test]
fn a_writers_file_that_is_emptied_is_read_from_its_start() {
    let (mut rig, mut writer) = after_rotation_to("0.log.1");
    writer.write_all(b"b\n").unwrap();
    rig.poll();
    writer.set_len(0).unwrap();
    writer.write_all(b"c\n").unwrap();
    assert_eq!((rig.poll().to_owned(), rig.gaps), (format!("{READ}b\nc\n"), vec![0]));
}
