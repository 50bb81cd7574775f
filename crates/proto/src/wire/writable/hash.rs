//! The hashes by which Hadoop clients identify methods and interfaces.

/// Hadoop's hash of a Java method. Types are named as `Class.getName()` names them.
///
/// ```
/// let hash = ringcall::writable::method_hash("add", "int", &["int", "int"]);
/// assert_eq!(hash as u32, 0xbf02_b430);
/// ```
pub fn method_hash(name: &str, return_type: &str, parameter_types: &[&str]) -> i32 {
    let start = hash_string(name).wrapping_add(hash_string(return_type).wrapping_mul(31));
    parameter_types.iter().fold(start, |hash, name| hash.wrapping_mul(31) ^ hash_string(name))
}

/// Hadoop's hash of an interface, from the [`method_hash`]es of all its methods in any order.
pub fn fingerprint(method_hashes: impl IntoIterator<Item = i32>) -> i32 {
    let mut hashes = Vec::from_iter(method_hashes);
    hashes.sort_unstable();
    hashes.into_iter().fold(1, combine_hashes)
}

/// Java's `String.hashCode()`.
fn hash_string(text: &str) -> i32 {
    text.encode_utf16().map(i32::from).fold(0, combine_hashes)
}

fn combine_hashes(hash: i32, next: i32) -> i32 {
    hash.wrapping_mul(31).wrapping_add(next)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hashes_match_hadoop() {
        let (string, signature) = ("java.lang.String", "org.apache.hadoop.ipc.ProtocolSignature");
        let hashes = [
            method_hash("add", "int", &["int", "int"]),
            method_hash("sub", "int", &["int", "int"]),
            method_hash("getProtocolVersion", "long", &[string, "long"]),
            method_hash("getProtocolSignature", signature, &[string, "long", "int"]),
        ];
        assert_eq!(
            hashes.map(i32::cast_unsigned),
            [0xbf02b430, 0xbfec5def, 0xf6a59355, 0xa0699d3f]
        );
        assert_eq!(fingerprint(hashes).cast_unsigned(), 0x9feb5958);
    }
}
