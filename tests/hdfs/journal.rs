//! How the NameNode example writes its journal, and opens an old, truncated or corrupt one.

use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use ringcall::hadoop::hdfs::{
    DeleteRequest, GetContentSummaryRequest, GetListingRequest, Rename2Request, RenameRequest,
};
use ringcall_test_support::{capture_output, example};
use tempfile::NamedTempFile;

use crate::{build_mkdirs, get_status, start_and_connect};

fn build_active_command(journal: &Path) -> Command {
    let mut namenode = example("namenode");
    namenode.args(["--state", "active", "--journal"]).arg(journal);
    namenode
}

/// A journal that creates `/a` and `/b`, its bytes, and where its second record starts.
fn write_two_records() -> (NamedTempFile, Vec<u8>, usize) {
    let journal = NamedTempFile::new().unwrap();
    let (_namenode, proxy) = start_and_connect(&mut build_active_command(journal.path()));
    let [one, both] = ["/a", "/b"].map(|path| {
        proxy.mkdirs(build_mkdirs(path)).wait().unwrap();
        fs::read(&journal).unwrap()
    });
    assert!(!one.is_empty() && one.len() < both.len());
    (journal, both, one.len())
}

#[test]
fn corruption_of_any_byte_is_rejected_without_truncating_the_file() {
    let (journal, intact, second_offset) = write_two_records();
    let flipped = (0..intact.len()).map(|offset| {
        let mut bytes = intact.clone();
        bytes[offset] ^= 0x40;
        (bytes, if offset < second_offset { 0 } else { second_offset })
    });
    let other_files = [1, 100].map(|lines| (b"Not a journal.\n".repeat(lines), 0));
    for (bytes, record) in flipped.chain(other_files) {
        fs::write(&journal, &bytes).unwrap();
        let output =
            capture_output(build_active_command(journal.path()).args(["--listen", "127.0.0.1:0"]));
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(stderr.contains(&format!("damaged at byte {record}:")), "{output:?}");
        assert_eq!(output.status.code(), Some(1));
        assert_eq!(fs::read(&journal).unwrap(), bytes);
    }
}

#[test]
fn last_record_truncated_at_any_offset_is_dropped() {
    let (journal, intact, second_offset) = write_two_records();
    for len in second_offset..=intact.len() {
        fs::write(&journal, &intact[..len]).unwrap();
        let (_namenode, proxy) = start_and_connect(&mut build_active_command(journal.path()));
        let is_complete = len == intact.len();
        assert_eq!(
            ["/a", "/b"].map(|path| get_status(&proxy, path).is_some()),
            [true, is_complete]
        );
        assert_eq!(
            fs::read(&journal).unwrap(),
            intact[..if is_complete { len } else { second_offset }]
        );
    }
}

#[test]
fn standby_reports_corruption_once() {
    let journal = NamedTempFile::new().unwrap();
    fs::write(&journal, "Not a journal.").unwrap();
    let (standby, _) = start_and_connect(example("namenode").arg("--journal").arg(journal.path()));
    standby.wait_for_log("damaged at byte 0");
    // Time for several more polls of the file.
    thread::sleep(Duration::from_millis(300));
    assert_eq!(standby.log().matches("damaged").count(), 1);
}

#[test]
fn edits_that_fail_or_change_nothing_are_not_logged() {
    let (journal, expected, _) = write_two_records();
    let (_namenode, proxy) = start_and_connect(&mut build_active_command(journal.path()));
    let long_path = format!("/{}", "x".repeat(100_000));
    proxy.mkdirs(build_mkdirs(&long_path)).wait().unwrap_err();
    let onto_existing =
        Rename2Request { src: "/a".into(), dst: "/b".into(), ..Rename2Request::default() };
    proxy.rename2(onto_existing).wait().unwrap_err();
    assert!(
        !proxy.rename(RenameRequest { src: long_path, dst: "/c".into() }).wait().unwrap().result
    );
    let missing = DeleteRequest { src: "/missing".into(), recursive: true };
    assert!(!proxy.delete(missing).wait().unwrap().result);
    assert!(proxy.mkdirs(build_mkdirs("/a")).wait().unwrap().result);
    assert_eq!(fs::read(&journal).unwrap(), expected);
}

#[test]
fn replay_restores_modification_times() {
    let journal = NamedTempFile::new().unwrap();
    let paths = ["/", "/a", "/c", "/c/b"];
    let (namenode, proxy) = start_and_connect(&mut build_active_command(journal.path()));
    for path in ["/a/b", "/c/d"] {
        proxy.mkdirs(build_mkdirs(path)).wait().unwrap();
    }
    proxy.rename(RenameRequest { src: "/a/b".into(), dst: "/c".into() }).wait().unwrap();
    proxy.delete(DeleteRequest { src: "/c/d".into(), recursive: false }).wait().unwrap();
    let expected = paths.map(|path| get_status(&proxy, path).unwrap());
    assert!(expected.iter().all(|status| status.modification_time > 0));
    drop(namenode);

    let (_namenode, proxy) = start_and_connect(&mut build_active_command(journal.path()));
    assert_eq!(paths.map(|path| get_status(&proxy, path).unwrap()), expected);
}

/// Release 0.1.0 wrote the fixture for: mkdirs /a/b, mkdirs /c, mkdirs /a/../refused (failed),
/// rename /a/b /c, mkdirs /d/e, delete /d (failed: not empty), rename2 /d/e /f, delete /d.
#[test]
fn journal_in_the_first_format_opens_whole_and_can_be_extended() {
    let recorded = include_bytes!("fixtures/journal-0.1.0");
    let journal = NamedTempFile::new().unwrap();
    fs::write(&journal, recorded).unwrap();
    let (namenode, proxy) = start_and_connect(&mut build_active_command(journal.path()));
    proxy.mkdirs(build_mkdirs("/new")).wait().unwrap();
    drop(namenode);

    let (_namenode, proxy) = start_and_connect(&mut build_active_command(journal.path()));
    assert!(fs::read(&journal).unwrap().starts_with(recorded));
    let root = GetListingRequest { src: "/".into(), ..GetListingRequest::default() };
    let entries = proxy.get_listing(root).wait().unwrap().dir_list.unwrap().partial_listing;
    assert_eq!(Vec::from_iter(entries.into_iter().map(|entry| entry.path)), ["a", "c", "f", "new"]);
    let moved = get_status(&proxy, "/c/b").unwrap();
    assert_eq!((&*moved.owner, moved.file_id, moved.modification_time), ("alice", Some(3), 0));
    let totals =
        proxy.get_content_summary(GetContentSummaryRequest { path: "/".into() }).wait().unwrap();
    assert_eq!(totals.summary.directory_count, 6);
}
