//! libpq's password file, whose lines are `host:port:database:user:password`.

use std::path::Path;

use crate::core::without_bom;

/// The password on the first line that matches the host, port, database and user in `wanted`.
/// As in libpq, a file that others can read is not used, and the error then says so.
pub(super) fn look_up(path: &Path, wanted: [&str; 4]) -> Result<Option<Vec<u8>>, String> {
    let Some(metadata) = path.metadata().ok().filter(|metadata| metadata.is_file()) else {
        return Ok(None);
    };
    let unused = |why: &dyn std::fmt::Display| format!("{} is not used: {why}", path.display());
    if !crate::os::is_private(&metadata) {
        return Err(unused(&"others have access to it, so give it mode 0600"));
    }
    let contents = std::fs::read(path).map_err(|cause| unused(&cause))?;
    Ok(find(without_bom(&contents), wanted))
}

fn find(contents: &[u8], wanted: [&str; 4]) -> Option<Vec<u8>> {
    let lines = contents.split(|byte| b"\r\n".contains(byte));
    lines.filter(|line| !line.starts_with(b"#")).map(fields).find_map(|fields| {
        let mut pairs = fields.iter().zip(wanted);
        let matches = pairs.all(|(field, wanted)| field == b"*" || field == wanted.as_bytes());
        fields.into_iter().nth(4).filter(|_| matches)
    })
}

/// Splits at colons. A backslash takes the next byte as it is.
fn fields(line: &[u8]) -> Vec<Vec<u8>> {
    let (mut fields, mut field, mut bytes) = (Vec::new(), Vec::new(), line.iter().copied());
    while let Some(byte) = bytes.next() {
        match byte {
            b':' => fields.push(std::mem::take(&mut field)),
            b'\\' => field.push(bytes.next().unwrap_or(byte)),
            _ => field.push(byte),
        }
    }
    fields.push(field);
    fields
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_first_matching_line_gives_the_password() {
        let file = b"# db:1:jobs:ann:no\r\ndb:1\r\ndb:2:*:ann:two\r\n\\:\\:1:*:*:*:a\\:b\\\\\r\n*:*:*:ann:any";
        let find =
            |wanted| super::find(file, wanted).map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(find(["db", "2", "jobs", "ann"]).unwrap(), "two");
        assert_eq!(find(["::1", "1", "jobs", "ann"]).unwrap(), "a:b\\");
        assert_eq!(find(["db", "1", "jobs", "ann"]).unwrap(), "any");
        assert_eq!(find(["db", "1", "jobs", "bob"]), None);
    }
}
