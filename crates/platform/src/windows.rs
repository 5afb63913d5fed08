use std::{
    ffi::{OsStr, OsString},
    fs::{self, File},
    io,
    os::windows::{ffi::OsStrExt, fs::OpenOptionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::Command,
    thread,
    time::Duration,
};

use tempfile::NamedTempFile;
use win32job::{ExtendedLimitInfo, Job};
use windows_permissions::{
    LocalBox, SecurityDescriptor,
    constants::{SeObjectType::SE_FILE_OBJECT, SecurityInformation},
    utilities::current_process_sid,
    wrappers::{
        ConvertSecurityDescriptorToStringSecurityDescriptor as to_sddl, GetNamedSecurityInfo,
    },
};
use windows_sys::Win32::Security::SetFileSecurityW;

const FILE_SHARE_DELETE: u32 = 4;
/// ERROR_ACCESS_DENIED and ERROR_SHARING_VIOLATION.
const IN_USE: [i32; 2] = [5, 32];
/// ERROR_INVALID_FUNCTION and ERROR_NOT_SUPPORTED, from a file system without permissions.
const NO_PERMISSIONS: [i32; 2] = [1, 50];
const RENAME_TRIES: u32 = 25;
const RENAME_PAUSE: Duration = Duration::from_millis(20);

/// Creates a folder and its parents. The folder, and what is made in it, are for the owner alone.
pub fn create_private_folder(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    fs::create_dir_all(path)?;
    restrict(path)
}

/// An empty file in `folder` that only its owner may open.
pub fn private_temporary(folder: &Path) -> io::Result<NamedTempFile> {
    let mut options = File::options();
    options.read(true).write(true).create_new(true);
    // Nobody can then open it while it still has the folder's permissions.
    options.share_mode(FILE_SHARE_DELETE);
    let file = tempfile::Builder::new().make_in(folder, |path| options.open(path))?;
    restrict(file.path())?;
    Ok(file)
}

/// Shuts out other users. Refusing would not do, since a copied file takes its folder's permissions.
pub fn insist_on_private(path: &Path) -> io::Result<()> {
    restrict(path).map_err(|error| {
        io::Error::other(format!(
            "other users can't be shut out of it: {error}; run `icacls` on it with `/inheritance:r /grant:r USER:F`"
        ))
    })
}

/// Gives `to` the permissions of `from`, unless those are just the folder's.
pub fn copy_access(from: &Path, to: &NamedTempFile) -> io::Result<()> {
    match own_permissions(from)? {
        Some(permissions) => set_permissions(to.path(), &permissions),
        None => Ok(()),
    }
}

/// Renames `from` to `to`, even if a file of that name is open or running.
///
/// Windows replaces no running program, and an open file only on NTFS. Most readers soon let go.
/// Otherwise the old file is renamed first, and for a moment no file has that name.
pub fn rename_over(from: &Path, to: &Path) -> io::Result<()> {
    for _ in 0..RENAME_TRIES {
        match fs::rename(from, to) {
            Err(error) if is_among(&error, IN_USE) => thread::sleep(RENAME_PAUSE),
            renamed => return renamed,
        }
    }
    if !to.is_file() {
        return fs::rename(from, to);
    }
    let displaced = move_aside(to)?;
    if let Err(error) = fs::rename(from, to) {
        fs::rename(&displaced, to)?;
        return Err(error);
    }
    // It goes once it is closed. Only a running program stays.
    let _ = fs::remove_file(&displaced);
    Ok(())
}

/// Gives the file an unused name beside its own, and returns that.
fn move_aside(path: &Path) -> io::Result<PathBuf> {
    let folder = path.parent().unwrap_or(path);
    let moved = tempfile::Builder::new()
        .prefix(path.file_name().unwrap_or_default())
        .suffix(".old")
        .disable_cleanup(true)
        .make_in(folder, |unused| fs::rename(path, unused))?;
    Ok(moved.path().to_owned())
}

/// Does nothing: Windows can't sync a folder, and journals names by itself.
pub fn sync_folder(_: &Path) -> io::Result<()> {
    Ok(())
}

/// The command that has the system's shell run `line`.
pub fn shell(line: &str) -> Command {
    let mut command = Command::new("cmd");
    // `cmd` strips the outer quotes, and knows no escape for the inner ones.
    command.raw_arg(format!(r#"/D /S /C "{line}""#));
    command
}

/// One spelling for all names that mean the same environment variable.
pub fn variable_name(name: impl AsRef<OsStr>) -> OsString {
    name.as_ref().to_ascii_uppercase()
}

/// From now on, whatever this process starts ends with it, however it ends. If `may_break_away`,
/// a process that is started with CREATE_BREAKAWAY_FROM_JOB does not.
pub fn end_descendants_at_exit(may_break_away: bool) -> io::Result<()> {
    let mut limits = ExtendedLimitInfo::new();
    if may_break_away {
        limits.limit_breakaway_ok();
    }
    let job = Job::create_with_limit_info(limits.limit_kill_on_job_close())?;
    job.assign_current_process()?;
    // The system closes the handle when this process ends, and that ends the job.
    std::mem::forget(job);
    Ok(())
}

/// Leaves access to the file's owner and to this user. They differ for an administrator.
fn restrict(path: &Path) -> io::Result<()> {
    // These calls take a long path only in the form that `canonicalize` gives.
    #[expect(clippy::disallowed_methods)]
    let path = &path.canonicalize()?;
    let current = GetNamedSecurityInfo(path, SE_FILE_OBJECT, SecurityInformation::Owner);
    let restricted = current.and_then(|current| {
        let user = current_process_sid()?;
        let owner = current.owner().unwrap_or(&user);
        let inherit = if path.is_dir() { "OICI" } else { "" };
        let sddl = format!("D:P(A;{inherit};FA;;;{user})(A;{inherit};FA;;;{owner})");
        set_permissions(path, &sddl.parse()?)
    });
    match restricted {
        Err(error) if is_among(&error, NO_PERMISSIONS) => Ok(()),
        other => other,
    }
}

/// None if the file inherits from its folder.
fn own_permissions(path: &Path) -> io::Result<Option<LocalBox<SecurityDescriptor>>> {
    let descriptor = match GetNamedSecurityInfo(path, SE_FILE_OBJECT, SecurityInformation::Dacl) {
        Err(error) if is_among(&error, NO_PERMISSIONS) => return Ok(None),
        other => other?,
    };
    let sddl = to_sddl(&descriptor, SecurityInformation::Dacl)?;
    let is_protected = sddl.to_string_lossy().starts_with("D:P");
    Ok(is_protected.then_some(descriptor))
}

#[allow(unsafe_code, reason = "a system call")]
fn set_permissions(path: &Path, descriptor: &LocalBox<SecurityDescriptor>) -> io::Result<()> {
    let name = Vec::from_iter(path.as_os_str().encode_wide().chain([0]));
    let what = SecurityInformation::Dacl | SecurityInformation::ProtectedDacl;
    // Wine's `SetNamedSecurityInfoW` would add the folder's permissions.
    // SAFETY: the name ends in a zero, and both it and the descriptor outlive the call.
    match unsafe { SetFileSecurityW(name.as_ptr(), what.bits(), descriptor.as_ptr().cast()) } {
        0 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

fn is_among(error: &io::Error, codes: [i32; 2]) -> bool {
    error.raw_os_error().is_some_and(|own| codes.contains(&own))
}
