//! Reads the lines of a plain or gzip stream in constant memory.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use anyhow::{Context, Result, anyhow, bail};
use flate2::read::MultiGzDecoder;

/// The limit of a line, without its line break.
pub const MAX_LINE_BYTES: usize = 1 << 20;
const BUFFER_BYTES: usize = 64 << 10;
const SIGNATURE_BYTES: u64 = 6;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
const GZIP_SIGNATURE: &[u8] = b"\x1f\x8b";
/// The signatures of other compressed formats, and the command that decompresses each.
const DECOMPRESSORS: [(&[u8], &str); 5] = [
    (b"\x28\xb5\x2f\xfd", "zstdcat"),
    (b"BZh", "bzcat"),
    (b"\xfd7zXZ", "xzcat"),
    (b"\x04\x22\x4d\x18", "lz4cat"),
    (b"PK\x03\x04", "unzip -p"),
];

pub type ByteStream = Box<dyn Read + Send>;

pub struct LineSource {
    input: BufReader<ByteStream>,
    is_gzip: bool,
    line_number: u64,
    /// The rest of an overlong line has yet to be discarded.
    is_within_line: bool,
}

impl LineSource {
    pub fn new(input: ByteStream) -> Result<Self> {
        let (mut signature, mut input) = peek_signature(input)?;
        let is_gzip = signature.starts_with(GZIP_SIGNATURE);
        if is_gzip {
            (signature, input) = peek_signature(Box::new(MultiGzDecoder::new(input)))
                .map_err(describe_gzip_error)?;
        }
        validate_signature(&signature)?;
        let input = BufReader::with_capacity(BUFFER_BYTES, input);
        Ok(Self { input, is_gzip, line_number: 0, is_within_line: false })
    }

    /// Replaces `line` with the next line, without its line break or byte order mark, and returns
    /// its number. A line over [`MAX_LINE_BYTES`] is truncated to a length that still exceeds it.
    pub fn read_line(&mut self, line: &mut Vec<u8>) -> Result<Option<u64>> {
        line.clear();
        self.read_raw_line(line)
            .map_err(|error| if self.is_gzip { describe_gzip_error(error) } else { error.into() })
            .with_context(|| format!("after line {}", self.line_number))?;
        if line.is_empty() {
            return Ok(None);
        }
        self.line_number += 1;
        self.is_within_line = line.pop_if(|byte| *byte == b'\n').is_none();
        line.pop_if(|byte| *byte == b'\r');
        if self.line_number == 1 && self.is_within_line && line.contains(&b'\r') {
            bail!("its lines end with CR alone: convert them with tr '\\r' '\\n'");
        }
        // Each of several concatenated files may have a byte order mark.
        if line.starts_with(BYTE_ORDER_MARK) {
            line.drain(..BYTE_ORDER_MARK.len());
        }
        Ok(Some(self.line_number))
    }

    fn read_raw_line(&mut self, line: &mut Vec<u8>) -> io::Result<usize> {
        if self.is_within_line {
            self.input.skip_until(b'\n')?;
        }
        let limit = MAX_LINE_BYTES + BYTE_ORDER_MARK.len() + b"\r\n".len();
        self.input.by_ref().take(limit as u64).read_until(b'\n', line)
    }
}

/// Returns the first bytes of `input`, and a stream that still starts with them.
fn peek_signature(mut input: ByteStream) -> io::Result<(Vec<u8>, ByteStream)> {
    let mut signature = Vec::new();
    input.by_ref().take(SIGNATURE_BYTES).read_to_end(&mut signature)?;
    Ok((signature.clone(), Box::new(Cursor::new(signature).chain(input))))
}

fn validate_signature(signature: &[u8]) -> Result<()> {
    if let Some((_, command)) = DECOMPRESSORS.iter().find(|(bytes, _)| signature.starts_with(bytes))
    {
        bail!("its compression is not gzip: pipe it through {command}, and pass - as the file");
    }
    match signature {
        [0xff, 0xfe, ..]
        | [0xfe, 0xff, ..]
        | [1..=255, 0, 1..=255, 0, ..]
        | [0, 1..=255, 0, 1..=255, ..] => {
            bail!("it is UTF-16: convert it with iconv -f UTF-16 -t UTF-8")
        }
        _ if signature.starts_with(GZIP_SIGNATURE) => bail!("it is compressed with gzip twice"),
        _ => Ok(()),
    }
}

fn describe_gzip_error(error: io::Error) -> anyhow::Error {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => anyhow!("the gzip stream is truncated"),
        io::ErrorKind::InvalidInput | io::ErrorKind::InvalidData => {
            anyhow!(error).context("the gzip stream is corrupt")
        }
        _ => error.into(),
    }
}
