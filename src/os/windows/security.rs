//! Who owns a file, and who may use what this process creates.

use std::ffi::c_void;
use std::fs::File;
use std::io;
use std::path::Path;
use std::ptr::{null_mut, slice_from_raw_parts};
use std::sync::OnceLock;

use windows_sys::Win32::Foundation::{ERROR_NOT_SUPPORTED, LocalFree};
use windows_sys::Win32::Security::Authorization::{
    ConvertSidToStringSidW, ConvertStringSecurityDescriptorToSecurityDescriptorW, GetSecurityInfo,
    SDDL_REVISION_1, SE_FILE_OBJECT, SetNamedSecurityInfoW,
};
use windows_sys::Win32::Security::{
    DACL_SECURITY_INFORMATION, GetSecurityDescriptorControl, GetSecurityDescriptorDacl,
    GetTokenInformation, OWNER_SECURITY_INFORMATION, PROTECTED_DACL_SECURITY_INFORMATION, PSID,
    SE_DACL_PROTECTED, SECURITY_ATTRIBUTES, TOKEN_QUERY, TOKEN_USER, TokenUser,
};
use windows_sys::Win32::System::Threading::{GetCurrentProcess, OpenProcessToken};

use super::file::{Opening, long_form};
use super::handle::{check, own, raw, wide};

/// The system and the administrators, who can take any file anyway.
const TRUSTED: [&str; 2] = ["S-1-5-18", "S-1-5-32-544"];

/// A security descriptor.
pub(super) struct Descriptor(*mut c_void);

/// What a [`Descriptor`] is for.
#[derive(Clone, Copy)]
pub(super) enum Object {
    File,
    Folder,
    /// An event or a job object.
    Named,
}

impl Descriptor {
    /// Admits this user and the [`TRUSTED`], whatever the folder would pass down. It names the user,
    /// since what an elevated process makes would otherwise be the administrators' alone.
    pub fn private(object: Object) -> io::Result<Self> {
        let (inheritance, rights) = match object {
            Object::File => ("", "FA"),
            Object::Folder => ("OICI", "FA"),
            Object::Named => ("", "GA"),
        };
        let user = user()?;
        let entries =
            [user, TRUSTED[0], TRUSTED[1]].map(|who| format!("(A;{inheritance};{rights};;;{who})"));
        let (text, mut made) = (wide(format!("O:{user}D:P{}", entries.concat())), null_mut());
        let convert = ConvertStringSecurityDescriptorToSecurityDescriptorW;
        // SAFETY: the text ends with a NUL.
        check(unsafe { convert(text.as_ptr(), SDDL_REVISION_1, &mut made, null_mut()) })?;
        Ok(Self(made))
    }

    /// A part of a file's descriptor, and a pointer into it to the owner, if that is the part.
    fn read(file: &File, part: u32) -> io::Result<(Self, PSID)> {
        let (mut read, mut owner, kind) = (null_mut(), null_mut(), SE_FILE_OBJECT);
        let (group, access, audit) = (null_mut(), null_mut(), null_mut());
        // SAFETY: the file is open, and the parts that are not wanted may be null.
        match unsafe {
            GetSecurityInfo(raw(file), kind, part, &mut owner, group, access, audit, &mut read)
        } {
            0 => Ok((Self(read), owner)),
            code => Err(io::Error::from_raw_os_error(code.cast_signed())),
        }
    }

    /// It is valid for as long as `self` is.
    pub fn attributes(&self) -> SECURITY_ATTRIBUTES {
        let length = size_of::<SECURITY_ATTRIBUTES>() as u32;
        SECURITY_ATTRIBUTES { nLength: length, lpSecurityDescriptor: self.0, bInheritHandle: 0 }
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: the calls that make one leave it to be freed so.
        unsafe { LocalFree(self.0) };
    }
}

/// Who may use a file or a folder: its access list.
pub(crate) struct Rights(Descriptor);

