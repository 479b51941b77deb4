//! What must hold for any bytes that are taken for a journal.

use super::journal::{self, ItemKey, Line};
use crate::core::Name;

pub(crate) fn check(bytes: &[u8]) {
    _ = Name::new("fuzz").and_then(|name| journal::header(bytes, &name));
    // Whatever came before it, a line that is added is read back, whatever its key.
    let mut lines: Vec<_> = journal::lines::<Option<u64>>(bytes).collect();
    let (mut longer, line) = ([bytes, b"\n"].concat(), Line::Start(ItemKey(bytes.to_vec().into())));
    assert!(journal::write(&mut longer, &line).is_ok());
    lines.push(line);
    assert!(journal::lines(&longer).eq(lines));
}
