//! A confined server's own temporary folder.

use std::{
    fs::{self, File, Permissions},
    io,
    os::{
        fd::AsRawFd,
        unix::fs::{MetadataExt, PermissionsExt},
    },
    path::{Path, PathBuf},
    process::Command,
};

use mcp_receipt_platform::RealPath;
use rustix::fs::{Mode, OFlags};

use super::environment;

/// With `tmp` in front, the log takes it for a random name.
const PREFIX: &str = "tmp-mcp-receipt-";
/// The part that the server gets. It is made only once the folder around it is locked.
const INNER: &str = "tmp";
const PRIVATE: u32 = 0o700;
const MAX_DEPTH: usize = 100;

/// Dropping it removes its files.
#[derive(Debug)]
pub struct TemporaryFolder {
    outer: PathBuf,
    /// Tells other sessions that it is in use.
    _lock: File,
}

impl TemporaryFolder {
    pub(super) fn within(shared: &Path) -> io::Result<Self> {
        remove_abandoned(shared);
        let outer = tempfile::Builder::new()
            .prefix(PREFIX)
            .permissions(Permissions::from_mode(PRIVATE))
            .tempdir_in(shared)?;
        let lock = File::open(outer.path())?;
        lock.lock()?;
        fs::create_dir(outer.path().join(INNER))?;
        Ok(Self {
            outer: outer.keep(),
            _lock: lock,
        })
    }

    pub(super) fn path(&self) -> PathBuf {
        self.outer.join(INNER)
    }
}

impl Drop for TemporaryFolder {
    fn drop(&mut self) {
        remove(&self.outer);
    }
}

/// The temporary folder that `server` has when it is not confined.
pub(super) fn shared_folder(server: &Command) -> Option<PathBuf> {
    environment::value(server, "TMPDIR")
        .and_then(|folder| folder.real_path().ok())
        .or_else(|| "/tmp".real_path().ok())
}

/// Those of sessions that were killed.
fn remove_abandoned(shared: &Path) {
    let user = rustix::process::geteuid().as_raw();
    for entry in fs::read_dir(shared).into_iter().flatten().flatten() {
        let folder = entry.path();
        let is_ours = entry.file_name().to_string_lossy().starts_with(PREFIX)
            && entry
                .metadata()
                .is_ok_and(|found| found.is_dir() && found.uid() == user)
            && folder.join(INNER).exists();
        if is_ours && File::open(&folder).is_ok_and(|lock| lock.try_lock().is_ok()) {
            remove(&folder);
        }
    }
}

/// What stays is tried again by the next session.
fn remove(outer: &Path) {
    let mut folders = vec![outer.to_owned()];
    while let Some(folder) = folders.pop() {
        let _ = loosen(&folder, MAX_DEPTH, &mut |deep| {
            let place = tempfile::tempdir_in(outer)?.keep();
            fs::rename(deep, &place).map(|()| folders.push(place))
        });
    }
    let _ = fs::remove_dir_all(outer);
}

/// Makes each folder writable, and has those at `depth` lifted out, since removing them would
/// overflow the stack. It goes by descriptors, so that no link leads it outside.
fn loosen(
    folder: &Path,
    depth: usize,
    lift: &mut dyn FnMut(&Path) -> io::Result<()>,
) -> io::Result<()> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let held = rustix::fs::open(folder, flags, Mode::empty())?;
    let pinned = format!("/proc/self/fd/{}", held.as_raw_fd());
    fs::set_permissions(&pinned, Permissions::from_mode(PRIVATE))?;
    if depth == 0 {
        return lift(folder);
    }
    for entry in fs::read_dir(&pinned)?.flatten() {
        // It fails for what is no folder.
        let _ = loosen(&entry.path(), depth - 1, lift);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_of_any_depth_is_removed() {
        let shared = tempfile::tempdir().unwrap();
        let folder = TemporaryFolder::within(shared.path()).unwrap();
        let [deep, above] = ["deep", "above"].map(|name| folder.path().join(name));
        fs::create_dir(&deep).unwrap();
        for _ in 0..3000 {
            fs::create_dir(&above).unwrap();
            fs::rename(&deep, above.join("deep")).unwrap();
            fs::rename(&above, &deep).unwrap();
        }
        let small_stack = std::thread::Builder::new().stack_size(256 << 10);
        small_stack.spawn(|| drop(folder)).unwrap().join().unwrap();
        assert_eq!(fs::read_dir(shared.path()).unwrap().count(), 0);
    }
}
