use std::fs;
use std::time::Duration;

use tempfile::TempDir;

use super::*;

fn create_directory(files: &[(&str, &[u8])]) -> TempDir {
    let directory = TempDir::new().unwrap();
    for (name, bytes) in files {
        fs::write(directory.path().join(name), bytes).unwrap();
    }
    directory
}

fn format_document(body: &str) -> Vec<u8> {
    let xi = "http://www.w3.org/2001/XInclude";
    format!("<?xml version=\"1.0\"?>\n<configuration xmlns:xi=\"{xi}\">\n{body}\n</configuration>")
        .into_bytes()
}

fn load_core_site(core_site: &[u8]) -> Result<Configuration, Error> {
    Configuration::from_dir(create_directory(&[("core-site.xml", core_site)]))
}

fn create_configuration(pairs: &[(&str, &str)]) -> Configuration {
    let mut conf = Configuration::new();
    for (key, value) in pairs {
        conf.set(key, value).unwrap();
    }
    conf
}

fn get_text(conf: &Configuration, key: &str) -> String {
    conf.text(key).unwrap().unwrap()
}

#[test]
fn later_file_overrides_unless_value_is_final_or_empty() {
    let core = format_document(
        "<property><name> a </name><value>core</value><final>true</final></property>
         <!-- <property><name>d</name><value>hidden</value></property> -->
         <property name='b' value='core'/><property name='c' value='core'/>",
    );
    let hdfs = format_document(
        "<property name='a' value='hdfs'/>
         <property><name>b</name><value><![CDATA[<]]>&amp;<!-- x --> </value></property>
         <property><name>c</name><value/></property>",
    );
    let directory =
        create_directory(&[("hdfs-site.xml", &hdfs), ("core-site.xml", &core), ("x.xml", b"junk")]);
    let mut conf = Configuration::from_dir(&directory).unwrap();
    assert_eq!(["a", "b", "c"].map(|key| get_text(&conf, key)), ["core", "<& ", "core"]);
    assert!(!conf.contains("d"));
    assert_eq!(get_text(conf.set("a", "mine").unwrap(), "a"), "mine");
}

#[test]
fn encodings_and_line_endings_yield_same_value() {
    let body = "\r\n<?xml-stylesheet href='c.xsl'?>\r\n<configuration>\r\n<property>\r\n\
        <name>a</name><value>\r\n zoë,\r\n bob\r\n</value></property></configuration>\r\n\r\n";
    let declared = |encoding| format!("<?xml version='1.0' encoding='{encoding}'?>{body}");
    let with_bom = format!("\u{feff}{}", declared("UTF-16"));
    for bytes in [
        format!("\u{feff}{}", declared("UTF-8")).into_bytes(),
        with_bom.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        with_bom.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        declared("ISO-8859-1").chars().map(|c| c as u8).collect(),
    ] {
        let list = load_core_site(&bytes).unwrap().get::<Vec<String>>("a").unwrap();
        assert_eq!(list.unwrap(), ["zoë", "bob"]);
    }
}

#[test]
fn include_resolves_relative_path_and_fallback() {
    let core = format_document(
        "<xi:include href='more.xml'/><xi:include href='absent.xml'>
         <xi:fallback><property name='b' value='2'/></xi:fallback></xi:include>",
    );
    let more = b"<property><name>a</name><value>1</value></property>";
    let directory = create_directory(&[("core-site.xml", &core), ("more.xml", more)]);
    let conf = Configuration::from_dir(&directory).unwrap();
    assert_eq!([get_text(&conf, "a"), get_text(&conf, "b")], ["1", "2"]);
    assert_eq!(conf.origin("a"), Origin::File(directory.path().join("more.xml").into(), 1));
}

#[test]
fn invalid_file_error_names_file_and_cause() {
    let external = b"<!DOCTYPE c [<!ENTITY e SYSTEM 'e.xml'>]><configuration>&e;</configuration>";
    for (bytes, cause) in [
        (format_document("<xi:include href='absent.xml'/>"), "line 3: cannot include absent.xml"),
        (format_document("<xi:include href='core-site.xml'/>"), "include cycle"),
        (format_document("<property>"), "invalid XML"),
        (format_document(&"<a>".repeat(100_000)), "invalid XML"),
        (
            format_document("<xi:include href='core-site.xml/x'><xi:fallback/></xi:include>"),
            "cannot include",
        ),
        (b"<?xml version='1.0' encoding='no-such'?><a/>".to_vec(), "unsupported encoding"),
        (b"<configuration>\xe9</configuration>".to_vec(), "invalid UTF-8"),
        (
            format_document("<property name='ringcall.server.handler' value='1'/>"),
            "server.handlers",
        ),
        (external.to_vec(), "external entities"),
        (b"<html/>".to_vec(), "expected <configuration>"),
        (Vec::new(), "invalid XML"),
        (vec![b' '; 17 << 20], "16 MiB"),
    ] {
        let error = load_core_site(&bytes).unwrap_err().to_string();
        assert!(error.contains("core-site.xml") && error.contains(cause), "{error}");
    }
    assert!(Configuration::from_dir(create_directory(&[])).is_err());
}

