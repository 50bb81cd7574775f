//! `ringcall serve` and its configuration: `--check`, errors, SIGHUP and systemd.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::sync::{Arc, Mutex};

use ringcall::config::Error;
use ringcall_test_support::raw::{self, BENCH, RawClient, uint32_value};
use ringcall_test_support::{
    ServerProcess, TEST_TIMEOUT, binary, capture_output, capture_stdout, repository_root,
    ringcall_serve,
};
use tempfile::TempDir;

use crate::{create_builder, create_configuration, start_with_one_handler};

/// A `*-site.xml` whose properties start on line 2.
pub fn format_site_xml(properties: &[(&str, &str)]) -> String {
    let format_property = |(key, value): &(&str, &str)| {
        format!("<property><name>{key}</name><value>{value}</value></property>\n")
    };
    format!(
        "<configuration>\n{}</configuration>\n",
        properties.iter().map(format_property).collect::<String>()
    )
}

fn write_core_site(directory: &TempDir, properties: &[(&str, &str)]) {
    fs::write(directory.path().join("core-site.xml"), format_site_xml(properties)).unwrap();
}

fn create_directory(properties: &[(&str, &str)]) -> TempDir {
    let directory = TempDir::new().unwrap();
    write_core_site(&directory, properties);
    directory
}

#[test]
fn check_prints_settings_with_origins_and_logs_ignored_keys() {
    let directory = create_directory(&[
        ("ipc.8020.callqueue.impl", "org.apache.hadoop.ipc.FairCallQueue"),
        ("ipc.maximum.data.length", "${env.MAX_FRAME_LENGTH}"),
        ("ringcall.server.handlers", "3"),
        ("ringcall.client.io", "epoll"),
        ("ipc.8021.backoff.enable", "true"),
    ]);
    let mut check = binary("ringcall");
    check.args(["serve", "--check", "--listen", "127.0.0.1:8020", "--handlers", "5"]);
    check.args(["-D", "ipc.scheduler.priority.levels=2"]).env("MAX_FRAME_LENGTH", "64m");
    let output = capture_output(check.env("HADOOP_CONF_DIR", directory.path()));
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    let file = directory.path().join("core-site.xml").display().to_string();
    for line in [
        &format!("ipc.8020.callqueue.impl = org.apache.hadoop.ipc.FairCallQueue ({file}:2)"),
        &format!("ipc.maximum.data.length = 64m ({file}:3)"),
        "ringcall.server.handlers = 5 (command line)",
        "ipc.faircallqueue.multiplexer.weights = 2,1 (default)",
        "ipc.backoff.enable = false (default)",
    ] {
        assert!(stdout.lines().any(|printed| printed == line), "no {line} in\n{stdout}{stderr}");
    }
    assert_eq!(stderr.matches("ignores").count(), 1, "{stderr}");
    assert!(stderr.contains(&format!("ignores ipc.8021.backoff.enable ({file}:6)")), "{stderr}");
}

#[test]
fn every_server_key_is_documented() {
    let page = fs::read_to_string(repository_root().join("docs/configuration.md")).unwrap();
    let settings =
        capture_stdout(ringcall_serve().args(["--check", "-Dipc.callqueue.impl=FairCallQueue"]));
    let keys = settings.lines().filter_map(|line| line.split(' ').next());
    for key in keys.filter(|key| key.starts_with("ipc.") || key.starts_with("ringcall.server.")) {
        assert!(page.contains(&format!("{}`", key.trim_start_matches("ipc."))), "{key}");
    }
}

#[test]
fn invalid_setting_exits_with_status_2_and_names_file_and_key() {
    for (key, value, cause) in [
        ("ringcall.server.handler", "2", "ringcall.server.handlers"),
        ("ringcall.server.handlers", "0", "between 1 and"),
        ("ringcall.server.read.timeout", "soon", "expected a time"),
        ("ipc.maximum.data.length", "3g", "between 1 and"),
        ("ipc.0.callqueue.impl", "org.example.Queue", "FairCallQueue"),
        ("ipc.0.faircallqueue.multiplexer.weights", "2,1", "expected 4 numbers"),
        ("ipc.0.decay-scheduler.thresholds", "50,25,10", "rising"),
        ("ipc.0.decay-scheduler.decay-factor", "1", "below 1"),
        ("hadoop.security.authentication", "magic", "magic"),
    ] {
        let directory = create_directory(&[("ipc.callqueue.impl", "FairCallQueue"), (key, value)]);
        let output = capture_output(ringcall_serve().arg("--conf").arg(directory.path()));
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert_eq!((output.status.code(), &output.stdout[..]), (Some(2), &b""[..]), "{stderr}");
        assert!(
            [key, "core-site.xml:3", cause].iter().all(|part| stderr.contains(part)),
            "{stderr}"
        );
    }
}

