//! Comparisons of real runs. Tests whose result a host stall could change use recorded runs:
//! `fixtures/400ms` and `fixtures/520ms` each contain three runs of `--method sleep --qps 200
//! --duration 3s`.

use std::fs;

use ringcall_test_support::{ServerProcess, ringcall_serve};

use crate::server::MockServer;
use crate::{TestDirectory, assert_within, get_tests_directory};

fn copy_fixture(directory: &TestDirectory, run: &str, file_name: &str) {
    fs::copy(get_tests_directory().join(format!("fixtures/{run}.json")), directory.path(file_name))
        .unwrap();
}

#[test]
fn same_server_is_not_distinguishable_and_slower_server_is_worse() {
    let directory = TestDirectory::new();
    for (run, file_name) in [("400ms/0", "a.json"), ("400ms/1", "b.json"), ("520ms/0", "slow.json")]
    {
        copy_fixture(&directory, run, file_name);
    }
    let comparison = directory
        .run("compare a.json b.json slow.json --format json")
        .assert_exit_code(0)
        .parse_json();
    assert_eq!(comparison["sides"][1]["verdict"], "not distinguishable", "{comparison:#}");
    assert_eq!(comparison["sides"][2]["verdict"], "worse", "{comparison:#}");
    assert_within(&comparison["sides"][2]["figures"]["p50"]["difference"]["change"], 0.2, 0.4);

    directory
        .run("compare slow.json a.json --fail-above p50=10%")
        .assert_exit_code(0)
        .assert_stdout_contains("a against slow: better");
    directory.run("compare a.json b.json --fail-above p50=0%").assert_exit_code(0);
    directory.run("compare a.json slow.json --fail-above p50=50%").assert_exit_code(0);
    directory
        .run("compare a.json slow.json --fail-above p75=10%")
        .assert_exit_code(1)
        .assert_stderr_contains("p75 of slow is worse by");
    directory
        .run("compare a.json slow.json --format markdown")
        .assert_exit_code(0)
        .assert_stdout_contains("**slow against a: worse**");
}

#[test]
fn directories_are_run_groups_and_differing_settings_are_reported() {
    let directory = TestDirectory::new();
    for (group_name, recorded) in [("before", "400ms"), ("after", "520ms")] {
        fs::create_dir(directory.path(group_name)).unwrap();
        for run in 0..3 {
            copy_fixture(
                &directory,
                &format!("{recorded}/{run}"),
                &format!("{group_name}/{run}.json"),
            );
            directory
                .run(&format!("merge {group_name}/{run}.json --hlog {group_name}/{run}.hlog"))
                .assert_exit_code(0);
        }
    }
    let comparison =
        directory.run("compare before after/ --format json").assert_exit_code(0).parse_json();
    let after = &comparison["sides"][1];
    assert_eq!((&after["label"], &after["runs"]), (&"after".into(), &3.into()));
    assert_eq!(after["figures"]["p50"]["difference"]["verdict"], "worse", "{comparison:#}");
    assert_eq!(comparison["warnings"][0], "settings differ in calls: sleep(400ms) vs sleep(520ms)");
}

#[test]
fn fast_failures_are_worse_and_violate_fail_above() {
    let directory = TestDirectory::new();
    let server = MockServer::with_delay_ms(100);
    directory.run_load(server.address, "--qps 100 -d 300ms --out good.json").assert_exit_code(0);
    directory
        .run_load(server.address, "--qps 100 -d 300ms --timeout 5ms --out bad.json")
        .assert_exit_code(1);
    directory
        .run("compare good.json bad.json --fail-above p50=10%")
        .assert_exit_code(1)
        .assert_stdout_contains("bad against good: worse")
        .assert_stderr_contains("p50 of bad falls among failed calls");
    directory.run("compare bad.json bad.json --fail-above p50=10%").assert_exit_code(1);
}

#[test]
fn differing_authentication_and_protection_are_reported() {
    let directory = TestDirectory::new();
    let keys = "-Dhadoop.security.authentication=token -Dhadoop.rpc.protection=privacy";
    let mut serve = ringcall_serve();
    serve.args(keys.split(' ')).arg("--token-file").arg(directory.path("token"));
    let secured = ServerProcess::start(&mut serve);
    let plain = MockServer::with_delay_ms(0);
    let load = "--qps 200 -d 500ms -c 1";
    directory
        .run_load(plain.address, &format!("{load} --size 128 --out a.json"))
        .assert_exit_code(0);
    directory
        .run_load(
            secured.address(),
            &format!("{load} {keys} -Dhadoop.token.files=token --out b.json"),
        )
        .assert_exit_code(0);
    assert_eq!(directory.read_result("b.json")["settings"]["user"], "ringcall");
    directory
        .run("compare a.json b.json")
        .assert_exit_code(0)
        .assert_stdout_contains("differ in calls: echo(128 bytes) vs echo(64 bytes)")
        .assert_stdout_contains("differ in authentication: simple vs token")
        .assert_stdout_contains("differ in protection: none vs privacy");

    let rejected = directory.run_load(secured.address(), load).assert_exit_code(1);
    assert!(!rejected.stdout.contains("--depth"), "{}", rejected.stdout);
}

#[test]
fn a_sweeps_answer_comes_first() {
    let directory = TestDirectory::new();
    let server = MockServer::with_delay_ms(0);
    let answer = "p50 ≤ 10 s holds at 100 calls/s, the highest rate tried.";
    let sweep = "sweep --slo p50=10s --from 50 --to 100 -d 200ms --out a.json";
    let output = directory.run_load(server.address, sweep).assert_exit_code(0);
    assert_eq!(output.stdout.lines().next(), Some(answer));

    let output = directory.run("compare a.json --html page.html").assert_exit_code(0);
    assert_eq!(output.stdout.lines().next().unwrap(), format!("a: {answer}"));
    let page = directory.read("page.html");
    assert!(page.find(answer).unwrap() < page.find("<table").unwrap());
}