#[test]
fn variables_are_expanded() {
    let conf = create_configuration(&[
        ("site", "east"),
        ("host.east", "nn1"),
        ("nested", "${host.${site}}:${env.RINGCALL_UNSET:-8020}"),
        ("package", "${env.CARGO_PKG_NAME-other}"),
        ("unbound", "${site}/${nothing}"),
        ("itself", "${itself}"),
        ("ping", "${pong}"),
        ("pong", "${ping}"),
    ]);
    assert_eq!(get_text(&conf, "nested"), "nn1:8020");
    assert_eq!(get_text(&conf, "package"), env!("CARGO_PKG_NAME"));
    assert_eq!(get_text(&conf, "unbound"), "east/${nothing}");
    assert_eq!(get_text(&conf, "itself"), "${itself}");
    assert!(conf.text("ping").unwrap_err().to_string().contains("circular variables"));
}

#[test]
fn values_parse_in_hadoop_syntax() {
    let parse_time =
        |text| create_configuration(&[("t", text)]).duration_or("t", MILLISECONDS, MINUTES).ok();
    assert_eq!(parse_time("1500"), Some(Duration::from_millis(1500)));
    assert_eq!(parse_time(" 2M "), Some(Duration::from_secs(120)));
    assert_eq!(parse_time("250us"), Some(Duration::from_micros(250)));
    assert_eq!(parse_time(""), Some(MINUTES));
    assert_eq!(["-1", "1x", "s"].map(parse_time), [None; 3]);
    assert_eq!(["64k", "64 KB", "65536"].map(Size::parse), [0; 3].map(|_| Ok(Size(65536))));
    assert!(Size::parse("99e").is_err());
    assert_eq!(u32::parse("0x10"), Ok(16));
    assert_eq!(bool::parse("TRUE"), Ok(true));
    assert_eq!(f64::parse("0.5f"), Ok(0.5));
}

#[test]
fn invalid_value_error_names_file_line_and_key() {
    let conf = load_core_site(&format_document("<property name='a.b' value='yes'/>")).unwrap();
    let error = conf.get::<bool>("a.b").unwrap_err().to_string();
    assert!(error.starts_with("a.b (/"), "{error}");
    assert!(error.ends_with("core-site.xml:3): bad value \"yes\": expected true or false"));
}

#[test]
fn settings_list_accessed_keys() {
    let conf = create_configuration(&[
        ("ipc.9.a", "1"),
        ("ipc.a", "2"),
        ("ipd", "3"),
        ("x.password", "p"),
    ]);
    assert_eq!(conf.get_or(&conf.port_key(9, "a"), 0).unwrap(), 1);
    conf.clone().get_or("size", Size(1 << 20)).unwrap();
    conf.duration_or("time", SECONDS, 90 * SECONDS).unwrap();
    conf.text("x.password").unwrap();
    let lines: Vec<_> = conf.settings().iter().map(Setting::to_string).collect();
    let expected = [
        "ipc.9.a = 1 (command line)",
        "size = 1m (default)",
        "time = 90s (default)",
        "x.password = <hidden> (command line)",
    ];
    assert_eq!(lines, expected);
    assert_eq!(conf.unread("ipc.").collect::<Vec<_>>(), ["ipc.a"]);
}

const AUTHENTICATION: &str = "hadoop.security.authentication";

fn format_property(key: &str, value: &str) -> String {
    format!("<property><name>{key}</name><value>{value}</value></property>")
}

#[test]
fn nested_property_is_read_and_nameless_property_is_ignored() {
    let nested = format_property(AUTHENTICATION, "kerberos");
    let body = format!("<property><value>1</value></property><property>{nested}</property>");
    assert_eq!(
        get_text(&load_core_site(&format_document(&body)).unwrap(), AUTHENTICATION),
        "kerberos"
    );
}

