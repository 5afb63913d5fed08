//! A folder as a bucket.

use std::{
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom, Write},
    ops::Range,
    path::{MAIN_SEPARATOR, Path, PathBuf},
};

use walkdir::WalkDir;

use super::Bucket;

/// Ends the key of what couldn't be looked into, which must neither vanish nor hide the rest.
pub(super) const UNREADABLE: &str = "/";

pub(super) struct Folder(pub(super) PathBuf);

impl Folder {
    fn key(&self, path: &Path) -> String {
        let inner = path.strip_prefix(&self.0).unwrap_or(path);
        inner.to_string_lossy().replace(MAIN_SEPARATOR, "/")
    }
}

fn is_gone(path: &Path) -> bool {
    path.symlink_metadata()
        .is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
}

impl Bucket for Folder {
    fn list(&self, folder: &str) -> io::Result<Vec<(String, u64)>> {
        let start = self.0.join(folder);
        let mut files = Vec::new();
        if !start.exists() {
            return Ok(files);
        }
        for entry in WalkDir::new(&start).follow_links(true) {
            match entry.and_then(|entry| Ok((entry.metadata()?, entry))) {
                Ok((file, entry)) if file.is_file() => {
                    files.push((self.key(entry.path()), file.len()))
                }
                Ok(_) => {}
                Err(error) if error.depth() == 0 => return Err(error.into()),
                Err(error) => match error.path() {
                    // Another's staged file may be gone by now.
                    Some(path) if is_gone(path) => {}
                    Some(path) => files.push((self.key(path) + UNREADABLE, 0)),
                    None => return Err(error.into()),
                },
            }
        }
        Ok(files)
    }

    fn read(&self, key: &str, range: Range<u64>) -> io::Result<Vec<u8>> {
        let mut file = File::open(self.0.join(key))?;
        file.seek(SeekFrom::Start(range.start))?;
        let mut bytes = Vec::new();
        file.take(range.end - range.start).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    fn create(&self, key: &str, bytes: &[u8]) -> io::Result<bool> {
        let path = self.0.join(key);
        let folder = path.parent().unwrap_or(&self.0);
        fs::create_dir_all(folder)?;
        let mut staged = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
        staged
            .write_all(bytes)
            .and_then(|()| staged.as_file().sync_all())?;
        match staged.persist_noclobber(&path) {
            Err(failed) if failed.error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
            Err(failed) => Err(failed.error),
            Ok(_) => mcp_receipt_platform::sync_folder(folder).map(|()| true),
        }
    }
}