#[test]
fn sighup_applies_valid_configuration_and_rejects_invalid_one() {
    let directory = create_directory(&[]);
    let mut server = ServerProcess::start(ringcall_serve().arg("--conf").arg(directory.path()));
    let slow_log =
        [("ipc.server.log.slow.rpc", "true"), ("ipc.server.log.slow.rpc.threshold.ms", "5")];
    write_core_site(&directory, &[slow_log[0], slow_log[1], ("ringcall.server.handlers", "2")]);
    server.signal(libc::SIGHUP);
    server.wait_for_log("reloaded the configuration");
    server.wait_for_log("ringcall.server.handlers needs a restart");

    write_core_site(
        &directory,
        &[("ipc.server.log.slow.rpc", "false"), ("ipc.backoff.enable", "perhaps")],
    );
    server.signal(libc::SIGHUP);
    assert!(server.wait_for_log("keeping the old configuration").contains("ipc.backoff.enable"));

    let mut client = RawClient::open(server.address(), "mal\nlory", BENCH);
    client.exchange(&raw::call(0, BENCH, "sleep", &uint32_value(10_000)));
    let line = server.wait_for_log("slow call");
    assert!(line.contains("ringcall.Bench.sleep") && line.contains(r#""mal\nlory""#), "{line}");
}

#[test]
fn sighup_is_rejected_while_a_loaded_file_is_missing() {
    let directory = create_directory(&[("hadoop.security.authorization", "true")]);
    let include = "<configuration><include href='extra.xml'><fallback/></include></configuration>";
    let policy = format_site_xml(&[("security.service.authorization.default.acl", "alice")]);
    fs::write(directory.path().join("hadoop-policy.xml"), policy).unwrap();
    fs::write(directory.path().join("hdfs-site.xml"), include).unwrap();
    fs::write(directory.path().join("extra.xml"), format_site_xml(&[])).unwrap();
    let mut server = ServerProcess::start(ringcall_serve().arg("--conf").arg(directory.path()));
    let backup_path = directory.path().join("backup");
    for name in ["core-site.xml", "hadoop-policy.xml", "hdfs-site.xml", "extra.xml"] {
        let path = directory.path().join(name);
        fs::rename(&path, &backup_path).unwrap();
        server.signal(libc::SIGHUP);
        server.wait_for_log(&format!("{name}: the file was loaded before and is now missing"));
        fs::rename(&backup_path, &path).unwrap();
    }
    let mut client = RawClient::open(server.address(), "mallory", BENCH);
    let response = client.exchange(&raw::call(0, BENCH, "sleep", &uint32_value(1)));
    assert!(response.exception_class().ends_with("AuthorizationException"));
    assert!(!server.log().contains("reloaded the configuration"));

    server.signal(libc::SIGHUP);
    server.wait_for_log("reloaded the configuration");
}

#[test]
fn reload_hooks_apply_only_if_all_succeed() {
    let applied = Arc::new(Mutex::new(Vec::new()));
    let hook_values = applied.clone();
    let server = start_with_one_handler(
        create_builder([], &[])
            .on_reload(|conf| conf.get_or("app.a", 0), move |a| hook_values.lock().unwrap().push(a))
            .on_reload(|conf| conf.get_or("app.b", 0), drop),
    );
    let reload = |keys| server.reloader().reload(&create_configuration(keys));
    reload(&[("app.a", "1")]).unwrap();
    let error = reload(&[("app.a", "2"), ("app.b", "x")]).unwrap_err();
    assert!(matches!(error, Error::Key { key, .. } if key == "app.b"));
    assert_eq!(*applied.lock().unwrap(), [1]);
}

#[test]
fn systemd_is_notified_of_readiness_and_shutdown() {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("notify");
    let systemd = UnixDatagram::bind(&path).unwrap();
    systemd.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
    let receive_message = || {
        let mut message = [0; 100];
        let len = systemd.recv(&mut message).unwrap();
        String::from_utf8_lossy(&message[..len]).trim().to_owned()
    };
    let mut server = ServerProcess::start(ringcall_serve().env("NOTIFY_SOCKET", &path));
    assert_eq!(receive_message(), "READY=1");
    server.signal(libc::SIGTERM);
    assert_eq!(receive_message(), "STOPPING=1");
    assert!(server.wait().success());
}
