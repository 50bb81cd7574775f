//! Hadoop's classes and a ringcall server get the same settings, and must accept the same users.

use std::fs;

use ringcall_test_support::raw::{self, BENCH, RawClient, Status};
use ringcall_test_support::{capture_stdout, java};

use crate::Settings;
use crate::service::Service;

const RULES: &str = "hadoop.security.auth_to_local";
const HOSTS: &str = "security.ringcall.Bench.hosts";

/// Compares the outcomes for `key` set to each of `values`, with each of `users` connecting.
fn assert_matches_hadoop(key: &str, values: &[String], users: &[&str]) {
    let mut cases = String::new();
    for value in values {
        cases.extend(users.iter().map(|user| format!("{key}\t{value}\t{user}\n")));
    }
    let directory = tempfile::tempdir().unwrap();
    let cases_path = directory.path().join("cases");
    let hosts_path = directory.path().join("hosts");
    fs::write(&cases_path, &cases).unwrap();
    fs::write(&hosts_path, "127.0.0.1 localhost\n").unwrap();
    let mut oracle = java("ringcall.SecurityOracle");
    // With a hosts file, Java sends no DNS query for an entry such as `*`.
    oracle.env("JDK_JAVA_OPTIONS", format!("-Djdk.net.hosts.file={}", hosts_path.display()));
    let hadoop_output = capture_stdout(oracle.arg(cases_path));
    assert_eq!(hadoop_output.lines().count(), values.len() * users.len());
    let mut expected_outcomes = hadoop_output.lines();

    let base = Settings::default().with("hadoop.security.authorization", true).with(HOSTS, "*");
    let service = Service::start(&base);
    let mut differences = Vec::new();
    for value in values {
        let reloaded = service.server.reloader().reload(&base.with(key, value).to_configuration());
        for (user, expected) in users.iter().zip(&mut expected_outcomes) {
            let actual =
                if reloaded.is_ok() { get_outcome(&service, user) } else { "INVALID".into() };
            if actual != expected {
                differences
                    .push(format!("{value} for {user}: {actual}, not {expected} ({reloaded:?})"));
            }
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

fn get_outcome(service: &Service, user: &str) -> String {
    let mut client = RawClient::open(service.address(), user, BENCH);
    match client.exchange(&raw::call(0, BENCH, "echo", &[])).status() {
        Status::Success => service.take_callers().remove(0).replace(" (Simple)", ""),
        _ => "REFUSED".into(),
    }
}

#[test]
#[ignore = "needs Java: run tests/run"]
fn host_lists_match_hadoop() {
    let lists = [
        "*",
        "*,",
        "*,*",
        "127.0.0.1,*",
        "*,127.0.0.2",
        "127.0.0.*",
        "127.0.0.0/8,*",
        "127.0.0.1/8",
        "127.0.0.001",
        "127.0.0.010/31",
        "127.000.000.000/24",
        "[::1],localhost",
        "127.0.0.0/33",
        ",",
    ];
    assert_matches_hadoop(HOSTS, &lists.map(String::from), &["alice"]);
}

#[test]
#[ignore = "needs Java: run tests/run"]
fn name_rules_match_hadoop() {
    let rules = [
        "RULE:[1:$1] RULE:[2:$1]",
        "RULE:[2:$1-$0]",
        "RULE:[1:$1] RULE:[2:$1] DEFAULT/L",
        r"RULE:[2:$1@$2]([\w-.]+@[\w-.]+)s/@.*//",
        r"RULE:[1:$1](\p{Lower}+) RULE:[1:x$1]/L",
        "RULE:[1:$1]s/.*/hdfs/g",
        "RULE:[1:$1]s/(?<first>.)(.*)/$2${first}$10/",
        r"RULE:[1:$1]s/(.)\1/\$/",
        "RULE:[1:$1]s/(?<!a)l(?=i)/_/",
        "RULE:[1:$1]s/(?i)KAFKA/match/",
        "RULE:[1:$1]s/(?iu)KAFKA/match/",
        "RULE:[1:$1]s/(?x) a l # comment/_/",
        "RULE:[1:$1]s/(?i:A)L|(?>b+)o/_/",
        "RULE:[1:$1]s/b/$1/",
        "RULE:[2:$3] RULE:[1:$1]",
        "RULE:[1:$1]s/[z-a]//",
        r"RULE:[1:$1]s/\y//",
        "RULE:[1:$1]s/(a//",
    ];
    let users = [
        "alice@R",
        "Bob@R",
        "bobby@R",
        "\u{212a}afka@R",
        "Kafka@R",
        "nn/a-1.b@R",
        "hdfs/x",
        "plain",
        "a/b/c",
        "a/@R",
        "a@",
        "a/b/c@R",
    ];
    assert_matches_hadoop(RULES, &rules.map(String::from), &users);
}

#[test]
#[ignore = "needs Java: run tests/run"]
fn seeded_regular_expressions_match_hadoop() {
    let atoms: Vec<_> = r"a B . - _ ] } é \. \- \< \w \W \d \s \h \x61 \x{e9} \u0042 \0141 \Q.-\E
        \p{Lower} \P{Upper} \p{Alnum} \p{Punct} \pL \p{Lu} \p{IsAlphabetic} \p{IsLatin}
        \p{javaLowerCase} [\w-.] [.-] []a] [^]a] [a-c-e] [a-z&&[^b]] [[:alpha:]] [^\d\p{Upper}] [~~a]
        [+--] [\Q]-\E] (a|B) (?:\w) (?i:[a-b])"
        .split_whitespace()
        .collect();
    let quantifiers = ["", "", "", "+", "?", "*", "+?", "++", "{2}", "{1,2}"];
    let mut random = fastrand::Rng::with_seed(1);
    let mut patterns: Vec<_> = atoms.iter().map(|atom| atom.to_string()).collect();
    for _ in 0..100 {
        let mut pattern = String::new();
        for _ in 0..random.usize(1..4) {
            pattern.extend([*random.choice(&atoms).unwrap(), random.choice(quantifiers).unwrap()]);
        }
        patterns.push(pattern);
    }
    let rules: Vec<_> = patterns.iter().map(|from| format!("RULE:[1:$1]s/{from}/<$0>/g")).collect();
    assert_matches_hadoop(RULES, &rules, &["aaB.-b_1é]@R", "É:e}<~,A d@R"]);
}
