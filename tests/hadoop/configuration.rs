//! Differential test: Hadoop's `Configuration` and ringcall's read the same files.

use std::fs;
use std::path::Path;
use std::time::Duration;

use encoding_rs::Encoding;
use fastrand::Rng;
use ringcall::Configuration;
use ringcall::config::{Error, Size};
use ringcall_test_support::{capture_stdout, java};
use tempfile::TempDir;

const SEED_COUNT: u64 = 300;
const KEYS: &[&str] = &[
    "a",
    "b",
    "c",
    "fs.default.name",
    "fs.defaultFS",
    "dfs.federation.nameservices",
    "dfs.nameservices",
];
#[rustfmt::skip]
const VALUES: &[&str] = &[
    "", " ", "0", "-0", "7", "+7", "-7", "007", " 42\n", "0x1d", "0X1F", "-0x10", "0x", "1e3",
    "0.5", ".5f", "2d", "64k", "+1M", "3g", "10s", "5M", "1h", "250ms", "3000us", "-1s", "TRUE",
    " false ", "yes", "x, y ,,z", "x\n y", "x y", "données", "&lt;&amp;&#233;", "x\r\ny", "${a}",
    "${b}", "${c}s", "${b}/${c}", "${unbound}${a}", "${${c}}", "a", "${}", "${ a}", "$${b}}",
    "${env.RINGCALL_UNSET:-5}", "${env.RINGCALL_UNSET-}", "${env.RINGCALL_UNSET}",
    "${env.CARGO_PKG_NAME}", "${fs.default.name}",
];
/// `KEY` and `VALUE` are replaced, each occurrence independently.
const FRAGMENTS: &[&str] = &[
    "<property><name>KEY</name><value>VALUE</value></property>",
    "<property>\r\n<value>VALUE</value><name>\n KEY </name><description>x</description></property>",
    "<property><name>KEY</name><value>VALUE</value><final>true</final></property>",
    "<property><name>KEY</name><value>VALUE</value><final> true </final></property>",
    "<property><name>KEY</name><final>true</final></property>",
    "<property><name>KEY</name><value>VALUE</value><value/><tag>t</tag></property>",
    "<property><name>KEY</name><name>KEY</name><value>VALUE</value></property>",
    "<property><name>KEY</name><value><![CDATA[VALUE]]><!-- comment --></value></property>",
    "<property><name>KEY</name><value>1<b>2</b>3</value></property>",
    "<property><group><name>KEY</name><value>VALUE</value></group></property>",
    "<property name='KEY' value='VALUE'/>",
    "<property name=' KEY' value='VALUE' final='true'/>",
    "<property name='KEY' value='VALUE'><value/></property>",
    "<property><value>VALUE</value></property>",
    "<property><name/><value>VALUE</value></property>",
    "<property><name>KEY</name><value>VALUE</value><property name='KEY' value='VALUE'/></property>",
    "<property><property name='KEY' value='VALUE'/><name>KEY</name><value>VALUE</value></property>",
    "<property><property name='KEY' value='VALUE'/><value>VALUE</value></property>",
    "<group><property name='KEY' value='VALUE'/></group>",
    "<Property><name>KEY</name><value>VALUE</value></Property>",
    "<!-- <property name='KEY' value='VALUE'/> -->",
    "<xi:include/>",
    "<xi:include href='sub/outer.xml'/>",
    "<xi:include href='file://DIRECTORY/with%20space.xml'/>",
    "<xi:include href='inner.xml'><xi:fallback><property name='KEY' value='VALUE'/></xi:fallback>\
     </xi:include>",
    "<xi:include href='missing.xml'><xi:fallback><property name='KEY' value='VALUE'/></xi:fallback>\
     </xi:include>",
];
const ENCODINGS: &[&str] =
    &["UTF-8", "utf8", "ISO-8859-1", "ISO-8859-15", "windows-1252", "GBK", "UTF-16LE", "UTF-16BE"];
const IRREGULAR_DOCUMENTS: &[&[u8]] = &[
    b"",
    b"<configuration>",
    b"<configuration/><configuration/>",
    b" <?xml version='1.0'?><configuration/>",
    b"<?xml version='1.0' encoding='no-such'?><configuration/>",
    b"<configuration><property name='a' value='\xe9'/></configuration>",
    b"<configuration><property name='a' value='&undeclared;'/></configuration>",
    b"<configuration><include href='missing.xml'/></configuration>",
    b"<settings><property name='a' value='1'/></settings>",
    b"<?xml version='1.1'?><configuration xmlns='urn:x'><property name='a' value='1'/></configuration>",
    b"\xef\xbb\xbf<configuration><property name='a' value='1'/></configuration>",
    b"<!DOCTYPE configuration [<!ENTITY e '1'>]>\
      <configuration><property><name>a</name><value>&e;s</value></property></configuration>",
];

