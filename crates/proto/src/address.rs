//! The `HOST:PORT` syntax.

/// Why a text is not `HOST:PORT`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AddressError {
    /// There is no colon after the host.
    #[error("expected HOST:PORT, but the port is missing")]
    MissingPort,
    /// The text after the last colon is not a `u16`.
    #[error("expected HOST:PORT, but the port is not a number from 0 to 65535")]
    InvalidPort,
    /// The host is empty, or is part of a URL.
    #[error("expected HOST:PORT, but the host is empty or contains a slash")]
    InvalidHost,
}

/// Splits `address` without resolving it. An IPv6 host keeps its brackets.
pub fn split_host_port(address: &str) -> Result<(&str, u16), AddressError> {
    let parts = address.rsplit_once(':').filter(|_| !address.ends_with(']'));
    let (host, port) = parts.ok_or(AddressError::MissingPort)?;
    if host.is_empty() || host.contains('/') {
        return Err(AddressError::InvalidHost);
    }
    Ok((host, port.parse().map_err(|_| AddressError::InvalidPort)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn address_is_split_at_the_last_colon_outside_brackets() {
        for (address, expected) in [
            ("nn:8020", Ok(("nn", 8020))),
            ("[::1]:0", Ok(("[::1]", 0))),
            ("nn", Err(AddressError::MissingPort)),
            ("[::1]", Err(AddressError::MissingPort)),
            ("nn:65536", Err(AddressError::InvalidPort)),
            (":8020", Err(AddressError::InvalidHost)),
            ("http://nn:8020", Err(AddressError::InvalidHost)),
        ] {
            assert_eq!(split_host_port(address), expected, "{address}");
        }
    }
}
