//! `examples/tokio_service.rs`, as a process.

use ringcall::{Client, class};
use ringcall_test_support::{ServerProcess, example};

use crate::harness::{fetch_status, find_admin_address};
use crate::service::{CatalogProxy, FindOwnerRequest};

#[test]
fn example_authorizes_traces_reports_and_shuts_down() {
    let mut server = ServerProcess::start(example("tokio_service").arg("127.0.0.1:0"));
    let client = Client::builder().connect(server.address()).unwrap();
    let find_owner = |user: &str, path: &str| {
        let proxy = CatalogProxy::new(&client.as_user(user));
        match proxy.find_owner(FindOwnerRequest { path: path.into() }).wait() {
            Ok(response) => response.owner,
            Err(error) => error.remote().unwrap().class_name().to_owned(),
        }
    };
    assert_eq!(find_owner("alice", "/search/index"), "alice");
    assert_eq!(find_owner("bob", "/search/index"), class::ACCESS_CONTROL);
    assert_eq!(find_owner("mallory", "/ads/clicks"), class::ACCESS_CONTROL);
    assert_eq!(find_owner("bob", "/ads/missing"), class::FILE_NOT_FOUND);
    let audit_line = server.wait_for_log("/ads/clicks");
    for expected in ["call{", r#"method="findOwner""#, r#"user="mallory""#, "succeeded=false"] {
        assert!(audit_line.contains(expected), "{audit_line}");
    }

    let admin = find_admin_address(&server);
    assert!(fetch_status(admin, "/metrics").1.contains("\ncatalog_misses_total 1\n"));
    assert_eq!(fetch_status(admin, "/healthz").0, 200);

    server.signal(libc::SIGTERM);
    assert!(server.wait().success());
    assert!(server.wait_for_log("the pool still works").contains("alice"));
}
