//! Users' text, kept as text.

use std::borrow::Cow;

/// Escapes what a terminal would act on: control characters, and marks that reorder text.
///
/// ```
/// assert_eq!(tenure::printable("red\x1b[31m\n"), r"red\u{1b}[31m\n");
/// ```
pub fn printable(text: &str) -> Cow<'_, str> {
    let acts =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(acts) {
        return text.into();
    }
    let mut safe = String::new();
    for c in text.chars() {
        if acts(c) { safe.extend(c.escape_default()) } else { safe.push(c) }
    }
    safe.into()
}

/// `bytes` without the UTF-8 byte order mark that some editors put first.
pub(crate) fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}
