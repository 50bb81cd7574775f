//! `--users` and `--context`.

use ringcall_test_support::wait_until;

use crate::faults::interrupt_and_wait;
use crate::server::{ECHO_IMMEDIATELY, MockBehavior, MockServer};
use crate::{TestDirectory, as_number, list_counts, list_file_variants, spawn_piped};

#[test]
fn numbered_users_share_the_calls_equally_and_send_the_context() {
    let directory = TestDirectory::new();
    let server = MockServer::with_delay_ms(0);
    directory
        .run_load(server.address, "--users 50 --context job_1 --qps 1k -d 200ms --out run.json")
        .assert_exit_code(0)
        .assert_stdout_contains("\n  user1 ")
        .assert_stdout_contains("of 50 users");
    let result = directory.read_result("run.json");
    let calls = server.calls();
    let counts = list_counts(&result["users"], "ok");
    assert_eq!((counts.len(), server.connections()), (50, 50));
    for (name, count) in counts {
        assert_eq!((count, calls.iter().filter(|call| call.user == name).count()), (4, 4));
    }
    assert!(calls.iter().all(|call| call.context.as_deref() == Some("job_1")));
}

#[test]
fn users_and_weights_come_from_a_list_or_a_file() {
    let directory = TestDirectory::new();
    let server = MockServer::with_delay_ms(0);
    let assert_weights = |users: &str| {
        let load = format!("--users {users} --qps 400 -d 100ms");
        let result = directory.measure(server.address, &load, 0);
        assert_eq!(list_counts(&result["users"], "ok"), [("etl", 30), ("zoë@A.COM", 10)]);
    };
    assert_weights("etl=3,zoë@A.COM");
    for variant in list_file_variants("# name=weight\netl = 3\nzoë@A.COM\n") {
        directory.write("users.txt", variant);
        assert_weights("users.txt");
    }
    directory.write("users.txt", "etl\r\nalice 3\r\n");
    directory
        .run_load(server.address, "--users @users.txt")
        .assert_exit_code(2)
        .assert_stderr_contains("users.txt, line 2: expected one NAME or NAME=WEIGHT");
}

#[test]
fn stalled_user_does_not_delay_another() {
    let server = MockServer::start_with(|call| {
        if call.user == "stalled" { MockBehavior::Ignore } else { ECHO_IMMEDIATELY }
    });
    let load = "--users stalled=9,light -c 2 --depth 1 --qps 1k -d 200ms --timeout 6s";
    let result = TestDirectory::new().measure(server.address, load, 1);
    assert_eq!(list_counts(&result["users"], "unsent"), [("stalled", 179), ("light", 0)]);
    assert_eq!(list_counts(&result["users"], "ok"), [("stalled", 0), ("light", 20)]);
    assert!(as_number(&result["users"][1]["latency_us"]["max"]) < 3e6);
}

#[test]
fn stalled_user_with_more_calls_than_can_wait_does_not_stop_the_schedule() {
    let server = MockServer::start_with(|call| {
        if call.user == "stalled" { MockBehavior::Ignore } else { ECHO_IMMEDIATELY }
    });
    let load = "--users stalled=9999,light -c 2 --depth 1 --qps 1M -d 300ms --timeout 2m";
    let directory = TestDirectory::new();
    let arguments = format!("{} --warmup 0s {load}", server.address);
    let child = spawn_piped(&mut directory.build_command(&arguments));
    let count_light_calls = || server.calls().iter().filter(|call| call.user == "light").count();
    wait_until("every call of the light user", || count_light_calls() == 30);
    interrupt_and_wait(child).assert_exit_code(1);
}

#[test]
fn users_beyond_the_first_thousand_are_not_ranked_as_one() {
    let directory = TestDirectory::new();
    let server = MockServer::with_delay_ms(0);
    directory
        .run_load(server.address, "--users 1002 --qps 10k -d 200ms")
        .assert_stdout_contains("\n  (other users) ")
        .assert_stdout_contains("of the first 1,000 users");
}

#[test]
fn closed_loop_gives_each_user_the_same_connections_and_merges_by_user() {
    let directory = TestDirectory::new();
    let server = MockServer::with_delay_ms(0);
    let mut expected = 0;
    for name in ["a", "b"] {
        let load = format!("--users 3 --qps max -d 100ms --out {name}.json");
        directory.run_load(server.address, &load).assert_exit_code(0);
        expected +=
            list_counts(&directory.read_result(&format!("{name}.json"))["users"], "ok")[2].1;
    }
    assert_eq!(server.users().iter().filter(|user| *user == "user3").count(), 12);
    assert_eq!(server.connections(), 36);
    directory.run("merge a.json b.json --out all.json").assert_exit_code(0);
    assert_eq!(
        list_counts(&directory.read_result("all.json")["users"], "ok")[2],
        ("user3", expected)
    );
}
