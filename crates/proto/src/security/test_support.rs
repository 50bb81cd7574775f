//! Helpers for the unit tests of this directory.

use crate::config::Configuration;

pub(super) fn decode_hex(hex: &str) -> Vec<u8> {
    let decode_byte = |index| u8::from_str_radix(&hex[index..index + 2], 16).unwrap();
    (0..hex.len()).step_by(2).map(decode_byte).collect()
}

pub(super) fn create_configuration(settings: &[(&str, &str)]) -> Configuration {
    let mut conf = Configuration::new();
    for (key, value) in settings {
        conf.set(key, value).unwrap();
    }
    conf
}
