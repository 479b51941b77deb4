//! Who may use what is created in a store, and creating it so that nobody meets it half made.

use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{AtFlags, FileType, Gid, Mode, OFlags, RenameFlags, Uid};
use rustix::io::Errno;
use uuid::Uuid;

use super::platform;

/// Non-blocking, so that a FIFO in a file's place cannot hang us.
pub(super) const OPEN: OFlags = OFlags::CLOEXEC.union(OFlags::NOFOLLOW).union(OFlags::NONBLOCK);

const CREATE_TRIES: usize = 8;

/// Who must be able to use what is created in a store.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Private,
    /// Root is working in this user's private store.
    OnBehalf(Uid, Gid),
    Group(Gid),
}

/// Makes an entry of the given name, and opens it.
pub(super) trait Make: Fn(&OsStr) -> Result<OwnedFd, Errno> {}

impl<F: Fn(&OsStr) -> Result<OwnedFd, Errno>> Make for F {}

impl Access {
    /// Makes an entry with `make`, and gives it its permissions before anyone else can meet it. If it
    /// is deleted half-way, it is made again.
    pub fn create(
        self,
        parent: BorrowedFd<'_>,
        name: &OsStr,
        kind: FileType,
        make: impl Make,
    ) -> Result<OwnedFd, Errno> {
        let is_removed = || platform::info(parent, "").map_or(true, |(info, _)| info.links == 0);
        for _ in 1..CREATE_TRIES {
            match self.try_create(parent, name, kind, &make) {
                Err(Errno::NOENT) if !is_removed() => {}
                made => return made,
            }
        }
        self.try_create(parent, name, kind, make)
    }

    pub fn create_folder(self, parent: BorrowedFd<'_>, name: &OsStr) -> Result<OwnedFd, Errno> {
        self.create(parent, name, FileType::Directory, |name: &OsStr| {
            rustix::fs::mkdirat(parent, name, Mode::RWXU)?;
            rustix::fs::openat(parent, name, OPEN | OFlags::DIRECTORY, Mode::empty())
        })
    }

    fn try_create(
        self,
        parent: BorrowedFd<'_>,
        name: &OsStr,
        kind: FileType,
        make: impl Make,
    ) -> Result<OwnedFd, Errno> {
        if self == Self::Private {
            return make(name);
        }
        let is_folder = kind == FileType::Directory;
        let removal = if is_folder { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        let discard = |name: &OsStr| _ = rustix::fs::unlinkat(parent, name, removal);
        let make_and_share = |name: &OsStr| {
            let fd = make(name)?;
            // A FIFO or a folder is made and opened in two steps, between which another user could
            // put a private file in its place.
            let shared = platform::info(&fd, "").and_then(|(_, found)| match found == kind {
                true => self.apply(&fd, is_folder),
                false => Err(Errno::PERM),
            });
            shared.inspect_err(|_| discard(name)).map(|()| fd)
        };
        let temporary = format!("{}.tmp", Uuid::new_v4());
        let fd = make_and_share(temporary.as_ref())?;
        let placed =
            rustix::fs::renameat_with(parent, &temporary, parent, name, RenameFlags::NOREPLACE);
        match placed.inspect_err(|_| discard(temporary.as_ref())) {
            // Some filesystems have no such rename. There, others may be refused for a moment.
            Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => make_and_share(name),
            placed => placed.map(|()| fd),
        }
    }

    /// Gives a new file or folder the owner and mode that it needs, whatever the umask.
    fn apply(self, fd: impl AsFd, is_folder: bool) -> Result<(), Errno> {
        match self {
            Self::Private => Ok(()),
            Self::OnBehalf(user, group) => rustix::fs::fchown(fd, Some(user), Some(group)),
            Self::Group(group) => {
                // The store's owner need not be in its group, and then cannot give files to it.
                _ = rustix::fs::fchown(&fd, None, Some(group));
                // On macOS groups are inherited anyway, and such an owner may not set that bit.
                let folder = if cfg!(target_os = "macos") { 0o770 } else { 0o2770 };
                rustix::fs::fchmod(fd, Mode::from_raw_mode(if is_folder { folder } else { 0o660 }))
            }
        }
    }
}
