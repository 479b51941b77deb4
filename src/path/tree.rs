//! Going through a file or a folder that has been built.

use std::fs::{File, FileType};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::os;

/// A tree of more files and folders than this is synced with its whole filesystem, in one call. That
/// also waits for other programs' writes, which would cost a smaller one more than it saves.
const MOST_SYNCED_ALONE: usize = 256;

/// How much of a file is read for its `#!` line.
const HEAD: usize = 4096;

/// How long what a builder left must go unchanged before it is taken for abandoned, where no lock tells.
const IDLE: Duration = Duration::from_secs(24 * 3600);

/// All that is at and below a path. No symlink is followed.
pub(super) struct Tree(Vec<(PathBuf, FileType)>);

impl Tree {
    pub fn at(root: &Path) -> io::Result<Self> {
        let (mut all, mut next) =
            (vec![(root.to_owned(), root.symlink_metadata()?.file_type())], 0);
        while let Some((path, kind)) = all.get(next) {
            if kind.is_dir() {
                for entry in path.read_dir()? {
                    all.push(entry.and_then(|entry| Ok((entry.path(), entry.file_type()?)))?);
                }
            }
            next += 1;
        }
        Ok(Self(all))
    }

    /// A symlink that leads through `name`, or a script whose interpreter does.
    pub fn find_mention(&self, name: &str) -> io::Result<Option<&Path>> {
        let mut head = [0; HEAD];
        for (path, kind) in &self.0 {
            let has_name = |bytes: &[u8]| bytes.windows(name.len()).any(|it| it == name.as_bytes());
            let mentions = if kind.is_file() {
                let length = File::open(path)?.read(&mut head)?;
                interpreter_lines(&head[..length]).any(has_name)
            } else {
                kind.is_symlink() && has_name(path.read_link()?.as_os_str().as_encoded_bytes())
            };
            if mentions {
                return Ok(Some(path));
            }
        }
        Ok(None)
    }

    /// Makes it outlast a power cut. `beside` is a file on its filesystem that was opened before it
    /// was written.
    pub fn sync(&self, beside: &File) -> io::Result<()> {
        if self.0.len() > MOST_SYNCED_ALONE && os::sync_filesystem(beside)? {
            return Ok(());
        }
        for (path, kind) in self.0[1..].iter().filter(|(_, it)| it.is_file() || it.is_dir()) {
            os::flush(path, kind.is_dir())?;
        }
        let (root, kind) = &self.0[0];
        if kind.is_dir() { os::sync_folder(root) } else { os::sync_path(root) }
    }
}

/// The lines that name a script's interpreter. pip moves a path that is long or has a space to the second.
fn interpreter_lines(head: &[u8]) -> impl Iterator<Item = &[u8]> {
    let script = if head.starts_with(b"#!") { head } else { &[] };
    let mut lines = script.split(|byte| *byte == b'\n');
    lines.next().into_iter().chain(lines.next().filter(|line| line.starts_with(b"'''exec'")))
}

/// Whether nothing at or below `root` has changed for a day. That holds if nothing is there.
pub(super) fn is_idle(root: &Path) -> bool {
    let is_old = |(path, _): &(PathBuf, FileType)| {
        let modified = path.symlink_metadata().and_then(|it| it.modified());
        modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > IDLE))
    };
    Tree::at(root).map_or_else(|_| !root.exists(), |tree| tree.0.iter().all(is_old))
}