#[test]
fn security_key_that_hadoop_drops_is_rejected() {
    let fields = format!("<name>{AUTHENTICATION}</name><value>kerberos</value>");
    for body in [
        format!("<property>{fields}<property name='a' value='1'/></property>"),
        format!("<property>{fields}<name>a</name></property>"),
        format!("<property name='{AUTHENTICATION} ' value='kerberos'/>"),
        format!("<property name='a' value='1'/><Property>{fields}</Property>"),
    ] {
        let error = load_core_site(&format_document(&body)).unwrap_err().to_string();
        assert!(error.contains("line 3") && error.contains(AUTHENTICATION), "{error}");
    }
}

#[test]
fn blank_security_value_is_not_the_default() {
    let empty_variable = "${env.RINGCALL_UNSET:-}";
    for key in [
        AUTHENTICATION,
        "hadoop.rpc.protection",
        "hadoop.security.authorization",
        "hadoop.security.auth_to_local.mechanism",
        "hadoop.security.group.mapping",
        "hadoop.security.impersonation.provider.class",
        "hadoop.security.sasl.mechanism",
        "hadoop.security.saslproperties.resolver.class",
    ] {
        for value in ["", " ", empty_variable] {
            let error =
                create_configuration(&[(key, value)]).get::<String>(key).unwrap_err().to_string();
            assert!(error.contains(key) && error.contains("blank"), "{error}");
        }
    }
    let read_key = |key, value| create_configuration(&[(key, value)]).get::<String>(key);
    assert_eq!(read_key("hadoop.security.auth_to_local", " ").unwrap().unwrap(), "");
    assert_eq!(read_key("ringcall.client.keytab.file", "").unwrap(), None);
    assert!(read_key("ringcall.client.keytab.file", empty_variable).is_err());
    assert!(read_key("security.client.protocol.acl.blocked", "${env.RINGCALL_UNSET}").is_err());
}

#[test]
fn only_the_files_of_the_role_are_loaded() {
    let directory = create_directory(&[
        ("core-site.xml", &format_document(&format_property("a", "core"))),
        ("old-site.xml", &format_document(&format_property("a", "old"))),
        ("tez-site.xml", b""),
        ("hadoop-policy.xml", b"invalid"),
    ]);
    assert_eq!(get_text(&Configuration::from_dir_for_client(&directory).unwrap(), "a"), "core");
    let error = Configuration::from_dir(&directory).unwrap_err().to_string();
    assert!(error.contains("hadoop-policy.xml"), "{error}");
}

#[test]
fn policy_file_cannot_change_authentication() {
    let load_with = |name, value| {
        Configuration::from_dir(create_directory(&[
            ("core-site.xml", &format_document(&format_property(AUTHENTICATION, "kerberos"))),
            (name, &format_document(&format_property(AUTHENTICATION, value))),
        ]))
    };
    let error = load_with("hadoop-policy.xml", "simple").unwrap_err().to_string();
    assert!(error.contains(AUTHENTICATION) && error.contains("hadoop-policy.xml"), "{error}");
    load_with("hadoop-policy.xml", "kerberos ").unwrap();
    for name in ["hdfs-site.xml", "ringcall-site.xml"] {
        assert_eq!(get_text(&load_with(name, "token").unwrap(), AUTHENTICATION), "token");
    }
}

#[test]
fn non_positive_values_have_hadoop_meaning() {
    let parse_key = |key, value| create_configuration(&[(key, value)]).get::<u32>(key);
    for key in
        ["ipc.client.rpc-timeout.ms", "ipc.maximum.response.length", "ipc.server.max.connections"]
    {
        assert_eq!(parse_key(key, "-1").unwrap(), Some(0));
        assert_eq!(parse_key(key, "0x10").unwrap(), Some(16));
    }
    assert_eq!(parse_key("ipc.server.listen.queue.size", "0").unwrap(), Some(50));
    assert!(parse_key("ipc.client.connect.timeout", "-1").is_err());
}

#[test]
fn deprecated_queue_key_takes_precedence_unless_zero() {
    let deprecated_key = "ipc.9.faircallqueue.priority-levels";
    let current_key = "ipc.9.scheduler.priority.levels";
    for (value, expected) in [("2", deprecated_key), ("0", current_key)] {
        let conf = create_configuration(&[(deprecated_key, value), (current_key, "3")]);
        assert_eq!(conf.port_key(9, "scheduler.priority.levels"), expected);
    }
}

#[test]
fn merge_keeps_keys_unset_in_later_configuration() {
    let merged = create_configuration(&[("a", "1"), ("b", "1")])
        .merged(&create_configuration(&[("b", "2"), ("c", "2")]));
    assert_eq!(["a", "b", "c"].map(|key| get_text(&merged, key)), ["1", "2", "2"]);
}