// SAFETY: the descriptor is plain memory that this value alone owns, and it is never changed.
unsafe impl Send for Rights {}
// SAFETY: as above.
unsafe impl Sync for Rights {}

impl Rights {
    pub fn of(path: &Path) -> io::Result<Self> {
        let file = Opening::EXAMINE.through_links().open(path)?;
        Ok(Self(Descriptor::read(&file, DACL_SECURITY_INFORMATION)?.0))
    }

    /// Gives `path` these very rights, and what is in it those that they pass down.
    pub fn copy_to(&self, path: &Path) -> io::Result<()> {
        let (mut is_present, mut list, mut is_default) = (0, null_mut(), 0);
        let (mut control, mut revision, descriptor) = (0, 0, self.0.0);
        // SAFETY: the descriptor is valid, and so is each place for an answer.
        unsafe {
            check(GetSecurityDescriptorDacl(
                descriptor,
                &mut is_present,
                &mut list,
                &mut is_default,
            ))?;
            check(GetSecurityDescriptorControl(descriptor, &mut control, &mut revision))?;
        }
        let inherits = control & SE_DACL_PROTECTED == 0;
        let parts = DACL_SECURITY_INFORMATION
            | if inherits { 0 } else { PROTECTED_DACL_SECURITY_INFORMATION };
        let (path, nobody) = (long_form(path)?, null_mut());
        // SAFETY: the path ends with a NUL, and the list points into the descriptor.
        match unsafe {
            SetNamedSecurityInfoW(
                path.as_ptr(),
                SE_FILE_OBJECT,
                parts,
                nobody,
                nobody,
                list,
                null_mut(),
            )
        } {
            0 | ERROR_NOT_SUPPORTED => Ok(()),
            code => Err(io::Error::from_raw_os_error(code.cast_signed())),
        }
    }

    /// Takes from `path` each right of others that is not among these.
    pub fn limit(&self, path: &Path) -> io::Result<()> {
        self.copy_to(path)
    }
}

/// Whether `file` belongs to another ordinary user. On FAT, files belong to nobody.
pub(super) fn is_anothers(file: &File) -> io::Result<bool> {
    const EVERYONE: &str = "S-1-1-0";
    let (_descriptor, owner) = Descriptor::read(file, OWNER_SECURITY_INFORMATION)?;
    if owner.is_null() {
        return Ok(false);
    }
    // SAFETY: it points into the descriptor, which is still there.
    let owner = unsafe { spell(owner) }?;
    Ok(![user()?, TRUSTED[0], TRUSTED[1], EVERYONE].contains(&owner.as_str()))
}

/// The id of the user that this process runs as.
fn user() -> io::Result<&'static str> {
    static USER: OnceLock<String> = OnceLock::new();
    if let Some(user) = USER.get() {
        return Ok(user);
    }
    let (mut token, mut buffer, mut length) = (null_mut(), [0_u64; 16], 0);
    // SAFETY: the buffer is aligned for a `TOKEN_USER`, and has room for the longest id after it.
    let user = unsafe {
        check(OpenProcessToken(GetCurrentProcess(), TOKEN_QUERY, &mut token))?;
        let (token, size, start) = (own(token)?, size_of_val(&buffer) as u32, buffer.as_mut_ptr());
        check(GetTokenInformation(raw(&token), TokenUser, start.cast(), size, &mut length))?;
        spell((*start.cast::<TOKEN_USER>()).User.Sid)?
    };
    Ok(USER.get_or_init(|| user))
}

/// # Safety
///
/// `id` must point to a security identifier.
unsafe fn spell(id: PSID) -> io::Result<String> {
    let mut text = null_mut();
    // SAFETY: the call gives text that ends with a NUL, and that is ours to free.
    unsafe {
        check(ConvertSidToStringSidW(id, &mut text))?;
        let length = (0..).take_while(|index| *text.add(*index) != 0).count();
        let spelt = String::from_utf16_lossy(&*slice_from_raw_parts(text, length));
        LocalFree(text.cast());
        Ok(spelt)
    }
}