fn choose(rng: &mut Rng, options: &[&'static str]) -> &'static str {
    options[rng.usize(..options.len())]
}

fn fill_template(rng: &mut Rng, template: &str) -> String {
    let mut text = template.to_owned();
    for (placeholder, options) in [("KEY", KEYS), ("VALUE", VALUES)] {
        while text.contains(placeholder) {
            text = text.replacen(placeholder, choose(rng, options), 1);
        }
    }
    text
}

fn encode_document(rng: &mut Rng, body: &str) -> Vec<u8> {
    let label = choose(rng, ENCODINGS);
    let text = format!(
        "<?xml version='1.0' encoding=\"{label}\"?>\n\
         <configuration xmlns:xi='http://www.w3.org/2001/XInclude'>\n{body}</configuration>\n"
    );
    let code_units = rng.bool().then_some(0xfeff).into_iter().chain(text.encode_utf16());
    match label {
        "UTF-16LE" => code_units.flat_map(u16::to_le_bytes).collect(),
        "UTF-16BE" => code_units.flat_map(u16::to_be_bytes).collect(),
        _ => Encoding::for_label(label.as_bytes()).unwrap().encode(&text).0.into_owned(),
    }
}

fn write_seeded_directory(directory: &Path, seed: u64) {
    let rng = &mut Rng::with_seed(seed);
    fs::create_dir_all(directory.join("sub")).unwrap();
    let mut files = vec![("sub/outer.xml", "<xi:include href='inner.xml'/>".to_owned())];
    for name in ["inner.xml", "sub/inner.xml", "with space.xml"] {
        files.push((name, fill_template(rng, FRAGMENTS[0])));
    }
    for name in ["core-site.xml", "hdfs-site.xml"] {
        let template: String = (0..5).map(|_| choose(rng, FRAGMENTS).to_owned() + "\n").collect();
        let body = fill_template(rng, &template);
        files.push((name, body.replace("DIRECTORY", directory.to_str().unwrap())));
    }
    for (name, body) in files {
        fs::write(directory.join(name), encode_document(rng, &body)).unwrap();
    }
}

/// Calls the equivalent of a getter of `ConfigurationDump.java`.
fn read_value(conf: &Configuration, key: &str, getter: &str) -> Result<Option<String>, Error> {
    Ok(match getter {
        "text" => conf.text(key)?,
        "long" => conf.get::<i64>(key)?.map(|number| number.to_string()),
        "bytes" => conf.get::<Size>(key)?.map(|size| size.0.to_string()),
        "millis" => conf.get::<Duration>(key)?.map(|duration| duration.as_millis().to_string()),
        "double" => conf.get::<f64>(key)?.map(|number| number.to_bits().cast_signed().to_string()),
        "boolean" => conf.get::<bool>(key)?.map(|flag| flag.to_string()),
        "list" => Some(conf.get_or::<Vec<String>>(key, Vec::new())?.join("|")),
        _ => panic!("unknown getter {getter}"),
    })
}

fn decode_result(result: &str) -> String {
    let Some(hex) = result.strip_prefix('=') else { return result.to_owned() };
    let bytes = (0..hex.len()).step_by(2).map(|index| u8::from_str_radix(&hex[index..][..2], 16));
    format!("={}", String::from_utf8(bytes.map(Result::unwrap).collect()).unwrap())
}

#[test]
#[ignore = "needs Java: run tests/run"]
fn configuration_matches_hadoop_on_irregular_and_seeded_files() {
    let root = TempDir::new().unwrap();
    for (index, document) in IRREGULAR_DOCUMENTS.iter().enumerate() {
        let directory = root.path().join(format!("irregular-{index}"));
        fs::create_dir(&directory).unwrap();
        fs::write(directory.join("core-site.xml"), document).unwrap();
    }
    for seed in 0..SEED_COUNT {
        write_seeded_directory(&root.path().join(format!("seed-{seed}")), seed);
    }

    let output = capture_stdout(java("ringcall.ConfigurationDump").arg(root.path()).args(KEYS));
    let rows: Vec<Vec<_>> = output.lines().map(|line| line.split('\t').collect()).collect();
    let mut mismatches = Vec::new();
    for case_rows in rows.chunk_by(|left, right| left[0] == right[0]) {
        let conf = Configuration::from_dir(root.path().join(case_rows[0][0]));
        for row in case_rows {
            let [case, key, getter, result] = row[..] else { panic!("malformed row {row:?}") };
            let mut expected = decode_result(result);
            // `Size` and `Duration` are unsigned. Keys for which a negative number has a meaning
            // have a unit test.
            if matches!(getter, "bytes" | "millis") && expected.starts_with("=-") {
                expected = "error".to_owned();
            }
            let value = conf.clone().and_then(|conf| read_value(&conf, key, getter));
            let actual = match &value {
                Ok(Some(value)) => format!("={value}"),
                Ok(None) => "unset".to_owned(),
                Err(_) => "error".to_owned(),
            };
            if actual != expected {
                mismatches.push(format!("{case} {key} {getter}: {value:?}, Hadoop {expected:?}"));
            }
        }
    }
    assert!(mismatches.is_empty(), "{}", mismatches.join("\n"));
    let text_row_count = rows.iter().filter(|row| row[2] == "text").count();
    assert_eq!(text_row_count, (IRREGULAR_DOCUMENTS.len() + SEED_COUNT as usize) * KEYS.len());
}
