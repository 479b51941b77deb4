//! What must hold for any bytes that are read as a file of jobs or as a crontab.

use super::file::{JobsFile, read_text};
use super::import::convert;

/// Panics if a parser does, or if a crontab is imported as something that is not TOML. It runs no job.
pub fn check(bytes: &[u8]) {
    let Ok(text) = read_text(bytes) else { return };
    let parse =
        |text| JobsFile::parse("jobs.toml".as_ref(), text, tenure::Store::open("store").unwrap());
    let (imported, _) = convert(&text);
    if let Err(fault) = parse(imported) {
        panic!("{fault}");
    }
    _ = parse(text);
}
