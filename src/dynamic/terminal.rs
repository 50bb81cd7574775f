//! Makes text from a server safe to print on a terminal.

/// Escapes the characters of `text` that a terminal would interpret, except newlines and tabs.
pub fn escape_for_terminal(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\n' | '\t' => escaped.push(character),
            _ => push_escaped(&mut escaped, character),
        }
    }
    escaped
}

/// Formats `bytes` as one quoted line. A byte that is not UTF-8 becomes `\xNN`.
pub(super) fn quote_for_terminal(bytes: &[u8]) -> String {
    let mut quoted = String::from('"');
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '"' | '\\' | '\n' | '\t' | '\r' => quoted.extend(character.escape_default()),
                _ => push_escaped(&mut quoted, character),
            }
        }
        quoted.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    quoted + "\""
}

fn push_escaped(output: &mut String, character: char) {
    // Line and paragraph separators, and the controls that reorder bidirectional text.
    let changes_layout = matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if character.is_control() || changes_layout {
        output.push_str(&format!("\\u{:04x}", u32::from(character)));
    } else {
        output.push(character);
    }
}
