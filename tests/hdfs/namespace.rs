//! What the NameNode example rejects, seen through its generated proxy.

use std::sync::mpsc;
use std::thread;

use ringcall::Error;
use ringcall::hadoop::hdfs::{
    DeleteRequest, GetContentSummaryRequest, MkdirsRequest, Rename2Request, RenameRequest,
};
use ringcall_test_support::TEST_TIMEOUT;

use crate::example_namespace::Namespace;
use crate::{build_mkdirs, get_status, start_namenode};

/// The exception's class, without its package.
fn get_exception_class<T: std::fmt::Debug>(result: Result<T, Error>) -> String {
    let Err(Error::Remote(exception)) = result else {
        panic!("expected a remote exception: {result:?}")
    };
    exception.class_name().rsplit('.').next().unwrap().into()
}

#[test]
fn rejected_changes_leave_the_namespace_unchanged() {
    let (_namenode, proxy) = start_namenode();
    for path in ["/a/b", "/c/d"] {
        proxy.mkdirs(build_mkdirs(path)).wait().unwrap();
    }
    let rename = |src: &str, dst: &str, overwrite| {
        get_exception_class(
            proxy
                .rename2(Rename2Request {
                    src: src.into(),
                    dst: dst.into(),
                    overwrite_dest: overwrite,
                    move_to_trash: None,
                })
                .wait(),
        )
    };
    assert_eq!(rename("/a", "/a/b/inside", true), "IOException");
    assert_eq!(rename("/", "/root", true), "IOException");
    assert_eq!(rename("/a", "/c", false), "FileAlreadyExistsException");
    assert_eq!(rename("/a", "/c", true), "PathIsNotEmptyDirectoryException");
    assert_eq!(rename("/a/b", "/a/b", true), "FileAlreadyExistsException");
    assert_eq!(rename("/a", "/missing/a", true), "FileNotFoundException");

    let orphan = MkdirsRequest { create_parent: false, ..build_mkdirs("/missing/a") };
    assert_eq!(get_exception_class(proxy.mkdirs(orphan).wait()), "FileNotFoundException");
    assert_eq!(
        get_exception_class(proxy.mkdirs(build_mkdirs("/a/../b")).wait()),
        "InvalidPathException"
    );
    let delete =
        |src: &str, recursive| proxy.delete(DeleteRequest { src: src.into(), recursive }).wait();
    assert_eq!(get_exception_class(delete("/a", false)), "PathIsNotEmptyDirectoryException");
    assert!(!delete("/", true).unwrap().result);

    let totals =
        proxy.get_content_summary(GetContentSummaryRequest { path: "/".into() }).wait().unwrap();
    assert_eq!(totals.summary.directory_count, 5);
}

#[test]
fn the_older_rename_moves_into_an_existing_directory() {
    let (_namenode, proxy) = start_namenode();
    proxy.mkdirs(build_mkdirs("/a/b")).wait().unwrap();
    let rename = || proxy.rename(RenameRequest { src: "/a/b".into(), dst: "/".into() }).wait();
    assert!(rename().unwrap().result);
    assert!(get_status(&proxy, "/b").is_some());
    assert!(!rename().unwrap().result);
}

/// This takes seconds. If each insertion shifted the later entries, it would move 5 TB.
#[test]
fn names_in_descending_order_do_not_take_quadratic_time() {
    const NAME_COUNT: usize = 500_000;
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let mut namespace = Namespace::new();
        for index in (0..NAME_COUNT).rev() {
            let mutation = namespace.plan_mkdirs(&format!("/{index:06}"), "bob", 0o755, true);
            namespace.apply(mutation.unwrap().unwrap(), 0);
        }
        sender.send(namespace.find("/").unwrap().unwrap().children.len())
    });
    assert_eq!(receiver.recv_timeout(TEST_TIMEOUT), Ok(NAME_COUNT));
}
